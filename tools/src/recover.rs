//! `iolens recover`: the logs of this node's dead jobs.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use recorder::settings::{Environment, Settings};
use recorder::spool::{self, Outcome, Scope, Spool};

use crate::{cli, logs, text};

/// Goes through each spool that this user's jobs may have used.
pub fn sweep(settings: &Settings, scope: Scope) -> Vec<Outcome> {
    let spools = Spool::candidates(settings);
    spools.iter().flat_map(|spool| spool::recover(spool, scope, settings)).collect()
}

/// Writes the logs, and prints their paths.
pub fn run() -> Result<ExitCode> {
    let settings = Settings::read(&Environment::current());
    let (mut written, mut live, mut succeeded) = (Vec::new(), 0, true);
    for outcome in sweep(&settings, Scope::default()) {
        match outcome {
            Outcome::Written(path) => written.push(text::escape(&path).to_string()),
            Outcome::Live => live += 1,
            Outcome::Failed(failure) => {
                cli::warn(failure);
                succeeded = false;
            }
        }
    }
    written.dedup();
    cli::print(|out| written.iter().try_for_each(|path| writeln!(out, "{path}")))?;
    if live > 0 {
        cli::warn(format_args!("jobs still running, and left alone: {live}"));
    }
    // Listing the logs adds the parts that were left beside them.
    let _ = logs::list(&logs::log_folder());
    if recorder::sys::uid() == 0 {
        succeeded &= as_other_users(&settings)?;
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A segment names the folder that its log goes to, so root reads and writes only as its owner.
fn as_other_users(settings: &Settings) -> Result<bool> {
    let mut succeeded = true;
    for spool in Spool::candidates(settings) {
        let base = OsStr::from_bytes(&spool.base);
        for entry in fs::read_dir(base).into_iter().flatten().flatten() {
            let Ok(owner) = entry.metadata() else { continue };
            let is_theirs = entry.file_name() == *format!("{}{}", Spool::PREFIX, owner.uid());
            if is_theirs && owner.is_dir() && owner.uid() != 0 {
                // Not by its own path, which the owner may have no right to follow.
                let mut command = Command::new("/proc/self/exe");
                command.arg0("iolens").arg("recover").uid(owner.uid()).gid(owner.gid());
                command.env_clear().env("IOLENS_SPOOL_DIR", base).current_dir("/");
                let status = command
                    .status()
                    .with_context(|| format!("cannot act as user {}", owner.uid()))?;
                succeeded &= status.success();
            }
        }
    }
    Ok(succeeded)
}
