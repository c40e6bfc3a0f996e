//! What only the implementations that need no server promise.

mod aws_faults;
mod directory;
mod secrets;
mod sqlite;
