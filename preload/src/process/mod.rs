//! The start and end of a process.

mod exec;
mod go;
mod jump;
mod spawn;
mod wait;

use core::ffi::{c_char, c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use interpose::{hook, is_glibc, real};
use recorder::calls::open::share_all;
use recorder::{calls, process};
use sys::signal_stack::{self, with_room};
use sys::{isolated, keeping_errno};

use crate::stdio::settle_streams;
pub use exec::replacing;
pub use spawn::SPAWNS;

type Handler = extern "C" fn();
pub type Strings = *const *const c_char;

real! {
    fn on_exit_call = __cxa_atexit(handler: Handler, argument: *mut c_void, object: *mut c_void) -> c_int;
    fn on_quick_exit_call = __cxa_at_quick_exit(handler: Handler, object: *mut c_void) -> c_int;
    fn musl_at_quick_exit = at_quick_exit(handler: Handler) -> c_int;
    fn __register_atfork(before: Option<Handler>, parent: Option<Handler>, child: Handler, object: *mut c_void) -> c_int;
    fn pthread_atfork(before: Handler, parent: Option<Handler>, child: Handler) -> c_int;
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: Handler = stop;

/// Set once the exit handlers are registered. Both flags are relaxed: they publish nothing else.
static ARMED: AtomicBool = AtomicBool::new(false);
/// Set if the libc runs destructors after exit handlers, as musl does.
static ENDS_IN_DESTRUCTOR: AtomicBool = AtomicBool::new(false);

/// Joins the job, if that is still to be done, and tells whether this process takes part in it. Under
/// glibc that comes before any other library's constructor, unless the program was built for `gprof`.
/// So the hooks that start a process see to it too.
pub fn join(arguments: Option<Strings>) -> bool {
    static HAS_JOINED: AtomicBool = AtomicBool::new(false);
    if HAS_JOINED.swap(true, Relaxed) {
        return process::takes_part();
    }
    // SAFETY: this runs before `main`, and the handlers last as long as the process.
    keeping_errno(|| unsafe {
        crate::stdio::recognise_libc();
        arguments.inspect(|&arguments| job::keep_arguments(arguments));
        if is_glibc() {
            __register_atfork(None, None, interpose::in_child, ptr::null_mut());
        }
        let takes_part = process::initialise();
        if takes_part {
            arm();
            go::adapt(arguments);
            if is_glibc() {
                __register_atfork(Some(before_fork), None, in_child, ptr::null_mut());
            } else {
                pthread_atfork(before_fork, None, in_child);
            }
        }
        takes_part
    })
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

/// Registers a handler that ignores its argument.
pub fn call_at_exit(handler: Handler) {
    // SAFETY: this library's functions last as long as the process.
    keeping_errno(|| unsafe { on_exit_call(handler, ptr::null_mut(), ptr::null_mut()) });
}

/// Has the recorder told of an exit before the handler runs that was just registered. A program
/// registers the one that closes standard error early, and may have thousands of others.
fn announce_exit() {
    extern "C" fn begins() {
        process::exit_begins();
    }
    static LEFT: AtomicU32 = AtomicU32::new(8);
    if LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
        call_at_exit(begins);
    }
}

extern "C" fn stop() {
    if ENDS_IN_DESTRUCTOR.load(Relaxed) {
        at_exit();
    }
}

extern "C" fn at_exit() {
    with_room(|| {
        crate::stdio::settle_at_exit();
        crate::hdf5::settle();
        aio::settle_all();
        calls::exiting();
    });
}

/// Counts what is still held back, before the image ends without the usual exit handlers.
fn settle() {
    crate::stdio::settle_before_end();
    crate::hdf5::settle();
    aio::settle_all();
}

extern "C" fn at_quick_exit() {
    with_room(|| {
        settle();
        calls::exiting();
    });
}

/// To be called before any call that gives a child a copy of the process's memory.
pub extern "C" fn before_fork() {
    // Each child would otherwise count again what was read inline.
    with_room(|| {
        settle_streams();
        share_all();
        calls::mapped::forking();
    });
}

extern "C" fn in_child() {
    with_room(|| {
        process::forked();
        calls::mapped::forked();
        crate::stdio::inherit_streams();
    });
}

/// To be called last before a system call that ends the process at once.
pub fn exit_now() {
    // A signal that came while the log is written would change the exit status.
    core::mem::forget(isolated::hold_signals());
    at_quick_exit();
}

hook! {
    // Other libraries' constructors may come before this one's.
    fn __cxa_atexit(handler: *const c_void, argument: *mut c_void, object: *mut c_void) -> c_int {
        arm();
        let result = real(handler, argument, object);
        announce_exit();
        result
    }

    fn on_exit | __cxa_at_quick_exit (handler: *const c_void, argument: *mut c_void) -> c_int {
        arm();
        real(handler, argument)
    }

    fn sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) -> c_int {
        let result = real(new, old);
        if let Some(new) = new.as_ref().filter(|_| result == 0) {
            signal_stack::note(new);
        }
        result
    }

    fn _exit | _Exit (status: c_int) {
        exit_now();
        real(status)
    }
}
