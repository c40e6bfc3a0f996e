//! A customer's account and notification preferences.

/// An account and the people to notify about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    /// The CIS division.
    pub division: String,
    /// Its notification preferences.
    pub contacts: Vec<Contact>,
}

impl Account {
    /// An account in the division `MAIN`.
    pub fn new(contacts: impl IntoIterator<Item = Contact>) -> Self {
        Self { division: "MAIN".into(), contacts: contacts.into_iter().collect() }
    }
}

/// One notification preference: a person, a contact point and a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    /// The one notification type it is for, or `None` for all.
    pub notification_type: Option<String>,
    /// CCB's code, such as `EMAI`.
    pub delivery_type: String,
    /// The email address or phone number.
    pub value: String,
    /// The Responsys campaign.
    pub template: String,
    /// The first name, or a business's whole name.
    pub first_name: String,
    /// The last name.
    pub last_name: String,
    /// A language code, such as `ENG`.
    pub language: String,
    /// The person's id.
    pub person_id: String,
    /// The contact point's id.
    pub contact_id: String,
    /// The preference's id.
    pub preference_id: String,
    /// The id of a customer contact that CCB has already made, or empty.
    pub customer_contact_id: String,
    /// Whether a customer contact must be logged. `None` is sent as an empty string.
    pub contact_required: Option<bool>,
    /// The start and end of do-not-disturb hours, as sent. Only outbound messages carry them.
    pub do_not_disturb: Option<(String, String)>,
    /// Whether an outbound message may ignore those hours.
    pub override_do_not_disturb: bool,
}

impl Contact {
    /// An email preference with an invented name, and ids derived from the address.
    pub fn email(address: &str, template: &str) -> Self {
        Self::new("EMAI", address, template)
    }

    /// An SMS preference with an invented name, and ids derived from the number. The code is padded, as CCB lists it.
    pub fn sms(number: &str, template: &str) -> Self {
        Self::new("SMS ", number, template)
    }

    /// The same preference, for one notification type only.
    pub fn only_for(self, notification_type: &str) -> Self {
        Self { notification_type: Some(notification_type.into()), ..self }
    }

    fn new(delivery_type: &str, value: &str, template: &str) -> Self {
        let seed = value.bytes().fold(0u64, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
        let mut ids = fastrand::Rng::with_seed(seed);
        Self {
            notification_type: None,
            delivery_type: delivery_type.into(),
            value: value.into(),
            template: template.into(),
            first_name: "Mira".into(),
            last_name: "Okafor".into(),
            language: "ENG".into(),
            person_id: format!("{:010}", ids.u64(..10u64.pow(10))),
            contact_id: format!("{:010}", ids.u64(..10u64.pow(10))),
            preference_id: format!("{:014}", ids.u64(..10u64.pow(14))),
            customer_contact_id: String::new(),
            contact_required: None,
            do_not_disturb: None,
            override_do_not_disturb: false,
        }
    }
}
