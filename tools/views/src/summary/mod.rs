//! `iolens summary`: one screen on a job, or the same as JSON.

mod allocation;
mod figures;
mod gpu;
mod json;
mod mapped;
mod mounts;
mod network;
mod node;
mod notes;
mod overview;
mod phases;
mod screen;
mod servers;
mod steps;
mod transfers;

use std::process::ExitCode;

use analysis::Analysis;
use anyhow::Result;
use base::console;
use base::logs::LogArg;
use logfile::Profile;

use crate::job_stats::JobStatsArg;
pub use allocation::facts as allocation_facts;
pub use mapped::block as mapped_block;
pub use mounts::blocks as mount_blocks;
pub use network::block as network_block;
pub use node::lines as node_lines;
pub use notes::notes;
pub use steps::{block as steps_block, others as other_logs};

/// A table with sentences below it, which the report shows too.
pub struct Block {
    /// The headings.
    pub columns: Vec<(&'static str, text::Align)>,
    /// The cells.
    pub rows: Vec<Vec<String>>,
    /// The sentences.
    pub remarks: Vec<String>,
}

impl Block {
    /// Those on device copies and on the use of GPUs, where the log has any.
    pub fn of_devices(analysis: &Analysis, most_gpus: usize) -> Vec<Block> {
        let gpus = analysis.gpu.as_ref().map(|of| gpu::block(of, most_gpus));
        transfers::block(&analysis.transfers).into_iter().chain(gpus).collect()
    }

    fn render(self) -> String {
        let table = (!self.rows.is_empty()).then(|| text::table(&self.columns, self.rows));
        table.into_iter().chain(self.remarks.into_iter().map(|remark| remark + "\n")).collect()
    }
}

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
    #[command(flatten)]
    job_stats: JobStatsArg,
}

/// Prints the summary of a log.
pub fn run(args: &Args) -> Result<ExitCode> {
    let log = args.log.open()?;
    let job_stats = args.job_stats.read()?;
    console::print(|out| {
        if args.json {
            return json::write(out, &log, args.files, job_stats.as_ref());
        }
        let screen = screen::render(&log.profile, log.origin.as_ref(), job_stats.as_ref());
        write!(out, "Log      {}{}\n{screen}", text::path(&log.path), other_logs(&log.profile))?;
        if args.files { screen::write_records(out, &log.profile) } else { Ok(()) }
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The summary as text, ending in a line break.
pub fn render(profile: &Profile) -> String {
    screen::render(profile, None, None)
}
