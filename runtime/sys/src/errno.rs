//! The job's `errno`, which the library leaves as it finds it.

use core::ffi::c_int;

use crate::thread;

/// The calling thread's `errno`.
#[inline]
pub fn errno() -> c_int {
    thread::current().errno().get()
}

/// Sets the calling thread's `errno`.
#[inline]
pub fn set_errno(value: c_int) {
    thread::current().errno().set(value);
}

/// Runs `work`, and puts `errno` back as it was: for what a hook asks beside the real call.
#[inline(always)]
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let saved = errno();
    let result = work();
    set_errno(saved);
    result
}
