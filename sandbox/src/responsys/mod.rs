//! A fake Responsys: login, merge-and-trigger, profile lists, rate limits, and the files that it exports.

mod account;
mod address;
mod campaigns;
mod error_response;
mod export;
mod fault;
mod limits;
mod log;
mod login;
mod members;
mod merge;
mod profiles;
mod request;
mod routes;
mod trigger;

use std::{io, sync::Arc, time::Duration};

use parking_lot::MutexGuard;

use self::{
    account::{Account, Service},
    error_response::ErrorResponse,
};
pub use self::{
    export::{CedExport, CedFiles, Event, EventType, Format, UnsubscribeExport, UnsubscribeRow},
    fault::{BadTokenResponse, Endpoint, Fault},
    log::{Answer, Call, Channel, Counts, Login, Lookup, Message},
    members::NoMatchResponse,
    profiles::{DEFAULT_LIST, Profile},
};
use crate::{FaultRules, Options, Server, fault_queue::FaultQueue};

/// What a malformed email address does to its call. Which one the real system does is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MalformedAddress {
    /// The call gets 400 with `Record N = Bad Email Format`, and nothing is sent.
    #[default]
    FailsCall,
    /// The same, but the error does not identify the record.
    FailsCallUnnamed,
    /// Only its own entry fails, inside a 200.
    FailsEntry,
}

/// One Responsys account, served until dropped.
pub struct Responsys {
    server: Server,
    service: Arc<Service>,
}

impl Responsys {
    /// Starts an account in which every campaign exists and uses [`DEFAULT_LIST`].
    pub fn start(options: Options) -> io::Result<Self> {
        let service = Arc::new(Service::new(options));
        let server = Server::start(&service.options, |server_url| {
            service.location.lock().server_url = server_url;
            routes::build_router(&service)
        })?;
        Ok(Self { server, service })
    }

    /// The login URL. It is also the `endPoint` that a login returns, until [`Self::move_endpoint`].
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// The controls for latency and downtime.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Sets the trigger calls that each channel may make in any 60 seconds. The default is 200.
    pub fn set_calls_per_minute(&self, limit: usize) {
        let limits = &mut self.lock_account().limits;
        Endpoint::TRIGGERS.into_iter().for_each(|endpoint| limits.set_limit(endpoint, limit));
    }

    /// Sets the logins and refreshes allowed in any 60 seconds. The default is 10.
    pub fn set_logins_per_minute(&self, limit: usize) {
        self.lock_account().limits.set_limit(Endpoint::Login, limit);
    }

    /// Sets the lookups allowed in any 60 seconds. The default is 100.
    pub fn set_lookups_per_minute(&self, limit: usize) {
        self.lock_account().limits.set_limit(Endpoint::Lookup, limit);
    }

    /// Sets the merges without a trigger allowed in any 60 seconds. The default is 1,000.
    pub fn set_merges_per_minute(&self, limit: usize) {
        self.lock_account().limits.set_limit(Endpoint::Merge, limit);
    }

    /// From now on only these campaigns exist.
    pub fn set_campaigns(&self, names: impl IntoIterator<Item = impl Into<String>>) {
        self.lock_account().campaigns.names = Some(names.into_iter().map(Into::into).collect());
    }

    /// Assigns `campaign` to the profile list `list`, and creates the list if it does not exist.
    pub fn set_campaign_list(&self, campaign: &str, list: &str) {
        let mut account = self.lock_account();
        account.profiles.create_list(list);
        account.campaigns.lists.insert(campaign.into(), list.into());
    }

    /// Makes the properties of `campaign` report a promotional purpose. The default is transactional.
    pub fn set_promotional(&self, campaign: &str) {
        self.lock_account().campaigns.promotional.insert(campaign.into());
    }

    /// Chooses the response to a lookup that matches no profile.
    pub fn set_no_match_response(&self, response: NoMatchResponse) {
        self.lock_account().no_match_response = response;
    }

    /// Hides each merge from lookups until it is `lag` old on [`Options::now`]. Merges become visible in order.
    /// The new value also applies to the merges that are still hidden. The default is zero.
    pub fn set_lookup_lag(&self, lag: Duration) {
        self.lock_account().profiles.lookup_lag = lag;
    }

    /// Applies the lookup lag only to calls that a [`FaultRule`](crate::FaultRule) fails. Merges then become visible
    /// out of order, so a visible profile proves nothing about earlier calls.
    pub fn limit_lookup_lag_to_failed_calls(&self) {
        self.lock_account().profiles.lags_only_failed_calls = true;
    }

    /// Records [`Self::calls`] from now on, also in count-only mode.
    pub fn keep_calls(&self) {
        self.lock_account().log.keeps_calls = true;
    }

    /// Makes the current `endPoint` answer 503 permanently, and returns the new one, which later logins name.
    /// Tokens stay valid. Calls to an old `endPoint` are not counted or recorded.
    pub fn move_endpoint(&self) -> String {
        let mut location = self.service.location.lock();
        location.move_count += 1;
        location.url()
    }

    /// Chooses the response to an unknown or expired token.
    pub fn set_bad_token_response(&self, response: BadTokenResponse) {
        self.lock_account().bad_token_response = response;
    }

    /// The persistent fault rules.
    pub fn fault_rules(&self) -> &FaultRules<Endpoint> {
        &self.service.fault_rules
    }

    /// Chooses what a malformed email address does to its call.
    pub fn set_malformed_address(&self, effect: MalformedAddress) {
        self.lock_account().malformed_address = effect;
    }

    /// Makes an address fail inside a 200, whatever its letter case or a number's punctuation.
    pub fn make_undeliverable(&self, address: &str) {
        self.lock_account().undeliverable.insert(address::normalise(address));
    }

    /// Makes every token issued so far invalid.
    pub fn revoke_tokens(&self) {
        self.lock_account().tokens.revoke_all();
    }

    /// Queues one fault for each of the next trigger calls that have a good token and are within the limit.
    pub fn queue_faults(&self, faults: impl IntoIterator<Item = Fault>) {
        self.lock_account().faults.queued.extend(faults);
    }

    /// Applies a fault to every trigger call that has no scripted one, until [`Self::clear_faults`].
    pub fn set_persistent_fault(&self, fault: Fault) {
        self.lock_account().faults.persistent = Some(fault);
    }

    /// Removes every fault rule, the persistent fault and any scripted ones. Pending late effects still happen.
    pub fn clear_faults(&self) {
        self.service.fault_rules.clear();
        self.lock_account().faults = FaultQueue::default();
    }

    /// Every message that reached a customer, in order. Empty in count-only mode.
    pub fn messages(&self) -> Vec<Message> {
        self.lock_account().log.messages.clone()
    }

    /// Every trigger call, in the order they were decided. Empty in count-only mode.
    pub fn calls(&self) -> Vec<Call> {
        self.lock_account().log.calls.clone()
    }

    /// Every attempt to log in or refresh, in order. Empty in count-only mode.
    pub fn logins(&self) -> Vec<Login> {
        self.lock_account().log.logins.clone()
    }

    /// Every lookup that searched a list, in order. Empty in count-only mode.
    pub fn lookups(&self) -> Vec<Lookup> {
        self.lock_account().log.lookups.clone()
    }

    /// The profiles of `list` by recipient id, including those that lookups cannot read yet. Empty in count-only mode.
    pub fn profiles(&self, list: &str) -> Vec<Profile> {
        self.lock_account().profiles.get_profiles(list)
    }

    /// The number of calls whose late effect is not due yet.
    pub fn pending_effect_count(&self) -> usize {
        self.lock_account().late_effects.len()
    }

    /// The totals so far.
    pub fn counts(&self) -> Counts {
        self.lock_account().log.counts
    }

    fn lock_account(&self) -> MutexGuard<'_, Account> {
        self.service.lock_account().0
    }
}
