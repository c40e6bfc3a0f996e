//! Attributes that need special handling, by their canonical names.

use crate::entry::insert_value;

pub const PASSWORD: &str = "userpassword";
/// Active Directory's bit set of account flags.
pub const ACCOUNT_CONTROL: &str = "useraccountcontrol";
pub const ACCOUNT_DISABLED_FLAG: u32 = 0x2;
pub const PASSWORD_NOT_REQUIRED_FLAG: u32 = 0x20;

/// The names by which a person signs in.
pub const LOGINS: [&str; 3] = ["uid", "samaccountname", "userprincipalname"];

/// Passwords and locks. The mapping sets them only in a new entry.
pub const CREDENTIALS: [&str; 11] = [
    PASSWORD,
    ACCOUNT_CONTROL,
    "unicodepwd",
    "pwdlastset",
    "pwdreset",
    "lockouttime",
    "pwdaccountlockedtime",
    "nsaccountlock",
    "orclisenabled",
    "ds-pwp-account-disabled",
    "logindisabled",
];

const TELEPHONE_NUMBERS: [&str; 5] = ["telephonenumber", "mobile", "homephone", "pager", "facsimiletelephonenumber"];

/// Parses the values of [`ACCOUNT_CONTROL`].
pub fn parse_flags(values: &[Vec<u8>]) -> Option<u32> {
    str::from_utf8(values.first()?).ok()?.trim().parse().ok()
}

pub fn format_flags(flags: u32) -> Vec<Vec<u8>> {
    vec![flags.to_string().into_bytes()]
}

/// Adds `value` to the `values` of the attribute `name`, in a form that its syntax allows, unless it is a duplicate.
pub fn insert_normalized(name: &str, values: &mut Vec<Vec<u8>>, value: &[u8]) {
    let Some(text) = str::from_utf8(value).ok().filter(|_| TELEPHONE_NUMBERS.contains(&name)) else {
        return insert_value(values, value.to_vec());
    };
    let normalize = |character: char| match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}' => None,
        // Full-width forms of ASCII.
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(character) - 0xfee0),
        _ => Some(if character.is_whitespace() { ' ' } else { character }),
    };
    let number = text.chars().filter_map(normalize).collect::<String>().trim().as_bytes().to_vec();
    // `telephoneNumberMatch` ignores spaces, hyphens and case.
    let fold = |number: &[u8]| -> Vec<u8> {
        number.iter().filter(|byte| !matches!(byte, b' ' | b'-')).map(u8::to_ascii_lowercase).collect()
    };
    if !number.is_empty() && values.iter().all(|existing| fold(existing) != fold(&number)) {
        values.push(number);
    }
}
