use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::server::{Auth, ChannelOpenHandle, Config, Msg, Response, Session};
use russh::{Channel, ChannelId, MethodKind};
use russh_sftp::protocol::{Attrs, Data, File, FileAttributes, Handle, Name, OpenFlags, Status, StatusCode};
use tieline_sandbox::{PASSWORD, USER};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// A way in which some SFTP servers differ from OpenSSH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SftpQuirk {
    /// Deletes a file when a handle that was opened for reading is closed.
    DeletesOnClose,
    /// Deletes a file as soon as it is opened for reading.
    DeletesOnOpen,
    /// Ends each download one byte early.
    TruncatesDownloads,
    /// Gives permissions without the file type bits.
    OmitsFileType,
    /// Gives no size or time in reply to `stat`.
    OmitsStatFields,
    /// Gives no size or time in a listing.
    OmitsListingFields,
    /// Replies "failure" instead of "no such file".
    FailsForMissingPath,
    /// Refuses to list directories.
    RefusesListing,
    /// Takes the password only through the `keyboard-interactive` method.
    PromptsForPassword,
    /// Takes the password only after a public key, which may be any key.
    RequiresKeyFirst,
}

/// An in-memory SFTP server that accepts the sandbox's user and password.
pub struct SftpFake {
    /// The port that it listens on.
    pub port: u16,
    /// Its public key line.
    pub host_key: String,
    state: Arc<ServerState>,
    _tasks: JoinSet<()>,
}

struct ServerState {
    quirks: Vec<SftpQuirk>,
    files: Mutex<BTreeMap<String, Vec<u8>>>,
    refused_password_count: AtomicUsize,
}

impl ServerState {
    fn has(&self, quirk: SftpQuirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

impl SftpFake {
    /// Starts it on the current runtime.
    pub async fn start(quirks: &[SftpQuirk]) -> Result<Self> {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&std::array::from_fn(|_| fastrand::u8(..))));
        let host_key = key.public_key().to_openssh()?;
        let mut config = Config::default();
        (config.keys, config.auth_rejection_time) = (vec![key], Duration::ZERO);
        let config = Arc::new(config);
        let (files, refused_password_count) = Default::default();
        let state = Arc::new(ServerState { quirks: quirks.to_vec(), files, refused_password_count });
        let (listener, mut tasks) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, JoinSet::new());
        let (port, shared_state) = (listener.local_addr()?.port(), state.clone());
        tasks.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let _ = socket.set_nodelay(true);
                let session = SshSession { state: shared_state.clone(), channel: None, has_key: false };
                let handshake = russh::server::run_stream(config.clone(), socket, session);
                tokio::spawn(async move { handshake.await?.await });
            }
        });
        Ok(Self { port, host_key, state, _tasks: tasks })
    }

    /// Creates or replaces the file at `path`.
    pub fn write_file(&self, path: &str, content: &str) {
        self.state.files.lock().insert(path.into(), content.into());
    }

    /// Returns each file as `PATH=CONTENT`, sorted.
    pub fn list_files(&self) -> Vec<String> {
        let files = self.state.files.lock();
        files.iter().map(|(path, content)| format!("{path}={}", String::from_utf8_lossy(content))).collect()
    }

    /// Returns how many wrong passwords it has received.
    pub fn count_refused_passwords(&self) -> usize {
        self.state.refused_password_count.load(Ordering::SeqCst)
    }
}

struct SshSession {
    state: Arc<ServerState>,
    channel: Option<Channel<Msg>>,
    has_key: bool,
}

impl SshSession {
    fn get_next_method(&self) -> MethodKind {
        if self.state.has(SftpQuirk::RequiresKeyFirst) && !self.has_key {
            MethodKind::PublicKey
        } else if self.state.has(SftpQuirk::PromptsForPassword) {
            MethodKind::KeyboardInteractive
        } else {
            MethodKind::Password
        }
    }

    fn reject(&self, partial_success: bool) -> Auth {
        Auth::Reject { proceed_with_methods: Some([self.get_next_method()][..].into()), partial_success }
    }

    fn check_password(&self, method: MethodKind, user: &str, password: &[u8]) -> Auth {
        if method == self.get_next_method() && user == USER && password == PASSWORD.as_bytes() {
            return Auth::Accept;
        }
        self.state.refused_password_count.fetch_add(1, Ordering::SeqCst);
        self.reject(false)
    }
}

impl russh::server::Handler for SshSession {
    type Error = anyhow::Error;

    async fn auth_none(&mut self, _: &str) -> Result<Auth> {
        Ok(self.reject(false))
    }

    async fn auth_publickey(&mut self, _: &str, _: russh::server::VerifiedPublicKey<'_>) -> Result<Auth> {
        self.has_key = self.state.has(SftpQuirk::RequiresKeyFirst);
        Ok(if self.state.quirks.iter().any(is_password_quirk) { self.reject(self.has_key) } else { Auth::Accept })
    }

    async fn auth_password(&mut self, user: &str, password: &str) -> Result<Auth> {
        Ok(self.check_password(MethodKind::Password, user, password.as_bytes()))
    }

    async fn auth_keyboard_interactive<'a>(
        &'a mut self,
        user: &str,
        _: &str,
        reply: Option<Response<'a>>,
    ) -> Result<Auth> {
        Ok(match reply.and_then(|mut reply| reply.next()) {
            Some(password) => self.check_password(MethodKind::KeyboardInteractive, user, &password),
            None => Auth::Partial {
                name: "".into(),
                instructions: "".into(),
                prompts: vec![("Password: ".into(), false)].into(),
            },
        })
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<()> {
        self.channel = Some(channel);
        reply.accept().await;
        Ok(())
    }

    async fn subsystem_request(&mut self, id: ChannelId, _: &str, session: &mut Session) -> Result<()> {
        session.channel_success(id)?;
        let handler = SftpSession { state: self.state.clone(), downloads: BTreeMap::new(), is_listed: false };
        russh_sftp::server::run(self.channel.take().unwrap().into_stream(), handler).await;
        Ok(())
    }
}

fn is_password_quirk(quirk: &SftpQuirk) -> bool {
    matches!(quirk, SftpQuirk::PromptsForPassword | SftpQuirk::RequiresKeyFirst)
}

/// A handle is the path that was opened.
struct SftpSession {
    state: Arc<ServerState>,
    /// The content of each file that is open for reading.
    downloads: BTreeMap<String, Vec<u8>>,
    is_listed: bool,
}

impl SftpSession {
    fn build_attributes(&self, content: &[u8], omitting_quirk: SftpQuirk) -> FileAttributes {
        let (size, time) = (!self.state.has(omitting_quirk)).then_some((content.len() as u64, 1_900_000_000)).unzip();
        let permissions = Some(if self.state.has(SftpQuirk::OmitsFileType) { 0o644 } else { 0o100_644 });
        FileAttributes { size, atime: time, mtime: time, permissions, ..FileAttributes::empty() }
    }

    fn read_file(&self, path: &str) -> Result<Vec<u8>, StatusCode> {
        let is_vague = self.state.has(SftpQuirk::FailsForMissingPath);
        self.state.files.lock().get(path).cloned().ok_or(if is_vague {
            StatusCode::Failure
        } else {
            StatusCode::NoSuchFile
        })
    }
}

fn build_success(id: u32) -> Status {
    Status { id, status_code: StatusCode::Ok, error_message: String::new(), language_tag: String::new() }
}

impl russh_sftp::server::Handler for SftpSession {
    type Error = StatusCode;

    fn unimplemented(&self) -> StatusCode {
        StatusCode::OpUnsupported
    }

    async fn open(&mut self, id: u32, path: String, flags: OpenFlags, _: FileAttributes) -> Result<Handle, StatusCode> {
        if flags.contains(OpenFlags::WRITE) {
            self.state.files.lock().insert(path.clone(), Vec::new());
            return Ok(Handle { id, handle: path });
        }
        let mut content = self.read_file(&path)?;
        content.truncate(content.len() - usize::from(self.state.has(SftpQuirk::TruncatesDownloads)));
        self.downloads.insert(path.clone(), content);
        if self.state.has(SftpQuirk::DeletesOnOpen) {
            self.state.files.lock().remove(&path);
        }
        Ok(Handle { id, handle: path })
    }

    async fn read(&mut self, id: u32, path: String, offset: u64, length: u32) -> Result<Data, StatusCode> {
        let content = self.downloads.get(&path).ok_or(StatusCode::Failure)?;
        let data: Vec<u8> = content.iter().skip(offset as usize).take(length as usize).copied().collect();
        if data.is_empty() { Err(StatusCode::Eof) } else { Ok(Data { id, data }) }
    }

    async fn write(&mut self, id: u32, path: String, _: u64, data: Vec<u8>) -> Result<Status, StatusCode> {
        self.state.files.lock().entry(path).or_default().extend(data);
        Ok(build_success(id))
    }

    async fn close(&mut self, id: u32, path: String) -> Result<Status, StatusCode> {
        if self.downloads.remove(&path).is_some() && self.state.has(SftpQuirk::DeletesOnClose) {
            self.state.files.lock().remove(&path);
        }
        Ok(build_success(id))
    }

    async fn lstat(&mut self, id: u32, path: String) -> Result<Attrs, StatusCode> {
        Ok(Attrs { id, attrs: self.build_attributes(&self.read_file(&path)?, SftpQuirk::OmitsStatFields) })
    }

    async fn opendir(&mut self, id: u32, path: String) -> Result<Handle, StatusCode> {
        self.is_listed = false;
        if self.state.has(SftpQuirk::RefusesListing) {
            Err(StatusCode::PermissionDenied)
        } else {
            Ok(Handle { id, handle: path })
        }
    }

    async fn readdir(&mut self, id: u32, directory: String) -> Result<Name, StatusCode> {
        let describe = |(path, content): (&String, &Vec<u8>)| {
            let name = path.strip_prefix(&format!("{directory}/"))?;
            Some(File::new(name, self.build_attributes(content, SftpQuirk::OmitsListingFields)))
        };
        let files: Vec<File> = self.state.files.lock().iter().filter_map(describe).collect();
        if std::mem::replace(&mut self.is_listed, true) || files.is_empty() {
            Err(StatusCode::Eof)
        } else {
            Ok(Name { id, files })
        }
    }

    async fn rename(&mut self, id: u32, from: String, to: String) -> Result<Status, StatusCode> {
        let content = self.read_file(&from)?;
        let mut files = self.state.files.lock();
        if files.contains_key(&to) {
            return Err(StatusCode::Failure);
        }
        files.remove(&from);
        files.insert(to, content);
        Ok(build_success(id))
    }
}
