//! `iolens darshan`: a log in Darshan's binary format.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use base::logs::LogArg;
use base::{console, output};
use darshan::Origin;
use darshan::layout::Format;
use logfile::{Layer, Profile};

/// The arguments of `iolens darshan`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    log: LogArg,
    /// The file to write or replace [default: the log's name with .darshan, in this folder]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The format: 3.41, or 3.21 for the tools of Darshan 3.2.1 to 3.4.0
    #[arg(long, value_name = "VERSION", default_value = "3.41", value_parser = written_format)]
    log_version: Format,
}

fn written_format(name: &str) -> Result<Format, &'static str> {
    let mut written = [Format::V3_21, Format::V3_41].into_iter();
    written.find(|format| format.name() == name).ok_or("iolens writes 3.21 and 3.41")
}

/// Converts a log, and prints the path of the result.
pub fn run(args: &Args) -> Result<ExitCode> {
    let log = args.log.open()?;
    let output = args.output.clone().unwrap_or_else(|| output::named_after(&log.path, "darshan"));
    let (input_name, output_name) = (text::path(&log.path), text::path(&output));
    let origin = log.origin.as_ref();
    output::replace(&output, &[&log.path], |file| {
        base::threads::in_pool(|| darshan::write_as(&log.profile, origin, args.log_version, file))
    })?;
    warn_of_layers_left_out(&log.profile, args.log_version);
    warn_of_modules_left_out(&origin.map(Origin::skipped).unwrap_or_default());
    if darshan::lacks_calls(&log.profile) {
        console::warn(format_args!(
            "{input_name} is incomplete and lacks some calls, so the modules are marked partial; \
             darshan-parser needs --show-incomplete for them"
        ));
    } else if !log.profile.is_complete() {
        console::warn(format_args!(
            "{input_name} is incomplete; `iolens summary` says what is missing"
        ));
    }
    console::print(|out| writeln!(out, "{output_name}"))?;
    Ok(ExitCode::SUCCESS)
}

/// Names the layers that the job used and that `format` has no modules for.
pub(crate) fn warn_of_layers_left_out(profile: &Profile, format: Format) {
    let devices = profile.devices.iter().map(|record| record.layer);
    let mut layers: BTreeSet<Layer> = profile.totals().into_keys().chain(devices).collect();
    layers.remove(&Layer::PROCESS);
    layers.retain(|&layer| !format.holds(layer));
    if !layers.is_empty() {
        let layers = layers.into_iter().map(text::title).collect::<Vec<_>>().join(", ");
        console::warn(format_args!("left out, since Darshan's format cannot hold them: {layers}"));
    }
}

/// Names the modules of a Darshan log that were passed over.
pub(crate) fn warn_of_modules_left_out(modules: &[impl Borrow<str>]) {
    if !modules.is_empty() {
        console::warn(format_args!(
            "left out, since iolens does not read them: {}",
            modules.join(", ")
        ));
    }
}
