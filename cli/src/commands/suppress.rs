//! Edits and lists the do-not-contact list.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use tieline_shared::customer::consent::{self, Cause, ConsentChange, ConsentEvent, ConsentRecord};
use tieline_shared::customer::{Channel, ContactKey, Policy, mask_contact};
use tieline_shared::platform::Platform;
use tieline_shared::runtime::Family;
use tieline_shared::runtime::settings::SettingsReader;

use crate::output::{Output, table, time};
use crate::site::{Access, Site};
use crate::trace::describe_cause;

const MAX_REASON_CHARS: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send nothing more to these contacts, for any account or type
    Add {
        /// Phone numbers or email addresses
        #[arg(required = true)]
        contacts: Vec<String>,
        /// Why, such as a ticket number
        #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
        reason: Option<String>,
    },
    /// Lift what `suppress add` did
    Remove {
        /// Phone numbers or email addresses
        #[arg(required = true)]
        contacts: Vec<String>,
        /// Also lift the customer's own STOP, opt-outs and complaints
        #[arg(long)]
        include_opt_outs: bool,
        /// Why, such as where the customer's consent is recorded
        #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
        reason: Option<String>,
    },
    /// List the suppressions in force
    List {
        /// Only those of this phone number or email address
        contact: Option<String>,
    },
}

fn parse_reason(text: &str) -> Result<String, String> {
    let is_valid = text.chars().count() <= MAX_REASON_CHARS;
    is_valid.then(|| text.to_owned()).ok_or_else(|| format!("the maximum is {MAX_REASON_CHARS} characters"))
}

impl Command {
    pub fn access(&self) -> Access {
        if matches!(self, Self::List { .. }) { Access::Look } else { Access::Work }
    }

    /// Returns the arguments that are contact details.
    pub fn get_contacts(&self) -> &[String] {
        match self {
            Self::Add { contacts, .. } | Self::Remove { contacts, .. } => contacts,
            Self::List { contact } => contact.as_slice(),
        }
    }
}

#[derive(Serialize)]
struct SuppressionView<'a> {
    contact: &'a str,
    cause: Cause,
    #[serde(rename = "type")]
    notification_type: Option<&'a str>,
    since: Timestamp,
    reason: Option<&'a str>,
}

/// Runs `command`, and prints the suppressions that are then in force for its contacts. `remove` fails if any remain.
pub async fn run_command(site: &Site, command: Command, out: Output) -> Result<bool> {
    let tables = site.tables();
    let platform = *tables.get(&Family::Customer).context("the stack has no customer flows")?;
    let policy = Policy::read(&SettingsReader::new(&site.config));
    let parse_contact = |contact: &String| {
        policy.parse_contact_point(Channel::infer(contact), contact).with_context(|| {
            format!("{} is not a phone number with its area code, or an email address", mask_contact(contact))
        })
    };
    let contacts = command.get_contacts().iter().map(parse_contact).collect::<Result<Vec<_>>>()?;
    let records = match &command {
        Command::Add { reason, .. } => store_events(platform, &contacts, &[Cause::Operator], reason).await?,
        Command::Remove { include_opt_outs: false, reason, .. } => {
            store_events(platform, &contacts, &[Cause::Removal], reason).await?
        }
        Command::Remove { reason, .. } => {
            store_events(platform, &contacts, &[Cause::Removal, Cause::OptOutRemoval], reason).await?
        }
        Command::List { .. } => match (ContactKey::read_verified(platform).await?, contacts.first()) {
            (None, _) => Vec::new(),
            (Some(key), Some(contact)) => vec![ConsentRecord::read(&*platform.state, &key.hash(contact)).await?],
            (Some(_), None) => ConsentRecord::read_all(&*platform.state).await?,
        },
    };
    let mut views: Vec<SuppressionView> = records.iter().flat_map(list_views).collect();
    views.sort_by_key(|view| view.since);
    let is_removal_incomplete = matches!(command, Command::Remove { .. }) && !views.is_empty();
    out.print(&views, || {
        let rows = views.iter().map(|view| {
            let since = time(view.since, &site.global_settings.time_zone);
            let types = view.notification_type.unwrap_or("all").into();
            vec![view.contact.into(), types, since, describe_cause(view.cause).into(), view.reason.unwrap_or("").into()]
        });
        let table = table(&["CONTACT", "TYPES", "SINCE", "SUPPRESSED BY", "REASON"], rows);
        match (views.is_empty(), is_removal_incomplete) {
            (true, _) => "No suppression is in force.".into(),
            (_, true) => {
                format!("{table}\nThese are the customer's own. If they have consented again, add --include-opt-outs.")
            }
            _ => table,
        }
    })?;
    Ok(!is_removal_incomplete)
}

fn list_views(record: &ConsentRecord) -> impl Iterator<Item = SuppressionView<'_>> {
    record.list_suppressions().map(|event| SuppressionView {
        contact: &record.masked,
        cause: event.cause,
        notification_type: event.notification_type.as_deref(),
        since: event.at,
        reason: event.reason.as_deref(),
    })
}

/// Stores an event of each of `causes` for each of the normalised `contacts`, and returns their records.
async fn store_events(
    platform: &Platform,
    contacts: &[String],
    causes: &[Cause],
    reason: &Option<String>,
) -> Result<Vec<ConsentRecord>> {
    let (key, now, mut changes) = (ContactKey::load(platform).await?, platform.clock.now(), Vec::new());
    for contact in contacts {
        changes.extend(causes.iter().map(|&cause| ConsentChange {
            point: key.hash(contact),
            masked: mask_contact(contact),
            event: ConsentEvent { cause, at: now, recorded_at: now, notification_type: None, reason: reason.clone() },
        }));
    }
    Ok(consent::store_changes(&*platform.state, &Vec::from_iter(&changes)).await?.into_values().collect())
}
