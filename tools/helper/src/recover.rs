//! `iolens recover`: the logs of this node's dead jobs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use base::{console, logs};
use delivery::log_folder::{self, Saves};
use delivery::spool::{self, Outcome, Scope, Spool};
use job::naming;
use job::settings::{Environment, Settings};
use logfile::Job;

use crate::{owners, site_settings};

/// How long processes that outlive the command get to end. `mpirun` returns before aborted ranks
/// have died; a daemon is not waited for.
pub const GRACE: Duration = Duration::from_secs(2);

/// How many seconds one call on the log folder may take. No job waits for this command.
const PATIENCE: u32 = 60;

/// Goes through each spool that this user's jobs may have used.
pub fn sweep(settings: &Settings, scope: Scope) -> Vec<Outcome> {
    let spools = Spool::candidates(settings);
    spools.iter().flat_map(|spool| spool::recover(spool, scope, settings)).collect()
}

/// Writes the logs, and prints their paths.
pub fn run() -> Result<ExitCode> {
    sys::deadline::set_patience(PATIENCE);
    let settings = Settings::read(&Environment::current());
    let (mut written, mut live, mut succeeded) = (Vec::new(), 0, true);
    let mut is_one_of_many = false;
    for outcome in sweep(&settings, Scope::default()) {
        match outcome {
            Outcome::Written(path) => {
                add_saves(&path);
                written.push(text::escape(&path));
            }
            Outcome::Waiting => is_one_of_many = true,
            Outcome::Live => live += 1,
            Outcome::Failed(failure) => {
                console::warn(failure);
                succeeded = false;
            }
        }
    }
    written.dedup();
    console::print(|out| written.iter().try_for_each(|path| writeln!(out, "{path}")))?;
    if live > 0 {
        console::warn(format_args!("jobs still running, and left alone: {live}"));
    }
    // An epilog runs this on every node of a job, and not each of many may rewrite its log.
    if is_one_of_many {
        console::warn("this node's data now lies beside its job's log, where readers find it");
    } else if succeeded {
        let join = |()| logs::join(&logs::log_folder(), Saves::IfOver, |_| true);
        // That is no reason to fail: the parts stay, and readers find them.
        if let Err(error) = site_settings::check_that_log_folder_answers(&settings).and_then(join) {
            console::warn(format_args!("{error:#}"));
        }
    }
    if sys::uid() == 0 {
        succeeded &= as_other_users(&settings)?;
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Lets what the job's other nodes saved stand in for them until they are heard from.
fn add_saves(log: &[u8]) {
    let folder = &log[..log.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
    let is_its = |job: &Job| log.ends_with(naming::log_suffix(job.identity.key).as_bytes());
    let _ = log_folder::join_leftovers(folder, Saves::All, is_its);
}

/// A segment names the folder that its log goes to, so root reads and writes only as its owner.
fn as_other_users(settings: &Settings) -> Result<bool> {
    let mut succeeded = true;
    for spool in Spool::candidates(settings) {
        let base = OsStr::from_bytes(&spool.base);
        for uid in owners::others(&spool).into_keys() {
            // Not by its own path, which the owner may have no right to follow.
            let mut command = Command::new("/proc/self/exe");
            owners::become_user(command.arg0("iolens").arg("recover"), uid, None);
            command.env_clear().env("IOLENS_SPOOL_DIR", base).current_dir("/");
            let status = command.status().with_context(|| format!("cannot act as user {uid}"))?;
            succeeded &= status.success();
        }
    }
    Ok(succeeded)
}
