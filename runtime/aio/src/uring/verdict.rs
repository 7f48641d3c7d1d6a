//! Whether a ring counts among those whose I/O was not all seen. A ring under suspicion is counted
//! at once and taken back when it is cleared, so that the count survives a kill.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use logfile::Counter;
use recorder::{calls, process};

const CLEAR: usize = 0;
const UNSEEN: usize = 1;

/// One of the two above, or the address of the `Process` in whose segment a suspicion is counted.
#[derive(Default)]
pub struct Verdict(AtomicUsize);

fn segment() -> Option<usize> {
    process::current().map(|process| core::ptr::from_ref(process).addr())
}

impl Verdict {
    /// Some of its I/O may go unseen, with no hook to tell.
    pub fn suspect(&self) {
        if self.0.load(Relaxed) == CLEAR
            && let Some(segment) = segment()
            && self.0.compare_exchange(CLEAR, segment, Relaxed, Relaxed).is_ok()
        {
            calls::count(Counter::UnseenRings, 1);
        }
    }

    /// Some of its I/O has gone unseen.
    pub fn convict(&self) {
        if self.0.swap(UNSEEN, Relaxed) == CLEAR {
            calls::count(Counter::UnseenRings, 1);
        }
    }

    /// A suspicion was unfounded. One in a segment that has been handed on cannot be taken back.
    pub fn clear(&self) {
        if self.0.load(Relaxed) > UNSEEN
            && let Some(segment) = segment()
            && self.0.compare_exchange(segment, CLEAR, Relaxed, Relaxed).is_ok()
        {
            calls::count(Counter::UnseenRings, 1u64.wrapping_neg());
        }
    }
}
