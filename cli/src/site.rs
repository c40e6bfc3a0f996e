//! The installation that a command acts on.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tieline_shared::platform::{Clock, Platform, local};
use tieline_shared::runtime::grants::Topology;
use tieline_shared::runtime::settings::{Config, GlobalSettings, Period, SETTINGS_FILE, SettingsError, SettingsReader};
use tieline_shared::runtime::{Family, Function, Invocation, Report, RunHandle, Spec, Trigger};

use crate::FUNCTIONS;
use crate::stack::Stack;

/// Lambda's longest timeout.
const TIMEOUT: Duration = Duration::from_mins(15);

/// Whether a command may create the directory's state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Read-only: no file is created.
    Look,
    /// Read-write.
    Work,
}

/// A platform and the settings that run on it. Clones share the functions.
#[derive(Clone)]
pub struct Site {
    /// Its files, and the customers' state. On a stack that has only HR flows, theirs.
    pub platform: Platform,
    /// Its settings, with every file that they name.
    pub config: Config,
    /// The settings that all flows share.
    pub global_settings: Arc<GlobalSettings>,
    /// How often `tieline up` starts a function, where the settings say.
    pub schedules: BTreeMap<String, Period>,
    /// The errors in the settings.
    pub mistakes: Vec<SettingsError>,
    /// One for each of [`FUNCTIONS`].
    pub functions: Vec<Arc<Function>>,
    /// Every function that exists here. A stack leaves some out, and has others twice.
    pub deployed_functions: Vec<DeployedFunction>,
    /// The stack, unless the site is a directory on this machine.
    pub stack: Option<Arc<Stack>>,
}

/// One deployment of a function.
#[derive(Clone)]
pub struct DeployedFunction {
    /// The function.
    pub function: Arc<Function>,
    /// Its name, with `-hr` for the deployment that serves the HR family of a stack.
    pub name: String,
    /// The platform that holds its state.
    pub platform: Platform,
    /// Which of the site's tables that is; a directory has only one.
    pub table: Family,
    /// Its name on Lambda.
    deployed: Option<String>,
}

impl DeployedFunction {
    /// Returns the function's spec.
    pub fn spec(&self) -> &'static Spec {
        self.function.spec()
    }
}

impl Site {
    /// The site in a directory on this machine.
    pub fn open(directory: &Path, access: Access) -> Result<Self> {
        let config = read_config(directory)?;
        let open = if access == Access::Work { local::open } else { local::open_existing };
        Ok(Self::new(open(directory, Clock::default())?, &config))
    }

    /// A deployed stack, with the settings that were last pushed to it.
    pub async fn of_stack(name: &str) -> Result<Self> {
        let stack = Stack::find(name).await?;
        let platforms = stack.open_platforms()?;
        let first = platforms.values().next().context("the stack has no table")?;
        let site = Self::new(first.clone(), &Config::pulled(&*first.files).await?.unwrap_or_default());
        let mut deployed_functions = Vec::new();
        for function in &site.functions {
            let spec = function.spec();
            for table in spec.deployments.iter().map(|deployment| deployment.family) {
                if let (Some(deployed), Some(platform)) = (stack.get_function_name(spec, table), platforms.get(&table))
                {
                    let name = spec.get_deployed_name(table);
                    deployed_functions.push(DeployedFunction {
                        function: function.clone(),
                        name,
                        platform: platform.clone(),
                        table,
                        deployed: Some(deployed.into()),
                    });
                }
            }
        }
        Ok(Self { deployed_functions, stack: Some(Arc::new(stack)), ..site })
    }

    /// Builds every function, and collects their settings errors.
    pub fn new(platform: Platform, config: &Config) -> Self {
        let settings_reader = SettingsReader::new(config);
        let global_settings = Arc::new(GlobalSettings::read(&settings_reader));
        let functions: Vec<_> = FUNCTIONS.iter().map(|spec| Arc::new(Function::new(spec, config))).collect();
        FUNCTIONS.iter().for_each(|spec| drop((spec.build)(&settings_reader)));
        let schedules = read_schedules(&settings_reader, &global_settings);
        settings_reader.refuse_unread();
        let deploy_locally = |function: &Arc<Function>| DeployedFunction {
            function: function.clone(),
            name: function.spec().name.into(),
            platform: platform.clone(),
            table: Family::Customer,
            deployed: None,
        };
        let deployed_functions = functions.iter().map(deploy_locally).collect();
        Self {
            platform,
            config: settings_reader.whole_config(),
            global_settings,
            schedules,
            mistakes: settings_reader.get_errors(),
            functions,
            deployed_functions,
            stack: None,
        }
    }

    /// Fails if the settings have errors.
    pub fn validate_settings(&self) -> Result<()> {
        if !self.mistakes.is_empty() {
            let lines: Vec<String> = self.mistakes.iter().map(SettingsError::to_string).collect();
            bail!("the settings have mistakes:\n{}", lines.join("\n"));
        }
        Ok(())
    }

    /// The function that `spec` describes.
    pub fn function(&self, spec: &Spec) -> Arc<Function> {
        let built = self.functions.iter().find(|function| function.spec().name == spec.name);
        built.cloned().expect("a site builds every function")
    }

    /// Returns the deployments of `spec`. Fails if the stack's parameters exclude it.
    pub fn get_deployed_functions(&self, spec: &Spec) -> Result<Vec<&DeployedFunction>> {
        let found: Vec<_> = self
            .deployed_functions
            .iter()
            .filter(|deployed_function| deployed_function.spec().name == spec.name)
            .collect();
        ensure!(!found.is_empty(), "the stack's parameters leave {} out", spec.name);
        Ok(found)
    }

    /// The platform of each table.
    pub fn tables(&self) -> BTreeMap<Family, &Platform> {
        self.deployed_functions
            .iter()
            .map(|deployed_function| (deployed_function.table, &deployed_function.platform))
            .collect()
    }

    /// Builds an invocation whose deadline is `TIMEOUT` from now.
    pub fn invocation(&self, run_handle: &RunHandle) -> Invocation {
        let topology = Arc::new(Topology::new(FUNCTIONS, None));
        Invocation { control: run_handle.clone(), topology, ..Invocation::until(self.platform.clock.now() + TIMEOUT) }
    }

    /// Invokes a function with one of Lambda's events.
    pub async fn invoke(&self, spec: &Spec, event: Value, run_handle: &RunHandle) -> Result<Report> {
        self.invoke_at(self.get_deployed_functions(spec)?[0], event, run_handle).await
    }

    /// Like [`Site::invoke`], for the given `deployed_function`.
    pub async fn invoke_at(
        &self,
        deployed_function: &DeployedFunction,
        event: Value,
        run_handle: &RunHandle,
    ) -> Result<Report> {
        self.validate_settings()?;
        if let (Some(stack), Some(deployed)) = (&self.stack, &deployed_function.deployed) {
            return stack.invoke(deployed, event).await;
        }
        let invocation = Invocation { dry_run: event["dry_run"] == true, ..self.invocation(run_handle) };
        Ok(deployed_function
            .function
            .invoke(&deployed_function.platform, Trigger::from_event(event)?, invocation)
            .await)
    }
}

fn read_schedules(settings_reader: &SettingsReader, global_settings: &GlobalSettings) -> BTreeMap<String, Period> {
    let schedules: BTreeMap<String, Period> = settings_reader.section("schedules").unwrap_or_default();
    for (name, every) in &schedules {
        let error = |message: &str| settings_reader.report_error_at(&format!("schedules.{name}"), message);
        if !FUNCTIONS.iter().any(|spec| spec.name == name && spec.schedule.is_some()) {
            error(&format!("`{name}` is not a function that has a schedule"));
        } else if every.0 >= global_settings.silent_after {
            error("it would be taken for silent between its runs; raise `silent_after` above this");
        }
    }
    schedules
}

/// The settings in a directory.
pub fn read_config(directory: &Path) -> Result<Config> {
    if !directory.join(SETTINGS_FILE).exists() {
        bail!(
            "there is no {SETTINGS_FILE} in {}; name a site with -C DIR, or make one with `tieline init DIR`",
            directory.display()
        );
    }
    Ok(Config::from_directory(directory)?)
}
