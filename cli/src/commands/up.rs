use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tieline_shared::ledger::Counts;
use tieline_shared::platform::Depth;
use tieline_shared::runtime::settings::Config;
use tieline_shared::runtime::{RunHandle, RunStatus, pause};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::status;
use crate::listener;
use crate::output::{self, Output};
use crate::scheduler::{self, Until};
use crate::site::Site;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

pub async fn up(site: Site, until_idle: bool, out: Output) -> Result<bool> {
    site.validate_settings()?;
    let run_handle = handle_stop_signals()?;
    let (publish, sites) = watch::channel(site.clone());
    if site.stack.is_some() {
        let is_healthy = output::run_with_progress(
            output::progress("working", None),
            || 0,
            run_stack_until_idle(&site, &run_handle),
        )
        .await?;
        return status::status(&site, out).await.map(|_| is_healthy);
    }
    if until_idle {
        let scheduled = scheduler::run(sites, Until::Idle, &run_handle);
        let errors =
            output::run_with_progress(output::progress("working", None), || run_handle.progress(), scheduled).await?;
        status::status(&site, out).await?;
        ensure!(!run_handle.is_stopped(), "stopped before the work was done; the rest waits");
        return Ok(errors.is_empty());
    }
    let address = site.global_settings.http.listen;
    match TcpListener::bind(address).await {
        Ok(socket) => {
            tracing::info!(target: "tieline", address = %socket.local_addr()?, "listening");
            tokio::spawn(listener::serve(socket, sites.clone()));
        }
        // A second `tieline up` on the directory adds workers; the first holds the port until it exits.
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {
            tracing::warn!(target: "tieline", %address, "the address is in use, so this process takes no HTTP requests until it is free");
            let sites = sites.clone();
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(RELOAD_INTERVAL).await;
                    if let Ok(socket) = TcpListener::bind(address).await {
                        return listener::serve(socket, sites).await;
                    }
                }
            });
        }
        Err(error) => return Err(error).with_context(|| format!("cannot listen on {address}")),
    }
    tokio::spawn(reload_settings(publish));
    scheduler::run(sites, Until::Stopped, &run_handle).await?;
    Ok(true)
}

/// Fires a stack's schedules once, and then invokes its file flows and watchdog until it is idle.
async fn run_stack_until_idle(site: &Site, run_handle: &RunHandle) -> Result<bool> {
    let (mut is_first, mut idle_rounds, mut is_healthy) = (true, 0, true);
    while idle_rounds < 2 && is_healthy && !run_handle.is_stopped() {
        let mut is_idle = true;
        for deployed_function in
            site.deployed_functions.iter().filter(|deployed_function| deployed_function.function.is_on())
        {
            let (spec, platform) = (deployed_function.spec(), &deployed_function.platform);
            if pause::read_all(platform).await?.contains_key(spec.name) {
                continue;
            }
            for queue in spec.queue_names() {
                is_idle &= matches!(platform.queues.depth(queue).await?, Depth { visible: 0, held: 0, .. });
            }
            if spec.schedule.is_some() && (is_first || !spec.inboxes.is_empty() || spec.name == watchdog::SPEC.name) {
                let report = site.invoke_at(deployed_function, json!({}), run_handle).await?;
                is_idle &= report.ending != RunStatus::Busy && report.counts == Counts::default();
                is_healthy &= report.ending != RunStatus::Failed;
            }
        }
        (is_first, idle_rounds) = (false, if is_idle { idle_rounds + 1 } else { 0 });
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(is_healthy)
}

/// The first signal lets calls in flight finish, so that none becomes unknown. A second ends the process at once.
pub fn handle_stop_signals() -> Result<RunHandle> {
    let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let run_handle = RunHandle::default();
    let stopper = run_handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupts.recv() => {}
                _ = terminations.recv() => {}
            }
            if stopper.is_stopped() {
                std::process::exit(1);
            }
            tracing::warn!(target: "tieline", "stopping once the calls in flight have ended");
            stopper.stop();
        }
    });
    Ok(run_handle)
}

/// Publishes edited settings to `sites`, unless they have errors.
async fn reload_settings(sites: watch::Sender<Site>) {
    let first = sites.borrow().clone();
    let Some(directory) = &first.config.directory else { return };
    let mut seen = Ok(first.config.clone());
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let site = Config::from_directory(directory).map(|config| Site::new(first.platform.clone(), &config));
        let found = site.clone().map(|site| site.config);
        if found == seen {
            continue;
        }
        seen = found;
        match site.map_err(Into::into).and_then(|site| site.validate_settings().map(|()| site)) {
            Ok(site) => {
                if site.global_settings.http.listen != first.global_settings.http.listen {
                    tracing::warn!(target: "tieline", "a new `listen` address takes a restart");
                }
                sites.send_replace(site);
                tracing::info!(target: "tieline", "settings reloaded");
            }
            Err(error) => tracing::error!(target: "tieline", %error, "the old settings stay in force"),
        }
    }
}
