//! `iolens darshan`, and all that iolens knows of Darshan's binary format.

mod decode;
mod heatmap;
mod import;
mod job;
pub mod layout;
mod names;
mod origin;
mod records;
mod writer;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use logfile::{Layer, Profile};

use crate::logs::LogArg;
use crate::{cli, output, summary, text};
pub use decode::{Archive, near_miss};
pub use import::{job_of, profile_of};
pub use layout::is_darshan_log;
pub use names::record_id;
pub use origin::{ModuleUse, Origin, TimelineSource};
pub use writer::write;

/// The arguments of `iolens darshan`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArg,
    /// The file to write or replace [default: the log's name with .darshan, in this folder]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

/// Converts a log, and prints the path of the result.
pub fn run(args: &Args) -> Result<ExitCode> {
    let log = args.log.open()?;
    let output = args.output.clone().unwrap_or_else(|| output::named_after(&log.path, "darshan"));
    let (input_name, output_name) = (text::path(&log.path), text::path(&output));
    output::replace(&output, &[&log.path], |file| write(&log.profile, file))?;
    let left_out = layers_left_out(&log.profile);
    if !left_out.is_empty() {
        cli::warn(format_args!("left out, since Darshan's format cannot hold them: {left_out}"));
    }
    if writer::lacks_calls(&log.profile) {
        cli::warn(format_args!(
            "{input_name} is incomplete and lacks some calls, so the modules are marked partial; \
             darshan-parser needs --show-incomplete for them"
        ));
    } else if !log.profile.is_complete() {
        cli::warn(format_args!(
            "{input_name} is incomplete; `iolens summary` says what is missing"
        ));
    }
    cli::print(|out| writeln!(out, "{output_name}"))?;
    Ok(ExitCode::SUCCESS)
}

/// The layers that the job used and that Darshan has no module for.
fn layers_left_out(profile: &Profile) -> String {
    let devices = profile.devices.iter().map(|record| record.layer);
    let mut layers: BTreeSet<Layer> = profile.totals().into_keys().chain(devices).collect();
    layers.remove(&Layer::PROCESS);
    layers.retain(|&layer| layout::FILE_MODULES.iter().all(|module| module.layer != layer));
    layers.into_iter().map(summary::title).collect::<Vec<_>>().join(", ")
}
