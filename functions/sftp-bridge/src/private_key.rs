//! Reads the SSH private key of a server's section.

use std::sync::Arc;

use aws_lc_rs::cipher::{self, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use russh::keys::{self, PrivateKey};
use secrecy::ExposeSecret;
use tieline_shared::runtime::{Result, Run};

use crate::error::BridgeError;
use crate::settings::Server;

/// Returns the key of `server`, or `None` if it has only a password.
pub async fn load(run: &Run, name: &str, server: &Server) -> Result<Option<Arc<PrivateKey>>> {
    let Some(key) = &server.key else { return Ok(None) };
    let text = key.reveal(run).await?;
    let passphrase = match &server.passphrase {
        Some(passphrase) => Some(passphrase.reveal(run).await?),
        None => None,
    };
    let decode = move || {
        let (text, passphrase) = (text.expose_secret(), passphrase.as_ref().map(ExposeSecret::expose_secret));
        match text.contains("DEK-Info:") {
            true => keys::decode_secret_key(&decrypt_legacy_pem(text, passphrase?)?, None).ok(),
            false => keys::decode_secret_key(text, passphrase).ok(),
        }
    };
    // Key derivation from a passphrase is slow by design.
    let key = tokio::task::spawn_blocking(decode).await.ok().flatten();
    Ok(Some(Arc::new(key.ok_or(BridgeError::InvalidKey { server: name.into() })?)))
}

/// Converts a key in OpenSSL's traditional encrypted format to plain PEM. russh decrypts only RSA keys with AES-128.
fn decrypt_legacy_pem(text: &str, passphrase: &str) -> Option<String> {
    let lines = text.lines().map(str::trim);
    let (cipher_name, iv) = lines.clone().find_map(|line| line.strip_prefix("DEK-Info:"))?.trim().split_once(',')?;
    let (algorithm, key_length) = match cipher_name {
        "AES-128-CBC" => (&cipher::AES_128, 16),
        "AES-192-CBC" => (&cipher::AES_192, 24),
        "AES-256-CBC" => (&cipher::AES_256, 32),
        _ => return None,
    };
    let iv: [u8; 16] = hex::decode(iv).ok()?.try_into().ok()?;
    // OpenSSL's `EVP_BytesToKey`, with one MD5 iteration and the first half of the IV as the salt.
    let derive_block = |previous: &[u8]| md5::compute([previous, passphrase.as_bytes(), &iv[..8]].concat()).0;
    let first_block = derive_block(&[]);
    let key =
        UnboundCipherKey::new(algorithm, &[first_block, derive_block(&first_block)].concat()[..key_length]).ok()?;
    let mut body = BASE64_STANDARD.decode(String::from_iter(lines.clone().filter(|line| !line.contains('-')))).ok()?;
    let context = DecryptionContext::Iv128(iv.into());
    let der = PaddedBlockDecryptingKey::cbc_pkcs7(key).ok()?.decrypt(&mut body, context).ok()?;
    let mut boundaries = lines.filter(|line| line.starts_with("-----"));
    Some([boundaries.next()?, &BASE64_STANDARD.encode(der), boundaries.next()?].join("\n"))
}
