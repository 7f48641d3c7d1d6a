//! `iolens summary`: one screen on a job, or the same as JSON.

mod figures;
mod glance;
mod gpu;
mod json;
mod notes;
mod screen;
mod transfers;

use std::process::ExitCode;

use anyhow::Result;
use logfile::Profile;

use crate::logs::LogArg;
use crate::{cli, text};
pub use json::key;
pub use screen::{local_time, title};

/// The arguments of `iolens summary`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArg,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also list every record
    #[arg(long)]
    files: bool,
}

/// Prints the summary of a log.
pub fn run(args: &Args) -> Result<ExitCode> {
    let log = args.log.open()?;
    cli::print(|out| {
        if args.json {
            return json::write(out, &log, args.files);
        }
        let screen = screen::render(&log.profile, log.origin.as_ref());
        write!(out, "Log      {}\n{screen}", text::path(&log.path))?;
        if args.files { screen::write_records(out, &log.profile) } else { Ok(()) }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The summary as text, ending in a line break.
pub fn render(profile: &Profile) -> String {
    screen::render(profile, None)
}
