//! Runs a function under Lambda's Runtime API.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::grants::Topology;
use super::settings::Config;
use super::{Family, Function, Invocation, Report, Result, Spec, Trigger, describe, metrics, telemetry};
use crate::platform::{Platform, aws};
use crate::runtime::RunHandle;

/// How often the settings are read again, both between invocations and during one.
const SETTINGS_TTL: Duration = Duration::from_secs(15);

/// A startup error.
pub type Error = lambda_runtime::Error;

/// Serves invocations until Lambda ends the process.
pub fn serve(spec: &'static Spec) -> Result<(), Error> {
    super::build_executor()?.block_on(listen(spec))
}

async fn listen(spec: &'static Spec) -> Result<(), Error> {
    telemetry::init(tracing::Level::INFO, std::io::stdout);
    let platform = aws::open(&aws::sdk_config().await, aws::Resources::from_env()?);
    let get_variable = |name| std::env::var(name).ok();
    let family = get_variable("TIELINE_FAMILY").map(|name| serde_json::from_value(name.into())).transpose()?;
    let topology =
        get_variable("TIELINE_TOPOLOGY").map(|json| serde_json::from_str(&json)).transpose()?.unwrap_or_default();
    let host = Host {
        spec,
        platform,
        family,
        topology,
        stack: get_variable("TIELINE_STACK").unwrap_or_default(),
        loaded: Mutex::default(),
    };
    lambda_runtime::run(service_fn(|event| async {
        host.handle(event)
            .await
            .map_err(|error| Diagnostic { error_type: "NotStarted".into(), error_message: describe(&error) })
    }))
    .await
}

struct Host {
    spec: &'static Spec,
    platform: Platform,
    family: Option<Family>,
    topology: Arc<Topology>,
    stack: String,
    loaded: Mutex<Option<CachedFunction>>,
}

struct CachedFunction {
    config: Config,
    function: Arc<Function>,
    checked_at: Timestamp,
}

impl Host {
    /// Handles one event. A flow error does not fail the invocation: the work is stored and the alarm raised, and
    /// Lambda's retries would only add load to a system that is down.
    async fn handle(&self, event: LambdaEvent<Value>) -> Result<Value> {
        let deadline = Timestamp::try_from(event.context.deadline()).unwrap_or(Timestamp::MAX);
        // `tieline run` adds these to an event of any kind.
        let (dry_run, is_report_requested) = (event.payload["dry_run"] == true, event.payload["report"] == true);
        let trigger = Trigger::from_event(event.payload)?;
        let is_queue = matches!(trigger, Trigger::Queue(_));
        let invocation =
            Invocation { dry_run, family: self.family, topology: self.topology.clone(), ..Invocation::until(deadline) };
        // Operator commands bypass the settings cache, so that they use settings that were just pushed.
        let (function, control) = (self.load_function(is_report_requested).await?, invocation.control.clone());
        let report = tokio::select! {
            report = function.invoke(&self.platform, trigger, invocation) => report,
            never = self.stop_on_settings_change(&function, &control) => match never {},
        };
        if !dry_run {
            let name = self.family.map_or(self.spec.name.into(), |family| self.spec.get_deployed_name(family));
            println!("{}", metrics::build_log_line(&self.stack, &name, self.platform.clock.now(), &report));
        }
        Ok(if is_report_requested {
            json!(truncate_report(report))
        } else if let Some(reply) = report.reply {
            let headers: Value = reply.headers().into_iter().map(|(name, value)| (name.to_string(), value)).collect();
            json!({ "statusCode": reply.status, "headers": headers, "body": reply.body })
        } else if is_queue {
            let failures: Value = report.failed_messages.iter().map(|id| json!({ "itemIdentifier": id })).collect();
            json!({ "batchItemFailures": failures })
        } else {
            json!(report)
        })
    }

    /// Requests a graceful stop once the settings no longer yield `function`. The next invocation continues its work.
    async fn stop_on_settings_change(&self, function: &Arc<Function>, control: &RunHandle) -> Infallible {
        loop {
            self.platform.clock.sleep(SETTINGS_TTL).await;
            if self.load_function(true).await.is_ok_and(|current| !Arc::ptr_eq(&current, function)) {
                control.stop();
            }
        }
    }

    /// Returns the function, rebuilt only if the settings changed, so that connections and tokens are reused.
    async fn load_function(&self, bypass_cache: bool) -> Result<Arc<Function>> {
        let (mut loaded, now) = (self.loaded.lock().await, self.platform.clock.now());
        if let Some(loaded) = loaded.as_ref().filter(|loaded| {
            !bypass_cache
                && loaded.function.is_on()
                && (loaded.checked_at..loaded.checked_at + SETTINGS_TTL).contains(&now)
        }) {
            return Ok(loaded.function.clone());
        }
        let config = Config::pulled(&*self.platform.files).await?.unwrap_or_default();
        let unchanged = loaded.take().filter(|loaded| loaded.config == config);
        let function = unchanged.map_or_else(|| Arc::new(Function::new(self.spec, &config)), |loaded| loaded.function);
        *loaded = Some(CachedFunction { config, function: function.clone(), checked_at: now });
        Ok(function)
    }
}

/// Truncates the dry-run effects in `report` to fit Lambda's 6 MB response limit.
fn truncate_report(mut report: Report) -> Report {
    let mut bytes = 0;
    let fitting = report.rehearsal.iter().take_while(|effect| {
        bytes += effect.to_string().len();
        bytes < 5_000_000
    });
    let omitted_count = report.rehearsal.split_off(fitting.count()).len();
    report.rehearsal.extend((omitted_count > 0).then(|| format!("# {omitted_count} more effects omitted").into()));
    report
}
