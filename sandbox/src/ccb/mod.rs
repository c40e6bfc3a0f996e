//! A fake of CCB's REST services, and a builder for the message that CCB sends out.
//!
//! Each service is a module with its own data, controls and record. They share authentication and status faults.

mod account;
mod auth;
mod contacts;
mod fault;
mod fields;
mod outbound;
mod preferences;
mod problem;
mod unsubscribes;

use std::{io, sync::Arc};

use axum::{
    Router,
    http::HeaderMap,
    routing::{post, put},
};
use parking_lot::Mutex;

pub use self::{
    account::{Account, Contact},
    contacts::{ContactCall, ContactCounts, CustomerContact, Identifier},
    fault::{Endpoint, Fault},
    outbound::OutboundMessage,
    preferences::{
        AccountFault, AccountGenerator, Call, Counts, FaultRepetition, InvalidUnicode, NoPreference, PreferenceField,
    },
    unsubscribes::{Unsubscribe, UnsubscribeCall, UnsubscribeCounts, Unsubscribed},
};
use self::{
    auth::Auth, contacts::Contacts, fault::Faults, preferences::Preferences, problem::ProblemDocument,
    unsubscribes::Unsubscribes,
};
use crate::{
    FaultRules, Options, Server,
    fault_rules::{ErrorDocument, InjectedFault, check_before_effect},
    server::declares_json,
};

const SERVICES: &str = "/ouaf/rest/apis/customer/v-model";
const TOKEN_PATH: &str = "/oauth2/v1/token";

/// One CCB installation, served until dropped.
pub struct Ccb {
    server: Server,
    service: Arc<Service>,
}

struct Service {
    options: Options,
    auth: Mutex<Auth>,
    faults: Mutex<Faults>,
    fault_rules: FaultRules<Endpoint>,
    preferences: Mutex<Preferences>,
    contacts: Mutex<Contacts>,
    unsubscribes: Mutex<Unsubscribes>,
}

impl Ccb {
    /// Starts an installation that has no accounts and takes Basic authentication.
    pub fn start(options: Options) -> io::Result<Self> {
        let service = Arc::new(Service {
            options,
            auth: Mutex::default(),
            faults: Mutex::default(),
            fault_rules: FaultRules::default(),
            preferences: Mutex::default(),
            contacts: Mutex::default(),
            unsubscribes: Mutex::default(),
        });
        let server = Server::start(&service.options, |_| {
            Router::new()
                .route(TOKEN_PATH, post(auth::issue_token))
                .route(&format!("{SERVICES}/notificationPreferencesForAccounts"), post(preferences::handle_request))
                .route(&format!("{SERVICES}/notificationPreferencesForAccounts/"), post(preferences::handle_request))
                .route(&format!("{SERVICES}/customerContact/{{id}}"), put(contacts::handle_request))
                .route(&format!("{SERVICES}/C1UnsubscribeNotifications"), post(unsubscribes::handle_request))
                .route(&format!("{SERVICES}/C1UnsubscribeNotifications/"), post(unsubscribes::handle_request))
                .fallback(async || ProblemDocument::new(404, "No such service"))
                .with_state(service.clone())
        })?;
        Ok(Self { server, service })
    }

    /// The base URL, which ends in `/ouaf`.
    pub fn url(&self) -> String {
        format!("{}/ouaf", self.server.url())
    }

    /// Where OAuth tokens are issued.
    pub fn token_url(&self) -> String {
        format!("{}{TOKEN_PATH}", self.server.url())
    }

    /// The controls for latency and downtime, and the peak number of calls in flight.
    pub fn server(&self) -> &Server {
        &self.server
    }
}

impl Service {
    /// Checks the `injected` fault, authentication and content type. Returns the scripted fault for the response.
    fn admit(
        &self,
        endpoint: Endpoint,
        headers: &HeaderMap,
        injected: Option<InjectedFault>,
    ) -> Result<Fault, ProblemDocument> {
        check_before_effect::<ProblemDocument>(injected)?;
        self.auth.lock().check(headers, &self.options)?;
        let fault = if injected.is_some() { Fault::Pass } else { self.faults.lock().next_fault(endpoint) };
        if let Fault::Status(status) = fault {
            return Err(ProblemDocument::from_status(status, None));
        }
        if declares_json(headers) {
            Ok(fault)
        } else {
            Err(ProblemDocument::new(415, "Content-Type must be application/json"))
        }
    }
}
