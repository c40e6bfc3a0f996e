use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use tieline_shared::runtime::{Report, RunHandle, RunStatus, Spec};

use crate::output::{Output, table};
use crate::site::{Access, Site};
use crate::value_parsers::function;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a function's position in each of its sources
    Get {
        /// The function; all, if none is named
        #[arg(value_parser = function())]
        function: Option<&'static Spec>,
        /// One of its cursors, such as a feed's name
        name: Option<String>,
    },
    /// Move a cursor
    Set {
        /// The function
        #[arg(value_parser = function())]
        function: &'static Spec,
        /// The cursor's name, unless the function has only one; then what `get` prints, or a time
        #[arg(value_name = "[NAME] VALUE", num_args = 1..=2, required = true)]
        words: Vec<String>,
    },
}

impl Command {
    pub fn access(&self) -> Access {
        if matches!(self, Self::Get { .. }) { Access::Look } else { Access::Work }
    }
}

async fn invoke_function(site: &Site, spec: &Spec, event: Value) -> Result<Report> {
    let report = site.invoke(spec, event, &RunHandle::default()).await?;
    match report.ending {
        RunStatus::Finished => Ok(report),
        RunStatus::Busy => bail!("{} is running; try again in a moment, or pause it first", spec.name),
        _ => bail!("{}", report.error.unwrap_or(format!("{} is off", spec.name))),
    }
}

pub async fn cursor(site: &Site, command: Command, out: Output) -> Result<bool> {
    let (function, name, value) = match command {
        Command::Get { function, name } => (function, name, None),
        Command::Set { function, mut words } => {
            let value = words.pop();
            (Some(function), words.pop(), value)
        }
    };
    let is_on = |spec: &&Spec| {
        spec.has_cursors && site.get_deployed_functions(spec).is_ok_and(|found| found[0].function.is_on())
    };
    let mut cursors = Vec::new();
    for spec in function.map_or_else(|| crate::FUNCTIONS.iter().copied().filter(is_on).collect(), |spec| vec![spec]) {
        ensure!(spec.has_cursors, "{} has no cursor", spec.name);
        let mut found = invoke_function(site, spec, json!({ "cursors": true })).await?.cursors;
        let names = found.keys().cloned().collect::<Vec<_>>().join(", ");
        found.retain(|found, _| name.as_ref().is_none_or(|name| name == found));
        ensure!(name.is_none() || !found.is_empty(), "{}'s cursors are: {names}", spec.name);
        if let Some(value) = &value {
            let [name] = &found.keys().cloned().collect::<Vec<_>>()[..] else {
                bail!("name one of these cursors: {names}")
            };
            found = invoke_function(site, spec, json!({ "set_cursor": [name, value] })).await?.cursors;
            found.retain(|found, _| found == name);
        }
        cursors.extend(found.into_iter().map(|(name, value)| [spec.name.to_owned(), name, value]));
    }
    let listed: Value = cursors
        .iter()
        .map(|[function, name, value]| json!({ "function": function, "name": name, "value": value }))
        .collect();
    out.print(&listed, || match &cursors[..] {
        // Print only the value, so that it can be passed to `set`.
        [[.., value]] if function.is_some() => value.clone(),
        _ => table(&["FUNCTION", "CURSOR", "POSITION"], cursors.iter().map(|row| row.to_vec())),
    })?;
    Ok(true)
}
