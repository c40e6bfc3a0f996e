//! The service `customerContact`.

mod wire;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use axum::{
    Json,
    body::Bytes,
    extract::{ConnectInfo, Path, State},
    http::HeaderMap,
    response::Response,
};
use jiff::Timestamp;
use serde_json::json;

pub use self::wire::{CustomerContact, Identifier};
use super::{Ccb, Endpoint, ProblemDocument, Service, fields};
use crate::{Gate, fault_rules::build_response, fingerprint::fingerprint, server::Connection};

/// The values that the service's schema allows for `status`.
const DEFAULT_STATUSES: [&str; 11] =
    ["C1PN", "C1ST", "C1DV", "C1FL", "C1SK", "C1BN", "C1CK", "C1OP", "C1AP", "C1ES", "C1NS"];

/// A call to add or update a contact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContactCall {
    /// When it was decided.
    pub at: Timestamp,
    /// The id in its URL.
    pub external_id: String,
    /// Its HTTP status, which is 200 if it took effect, even if the reply was dropped. See also [`Ccb::fault_rules`].
    pub status: u16,
}

/// Totals of the calls about contacts, kept in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContactCounts {
    /// Calls, whatever their result.
    pub calls: u64,
    /// Calls that took effect, repeats included.
    pub puts: u64,
    /// Calls that took effect with an id and status that had done so before.
    pub repeats: u64,
}

pub(super) struct Contacts {
    statuses: Vec<String>,
    gates: Vec<ContactGate>,
    current: BTreeMap<String, CustomerContact>,
    puts: Vec<CustomerContact>,
    calls: Vec<ContactCall>,
    counts: ContactCounts,
    /// Fingerprints of id and status. Among 5 million, the odds of a false repeat are about 1 in 1.5 million.
    seen: HashSet<u64>,
}

struct ContactGate {
    external_id: String,
    status: String,
    gate: Gate,
}

impl Default for Contacts {
    fn default() -> Self {
        Self {
            statuses: DEFAULT_STATUSES.map(Into::into).into(),
            gates: Vec::new(),
            current: BTreeMap::new(),
            puts: Vec::new(),
            calls: Vec::new(),
            counts: ContactCounts::default(),
            seen: HashSet::new(),
        }
    }
}

impl Ccb {
    /// From now on a contact may have only these statuses.
    pub fn set_contact_statuses(&self, statuses: impl IntoIterator<Item = impl Into<String>>) {
        self.service.contacts.lock().statuses = statuses.into_iter().map(Into::into).collect();
    }

    /// Blocks the next valid call with `external_id` and `status` just before it takes effect. Later calls proceed.
    pub fn block_contact_call(&self, external_id: &str, status: &str) -> Gate {
        let gate = Gate::new();
        let entry = ContactGate { external_id: external_id.into(), status: status.into(), gate: gate.clone() };
        self.service.contacts.lock().gates.push(entry);
        gate
    }

    /// The current state of one contact. `None` in count-only mode.
    pub fn contact(&self, external_id: &str) -> Option<CustomerContact> {
        self.service.contacts.lock().current.get(external_id).cloned()
    }

    /// The current state of every contact, ordered by external id. Empty in count-only mode.
    pub fn contacts(&self) -> Vec<CustomerContact> {
        self.service.contacts.lock().current.values().cloned().collect()
    }

    /// The body of every call that took effect, in the order they did. Empty in count-only mode.
    pub fn contact_puts(&self) -> Vec<CustomerContact> {
        self.service.contacts.lock().puts.clone()
    }

    /// Every call about a contact, in the order they were decided. Empty in count-only mode.
    pub fn contact_calls(&self) -> Vec<ContactCall> {
        self.service.contacts.lock().calls.clone()
    }

    /// The totals of the calls about contacts.
    pub fn contact_counts(&self) -> ContactCounts {
        self.service.contacts.lock().counts
    }
}

pub(super) async fn handle_request(
    State(service): State<Arc<Service>>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    Path(external_id): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let parsed = fields::parse::<CustomerContact>(&body);
    let contains_id = |id: &str| id == external_id || parsed.as_ref().is_ok_and(|sent| sent.account_id == id);
    let injected = service.fault_rules.match_call(Endpoint::Contacts, contains_id);
    let outcome = async {
        let fault = service.admit(Endpoint::Contacts, &headers, injected)?;
        let sent = parsed?;
        sent.check(&external_id)?;
        service.faults.lock().check_ids(Endpoint::Contacts, [&sent.external_id, &sent.account_id])?;
        let gate = service.contacts.lock().admit(&sent)?;
        if let Some(gate) = gate {
            gate.wait_for_release().await;
        }
        service.contacts.lock().apply(sent, service.options.count_only);
        Ok(fault.finish_response(Json(json!({"externalCCId": external_id})), &connection))
    }
    .await;
    let mut contacts = service.contacts.lock();
    contacts.counts.calls += 1;
    if !service.options.count_only {
        contacts.calls.push(ContactCall {
            at: (service.options.now)(),
            external_id,
            status: ProblemDocument::get_status(&outcome),
        });
    }
    build_response(injected, outcome)
}

impl Contacts {
    /// Checks the status, and gives the gate at which the call must wait, if any.
    fn admit(&mut self, sent: &CustomerContact) -> Result<Option<Gate>, ProblemDocument> {
        if !self.statuses.contains(&sent.status) {
            return Err(ProblemDocument::new(400, format!("status must be one of {}", self.statuses.join(", "))));
        }
        let gate_index =
            self.gates.iter().position(|entry| entry.external_id == sent.external_id && entry.status == sent.status);
        Ok(gate_index.map(|index| self.gates.remove(index).gate))
    }

    fn apply(&mut self, sent: CustomerContact, count_only: bool) {
        self.counts.puts += 1;
        if !self.seen.insert(fingerprint((&sent.external_id, &sent.status))) {
            self.counts.repeats += 1;
        }
        if !count_only {
            self.current.entry(sent.external_id.clone()).or_default().update(sent.clone());
            self.puts.push(sent);
        }
    }
}
