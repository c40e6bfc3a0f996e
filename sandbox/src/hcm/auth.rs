//! Basic credentials, a trusted issuer's JWT, and tokens from the identity domain.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use axum::extract::State;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::{Form, Json};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::SharedPod;
use crate::Options;
use crate::server::get_header;
use crate::tokens::Tokens;

/// Where tokens for the feeds are issued.
pub const TOKEN_PATH: &str = "/feeds/oauth2/v1/token";

/// What a client needs to sign tokens, in PEM form.
pub struct SigningKey {
    /// The private key.
    pub key: String,
    /// Stands for the certificate, of which a client only takes the fingerprint.
    pub certificate: String,
}

#[derive(Default)]
pub(super) struct AuthState {
    issuer_and_key: Option<(String, Vec<u8>)>,
    tokens: Tokens,
}

impl AuthState {
    pub fn generate_key(&mut self, issuer: &str) -> Result<SigningKey, Unspecified> {
        let pair = RsaKeyPair::generate(KeySize::Rsa2048)?;
        let pem = |label, der: &[u8]| {
            format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
        };
        let public = pair.public_key().as_ref();
        self.issuer_and_key = Some((issuer.into(), public.into()));
        Ok(SigningKey { key: pem("PRIVATE KEY", pair.as_der()?.as_ref()), certificate: pem("CERTIFICATE", public) })
    }

    pub fn is_authorized(&self, options: &Options, headers: &HeaderMap) -> bool {
        match get_header(headers, AUTHORIZATION).strip_prefix("Bearer ") {
            Some(token) => {
                self.tokens.check(token, (options.now)()).is_ok() || self.verify_claims(options, token).is_some()
            }
            None => self.issuer_and_key.is_none() && has_password(options, headers),
        }
    }

    /// The claims of a token that passes every check.
    fn verify_claims(&self, options: &Options, token: &str) -> Option<Value> {
        let ((issuer, key), now) = (self.issuer_and_key.as_ref()?, (options.now)().as_second());
        let decode = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).ok();
        let json = |part: &str| serde_json::from_slice::<Value>(&decode(part)?).ok();
        let (signed, signature) = token.rsplit_once('.')?;
        UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key).verify(signed.as_bytes(), &decode(signature)?).ok()?;
        let (head, claims) = signed.split_once('.')?;
        let (head, claims) = (json(head)?, json(claims)?);
        let is_valid = head["alg"] == "RS256"
            && decode(head["x5t"].as_str()?)? == digest(&SHA1_FOR_LEGACY_USE_ONLY, key).as_ref()
            && claims["iss"] == *issuer
            && claims["prn"] == options.user
            && claims["sub"] == options.user
            && (claims["iat"].as_i64()?..claims["exp"].as_i64()?).contains(&now);
        is_valid.then_some(claims)
    }
}

fn has_password(options: &Options, headers: &HeaderMap) -> bool {
    let pair = BASE64_STANDARD.encode(format!("{}:{}", options.user, options.password));
    get_header(headers, AUTHORIZATION) == format!("Basic {pair}")
}

pub(super) async fn issue_token(
    State(pod): State<SharedPod>,
    headers: HeaderMap,
    Form(form): Form<BTreeMap<String, String>>,
) -> Result<Json<Value>, StatusCode> {
    let pod = &mut *pod.lock();
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    let is_granted = match field("grant_type") {
        "client_credentials" => pod.auth.issuer_and_key.is_none(),
        "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
            let claims = pod.auth.verify_claims(&pod.options, field("assertion"));
            claims.is_some_and(|claims| claims["aud"][0] == "https://identity.oraclecloud.com/")
        }
        _ => false,
    };
    if !is_granted || !has_password(&pod.options, &headers) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let token = pod.auth.tokens.issue((pod.options.now)(), SignedDuration::from_hours(1));
    Ok(Json(json!({ "access_token": token, "token_type": "Bearer", "expires_in": 3600 })))
}
