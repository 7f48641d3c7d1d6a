//! The start and end of a process, and the calls that make new ones.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Real, find_next, hook, jump, real};
use libc::{FILE, pid_t};
use recorder::calls::open::{forget, forget_range, share_all};
use recorder::calls::{Outcome, stream};
use recorder::process;
use recorder::sys::workshop;

use crate::stdio::settle_streams;

type Handler = extern "C" fn();
type Strings = *const *const c_char;

real! {
    fn on_exit_call = __cxa_atexit(handler: Handler, argument: *mut c_void, object: *mut c_void) -> c_int;
    fn on_quick_exit_call = __cxa_at_quick_exit(handler: Handler, object: *mut c_void) -> c_int;
    fn musl_at_quick_exit = at_quick_exit(handler: Handler) -> c_int;
    fn __register_atfork(before: Handler, parent: Option<Handler>, child: Handler, object: *mut c_void) -> c_int;
    fn pthread_atfork(before: Handler, parent: Option<Handler>, child: Handler) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings) = start;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: Handler = stop;

/// Set once the exit handlers are registered.
static ARMED: AtomicBool = AtomicBool::new(false);
/// Set if the libc runs destructors after exit handlers, as musl does.
static ENDS_IN_DESTRUCTOR: AtomicBool = AtomicBool::new(false);

fn is_glibc() -> bool {
    find_next(c"gnu_get_libc_version").is_some()
}

/// Only glibc passes the program's arguments.
extern "C" fn start(_: c_int, arguments: Strings) {
    let saved = recorder::sys::errno();
    let is_glibc = is_glibc();
    crate::dlsym::start();
    // SAFETY: constructors run before `main`, and the handlers last as long as the process.
    unsafe {
        if is_glibc {
            stream::assume_glibc();
            recorder::job::keep_arguments(arguments);
        }
        if process::initialise() {
            arm();
            if is_glibc {
                __register_atfork(before_fork, None, in_child, ptr::null_mut());
            } else {
                pthread_atfork(before_fork, None, in_child);
            }
        }
    }
    recorder::sys::set_errno(saved);
}

/// Registers the exit handlers before anyone else's, so that they run last. glibc runs destructors
/// from a handler that it registers after all constructors.
fn arm() {
    if ARMED.swap(true, Relaxed) {
        return;
    }
    // SAFETY: the handlers ignore their argument, and last as long as the process.
    unsafe {
        if is_glibc() {
            on_exit_call(at_exit, ptr::null_mut(), ptr::null_mut());
            on_quick_exit_call(at_quick_exit, ptr::null_mut());
        } else {
            ENDS_IN_DESTRUCTOR.store(true, Relaxed);
            musl_at_quick_exit(at_quick_exit);
        }
    }
}

extern "C" fn stop() {
    if ENDS_IN_DESTRUCTOR.load(Relaxed) {
        at_exit();
    }
}

extern "C" fn at_exit() {
    if process::is_recording() {
        crate::stdio::each_stream(stream::settle_at_exit);
    }
    crate::hdf5::settle();
    process::exiting();
}

extern "C" fn at_quick_exit() {
    settle_streams();
    crate::hdf5::settle();
    process::exiting();
}

extern "C" fn before_fork() {
    // Each child would otherwise count again what was read inline.
    settle_streams();
    share_all();
}

extern "C" fn in_child() {
    process::forked();
    crate::stdio::inherit_streams();
}

/// What a child of `clone` runs.
type Body = Option<unsafe extern "C" fn(usize) -> c_int>;

/// Runs the body of a child that has memory of its own. libc ends it without any exit handler.
unsafe extern "C" fn cloned(task: usize) -> c_int {
    process::forked();
    // SAFETY: the child has a copy of the hook's frame, and the body is the job's for this argument.
    let status = unsafe {
        let (body, argument) = ptr::with_exposed_provenance::<(Body, usize)>(task).read();
        body.map_or(0, |body| body(argument))
    };
    exit_now();
    status
}

/// For a call that replaces the image if it succeeds.
pub fn replacing<R>(real: impl FnOnce() -> R) -> R {
    settle_streams();
    crate::hdf5::settle();
    process::leaving();
    let result = real();
    process::resume();
    result
}

/// The same, for one that is given the program's path.
fn replacing_with(path: *const c_char, real: impl FnOnce() -> c_int) -> c_int {
    if process::is_no_program(path) { real() } else { replacing(real) }
}

/// For a call that starts a process inside libc, where no other hook sees it.
fn spawning<R>(real: impl FnOnce() -> R) -> R {
    share_all();
    real()
}

/// To be called last before a system call that ends the process at once.
pub fn exit_now() {
    // A signal that came while the log is written would change the exit status.
    core::mem::forget(workshop::hold_signals());
    settle_streams();
    crate::hdf5::settle();
    process::exiting();
}

hook! {
    // Other libraries' constructors may come before this one's.
    fn __cxa_atexit(handler: *const c_void, argument: *mut c_void, object: *mut c_void) -> c_int {
        arm();
        real(handler, argument, object)
    }

    fn on_exit | __cxa_at_quick_exit (handler: *const c_void, argument: *mut c_void) -> c_int {
        arm();
        real(handler, argument)
    }

    fn _exit | _Exit (status: c_int) {
        exit_now();
        real(status)
    }

    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing_with(path, || real(path, arguments, environment))
    }

    fn execvpe(name: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing(|| real(name, arguments, environment))
    }

    fn execv(path: *const c_char, arguments: Strings) -> c_int {
        replacing_with(path, || real(path, arguments))
    }

    fn execvp(name: *const c_char, arguments: Strings) -> c_int {
        replacing(|| real(name, arguments))
    }

    fn fexecve(fd: c_int, arguments: Strings, environment: Strings) -> c_int {
        replacing(|| real(fd, arguments, environment))
    }

    fn execveat(folder: c_int, path: *const c_char, arguments: Strings, environment: Strings, flags: c_int) -> c_int {
        replacing(|| real(folder, path, arguments, environment, flags))
    }

    // The parent leaves by libc's own `_exit`, and the child's standard descriptors are replaced.
    fn daemon(keep_folder: c_int, keep_descriptors: c_int) -> c_int {
        let result = replacing(|| real(keep_folder, keep_descriptors));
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
        // Before glibc 2.34, `pthread_create` comes this way. A thread shares no file with another process.
        if flags & libc::CLONE_THREAD != 0 && flags & libc::CLONE_FILES != 0 {
            return real(body, stack, flags, argument, parent_id, tls, child_id);
        }
        let start = |body, argument| spawning(|| real(body, stack, flags, argument, parent_id, tls, child_id));
        if flags & libc::CLONE_VM == 0 && body.is_some() {
            settle_streams();
            return start(Some(cloned), ptr::from_ref(&(body, argument)).expose_provenance());
        }
        if flags & (libc::CLONE_VFORK | libc::CLONE_SETTLS) == libc::CLONE_VFORK {
            process::vforking();
        }
        start(body, argument)
    }

    // It runs no `atfork` handlers.
    fn _Fork() -> pid_t {
        let pid = spawning(|| real());
        if pid == 0 {
            process::forked();
        }
        pid
    }

    fn posix_spawn | posix_spawnp (
        pid: *mut pid_t, path: *const c_char, actions: *const c_void, attributes: *const c_void,
        arguments: Strings, environment: Strings,
    ) -> c_int {
        spawning(|| real(pid, path, actions, attributes, arguments, environment))
    }

    fn system(command: *const c_char) -> c_int {
        spawning(|| real(command))
    }

    fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
        let pipe = spawning(|| real(command, mode));
        if !pipe.failed() {
            forget(crate::stdio::descriptor(pipe));
        }
        pipe
    }
}

jump! {
    execl => iolens_execl,
    execlp => iolens_execlp,
    execle => iolens_execle,
}

/// `vfork` returns twice on one stack, so its hook can have no frame: it prepares, and then jumps.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn vfork() -> pid_t {
    extern "C" fn prepare() -> *mut c_void {
        static REAL: Real = Real::new("vfork\0");
        process::vforking();
        share_all();
        REAL.get().map_or(libc::fork as *mut c_void, ptr::NonNull::as_ptr)
    }
    core::arch::naked_asm!(interpose::asm_detour!(), sym prepare)
}
