//! Loads and validates `tieline.toml` and the files that it references.

mod config;
mod global;
mod lookup;
mod lookup_columns;
mod proxy;
mod reader;
mod values;

pub use config::{Config, SETTINGS_FILE};
pub(crate) use global::Operators;
pub use global::{GlobalSettings, HttpSettings};
pub use lookup::{ExpectedLookups, Lookup, is_lookup_named, lookup_pairs, lookup_table};
pub use lookup_columns::match_columns;
pub use proxy::{Protocol, ProxyRoute, ProxySettings};
pub use reader::{SettingsError, SettingsReader};
pub use values::{Names, Period, Secret, WebUrl};
