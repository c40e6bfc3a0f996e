//! One connection to an LDAP server, with many operations in flight.

use std::collections::HashSet;
use std::error::Error;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use ldap3::adapters::{Adapter, EntriesOnly, PagedResults};
use ldap3::{
    Ldap, LdapConnAsync, LdapConnSettings, LdapResult, Mod, ResultEntry, Scope, SearchEntry, SearchOptions,
    SearchResult, StdStream, ldap_escape,
};
use secrecy::ExposeSecret;
use tieline_shared::hr::directory::attribute::canonicalize_name;
use tieline_shared::hr::directory::dn;
use tieline_shared::io::tcp::Dialer;
use tieline_shared::io::tls;
use tieline_shared::runtime::login_limiter::{LoginFailure, LoginLimiter};
use tieline_shared::runtime::settings::Protocol;
use tieline_shared::runtime::{Result, Run, RunError};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use crate::attributes::{CREDENTIALS, LOGINS};
use crate::entry::{Change, Entry, OBJECT_CLASS};
use crate::settings::{Address, Directory};

pub const SYSTEM: &str = "the directory";

const TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: i32 = 500;

/// LDAP result codes (RFC 4511).
pub mod result_code {
    pub const SUCCESS: u32 = 0;
    pub const SIZE_LIMIT: u32 = 4;
    pub const ADMIN_LIMIT: u32 = 11;
    pub const NO_SUCH_ATTRIBUTE: u32 = 16;
    pub const VALUE_EXISTS: u32 = 20;
    pub const NO_SUCH_OBJECT: u32 = 32;
    pub const OBJECT_CLASS_VIOLATION: u32 = 65;
    pub const NAME_TAKEN: u32 = 68;
    /// No server returns this code: the entry does not fit in the state store.
    pub const TOO_LARGE: u32 = u32::MAX;
}

/// The server's refusal of a change, or of some of its attributes.
pub struct ChangeRejection {
    pub code: u32,
    /// It may quote HR values.
    pub message: String,
    /// If there are any, every change was made without these attributes.
    pub skipped_attributes: Vec<String>,
    pub is_about_group: bool,
}

impl ChangeRejection {
    pub fn new(code: u32, message: String) -> Self {
        Self { code, message, skipped_attributes: Vec::new(), is_about_group: false }
    }

    pub fn of_group(group: &str, result: LdapResult) -> Self {
        Self { is_about_group: true, ..Self::new(result.rc, format!("{group}: {}", result.text)) }
    }
}

/// A result code in words, which unlike the server's message are fit for logs and mail.
pub fn describe_result_code(code: u32) -> String {
    let words = match code {
        1 => "operations error",
        result_code::SIZE_LIMIT => "size limit exceeded",
        8 | 13 => "a more secure connection is required",
        10 => "referred to another server",
        17 => "undefined attribute type",
        19 => "constraint violation",
        20 => "repeated value",
        21 => "invalid attribute syntax",
        32 => "no such entry or container",
        34 => "invalid DN",
        49 => "invalid credentials",
        50 => "insufficient access",
        51 | 52 => "busy or unavailable",
        53 => "unwilling to perform",
        64 | 67 => "naming violation",
        65 | 69 => "object class violation",
        66 => "the entry has children",
        result_code::NAME_TAKEN => "another entry has this DN",
        _ => "error",
    };
    format!("{words} (LDAP result {code})")
}

fn build_outage_error(cause: impl Into<Box<dyn Error + Send + Sync>>) -> RunError {
    RunError::unavailable(SYSTEM, cause)
}

/// Fails with an outage unless `code` is success.
pub fn convert_result_code(code: u32) -> Result<()> {
    if code == result_code::SUCCESS { Ok(()) } else { Err(build_outage_error(describe_result_code(code))) }
}

/// Returns whether `code` is about the server or the session, whatever the entry.
fn is_outage(code: u32) -> bool {
    matches!(code, 3 | 7 | 8 | 10 | 13 | 48 | 49 | 51 | 52)
}

/// Returns the attributes without which `change` is still worth making.
fn list_optional_attributes(directory: &Directory, change: &Change) -> Vec<String> {
    let mut names: Vec<String> = match change {
        Change::Add(Entry { dn, attributes }) => {
            let rdn = dn::parse_first_rdn(dn);
            let is_essential = |name: &str| {
                CREDENTIALS.contains(&name) || LOGINS.contains(&name) || rdn.iter().any(|(naming, _)| naming == name)
            };
            attributes.keys().filter(|name| !is_essential(name)).cloned().collect()
        }
        Change::Modify { replace, .. } => replace.keys().cloned().collect(),
        Change::Rename { .. } | Change::Delete { .. } => Vec::new(),
    };
    names.retain(|name| name != OBJECT_CLASS && *name != directory.match_attribute);
    names
}

/// The library's error for a result code quotes the server's message.
pub fn convert_ldap_error(error: ldap3::LdapError) -> RunError {
    match error {
        ldap3::LdapError::LdapResult { result } => build_outage_error(describe_result_code(result.rc)),
        error => build_outage_error(error.to_string()),
    }
}

pub fn convert_entry(found: ResultEntry) -> Entry {
    let SearchEntry { dn, attrs, bin_attrs } = SearchEntry::construct(found);
    let text = attrs.into_iter().map(|(name, values)| (name, values.into_iter().map(String::into_bytes).collect()));
    Entry { dn, attributes: text.chain(bin_attrs).map(|(name, values)| (canonicalize_name(&name), values)).collect() }
}

pub struct Server {
    ldap: Ldap,
    in_flight: Semaphore,
    root_dse: OnceCell<Entry>,
}

impl Server {
    pub async fn connect(run: &Run, address: &Address) -> Result<Self> {
        let url = &address.url;
        let is_ldaps = url.scheme() == "ldaps";
        let mut settings = LdapConnSettings::new().set_starttls(address.start_tls);
        if is_ldaps || address.start_tls {
            let identity_pem = address.client_certificate.reveal(run).await?;
            let config = tls::build_client_config(address.extra_ca_pem.as_deref(), identity_pem.as_ref());
            settings = settings.set_config(Arc::new(config.map_err(build_outage_error)?));
        }
        let port = url.port().unwrap_or(if is_ldaps { 636 } else { 389 });
        let host = url.host_str().unwrap_or_default();
        let dialer = Dialer::new(run, Protocol::Ldap, host).await?;
        let open = |password: secrecy::SecretString| async move {
            let socket = dialer.connect(host, port).await?;
            let settings = settings.set_std_stream(StdStream::Tcp(socket.into_std()?));
            let (connection, mut ldap) = LdapConnAsync::from_url_with_settings(settings, url).await?;
            tokio::spawn(connection.drive());
            ldap.simple_bind(&address.bind_dn, password.expose_secret()).await?.success().map(|_| ldap)
        };
        let attempt = |password| async {
            tokio::time::timeout(TIMEOUT, open(password)).await.map_err(build_outage_error)?.map_err(
                |error| match error {
                    // 49 is `invalidCredentials`.
                    ldap3::LdapError::LdapResult { result } if result.rc == 49 => {
                        LoginFailure::Refused(describe_result_code(49).to_string())
                    }
                    error => convert_ldap_error(error).into(),
                },
            )
        };
        let login_limiter = LoginLimiter::new(url.as_str(), &address.bind_dn);
        let ldap = login_limiter.log_in(run, SYSTEM, &address.password, attempt).await?;
        Ok(Self { ldap, in_flight: Semaphore::new(address.concurrency), root_dse: OnceCell::new() })
    }

    pub fn ldap(&self) -> Ldap {
        let mut ldap = self.ldap.clone();
        ldap.with_timeout(TIMEOUT);
        ldap
    }

    /// Reads the entry that describes the server. It has no attributes if the server hides it.
    pub async fn read_root_dse(&self) -> Result<&Entry> {
        let read = || async {
            let attributes = vec!["objectClass", "namingContexts", "supportedCapabilities", "supportedControl"];
            let result = self.ldap().search("", Scope::Base, "(objectClass=*)", attributes).await;
            let SearchResult(mut entries, result) = result.map_err(convert_ldap_error)?;
            if is_outage(result.rc) {
                convert_result_code(result.rc)?;
            }
            Ok(entries.pop().map_or_else(|| Entry { dn: String::new(), attributes: [].into() }, convert_entry))
        };
        self.root_dse.get_or_try_init(read).await
    }

    /// Searches the subtree `base` for at most `size_limit` entries, or with 0 for as many as the server allows.
    pub async fn search(
        &self,
        base: &str,
        filter: &str,
        attributes: Vec<String>,
        size_limit: i32,
    ) -> Result<(Vec<Entry>, LdapResult)> {
        let mut ldap = self.ldap();
        ldap.with_search_options(SearchOptions::new().sizelimit(size_limit));
        let result = ldap.search(base, Scope::Subtree, filter, attributes).await;
        let SearchResult(entries, result) = result.map_err(convert_ldap_error)?;
        if is_outage(result.rc) {
            convert_result_code(result.rc)?;
        }
        Ok((entries.into_iter().map(convert_entry).collect(), result))
    }

    /// Returns the entries of `people`.
    pub async fn find(&self, directory: &Directory, people: &[&str]) -> Result<Vec<Entry>> {
        let build_filter = |person: &&str| format!("({}={})", directory.match_attribute, ldap_escape(*person));
        self.find_any(directory, &people.iter().map(build_filter).collect::<Vec<_>>()).await
    }

    /// Returns the entries that match any of `filters`. A search that exceeds the size limit is split in two.
    pub async fn find_any(&self, directory: &Directory, filters: &[String]) -> Result<Vec<Entry>> {
        let (mut entries, mut seen_dns) = (Vec::new(), HashSet::new());
        let mut pending: Vec<_> =
            directory.bases.iter().filter(|_| !filters.is_empty()).map(|base| (base, filters)).collect();
        while let Some((base, filters)) = pending.pop() {
            let filter = format!("(|{})", filters.concat());
            let (found, result) = self.search(base, &filter, directory.attributes(), 0).await?;
            if result.rc == result_code::SIZE_LIMIT && filters.len() > 1 {
                let (first_half, second_half) = filters.split_at(filters.len() / 2);
                pending.extend([(base, first_half), (base, second_half)]);
                continue;
            }
            // A single value that several entries have is ambiguous, however many more there are.
            if result.rc != result_code::SIZE_LIMIT || found.len() < 2 {
                convert_result_code(result.rc)?;
            }
            entries.extend(found.into_iter().filter(|entry| seen_dns.insert(entry.dn.clone())));
        }
        Ok(entries)
    }

    /// Passes each entry that has the match attribute to `visit` once, until it breaks. A search that exceeds the size
    /// limit is split by the number's prefix. Returns `false` if some entries may still have been missed.
    pub async fn scan(&self, directory: &Directory, mut visit: impl FnMut(Entry) -> ControlFlow<()>) -> Result<bool> {
        let (name, mut seen_dns, mut is_complete) = (&directory.match_attribute, HashSet::new(), true);
        // Each search has a base, a filter, and the prefix by which it can be split.
        let mut pending: Vec<_> =
            directory.bases.iter().map(|base| (base, format!("({name}=*)"), Some(String::new()))).collect();
        while let Some((base, filter, prefix)) = pending.pop() {
            let adapters: Vec<Box<dyn Adapter<_, _>>> =
                vec![Box::new(EntriesOnly::new()), Box::new(PagedResults::new(PAGE))];
            let mut ldap = self.ldap();
            let search = ldap.streaming_search_with(adapters, base, Scope::Subtree, &filter, directory.attributes());
            let mut search = search.await.map_err(convert_ldap_error)?;
            while let Some(found) = search.next().await.map_err(convert_ldap_error)? {
                let entry = convert_entry(found);
                if seen_dns.insert(entry.dn.clone()) && visit(entry).is_break() {
                    return Ok(true);
                }
            }
            match (search.finish().await.rc, prefix) {
                (result_code::SIZE_LIMIT, Some(prefix)) => {
                    let prefixes = ('0'..='9').chain('a'..='z').map(|character| format!("{prefix}{character}"));
                    let parts: Vec<_> =
                        prefixes.map(|prefix| (base, format!("({name}={prefix}*)"), Some(prefix))).collect();
                    let covered: String = parts.iter().map(|(_, filter, _)| filter.as_str()).collect();
                    // A server that cannot match substrings finds nothing in any part, or in the remainder.
                    let (any, _) = self.search(base, &format!("(|{covered})"), vec!["1.1".into()], 1).await?;
                    is_complete &= !any.is_empty();
                    pending.push((base, format!("(&{filter}(!(|{covered})))"), None));
                    pending.extend(parts);
                }
                (result_code::SIZE_LIMIT | result_code::ADMIN_LIMIT, _) => is_complete = false,
                (code, _) => convert_result_code(code)?,
            }
        }
        Ok(is_complete)
    }

    pub async fn acquire_permit(&self) -> Result<SemaphorePermit<'_>> {
        self.in_flight.acquire().await.map_err(|_| build_outage_error("it has stopped answering"))
    }

    /// Runs the write `operation`. Returns its result if that is about the entry, and fails on an outage.
    pub async fn write<F: Future<Output = ldap3::result::Result<LdapResult>>>(
        &self,
        run: &Run,
        directory: &Directory,
        operation: impl Fn(Ldap) -> F,
    ) -> Result<LdapResult> {
        let mut is_retry = false;
        loop {
            run.confirm_leases()?;
            // Close the semaphore, or each waiting operation would run into the same timeout.
            let result = operation(self.ldap()).await.inspect_err(|_| self.in_flight.close());
            let result = result.map_err(convert_ldap_error)?;
            if is_outage(result.rc) {
                convert_result_code(result.rc)?;
            }
            if is_retry || matches!(result.rc, 0 | 16..=21 | 32..=36 | 50 | 53 | 64..=71) {
                return Ok(result);
            }
            // Any other code is about the entry only if the session still works and the code recurs.
            self.find(directory, &["0"]).await?;
            is_retry = true;
        }
    }

    /// Makes one person's `changes` in order, up to the first that is refused. An attribute whose value is refused is
    /// left out.
    pub async fn change(
        &self,
        run: &Run,
        directory: &Directory,
        changes: &[Change],
    ) -> Result<Option<ChangeRejection>> {
        let _permit = self.acquire_permit().await?;
        let mut partial_rejection: Option<ChangeRejection> = None;
        for change in changes {
            let result = self.send(run, directory, change).await?;
            if result.rc == result_code::SUCCESS {
                continue;
            }
            let rejection = ChangeRejection::new(result.rc, result.text.clone());
            match self.retry_without_refused(run, directory, change.clone(), result).await? {
                Some(names) => partial_rejection.get_or_insert(rejection).skipped_attributes.extend(names),
                None => return Ok(Some(rejection)),
            }
        }
        Ok(partial_rejection)
    }

    /// Repeats `change` without the attributes that caused `result`. Returns their names if that succeeds.
    async fn retry_without_refused(
        &self,
        run: &Run,
        directory: &Directory,
        mut change: Change,
        mut result: LdapResult,
    ) -> Result<Option<Vec<String>>> {
        let mut skipped_attributes = Vec::new();
        while matches!(result.rc, 17 | 19..=21) {
            let (names, message) = (list_optional_attributes(directory, &change), result.text.to_lowercase());
            let words: Vec<&str> = message.split(|it: char| !it.is_alphanumeric() && !"-=".contains(it)).collect();
            if let Some(name) = names.iter().find(|name| words.contains(&name.as_str())) {
                change = change.omit_attribute(name);
                skipped_attributes.push(name.clone());
                result = self.send(run, directory, &change).await?;
                continue;
            }
            // The message names no attribute, so each is left out in turn.
            for name in names {
                if self.send(run, directory, &change.omit_attribute(&name)).await?.rc == result_code::SUCCESS {
                    skipped_attributes.push(name);
                    return Ok(Some(skipped_attributes));
                }
            }
            break;
        }
        Ok((result.rc == result_code::SUCCESS).then_some(skipped_attributes))
    }

    async fn send(&self, run: &Run, directory: &Directory, change: &Change) -> Result<LdapResult> {
        self.write(run, directory, move |ldap| send_change(ldap, change)).await
    }
}

async fn send_change(mut ldap: Ldap, change: &Change) -> ldap3::result::Result<LdapResult> {
    fn to_set(values: &[Vec<u8>]) -> HashSet<&[u8]> {
        values.iter().map(Vec::as_slice).collect()
    }
    match change {
        Change::Add(Entry { dn, attributes }) => {
            let attributes = attributes.iter().map(|(name, values)| (name.as_bytes(), to_set(values))).collect();
            ldap.add(dn, attributes).await
        }
        Change::Modify { replace, .. } if replace.is_empty() => {
            Ok(LdapResult { rc: 0, matched: String::new(), text: String::new(), refs: Vec::new(), ctrls: Vec::new() })
        }
        Change::Modify { dn, replace } => {
            let changes = replace.iter().map(|(name, values)| Mod::Replace(name.as_bytes(), to_set(values))).collect();
            ldap.modify(dn, changes).await
        }
        Change::Rename { dn, to, drops_old_name } => {
            let (name, parent) = dn::split_first_rdn(to);
            let parent = Some(parent).filter(|parent| !dn::is_same(parent, dn::split_first_rdn(dn).1));
            ldap.modifydn(dn, name, *drops_old_name, parent).await
        }
        Change::Delete { dn } => ldap.delete(dn).await,
    }
}
