//! The calls that end a child, or tell how it ended. Only its parent knows whether one that passed
//! no hook at its end has exited, was stopped, or crashed.

use core::ffi::{c_int, c_void};

use interpose::hook;
use libc::{CLD_DUMPED, CLD_EXITED, CLD_KILLED, id_t, idtype_t, pid_t, siginfo_t};
use recorder::process::{confined, stopping};

/// Makes `real`, which stores a child's status where it is told, and returns that child.
///
/// # Safety
/// `wanted` must be what the job passed for the status.
unsafe fn waiting(wanted: *mut c_int, real: impl FnOnce(*mut c_int) -> pid_t) -> pid_t {
    let mut own = 0;
    let status = if wanted.is_null() { &raw mut own } else { wanted };
    let child = real(status);
    // SAFETY: the kernel has just written it.
    if let Some(status) = (child > 0).then(|| unsafe { status.read_unaligned() })
        && (libc::WIFEXITED(status) || libc::WIFSIGNALED(status))
    {
        stopping::reaped(child as u32, libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status)));
    }
    child
}

hook! {
    fn kill(which: pid_t, signal: c_int) -> c_int {
        stopping::signalling(which.unsigned_abs(), signal);
        real(which, signal)
    }

    fn killpg(group: pid_t, signal: c_int) -> c_int {
        stopping::signalling(group.unsigned_abs(), signal);
        real(group, signal)
    }

    fn wait(status: *mut c_int) -> pid_t {
        waiting(status, |status| real(status))
    }

    fn waitpid(which: pid_t, status: *mut c_int, options: c_int) -> pid_t {
        confined::awaiting_children(which == -1, options);
        waiting(status, |status| real(which, status, options))
    }

    fn wait3(status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t {
        confined::awaiting_children(true, options);
        waiting(status, |status| real(status, options, usage))
    }

    fn wait4(which: pid_t, status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t {
        confined::awaiting_children(which == -1, options);
        waiting(status, |status| real(which, status, options, usage))
    }

    fn waitid(kind: idtype_t, which: id_t, info: *mut siginfo_t, options: c_int) -> c_int {
        confined::awaiting_children(kind == libc::P_ALL, options);
        let result = real(kind, which, info, options);
        if result == 0
            && let Some(info) = info.as_ref().filter(|info| matches!(info.si_code, CLD_EXITED | CLD_KILLED | CLD_DUMPED))
            && info.si_pid() > 0
        {
            stopping::reaped(info.si_pid() as u32, (info.si_code != CLD_EXITED).then(|| info.si_status()));
        }
        result
    }
}
