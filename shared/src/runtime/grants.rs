//! What a function may access, derived from its spec. IAM enforces it on AWS, and the runner enforces it everywhere.

use serde::{Deserialize, Serialize};

use super::spec::{Deployment, Family, Spec};
use crate::ledger::outcome_log;
use crate::platform::get_dead_letter_queue;

/// An operation on a file. Every [`FileGrant`] also allows listing its prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileOperation {
    /// Read the content.
    Read,
    /// Create or replace it.
    Write,
    /// Delete it.
    Delete,
    /// List its versions, and delete them permanently.
    DeleteVersions,
}

/// Access to the files whose keys start with `prefix`.
#[derive(Clone, Copy, Debug)]
pub struct FileGrant<P = &'static str> {
    /// The start of the keys.
    pub prefix: P,
    /// What is allowed besides listing.
    pub operations: &'static [FileOperation],
}

const WRITE: &[FileOperation] = &[FileOperation::Write];
const ALL: &[FileOperation] = &[FileOperation::Read, FileOperation::Write, FileOperation::Delete];

impl FileGrant {
    /// Allows `operations`.
    pub const fn new(prefix: &'static str, operations: &'static [FileOperation]) -> Self {
        Self { prefix, operations }
    }

    /// Allows reading.
    pub const fn read(prefix: &'static str) -> Self {
        Self::new(prefix, &[FileOperation::Read])
    }

    /// Allows writing.
    pub const fn write(prefix: &'static str) -> Self {
        Self::new(prefix, WRITE)
    }

    /// Allows reading and writing, which a create-only write needs.
    pub const fn read_write(prefix: &'static str) -> Self {
        Self::new(prefix, &[FileOperation::Read, FileOperation::Write])
    }

    /// Allows every operation.
    pub const fn manage(prefix: &'static str) -> Self {
        Self::new(prefix, ALL)
    }
}

/// The queues and inboxes of the functions that a supervisor is responsible for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Topology {
    /// Each queue and the function that consumes it, most urgent first.
    pub queues: Vec<(String, String)>,
    /// The inbox prefixes.
    pub inboxes: Vec<String>,
}

impl Topology {
    /// Collects the triggers of those `specs` that belong to `family`, or of all of them.
    pub fn new(specs: &[&Spec], family: Option<Family>) -> Self {
        let specs = specs.iter().filter(|spec| family.is_none_or(|family| spec.deployments[0].family == family));
        Self {
            queues: specs
                .clone()
                .flat_map(|spec| spec.queue_names().map(|queue| (queue.into(), spec.name.into())))
                .collect(),
            inboxes: specs.flat_map(|spec| spec.inboxes).map(ToString::to_string).collect(),
        }
    }
}

/// Everything that one function may access, besides its family's table, its settings and mail.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// Files.
    pub files: Vec<FileGrant<String>>,
    /// Queues that it may send to.
    pub send_queues: Vec<String>,
    /// Queues whose messages it may receive, hide, delete and count.
    pub consume_queues: Vec<String>,
    /// Secrets Manager names.
    pub secrets: Vec<&'static str>,
}

impl Grants {
    /// Derives the grants of `spec` in `family`, or in all its families.
    pub fn derive(spec: &Spec, family: Option<Family>, topology: &Topology) -> Self {
        let mut grants = Self::default();
        let is_selected = |deployment: &&Deployment| family.is_none_or(|family| deployment.family == family);
        for deployment in spec.deployments.iter().filter(is_selected) {
            grants.files.extend(
                deployment
                    .files
                    .iter()
                    .map(|grant| FileGrant { prefix: grant.prefix.into(), operations: grant.operations }),
            );
            grants.secrets.extend(deployment.secrets);
            let prefix = outcome_log::get_pending_prefix(deployment.family.name());
            grants.files.push(FileGrant { prefix, operations: if spec.is_supervisor { ALL } else { WRITE } });
        }
        if !grants.secrets.is_empty() {
            let FileGrant { prefix, operations } = FileGrant::read_write(super::login_limiter::KEY_FILE);
            grants.files.push(FileGrant { prefix: prefix.into(), operations });
            grants.secrets.push("proxy");
        }
        grants.secrets.extend(spec.has_http_trigger.then_some("http"));
        grants.consume_queues.extend(spec.queue_names().map(Into::into));
        grants.send_queues.extend(spec.queue_names().chain(spec.output_queues.iter().copied()).map(Into::into));

        let name = spec.name;
        let mut files = vec![(format!("parked/{name}/"), ALL), (format!("staged/{name}/"), ALL)];
        files.extend(spec.inboxes.iter().map(|inbox| (inbox.to_string(), ALL)));
        files.extend((!spec.inboxes.is_empty()).then(|| (format!("archive/{name}/"), WRITE)));
        files.extend((!grants.send_queues.is_empty()).then(|| (format!("deferred/{name}/"), WRITE)));
        files.extend(spec.pause_kinds.iter().map(|kind| (format!("deferred/{kind}="), WRITE)));
        if spec.is_supervisor {
            files.push((family.map_or("outcomes/".into(), |family| format!("outcomes/{}/", family.name())), ALL));
            // A stack's bucket has a lifecycle rule for this.
            files.extend(family.is_none().then(|| ("archive/".into(), &[FileOperation::Delete][..])));
            files.extend(topology.inboxes.iter().map(|inbox| (inbox.clone(), &[][..])));
            files.extend((!topology.queues.is_empty()).then(|| ("deferred/".into(), ALL)));
            for (queue, consumer) in &topology.queues {
                files.push((format!("parked/{consumer}/"), &[FileOperation::Write, FileOperation::Delete]));
                grants.send_queues.push(queue.clone());
                grants.consume_queues.push(get_dead_letter_queue(queue));
            }
        }
        grants.files.extend(files.into_iter().map(|(prefix, operations)| FileGrant { prefix, operations }));
        grants
    }
}
