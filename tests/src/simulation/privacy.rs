//! Every phone number, address and HR value in a scenario contains a marker, which no operator-facing text may contain.

use std::io;
use std::sync::Arc;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use tieline_shared::ledger::parked::ParkedStore;
use tieline_shared::ledger::totals;
use tieline_shared::runtime::{health, telemetry};
use tracing::subscriber::DefaultGuard;

use crate::harness::TestHarness;

/// In every name, address and HR value.
pub const MARKER: &str = "zqzq";
/// In every phone number. It is long enough not to occur in a hex id by chance.
pub const PHONE_MARKER: &str = "205550177";

/// The fakes' password, in lowercase text and as Basic credentials, and the values that their samples contain.
const OTHER_PRIVATE_VALUES: [&str; 4] = [tieline_sandbox::PASSWORD, "c2FuZGJveDpz", "000-00-", "Elm & Oak"];

/// The current thread's log output, at every level.
#[derive(Clone, Default)]
pub struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LogBuffer {
    pub fn to_text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }

    pub fn capture() -> (Self, DefaultGuard) {
        let logs = Self::default();
        let writer = logs.clone();
        (logs, tracing::subscriber::set_default(telemetry::subscriber(tracing::Level::TRACE, move || writer.clone())))
    }
}

pub async fn verify_no_leak(harness: &TestHarness, logs: &LogBuffer, errors: &[String]) -> Result<()> {
    let (counts, logs) = (totals::read(harness.platform()).await?, logs.to_text());
    let mut operator_texts =
        [harness.mail().await, errors.to_vec(), vec![format!("{:?}", health::read_all(harness.platform()).await?)]]
            .concat();
    for flow in counts.0.keys() {
        for record in [
            harness.list_parked(flow, ParkedStore::Parked).await,
            harness.list_parked(flow, ParkedStore::Unknown).await,
        ]
        .concat()
        {
            operator_texts.push(format!("{} {} {}", record.subject, record.outcome, record.detail));
        }
    }
    if logs.is_empty() {
        bail!("the log is empty, so it cannot be checked for private values");
    }
    match operator_texts
        .iter()
        .chain([&logs, &format!("{counts:?}")])
        .flat_map(|text| text.lines())
        .find(|line| contains_private_value(line))
    {
        Some(leak) => bail!("a private value appears in: {leak}"),
        None => Ok(()),
    }
}

pub fn contains_private_value(text: &str) -> bool {
    text.to_lowercase().contains(MARKER)
        || [PHONE_MARKER].iter().chain(&OTHER_PRIVATE_VALUES).any(|value| text.contains(value))
}
