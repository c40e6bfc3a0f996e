//! The service `notificationPreferencesForAccounts`.

mod invalid_unicode;
mod wire;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axum::{
    body::Bytes,
    extract::{ConnectInfo, State},
    http::{HeaderMap, header::CONTENT_TYPE},
    response::Response,
};
use jiff::Timestamp;

pub use self::invalid_unicode::{InvalidUnicode, PreferenceField};
use self::wire::{PreferenceQuery, PreferenceResult, Request};
use super::{Account, Ccb, Contact, Endpoint, ProblemDocument, Service};
use crate::{fault_rules::build_response, server::Connection};

/// Gives the account for an account id and a notification type, always the same one.
pub type AccountGenerator = Arc<dyn Fn(&str, &str) -> Option<Account> + Send + Sync>;

/// How an unknown account, or one with no preference, is answered. The real form is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NoPreference {
    /// With `isError`, `errorCode` `NOT_FOUND` and `errorText`, which are invented names.
    #[default]
    ErrorEntry,
    /// With an entry that has no `notificationPreferences`.
    EmptyEntry,
}

/// A fault for one account in a preference call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccountFault {
    /// Its entry has `errorCode` `SYSTEM_ERROR`.
    SystemError,
    /// The response has no entry for it.
    Omitted,
    /// The whole call gets this status, and the problem document does not name the account.
    FailsCall(u16),
}

/// How long an account's fault lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultRepetition {
    /// For this many calls that name the account.
    Next(u32),
    /// Until [`Ccb::clear_faults`].
    Always,
}

/// A call for preferences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// When it was served.
    pub at: Timestamp,
    /// How many accounts it asked about, or 0 if it could not be read.
    pub size: usize,
    /// The HTTP status it got.
    pub status: u16,
}

/// Totals of the calls for preferences, kept in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Calls, whatever their result.
    pub calls: u64,
    /// The sum of their sizes.
    pub accounts: u64,
}

#[derive(Default)]
pub(super) struct Preferences {
    accounts: HashMap<String, Account>,
    generator: Option<AccountGenerator>,
    /// The preferences that customers have unsubscribed from, by account.
    opt_outs: HashMap<String, Vec<OptOut>>,
    faults: HashMap<String, (AccountFault, FaultRepetition)>,
    invalid_fields: HashMap<String, (PreferenceField, InvalidUnicode)>,
    no_preference: NoPreference,
    shuffler: Option<fastrand::Rng>,
    merge_duplicate_queries: bool,
    calls: Vec<Call>,
    counts: Counts,
}

struct OptOut {
    notification_type: String,
    preference_id: String,
}

impl Ccb {
    /// Adds or replaces an account.
    pub fn set_account(&self, account_id: &str, account: Account) {
        self.service.preferences.lock().accounts.insert(account_id.into(), account);
    }

    /// Answers from a function for every account that was not set.
    pub fn set_generator(&self, generator: AccountGenerator) {
        self.service.preferences.lock().generator = Some(generator);
    }

    /// Turns back on every preference that the account unsubscribed from for a type.
    pub fn resubscribe(&self, account_id: &str, notification_type: &str) {
        if let Some(opt_outs) = self.service.preferences.lock().opt_outs.get_mut(account_id) {
            opt_outs.retain(|opt_out| opt_out.notification_type != notification_type);
        }
    }

    /// Whether the account has this preference for the type, and has not unsubscribed from it.
    pub fn is_subscribed(&self, account_id: &str, contact: &Contact, notification_type: &str) -> bool {
        let account = self.service.preferences.lock().get_subscribed_account(account_id, notification_type);
        account
            .is_some_and(|account| account.contacts.iter().any(|stored| stored.preference_id == contact.preference_id))
    }

    /// Chooses how an account with nobody to notify is answered.
    pub fn set_no_preference(&self, form: NoPreference) {
        self.service.preferences.lock().no_preference = form;
    }

    /// Gives an account a fault, in place of any that it had.
    pub fn fail_account(&self, account_id: &str, fault: AccountFault, times: FaultRepetition) {
        self.service.preferences.lock().faults.insert(account_id.into(), (fault, times));
    }

    /// Appends invalid Unicode to `field` in each of the account's preferences, in every response until
    /// [`Self::clear_faults`].
    pub fn inject_invalid_unicode(&self, account_id: &str, field: PreferenceField, kind: InvalidUnicode) {
        self.service.preferences.lock().invalid_fields.insert(account_id.into(), (field, kind));
    }

    /// Shuffles the results of later calls, with an RNG seeded by `seed`.
    pub fn shuffle_results(&self, seed: u64) {
        self.service.preferences.lock().shuffler = Some(fastrand::Rng::with_seed(seed));
    }

    /// In later calls, queries with the same account and type get one result, with the first one's `sequence`.
    pub fn merge_duplicate_queries(&self) {
        self.service.preferences.lock().merge_duplicate_queries = true;
    }

    /// Every call for preferences, in order. Empty in count-only mode.
    pub fn preference_calls(&self) -> Vec<Call> {
        self.service.preferences.lock().calls.clone()
    }

    /// The totals of the calls for preferences.
    pub fn preference_counts(&self) -> Counts {
        self.service.preferences.lock().counts
    }
}

pub(super) async fn handle_request(
    State(service): State<Arc<Service>>,
    ConnectInfo(connection): ConnectInfo<Connection>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = Request::parse(&body);
    let size = request.as_ref().map_or(0, |request| request.queries.len());
    let injected = service.fault_rules.match_call(Endpoint::Preferences, |id| {
        request.iter().flat_map(|request| &request.queries).any(|query| query.account_id == id)
    });
    let admitted = service.admit(Endpoint::Preferences, &headers, injected).and_then(|fault| {
        let request = request?;
        request.check()?;
        let accounts = request.queries.iter().map(|query| &query.account_id);
        service.faults.lock().check_ids(Endpoint::Preferences, accounts)?;
        Ok((fault, request))
    });
    let mut preferences = service.preferences.lock();
    let response = admitted.and_then(|(fault, request)| {
        let json = request.serialize_response(preferences.execute_queries(&request.queries)?)?;
        let has_markers = !preferences.invalid_fields.is_empty();
        let body = if has_markers { invalid_unicode::replace_markers(&json) } else { json.into_bytes() };
        Ok(fault.finish_response(([(CONTENT_TYPE, "application/json")], body), &connection))
    });
    preferences.counts.calls += 1;
    preferences.counts.accounts += size as u64;
    if !service.options.count_only {
        let status = ProblemDocument::get_status(&response);
        preferences.calls.push(Call { at: (service.options.now)(), size, status });
    }
    build_response(injected, response)
}

impl Preferences {
    pub fn clear_faults(&mut self) {
        self.faults.clear();
        self.invalid_fields.clear();
    }

    /// The account with its preferences for a type, including those that are turned off.
    pub fn get_account(&self, account_id: &str, notification_type: &str) -> Option<Account> {
        let generate = || self.generator.as_ref()?(account_id, notification_type);
        let mut account = self.accounts.get(account_id).cloned().or_else(generate)?;
        account
            .contacts
            .retain(|contact| contact.notification_type.as_ref().is_none_or(|only| only == notification_type));
        Some(account)
    }

    /// Disables a preference for `notification_type`, and returns whether it was enabled.
    pub fn add_opt_out(&mut self, account_id: &str, notification_type: &str, contact: &Contact) -> bool {
        let was_enabled = self.is_enabled(account_id, notification_type, contact);
        if was_enabled {
            let opt_out =
                OptOut { notification_type: notification_type.into(), preference_id: contact.preference_id.clone() };
            self.opt_outs.entry(account_id.into()).or_default().push(opt_out);
        }
        was_enabled
    }

    fn is_enabled(&self, account_id: &str, notification_type: &str, contact: &Contact) -> bool {
        let mut opt_outs = self.opt_outs.get(account_id).into_iter().flatten();
        !opt_outs.any(|opt_out| {
            opt_out.notification_type == notification_type && opt_out.preference_id == contact.preference_id
        })
    }

    fn get_subscribed_account(&self, account_id: &str, notification_type: &str) -> Option<Account> {
        let mut account = self.get_account(account_id, notification_type)?;
        account.contacts.retain(|contact| self.is_enabled(account_id, notification_type, contact));
        Some(account)
    }

    fn execute_queries<'a>(
        &mut self,
        queries: &'a [PreferenceQuery],
    ) -> Result<Vec<PreferenceResult<'a>>, ProblemDocument> {
        // A failed call consumes no other account's fault, since no other account was answered.
        for PreferenceQuery { account_id, .. } in queries {
            if let Some(&(AccountFault::FailsCall(status), _)) = self.faults.get(account_id)
                && self.draw_fault(account_id).is_some()
            {
                return Err(ProblemDocument::new(status, "An account could not be processed"));
            }
        }
        let mut drawn = HashMap::new();
        let mut seen_queries = HashSet::new();
        let mut results = Vec::with_capacity(queries.len());
        for query in queries {
            let PreferenceQuery { account_id, notification_type, .. } = query;
            if self.merge_duplicate_queries && !seen_queries.insert((account_id, notification_type)) {
                continue;
            }
            match *drawn.entry(account_id).or_insert_with(|| self.draw_fault(account_id)) {
                Some(AccountFault::Omitted) => {}
                Some(_) => {
                    results.push(PreferenceResult::error(query, "SYSTEM_ERROR", "The account could not be read"))
                }
                None => results.push(self.execute_query(query)),
            }
        }
        if let Some(shuffler) = &mut self.shuffler {
            shuffler.shuffle(&mut results);
        }
        Ok(results)
    }

    fn draw_fault(&mut self, account_id: &str) -> Option<AccountFault> {
        let (fault, times) = self.faults.get_mut(account_id)?;
        if let FaultRepetition::Next(remaining) = times {
            *remaining = remaining.checked_sub(1)?;
        }
        Some(*fault)
    }

    fn execute_query<'a>(&self, query: &'a PreferenceQuery) -> PreferenceResult<'a> {
        let PreferenceQuery { account_id, notification_type, .. } = query;
        let mut account = self.get_subscribed_account(account_id, notification_type);
        if let (Some(account), Some(&(field, kind))) = (&mut account, self.invalid_fields.get(account_id)) {
            account.contacts.iter_mut().for_each(|contact| invalid_unicode::append_marker(contact, field, kind));
        }
        let has_no_contact = account.as_ref().is_none_or(|account| account.contacts.is_empty());
        if has_no_contact && self.no_preference == NoPreference::ErrorEntry {
            return PreferenceResult::error(query, "NOT_FOUND", "No notification preference was found");
        }
        PreferenceResult::found(query, account, self.counts.calls)
    }
}
