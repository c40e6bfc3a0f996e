//! Holds a mass change until an operator approves it.
//!
//! A request is one parked record with the cause [`NEEDS_APPROVAL`]. `tieline parked show` lists its changes,
//! `tieline parked replay ID --approve` passes it to the flow's replay handler with [`is_granted`] true, and
//! `tieline parked discard` rejects it.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Result, Run};
use crate::ledger::parked::ParkedPayload;
use crate::ledger::{id, stored};
use crate::platform::{Condition, Key};

/// The cause of a parked request.
pub const NEEDS_APPROVAL: &str = "needs-approval";

const WINDOW_DURATION: Duration = Duration::from_hours(24);

/// Returns whether the operator passed `--approve` to the replay that started `run`.
pub fn is_granted(run: &Run) -> bool {
    run.parameter("approve").is_some_and(|approve| approve == true)
}

/// A `max_percent` setting: the share of people who may be changed without approval.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct MaxPercent(f64);

impl Default for MaxPercent {
    fn default() -> Self {
        Self(10.0)
    }
}

impl TryFrom<f64> for MaxPercent {
    type Error = &'static str;

    fn try_from(percent: f64) -> Result<Self, Self::Error> {
        (0.0..=100.0).contains(&percent).then_some(Self(percent)).ok_or("`max_percent` must be from 0 to 100")
    }
}

impl std::fmt::Display for MaxPercent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}%", self.0)
    }
}

impl MaxPercent {
    /// Returns whether no change can exceed the limit.
    pub fn is_unlimited(self) -> bool {
        self.0 >= 100.0
    }

    /// Returns the smallest population in which `changed_count` people are within the limit.
    pub fn get_required_population(self, changed_count: usize) -> usize {
        if self.is_unlimited() { 0 } else { (changed_count as f64 * 100.0 / self.0).ceil() as usize }
    }

    /// Returns whether `changed_count` of `population` people is over the limit.
    pub fn is_exceeded(self, changed_count: usize, population: usize) -> bool {
        population < self.get_required_population(changed_count)
    }
}

/// The people whom one kind of change has affected without approval in the last 24 hours.
pub struct ChangeWindow {
    partition: String,
    person_digests: BTreeSet<String>,
}

impl ChangeWindow {
    /// Reads the window of the current flow for changes of `kind`.
    pub async fn read(run: &Run, kind: &str) -> Result<Self> {
        let partition = format!("approval/{}/{kind}", run.flow());
        let items = stored::list::<Timestamp>(&*run.platform().state, &partition).await?;
        let recent_items = items.into_iter().filter(|(_, changed_at)| run.now() < *changed_at + WINDOW_DURATION);
        Ok(Self { partition, person_digests: recent_items.map(|(digest, _)| digest).collect() })
    }

    /// Counts the distinct people who are in the window or in `people`.
    pub fn count_with<P: AsRef<str>>(&self, people: impl IntoIterator<Item = P>) -> usize {
        self.person_digests.len() + digest_people(people).difference(&self.person_digests).count()
    }

    /// Adds `people`. Call it before their changes are made; repeating it is harmless.
    pub async fn add<P: AsRef<str>>(&self, run: &Run, people: impl IntoIterator<Item = P>) -> Result<()> {
        let (now, expires) = (run.now(), Some(run.now() + WINDOW_DURATION));
        let build_write = |digest| stored::put(Key::new(&self.partition, digest), &now, Condition::Always, expires).0;
        let writes = digest_people(people).into_iter().map(build_write).collect();
        Ok(run.platform().state.write(writes).await.map(drop)?)
    }
}

fn digest_people<P: AsRef<str>>(people: impl IntoIterator<Item = P>) -> BTreeSet<String> {
    people.into_iter().map(|person| id::digest(16, [person.as_ref()])).collect()
}

/// What approval would do to one person. Only `tieline parked show` prints it, so it may hold HR values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProposedChange {
    /// The employee number.
    pub person: String,
    /// A description of the change, on one or more lines.
    pub change: String,
}

/// The input of a parked request.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApprovalRequest<T> {
    /// Why approval is needed. It is mailed, so it holds no HR values.
    pub summary: String,
    /// Who and what would change.
    pub changes: Vec<ProposedChange>,
    /// What the flow needs to make the changes.
    pub payload: T,
}

impl<T: Serialize + DeserializeOwned> ApprovalRequest<T> {
    /// Returns the request in the parked `input`, or `None` if `input` is something else.
    pub fn parse(input: &RawValue) -> Option<Self> {
        stored::from_raw(input).ok()
    }

    /// Builds the payload to park under [`NEEDS_APPROVAL`].
    pub fn to_parked_payload(&self, subject: impl Into<String>) -> ParkedPayload {
        let detail =
            format!("{}; see `tieline parked show ID`, then `tieline parked replay ID --approve`", self.summary);
        ParkedPayload::new(subject, detail, self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_exceeded_only_above_the_percentage() {
        for (percent, changed_count, population, expected) in [
            (10.0, 10, 100, false),
            (10.0, 11, 100, true),
            (0.0, 1, 9000, true),
            (0.0, 0, 0, false),
            (100.0, 5, 4, false),
        ] {
            assert_eq!(MaxPercent::try_from(percent).unwrap().is_exceeded(changed_count, population), expected);
        }
        assert!(MaxPercent::try_from(100.5).is_err());
    }
}
