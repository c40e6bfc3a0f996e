//! LDAP attribute names and values, as a server compares them.

/// Returns whether `name` is a valid attribute or object class name, including any options.
pub(super) fn is_valid_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.;".contains(c))
}

/// Returns the lowercase primary name of the attribute `name`, which may be an alias.
pub fn canonicalize_name(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let primary = match name.as_str() {
        "commonname" => "cn",
        "surname" => "sn",
        "gn" => "givenname",
        "userid" => "uid",
        "rfc822mailbox" => "mail",
        "localityname" => "l",
        "stateorprovincename" => "st",
        "streetaddress" => "street",
        "countryname" => "c",
        "organizationname" => "o",
        "organizationalunitname" => "ou",
        "fax" => "facsimiletelephonenumber",
        "mobiletelephonenumber" => "mobile",
        "hometelephonenumber" => "homephone",
        _ => return name,
    };
    primary.into()
}

/// Folds the case and whitespace of `value`, as `caseIgnoreMatch` does.
pub fn fold_value(value: &[u8]) -> String {
    match std::str::from_utf8(value) {
        Ok(text) => text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase(),
        Err(_) => value.escape_ascii().to_string(),
    }
}
