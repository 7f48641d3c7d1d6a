//! `iolens recover`: the logs of this node's dead jobs.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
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

use crate::site_settings;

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
        for uid in other_owners(&spool) {
            // Not by its own path, which the owner may have no right to follow.
            let mut command = Command::new("/proc/self/exe");
            become_user(command.arg0("iolens").arg("recover"), uid);
            command.env_clear().env("IOLENS_SPOOL_DIR", base).current_dir("/");
            let status = command.status().with_context(|| format!("cannot act as user {uid}"))?;
            succeeded &= status.success();
        }
    }
    Ok(succeeded)
}

/// The users, root apart, who have a spool beside this one.
pub fn other_owners(spool: &Spool) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(OsStr::from_bytes(&spool.base)).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        let owner = entry.metadata().ok()?;
        let is_theirs = entry.file_name() == *format!("{}{}", Spool::PREFIX, owner.uid());
        (is_theirs && owner.is_dir() && owner.uid() != 0).then_some(owner.uid())
    })
}

/// The groups of a user, the primary one first. A project's log folder is often open to a group
/// only.
fn groups_of(uid: u32) -> Vec<libc::gid_t> {
    /// The group of a user whom this node does not know.
    const NOGROUP: libc::gid_t = 65534;
    let mut groups = vec![0; 65536];
    let mut count = groups.len() as libc::c_int;
    // SAFETY: this process has one thread, so the entry stays; `count` is the list's length.
    unsafe {
        let Some(user) = libc::getpwuid(uid).as_ref() else { return vec![NOGROUP] };
        let primary = user.pw_gid;
        libc::getgrouplist(user.pw_name, primary, groups.as_mut_ptr(), &mut count);
        groups.truncate(count as usize);
        groups.sort_by_key(|&group| group != primary);
    }
    groups
}

fn become_user(command: &mut Command, uid: u32) {
    let groups = groups_of(uid);
    // SAFETY: the child makes only calls that are safe after a fork, on a list that it owns.
    unsafe {
        command.pre_exec(move || {
            let changed = libc::setgroups(groups.len(), groups.as_ptr()) == 0
                && libc::setgid(groups[0]) == 0
                && libc::setuid(uid) == 0;
            if changed { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        });
    }
}
