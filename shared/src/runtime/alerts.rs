//! Email alerts for operators. They contain ids and causes, never row data.
//!
//! Incidents accumulate in one state item per flow and kind. The first is sent immediately; later ones are sent as one
//! digest after `QUIET_PERIOD`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::settings::Operators;
use super::{Result, Run};
use crate::ledger::stored;
use crate::platform::{EmailMessage, Key};

/// The minimum interval between two alerts of the same flow and kind.
pub const QUIET_PERIOD: Duration = Duration::from_secs(15 * 60);

const PARTITION: &str = "alert";
const MAX_CAUSES: usize = 50;
const MAX_IDS: usize = 10;

/// The category of an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A flow failed.
    Error,
    /// An HTTP request was rejected.
    Refused,
    /// Records were parked.
    Parked,
    /// Sends have an unknown outcome.
    Unknown,
    /// Files were processed.
    Summary,
    /// An expected input is overdue.
    Overdue,
    /// An incident is resolved.
    Clear,
}

impl Kind {
    fn get_headline_and_advice(self) -> (&'static str, &'static str) {
        match self {
            Self::Error => ("is failing", "The work waits and resumes by itself. Start with `tieline status`."),
            Self::Refused => {
                ("refused requests", "Nothing of them is stored. The sender must correct and resend them.")
            }
            Self::Parked => ("parked records", "They wait for you. Start with `tieline parked list`."),
            Self::Summary => ("finished files", "Rows in error are parked; see `tieline parked list`."),
            Self::Clear => ("gives the all-clear", "`tieline status` shows whether anything is left to do."),
            Self::Overdue => ("is waiting for something overdue", "Look at the system that should have sent it."),
            Self::Unknown => (
                "has sends with an unknown outcome",
                "They may have reached the customer, so they are not resent. See `tieline parked list --unknown`.",
            ),
        }
    }
}

/// Replaces the control characters and bidirectional overrides in `text`, which can come from a file name or an id.
fn sanitize_line(text: &str) -> String {
    let replace = |character: char| match character {
        _ if character.is_whitespace() => ' ',
        '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '?',
        _ => character,
    };
    text.chars().map(replace).collect()
}

/// Incidents by cause.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Incidents(BTreeMap<String, IncidentGroup>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct IncidentGroup {
    count: u64,
    ids: Vec<String>,
}

impl Incidents {
    pub(super) fn note(&mut self, cause: &str, id: &str) {
        self.add(&sanitize_line(cause), &IncidentGroup { count: 1, ids: vec![sanitize_line(id)] });
    }

    pub(super) fn len(&self) -> u64 {
        self.0.values().map(|group| group.count).sum()
    }

    fn add(&mut self, cause: &str, more: &IncidentGroup) {
        let has_room = self.0.len() < MAX_CAUSES || self.0.contains_key(cause);
        let group = self.0.entry(if has_room { cause.chars().take(600).collect() } else { "other causes".into() });
        let group = group.or_default();
        group.count += more.count;
        group.ids.extend(more.ids.iter().take(MAX_IDS - group.ids.len()).cloned());
    }

    fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(cause, group)| self.add(cause, group));
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Digest {
    about: Option<(String, Kind)>,
    last_sent: Timestamp,
    waiting: Incidents,
    /// Retained until the email is sent, so that the next digest includes them after a crash or a send failure.
    sending: Incidents,
}

impl Digest {
    fn has_incidents(&self) -> bool {
        !self.waiting.0.is_empty() || !self.sending.0.is_empty()
    }
}

impl Operators {
    fn build_message(&self, flow: &str, kind: Kind, incidents: &Incidents) -> EmailMessage {
        let (headline, advice) = kind.get_headline_and_advice();
        let mut body = format!("{flow} {headline}.\n{advice}\n");
        for (cause, IncidentGroup { count, ids }) in &incidents.0 {
            let more = if *count > ids.len() as u64 { "\n    ..." } else { "" };
            let _ = write!(body, "\n{count} x {cause}\n    {}{more}\n", ids.join("\n    "));
        }
        EmailMessage {
            from: self.from.clone(),
            to: self.to.clone(),
            subject: format!("tieline: {flow} {headline}"),
            body,
        }
    }
}

/// Adds `incidents` to the digest for `flow` and `kind`, and sends it unless one was sent within `QUIET_PERIOD`.
pub(super) async fn post(run: &Run, flow: &str, kind: Kind, incidents: &Incidents) -> Result<()> {
    let Some(operators) = &run.global_settings().operators else { return Ok(()) };
    let (state, now) = (&*run.platform().state, run.now());
    let key = Key::new(PARTITION, format!("{flow}/{kind:?}"));
    let due = stored::update(state, &key, |digest: &mut Digest| {
        digest.about = Some((flow.to_owned(), kind));
        digest.waiting.merge(incidents);
        // The absolute difference also ends the period if the clock was set back.
        (now.duration_since(digest.last_sent).unsigned_abs() >= QUIET_PERIOD && digest.has_incidents()).then(|| {
            digest.last_sent = now;
            digest.sending.merge(&std::mem::take(&mut digest.waiting));
            digest.sending.clone()
        })
    });
    let Some(due) = due.await? else { return Ok(()) };
    run.platform().mail.send(&operators.build_message(flow, kind, &due)).await?;
    let clear_sent = |digest: &mut Digest| {
        if digest.last_sent == now {
            digest.sending = Incidents::default();
        }
    };
    Ok(stored::update(state, &key, clear_sent).await?)
}

/// Sends every pending digest whose `QUIET_PERIOD` has elapsed.
pub async fn send_digests(run: &Run) -> Result<()> {
    for (_, digest) in stored::list::<Digest>(&*run.platform().state, PARTITION).await? {
        if let Some((flow, kind)) = digest.about.clone().filter(|_| digest.has_incidents()) {
            post(run, &flow, kind, &Incidents::default()).await?;
        }
    }
    Ok(())
}

/// Sends an email to the operators without throttling. Only for infrequent callers.
pub async fn mail(run: &Run, subject: &str, body: &str) -> Result<()> {
    let Some(Operators { from, to }) = &run.global_settings().operators else { return Ok(()) };
    let body = body.split('\n').map(sanitize_line).collect::<Vec<_>>().join("\n");
    let message = EmailMessage { from: from.clone(), to: to.clone(), subject: sanitize_line(subject), body };
    Ok(run.platform().mail.send(&message).await?)
}
