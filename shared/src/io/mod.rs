//! Input and output that any flow can use: inbox files, outputs, HTTP and SQL.

pub mod authenticator;
pub mod database;
pub mod handover;
pub mod http_client;
pub mod inbox;
pub mod jwt;
pub mod output;
pub mod single_flight;
pub mod sql;
pub mod tcp;
mod throttle;
pub mod tls;
