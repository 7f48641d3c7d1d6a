//! `iolens darshan`, and all that iolens knows of Darshan's binary format.

mod heatmap;
mod job;
pub mod layout;
mod names;
mod records;
mod writer;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use logfile::{Layer, Profile};

use crate::logs::LogArg;
use crate::{cli, summary, text};
pub use layout::is_darshan_log;
pub use names::record_id;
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
    let output = args.output.clone().unwrap_or_else(|| default_output(&log.path));
    let (input_name, output_name) = (text::path(&log.path), text::path(&output));
    if let Ok(existing) = fs::metadata(&output) {
        let same =
            |input: fs::Metadata| (input.dev(), input.ino()) == (existing.dev(), existing.ino());
        ensure!(
            !fs::metadata(&log.path).is_ok_and(same),
            "{output_name} is the log itself; name another file with -o"
        );
        ensure!(!existing.is_dir(), "{output_name} is a folder; name a file with -o");
        // The rename would put a file in the place of a device such as /dev/null.
        ensure!(existing.is_file(), "{output_name} is not a regular file; name one with -o");
    }
    replace(&output, &log.profile).with_context(|| format!("cannot write {output_name}"))?;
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

fn default_output(log: &Path) -> PathBuf {
    let is_ours = log.extension() == Some(OsStr::new("iolens"));
    let mut name =
        if is_ours { log.file_stem() } else { log.file_name() }.unwrap_or_default().to_owned();
    name.push(".darshan");
    name.into()
}

/// Writes a private file under a hidden name, so that `path` is never half written.
fn replace(path: &Path, profile: &Profile) -> std::io::Result<()> {
    // A link keeps its place and its target is replaced: it may be /dev/stdout.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().prefix(".iolens-").make_in(folder, |name| {
        // Opened here, since tempfile's own errors name the hidden file.
        fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(name)
    })?;
    write(profile, file.as_file_mut())?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
