//! The HMAC key for contact points. It is stored with the files, so the state table alone reveals no address.
//!
//! Opt-outs are found by their hash, so another key would ignore them all. The ledger stores the key's fingerprint,
//! and every load verifies it.

use aws_lc_rs::hmac;

use crate::ledger::{Outcome, stored, totals};
use crate::platform::{Condition, Key, Overwrite, Platform};
use crate::runtime::grants::FileGrant;
use crate::runtime::{FlowError, Result, RunError};

/// The key under which contact points are hashed.
pub struct ContactKey(hmac::Key);

impl ContactKey {
    /// The file that holds the key.
    pub const FILE: &str = "keys/contact-points";
    /// The grant that [`ContactKey::load`] needs.
    pub const GRANT: FileGrant = FileGrant::read_write(Self::FILE);

    /// Returns the verified key, and stores its fingerprint if the ledger has none. Creates the key if nothing has been
    /// hashed yet.
    pub async fn load(platform: &Platform) -> Result<Self> {
        let key = match Self::read_verified(platform).await? {
            Some(key) => key,
            None => Self::create(platform, Overwrite::Never).await?,
        };
        let adopt = |fingerprint: &mut Option<String>| {
            *fingerprint.get_or_insert(key.get_fingerprint()) == key.get_fingerprint()
        };
        if stored::update(&*platform.state, &get_fingerprint_key(), adopt).await? {
            Ok(key)
        } else {
            Err(ContactKeyError(ContactKeyProblem::Different).into())
        }
    }

    /// Returns the key without writing anything, or `None` if nothing has been hashed yet. Fails if the file is
    /// missing, empty or different from the key that the ledger was written with.
    pub async fn read_verified(platform: &Platform) -> Result<Option<Self>> {
        // The file is created before anything refers to it, so reading it last cannot race with its creation.
        let fingerprint = stored::get::<String>(&*platform.state, &get_fingerprint_key()).await?;
        let is_in_use = fingerprint.is_some() || has_hashed_contact_points(platform).await?;
        let key = match platform.files.read(Self::FILE).await? {
            None if is_in_use => return Err(ContactKeyError(ContactKeyProblem::Missing).into()),
            None => return Ok(None),
            Some(secret) if secret.is_empty() => return Err(ContactKeyError(ContactKeyProblem::Empty).into()),
            Some(secret) => Self::from_secret(&secret),
        };
        match fingerprint {
            Some((fingerprint, _)) if fingerprint != key.get_fingerprint() => {
                Err(ContactKeyError(ContactKeyProblem::Different).into())
            }
            _ => Ok(Some(key)),
        }
    }

    /// Replaces the key and its fingerprint. Hashes made with the previous key no longer match.
    pub async fn reset(platform: &Platform) -> Result<()> {
        let fingerprint = Self::create(platform, Overwrite::Always).await?.get_fingerprint();
        let (write, _) = stored::put(get_fingerprint_key(), &fingerprint, Condition::Always, None);
        Ok(stored::write_one(&*platform.state, write).await.map(drop)?)
    }

    /// Returns the keyed hash of a normalised contact point.
    pub fn hash(&self, text: &str) -> String {
        hex::encode(&hmac::sign(&self.0, text.as_bytes()).as_ref()[..10])
    }

    /// Writes a random key. If another worker wrote one first, returns that key.
    async fn create(platform: &Platform, overwrite: Overwrite) -> Result<Self> {
        let mut secret = vec![0; 32];
        aws_lc_rs::rand::fill(&mut secret)
            .map_err(|error| RunError::unavailable("the random number generator", error))?;
        platform.files.write(Self::FILE, secret.clone().into(), overwrite).await?;
        Ok(Self::from_secret(platform.files.read(Self::FILE).await?.as_deref().unwrap_or(&secret)))
    }

    fn from_secret(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    fn get_fingerprint(&self) -> String {
        self.hash("\0fingerprint")
    }
}

fn get_fingerprint_key() -> Key {
    Key::new("keys", "contact-points")
}

/// Why the key file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ContactKeyProblem {
    /// The file does not exist.
    #[error("is missing")]
    Missing,
    /// The file has no content.
    #[error("is empty")]
    Empty,
    /// The file does not match the fingerprint.
    #[error("is not the key that the ledger was written with")]
    Different,
}

/// The key file is lost.
#[derive(Debug, thiserror::Error)]
#[error("{file} {0}, so opt-outs cannot be matched; restore it from a backup, or run `tieline reset contact-key`", file = ContactKey::FILE)]
pub struct ContactKeyError(pub ContactKeyProblem);

impl FlowError for ContactKeyError {}

/// Whether a ledger without a fingerprint has counted a delivery or an unsubscribe row.
async fn has_hashed_contact_points(platform: &Platform) -> Result<bool> {
    let counts = totals::read(platform).await?;
    let unsubscribes = counts.of("unsubscribe");
    let is_unhashed = |outcome: &Outcome| {
        matches!(outcome, Outcome::Parked(cause) if cause.ends_with("-file")) || matches!(outcome, Outcome::Skipped(_))
    };
    let unhashed_count: i64 =
        unsubscribes.outcomes.iter().filter(|(outcome, _)| is_unhashed(outcome)).map(|(_, count)| count).sum();
    Ok(counts.of("responsys-send").received > 0 || unsubscribes.received > unhashed_count)
}
