//! `iolens diagnose`: a job's findings, on the screen or as JSON.

mod screen;

use std::process::ExitCode;

use analysis::Analysis;
use analysis::findings::{Finding, findings, servers, with_servers};
use anyhow::Result;
use base::console;
use base::logs::LogArg;
use serde_json::Value;

use crate::job_stats::JobStatsArg;
pub use screen::{brief, stake};

/// The arguments of `iolens diagnose`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArg,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job_stats: JobStatsArg,
}

/// Prints the findings of a log.
pub fn run(args: &Args) -> Result<ExitCode> {
    let log = args.log.open()?;
    let analysis = Analysis::of(&log.profile);
    let job_stats = args.job_stats.read()?;
    let servers = job_stats.as_ref().map(|of| of.compare(&log.profile, &analysis));
    let findings = with_servers(findings(&log.profile, &analysis), servers.as_ref());
    let out = if args.json {
        job_stats.iter().for_each(|of| of.warn());
        servers.iter().flat_map(|of| &of.absence).for_each(console::warn);
        let list: Value = findings.iter().map(Finding::json).collect();
        text::tame_json(serde_json::to_string_pretty(&list)?) + "\n"
    } else {
        screen::render(&log, &analysis, &findings)
            + &servers.as_ref().map(servers::render).unwrap_or_default()
    };
    console::print(|stdout| stdout.write_all(out.as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}
