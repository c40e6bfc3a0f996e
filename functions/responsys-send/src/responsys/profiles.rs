//! Looks `CUSTOMER_ID_` values up in the profile list of a campaign.

use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::{Value, json};
use tieline_shared::customer::Channel;
use tieline_shared::io::http_client;
use tieline_shared::runtime::settings::WebUrl;
use tieline_shared::runtime::{Run, RunError, describe};

use super::reply::Problem;
use super::request::{CUSTOMER_ID, escape_non_ascii};
use super::{Instance, Token};
use crate::lookup::CallRecord;

/// A lookup takes 200 ids, and one is the control.
const IDS_PER_LOOKUP: usize = 199;

/// Why a lookup proved nothing.
pub enum LookupFailure {
    /// Responsys is down.
    Outage(String),
    /// Another attempt may prove something.
    Inconclusive(String),
    /// The settings or Responsys do not allow lookups for this call.
    Unsupported,
}

impl From<RunError> for LookupFailure {
    fn from(error: RunError) -> Self {
        Self::Outage(describe(&error))
    }
}

impl Instance {
    /// Returns whether any of `ids` has a profile in the list of `call`. Merges `control_id` first, and concludes that
    /// none has only from replies that hold it.
    pub async fn has_any_profile(
        &self,
        run: &Run,
        call: &CallRecord,
        channel: Channel,
        ids: &[String],
        control_id: &str,
    ) -> Result<bool, LookupFailure> {
        let (token, client) = (self.get_verified_token(run).await?, &self.http_client.get_client(run).await?);
        // Another endpoint may not have received the profiles of the one that got the call.
        let endpoint = call
            .endpoint
            .clone()
            .map_or(Ok(token.endpoint.clone()), WebUrl::try_from)
            .map_err(|_| LookupFailure::Unsupported)?;
        let list = self.fetch_campaign(run, &token, &endpoint, channel, &call.campaign).await?.list;
        let list = &list.ok_or_else(|| LookupFailure::Inconclusive("the campaign names no list".into()))?;
        let members = endpoint.join(["rest", "api", "v1.3", "lists", list, "members"]);
        let post = |body: Value| {
            client
                .post(members.clone())
                .header(CONTENT_TYPE, "application/json")
                .body(escape_non_ascii(body.to_string()))
        };

        let merge = json!({
            "recordData": { "fieldNames": [CUSTOMER_ID, "EMAIL_ADDRESS_"], "records": [[control_id, format!("{control_id}@tieline.invalid")]] },
            "mergeRule": {
                "matchColumnName1": CUSTOMER_ID, "matchOperator": "NONE", "insertOnNoMatch": true, "updateOnMatch": "NO_UPDATE",
                "defaultPermissionStatus": "OPTOUT", "optinValue": "I", "optoutValue": "O", "htmlValue": "H", "textValue": "T",
            },
        });
        // The lookup shows whether the merge took effect, and can find `ids` either way.
        let describe_effect = || json!({ "would": "merge a control profile", "list": list });
        let merged = run.perform_effect(describe_effect, self.exchange(&token, post(merge))).await;
        let mut has_control = true;
        for ids in ids.chunks(IDS_PER_LOOKUP) {
            let requested: Vec<&str> = ids.iter().map(String::as_str).chain([control_id]).collect();
            let query = json!({ "queryAttribute": "c", "fieldList": [CUSTOMER_ID], "ids": requested });
            let reply = self.exchange(&token, post(query).query(&[("action", "get")])).await;
            let reply = reply.map_err(|failure| {
                if matches!(merged, Some(Err(LookupFailure::Unsupported))) {
                    LookupFailure::Unsupported
                } else {
                    failure
                }
            })?;
            let records = reply["recordData"]["records"].as_array().map_or(&[][..], Vec::as_slice);
            let is_control =
                |record: &Value| record.as_array().is_some_and(|values| values.iter().any(|value| value == control_id));
            // Any other record counts as a match, however Responsys spells its id.
            if !records.iter().all(is_control) {
                return Ok(true);
            }
            has_control &= !records.is_empty();
        }
        if has_control {
            Ok(false)
        } else {
            Err(LookupFailure::Inconclusive("the control profile is not visible yet".into()))
        }
    }

    pub(super) async fn exchange(&self, token: &Token, request: RequestBuilder) -> Result<Value, LookupFailure> {
        let request = request.header(AUTHORIZATION, &token.header).header(ACCEPT, "application/json");
        let response =
            http_client::exchange(request).await.map_err(|error| LookupFailure::Inconclusive(describe(&error)))?;
        match (response.status, Problem::of(&response).code.as_str()) {
            (StatusCode::OK, "") => serde_json::from_slice(&response.body)
                .map_err(|_| LookupFailure::Inconclusive("it answered with something other than JSON".into())),
            (_, "INSUFFICIENT_ACCESS" | "API_DISABLED_FOR_USER" | "LIST_NOT_FOUND" | "CAMPAIGN_NOT_FOUND") => {
                Err(LookupFailure::Unsupported)
            }
            (status, code) => Err(LookupFailure::Inconclusive(format!("it answered {status} {code}"))),
        }
    }
}
