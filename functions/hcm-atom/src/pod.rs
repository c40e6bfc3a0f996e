//! Requests to HCM. Every address is built from the settings: no link in a reply is ever followed.

use reqwest::header::ACCEPT;
use reqwest::{Response, StatusCode, Url};
use serde::Deserialize;
use serde_json::value::RawValue;
use tieline_shared::hr::change::Change;
use tieline_shared::hr::hcm::HcmSettings;
use tieline_shared::io::authenticator::Authenticator;
use tieline_shared::io::http_client::{self, HttpClient, HttpResponse};
use tieline_shared::runtime::settings::{SettingsReader, WebUrl};
use tieline_shared::runtime::{Result, Run, RunError};

use crate::entry::Entry;
use crate::page;
use crate::position::Window;
use crate::settings::{Feed, Resource};

pub const SYSTEM: &str = "HCM";

pub struct HcmClient {
    url: WebUrl,
    http_client: HttpClient,
    authenticator: Authenticator,
}

#[derive(Deserialize)]
struct Collection {
    items: Vec<Box<RawValue>>,
}

impl HcmClient {
    pub fn new(settings_reader: &SettingsReader, settings: HcmSettings) -> Option<Self> {
        Some(Self {
            url: settings.url.clone(),
            http_client: settings.http_client(settings_reader),
            authenticator: settings.authenticator(settings_reader)?,
        })
    }

    /// Returns one page of the entries in `window`, requested in ascending order. Returns `None` if the page exceeds
    /// the limit of a response, and `size` can be reduced.
    pub async fn get_page(
        &self,
        run: &Run,
        feed: &Feed,
        window: &Window,
        size: u16,
        is_archive: bool,
    ) -> Result<Option<Vec<Entry>>> {
        let (field, Window { after, page, .. }) = (feed.future_dated.field(), window);
        let mut url = self.url.join(["hcmRestApi", "atomservlet"].into_iter().chain(feed.path.split('/')));
        let archive = if is_archive { "&archive=yes" } else { "" };
        url.set_query(Some(&format!(
            "{field}-min={after:.3}&orderBy={field}:asc&page-size={size}&page={page}{archive}"
        )));
        let response = http_client::read_prefix(self.send(run, url, "application/atom+xml").await?).await;
        let (response, is_complete) = response.map_err(|error| RunError::unavailable(SYSTEM, error))?;
        let body = require_success(response)?.body;
        let entries = match (is_complete, size) {
            (true, _) => page::read_page(&body),
            (false, 1) => page::read_truncated_page(&body).map(|entry| vec![entry]),
            (false, _) => return Ok(None),
        };
        let entries = entries.map_err(|error| RunError::unavailable(SYSTEM, error))?;
        Ok(Some(entries.into_iter().map(|entry| Entry { path: feed.path.clone(), ..entry }).collect()))
    }

    /// Adds the business object, if the feed wants it and HCM still has it.
    pub async fn with_snapshot(&self, run: &Run, feed: &Feed, mut change: Change) -> Result<Change> {
        let person = change.keys.get("PersonId").filter(|id| id.bytes().all(|byte| byte.is_ascii_digit()));
        let (Some(resource), Some(person)) = (feed.business_object, person) else { return Ok(change) };
        let resource = if resource == Resource::Emps { "emps" } else { "workers" };
        let mut url = self.url.join(["hcmRestApi", "resources", "11.13.18.05", resource]);
        url.query_pairs_mut()
            .append_pair("q", &format!("PersonId={person}"))
            .append_pair("onlyData", "true")
            // A future hire is found only as of their first day.
            .extend_pairs(change.effective_date.filter(|_| change.future).map(|day| ("effectiveDate", day.to_string())))
            .extend_pairs(feed.expand.as_ref().map(|children| ("expand", children)));
        let response = http_client::read(self.send(run, url, "application/json").await?).await;
        let response = response.map_err(|error| RunError::unavailable(SYSTEM, error))?;
        if response.status != StatusCode::NOT_FOUND {
            // JSON has line breaks only between values, and a change must fit on one line.
            let body = String::from_utf8_lossy(&require_success(response)?.body).replace(['\r', '\n'], "");
            let found: Collection = serde_json::from_str(&body)
                .map_err(|_| RunError::unavailable(SYSTEM, format!("its answer is not a list of {resource}")))?;
            change.snapshot = found.items.into_iter().next();
        }
        Ok(change)
    }

    async fn send(&self, run: &Run, url: Url, accept: &str) -> Result<Response> {
        let client = &self.http_client.get_client(run).await?;
        self.authenticator.send(run, client, || client.get(url.clone()).header(ACCEPT, accept)).await
    }
}

fn require_success(response: HttpResponse) -> Result<HttpResponse> {
    match response.status {
        StatusCode::OK => Ok(response),
        status => Err(RunError::unavailable(SYSTEM, format!("it answered {status}"))),
    }
}
