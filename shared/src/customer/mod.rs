//! Notices, the deliveries created from them, and their ledger records.
//!
//! Types that contain customer data do not implement `Debug`, so they cannot be logged.

pub mod ccb;
pub mod ced;
pub mod ced_pairs;
pub mod consent;
mod contact;
mod contact_key;
mod contact_point;
mod delivery;
pub mod keys;
mod notice;
mod opt_out;
pub mod pending;
mod phone;
mod policy;
mod routing;
pub mod send_controls;
pub mod source_index;
pub mod supersession;

pub use contact::{Channel, Contact, QuietHours};
pub use contact_key::{ContactKey, ContactKeyError, ContactKeyProblem};
pub use contact_point::{PointHashes, is_email_address};
pub use delivery::{ContactStatus, Delivery, DeliveryRecord, mask_contact};
pub use notice::{CCB, NMS, Notice, NoticeRecord, Order, Position, SourceRecord, UNPLANNED_OUTAGE, format_address_key};
pub use opt_out::OptOut;
pub use phone::DialingPlan;
pub use policy::Policy;
pub use routing::{Recipients, Routed, Router, read_channel_lookup};

use crate::ledger::CounterSpec;

/// The queue of notices that await a contact lookup.
pub const LINK: &str = "link";
/// The queue of high-priority deliveries.
pub const SEND_URGENT: &str = "send-urgent";
/// The queue of low-priority deliveries, which use the remaining rate limit.
pub const SEND_BULK: &str = "send-bulk";
/// The queue of accepted deliveries that need a customer contact in CCB.
pub const CONTACT: &str = "contact";
/// The queue of files whose rows are to be recorded as customer contacts.
pub const CONTACT_JOBS: &str = "contact-jobs";

/// How notices from NMS are counted.
pub const NOTICES: CounterSpec = CounterSpec::passing("link-channels", "responsys-send");
/// How deliveries are counted.
pub const DELIVERIES: CounterSpec = CounterSpec::announced("responsys-send");
