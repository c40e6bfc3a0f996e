//! The fakes, and a directory whose settings point at them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tieline_sandbox::{Ccb, Hcm, Hr, Nms, Options, PASSWORD, Responsys, USER};
use tieline_shared::runtime::settings::SETTINGS_FILE;

use crate::commands::init::write_starter;
use crate::output;

/// The file that marks a directory as replaceable, and stores the ports of the fakes.
const MARKER: &str = ".tieline-sandbox";

pub const RESPONSYS_ACCOUNT: &str = "10000";
pub const FEED: &str = "employee/empupdate";

pub struct DemoEnvironment {
    pub nms: Nms,
    pub ccb: Ccb,
    pub responsys: Responsys,
    pub hcm: Hcm,
    pub hr: Hr,
}

const ZONE: &str = "America/New_York";

impl DemoEnvironment {
    /// Like [`Self::resume`], but what an earlier demo or sandbox left is removed first.
    pub fn recreate(directory: &Path) -> Result<Self> {
        if directory.join(MARKER).is_file() {
            empty(directory).with_context(|| format!("cannot replace {}", directory.display()))?;
        }
        Self::resume(directory)
    }

    /// Starts the fakes where the directory's settings expect them, and writes the settings if there are none.
    pub fn resume(directory: &Path) -> Result<Self> {
        let marker = fs::read(directory.join(MARKER)).ok();
        let is_empty = fs::read_dir(directory).map_or(true, |mut entries| entries.next().is_none());
        ensure!(
            marker.is_some() || is_empty,
            "{} holds other files; name a new folder",
            output::format_directory(directory)
        );
        let ports: BTreeMap<String, u16> =
            marker.and_then(|marker| serde_json::from_slice(&marker).ok()).unwrap_or_default();
        let options = |system| Options { port: ports.get(system).copied().unwrap_or(0), ..Options::default() };
        fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
        let environment = Self {
            nms: Nms::open(directory.join("nms.db"))?,
            ccb: Ccb::start(options("ccb")).context("cannot start the CCB stand-in")?,
            responsys: Responsys::start(options("responsys")).context("cannot start the Responsys stand-in")?,
            hcm: Hcm::start(options("hcm")).context("cannot start the HCM stand-in")?,
            hr: Hr::open(directory.join("hr.db"))?.in_zone(jiff::tz::TimeZone::get(ZONE)?),
        };
        environment.hcm.publish(FEED, []);
        let ports = BTreeMap::from([
            ("ccb", environment.ccb.server().port()),
            ("responsys", environment.responsys.server().port()),
            ("hcm", environment.hcm.server().port()),
        ]);
        fs::write(directory.join(MARKER), serde_json::to_vec(&ports)?)?;
        if !directory.join(SETTINGS_FILE).exists() {
            fs::write(directory.join("password.txt"), PASSWORD)?;
            fs::write(directory.join(SETTINGS_FILE), environment.settings())?;
            write_starter(directory)?;
        }
        Ok(environment)
    }

    pub fn addresses(&self) -> BTreeMap<&'static str, String> {
        BTreeMap::from([
            ("NMS", self.nms.url()),
            ("CCB", self.ccb.url()),
            ("Responsys", self.responsys.url()),
            ("HCM", self.hcm.url()),
        ])
    }

    fn settings(&self) -> String {
        let login = format!("user = \"{USER}\"\npassword = \"file:password.txt\"");
        let (ccb, responsys) = (self.ccb.url(), self.responsys.url());
        let (hcm, start) = (self.hcm.url(), jiff::Timestamp::now() - std::time::Duration::from_hours(1));
        let extract_login = self.hcm.extracts.oauth_settings(&hcm);
        format!(
            r#"# These settings point at the stand-ins. `tieline sandbox DIR` starts them for this folder.
time_zone = "{ZONE}"

[http]
{login}

[nms]
database = "sqlite:nms.db"

[ccb]
url = "{ccb}"
{login}

[hr]
database = "sqlite:hr.db"
config = "hr.cfg"

[directory]
url = "ldif:"
mapping = "hr.map"
leavers = {{ move_to = "ou=former,dc=example,dc=com" }}

[unsubscribe]
encoded = true

[responsys.RESP1]
login_url = "{responsys}"
account_id = "{RESPONSYS_ACCOUNT}"
{login}

[clairvia]
content_types = ["COMPETENCY", "LIC"]

[hcm]
url = "{hcm}"
{login}

[hcm.feeds.updates]
path = "{FEED}"
start = "{start:.0}"

[hcm.object_changes]
objects = ["Phone"]
attributes = {{ Phone = ["PhoneNumber"] }}

{extract_login}"#
        )
    }
}

/// Keeps `directory`, which may be the working directory, and `MARKER`, so that an interrupted call can be retried.
fn empty(directory: &Path) -> std::io::Result<()> {
    fs::write(directory.join(MARKER), "")?;
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        } else if entry.file_name() != MARKER {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
