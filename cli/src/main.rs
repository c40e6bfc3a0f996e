//! The `tieline` command.

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = tieline::Cli::parse();
    match tieline_shared::runtime::build_executor()
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(cli.execute()))
    {
        Ok(code) => code,
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("tieline: {error:#}");
            ExitCode::FAILURE
        }
    }
}
