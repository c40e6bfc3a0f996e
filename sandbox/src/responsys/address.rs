//! Validation and normalisation of addresses.

/// The form in which two spellings of one address are equal.
pub(super) fn normalise(address: &str) -> String {
    if address.contains('@') { address.to_lowercase() } else { address.chars().filter(char::is_ascii_digit).collect() }
}

pub(super) fn is_valid_email(address: &str) -> bool {
    let Some((mailbox, domain)) = address.split_once('@') else { return false };
    let is_dotted = |text: &str, symbols: &[u8]| {
        text.split('.')
            .all(|part| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric() || symbols.contains(&b)))
    };
    is_dotted(mailbox, b"!#$%&'*+-/=?^_`{|}~") && domain.contains('.') && is_dotted(domain, b"-")
}

/// Only a number in E.164 form is validated. Any other form is merged unchecked.
pub(super) fn is_valid_mobile(number: &str) -> bool {
    number.strip_prefix('+').is_none_or(|digits| {
        (8..=15).contains(&digits.len()) && !digits.starts_with('0') && digits.bytes().all(|b| b.is_ascii_digit())
    })
}
