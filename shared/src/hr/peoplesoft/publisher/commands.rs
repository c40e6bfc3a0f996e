//! The replay and discard commands of both functions.

use std::time::Duration;

use serde_json::value::RawValue;

use super::Publisher;
use super::parking::{HeldChange, InputError};
use crate::hr::peoplesoft::Clairvia;
use crate::io::output;
use crate::ledger::stored;
use crate::runtime::approval::{self, ApprovalRequest};
use crate::runtime::{FlowError, Result, Run};

const LEASE_TIMEOUT: Duration = Duration::from_secs(30);

impl Clairvia {
    /// Resends the refused requests among `inputs`, and applies the held changes if the event has `approve`.
    /// Anything else is parked again.
    pub async fn replay(&self, run: &Run, inputs: &[Box<RawValue>]) -> Result<()> {
        let replay = async {
            // Resuming resends the requests that the runner has reopened.
            let Some(mut publisher) = self.resume_between_syncs(run).await? else { return Ok(false) };
            for input in inputs {
                if let Ok(error) = stored::from_raw::<InputError>(input) {
                    publisher.park(&error).await?;
                }
            }
            let mut requests = parse_approval_requests(inputs).into_iter();
            while let Some(request) = requests.next() {
                if !approval::is_granted(run) {
                    publisher.request_approval(&request).await?;
                } else if !publisher.decide(&request.payload, true).await? {
                    return Ok(false);
                }
                // The decision is stored, so the schedule finishes a publication that this call does not.
                if !publisher.advance_full_syncs().await? {
                    return Ok(requests.len() == 0);
                }
            }
            publisher.close().await.map(|()| true)
        };
        Publisher::run_command(run, Box::pin(replay)).await
    }

    /// Drops the held changes among `inputs`, and records that the refused requests never arrive.
    pub async fn discard(&self, run: &Run, inputs: &[Box<RawValue>]) -> Result<()> {
        let discard = async {
            let Some(mut publisher) = self.resume_between_syncs(run).await? else { return Ok(false) };
            for request in parse_approval_requests(inputs) {
                if !publisher.decide(&request.payload, false).await? {
                    return Ok(false);
                }
            }
            for input in inputs {
                if let Some(request) = output::parse_parked_request(input) {
                    publisher.record_refusal(&request.body).await?;
                }
            }
            Ok(publisher.commit().await? && publisher.close().await.map(|()| true)?)
        };
        Publisher::run_command(run, Box::pin(discard)).await
    }

    /// Returns a publisher unless a full sync is being published, which no other message may interrupt.
    async fn resume_between_syncs<'a>(&'a self, run: &'a Run) -> Result<Option<Publisher<'a>>> {
        Ok(Publisher::resume(run, self).await?.filter(|publisher| !publisher.has_active_sync()))
    }
}

impl Publisher<'_> {
    /// Runs an operator's `command` under the lease. Fails unless it returns `true`.
    pub async fn run_command(run: &Run, command: impl Future<Output = Result<bool>>) -> Result<()> {
        let lease = Self::lease(run, LEASE_TIMEOUT).await?.ok_or(CommandUnfinished)?;
        if lease.during(command).await? { Ok(()) } else { Err(CommandUnfinished.into()) }
    }
}

fn parse_approval_requests(inputs: &[Box<RawValue>]) -> Vec<ApprovalRequest<HeldChange>> {
    inputs.iter().filter_map(|input| ApprovalRequest::parse(input)).collect()
}

#[derive(Debug, thiserror::Error)]
#[error("the command is unfinished: a full sync is being published, or the function is busy or paused; run it again")]
struct CommandUnfinished;

impl FlowError for CommandUnfinished {}
