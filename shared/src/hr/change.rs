//! The change record that both HCM flows emit, and its output formats.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::io::output::{
    Endpoint, EndpointSettings, OutboundRequest, OutputBatch, OutputCheckpoint, OutputWriter, StateWrite,
};
use crate::ledger::{Checkpoint, Counts, id, stored};
use crate::platform::{Condition, Key, Platform, Range};
use crate::runtime::settings::SettingsReader;
use crate::runtime::{Result, Run};

/// How long the position of a person's latest change is kept. It exceeds the time for which HCM keeps changes.
const ORDER_RETENTION: Duration = Duration::from_hours(400 * 24);
const REPLAY_BATCH_SIZE: usize = 1000;

/// One change in HCM.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// A deterministic id of 32 hex digits: rereading the change gives the same id.
    pub id: String,
    /// `atom:<feed>` or `object-changes`.
    pub source: String,
    /// The changed object type: a feed's collection, or an object's name.
    pub object: String,
    /// The keys of the changed object. Values are strings, to preserve long ids and leading zeros.
    pub keys: BTreeMap<String, String>,
    /// The kind of change.
    pub operation: Operation,
    /// HCM's own name for the operation, such as a date-effective mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    /// When the change was entered in HCM.
    pub recorded_at: Timestamp,
    /// The date on which the change takes effect.
    pub effective_date: Option<Date>,
    /// Whether the effective date was still in the future at output time, so that the change can be withdrawn.
    pub future: bool,
    /// The attributes that changed.
    pub attributes: Vec<Attribute>,
    /// Additional metadata from the source.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub context: BTreeMap<String, Value>,
    /// The business object's state at output time, which may be later than the change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Box<serde_json::value::RawValue>>,
    /// Whether a later change of the same person or object has already left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
    /// When the source released the change, if that differs from `recorded_at`, as for a future-dated one.
    #[serde(skip)]
    pub released_at: Option<Timestamp>,
}

/// The kind of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// The object was created.
    Create,
    /// The object's values or history changed.
    Update,
    /// The object was deleted.
    Delete,
}

/// One changed attribute. `null` means empty; unchanged attributes are not listed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    /// The attribute name.
    pub name: String,
    /// The value before the change.
    pub old: Value,
    /// The value after the change.
    pub new: Value,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum OutputFileFormat {
    #[default]
    JsonLines,
    PerAttribute,
    None,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    files: Option<OutputFileFormat>,
    http: Option<EndpointSettings>,
    path_key: Option<String>,
}

/// The `[hcm.output]` settings.
pub struct Destination {
    /// The writer that delivers batches.
    pub output_writer: OutputWriter,
    files: OutputFileFormat,
    path_key: Option<String>,
}

impl Destination {
    /// Reads the section. If `http` is set, files are written only if `files` is also set.
    pub fn read(settings_reader: &SettingsReader) -> Self {
        let Settings { files, http, path_key } = settings_reader.section("hcm.output").unwrap_or_default();
        let files = files.unwrap_or(if http.is_some() { OutputFileFormat::None } else { OutputFileFormat::JsonLines });
        if files == OutputFileFormat::None && http.is_none() {
            settings_reader
                .report_error_at("hcm.output.files", "changes have no output; enable `files` or add [hcm.output.http]");
        }
        let endpoint = http.map(|settings| Endpoint::new(settings_reader, "hcm.output.http", settings));
        Self { output_writer: OutputWriter { outbox: "hcm", endpoint, is_strict: false }, files, path_key }
    }

    /// Builds the outputs for ordered `changes`. File names use `stream` and the checkpoint's batch `number`.
    /// The previous batch must have been flushed.
    pub async fn build_batch(
        &self,
        run: &Run,
        stream: &str,
        number: u64,
        mut changes: Vec<Change>,
    ) -> Result<OutputBatch> {
        let state_writes = mark_stale_changes(run, &mut changes).await?;
        let mut batch = OutputBatch { records: changes.len() as i64, state_writes, ..OutputBatch::default() };
        match (self.files, changes.first()) {
            (OutputFileFormat::JsonLines, Some(first)) => {
                let lines = changes.iter().map(|change| stored::to_json(change) + "\n").collect();
                batch.files.push((format!("{stream}-{number:010}-{:.8}.jsonl", first.id), lines));
            }
            (OutputFileFormat::PerAttribute, _) => batch.files.extend(changes.iter().flat_map(build_attribute_files)),
            _ => {}
        }
        if self.output_writer.endpoint.is_some() {
            batch.requests.extend(changes.iter().map(|change| OutboundRequest {
                segment: self.path_key.as_ref().map(|key| change.get_key(key).unwrap_or_default().into()),
                ..OutboundRequest::new(
                    change.id.clone(),
                    change.get_ordering_key(),
                    "application/json",
                    stored::to_json(change),
                )
            }));
        }
        Ok(batch)
    }

    /// Sends the ordered `changes` of parked records, except those that an interrupted replay has already staged.
    /// They are not counted, since the records have ledger entries.
    pub async fn send_replayed<T: Serialize + DeserializeOwned + Default>(
        &self,
        run: &Run,
        checkpoint: &mut Checkpoint<OutputCheckpoint<T>>,
        stream: &str,
        changes: Vec<Change>,
    ) -> Result<()> {
        let build_key = |change: &Change| Key::new(id::get_shard("hcm-replayed", &change.id), &change.id);
        for changes in changes.chunks(REPLAY_BATCH_SIZE) {
            self.output_writer.require_flushed(run, checkpoint).await?;
            let markers = run.platform().state.get(&changes.iter().map(build_key).collect::<Vec<_>>()).await?;
            let unsent = changes.iter().zip(markers).filter(|(_, marker)| marker.is_none());
            let unsent: Vec<Change> = unsent.map(|(change, _)| change.clone()).collect();
            let expires = run.now() + ORDER_RETENTION;
            let markers: Vec<_> =
                unsent.iter().map(|change| StateWrite::new(build_key(change), None, &(), expires)).collect();
            let mut batch = self.build_batch(run, stream, checkpoint.position.batches, unsent).await?;
            batch.records = 0;
            batch.state_writes.extend(markers);
            self.output_writer.send(run, checkpoint, batch, Counts::default()).await?;
        }
        Ok(())
    }
}

/// Sets `stale` on each change that is older than one that has left. Returns the writes that record the newer ones.
async fn mark_stale_changes(run: &Run, changes: &mut [Change]) -> Result<Vec<StateWrite>> {
    let build_key = |change: &Change| {
        let digest = id::digest(32, [run.flow(), &change.get_ordering_key()]);
        Key::new(id::get_shard("hcm-latest", &digest), digest)
    };
    let (keys, mut updates): (Vec<Key>, BTreeMap<Key, _>) = (changes.iter().map(build_key).collect(), BTreeMap::new());
    let items = run.platform().state.get(&keys).await?;
    for ((change, key), item) in changes.iter_mut().zip(keys).zip(items) {
        let order = (change.released_at.unwrap_or(change.recorded_at), change.recorded_at);
        let stored_order: Option<(Timestamp, Timestamp)> = item.as_ref().map(stored::decode_item).transpose()?;
        let latest = updates.get(&key).map(|&(order, _)| order).or(stored_order);
        change.stale = latest.is_some_and(|latest| order < latest);
        if !change.stale {
            updates.insert(key, (order, item.map(|item| item.version)));
        }
    }
    let expires = run.now() + ORDER_RETENTION;
    Ok(updates.into_iter().map(|(key, (order, version))| StateWrite::new(key, version, &order, expires)).collect())
}

/// Builds one file per attribute. A change without attributes, such as a hire, still gets one file.
fn build_attribute_files(change: &Change) -> Vec<(String, String)> {
    let file = |attribute: Option<(usize, &Attribute)>| {
        let sanitize = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let part = attribute
            .map(|(index, it)| format!("-{index}-{}", it.name.chars().take(80).map(sanitize).collect::<String>()));
        let single_change =
            Change { attributes: attribute.map(|(_, it)| it.clone()).into_iter().collect(), ..change.clone() };
        (
            format!(
                "{}-{}{}.json",
                change.recorded_at.strftime("%Y%m%dT%H%M%S%3f"),
                change.id,
                part.unwrap_or_default()
            ),
            stored::to_json(&single_change),
        )
    };
    if change.attributes.is_empty() {
        vec![file(None)]
    } else {
        change.attributes.iter().enumerate().map(Some).map(file).collect()
    }
}

impl Change {
    /// Derives a change's id from the `parts` that identify it in its source.
    pub fn id_of<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
        id::digest(32, parts)
    }

    /// Returns the ordering key: the `PersonId` if present, otherwise the object and its keys.
    fn get_ordering_key(&self) -> String {
        self.get_key("PersonId").map_or_else(|| format!("{}{:?}", self.object, self.keys), Into::into)
    }

    /// Returns the key `name`. An object change has only its row's own keys, and holds the person's in `context`.
    fn get_key(&self, name: &str) -> Option<&str> {
        let find_in_context = || match name {
            "PersonId" => self.context.get("personId")?.as_str(),
            _ => self.context.get("identifiers")?.get(name)?.as_str(),
        };
        self.keys.get(name).map(String::as_str).or_else(find_in_context).filter(|key| !key.is_empty())
    }
}

/// An action of a flow on one employee, for `tieline trace`. It contains no HR values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EmployeeTraceEvent {
    /// The time of the action.
    pub at: Timestamp,
    /// The flow's name.
    pub flow: String,
    /// A description of the action.
    pub what: String,
}

impl EmployeeTraceEvent {
    /// Stores trace events given as (employee number, action id, description), once per employee and action id.
    pub async fn note(run: &Run, trace_events: impl IntoIterator<Item = (String, String, String)>) -> Result<()> {
        let by_key = trace_events.into_iter().filter(|(employee, ..)| !employee.is_empty());
        let by_key: BTreeMap<Key, String> =
            by_key.map(|(employee, id, what)| (Key::new(get_partition(&employee), id), what)).collect();
        let (at, expires) = (run.now(), Some(run.now() + run.global_settings().history));
        let write =
            |(key, what)| stored::put(key, &Self { at, flow: run.flow().into(), what }, Condition::Always, expires).0;
        run.platform().state.write(by_key.into_iter().map(write).collect()).await?;
        Ok(())
    }

    /// Returns all trace events for `employee`.
    pub async fn all(platform: &Platform, employee: &str) -> Result<Vec<Self>> {
        platform
            .state
            .range(Range::of(get_partition(employee)))
            .await?
            .iter()
            .map(|item| Ok(stored::decode_item(item)?))
            .collect()
    }
}

fn get_partition(employee: &str) -> String {
    format!("e/{}", id::digest(16, [employee.to_uppercase()]))
}
