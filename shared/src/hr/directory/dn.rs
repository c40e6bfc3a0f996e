//! Distinguished names (RFC 4514). A server may return a DN in a different spelling than it was given.

use super::attribute::{self, canonicalize_name, fold_value};

/// Splits `text` at each unescaped `separator`.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    text.split(move |character| {
        let splits = !is_escaped && character == separator;
        is_escaped = !is_escaped && character == '\\';
        splits
    })
}

fn unescape(value: &str) -> Vec<u8> {
    let (mut bytes, mut rest, mut significant) = (Vec::new(), value.trim_start().as_bytes(), 0);
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    loop {
        let (byte, length) = match rest {
            [b'\\', high, low, ..] if let (Some(high), Some(low)) = (digit(high), digit(low)) => (high * 16 + low, 3),
            [b'\\', byte, ..] => (*byte, 2),
            [byte, ..] => (*byte, 1),
            [] => break,
        };
        bytes.push(byte);
        if length > 1 || byte != b' ' {
            significant = bytes.len();
        }
        rest = &rest[length..];
    }
    bytes.truncate(significant);
    bytes
}

/// Splits `dn` into its trimmed RDNs.
pub(super) fn split_rdns(dn: &str) -> Vec<&str> {
    split(dn, ',').map(|rdn| if rdn.ends_with("\\ ") { rdn.trim_start() } else { rdn.trim() }).collect()
}

/// Returns the first RDN of `dn`, and the parent DN.
pub fn split_first_rdn(dn: &str) -> (&str, &str) {
    let first = split(dn, ',').next().unwrap_or(dn);
    (first, dn.get(first.len() + 1..).unwrap_or_default().trim_start())
}

/// Returns the canonical attribute names and the unescaped values in the first RDN of `dn`.
pub fn parse_first_rdn(dn: &str) -> Vec<(String, Vec<u8>)> {
    let pairs = split(split_first_rdn(dn).0, '+').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (canonicalize_name(name.trim()), unescape(value))).collect()
}

/// Returns whether every RDN of `dn` has a valid attribute name and a value.
pub(super) fn is_valid(dn: &str) -> bool {
    let is_valid_pair = |(name, value): (&str, &str)| attribute::is_valid_name(name.trim()) && !value.is_empty();
    split_rdns(dn).iter().all(|rdn| rdn.split_once('=').is_some_and(is_valid_pair))
}

/// Returns a form of `dn` that is equal for all its spellings.
pub fn normalize(dn: &str) -> String {
    let normalize_rdn = |rdn| {
        let format_pair = |(name, value): (String, Vec<u8>)| format!("{name}={}", ldap3::dn_escape(fold_value(&value)));
        let mut pairs: Vec<String> = parse_first_rdn(rdn).into_iter().map(format_pair).collect();
        pairs.sort();
        pairs.join("+")
    };
    split(dn, ',').map(normalize_rdn).collect::<Vec<_>>().join(",")
}

/// Returns whether `left` and `right` name the same entry.
pub fn is_same(left: &str, right: &str) -> bool {
    left == right || normalize(left) == normalize(right)
}

/// Returns the RDNs of `dn` below `container`, or `None` if `dn` is outside that subtree.
pub(super) fn strip_container<'a>(dn: &'a str, container: &str) -> Option<Vec<&'a str>> {
    let (mut rdns, container) = (split_rdns(dn), split_rdns(container));
    let suffix = rdns.split_off(rdns.len().checked_sub(container.len())?);
    suffix.iter().zip(container).all(|(left, right)| is_same(left, right)).then_some(rdns)
}

/// Returns whether `dn` is `container` or one of its descendants.
pub fn is_within(dn: &str, container: &str) -> bool {
    strip_container(dn, container).is_some()
}
