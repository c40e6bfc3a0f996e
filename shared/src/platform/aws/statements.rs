//! Conditional puts as PartiQL statements. One request carries 25, each with its own result and at the price of a
//! single write, whereas `BatchWriteItem` takes no conditions and a transaction costs double.

use aws_sdk_dynamodb::types::{
    AttributeValue, BatchStatementErrorCodeEnum as ErrorCode, BatchStatementRequest, BatchStatementResponse,
};

use crate::platform::{Change, Condition, Write};

/// What the response to a statement proves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatementResult {
    Applied,
    ConditionFailed,
    /// It was throttled or denied, or its result is not known.
    Undecided,
}

/// Builds the statement for `write` on `table`, or `None` if `write` is not a conditional put.
pub fn build_statement(table: &str, Write { key, condition, change }: &Write) -> Option<BatchStatementRequest> {
    let Change::Put { value, version, expires } = change else { return None };
    let (statement, expected_version) = match (condition, expires) {
        (Condition::Always, _) => return None,
        (Condition::Absent, _) => {
            let ttl = if expires.is_some() { "'ttl': ?, " } else { "" };
            (format!("INSERT INTO \"{table}\" VALUE {{'v': ?, 'ver': ?, {ttl}'pk': ?, 'sk': ?}}"), None)
        }
        (Condition::Is(expected), _) => {
            let ttl = if expires.is_some() { "SET \"ttl\" = ?" } else { "REMOVE \"ttl\"" };
            let update = format!("UPDATE \"{table}\" SET v = ? SET ver = ? {ttl} WHERE pk = ? AND sk = ? AND ver = ?");
            (update, Some(expected.0))
        }
    };
    let (to_text, to_number) = (|text: &String| AttributeValue::S(text.clone()), super::state::to_number);
    let mut parameters = vec![to_text(value), to_number(version.0)];
    parameters.extend(expires.map(|instant| to_number(instant.as_second())));
    parameters.extend([&key.partition, &key.sort].map(to_text));
    parameters.extend(expected_version.map(to_number));
    BatchStatementRequest::builder().statement(statement).set_parameters(Some(parameters)).build().ok()
}

/// Classifies the `responses` to `statement_count` statements, which are in the order of the request.
pub fn classify_responses(responses: &[BatchStatementResponse], statement_count: usize) -> Vec<StatementResult> {
    let classify = |response: &BatchStatementResponse| match response.error.as_ref().map(|error| &error.code) {
        None => StatementResult::Applied,
        Some(Some(ErrorCode::ConditionalCheckFailed | ErrorCode::DuplicateItem)) => StatementResult::ConditionFailed,
        Some(_) => StatementResult::Undecided,
    };
    match responses.len() == statement_count {
        true => responses.iter().map(classify).collect(),
        false => vec![StatementResult::Undecided; statement_count],
    }
}
