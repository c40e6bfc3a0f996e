//! Encryption for the public keys of a push's recipients.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};

use jiff::Timestamp;
use pgp::composed::{MessageBuilder, SignedPublicKey};
use pgp::crypto::sym::SymmetricKeyAlgorithm;
use pgp::packet::{PublicKey, PublicSubkey, Signature, SignatureType};
use pgp::types::{KeyDetails, Tag};

use super::keyring::format_key_id;
use super::parse_armored_keys;
use crate::error::BridgeError;

/// The public keys in the file that `encrypt_for` names.
pub struct Recipients(Vec<SignedPublicKey>);

/// The part of a recipient's key that encrypts.
pub enum RecipientKey {
    Primary(PublicKey),
    Subkey(PublicSubkey),
}

impl Recipients {
    /// Returns `None` unless `text` consists of armored public keys.
    pub fn parse(text: &str) -> Option<Self> {
        parse_armored_keys(text).filter(|_| !text.contains("PRIVATE KEY BLOCK")).map(Self)
    }

    /// Selects each recipient's newest encryption key that is valid at `now`.
    pub fn select_keys(&self, now: Timestamp) -> Result<Vec<RecipientKey>, BridgeError> {
        let select = |key: &SignedPublicKey| {
            select_key(key, now).map_err(|reason| BridgeError::UnusableRecipient { key_id: format_key_id(key), reason })
        };
        self.0.iter().map(select).collect()
    }
}

fn select_key(key: &SignedPublicKey, now: Timestamp) -> Result<RecipientKey, &'static str> {
    let (primary, details) = (&key.primary_key, &key.details);
    if details.revocation_signatures.iter().any(|signature| signature.verify_key(primary).is_ok()) {
        return Err("is revoked");
    }
    let certifications = details.users.iter().flat_map(|user| {
        user.signatures
            .iter()
            .filter(|signature| signature.verify_certification(primary, Tag::UserId, &user.id).is_ok())
    });
    let self_signature = certifications
        .filter(|signature| signature.typ() != Some(SignatureType::CertRevocation))
        .chain(details.direct_signatures.iter().filter(|signature| signature.verify_key(primary).is_ok()))
        .max_by_key(|signature| signature.created().map(|time| time.as_secs()))
        .ok_or("has no valid self-signature")?;
    if is_expired(primary, self_signature, now) {
        return Err("has expired");
    }
    let valid_subkeys = key.public_subkeys.iter().filter(|subkey| {
        let signatures = subkey.signatures.iter().filter(|it| it.verify_subkey_binding(primary, &subkey.key).is_ok());
        let is_revoked = signatures.clone().any(|signature| signature.typ() == Some(SignatureType::SubkeyRevocation));
        let binding = signatures.max_by_key(|signature| signature.created().map(|time| time.as_secs()));
        !is_revoked && binding.is_some_and(|it| may_encrypt(&subkey.key, it) && !is_expired(&subkey.key, it, now))
    });
    match valid_subkeys.max_by_key(|subkey| subkey.key.created_at().as_secs()) {
        Some(subkey) => Ok(RecipientKey::Subkey(subkey.key.clone())),
        None if may_encrypt(primary, self_signature) => Ok(RecipientKey::Primary(primary.clone())),
        None => Err("has no valid encryption subkey"),
    }
}

fn is_expired(key: &impl KeyDetails, signature: &Signature, now: Timestamp) -> bool {
    let lifetime = signature.key_expiration_time().and_then(|duration| duration.as_secs());
    lifetime.is_some_and(|seconds| i64::from(key.created_at().as_secs()) + i64::from(seconds) <= now.as_second())
}

/// An old key may have no usage flags, and is then limited only by its algorithm.
fn may_encrypt(key: &impl KeyDetails, signature: &Signature) -> bool {
    let flags = signature.key_flags();
    let has_other_usage = flags.sign() || flags.certify() || flags.authentication();
    key.algorithm().can_encrypt() && (flags.encrypt_comms() || flags.encrypt_storage() || !has_other_usage)
}

/// Returns an unnamed temporary file with `input` encrypted for `keys`, by AES-256 with an MDC, which every current
/// implementation reads.
pub fn encrypt(keys: &[RecipientKey], input: File) -> pgp::errors::Result<File> {
    let mut rng = rand::rng();
    let mut message =
        MessageBuilder::from_reader("", BufReader::new(input)).seipd_v1(&mut rng, SymmetricKeyAlgorithm::AES256);
    for key in keys {
        match key {
            RecipientKey::Primary(key) => message.encrypt_to_key(&mut rng, key)?,
            RecipientKey::Subkey(key) => message.encrypt_to_key(&mut rng, key)?,
        };
    }
    let mut output = BufWriter::new(tempfile::tempfile()?);
    message.to_writer(&mut rng, &mut output)?;
    output.flush()?;
    let mut output = output.into_inner().map_err(io::IntoInnerError::into_error)?;
    output.rewind()?;
    Ok(output)
}
