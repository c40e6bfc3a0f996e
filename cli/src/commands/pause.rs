use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tieline_shared::customer::send_controls::{self, Cancellation, SeenTypes};
use tieline_shared::customer::{Delivery, LINK, Notice, SEND_BULK, SEND_URGENT};
use tieline_shared::platform::Platform;
use tieline_shared::runtime::queue::peek;
use tieline_shared::runtime::settings::SettingsReader;
use tieline_shared::runtime::{Spec, pause};

use super::parked::prompt_for_count;
use crate::output::{Output, counted};
use crate::site::Site;
use crate::value_parsers::{When, function};

/// Limits the memory for counting to about 100 MB.
const MAX_PEEKED_MESSAGES: usize = 1000;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Arguments {
    /// A function
    #[arg(value_parser = function())]
    function: Option<&'static Spec>,
    /// The sending of one notification type
    #[arg(long = "type", value_name = "TYPE")]
    notification_type: Option<String>,
    /// The sending to one Responsys instance
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("filter").required(true).multiple(true)))]
pub struct CancelArguments {
    /// Only this notification type; otherwise every notice from NMS
    #[arg(long = "type", value_name = "TYPE", group = "filter")]
    notification_type: Option<String>,
    /// Only these violation ids, such as 5120 or 5100,5120-5300
    #[arg(long, value_name = "IDS", value_parser = parse_id_range, value_delimiter = ',', group = "filter")]
    messages: Vec<(u64, u64)>,
    /// Only notices written since then: a time, or an age such as 45m
    #[arg(long, group = "filter")]
    since: Option<When>,
    /// The most notices that you expect to cancel; without it, a terminal asks
    #[arg(long, value_name = "COUNT")]
    confirm: Option<usize>,
}

fn parse_id_range(text: &str) -> Result<(u64, u64)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.trim().parse()?, last.trim().parse()?);
    ensure!(first <= last, "the first id is greater than the last");
    Ok((first, last))
}

async fn warn_about_unseen_type(platform: &Platform, name: &str) -> Result<()> {
    let seen_types = SeenTypes::list(platform).await?;
    if !seen_types.contains(&name.trim().to_uppercase()) {
        let list = if seen_types.is_empty() { "none".into() } else { seen_types.join(", ") };
        eprintln!("warning: no notice of type {name} has been routed; the types seen are: {list}");
    }
    Ok(())
}

impl Arguments {
    /// Returns the pause subject, its display name, and the platforms that store the pause.
    fn get_subject<'a>(&self, site: &'a Site) -> Result<(String, String, Vec<&'a Platform>)> {
        let platforms = site
            .get_deployed_functions(self.function.unwrap_or(&responsys_send::SPEC))?
            .into_iter()
            .map(|deployed| &deployed.platform)
            .collect();
        Ok(match (&self.notification_type, &self.instance) {
            (Some(name), _) => (send_controls::of_type(name), format!("type {name}"), platforms),
            (_, Some(name)) => (send_controls::of_instance(name), format!("instance {name}"), platforms),
            _ => self.function.map(|spec| (spec.name.into(), spec.name.into(), platforms)).unwrap_or_default(),
        })
    }
}

pub async fn pause(site: &Site, arguments: &Arguments, out: Output) -> Result<bool> {
    if let Some(name) = &arguments.instance {
        let instances: std::collections::BTreeMap<String, serde::de::IgnoredAny> =
            SettingsReader::new(&site.config).section("responsys").unwrap_or_default();
        ensure!(
            instances.keys().any(|known| known.eq_ignore_ascii_case(name)),
            "the settings have no [responsys.{name}]"
        );
    }
    let (subject, name, platforms) = arguments.get_subject(site)?;
    if let Some(name) = &arguments.notification_type {
        warn_about_unseen_type(platforms[0], name).await?;
    }
    for platform in platforms {
        pause::pause(platform, &subject).await?;
    }
    out.print(&json!({ "paused": name }), || format!("{name} is paused. Its work waits."))?;
    Ok(true)
}

pub async fn resume(site: &Site, arguments: &Arguments, out: Output) -> Result<bool> {
    let ((subject, name, platforms), mut was_paused, mut is_login_granted) =
        (arguments.get_subject(site)?, false, false);
    for platform in platforms {
        was_paused |= pause::read_all(platform).await?.contains_key(&subject);
        is_login_granted |= pause::resume(platform, &subject).await?;
    }
    out.print(&json!({ "resumed": name }), || {
        let login = if is_login_granted { " It will retry its refused login once." } else { "" };
        format!("{name} {}.{login}", if was_paused { "is working again" } else { "was not paused" })
    })?;
    Ok(true)
}

/// Returns the number of waiting notices that `cancellations` cover, and the number of queue messages not examined.
async fn count_matches(site: &Site, platform: &Platform, cancellations: &[Cancellation]) -> Result<(usize, u64)> {
    // On SQS each read would bring a message closer to its dead-letter queue.
    let max_messages = if site.stack.is_some() { 0 } else { MAX_PEEKED_MESSAGES };
    let mut keys = BTreeSet::new();
    let mut visit = |notice: Notice| {
        keys.extend(cancellations.iter().any(|cancellation| cancellation.covers(&notice)).then(|| notice.key()));
    };
    let mut unread_count = peek::visit_records(platform, LINK, max_messages, &mut visit).await?;
    for queue in [SEND_URGENT, SEND_BULK] {
        unread_count +=
            peek::visit_records(platform, queue, max_messages, |delivery: Delivery| visit(delivery.notice)).await?;
    }
    Ok((keys.len(), unread_count))
}

pub async fn cancel(site: &Site, arguments: CancelArguments, out: Output) -> Result<bool> {
    let CancelArguments { notification_type, messages: ranges, since, confirm } = arguments;
    let platform = &site.get_deployed_functions(&responsys_send::SPEC)?[0].platform;
    if let Some(name) = &notification_type {
        warn_about_unseen_type(platform, name).await?;
    }
    let (from, until) = (since.map_or(Ok(Timestamp::UNIX_EPOCH), |since| since.at(site))?, platform.clock.now());
    let filter = Cancellation { notification_type, messages: ranges.first().copied(), from, until };
    // One item for each range, which is the stored format of every release.
    let other_ranges = ranges.iter().skip(1).map(|&range| Cancellation { messages: Some(range), ..filter.clone() });
    let cancellations: Vec<_> = other_ranges.chain([filter.clone()]).collect();
    let (match_count, unread_count) = count_matches(site, platform, &cancellations).await?;
    let mut matches = counted(match_count, "notice");
    if unread_count > 0 {
        matches += &format!(", and any in {} that cannot be examined", counted(unread_count, "queue message"));
    }
    match confirm {
        // The count falls while notices are being sent, so `--confirm` is an upper limit.
        Some(limit) => {
            ensure!(match_count <= limit, "this would cancel {matches}, more than {limit}; nothing was done")
        }
        None => prompt_for_count(&format!("cancel {matches}"), match_count)?,
    }
    for cancellation in &cancellations {
        cancellation.store(platform, until + site.global_settings.history).await?;
    }
    let mut report = json!(filter);
    (report["ranges"], report["matched"], report["unexamined"]) =
        (json!(ranges), json!(match_count), json!(unread_count));
    out.print(&report, || format!("Cancelled {matches}. Later notices go as usual."))?;
    Ok(true)
}
