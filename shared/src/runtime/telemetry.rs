//! Structured logging: one JSON object per line, with constant messages and ids in fields.

use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

/// Starts logging to `writer` at `level`, or at the level that `TIELINE_LOG` names.
pub fn init(level: Level, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    subscriber(std::env::var("TIELINE_LOG").ok().and_then(|name| name.parse().ok()).unwrap_or(level), writer).init();
}

/// Builds a subscriber for tieline's events only. Libraries' debug logs contain entire requests, with customer data.
pub fn subscriber(
    level: Level,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_writer(writer);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("tieline", level))
}
