//! Telling a process that its job has stopped, as a script stops its monitor, from one that failed.
//! All but [`await_signalled`] may be called in a signal handler.

use alloc::format;
use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use job::JobState;
use libc::{
    SIGABRT, SIGBUS, SIGFPE, SIGHUP, SIGILL, SIGINT, SIGKILL, SIGQUIT, SIGSEGV, SIGSYS, SIGTERM,
    SIGTRAP, SIGXCPU, SIGXFSZ,
};
use logfile::Counter;
use sys::{dir, wait_for};

use super::{Context, context, gap, unseen};

/// The signals by which a process is told to end.
const REQUESTS: [c_int; 5] = [SIGTERM, SIGKILL, SIGINT, SIGHUP, SIGQUIT];
/// The signals of a crash or a passed limit.
const FAULTS: [c_int; 9] =
    [SIGSEGV, SIGABRT, SIGBUS, SIGILL, SIGFPE, SIGSYS, SIGTRAP, SIGXCPU, SIGXFSZ];
/// How long a root waits for such processes to go, in milliseconds.
const PATIENCE: u32 = 250;

/// To be called before `signal` is sent to the process `pid`, or to the group that it leads.
pub fn signalling(pid: u32, signal: c_int) {
    if REQUESTS.contains(&signal)
        && let Some(member) = context::made().and_then(Context::joined)
        && pid > 1
        && pid != sys::pid()
    {
        let slots = &member.state.signalled;
        let free = [pid, 0].iter().find_map(|&it| slots.iter().find(|at| at.load(Relaxed) == it));
        free.unwrap_or(&slots[pid as usize % slots.len()]).store(pid, Relaxed);
    }
}

/// Notes that the child `pid` has ended: by `signal`, or else by an exit.
pub fn reaped(pid: u32, signal: Option<c_int>) {
    let Some(member) = context::made().and_then(Context::joined) else { return };
    let slot = member.state.signalled.iter().find(|slot| slot.load(Relaxed) == pid);
    let was_told = slot.inspect(|slot| slot.store(0, Relaxed)).is_some();
    let is_failure = |signal| FAULTS.contains(&signal) || (signal == SIGKILL && !was_told);
    if unseen::ended(pid, signal.is_some()) && signal.is_some_and(is_failure) {
        gap::count(Counter::FailedProcesses, 1);
    }
}

/// Lets the processes go that have just been told to end. They will not write the log, so the root
/// must be the last. One that sleeps has not taken the signal for its end. For the isolated stack.
pub(super) fn await_signalled(job: &JobState) {
    let is_going = |pid| {
        let stat = dir::read_system_file(&format!("/proc/{pid}/stat"), 64);
        let after_name = stat.rsplit(|&byte| byte == b')').next();
        matches!(after_name, Some([b' ', b'R' | b'D', ..]))
    };
    let pids = || job.signalled.iter().map(|slot| slot.load(Relaxed));
    wait_for(PATIENCE, || !pids().any(|pid| pid != 0 && pid != sys::pid() && is_going(pid)));
}
