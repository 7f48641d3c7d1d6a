//! The calls that make a process, but for `fork`, which runs the handlers that the constructor gave
//! it.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use interpose::{Real, Table, detour, hook, typed_routes};
use job::program::Program;
use libc::{FILE, pid_t};
use recorder::calls::exec::{self};
use recorder::calls::open::{forget, forget_range, share_all};
use recorder::calls::{self, Outcome};
use recorder::process;
use sys::signal_stack::with_room;

use super::{Strings, before_fork, exit_now, join, settle};
use crate::stdio::settle_streams;

/// What a child of `clone` runs.
type Body = Option<unsafe extern "C" fn(usize) -> c_int>;

/// Runs the body of a child that has memory of its own. libc ends it without any exit handler.
///
/// # Safety
/// `task` must be the exposed address of the body and its argument.
unsafe extern "C" fn cloned(task: usize) -> c_int {
    interpose::in_child();
    process::forked();
    // SAFETY: the child has a copy of the hook's frame, and the body is the job's for this
    // argument.
    let status = unsafe {
        let (body, argument) = ptr::with_exposed_provenance::<(Body, usize)>(task).read();
        body.map_or(0, |body| body(argument))
    };
    exit_now();
    status
}

/// For a call that starts a process inside libc, where no other hook sees it.
fn spawning<R>(real: impl FnOnce() -> R) -> R {
    join(None);
    share_all();
    real()
}

hook! {
    // The parent leaves by libc's own `_exit`, and the child's standard descriptors are replaced.
    fn daemon(keep_folder: c_int, keep_descriptors: c_int) -> c_int {
        settle();
        let result = calls::leaving(false, || real(keep_folder, keep_descriptors));
        if result == 0 && keep_descriptors == 0 {
            forget_range(0, 2);
        }
        result
    }

    fn forkpty(master: *mut c_int, name: *mut c_char, modes: *const c_void, size: *const c_void) -> pid_t {
        let pid = real(master, name, modes, size);
        if pid == 0 {
            forget_range(0, 2);
        }
        pid
    }

    fn login_tty(fd: c_int) -> c_int {
        let result = real(fd);
        forget_range(0, 2);
        forget(fd);
        result
    }

    fn clone | __clone (
        body: Body, stack: usize, flags: c_int, argument: usize, parent_id: usize, tls: usize, child_id: usize,
    ) -> c_int {
        // Before glibc 2.34, `pthread_create` comes this way. A thread shares no file with another
        // process.
        if flags & libc::CLONE_THREAD != 0 && flags & libc::CLONE_FILES != 0 {
            return real(body, stack, flags, argument, parent_id, tls, child_id);
        }
        let start = |body, argument| spawning(|| real(body, stack, flags, argument, parent_id, tls, child_id));
        if flags & libc::CLONE_VM == 0 && body.is_some() {
            settle_streams();
            return start(Some(cloned), ptr::from_ref(&(body, argument)).expose_provenance());
        }
        sys::reclaimer::note_clone(flags);
        if flags & (libc::CLONE_VFORK | libc::CLONE_SETTLS) == libc::CLONE_VFORK {
            process::vforking();
        }
        start(body, argument)
    }

    // It runs no `atfork` handlers.
    fn _Fork() -> pid_t {
        before_fork();
        let pid = real();
        if pid == 0 {
            interpose::in_child();
            process::forked();
        }
        pid
    }

    fn system(command: *const c_char) -> c_int {
        exec::spawn_shell(|| spawning(|| real(command)))
    }

    fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
        let pipe = exec::spawn_shell(|| spawning(|| real(command, mode)));
        if !pipe.failed() {
            forget(crate::stdio::descriptor(pipe));
        }
        pipe
    }
}

/// The routes of those whose oldest version also runs scripts, and of those that programs probe
/// for.
pub static SPAWNS: Table = typed_routes! {
    |call, real|

    fn posix_spawn | pidfd_spawn (
        pid: *mut pid_t, path: *const c_char, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, environment: Strings,
    ) -> c_int {
        let start = |passed| spawning(|| real(pid, path, actions, attributes, arguments, passed));
        with_room(|| exec::spawn(Program::path(path), environment, start))
    }

    fn posix_spawnp | pidfd_spawnp (
        pid: *mut pid_t, name: *const c_char, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, environment: Strings,
    ) -> c_int {
        let start = |passed| spawning(|| real(pid, name, actions, attributes, arguments, passed));
        with_room(|| exec::spawn(Program::Named(name), environment, start))
    }
};

// `vfork` returns twice on one stack, so its hook can have no frame: it prepares, and then jumps.
detour! {
    vfork => prepare_vfork,
}

extern "C" fn prepare_vfork(_: &mut [usize; 3], _: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"vfork");
    join(None);
    process::vforking();
    share_all();
    REAL.get().map_or(libc::fork as *mut c_void, ptr::NonNull::as_ptr)
}
