//! How far a process is from its end, which decides whether it may make a segment.

use core::sync::atomic::Ordering::SeqCst;

use segment::layout::state;
use sys::atomic::{AtomicU32, AtomicUsize};
use sys::{isolated, thread, wait_for};
use zerocopy::FromZeros;

/// The longest that one thread is held up by another, in milliseconds.
pub(super) const PATIENCE: u32 = 5000;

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
#[derive(FromZeros)]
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
            let _held = isolated::hold_signals();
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

    /// Whether another thread is ending the image, or has done so.
    pub(super) fn is_closed_by_another(&self) -> bool {
        self.now.load(SeqCst) != COUNTING && self.closer.load(SeqCst) != thread::current().address()
    }

    /// Whether the counts have gone on their way for good.
    pub(super) fn is_over(&self) -> bool {
        self.now.load(SeqCst) == OVER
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
