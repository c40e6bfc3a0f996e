//! PeopleSoft's rowset messages, and the messages derived from them for Clairvia.
//!
//! Each person's rows are stored for all dates, together with the rows last sent to Clairvia. Every output is the
//! difference between the two, so deltas, full syncs, enrolments and releases share one code path.

mod enrolment_file;
mod person_state;
mod publisher;
pub mod read;
mod row;
mod row_set;
mod settings;
mod timeline;
pub mod write;

pub use enrolment_file::{Enrolment, is_enrolment, strip_leading_zeros};
pub use publisher::{CurrentFile, Publisher, RecordBatch};
pub use row::{Action, Field, FieldTypes, Operation, Row, Subject, Transaction};
pub use settings::{Clairvia, Rules};

/// Where messages and enrolment files arrive.
pub const INBOX: &str = "inbox/peoplesoft/";

const MAX_EMPLID_BYTES: usize = 64;
