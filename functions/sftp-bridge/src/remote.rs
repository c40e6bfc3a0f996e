//! One authenticated SFTP session. Every request on it has a timeout.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use russh::Disconnect;
use russh::client::Handle;
use russh::keys::PrivateKey;
use russh_sftp::client::SftpSession;
use russh_sftp::client::error::Error as SftpError;
use russh_sftp::protocol::{FileAttributes, FileMode, StatusCode};
use secrecy::SecretString;
use tieline_shared::io::tcp::Dialer;
use tieline_shared::runtime::login_limiter::{LoginFailure, LoginLimiter};
use tieline_shared::runtime::settings::Protocol;
use tieline_shared::runtime::{Run, RunError};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::error::{TransferError, TransferResult};
use crate::host_key::Pins;
use crate::settings::Server;
use crate::ssh::{self, ConnectError};
use crate::stream::{self, Content};
use crate::{names, private_key};

const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CONNECT_ATTEMPTS: u32 = 3;
const CONNECT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The attributes that change while a file is written. `modified` is never compared with our clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    pub size: Option<u64>,
    modified: Option<u32>,
}

impl FileVersion {
    fn of(attributes: &FileAttributes) -> Self {
        Self { size: attributes.size, modified: attributes.mtime }
    }

    /// Returns an id that differs for every version of a file.
    pub fn identify(self, content: &Content) -> String {
        format!("{} {}", self.modified.unwrap_or_default(), content.digest)
    }
}

/// A directory's files by name.
pub type Listing = BTreeMap<String, FileVersion>;

/// The state of a listed file at a later time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileState {
    Unchanged,
    Changed,
    Missing,
}

pub struct Remote {
    ssh: Handle<Pins>,
    sftp: SftpSession,
}

impl Remote {
    /// Connects and logs in. Refused passwords are rate-limited, so that they cannot lock the account.
    pub async fn connect(run: &Run, name: &str, server: &Server) -> Result<Self, RunError> {
        let key = private_key::load(run, name, server).await?;
        let dialer = Dialer::new(run, Protocol::Sftp, &server.host).await?;
        let (system, address) = (&format!("SFTP server {name}"), &format!("{}:{}", server.host, server.port()));
        let (dialer, key) = (&dialer, key.as_ref());
        let log_in = |password: Option<SecretString>| async move {
            let mut attempt_count = 0;
            let cause = loop {
                attempt_count += 1;
                match timeout(server.timeout(), Self::open(server, dialer, key, password.as_ref())).await {
                    Ok(Ok(remote)) => return Ok(remote),
                    Ok(Err(ConnectError::PasswordRefused)) => {
                        return Err(LoginFailure::Refused("wrong password".into()));
                    }
                    Ok(Err(ConnectError::Broken(cause))) if attempt_count < MAX_CONNECT_ATTEMPTS => {
                        tracing::warn!(target: "tieline", server = name, cause, "connection broke");
                        run.sleep_until(run.now() + CONNECT_RETRY_DELAY * attempt_count).await;
                    }
                    Ok(Err(ConnectError::Broken(cause) | ConnectError::Failed(cause))) => break cause,
                    Err(_) => break "it did not answer in time".into(),
                }
            };
            Err(RunError::unavailable(system, format!("cannot connect to {address:?}: {cause}")).into())
        };
        match &server.password {
            Some(secret) => {
                let login_limiter = LoginLimiter::new(address, &server.user);
                login_limiter.log_in(run, system, secret, |password| log_in(Some(password))).await
            }
            None => log_in(None).await.map_err(|failure| match failure {
                LoginFailure::Other(error) => error,
                LoginFailure::Refused(cause) => RunError::unavailable(system, cause),
            }),
        }
    }

    async fn open(
        server: &Server,
        dialer: &Dialer,
        key: Option<&Arc<PrivateKey>>,
        password: Option<&SecretString>,
    ) -> Result<Self, ConnectError> {
        let mut ssh = ssh::handshake(server, dialer).await?;
        ssh::authenticate(&mut ssh, &server.user, key, password).await?;
        let channel = ssh.channel_open_session().await?;
        channel.request_subsystem(true, "sftp").await?;
        let request_timeout_secs = server.timeout().as_secs().max(1);
        let config = russh_sftp::client::Config { request_timeout_secs, ..Default::default() };
        let sftp = SftpSession::new_with_config(channel.into_stream(), config).await;
        Ok(Self { sftp: sftp.map_err(|error| ConnectError::Broken(error.to_string()))?, ssh })
    }

    /// Returns whether the server still replies, even with an error status.
    pub async fn is_alive(&self) -> bool {
        !self.ssh.is_closed() && matches!(self.sftp.canonicalize(".").await, Ok(_) | Err(SftpError::Status(_)))
    }

    pub async fn close(&self) {
        let _ = timeout(DISCONNECT_TIMEOUT, self.ssh.disconnect(Disconnect::ByApplication, "", "en")).await;
    }

    /// Lists the regular files of `directory` whose names pass `filter`. An entry without a type counts as a file.
    /// Attributes that the listing omits are taken from `lstat`.
    pub async fn list(&self, directory: &str, filter: impl Fn(&str) -> bool) -> TransferResult<Listing> {
        let entries = self.sftp.read_dir(directory).await.map_err(TransferError::cannot("list", directory))?;
        let mut files = Listing::new();
        for entry in entries.filter(|entry| filter(&entry.file_name())) {
            let (name, mut attributes) = (entry.file_name(), entry.metadata());
            if attributes.size.is_none() || attributes.mtime.is_none() {
                match self.sftp.symlink_metadata(names::join(directory, &name)).await {
                    Ok(found) => {
                        attributes.size = attributes.size.or(found.size);
                        attributes.mtime = attributes.mtime.or(found.mtime);
                        attributes.permissions = attributes.permissions.or(found.permissions);
                    }
                    Err(SftpError::Status(_)) => {}
                    Err(error) => return Err(TransferError::cannot("list", directory)(error)),
                }
            }
            let file_type = FileMode::from_bits_truncate(attributes.permissions.unwrap_or_default());
            if file_type.is_empty() || file_type == FileMode::REG {
                files.insert(name, FileVersion::of(&attributes));
            }
        }
        Ok(files)
    }

    pub async fn require_directory(&self, directory: &str) -> TransferResult<()> {
        let found = self.sftp.metadata(directory).await.map_err(TransferError::cannot("find", directory))?;
        if found.file_type().is_file() {
            Err(TransferError::Remote(format!("{directory:?} is not a directory")))
        } else {
            Ok(())
        }
    }

    /// Returns `None` if `path` does not exist. Some servers give another status for that, so a listing then decides.
    pub async fn get_version(&self, path: &str) -> TransferResult<Option<FileVersion>> {
        match self.sftp.symlink_metadata(path).await {
            Ok(found) => Ok(Some(FileVersion::of(&found))),
            Err(SftpError::Status(status)) if status.status_code == StatusCode::NoSuchFile => Ok(None),
            Err(SftpError::Status(_)) => self.find_in_listing(path).await,
            Err(error) => Err(TransferError::cannot("look up", path)(error)),
        }
    }

    /// Like [`Remote::get_version`], but also returns `None` if the server refuses both `lstat` and a listing.
    pub async fn get_visible_version(&self, path: &str) -> TransferResult<Option<FileVersion>> {
        match self.get_version(path).await {
            Err(_) if self.is_alive().await => Ok(None),
            found => found,
        }
    }

    /// Compares the file at `path` with `listed`. `lstat` can give other attributes than a listing, which then decides.
    pub async fn get_state(&self, path: &str, listed: FileVersion) -> TransferResult<FileState> {
        if self.sftp.symlink_metadata(path).await.is_ok_and(|found| FileVersion::of(&found) == listed) {
            return Ok(FileState::Unchanged);
        }
        Ok(match self.find_in_listing(path).await? {
            Some(current) if current == listed => FileState::Unchanged,
            Some(_) => FileState::Changed,
            None => FileState::Missing,
        })
    }

    async fn find_in_listing(&self, path: &str) -> TransferResult<Option<FileVersion>> {
        let (directory, name) = path.rsplit_once('/').unwrap_or((".", path));
        let directory = if directory.is_empty() { "/" } else { directory };
        Ok(self.list(directory, |listed_name| listed_name == name).await?.remove(name))
    }

    /// Uses the protocol's own rename, which does not replace `to`.
    pub async fn rename(&self, from: &str, to: &str) -> TransferResult<()> {
        self.sftp.rename(from, to).await.map_err(TransferError::cannot("rename", from))
    }

    /// Reads at most `limit` bytes, with many requests in flight. Some servers delete the file during this call.
    pub async fn download(
        &self,
        run: &Run,
        path: &str,
        limit: u64,
        to: impl AsyncWrite + Unpin,
    ) -> TransferResult<Content> {
        let mut file = self.sftp.open(path).await.map_err(TransferError::cannot("open", path))?;
        let from = ((&mut file).take(limit), TransferError::cannot("read", path));
        let content = stream::copy(run, path, from, (to, TransferError::disk)).await;
        // Waiting for the reply makes a deletion on close visible to the next request. A failure cannot affect `content`.
        let _ = file.close().await;
        content
    }

    /// Returns once the server has the whole file.
    pub async fn upload(&self, run: &Run, from: impl AsyncRead + Unpin, path: &str) -> TransferResult<()> {
        let mut file = self.sftp.create(path).await.map_err(TransferError::cannot("create", path))?;
        let sent =
            stream::copy(run, path, (from, TransferError::disk), (&mut file, TransferError::cannot("write", path)))
                .await?;
        file.shutdown().await.map_err(TransferError::cannot("close", path))?;
        match self.get_version(path).await? {
            Some(file_version) if file_version.size.is_none_or(|size| size == sent.size) => Ok(()),
            _ => Err(TransferError::Remote(format!("{path:?} does not have the {} bytes that were sent", sent.size))),
        }
    }
}
