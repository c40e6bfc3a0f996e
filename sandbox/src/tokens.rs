//! Access tokens that expire and can be revoked.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

#[derive(Default)]
pub(crate) struct Tokens {
    expiries: HashMap<String, Timestamp>,
}

pub(crate) enum TokenError {
    Unknown,
    Expired,
}

impl Tokens {
    pub fn issue(&mut self, now: Timestamp, lifetime: SignedDuration) -> String {
        let token = format!("{:032x}", fastrand::u128(..));
        self.expiries.insert(token.clone(), now + lifetime);
        token
    }

    pub fn check(&self, token: &str, now: Timestamp) -> Result<(), TokenError> {
        match self.expiries.get(token) {
            Some(expiry) if now < *expiry => Ok(()),
            Some(_) => Err(TokenError::Expired),
            None => Err(TokenError::Unknown),
        }
    }

    pub fn revoke_all(&mut self) {
        self.expiries.clear();
    }
}
