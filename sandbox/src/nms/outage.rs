//! The XML of an outage notice.

use crate::xml::{element, text_element};

/// A notice as NMS writes it into `VIO_TEXT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    root: String,
    trigger_code: String,
    values: String,
    picklist: String,
    customers: String,
}

impl Outage {
    /// An unplanned outage with no customers yet. The trigger code is the notification type.
    pub fn new(trigger_code: &str) -> Self {
        Self {
            root: "MYC_SPECIFIC_CUST_UNPLANNED_OUTAGE".into(),
            trigger_code: trigger_code.into(),
            values: String::new(),
            picklist: String::new(),
            customers: String::new(),
        }
    }

    /// Renames the root element.
    pub fn root(self, name: &str) -> Self {
        Self { root: name.into(), ..self }
    }

    /// Adds a value under `POST_SRSOUTPUT`, such as `ESTRESTTIME`.
    pub fn value(mut self, name: &str, value: impl ToString) -> Self {
        self.values += &text_element(name, &value.to_string());
        self
    }

    /// Adds a value under `PICKLIST`.
    pub fn picklist(mut self, name: &str, value: &str) -> Self {
        self.picklist += &text_element(name, value);
        self
    }

    /// Adds an affected customer.
    pub fn customer(mut self, account_id: &str, address: &str) -> Self {
        let fields = text_element("CUSTOMERACCOUNT", account_id) + &text_element("CUSTOMERADDRESS", address);
        self.customers += &element("AFFECTEDCUSTOMER", &fields);
        self
    }

    /// The document.
    pub fn xml(&self) -> String {
        let parts = [
            text_element("PARAMTRIGGERCODE", &self.trigger_code),
            element("POST_SRSOUTPUT", &self.values),
            element("PICKLIST", &self.picklist),
            element("AFFECTEDCUSTOMERLIST", &self.customers),
        ];
        element(&self.root, &element("DATAAREA", &parts.concat()))
    }
}
