//! NMS's XML, and the hub's source JSON, as notices.

use std::collections::HashMap;

use jiff::Timestamp;
use tieline_shared::customer::{Notice, Order, UNPLANNED_OUTAGE, format_address_key};
use tieline_shared::formats::Malformed;
use tieline_shared::formats::document::{self, find_parents};
use tieline_shared::formats::xml::Element;
use tieline_shared::runtime::settings::{Lookup, SettingsReader};

const USUAL_PROPERTIES: &str = "OUTAGETIME,CUSTOMERSOUT,CAUSE,ESTRESTTIME,CREWETA,COMPLETIONTIME";

/// One message's accounts must fit one ledger item.
const MAX_ACCOUNTS: usize = 5000;
/// Every account gets a copy of the message's data.
const MAX_COPIED_BYTES: usize = 16 << 20;

/// How messages are read at this site.
pub struct MessageParser {
    properties: Vec<String>,
    trouble_codes: Lookup<String>,
    trouble_code_fields: Vec<String>,
    event_field: String,
}

/// What could be read of a message.
#[derive(Default)]
pub struct Read {
    /// One notice for each account.
    pub notices: Vec<Notice>,
    /// What is wrong with the message, or with some of its customers.
    pub error: Option<Malformed>,
}

impl Read {
    /// The notices, unless anything is wrong.
    pub fn whole(self) -> Result<Vec<Notice>, Malformed> {
        self.error.map_or(Ok(self.notices), Err)
    }

    fn add(&mut self, notice: Notice) {
        match notice.checked() {
            Ok(notice) => self.notices.push(notice),
            Err(error) => self.error = Some(error),
        }
    }
}

impl MessageParser {
    /// Reads the property list and the trouble-code lookup.
    pub fn read(settings_reader: &SettingsReader, trouble_code_fields: Option<Vec<String>>) -> Self {
        let list =
            settings_reader.property("nms.datafield.propertylist", "a list of names", |list| Some(list.to_owned()));
        let names = list.as_deref().unwrap_or(USUAL_PROPERTIES).split([',', ';']).map(str::trim);
        Self {
            properties: names.filter(|name| !name.is_empty()).map(Into::into).collect(),
            trouble_codes: settings_reader.lookup(
                "NMS_STREAM_TROUBLE_CODE",
                ["TroubleCode", "Description"],
                "text",
                |text| Some(text.into()),
            ),
            trouble_code_fields: trouble_code_fields.unwrap_or_else(|| vec!["CAUSE".into()]),
            event_field: settings_reader.section("nms.event_field").unwrap_or_else(|| "EVENT_IDX".into()),
        }
    }

    /// Reads a message. `violation_id` wins over any id in it.
    pub fn message(&self, text: &str, violation_id: Option<&str>, created: Timestamp) -> Read {
        let mut read = Read::default();
        let result = document::parse(text).and_then(|document| match find_parents(&document, "DATAAREA")[..] {
            [] => hub_messages(&document, &self.event_field, violation_id, created, &mut read),
            [root] if root.all("DATAAREA").count() == 1 => self.outage(root, violation_id, created, &mut read),
            _ => Err(Malformed::new("a message may hold only one DATAAREA")),
        });
        Read { error: result.err().or(read.error), ..read }
    }

    fn outage(
        &self,
        root: &Element,
        violation_id: Option<&str>,
        created: Timestamp,
        read: &mut Read,
    ) -> Result<(), Malformed> {
        let violation_id =
            violation_id.ok_or(Malformed::new("XML needs its violation id: add ?violationId=... to the URL"))?;
        let area = root.child("DATAAREA").unwrap_or(root);
        if area.text_of("PARAMTRIGGERCODE").is_empty() {
            return Err(Malformed::new("DATAAREA/PARAMTRIGGERCODE is missing"));
        }
        let stream = if root.name.is_empty() { UNPLANNED_OUTAGE.into() } else { root.name.to_uppercase() };
        let common = Notice {
            notification_type: area.text_of("PARAMTRIGGERCODE").to_owned(),
            message_id: violation_id.to_owned(),
            origin: "NMS".into(),
            data: self.data(area),
            created,
            order: order(stream, violation_id),
            event: [area.child("POST_SRSOUTPUT"), Some(area)]
                .into_iter()
                .flatten()
                .find_map(|parent| parent.child(&self.event_field))
                .map_or_else(String::new, |event| event.text.clone()),
            ..Notice::default()
        };
        let accounts = addresses_by_account(area);
        if accounts.is_empty() {
            return Err(Malformed::new("AFFECTEDCUSTOMERLIST names no customer"));
        }
        if accounts.len() > MAX_ACCOUNTS || accounts.len() * common.data_bytes() > MAX_COPIED_BYTES {
            return Err(too_many_accounts());
        }
        for (account, addresses) in accounts {
            let addresses = addresses
                .into_iter()
                .enumerate()
                .map(|(index, address)| (format_address_key(index), address.to_owned()));
            let mut notice = Notice { account_id: account.to_owned(), ..common.clone() };
            notice.data.splice(..0, addresses);
            read.add(notice);
        }
        Ok(())
    }

    fn data(&self, area: &Element) -> Vec<(String, String)> {
        let listed = area
            .child("POST_SRSOUTPUT")
            .into_iter()
            .flat_map(|output| self.properties.iter().filter_map(|name| Some((name, output.child(name)?))));
        let picked = area.all("PICKLIST").flat_map(|list| &list.children).map(|choice| (&choice.name, choice));
        let pair = |(name, element): (&String, &Element)| {
            let is_code = self.trouble_code_fields.iter().any(|field| field.eq_ignore_ascii_case(name));
            let described = self.trouble_codes.get(&element.text).filter(|text| is_code && !text.is_empty());
            (name.clone(), described.unwrap_or(&element.text).clone())
        };
        listed.chain(picked).map(pair).collect()
    }
}

fn too_many_accounts() -> Malformed {
    let megabytes = MAX_COPIED_BYTES >> 20;
    Malformed::new(format!(
        "one message may name at most {MAX_ACCOUNTS} accounts, with {megabytes} MiB of data among them"
    ))
}

fn order(stream: String, violation_id: &str) -> Option<Order> {
    violation_id.parse().ok().map(|sequence| Order { stream, sequence })
}

fn addresses_by_account(area: &Element) -> Vec<(&str, Vec<&str>)> {
    let (mut accounts, mut indexes) = (Vec::<(&str, Vec<&str>)>::new(), HashMap::new());
    for customer in area.all("AFFECTEDCUSTOMERLIST").flat_map(|list| list.all("AFFECTEDCUSTOMER")) {
        let account = customer.text_of("CUSTOMERACCOUNT");
        let index = *indexes.entry(account).or_insert_with(|| {
            accounts.push((account, Vec::new()));
            accounts.len() - 1
        });
        let addresses = customer.all("CUSTOMERADDRESS").map(|address| address.text.as_str());
        accounts[index].1.extend(addresses.filter(|address| !address.is_empty()));
    }
    for (_, addresses) in &mut accounts {
        let mut seen = std::collections::HashSet::new();
        addresses.retain(|address| seen.insert(*address));
    }
    accounts
}

/// An empty value may be left out, but one under another name, or with parts of its own, would be read as empty.
fn is_pair(pair: &Element) -> bool {
    let is_plain = match pair.all("value").collect::<Vec<_>>()[..] {
        [] => pair.children.len() == 1,
        [value] => value.children.is_empty(),
        _ => false,
    };
    is_plain && !pair.text_of("key").is_empty()
}

/// One source message, or a list of them.
fn hub_messages(
    document: &Element,
    event_field: &str,
    violation_id: Option<&str>,
    created: Timestamp,
    read: &mut Read,
) -> Result<(), Malformed> {
    let is_message =
        |element: &Element| ["accountId", "notificationType"].iter().any(|name| element.child(name).is_some());
    let messages = if is_message(document) { std::slice::from_ref(document) } else { &document.children[..] };
    if !messages.iter().any(is_message) {
        return Err(Malformed::new("it is neither NMS's XML, with a DATAAREA, nor source JSON, with an accountId"));
    }
    if messages.len() > MAX_ACCOUNTS {
        return Err(too_many_accounts());
    }
    for message in messages {
        let message_id = violation_id.unwrap_or(message.text_of("messageId"));
        let pairs = message.all("data").filter(|pair| !pair.children.is_empty() || !pair.text.is_empty());
        if !pairs.clone().all(is_pair) {
            return Err(Malformed::new("each entry of `data` needs a `key` and one plain `value`"));
        }
        let is_outage =
            message.text_of("notificationType").get(..3).is_some_and(|start| start.eq_ignore_ascii_case("OUT"));
        let event = pairs.clone().find(|pair| pair.text_of("key").eq_ignore_ascii_case(event_field));
        read.add(Notice {
            event: event.map_or("", |pair| pair.text_of("value")).to_owned(),
            account_id: message.text_of("accountId").to_owned(),
            notification_type: message.text_of("notificationType").to_owned(),
            message_id: message_id.to_owned(),
            origin: Some(message.text_of("origin")).filter(|origin| !origin.is_empty()).unwrap_or("NMS").to_uppercase(),
            notification_template: message.text_of("notificationTemplate").to_owned(),
            data: pairs.map(|pair| (pair.text_of("key").to_owned(), pair.text_of("value").to_owned())).collect(),
            created,
            order: order(if is_outage { UNPLANNED_OUTAGE } else { "JSON" }.into(), message_id),
            ..Notice::default()
        });
    }
    Ok(())
}
