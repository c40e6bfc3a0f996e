//! A platform whose every call can be watched, failed, or made the last that a process ever makes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tieline_shared::platform::{
    Change, Depth, EmailMessage, Error, Etag, FileInfo, Files, Handle, Item, Key, Mail, Message, OpenFile, Overwrite,
    Platform, Queues, Range, Result, State, Write, WriteResult,
};
use tokio::sync::watch;

/// One call to the platform.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// How many calls came before it.
    pub number: usize,
    /// Such as `state.write`, `files.delete` or `queues.send`. Each message of a send is a call of its own.
    pub action: &'static str,
    /// The first key's partition, the file's key, or the queue's name.
    pub subject: &'a str,
}

/// What happens to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlatformFault {
    /// Nothing unusual.
    Pass,
    /// It fails without effect.
    Fail,
    /// It takes effect, and the caller is told that it failed.
    LoseReply,
    /// It takes effect, and then the process is dead: this and every later call fails.
    DieAfter,
    /// Half of a batch of writes takes effect, and the call fails. A receive loses half of its messages for now, and
    /// a delete leaves half. Any other call fails.
    Half,
    /// The same, and then the process is dead.
    DieHalfway,
    /// It takes effect twice, as when a client repeats a request whose reply was lost.
    Twice,
    /// It takes effect a moment late, so that other calls can overtake it.
    Slow,
    /// The process stands still, just before or just after the call, until [`Chaos::resume`].
    Stall,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProcessState {
    Running,
    Stalled,
    Dead,
}

/// Wraps a platform.
pub struct Chaos {
    real: Platform,
    decide: Box<dyn Fn(Call) -> PlatformFault + Send + Sync>,
    calls: AtomicUsize,
    process_state: watch::Sender<ProcessState>,
    written: Mutex<Vec<(Key, usize)>>,
}

impl Chaos {
    /// Asks `decide` about every call to `real`.
    pub fn new(real: &Platform, decide: impl Fn(Call) -> PlatformFault + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            real: real.clone(),
            decide: Box::new(decide),
            calls: AtomicUsize::new(0),
            process_state: watch::Sender::new(ProcessState::Running),
            written: Mutex::default(),
        })
    }

    /// A process that dies right after its call with this number.
    pub fn dying_after(real: &Platform, number: usize) -> Arc<Self> {
        Self::new(real, move |call| if call.number == number { PlatformFault::DieAfter } else { PlatformFault::Pass })
    }

    /// The platform to give to a function.
    pub fn platform(self: &Arc<Self>) -> Platform {
        let clock = self.real.clock.clone();
        Platform { state: self.clone(), files: self.clone(), queues: self.clone(), mail: self.clone(), clock }
    }

    /// Whether the process has died.
    pub fn is_dead(&self) -> bool {
        *self.process_state.borrow() == ProcessState::Dead
    }

    /// Waits for the process to die.
    pub async fn death(&self) {
        drop(self.process_state.subscribe().wait_for(|process_state| *process_state == ProcessState::Dead).await);
    }

    /// Ends the process, unless it is stalled.
    pub fn kill(&self) {
        self.turn(ProcessState::Running, ProcessState::Dead);
    }

    /// Whether the process stands still.
    pub fn is_stalled(&self) -> bool {
        *self.process_state.borrow() == ProcessState::Stalled
    }

    /// Lets a stalled process go on.
    pub fn resume(&self) {
        self.turn(ProcessState::Stalled, ProcessState::Running);
    }

    /// Runs `work`. Should it stall, does `meanwhile` and then lets it go on. Says whether it stalled.
    pub async fn interrupt<T>(&self, work: impl Future<Output = T>, meanwhile: impl Future<Output = ()>) -> bool {
        let (mut process_state, mut meanwhile) = (self.process_state.subscribe(), Some(meanwhile));
        let interruptions = async {
            while process_state.wait_for(|process_state| *process_state == ProcessState::Stalled).await.is_ok() {
                futures::future::OptionFuture::from(meanwhile.take()).await;
                self.resume();
            }
        };
        tokio::select! {
            _ = work => {}
            () = interruptions => {}
        }
        meanwhile.is_none()
    }

    /// How many calls there have been.
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    /// Every write of a state item that was tried, with the bytes of its key and value.
    pub fn written(&self) -> Vec<(Key, usize)> {
        self.written.lock().clone()
    }

    fn turn(&self, from: ProcessState, to: ProcessState) {
        self.process_state
            .send_if_modified(|process_state| (*process_state == from).then(|| *process_state = to).is_some());
    }

    async fn while_stalled(&self) {
        drop(self.process_state.subscribe().wait_for(|process_state| *process_state != ProcessState::Stalled).await);
    }

    async fn pass<T, F>(&self, action: &'static str, subject: &str, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.pass_or_halve(action, subject, call, async { Err(injected(action)) }).await
    }

    async fn pass_or_halve<T, F>(
        &self,
        action: &'static str,
        subject: &str,
        call: impl Fn() -> F,
        half: impl Future<Output = Result<T>>,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.while_stalled().await;
        let number = self.calls.fetch_add(1, Ordering::SeqCst);
        let fault = if self.is_dead() { PlatformFault::Fail } else { (self.decide)(Call { number, action, subject }) };
        let result = match fault {
            PlatformFault::Fail => Err(injected(action)),
            PlatformFault::LoseReply | PlatformFault::DieAfter => call().await.and(Err(injected(action))),
            PlatformFault::Half => half.await,
            PlatformFault::DieHalfway => half.await.and(Err(injected(action))),
            // What a receive would give the first time is lost with its reply.
            PlatformFault::Twice => call().await.and(call().await),
            PlatformFault::Slow => {
                tokio::time::sleep(Duration::from_millis(3)).await;
                call().await
            }
            PlatformFault::Stall if number.is_multiple_of(2) => {
                self.turn(ProcessState::Running, ProcessState::Stalled);
                self.while_stalled().await;
                call().await
            }
            PlatformFault::Stall => call().await.inspect(|_| self.turn(ProcessState::Running, ProcessState::Stalled)),
            PlatformFault::Pass => call().await,
        };
        if matches!(fault, PlatformFault::DieAfter | PlatformFault::DieHalfway) {
            self.process_state.send_replace(ProcessState::Dead);
        }
        self.while_stalled().await;
        result
    }
}

fn injected(action: &str) -> Error {
    Error::failed(action, "injected fault")
}

#[async_trait]
impl State for Chaos {
    async fn get(&self, keys: &[Key]) -> Result<Vec<Option<Item>>> {
        let Some(first) = keys.first() else { return Ok(Vec::new()) };
        self.pass("state.get", &first.partition, || self.real.state.get(keys)).await
    }

    async fn write(&self, writes: Vec<Write>) -> Result<Vec<WriteResult>> {
        let Some(first) = writes.first().map(|write| write.key.partition.clone()) else { return Ok(Vec::new()) };
        for Write { key, change, .. } in &writes {
            let mut bytes = key.partition.len() + key.sort.len();
            if let Change::Put { value, .. } = change {
                bytes += value.len();
            }
            self.written.lock().push((key.clone(), bytes));
        }
        let half = async {
            let half = writes.iter().filter(|_| fastrand::bool()).cloned().collect();
            self.real.state.write(half).await.and(Err(injected("state.write")))
        };
        self.pass_or_halve("state.write", &first, || self.real.state.write(writes.clone()), half).await
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>> {
        self.pass("state.range", &range.partition, || self.real.state.range(range.clone())).await
    }
}

#[async_trait]
impl Files for Chaos {
    async fn list(&self, prefix: &str) -> Result<Vec<FileInfo>> {
        self.pass("files.list", prefix, || self.real.files.list(prefix)).await
    }

    async fn read(&self, key: &str) -> Result<Option<Bytes>> {
        self.pass("files.read", key, || self.real.files.read(key)).await
    }

    async fn open(&self, key: &str) -> Result<Option<OpenFile>> {
        self.pass("files.open", key, || self.real.files.open(key)).await
    }

    async fn write(&self, key: &str, content: Bytes, overwrite: Overwrite) -> Result<bool> {
        self.pass("files.write", key, || self.real.files.write(key, content.clone(), overwrite)).await
    }

    async fn upload(&self, key: &str, source: &Path, overwrite: Overwrite) -> Result<bool> {
        self.pass("files.upload", key, || self.real.files.upload(key, source, overwrite)).await
    }

    async fn copy(&self, from: &str, etag: &Etag, to: &str) -> Result<bool> {
        self.pass("files.copy", from, || self.real.files.copy(from, etag, to)).await
    }

    async fn delete(&self, key: &str, etag: Option<&Etag>) -> Result<bool> {
        self.pass("files.delete", key, || self.real.files.delete(key, etag)).await
    }
}

#[async_trait]
impl Queues for Chaos {
    async fn send(&self, queue: &str, bodies: Vec<String>, delay: Duration) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for body in bodies {
            let sent = || async { self.real.queues.send(queue, vec![body.clone()], delay).await.remove(0) };
            results.push(self.pass("queues.send", queue, sent).await);
        }
        results
    }

    async fn receive(&self, queue: &str, max: usize, hold: Duration) -> Result<Vec<Message>> {
        let receive = || self.real.queues.receive(queue, max, hold);
        let half = async { receive().await.map(|mut messages| messages.split_off(messages.len() / 2)) };
        self.pass_or_halve("queues.receive", queue, receive, half).await
    }

    async fn hold(&self, queue: &str, handles: &[Handle], hold: Duration) -> Result<()> {
        self.pass("queues.hold", queue, || self.real.queues.hold(queue, handles, hold)).await
    }

    async fn delete(&self, queue: &str, handles: &[Handle]) -> Result<()> {
        let half = self.real.queues.delete(queue, &handles[..handles.len() / 2]);
        self.pass_or_halve("queues.delete", queue, || self.real.queues.delete(queue, handles), half).await
    }

    async fn depth(&self, queue: &str) -> Result<Depth> {
        self.pass("queues.depth", queue, || self.real.queues.depth(queue)).await
    }
}

#[async_trait]
impl Mail for Chaos {
    async fn send(&self, letter: &EmailMessage) -> Result<()> {
        self.pass("mail.send", "", || self.real.mail.send(letter)).await
    }
}
