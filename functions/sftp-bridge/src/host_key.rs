//! The keys by which a server may identify itself.

use russh::Preferred;
use russh::keys::ssh_key::Fingerprint;
use russh::keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate};
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(try_from = "RawHostKeys")]
pub struct Pins(Vec<Pin>);

#[derive(Clone)]
struct Pin {
    fingerprint: Fingerprint,
    /// A bare fingerprint does not tell.
    algorithm: Option<Algorithm>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`host_key` must be a text or a list of texts")]
enum RawHostKeys {
    One(String),
    Several(Vec<String>),
}

impl TryFrom<RawHostKeys> for Pins {
    type Error = &'static str;

    fn try_from(raw_keys: RawHostKeys) -> Result<Self, Self::Error> {
        let lines = match raw_keys {
            RawHostKeys::One(line) => vec![line],
            RawHostKeys::Several(lines) => lines,
        };
        let pins: Option<Vec<Pin>> = lines.iter().map(|line| Pin::parse(line.trim())).collect();
        let hint = "a host key is a line such as \"ssh-ed25519 AAAA...\", or a fingerprint such as \"SHA256:...\"";
        pins.filter(|pins| !pins.is_empty()).map(Self).ok_or(hint)
    }
}

impl Pin {
    /// `ssh-keyscan` and `known_hosts` put the host in front of the key.
    fn parse(line: &str) -> Option<Self> {
        if line.starts_with("SHA256:") {
            return Some(Self { fingerprint: line.trim_end_matches('=').parse().ok()?, algorithm: None });
        }
        let key = PublicKey::from_openssh(line).ok();
        let key = key.or_else(|| PublicKey::from_openssh(line.split_once(' ')?.1).ok())?;
        Some(Self { fingerprint: key.fingerprint(HashAlg::Sha256), algorithm: Some(key.algorithm()) })
    }
}

impl Pins {
    /// The algorithms to ask for, once the server has shown the keys in `refused`: pinned types first, and the others
    /// after them so that a mismatch can say what the server has. Empty when no pin can match any more.
    pub fn algorithms(&self, refused: &[PublicKey]) -> Vec<Algorithm> {
        let mut untried = Preferred::DEFAULT.key.to_vec();
        untried.retain(|algorithm| !refused.iter().any(|key| is_same_type(&key.algorithm(), algorithm)));
        untried.sort_by_key(|algorithm| !self.allows_algorithm(algorithm));
        if untried.first().is_some_and(|algorithm| self.allows_algorithm(algorithm)) { untried } else { Vec::new() }
    }

    fn allows_algorithm(&self, algorithm: &Algorithm) -> bool {
        self.0.iter().any(|pin| pin.algorithm.as_ref().is_none_or(|pinned| is_same_type(pinned, algorithm)))
    }
}

/// One RSA key signs under several algorithms.
fn is_same_type(one: &Algorithm, other: &Algorithm) -> bool {
    one == other || matches!((one, other), (Algorithm::Rsa { .. }, Algorithm::Rsa { .. }))
}

/// Why no connection came about.
#[derive(Debug)]
pub enum Rejection {
    UnknownHostKey(Box<PublicKey>),
    Ssh(russh::Error),
}

impl From<russh::Error> for Rejection {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

impl russh::client::Handler for Pins {
    type Error = Rejection;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, Rejection> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else { return Ok(false) };
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        let is_pinned = self.0.iter().any(|pin| pin.fingerprint == fingerprint);
        if is_pinned { Ok(true) } else { Err(Rejection::UnknownHostKey(Box::new(key.clone()))) }
    }
}
