//! What was found in a library stays valid when the job closes it.
//!
//! Keeping a library loaded takes `dlopen`, and so the loader's lock. A hook must not wait for that:
//! its thread may be one that a constructor waits for. So a library is only noted when an address in
//! it is kept, and opened when the job next calls `dlclose`, which takes that lock anyway.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::lookup::path_at;
use crate::route::Callers;

/// The start of each library that is to stay, and whether it has been opened.
static NOTED: [(AtomicUsize, AtomicBool); 64] =
    [const { (AtomicUsize::new(0), AtomicBool::new(false)) }; 64];

/// Keeps the library that starts at `start` from being unloaded.
pub(crate) fn keep_loaded(start: usize) {
    let takes = |(slot, _): &(AtomicUsize, _)| {
        slot.compare_exchange(0, start, AcqRel, Acquire).err().is_none_or(|other| other == start)
    };
    if !NOTED.iter().any(takes) {
        open(start);
    }
}

fn open(start: usize) {
    // SAFETY: the path is the loader's own, of a library that nobody has closed yet.
    unsafe {
        let errno = *libc::__errno_location();
        if let Some(path) = path_at(start) {
            libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        }
        *libc::__errno_location() = errno;
    }
}

/// Makes the job's call of `dlclose`.
pub fn closing<R>(real: impl FnOnce() -> R) -> R {
    for (start, is_open) in &NOTED {
        let start = start.load(Acquire);
        // Threads that race here both open it, so that neither closes it first.
        if start != 0 && !is_open.load(Acquire) {
            open(start);
            is_open.store(true, Release);
        }
    }
    let result = real();
    Callers::forget_unloaded();
    result
}
