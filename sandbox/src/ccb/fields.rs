//! The checks that request bodies share. An empty string counts as a field left out.

use serde::de::DeserializeOwned;

use super::ProblemDocument;

const DELIVERY_TYPES: [&str; 4] = ["EMAI", "FAX", "IVR", "SMS"];

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ProblemDocument> {
    serde_json::from_slice(body)
        .map_err(|error| ProblemDocument::new(400, format!("The request does not fit the schema: {error}")))
}

/// Refuses an optional field that is longer than its column.
pub(super) fn check_lengths(fields: &[(&str, &str, usize)]) -> Result<(), ProblemDocument> {
    let mut given = fields.iter().filter(|(_, value, _)| !value.is_empty());
    given.try_for_each(|&(field, value, max)| ProblemDocument::check_length(field, value, max))
}

/// Refuses an optional code that is not in its list. Whether CCB insists on the padding is not known.
pub(super) fn check_code(field: &str, value: &str, codes: &[&str]) -> Result<(), ProblemDocument> {
    if value.is_empty() || codes.contains(&value.trim_end()) {
        return Ok(());
    }
    Err(ProblemDocument::new(400, format!("{field} must be one of {}", codes.join(", "))))
}

pub(super) fn check_delivery_type(value: &str) -> Result<(), ProblemDocument> {
    check_code("deliveryChannel", normalise_delivery_type(value), &DELIVERY_TYPES)
}

/// The form in which two spellings of a delivery type are equal. Oracle documents both `EMAI` and `EMAIL`.
pub(super) fn normalise_delivery_type(code: &str) -> &str {
    if code == "EMAIL" { "EMAI" } else { code.trim_end() }
}
