//! The start and end of a process, and the calls that make new ones.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use interpose::{Real, find_next, hook, jump, real};
use libc::{FILE, pid_t};
use recorder::calls::open::{forget, forget_range, share_all};
use recorder::calls::{Outcome, stream};
use recorder::process;
use recorder::sys::workshop;

type Handler = extern "C" fn();
type Strings = *const *const c_char;

real! {
    fn __cxa_atexit(handler: Handler, argument: *mut c_void, object: *mut c_void) -> c_int;
    fn __cxa_at_quick_exit(handler: Handler, object: *mut c_void) -> c_int;
    fn __register_atfork(before: Handler, parent: Option<Handler>, child: Handler, object: *mut c_void) -> c_int;
    fn pthread_atfork(before: Handler, parent: Option<Handler>, child: Handler) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: Handler = start;

extern "C" fn start() {
    let saved = recorder::sys::errno();
    // SAFETY: constructors run before `main`, and the handlers last as long as the process.
    unsafe {
        let is_glibc = find_next(c"gnu_get_libc_version").is_some();
        if is_glibc {
            stream::assume_glibc();
        }
        if process::initialise() {
            // Registered before libc registers the loader's, so it runs after all destructors.
            arm();
            process::on_late_start(&(arm as fn() -> bool));
            if is_glibc {
                __cxa_at_quick_exit(at_quick_exit, ptr::null_mut());
                __register_atfork(before_fork, None, in_child, ptr::null_mut());
            } else {
                pthread_atfork(before_fork, None, in_child);
            }
        }
    }
    recorder::sys::set_errno(saved);
}

fn arm() -> bool {
    // SAFETY: the handler ignores its argument, and lasts as long as the process.
    unsafe { __cxa_atexit(at_exit, ptr::null_mut(), ptr::null_mut()) == 0 }
}

extern "C" fn at_exit() {
    crate::stdio::each_stream(stream::settle_finally);
    process::exiting();
}

extern "C" fn at_quick_exit() {
    process::exiting();
}

extern "C" fn before_fork() {
    share_all();
}

extern "C" fn in_child() {
    process::forked();
}

/// For a call that replaces the image if it succeeds.
fn replacing<R>(real: impl FnOnce() -> R) -> R {
    process::leaving();
    let result = real();
    process::resume();
    result
}

/// For a call that starts a process inside libc, where no other hook sees it.
fn spawning<R>(real: impl FnOnce() -> R) -> R {
    share_all();
    real()
}

/// To be called last before a system call that ends the process at once.
pub fn exit_now() {
    // A signal that came while the log is written would change the exit status.
    workshop::block_signals();
    process::exiting();
}

hook! {
    fn _exit | _Exit (status: c_int) {
        exit_now();
        real(status)
    }

    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing(|| real(path, arguments, environment))
    }

    fn execvpe(name: *const c_char, arguments: Strings, environment: Strings) -> c_int {
        replacing(|| real(name, arguments, environment))
    }

    fn execv | execvp (path: *const c_char, arguments: Strings) -> c_int {
        replacing(|| real(path, arguments))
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
    core::arch::naked_asm!("push rax", "call {}", "pop rcx", "jmp rax", sym prepare)
}
