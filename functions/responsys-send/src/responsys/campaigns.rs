//! Reads a campaign's properties, and checks its purpose against the permission setting.
//!
//! Responsys excludes opted-out profiles from promotional campaigns only, and each delivery inserts a new profile.

use std::collections::BTreeMap;

use serde_json::Value;
use tieline_shared::customer::Channel;
use tieline_shared::ledger::stored;
use tieline_shared::platform::{Condition, Key};
use tieline_shared::runtime::settings::{Lookup, WebUrl};
use tieline_shared::runtime::{Probe, Result, Run};

use super::{Instance, LookupFailure, MergeRule, Token};

/// What is used of a campaign's properties.
pub(super) struct Campaign {
    pub list: Option<String>,
    purpose: Option<String>,
}

impl Instance {
    /// Stores that `campaign` is in use, once per process. CCB names the campaigns, so the settings need not list them.
    pub async fn record_campaign(&self, run: &Run, channel: Channel, campaign: &str) -> Result<()> {
        if !run.is_dry_run() && !self.recorded_campaigns.lock().contains(campaign) {
            let (key, expires) =
                (Key::new(self.get_campaign_partition(), campaign), run.now() + run.global_settings().history);
            stored::write_one(&*run.platform().state, stored::put(key, &channel, Condition::Always, Some(expires)).0)
                .await?;
            self.recorded_campaigns.lock().insert(campaign.into());
        }
        Ok(())
    }

    /// Returns a probe for each campaign that has been used or is in the `Campaign` lookup.
    pub async fn probe_campaigns(&self, run: &Run, rule: &MergeRule, lookup: &Lookup<String>) -> Result<Vec<Probe>> {
        let used = stored::list::<Channel>(&*run.platform().state, &self.get_campaign_partition()).await?;
        let listed = lookup.values().map(|name| (name.clone(), vec![Channel::Email, Channel::Sms]));
        let campaigns: BTreeMap<_, _> =
            listed.chain(used.into_iter().map(|(name, channel)| (name, vec![channel]))).collect();
        let (token, mut probes) = (self.token(run).await?, Vec::new());
        for (name, channels) in campaigns {
            let mut purpose = None;
            for channel in channels {
                if purpose.is_none() {
                    purpose = self
                        .fetch_campaign(run, &token, &token.endpoint, channel, &name)
                        .await
                        .ok()
                        .and_then(|it| it.purpose);
                }
            }
            let is_promotional = purpose.map(|purpose| purpose.eq_ignore_ascii_case("promotional"));
            let description = match is_promotional {
                Some(true) => "promotional",
                Some(false) => "transactional, so only tieline's suppressions stop it",
                None => "its purpose could not be read",
            };
            let error = if rule.opts_in() {
                Some(
                    "it ignores opt-outs: resp.email.permission = OPTIN opts each recipient in again; use OPTOUT and a transactional campaign",
                )
            } else {
                (is_promotional == Some(true)).then_some("it reaches nobody: resp.email.permission = OPTOUT opts each recipient out; make the campaign transactional")
            };
            probes.push(Probe {
                system: format!("{} campaign `{name}` ({description})", self.title),
                error: error.map(Into::into),
            });
        }
        Ok(probes)
    }

    pub(super) async fn fetch_campaign(
        &self,
        run: &Run,
        token: &Token,
        endpoint: &WebUrl,
        channel: Channel,
        name: &str,
    ) -> Result<Campaign, LookupFailure> {
        let url = match channel {
            Channel::Email => endpoint.join(["rest", "api", "v1.3", "campaigns", name]),
            Channel::Sms => endpoint.join(["rest", "api", "sms", "v1.3", "campaigns", name]),
        };
        let body = self.exchange(token, self.http_client.get_client(run).await?.get(url)).await?;
        let (list, purpose) = match channel {
            Channel::Email => (&body["listName"], &body["purpose"]),
            Channel::Sms => {
                let source = body["dataSources"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|source| source["type"] == "PROFILE_LIST");
                (source.map_or(&Value::Null, |source| &source["name"]), &body["generalInfo"]["purpose"])
            }
        };
        Ok(Campaign { list: list.as_str().map(Into::into), purpose: purpose.as_str().map(Into::into) })
    }

    fn get_campaign_partition(&self) -> String {
        format!("responsys-campaign/{}", self.name)
    }
}
