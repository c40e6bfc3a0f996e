//! What the HR functions share: change records, the directory's mapping, and PeopleSoft's rows.

pub mod change;
pub mod directory;
pub mod hcm;
pub mod peoplesoft;
