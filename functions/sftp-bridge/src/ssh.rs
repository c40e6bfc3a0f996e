//! Opens an authenticated SSH connection.

use std::sync::Arc;

use russh::client::{self, AuthResult, Handle, KeyboardInteractiveAuthResponse};
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey};
use russh::{MethodKind, cipher, kex};
use secrecy::{ExposeSecret, SecretString};
use tieline_shared::io::tcp::Dialer;

use crate::host_key::{Pins, Rejection};
use crate::settings::Server;

/// Secure algorithms that russh implements but does not offer by default. They are offered last.
const EXTRA_KEY_EXCHANGES: [kex::Name; 5] =
    [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521, kex::DH_G16_SHA512, kex::DH_G18_SHA512];
const EXTRA_CIPHERS: [cipher::Name; 1] = [cipher::AES_128_GCM];

/// Why a connection attempt failed.
pub enum ConnectError {
    /// The connection broke, so an immediate retry may succeed.
    Broken(String),
    /// The server received the password and did not accept it.
    PasswordRefused,
    /// Any other failure.
    Failed(String),
}

impl From<russh::Error> for ConnectError {
    fn from(error: russh::Error) -> Self {
        use russh::Error::{Disconnect, HUP, IO, RecvError, SendError};
        let is_broken = matches!(error, IO(_) | Disconnect | HUP | SendError | RecvError);
        if is_broken { Self::Broken(error.to_string()) } else { Self::Failed(error.to_string()) }
    }
}

/// Connects and verifies the host key. A server shows one key per connection, so a fingerprint can take several.
pub async fn handshake(server: &Server, dialer: &Dialer) -> Result<Handle<Pins>, ConnectError> {
    let mut refused: Vec<PublicKey> = Vec::new();
    loop {
        let algorithms = server.host_key.algorithms(&refused);
        if algorithms.is_empty() {
            break;
        }
        let mut config = client::Config::default();
        config.preferred.key = algorithms.into();
        config.preferred.kex.to_mut().extend(EXTRA_KEY_EXCHANGES);
        config.preferred.cipher.to_mut().extend(EXTRA_CIPHERS);
        config.keepalive_interval = Some(server.timeout() / 2);
        config.inactivity_timeout = Some(server.timeout() * 3);
        let socket = dialer.connect(&server.host, server.port()).await;
        let socket = socket.map_err(|error| ConnectError::Failed(error.to_string()))?;
        match client::connect_stream(Arc::new(config), socket, server.host_key.clone()).await {
            Ok(ssh) => return Ok(ssh),
            Err(Rejection::UnknownHostKey(key)) => refused.push(*key),
            Err(Rejection::Ssh(russh::Error::NoCommonAlgo { .. })) if !refused.is_empty() => break,
            Err(Rejection::Ssh(error)) => return Err(error.into()),
        }
    }
    let offered: Vec<String> =
        refused.iter().map(|key| format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))).collect();
    Err(ConnectError::Failed(match offered.is_empty() {
        true => "`host_key` has no key of a supported type".into(),
        false => format!("its host key is not in `host_key`; it offered {}", offered.join(" and ")),
    }))
}

/// Offers `key` and then `password`, so a server may accept either or require both.
pub async fn authenticate(
    ssh: &mut Handle<Pins>,
    user: &str,
    key: Option<&Arc<PrivateKey>>,
    password: Option<&SecretString>,
) -> Result<(), ConnectError> {
    let result = match key {
        Some(key) => offer_key(ssh, user, key).await?,
        None => ssh.authenticate_none(user).await?,
    };
    let AuthResult::Failure { remaining_methods: methods, partial_success } = result else { return Ok(()) };
    // russh reports a closed connection as a failure that leaves no methods.
    if methods.is_empty() {
        return Err(ConnectError::Broken("it closed the connection during the login".into()));
    }
    let is_accepted = match password.map(ExposeSecret::expose_secret) {
        Some(password) if methods.contains(&MethodKind::Password) => {
            ssh.authenticate_password(user, password).await?.success()
        }
        Some(password) if methods.contains(&MethodKind::KeyboardInteractive) => {
            answer_prompts(ssh, user, password).await?
        }
        _ => {
            return Err(ConnectError::Failed(match key.filter(|_| !partial_success) {
                Some(key) => {
                    format!("it does not accept the key {} for the user {user}", key.fingerprint(HashAlg::Sha256))
                }
                None => format!("it requires one of the authentication methods {:?}", &methods[..]),
            }));
        }
    };
    if is_accepted { Ok(()) } else { Err(ConnectError::PasswordRefused) }
}

async fn offer_key(ssh: &mut Handle<Pins>, user: &str, key: &Arc<PrivateKey>) -> Result<AuthResult, russh::Error> {
    let mut hashes = match key.algorithm().is_rsa() {
        false => vec![None],
        // An old server does not announce its signature algorithms.
        true => match ssh.best_supported_rsa_hash().await? {
            Some(best) => vec![best],
            None => vec![Some(HashAlg::Sha512), Some(HashAlg::Sha256), None],
        },
    };
    loop {
        let result =
            ssh.authenticate_publickey(user, PrivateKeyWithHashAlg::new(key.clone(), hashes.remove(0))).await?;
        if hashes.is_empty() || !matches!(result, AuthResult::Failure { partial_success: false, .. }) {
            return Ok(result);
        }
    }
}

/// Answers the first prompt with `password`. A further prompt, such as for a new password, counts as a refusal.
async fn answer_prompts(ssh: &mut Handle<Pins>, user: &str, password: &str) -> Result<bool, russh::Error> {
    let (mut reply, mut is_sent) = (ssh.authenticate_keyboard_interactive_start(user, None).await?, false);
    loop {
        let answers = match reply {
            KeyboardInteractiveAuthResponse::InfoRequest { prompts, .. } if prompts.is_empty() => Vec::new(),
            KeyboardInteractiveAuthResponse::InfoRequest { prompts, .. } if prompts.len() == 1 && !is_sent => {
                is_sent = true;
                vec![password.to_owned()]
            }
            reply => return Ok(matches!(reply, KeyboardInteractiveAuthResponse::Success)),
        };
        reply = ssh.authenticate_keyboard_interactive_respond(answers).await?;
    }
}
