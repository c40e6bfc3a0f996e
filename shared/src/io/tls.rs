//! Client certificates, and the TLS configuration of non-HTTP clients.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use secrecy::{ExposeSecret, SecretString};

use crate::runtime::settings::{Secret, SettingsReader};
use crate::runtime::{FlowError, Run, RunError};

/// The optional `client_certificate` of a section: a secret with a certificate chain and its private key, in PEM.
pub struct ClientCertificate {
    secret: Option<Secret>,
    section: String,
}

/// A `client_certificate` lacks a certificate or a key.
#[derive(Debug, thiserror::Error)]
#[error("`client_certificate` of [{0}] must contain a certificate and its unencrypted private key, in PEM")]
struct InvalidClientCertificate(String);

impl FlowError for InvalidClientCertificate {}

impl ClientCertificate {
    /// Reads the setting of `section`.
    pub fn read(settings_reader: &SettingsReader, section: &str) -> Self {
        Self { secret: settings_reader.section(&format!("{section}.client_certificate")), section: section.into() }
    }

    /// Returns whether the section has the setting.
    pub fn is_set(&self) -> bool {
        self.secret.is_some()
    }

    /// Returns the current PEM text, or `None` if the section has no such setting.
    pub async fn reveal(&self, run: &Run) -> Result<Option<SecretString>, RunError> {
        let Some(secret) = &self.secret else { return Ok(None) };
        let pem = secret.reveal(run).await?;
        parse_identity(&pem).ok_or_else(|| InvalidClientCertificate(self.section.clone()))?;
        Ok(Some(pem))
    }
}

fn parse_identity(pem: &SecretString) -> Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let pem = pem.expose_secret().as_bytes();
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok()?;
    (!chain.is_empty()).then_some((chain, PrivateKeyDer::from_pem_slice(pem).ok()?))
}

/// Builds a configuration that trusts the system's roots and those in `extra_ca_pem`, and presents `identity_pem`.
pub fn build_client_config(
    extra_ca_pem: Option<&str>,
    identity_pem: Option<&SecretString>,
) -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = extra_ca_pem {
        let extra: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let (added, ignored) = roots.add_parsable_certificates(extra.unwrap_or_default());
        if added == 0 || ignored > 0 {
            return Err("the extra CA file is not a list of PEM certificates".into());
        }
    }
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    build_config_with_roots(roots, identity_pem)
}

/// Like [`build_client_config`], but trusts only `roots`.
pub(crate) fn build_config_with_roots(
    roots: RootCertStore,
    identity_pem: Option<&SecretString>,
) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let builder = builder.with_root_certificates(roots);
    let Some(pem) = identity_pem else { return Ok(builder.with_no_client_auth()) };
    let (chain, key) = parse_identity(pem).ok_or("`client_certificate` is not a certificate and a key in PEM")?;
    builder.with_client_auth_cert(chain, key).map_err(|error| format!("cannot use `client_certificate`: {error}"))
}
