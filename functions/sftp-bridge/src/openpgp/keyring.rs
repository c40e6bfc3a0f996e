//! Decryption with the site's secret keys.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use pgp::composed::{DecryptionOptions, Edata, Esk, Message, SignedSecretKey, TheRing};
use pgp::types::{KeyDetails, Password, Seipdv1ReadMode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tieline_shared::runtime::settings::Secret;
use tieline_shared::runtime::{Run, RunError};

use super::parse_armored_keys;
use crate::error::BridgeError;
use crate::inbox_writer::MAX_FILE_BYTES;

const BUFFER_BYTES: usize = 64 << 10;
/// The maximum compression ratio, as for a zip. It does not apply to the first `RATIO_EXEMPT_BYTES`.
const MAX_RATIO: u64 = 500;
const RATIO_EXEMPT_BYTES: u64 = 16 << 20;
/// How many recipients' key ids an error names.
const MAX_LISTED_KEYS: usize = 5;

/// The `[pgp]` section.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PgpSettings {
    key: Secret,
    passphrase: Option<Secret>,
}

/// Why a file was not decrypted. The library's messages are omitted, because they can quote unauthenticated plaintext.
#[derive(Debug, thiserror::Error)]
pub enum DecryptError {
    #[error("it is encrypted for the key {recipients}, and `pgp.key` has only {available}")]
    WrongKey { recipients: String, available: String },
    #[error("it is encrypted with a passphrase; expected encryption for the public key of `pgp.key`")]
    Symmetric,
    #[error("it is not a PGP message")]
    NotPgp,
    #[error("it contains {0} PGP messages; expected 1")]
    MultipleMessages(usize),
    #[error("the PGP message is not encrypted")]
    NotEncrypted,
    #[error("the PGP message has no integrity protection; have the sender enable MDC")]
    Unprotected,
    #[error("the PGP message is truncated or corrupt")]
    Corrupt,
    #[error("the PGP message expands more than {MAX_RATIO} times, or beyond {} GiB", MAX_FILE_BYTES >> 30)]
    TooLarge,
    /// The file is not at fault.
    #[error(transparent)]
    Disk(#[from] io::Error),
}

impl DecryptError {
    /// Returns the cause of the parked record.
    pub fn get_cause(&self) -> &'static str {
        if matches!(self, Self::WrongKey { .. } | Self::Symmetric) { "wrong-key" } else { "unreadable-file" }
    }
}

/// Secret keys, and a passphrase that unlocks all of them.
pub struct Keyring {
    keys: Vec<SignedSecretKey>,
    passphrase: Password,
}

impl Keyring {
    /// Reads the secrets. Fails if any key stays locked, so that a wrong passphrase parks no file.
    pub async fn load(run: &Run, settings: &PgpSettings) -> Result<Self, RunError> {
        let text = settings.key.reveal(run).await?;
        let passphrase = match &settings.passphrase {
            Some(passphrase) => passphrase.reveal(run).await?.expose_secret().into(),
            None => Password::empty(),
        };
        let unlock = move || {
            let keys = parse_armored_keys(text.expose_secret()).ok_or(BridgeError::InvalidPgpKey)?;
            let keyring = Self { keys, passphrase };
            match keyring.keys.iter().find(|key| !keyring.can_unlock(key)) {
                Some(key) => Err(BridgeError::LockedPgpKey { key_id: format_key_id(&key.primary_key) }),
                None => Ok(keyring),
            }
        };
        Ok(tokio::task::spawn_blocking(unlock).await.unwrap_or(Err(BridgeError::InvalidPgpKey))?)
    }

    /// Tests the subkeys first, because an export of only the subkeys has a stub as its primary key.
    fn can_unlock(&self, key: &SignedSecretKey) -> bool {
        let subkeys = key.secret_subkeys.iter().filter(|subkey| subkey.key.algorithm().can_encrypt());
        subkeys.clone().any(|subkey| subkey.key.unlock(&self.passphrase, |_, _| Ok(())).is_ok())
            || (subkeys.count() == 0 && key.primary_key.unlock(&self.passphrase, |_, _| Ok(())).is_ok())
    }

    /// Writes the plaintext of `input` to `output`. It is authenticated only once this returns `Ok`.
    pub fn decrypt(&self, input: File, output: &mut impl Write) -> Result<(), DecryptError> {
        let limit = MAX_FILE_BYTES.min(RATIO_EXEMPT_BYTES.max(input.metadata()?.len().saturating_mul(MAX_RATIO)));
        let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
        // The first byte of a binary message has its high bit set. The library ignores all armored blocks but the first.
        if input.fill_buf()?.first().is_none_or(u8::is_ascii) {
            match count_armored_messages(&mut input)? {
                0 => return Err(DecryptError::NotPgp),
                1 => input.rewind()?,
                message_count => return Err(DecryptError::MultipleMessages(message_count)),
            }
        }
        let (message, _) = Message::from_reader(input).map_err(|_| DecryptError::Corrupt)?;
        let mut plaintext = self.open(message)?;
        let (mut buffer, mut byte_count) = (vec![0; BUFFER_BYTES], 0);
        while let length @ 1.. = plaintext.read(&mut buffer).map_err(|_| DecryptError::Corrupt)? {
            byte_count += length as u64;
            if byte_count > limit {
                return Err(DecryptError::TooLarge);
            }
            output.write_all(&buffer[..length])?;
        }
        Ok(())
    }

    /// Returns a reader of the literal data in `message`, which fails before its end unless the data is authentic.
    fn open<'a>(&self, message: Message<'a>) -> Result<Message<'a>, DecryptError> {
        let missing_key_error = match &message {
            Message::Encrypted { edata: Edata::SymEncryptedData { .. }, .. } => return Err(DecryptError::Unprotected),
            Message::Encrypted { esk, .. } => self.describe_missing_key(esk),
            _ => return Err(DecryptError::NotEncrypted),
        };
        let ring = TheRing {
            secret_keys: self.keys.iter().collect(),
            key_passwords: vec![&self.passphrase],
            decrypt_options: DecryptionOptions::new()
                .enable_gnupg_aead()
                .set_seipdv1_read_mode(Seipdv1ReadMode::Streaming),
            ..TheRing::default()
        };
        let plaintext = match message.decrypt_the_ring(ring, true) {
            Err(pgp::errors::Error::MissingKey) => return Err(missing_key_error),
            decrypted => decrypted.and_then(|(message, _)| message.decompress()).map_err(|_| DecryptError::Corrupt)?,
        };
        // A reader of any other content would return packets instead of data.
        let is_literal = matches!(plaintext.literal_data_header(), Ok(Some(_)));
        if is_literal { Ok(plaintext) } else { Err(DecryptError::Corrupt) }
    }

    /// Returns the error for a message none of whose `session_keys` can be decrypted.
    fn describe_missing_key(&self, session_keys: &[Esk]) -> DecryptError {
        let get_recipient = |session_key: &Esk| match session_key {
            Esk::PublicKeyEncryptedSessionKey(packet) => {
                Some(packet.id().map_or_else(|_| "of version 6".into(), hex::encode_upper))
            }
            Esk::SymKeyEncryptedSessionKey(_) => None,
        };
        let recipients: Vec<String> = session_keys.iter().filter_map(get_recipient).take(MAX_LISTED_KEYS).collect();
        let list_ids = |key: &SignedSecretKey| {
            let subkey_ids = key.secret_subkeys.iter().map(|subkey| format_key_id(&subkey.key));
            subkey_ids.chain([format_key_id(&key.primary_key)]).collect::<Vec<_>>()
        };
        let available: Vec<String> = self.keys.iter().flat_map(list_ids).collect();
        if session_keys.is_empty() || recipients.iter().any(|id| available.contains(id)) {
            DecryptError::Corrupt
        } else if recipients.is_empty() {
            DecryptError::Symmetric
        } else {
            DecryptError::WrongKey { recipients: recipients.join(" or "), available: available.join(", ") }
        }
    }
}

pub(super) fn format_key_id(key: &impl KeyDetails) -> String {
    hex::encode_upper(key.legacy_key_id())
}

fn count_armored_messages(input: &mut impl BufRead) -> io::Result<usize> {
    const HEADER: &[u8] = b"-BEGIN PGP MESSAGE";
    let (mut message_count, mut matched_length) = (0, 0);
    for byte in input.bytes() {
        let byte = byte?;
        matched_length =
            if byte == HEADER[matched_length] { matched_length + 1 } else { usize::from(byte == HEADER[0]) };
        if matched_length == HEADER.len() {
            (message_count, matched_length) = (message_count + 1, 0);
        }
    }
    Ok(message_count)
}
