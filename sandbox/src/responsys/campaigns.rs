//! The campaigns of an account, and the endpoints that return their properties.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axum::{
    extract::{Path, State},
    http::HeaderMap,
    response::Response,
};
use serde_json::{Value, json};

use super::{DEFAULT_LIST, Endpoint, ErrorResponse, Service};
use crate::fingerprint::fingerprint;

const FOLDER_NAME: &str = "Notifications";

#[derive(Default)]
pub(super) struct Campaigns {
    /// `None` when every campaign exists.
    pub names: Option<HashSet<String>>,
    /// The list of each campaign that does not use [`DEFAULT_LIST`].
    pub lists: HashMap<String, String>,
    /// The campaigns whose purpose is not transactional.
    pub promotional: HashSet<String>,
}

impl Campaigns {
    /// Returns the name of the campaign's profile list, or `CAMPAIGN_NOT_FOUND`.
    pub fn get_list(&self, campaign: &str) -> Result<&str, ErrorResponse> {
        let is_unknown = self.names.as_ref().is_some_and(|names| !names.contains(campaign));
        if is_unknown || campaign.trim().is_empty() || campaign.contains('/') {
            return Err(ErrorResponse::new(404, "CAMPAIGN_NOT_FOUND", format!("No campaign is named {campaign:?}")));
        }
        Ok(self.lists.get(campaign).map_or(DEFAULT_LIST, String::as_str))
    }
}

pub(super) async fn get_email_campaign(
    State(service): State<Arc<Service>>,
    Path(campaign): Path<String>,
    headers: HeaderMap,
) -> Response {
    serve_campaign(&service, &campaign, &headers, |id, list, purpose| {
        json!({
            "id": id, "name": campaign, "folderName": FOLDER_NAME, "type": "EMAIL", "purpose": purpose.to_uppercase(),
            "listName": list,
        })
    })
}

pub(super) async fn get_sms_campaign(
    State(service): State<Arc<Service>>,
    Path(campaign): Path<String>,
    headers: HeaderMap,
) -> Response {
    // The profile list is not the first data source, and its alias differs from its name.
    serve_campaign(&service, &campaign, &headers, |id, list, purpose| {
        json!({
            "generalInfo":
                {"id": id, "folderName": FOLDER_NAME, "purpose": purpose, "template": "DirectAPINotification"},
            "dataSources": [
                {"folder": FOLDER_NAME, "type": "PROFILE_EXTENSION", "alias": "premises", "name": "Premises"},
                {"folder": FOLDER_NAME, "type": "PROFILE_LIST", "alias": "recipients", "name": list},
            ],
        })
    })
}

fn serve_campaign(
    service: &Service,
    campaign: &str,
    headers: &HeaderMap,
    build_body: impl FnOnce(u64, &str, &str) -> Value,
) -> Response {
    service.serve_read(Endpoint::Campaign, headers, |account, _| {
        let purpose = if account.campaigns.promotional.contains(campaign) { "Promotional" } else { "Transactional" };
        Ok(build_body(fingerprint(campaign) % 100_000_000, account.campaigns.get_list(campaign)?, purpose))
    })
}
