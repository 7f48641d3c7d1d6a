//! Keeping this library's use of `dl_iterate_phdr` apart from a `fork`. glibc leaves that function's
//! lock as it is in the child, whose next `dlopen` would then wait for ever.
//!
//! A thread writes one count and reads the other, so both are `SeqCst`. Each wait has a bound.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::chain;

/// How often a thread gives way to another, which may be stuck, or be one of its parent's, and gone.
const PATIENCE: u32 = 1 << 20;

/// The threads that hold the lock for this library or are about to, and those that are in `fork`.
static USERS: AtomicUsize = AtomicUsize::new(0);
static FORKERS: AtomicUsize = AtomicUsize::new(0);
/// The `errno` of the thread that holds it, which alone compares equal to this.
static HOLDER: AtomicUsize = AtomicUsize::new(0);
/// Set once this process has called `dlopen`. Until then, only the loader's own calls lead to the
/// lock, which one of the job's threads may have held at the fork.
pub static HAS_OPENED: AtomicBool = AtomicBool::new(false);

/// Gives way to other threads until `is_done`, or for long enough.
pub fn wait_until(is_done: impl Fn() -> bool) {
    // SAFETY: it has no conditions.
    let _ = (0..PATIENCE).any(|_| is_done() || unsafe { libc::sched_yield() } != 0);
}

/// Runs `iterate`, a call of `dl_iterate_phdr`, while no other thread forks. That must call the
/// function that it is given with `true` once it holds the lock, and with `false` before it lets go.
pub fn apart_from_forks(iterate: impl FnOnce(&dyn Fn(bool))) {
    // SAFETY: libc gives each thread an `errno`.
    let me = unsafe { libc::__errno_location() }.addr();
    if !chain::is_glibc() || HOLDER.load(Relaxed) == me {
        return iterate(&|_| {});
    }
    wait_until(|| {
        USERS.fetch_add(1, SeqCst);
        let is_free = FORKERS.load(SeqCst) == 0;
        USERS.fetch_sub(usize::from(!is_free), SeqCst);
        is_free
    });
    iterate(&|is_held| HOLDER.store(if is_held { me } else { 0 }, Relaxed));
    // A wait that gave up has not counted, and a fork from a signal handler has cleared the count.
    let _ = USERS.fetch_update(SeqCst, SeqCst, |users| users.checked_sub(1));
}

/// The handler that comes last before a fork.
pub extern "C" fn before_fork() {
    FORKERS.fetch_add(1, SeqCst);
    wait_until(|| USERS.load(SeqCst) == 0);
}

/// The handler for the parent.
pub extern "C" fn in_parent() {
    FORKERS.fetch_sub(1, SeqCst);
}

/// The handler for the child.
pub extern "C" fn in_child() {
    USERS.store(0, Relaxed);
    FORKERS.store(0, Relaxed);
    HAS_OPENED.store(false, Relaxed);
}
