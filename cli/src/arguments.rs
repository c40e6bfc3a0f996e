use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use tieline_shared::runtime::settings::Config;
use tieline_shared::runtime::telemetry;
use tracing::Level;

use crate::commands::{
    audit, check, config, cursor, drop, import, init, inspect, parked, pause, reconcile, resend, reset, run, status,
    suppress, trace, up,
};
use crate::output::{self, Output};
use crate::site::{Access, Site};
use crate::{console, demo};

/// Runs and operates the flows between NMS, CCB and Responsys.
#[derive(Parser)]
#[command(name = "tieline", version, after_help = "Exit status: 0 success, 1 failure, 2 wrong usage.")]
pub struct Cli {
    /// The site's directory, which holds tieline.toml
    #[arg(short = 'C', value_name = "DIR", default_value = ".", global = true)]
    directory: PathBuf,
    /// Act on this deployed stack, through the usual AWS profile and region
    #[arg(long, value_name = "NAME", global = true)]
    stack: Option<String>,
    /// Print results as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run every flow against fake systems, and leave a directory to explore
    Demo(demo::Arguments),
    /// Write commented settings and working lookups
    Init {
        /// The directory to write them to
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// List every error in the settings and lookups
    Check {
        /// Then try each connection
        #[arg(long)]
        connect: bool,
    },
    /// Print a file's records as JSON Lines
    Inspect(inspect::Arguments),
    /// Put files in the right inbox
    Drop(drop::Arguments),
    /// Invoke one function once
    Run(run::Arguments),
    /// Run the schedules, queues and HTTP entries on this machine
    Up {
        /// Fire each schedule once, and end when nothing is due
        #[arg(long)]
        until_idle: bool,
    },
    /// Show the health, backlog and counts of each flow; fails unless every flow is healthy
    Status,
    /// Show the history of an account, phone number, email address, message, delivery, employee or file
    Trace {
        /// What to look for
        id: String,
    },
    /// List, show, replay or discard the records that failed
    #[command(subcommand)]
    Parked(parked::Command),
    /// Read or move a function's position in its source
    #[command(subcommand)]
    Cursor(cursor::Command),
    /// Hold a function, a notification type or a Responsys instance; its work waits
    Pause(pause::Arguments),
    /// End a pause
    Resume(pause::Arguments),
    /// Stop notices that are not sent yet, such as those of a false outage
    Cancel(pause::CancelArguments),
    /// Compare the directory with HR; fails if they differ
    Reconcile {
        /// Then import the current record of everybody whose entry is missing or differs
        #[arg(long)]
        repair: bool,
    },
    /// Send one person's current state again, to the directory and to Clairvia
    Resend {
        /// The employee number
        employee: String,
    },
    /// Edit or list the contacts that must not be sent anything
    #[command(subcommand)]
    Suppress(suppress::Command),
    /// Continue without state that was lost and cannot be restored
    #[command(subcommand)]
    Reset(reset::Command),
    /// List who changed what, and when
    Audit,
    /// Serve a read-only page on this machine
    Console {
        /// The port on 127.0.0.1; 0 picks a free one
        #[arg(long, default_value_t = 8471)]
        port: u16,
    },
    /// Move settings to and from a stack
    #[command(subcommand)]
    Config(config::Command),
    /// Run only the fake systems, with a directory of settings that point at them
    Sandbox(demo::SandboxArguments),
}

impl Command {
    /// Returns whether the command changes the site, and so is written to the audit log.
    fn is_mutating(&self) -> bool {
        match self {
            Self::Run(arguments) => arguments.access() == Access::Work,
            Self::Parked(command) => command.access() == Access::Work,
            Self::Cursor(command) => command.access() == Access::Work,
            Self::Suppress(command) => command.access() == Access::Work,
            Self::Config(command) => !matches!(command, config::Command::Pull { .. }),
            other => {
                matches!(
                    other,
                    Self::Drop(_)
                        | Self::Up { .. }
                        | Self::Pause(_)
                        | Self::Resume(_)
                        | Self::Cancel(_)
                        | Self::Reconcile { .. }
                        | Self::Resend { .. }
                        | Self::Reset(reset::Command::ContactKey)
                )
            }
        }
    }

    fn get_usage_error(&self, has_stack: bool) -> Option<&'static str> {
        match (self, has_stack) {
            (Self::Demo(_) | Self::Sandbox(_) | Self::Init { .. }, true) => {
                Some("this command only makes a local folder, so it takes no --stack")
            }
            (Self::Reset(reset::Command::State), true) => Some("a stack has no state.db; restore its table instead"),
            (Self::Up { until_idle: false }, true) => {
                Some("a stack runs by itself; `up --until-idle` hurries it along once")
            }
            (Self::Config(config::Command::Import(_)), has_stack) => {
                has_stack.then_some("import into the folder, and then push it")
            }
            (Self::Config(_), false) => Some("name the stack with --stack NAME"),
            _ => None,
        }
    }
}

impl Cli {
    /// Executes the command.
    pub async fn execute(self) -> Result<ExitCode> {
        let snapshot =
            if matches!(self.command, Command::Up { until_idle: false }) { Level::INFO } else { Level::WARN };
        telemetry::init(
            if matches!(self.command, Command::Demo(_)) { Level::ERROR } else { snapshot },
            output::Log::default,
        );
        let (directory, out) = (&self.directory, Output { json: self.json });
        if let Some(error) = self.command.get_usage_error(self.stack.is_some()) {
            Self::command().error(ErrorKind::ArgumentConflict, error).exit();
        }
        let stack = match &self.stack {
            Some(name) => Some(Site::of_stack(name).await?),
            None => None,
        };
        let site = |access| stack.clone().map_or_else(|| Site::open(directory, access), Ok);
        if self.command.is_mutating() {
            let contacts = if let Command::Suppress(command) = &self.command { command.get_contacts() } else { &[] };
            audit::record_masked(&site(Access::Work)?, contacts).await?;
        }
        let is_success = match self.command {
            Command::Demo(arguments) => demo::demo(directory, arguments, out).await?,
            Command::Sandbox(arguments) => demo::sandbox(directory, arguments, out).await?,
            Command::Init { dir } => init::init(&directory.join(dir), out)?,
            Command::Check { connect } => {
                check::check(&site(if connect { Access::Work } else { Access::Look })?, connect, out).await?
            }
            Command::Inspect(arguments) => {
                let config =
                    stack.map_or_else(|| Config::from_directory(directory).unwrap_or_default(), |stack| stack.config);
                inspect::inspect(&config, &arguments, &mut std::io::stdout().lock())?
            }
            Command::Config(config::Command::Push) => config::push(directory, &site(Access::Look)?, out).await?,
            Command::Config(config::Command::Pull { force }) => {
                config::pull(directory, &site(Access::Look)?, force, out)?
            }
            Command::Drop(arguments) => drop::drop(&site(Access::Work)?, arguments, out).await?,
            Command::Run(arguments) => run::run(&site(arguments.access())?, arguments, out).await?,
            Command::Up { until_idle } => up::up(site(Access::Work)?, until_idle, out).await?,
            Command::Status => status::status(&site(Access::Look)?, out).await?,
            Command::Trace { id } => trace::trace(&site(Access::Look)?, &id, out).await?,
            Command::Parked(command) => parked::parked(&site(command.access())?, command, out).await?,
            Command::Cursor(command) => cursor::cursor(&site(command.access())?, command, out).await?,
            Command::Config(config::Command::Import(arguments)) => import::import(directory, &arguments, out)?,
            Command::Cancel(arguments) => pause::cancel(&site(Access::Work)?, arguments, out).await?,
            Command::Reset(reset::Command::ContactKey) => reset::reset_contact_key(&site(Access::Work)?, out).await?,
            Command::Reset(reset::Command::State) => reset::reset_state(directory, out).await?,
            Command::Reconcile { repair } => reconcile::reconcile(&site(Access::Work)?, repair, out).await?,
            Command::Resend { employee } => resend::resend(&site(Access::Work)?, &employee, out).await?,
            Command::Suppress(command) => suppress::run_command(&site(command.access())?, command, out).await?,
            Command::Audit => audit::audit(&site(Access::Look)?, out).await?,
            Command::Console { port } => console::console(site(Access::Work)?, port, out).await?,
            Command::Pause(arguments) => pause::pause(&site(Access::Work)?, &arguments, out).await?,
            Command::Resume(arguments) => pause::resume(&site(Access::Work)?, &arguments, out).await?,
        };
        Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
