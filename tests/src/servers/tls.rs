use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::postgres::issue_certificate;
use super::process::{TemporaryHome, tool};

/// A new CA, and a certificate from it for `127.0.0.1` that suits a server or a client.
pub struct Certificates {
    home: TemporaryHome,
    /// The CA's certificate.
    pub ca_pem: String,
    /// The issued certificate, followed by its private key.
    pub identity_pem: String,
}

impl Certificates {
    /// Generates the keys and certificates with OpenSSL.
    pub fn generate() -> Result<Self> {
        let (home, openssl) = (TemporaryHome::new(None)?, tool("servers/bin/openssl")?);
        fs::create_dir(home.path().join("data"))?;
        let ca_pem = issue_certificate(|| home.command(&openssl), home.path())?;
        let read = |name: &str| fs::read_to_string(home.path().join(name));
        let identity_pem = read("data/server.crt")? + &read("data/server.key")?;
        Ok(Self { home, ca_pem, identity_pem })
    }

    /// Returns the paths of the issued certificate and of its key.
    pub(super) fn get_paths(&self) -> [PathBuf; 2] {
        ["data/server.crt", "data/server.key"].map(|name| self.home.path().join(name))
    }
}

/// Terminates TLS in front of a plain server, and requires a client certificate.
pub struct MutualTlsGateway {
    /// The port that it listens on.
    pub port: u16,
    _tasks: JoinSet<()>,
}

impl MutualTlsGateway {
    /// Forwards to `target_port` the clients whose certificate is from the CA of `certificates`.
    pub async fn start(certificates: &Certificates, target_port: u16) -> Result<Self> {
        let (provider, mut roots) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), RootCertStore::empty());
        roots.add(CertificateDer::from_pem_slice(certificates.ca_pem.as_bytes())?)?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let identity = certificates.identity_pem.as_bytes();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(
                vec![CertificateDer::from_pem_slice(identity)?],
                PrivateKeyDer::from_pem_slice(identity)?,
            )?;
        let (acceptor, listener) =
            (TlsAcceptor::from(Arc::new(config)), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
        let (port, mut tasks) = (listener.local_addr()?.port(), JoinSet::new());
        tasks.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let handshake = acceptor.accept(client);
                tokio::spawn(async move {
                    let mut client = handshake.await?;
                    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port)).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Ok(Self { port, _tasks: tasks })
    }
}
