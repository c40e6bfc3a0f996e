use anyhow::{Result, ensure};
use serde::Serialize;
use serde_json::json;
use tieline_shared::customer::ContactKey;
use tieline_shared::runtime::settings::SettingsError;
use tieline_shared::runtime::{Family, Probe, RunHandle, Spec, describe};

use crate::FUNCTIONS;
use crate::output::{Output, table};
use crate::site::{DeployedFunction, Site};

#[derive(Serialize)]
struct CheckReport<'a> {
    mistakes: &'a [SettingsError],
    on: Vec<&'static str>,
    off: Vec<&'static str>,
    connections: Vec<Probe>,
}

pub async fn check(site: &Site, connect: bool, out: Output) -> Result<bool> {
    ensure!(!site.config.files.is_empty(), "the stack has no settings yet; run `tieline config push`");
    let list_names = |is_on| {
        let is_enabled = |spec| {
            site.get_deployed_functions(spec).is_ok_and(|deployed_functions| deployed_functions[0].function.is_on())
        };
        FUNCTIONS.iter().filter(|spec| is_enabled(spec) == is_on).map(|spec| spec.name).collect()
    };
    let mut mistakes = site.mistakes.clone();
    if let Some(platform) = site.tables().get(&Family::Customer)
        && let Err(error) = ContactKey::read_verified(platform).await
    {
        mistakes.push(SettingsError { file: ContactKey::FILE.into(), line: None, message: describe(&error) });
    }
    let mut check_report =
        CheckReport { mistakes: &mistakes, on: list_names(true), off: list_names(false), connections: Vec::new() };
    for deployed_function in site
        .deployed_functions
        .iter()
        .filter(|deployed_function| connect && site.mistakes.is_empty() && deployed_function.function.is_on())
    {
        let report = site.invoke_at(deployed_function, json!({ "probe": true }), &RunHandle::default()).await?;
        let invocation_failure = report.error.map(|error| Probe { system: report.function, error: Some(error) });
        for probe in report.probes.into_iter().chain(invocation_failure) {
            if !check_report.connections.contains(&probe) {
                check_report.connections.push(probe);
            }
        }
    }
    if let Some(stack) = site.stack.as_ref().filter(|_| connect) {
        let specs = site.deployed_functions.iter().map(DeployedFunction::spec);
        let result = stack.check_concurrency_quota(specs.map(Spec::get_required_concurrency).sum()).await;
        let error = result.err().map(|error| format!("{error:#}"));
        check_report.connections.push(Probe { system: "Lambda concurrency".into(), error });
    }
    out.print(&check_report, || check_report.format_text())?;
    Ok(check_report.mistakes.is_empty() && check_report.connections.iter().all(|probe| probe.error.is_none()))
}

impl CheckReport<'_> {
    fn format_text(&self) -> String {
        if !self.mistakes.is_empty() {
            return self.mistakes.iter().map(|mistake| format!("{mistake}\n")).collect();
        }
        let mut text = format!("The settings have no mistakes.\nOn: {}\n", self.on.join(", "));
        if !self.off.is_empty() {
            text += &format!("Off: {}\n", self.off.join(", "));
        }
        if !self.connections.is_empty() {
            let rows = self
                .connections
                .iter()
                .map(|probe| vec![probe.system.clone(), probe.error.clone().unwrap_or("ok".into())]);
            text += &format!("\n{}", table(&["CONNECTION", "RESULT"], rows));
        }
        text
    }
}
