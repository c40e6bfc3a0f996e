//! The faults that a test can inject, for all services or for one.

use std::collections::HashMap;

use axum::response::{IntoResponse, Response};

use super::{Ccb, ProblemDocument};
use crate::{FaultRule, FaultRules, fault_queue::FaultQueue, server::Connection};

/// One of the services.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// `notificationPreferencesForAccounts`.
    Preferences,
    /// `customerContact`.
    Contacts,
    /// `C1UnsubscribeNotifications`.
    Unsubscribes,
}

impl Endpoint {
    /// Every service.
    pub const ALL: [Self; 3] = [Self::Preferences, Self::Contacts, Self::Unsubscribes];
}

impl FaultRule<Endpoint> {
    /// Selects only calls that contain `account_id`. A contact's `externalCCId` matches too, since a status update
    /// need not contain an account id.
    pub fn for_account(self, account_id: &str) -> Self {
        self.with_record_key(account_id.into())
    }
}

/// A scripted fault for a service call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No fault, so that a script can target a later call.
    Pass,
    /// The call has no effect and gets this status.
    Status(u16),
    /// The call takes effect, and then the connection closes without a response.
    ApplyThenDrop,
}

#[derive(Default)]
pub(super) struct Faults {
    shared: FaultQueue<Fault>,
    by_endpoint: [EndpointFaults; 3],
}

#[derive(Default)]
struct EndpointFaults {
    script: FaultQueue<Fault>,
    status_by_id: HashMap<String, u16>,
}

impl Ccb {
    /// The persistent fault rules.
    ///
    /// A call that a rule fails before its effect is recorded with the status that the client received, or with 0
    /// after a reset or a hang. A call that it fails after its effect is recorded with the service's own result.
    pub fn fault_rules(&self) -> &FaultRules<Endpoint> {
        &self.service.fault_rules
    }

    /// Queues one fault for each of the next authenticated calls, to whichever service.
    pub fn queue_faults(&self, faults: impl IntoIterator<Item = Fault>) {
        self.service.faults.lock().shared.queued.extend(faults);
    }

    /// Queues one fault for each of the next authenticated calls to one service, ahead of [`Self::script`].
    pub fn queue_faults_for(&self, endpoint: Endpoint, faults: impl IntoIterator<Item = Fault>) {
        self.service.faults.lock().by_endpoint[endpoint as usize].script.queued.extend(faults);
    }

    /// Applies a fault to every service call that has no other, until [`Self::clear_faults`].
    pub fn set_persistent_fault(&self, fault: Fault) {
        self.service.faults.lock().shared.persistent = Some(fault);
    }

    /// Applies a fault to every call to one service that has no scripted one, until [`Self::clear_faults`].
    pub fn set_persistent_fault_for(&self, endpoint: Endpoint, fault: Fault) {
        self.service.faults.lock().by_endpoint[endpoint as usize].script.persistent = Some(fault);
    }

    /// Gives this status to every call to one service that names the account or external id, until
    /// [`Self::clear_faults`].
    pub fn fail_calls_with_id(&self, endpoint: Endpoint, id: &str, status: u16) {
        self.service.faults.lock().by_endpoint[endpoint as usize].status_by_id.insert(id.into(), status);
    }

    /// Removes every fault rule, persistent fault, scripted fault, and fault of an account or an id.
    pub fn clear_faults(&self) {
        self.service.fault_rules.clear();
        *self.service.faults.lock() = Faults::default();
        self.service.preferences.lock().clear_faults();
    }
}

impl Faults {
    pub fn next_fault(&mut self, endpoint: Endpoint) -> Fault {
        let by_endpoint = &mut self.by_endpoint[endpoint as usize].script;
        let scripted = by_endpoint.queued.pop_front().or_else(|| self.shared.queued.pop_front());
        scripted.or(by_endpoint.persistent).or(self.shared.persistent).unwrap_or(Fault::Pass)
    }

    pub fn check_ids<'a>(
        &self,
        endpoint: Endpoint,
        ids: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), ProblemDocument> {
        match ids.into_iter().find_map(|id| self.by_endpoint[endpoint as usize].status_by_id.get(id)) {
            Some(&status) => Err(ProblemDocument::new(status, "The record could not be processed")),
            None => Ok(()),
        }
    }
}

impl Fault {
    /// Sends the reply to a call that took effect, or closes the connection for [`Fault::ApplyThenDrop`].
    pub(super) fn finish_response(self, reply: impl IntoResponse, connection: &Connection) -> Response {
        if self == Self::ApplyThenDrop { connection.close() } else { reply.into_response() }
    }
}
