//! The `[hcm.object_changes]` section.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use tieline_shared::hr::change::Operation;
use tieline_shared::io::authenticator::OAuth;
use tieline_shared::runtime::settings::{Names, Period, SettingsReader};

use crate::objects;

pub const SECTION: &str = "hcm.object_changes";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub oauth: OAuth,
    objects: Option<Names>,
    #[serde(default)]
    attributes: BTreeMap<String, Names>,
    operations: Option<Vec<Operation>>,
    #[serde(default)]
    modes: BTreeMap<String, Operation>,
    start: Option<Timestamp>,
    lag: Option<Period>,
    overlap: Option<Period>,
    window: Option<Period>,
    wait: Option<Period>,
    retention: Option<Period>,
}

pub struct Timing {
    pub start: Option<Timestamp>,
    pub lag: Duration,
    pub overlap: Duration,
    pub window: Duration,
    pub wait: Duration,
    pub retention: Duration,
}

/// What may leave.
pub struct Selection {
    /// By full name, each with the attributes whose values may leave.
    pub(crate) objects: BTreeMap<String, Vec<String>>,
    pub(crate) operations: Option<Vec<Operation>>,
    pub(crate) modes: BTreeMap<String, Operation>,
}

impl Selection {
    /// What the settings select; everything, if they have no such section.
    pub fn for_inspection(settings_reader: &SettingsReader) -> Self {
        let everything = || Self {
            objects: objects::all().map(|name| (name, vec!["*".into()])).collect(),
            operations: None,
            modes: BTreeMap::new(),
        };
        settings_reader
            .section::<Settings>(SECTION)
            .map_or_else(everything, |settings| settings.selection(settings_reader))
    }
}

impl Settings {
    pub fn selection(&self, settings_reader: &SettingsReader) -> Selection {
        let report_error =
            |key: &str, message: String| settings_reader.report_error_at(&format!("{SECTION}.{key}"), message);
        let resolve = |key: &str, name: &str| {
            let found = objects::resolve_name(name);
            if found.is_empty() {
                let known: Vec<String> = objects::all().map(|name| objects::get_short_name(&name).to_owned()).collect();
                report_error(key, format!("HCM records no changes of `{name}`; the objects are {}", known.join(", ")));
            }
            found
        };
        let names: Vec<String> = match &self.objects {
            Some(names) => names.0.iter().flat_map(|name| resolve("objects", name)).collect(),
            None => objects::list_non_person_objects().collect(),
        };
        if self.objects.as_ref().is_some_and(|names| names.0.is_empty()) {
            report_error("objects", "name at least one object".into());
        }
        if self.operations.as_ref().is_some_and(Vec::is_empty) {
            report_error("operations", "name at least one of create, update and delete".into());
        }
        let mut objects: BTreeMap<String, Vec<String>> = names.into_iter().map(|name| (name, Vec::new())).collect();
        for (name, attributes) in &self.attributes {
            let key = format!("attributes.{name}");
            let matched = resolve(&key, name);
            if !matched.is_empty() && !matched.iter().any(|full| objects.contains_key(full)) {
                report_error(&key, format!("`{name}` is not among `objects`"));
            }
            for (_, allowed) in objects.iter_mut().filter(|(full, _)| matched.contains(full)) {
                allowed.extend(attributes.0.iter().cloned());
            }
        }
        Selection { objects, operations: self.operations.clone(), modes: self.modes.clone() }
    }

    pub fn timing(&self, settings_reader: &SettingsReader) -> Timing {
        let or = |period: &Option<Period>, default| period.as_ref().map_or(default, |period| period.0);
        let timing = Timing {
            start: self.start,
            lag: or(&self.lag, Duration::from_mins(5)),
            overlap: or(&self.overlap, Duration::from_hours(1)),
            window: or(&self.window, Duration::from_hours(24)),
            wait: or(&self.wait, Duration::from_secs(20)),
            retention: or(&self.retention, Period::days(90).0),
        };
        if timing.window < Duration::from_mins(1) {
            settings_reader.report_error_at(&format!("{SECTION}.window"), "the window must be a minute or more");
        }
        if timing.lag + timing.overlap >= timing.retention {
            settings_reader.report_error_at(SECTION, "`lag` and `overlap` together must be shorter than `retention`");
        }
        timing
    }
}
