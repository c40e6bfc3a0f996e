//! Argument types that several commands take.

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use tieline_shared::formats::time;
use tieline_shared::runtime::Spec;
use tieline_shared::runtime::settings::Period;

use crate::FUNCTIONS;
use crate::site::Site;

/// A time, or an age such as `45m`.
#[derive(Clone)]
pub struct When(String);

impl From<String> for When {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl When {
    /// Resolves the argument. A time without an offset is in the site's `time_zone`.
    pub fn at(&self, site: &Site) -> Result<Timestamp> {
        match Period::try_from(self.0.clone()) {
            Ok(age) => Ok(site.platform.clock.now() - age.0),
            Err(_) => time::instant(&self.0, &site.global_settings.time_zone)
                .map_err(|cause| anyhow!("`{}` is not an age such as 45m, and {cause}", self.0)),
        }
    }
}

/// Reads the name of a function.
pub fn function() -> impl TypedValueParser<Value = &'static Spec> {
    PossibleValuesParser::new(FUNCTIONS.iter().map(|spec| spec.name))
        .try_map(|name| FUNCTIONS.iter().copied().find(|spec| spec.name == name).ok_or("no such function"))
}
