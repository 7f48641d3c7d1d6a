//! The end of an image, by `exit` or `exec`: which thread sees to it, and what the others do
//! meanwhile.

use core::ffi::c_char;
use core::sync::atomic::Ordering::SeqCst;

use super::{context, delivery, is_guest, root, running};
use crate::segment::layout::state;
use crate::sys::atomic::{AtomicU32, AtomicUsize};
use crate::sys::{self, thread, wait_for, workshop};

/// The longest that one thread is held up by another, in milliseconds.
const PATIENCE: u32 = 5000;

const COUNTING: u32 = 0;
/// One thread is sending the counts on their way.
const CLOSING: u32 = 1;
/// That thread is in `exec`, which may fail.
const REPLACING: u32 = 2;
const OVER: u32 = 3;

/// How far a process is from its end. It starts as zeros.
///
/// A starting thread writes `starting` and reads `now`, and a closing one does the reverse. Only
/// `SeqCst` makes sure that one sees the other, and none of this is on the hot path.
pub struct Stage {
    now: AtomicU32,
    /// The address of the thread that last began to close.
    closer: AtomicUsize,
    /// Threads that are making a segment.
    starting: AtomicU32,
}

impl Stage {
    /// Waits while another thread closes or is in `exec`, and returns the stage after that.
    fn settled(&self) -> u32 {
        // The stage that ended the wait: a second look might find another thread closing by then.
        let seen = core::cell::Cell::new(CLOSING);
        wait_for(PATIENCE, || {
            seen.set(self.now.load(SeqCst));
            match seen.get() {
                CLOSING => false,
                REPLACING => self.closer.load(SeqCst) == thread::current().address(),
                _ => true,
            }
        });
        seen.get()
    }

    /// Calls `start` with the state for a new segment, unless nobody would deliver that. A thread
    /// that comes while the log is written waits, so that it does no I/O behind the log's back.
    pub fn admit<T>(&self, start: impl Fn(u32) -> Option<T>) -> Option<T> {
        loop {
            let seen = self.settled();
            if matches!(seen, CLOSING | OVER) {
                return None;
            }
            // A handler that never returned here would leave `starting` raised.
            let _held = workshop::hold_signals();
            // Either this thread sees the stage change, or the closing thread sees `starting`.
            self.starting.fetch_add(1, SeqCst);
            let state = if seen == REPLACING { state::LEAVING } else { state::RUNNING };
            let started = (self.now.load(SeqCst) == seen).then(|| start(state));
            self.starting.fetch_sub(1, SeqCst);
            if let Some(result) = started {
                return result;
            }
        }
    }

    /// Runs `deliver` while no segment is being made, unless another thread has closed for good.
    /// That is so from then on, unless this one is `replacing` the image.
    pub fn close<T>(&self, replacing: bool, deliver: impl FnOnce() -> T) -> Option<T> {
        let delivered = self.begin_closing().then(deliver)?;
        self.now.store(if replacing { REPLACING } else { OVER }, SeqCst);
        Some(delivered)
    }

    /// Notes that the image was not replaced after all.
    pub fn reopen(&self) {
        let _ = self.now.compare_exchange(REPLACING, COUNTING, SeqCst, SeqCst);
    }

    /// Makes this thread the one that closes, unless another has done so for good.
    fn begin_closing(&self) -> bool {
        loop {
            let seen = self.settled();
            if matches!(seen, CLOSING | OVER) {
                return false;
            }
            if self.now.compare_exchange(seen, CLOSING, SeqCst, SeqCst).is_ok() {
                self.closer.store(thread::current().address(), SeqCst);
                wait_for(PATIENCE, || self.starting.load(SeqCst) == 0);
                return true;
            }
        }
    }
}

/// Whether all other threads that have counted a call have ended. The kernel knows a thread for a
/// moment after it was joined, so an exit waits for them, once.
pub fn outlives_other_threads() -> bool {
    let is_last = || running().is_none_or(|process| !process.lanes.others_alive(process.pid));
    if !root().has_awaited_threads.swap(true, SeqCst) {
        wait_for(100, is_last);
    }
    is_last()
}

/// To be called if a call that was to replace the image returns.
pub fn resume() {
    let Some(context) = context().filter(|_| !is_guest()) else { return };
    let _held = workshop::hold_signals();
    workshop::run(|| context.member());
    root().stage.reopen();
    running().inspect(|process| process.arena.header().state.set(state::RUNNING));
}

/// Whether `exec` is bound to fail for want of a file. Programs search `PATH` by trying each
/// folder, and that should not write the log each time.
pub fn is_no_program(path: *const c_char) -> bool {
    let arguments = [libc::AT_FDCWD as usize, path.expose_provenance(), libc::F_OK as usize];
    // SAFETY: the kernel only reads the path, and checks the pointer.
    let result = unsafe { sys::arch::syscall(libc::SYS_faccessat, arguments) };
    matches!(-result as i32, libc::ENOENT | libc::ENOTDIR | libc::EFAULT)
}

/// Ends this process's counting, and sees its data on its way. What `make_room` returns holds
/// descriptors free for that.
pub fn end<T>(replacing: bool, make_room: impl FnOnce() -> T) {
    let Some(context) = context().filter(|context| context.takes_part) else { return };
    if is_guest() || thread::current().muted.get() {
        return;
    }
    let _held = workshop::hold_signals();
    root().stage.close(replacing, || {
        let (_headroom, process) = (make_room(), running());
        if workshop::run(|| delivery::finish(context, replacing)).is_none() {
            delivery::give_up(context, process);
        }
    });
}
