//! Locally signed JWTs (RS256).

use std::time::Duration;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;

use crate::ledger::id;
use crate::runtime::settings::Secret;
use crate::runtime::{FlowError, Result, Run};

/// How long a token is valid.
pub(super) const TOKEN_LIFETIME: Duration = Duration::from_mins(10);

/// The allowance for clock skew: `iat` is backdated by this much.
const SKEW: Duration = Duration::from_secs(30);

/// A `jwt` or `assertion` table in the settings.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    user: String,
    key: Secret,
    certificate: Secret,
    pub(super) issuer: Option<String>,
    audience: Option<String>,
    key_id: Option<String>,
}

impl Jwt {
    /// Signs a new token. The configured issuer and audience override `issuer` and `audience`.
    pub(super) async fn sign(&self, run: &Run, issuer: Option<&str>, audience: Option<&str>) -> Result<String> {
        let key = match PrivateKeyDer::from_pem_slice(self.key.reveal(run).await?.expose_secret().as_bytes()) {
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            _ => None,
        };
        let key = key.ok_or(JwtError::InvalidKey)?;
        let certificate =
            CertificateDer::from_pem_slice(self.certificate.reveal(run).await?.expose_secret().as_bytes());
        let certificate = certificate.map_err(|_| JwtError::InvalidCertificate)?;

        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let thumbprint = encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &certificate).as_ref());
        let mut header = json!({ "alg": "RS256", "typ": "JWT", "x5t": thumbprint });
        let mut claims = json!({
            "iss": self.issuer.as_deref().or(issuer),
            "sub": self.user,
            "prn": self.user,
            "jti": id::generate(),
            "iat": (run.now() - SKEW).as_second(),
            "exp": (run.now() + TOKEN_LIFETIME).as_second(),
        });
        if let Some(key_id) = &self.key_id {
            header["kid"] = json!(key_id);
        }
        if let Some(audience) = self.audience.as_deref().or(audience) {
            claims["aud"] = json!([audience]);
        }
        let signed = [header, claims].map(|part| encode(part.to_string().as_bytes())).join(".");
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| JwtError::InvalidKey)?;
        Ok(format!("{signed}.{}", encode(&signature)))
    }
}

/// An error of this module.
#[derive(Debug, thiserror::Error)]
enum JwtError {
    #[error("the JWT's key is not an unencrypted RSA key of 2,048 bits or more in PEM form")]
    InvalidKey,
    #[error("the JWT's certificate is not in PEM form")]
    InvalidCertificate,
}

impl FlowError for JwtError {}
