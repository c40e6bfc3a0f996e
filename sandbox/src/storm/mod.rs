//! A seeded storm of any size: outage notices, their customers' preferences, and bills. Every value is invented.

mod accounts;

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    Ccb, Responsys,
    ccb::{Account, AccountGenerator, Contact, OutboundMessage},
    nms::{Outage, Row},
};

/// Area codes 200 to 999, each with the 10,000 numbers of the 555 exchange.
const MAX_CUSTOMERS: u64 = 8_000_000;
const HOUR: i64 = 3600;

const RESTORED: &str = "OUT-RESTORED";
/// Notification types, and the word for each in a template's name.
const STAGES: [(&str, &str); 3] = [("OUT-START", "Start"), ("OUT-UPDATE", "Update"), (RESTORED, "Restored")];
const BILL_READY: &str = "BILL-READY";
const BILL_TEMPLATES: [&str; 2] = ["Bill_Ready_Email", "Bill_Ready_Sms"];

const FIRST_NAMES: [&str; 8] = ["Mira", "Tobias", "Renée", "Kwame", "Lucía", "Hollis", "Søren", "Priya"];
const LAST_NAMES: [&str; 8] = ["Okafor", "Lindqvist", "Muñoz", "O'Dwyer", "Tran", "Böhm", "Whitlock", "Haddad"];
const STREETS: [&str; 5] = ["Alder Way", "Quarry Lane", "Heron Court", "Millrace Road", "Tamarack Street"];
const CAUSES: [&str; 4] = ["Tree on line", "Ice on line", "Broken pole", "Lightning"];

/// A storm. The same settings always give the same records, and every record is for a different customer.
#[derive(Clone, Copy, Debug)]
pub struct Storm {
    now: Timestamp,
    outages: u64,
    bills: u64,
    seed: u64,
    templates: u64,
    defect_interval: u64,
}

/// How a storm's records should end. The last five fields add up to the first two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    /// Rows for NMS.
    pub outages: u64,
    /// Billing messages, none of which has a defect.
    pub bills: u64,
    /// Messages that reach a customer, bills included.
    pub delivered: u64,
    /// Rows whose XML is truncated.
    pub malformed_rows: u64,
    /// Notices for accounts with nobody to notify.
    pub no_preference: u64,
    /// Notices whose email address is not one.
    pub malformed_addresses: u64,
    /// Notices that Responsys fails as undeliverable.
    pub undeliverable: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InputDefect {
    MalformedRow,
    NoPreference,
    MalformedAddress,
    Undeliverable,
}

impl Storm {
    /// This many outage notices over six templates, with no bills and no defects.
    ///
    /// # Panics
    /// Beyond 8 million customers, where the invented phone numbers run out.
    pub fn new(outages: u64, now: Timestamp) -> Self {
        Self { now, outages, bills: 0, seed: 1, templates: 6, defect_interval: 0 }.with_bills(0)
    }

    /// Adds this many billing messages, half email and half SMS.
    ///
    /// # Panics
    /// Beyond 8 million customers in all.
    pub fn with_bills(self, bills: u64) -> Self {
        assert!(self.outages.saturating_add(bills) <= MAX_CUSTOMERS, "a storm has at most {MAX_CUSTOMERS} customers");
        Self { bills, ..self }
    }

    /// Draws other accounts, names and times.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Spreads the outage notices evenly over this many templates (at least one), alternately email and SMS.
    pub fn with_templates(self, templates: u64) -> Self {
        Self { templates: templates.max(1), ..self }
    }

    /// Gives one outage notice in every `notices` a defect, cycling through the four kinds. Zero means none.
    pub fn with_defect_interval(self, notices: u64) -> Self {
        Self { defect_interval: notices, ..self }
    }

    /// The rows for [`Nms::insert_all`](crate::Nms::insert_all).
    pub fn rows(self) -> impl Iterator<Item = Row> {
        (0..self.outages).map(move |index| {
            let mut text = self.build_outage(index).xml();
            if self.get_defect(index) == Some(InputDefect::MalformedRow) {
                text.truncate(text.floor_char_boundary(text.len() / 2));
            }
            text.into()
        })
    }

    /// The billing messages that CCB would send.
    pub fn bills(self) -> impl Iterator<Item = OutboundMessage> {
        (self.outages..self.outages + self.bills).map(move |index| {
            let account_id = self.account_id(index);
            let cents = self.seed_rng(index).u32(1_500..40_000);
            let due = self.now + jiff::SignedDuration::from_hours(21 * 24);
            OutboundMessage::new(&format!("7000{account_id}"), &account_id, BILL_READY)
                .contact(self.build_contact(index, index.is_multiple_of(2), BILL_TEMPLATES[(index % 2) as usize]))
                .parameter("AMOUNT_DUE", format!("{}.{:02}", cents / 100, cents % 100))
                .parameter("DUE_DATE", due.strftime("%Y-%m-%d"))
        })
    }

    /// The account of the outage notice at an index. Those of the bills follow.
    pub fn account_id(self, index: u64) -> String {
        accounts::encode_id(self.seed, index)
    }

    /// The preferences of the outage notices' accounts, for [`Ccb::set_generator`].
    pub fn preferences(self) -> AccountGenerator {
        Arc::new(move |account_id, _| {
            let index = accounts::decode_id(self.seed, account_id).filter(|index| *index < self.outages)?;
            let has_preference = self.get_defect(index) != Some(InputDefect::NoPreference);
            Some(Account::new(has_preference.then(|| self.build_outage_contact(index))))
        })
    }

    /// The addresses for [`Responsys::make_undeliverable`].
    pub fn undeliverable_addresses(self) -> impl Iterator<Item = String> {
        self.find_defect_indexes(InputDefect::Undeliverable).map(move |index| self.build_outage_contact(index).value)
    }

    /// Tells CCB the preferences and Responsys the undeliverable addresses.
    pub fn prepare(self, ccb: &Ccb, responsys: &Responsys) {
        ccb.set_generator(self.preferences());
        self.undeliverable_addresses().for_each(|address| responsys.make_undeliverable(&address));
    }

    /// Every campaign that the storm can use: the outage templates, then the two for bills.
    pub fn campaigns(self) -> impl Iterator<Item = String> {
        (0..self.templates).map(format_template_name).chain(BILL_TEMPLATES.map(String::from))
    }

    /// The exact totals, once [`Self::prepare`] has been called and everything has run.
    pub fn expected(self) -> Expected {
        let count = |defect| self.find_defect_indexes(defect).count() as u64;
        Expected {
            outages: self.outages,
            bills: self.bills,
            delivered: self.outages + self.bills - self.outages.checked_div(self.defect_interval).unwrap_or(0),
            malformed_rows: count(InputDefect::MalformedRow),
            no_preference: count(InputDefect::NoPreference),
            malformed_addresses: count(InputDefect::MalformedAddress),
            undeliverable: count(InputDefect::Undeliverable),
        }
    }

    fn find_defect_indexes(self, defect: InputDefect) -> impl Iterator<Item = u64> {
        (0..self.outages).filter(move |index| self.get_defect(*index) == Some(defect))
    }

    fn get_defect(self, index: u64) -> Option<InputDefect> {
        use InputDefect::{MalformedAddress, MalformedRow, NoPreference, Undeliverable};
        let kinds = [MalformedRow, NoPreference, MalformedAddress, Undeliverable];
        (index + 1).is_multiple_of(self.defect_interval).then(|| kinds[(index / self.defect_interval % 4) as usize])
    }

    fn seed_rng(self, index: u64) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed.rotate_left(32) ^ index)
    }

    fn build_outage(self, index: u64) -> Outage {
        let mut rng = self.seed_rng(index);
        let now = self.now.as_second();
        let (notification_type, _) = get_stage(index % self.templates);
        // NMS writes 0 and -1 for a time that it does not have.
        let completed = if notification_type == RESTORED { now - rng.i64(0..60) } else { -1 };
        let address = format!("{} {}", rng.u32(1..2000), choose_value(&mut rng, &STREETS));
        Outage::new(notification_type)
            .value("OUTAGETIME", now - rng.i64(120..HOUR))
            .value("CUSTOMERSOUT", rng.u32(1..2500))
            .value("CAUSE", choose_value(&mut rng, &CAUSES))
            .value("ESTRESTTIME", now + rng.i64(4 * HOUR..12 * HOUR))
            .value("CREWETA", 0)
            .value("COMPLETIONTIME", completed)
            .picklist("WEATHER", "Ice storm")
            .customer(&self.account_id(index), &address)
    }

    fn build_outage_contact(self, index: u64) -> Contact {
        let template = index % self.templates;
        if self.get_defect(index) == Some(InputDefect::MalformedAddress) {
            // Always an email, since Responsys takes most malformed phone numbers unchecked.
            let contact = self.build_contact(index, true, &format_template_name(template - template % 2));
            return Contact { value: contact.value.replace("@example", "@"), ..contact };
        }
        self.build_contact(index, template.is_multiple_of(2), &format_template_name(template))
    }

    fn build_contact(self, index: u64, by_email: bool, template: &str) -> Contact {
        let contact = if by_email {
            Contact::email(&format!("customer{}@example.com", self.account_id(index)), template)
        } else {
            Contact::sms(&format!("+1{}555{:04}", 200 + index / 10_000, index % 10_000), template)
        };
        let mut rng = self.seed_rng(index);
        let (first_name, last_name) = (choose_value(&mut rng, &FIRST_NAMES), choose_value(&mut rng, &LAST_NAMES));
        Contact { first_name: first_name.into(), last_name: last_name.into(), ..contact }
    }
}

/// Templates come in pairs, email then SMS, and each pair is for one stage of an outage.
fn get_stage(template: u64) -> (&'static str, &'static str) {
    STAGES[(template / 2) as usize % STAGES.len()]
}

fn format_template_name(template: u64) -> String {
    let channel = if template.is_multiple_of(2) { "Email" } else { "Sms" };
    format!("Outage_{}_{channel}_{}", get_stage(template).1, template / (2 * STAGES.len() as u64) + 1)
}

fn choose_value(rng: &mut fastrand::Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}
