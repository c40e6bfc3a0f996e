//! The state of an account, and the steps that all request handlers share.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use axum::{
    Json,
    http::{HeaderMap, header::AUTHORIZATION},
    response::Response,
};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::{
    BadTokenResponse, Endpoint, ErrorResponse, Fault, MalformedAddress, NoMatchResponse, campaigns::Campaigns,
    limits::Limits, log::AccountLog, login::PasswordState, profiles::ProfileLists, request::Request,
    routes::EndpointLocation,
};
use crate::{
    FaultRules, Options,
    fault_queue::FaultQueue,
    fault_rules::{InjectedFault, build_response, check_before_effect},
    server::get_header,
    tokens::Tokens,
};

/// The effect of a call that has already been answered. It receives the time at which it was due.
type LateEffect = Box<dyn FnOnce(&mut Account, Timestamp) + Send>;

pub(super) struct Service {
    pub options: Options,
    pub fault_rules: FaultRules<Endpoint>,
    pub location: Mutex<EndpointLocation>,
    account: Mutex<Account>,
}

pub(super) struct Account {
    pub password: PasswordState,
    pub tokens: Tokens,
    pub limits: Limits,
    pub faults: FaultQueue<Fault>,
    pub campaigns: Campaigns,
    pub profiles: ProfileLists,
    pub undeliverable: HashSet<String>,
    pub malformed_address: MalformedAddress,
    pub no_match_response: NoMatchResponse,
    pub bad_token_response: BadTokenResponse,
    pub log: AccountLog,
    /// Ordered by due time, and then by arrival.
    pub late_effects: VecDeque<(Timestamp, LateEffect)>,
}

impl Service {
    pub fn new(options: Options) -> Self {
        let account = Mutex::new(Account {
            password: PasswordState::new(&options.password),
            tokens: Tokens::default(),
            limits: Limits::default(),
            faults: FaultQueue::default(),
            campaigns: Campaigns::default(),
            profiles: ProfileLists::new(options.count_only),
            undeliverable: HashSet::new(),
            malformed_address: MalformedAddress::default(),
            no_match_response: NoMatchResponse::default(),
            bad_token_response: BadTokenResponse::default(),
            log: AccountLog::new(options.count_only),
            late_effects: VecDeque::new(),
        });
        Self { options, fault_rules: FaultRules::default(), location: Mutex::default(), account }
    }

    /// Locks the account, applies the late effects and lagging merges that are due, and returns the current time.
    ///
    /// Tests advance [`Options::now`] without notice, so no timer can do this. It is the only access to the account.
    pub fn lock_account(&self) -> (MutexGuard<'_, Account>, Timestamp) {
        let mut account = self.account.lock();
        let now = (self.options.now)();
        while let Some((due_at, effect)) = account.late_effects.pop_front_if(|(due_at, _)| *due_at <= now) {
            effect(&mut account, due_at);
        }
        account.profiles.publish_due_merges(now);
        (account, now)
    }

    /// Returns the fault for a trigger or merge call. `request` is `None` if the body could not be parsed.
    pub fn match_write_fault(&self, endpoint: Endpoint, request: Option<&Request>) -> Option<InjectedFault> {
        self.fault_rules.match_call(endpoint, |address| request.is_some_and(|request| request.has_address(address)))
    }

    /// Serves an authenticated call that changes no profile.
    pub fn serve_read(
        &self,
        endpoint: Endpoint,
        headers: &HeaderMap,
        build_body: impl FnOnce(&mut Account, Timestamp) -> Result<Value, ErrorResponse>,
    ) -> Response {
        let fault = self.fault_rules.match_call(endpoint, |_| false);
        let (mut account, now) = self.lock_account();
        let result = account.admit(endpoint, headers, fault, now).and_then(|()| build_body(&mut account, now));
        build_response(fault, result.map(Json))
    }
}

impl Account {
    /// Counts a call, and checks its fault, its token and its endpoint's rate limit, in that order.
    pub fn admit(
        &mut self,
        endpoint: Endpoint,
        headers: &HeaderMap,
        fault: Option<InjectedFault>,
        now: Timestamp,
    ) -> Result<(), ErrorResponse> {
        self.log.count_call(endpoint);
        check_before_effect::<ErrorResponse>(fault)?;
        self.check_token(endpoint, headers, now)?;
        self.limits.admit(endpoint, now).inspect_err(|_| self.log.count_throttled_call(endpoint))
    }

    pub fn check_token(&self, endpoint: Endpoint, headers: &HeaderMap, now: Timestamp) -> Result<(), ErrorResponse> {
        self.tokens.check(get_header(headers, AUTHORIZATION), now).map_err(|error| {
            // The real rate limit endpoint always answers a bad token with 500 and this detail.
            if endpoint == Endpoint::RateLimit || self.bad_token_response == BadTokenResponse::ServerError {
                ErrorResponse::new(500, "UNEXPECTED_EXCEPTION", "Not a valid authentication token")
            } else {
                error.into()
            }
        })
    }

    /// Runs `effect` once the clock reaches `now + delay`.
    pub fn schedule_effect(
        &mut self,
        now: Timestamp,
        delay: Duration,
        effect: impl FnOnce(&mut Self, Timestamp) + Send + 'static,
    ) {
        let due_at = now.checked_add(delay).unwrap_or(Timestamp::MAX);
        let index = self.late_effects.partition_point(|(other, _)| *other <= due_at);
        self.late_effects.insert(index, (due_at, Box::new(effect)));
    }
}
