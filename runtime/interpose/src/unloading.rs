//! Keeping `dlclose` apart from the threads that read the loader's lists without its lock.
//!
//! A first call of a function may come from a thread that a constructor waits for, so it cannot
//! take the lock of `dlopen`. It counts itself as a reader instead, and `dlclose` lets the readers
//! finish. A destructor may wait for a reader in turn, so each wait has a bound.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::chain;
use crate::host::Host;

/// The number of readers, and the flags below. Each side acquires as it starts and releases as it
/// ends.
static STATE: AtomicUsize = AtomicUsize::new(0);
const CLOSING: usize = 1 << 63;
/// A reader has waited in vain for this `dlclose`, so no other tries.
const OVERDUE: usize = 1 << 62;
/// The thread that is in `dlclose`, which alone compares equal to this.
static CLOSER: AtomicUsize = AtomicUsize::new(0);
/// How often a reader has given up.
static FAILURES: AtomicUsize = AtomicUsize::new(0);

/// Set once destructors have begun to run at exit.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

pub(crate) fn note_ending() {
    IS_ENDING.store(true, Relaxed);
}

pub(crate) fn is_ending() -> bool {
    IS_ENDING.load(Relaxed)
}

/// How long a reader waits for destructors, and `dlclose` for readers, in milliseconds. Readers
/// wait for nothing, so only one that is gone takes that long.
const FOR_DESTRUCTORS: u32 = 250;
const FOR_READERS: u32 = 5000;

fn this_thread() -> usize {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { libc::__errno_location() }.addr()
}

/// Runs `work` while `dlclose` unloads nothing. If that cannot be had, the gap is admitted.
pub(crate) fn while_loaded<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    let result = start_reading().then(work).flatten();
    // A wait that gave up, or a fork from a signal handler, has cleared the count.
    let _ = STATE.fetch_update(Release, Relaxed, |state| (state as u32 != 0).then(|| state - 1));
    result
}

fn start_reading() -> bool {
    let is_free =
        STATE.fetch_add(1, Acquire) & CLOSING == 0 || CLOSER.load(Relaxed) == this_thread();
    is_free && !chain::is_unmapping() || wait_for_closer()
}

#[cold]
fn wait_for_closer() -> bool {
    let Some(host) = Host::current() else { return false };
    (host.wait_for)(FOR_DESTRUCTORS, &|| STATE.load(Relaxed) & (CLOSING | OVERDUE) != CLOSING);
    let give_up = |state| (state & CLOSING != 0).then_some(state | OVERDUE);
    let is_free = STATE.fetch_update(Acquire, Acquire, give_up).is_err() && !chain::is_unmapping();
    if !is_free {
        FAILURES.fetch_add(1, Relaxed);
        (host.admit_gap)();
    }
    is_free
}

/// What `work` gives, unless it may have overlooked an object for want of [`while_loaded`].
pub(crate) fn if_all_seen<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    let before = FAILURES.load(Relaxed);
    work().filter(|_| FAILURES.load(Relaxed) == before)
}

/// Runs `close` while no other thread reads. The caller holds the loader's lock.
pub(crate) fn without_readers<T>(host: &Host, close: impl FnOnce() -> T) -> T {
    if !chain::is_glibc() || CLOSER.swap(this_thread(), Relaxed) == this_thread() {
        return close();
    }
    let is_taken = || {
        STATE.compare_exchange(0, CLOSING, Acquire, Relaxed).unwrap_or_else(|state| state) as u32
            == 0
    };
    (host.wait_for)(FOR_READERS, &is_taken);
    let _ = STATE.fetch_update(Acquire, Relaxed, |state| (state & CLOSING == 0).then_some(CLOSING));
    let result = close();
    CLOSER.store(0, Relaxed);
    STATE.fetch_and(!(CLOSING | OVERDUE), Release);
    result
}

/// To be called in a new process that has a copy of its parent's memory, but none of its other
/// threads.
pub extern "C" fn in_child() {
    if STATE.load(Relaxed) != 0 {
        let is_closing = CLOSER.load(Relaxed) == this_thread();
        STATE.store(if is_closing { CLOSING } else { 0 }, Relaxed);
        CLOSER.store(if is_closing { this_thread() } else { 0 }, Relaxed);
    }
}
