//! Reduces SDK errors to code and message. The originals hold the raw response, which may contain personal data.

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use crate::platform::{Cause, Error};

pub fn failed<E>(action: impl Into<String>, error: &SdkError<E>) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    Error::failed(action, get_cause(error))
}

pub fn get_cause<E>(error: &SdkError<E>) -> Cause
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    match (error.code(), error.raw_response()) {
        (Some(code), _) => format!("{code}: {}", error.message().unwrap_or("no detail")).into(),
        (None, Some(reply)) => format!("an unreadable reply with HTTP status {}", reply.status()).into(),
        (None, None) => {
            let chain = std::iter::successors(Some(error as &dyn std::error::Error), |link| link.source());
            chain.map(ToString::to_string).collect::<Vec<_>>().join(": ").into()
        }
    }
}
