//! PeopleSoft's rowset messages, and a model of Clairvia that takes what is made of them.

mod clairvia;
mod message;
mod row;

pub use clairvia::Clairvia;
pub use message::{Kind, enrolment};
pub use row::Row;
