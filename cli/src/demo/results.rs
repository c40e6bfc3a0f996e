//! The inbound flows: an unsubscribe and a STOP that prevent queued notices, and results that become contacts in CCB.

use std::path::Path;

use anyhow::{Context, Result};
use tieline_sandbox::ccb::{Account, Contact};
use tieline_sandbox::nms::Outage;
use tieline_sandbox::responsys::{CedExport, Channel, Event, EventType, UnsubscribeExport, UnsubscribeRow};
use tieline_shared::customer::ced;
use tieline_shared::ledger::{Outcome, totals};
use tieline_shared::platform::Overwrite;
use tieline_shared::runtime::pause;

use super::environment::RESPONSYS_ACCOUNT;
use super::{Comparison, DemoEnvironment, print_progress, run_until_idle};
use crate::output::count;
use crate::site::Site;

const MAIL_ACCOUNT: &str = "0000000417";
const TEXT_ACCOUNT: &str = "0000000418";
const STOPPED_NUMBER: &str = "19075550147";
const NOTIFICATION_TYPE: &str = "OUT-START";

pub async fn run_scenario(site: &Site, environment: &DemoEnvironment) -> Result<Vec<Comparison>> {
    let DemoEnvironment { nms, ccb, responsys, .. } = environment;
    let (platform, sender, export_directory) = (&site.platform, responsys_send::SPEC.name, tempfile::tempdir()?);

    print_progress("One customer unsubscribes and another texts STOP, while notices to both are queued.");
    let contact = Contact::email("no.more@example.com", "Outage_Email");
    ccb.set_account(MAIL_ACCOUNT, Account::new(vec![contact.clone()]));
    let phone = Contact::sms("(907) 555-0147", "Outage_SMS");
    ccb.set_account(TEXT_ACCOUNT, Account::new(vec![phone.clone()]));
    let campaigns = responsys.calls().into_iter().map(|call| call.campaign);
    responsys.set_campaigns(campaigns.chain([contact.template.clone(), phone.template]).collect::<Vec<_>>());
    pause::pause(platform, sender).await?;
    nms.insert(Outage::new(NOTIFICATION_TYPE).customer(MAIL_ACCOUNT, "9 Larch Walk"))?;
    nms.insert(Outage::new(NOTIFICATION_TYPE).customer(TEXT_ACCOUNT, "11 Larch Walk"))?;
    run_until_idle(site, "linking", 4).await?;
    let export = export_directory.path().join(UnsubscribeExport::name(platform.clock.now()));
    let row = UnsubscribeRow::new(1, MAIL_ACCOUNT, &contact, NOTIFICATION_TYPE, platform.clock.now());
    std::fs::write(&export, UnsubscribeExport::encoded().text([row])?)?;
    deliver(site, unsubscribe::INBOX, &export).await?;
    let stop = Event::new("", 1, STOPPED_NUMBER, platform.clock.now());
    deliver_export(site, EventType::SmsOptOut, vec![stop]).await?;
    run_until_idle(site, "unsubscribing", 2).await?;
    pause::resume(platform, sender).await?;

    let accepted = responsys.counts().messages;
    print_progress(&format!(
        "Responsys exports its {} sends, which also settles those whose reply was lost.",
        count(accepted)
    ));
    for (kind, channel) in [(EventType::Sent, Channel::Email), (EventType::SmsSent, Channel::Sms)] {
        deliver_export(site, kind, responsys.events(channel)).await?;
    }
    run_until_idle(site, "recording contacts", accepted).await?;

    let counts = totals::read(platform).await?;
    let (sends, contacts) = (counts.of(sender), ccb.contacts());
    let count_skipped =
        |reason: &'static str| sends.outcomes.get(&Outcome::Skipped(reason.into())).copied().unwrap_or(0);
    let messages = responsys.messages();
    let is_unreached = |address: &str| u8::from(messages.iter().all(|message| message.address != address));
    let is_unsubscribed = !ccb.is_subscribed(MAIL_ACCOUNT, &contact, NOTIFICATION_TYPE);
    Ok(vec![
        Comparison::new("Messages that Responsys accepted", sends.done(), responsys.counts().messages),
        Comparison::new("Messages sent twice (none may be)", 0, responsys.counts().duplicates),
        Comparison::new("Contacts in CCB", sends.done(), contacts.len()),
        Comparison::new(
            "Contacts with the status SENT",
            sends.done(),
            contacts.iter().filter(|contact| contact.status == "C1ST").count(),
        ),
        Comparison::new("Unsubscribes in CCB", counts.of(unsubscribe::SPEC.name).done(), u8::from(is_unsubscribed)),
        Comparison::new("Queued mails that were stopped", count_skipped("opted-out"), is_unreached(&contact.value)),
        Comparison::new(
            "Queued texts that a STOP prevented",
            count_skipped("suppressed"),
            is_unreached(STOPPED_NUMBER),
        ),
    ])
}

async fn deliver_export(site: &Site, kind: EventType, events: Vec<Event>) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let files =
        CedExport::new(kind, RESPONSYS_ACCOUNT, site.platform.clock.now()).write_pair(directory.path(), events)?;
    deliver(site, ced::INBOX, &files.count).await?;
    deliver(site, ced::INBOX, &files.zip).await
}

/// Uploads `file` to `inbox`, as `sftp-bridge` does.
async fn deliver(site: &Site, inbox: &str, file: &Path) -> Result<()> {
    let name = file.file_name().context("an export has no name")?.to_string_lossy();
    site.platform.files.upload(&format!("{inbox}{name}"), file, Overwrite::Never).await?;
    Ok(())
}
