//! A command that ends in a program which does not load the library, such as a static one. No hook
//! sees that end, so `iolens run` adds to the log what it knows as the parent.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fs};

use base::console;
use delivery::log_folder;
use delivery::spool::Label;
use job::program::{Caller, Program};
use job::settings::{Environment, Settings};
use job::{Destination, Partial};
use logfile::{Counter, Counters, Gap, KilledProcess, Layer, Profile, WallTime};
use sys::kernel_totals::KernelTotals;

use crate::child;

/// Set for a process of this command that is to become the program which its arguments name.
const STAND_IN: &str = "iolens_stand_in";

fn is_unprofiled(program: &OsStr) -> bool {
    let name = CString::new(program.as_bytes()).unwrap_or_default();
    Program::Named(name.as_ptr()).inspect(Caller::OUTSIDE).is_some_and(|it| it.is_unprofiled)
}

/// The command that starts `program`. If that will not load the library, a stand-in with the same
/// arguments does and then becomes it. So there is a job, and the program's children are all in it.
pub fn command(program: &OsStr) -> Command {
    if !is_unprofiled(program) {
        return Command::new(program);
    }
    let mut command = Command::new("/proc/self/exe");
    command.arg0(program).env(STAND_IN, "1");
    command
}

/// If this process is a stand-in, becomes the program, or else returns the status for that failure.
pub fn as_stand_in() -> Option<ExitCode> {
    env::var_os(STAND_IN)?;
    // SAFETY: this process has no other thread yet.
    unsafe { env::remove_var(STAND_IN) };
    let mut arguments = env::args_os();
    let program = arguments.next()?;
    Some(child::cannot_run(&program, &Command::new(&program).args(arguments).exec()))
}

/// How the command's own process ended.
pub struct Ending {
    pid: u32,
    status: ExitStatus,
    time: WallTime,
    /// The kernel's totals for it and the children that it waited for.
    totals: Counters,
    /// The command's words, if its own program is the one that does not load the library.
    words: Vec<Vec<u8>>,
}

impl Ending {
    /// That of the process `pid`, which has just been waited for. `kernel` was started before it.
    pub fn new(pid: u32, status: ExitStatus, kernel: &KernelTotals, words: &[OsString]) -> Ending {
        let mut totals = Counters::default();
        kernel.advance(|counter, amount| totals.add(counter, amount));
        let words = if is_unprofiled(&words[0]) { words } else { &[] };
        let words = words.iter().map(|word| word.as_bytes().into()).collect();
        Ending { pid, status, time: sys::clock::wall(), totals, words }
    }

    /// Adds it to the log at `path`, which holds `profile`, if that is the process's log and lacks
    /// its end. Tells whether it did.
    pub fn amend(&self, path: &Path, profile: &Profile, settings: &Settings) -> bool {
        let Some(partial) = self.missing_from(path, profile, settings) else { return false };
        log_folder::deliver(vec![partial], log_folder::Joiner::Tool).map_err(console::warn).is_ok()
    }

    fn missing_from(&self, path: &Path, profile: &Profile, settings: &Settings) -> Option<Partial> {
        let mut job = Some(&profile.job).filter(|job| job.command.pid == self.pid)?.clone();
        let logged = profile.totals().remove(&Layer::PROCESS)?;
        let went_on_unseen = Gap::UnprofiledProgram.count(&logged) > 0;
        let left_unseen = self.status.code().is_some() && logged[Counter::KernelReads] == 0;
        if job.ranks != 1 || !(went_on_unseen || left_unseen) {
            return None;
        }
        let rest = self.totals.nonzero().map(|(it, all)| (it, all.saturating_sub(logged[it])));
        let mut counters: Counters = rest.collect();
        // The process wrote the log before its `exec`.
        counters.add(Counter::OtherBytesWritten, fs::metadata(path).ok()?.len());
        if !self.words.is_empty() {
            // The log may be named after a child, since only its work was seen.
            let moved =
                [Counter::KernelBytesRead, Counter::KernelBytesWritten].map(|it| counters[it]);
            let moved = Counters::from_iter(
                [Counter::BytesRead, Counter::BytesWritten].into_iter().zip(moved),
            );
            let work = job::work(&self.words, (0, 0), &[(Layer::POSIX, moved)].into());
            job.program = logfile::Program::with_work(work.max(logfile::Program::BUSY + 1));
            job.command.arguments.clone_from(&self.words);
            job.mask(&mut Environment::current().secrets());
        }
        let mut part = Profile::default();
        let is_named = profile.losses.killed.iter().any(|killed| killed.pid == self.pid);
        if self.status.signal().is_some() && !is_named {
            counters.add(Counter::KilledProcesses, 1);
            let (rank, host, pid) = (job.command.rank, sys::host(), self.pid);
            let program = job.command.arguments.first().cloned().unwrap_or_default();
            part.losses.killed.push(KilledProcess { rank, host, pid, program });
        }
        job.end = job.end.max(self.time);
        let own = job::standing(&Environment::current(), settings, job.start).origin.job;
        let mut destination = Destination {
            folder: path.parent()?.as_os_str().as_bytes().into(),
            name: Some(path.file_name()?.to_str()?.into()),
            provisional: false,
            ..own.destination
        };
        destination.terms.waive();
        let label = Label::new(job.identity.key);
        let profile = Profile { job, ..part };
        let mut partial = Partial { profile, destination, owed: true, offered_to: None };
        partial.add_to_processes(counters);
        Some(label.stamp(partial))
    }
}
