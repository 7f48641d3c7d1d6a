//! What is known, without a search, of the many requests that share a tag. Tags whose hashes meet
//! share a crowd, which makes it mixed: slower to search, but no less exact.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The state has the number of members in these bits, and above them the kind that all have.
const MEMBERS: u64 = (1 << 24) - 1;
/// No kind has this bit clear.
const UNIFORM: u64 = 1 << 63;

pub struct Crowd {
    state: AtomicU64,
    /// The serial at which a search starts. It is only a guess at the oldest member's.
    pub front: AtomicU32,
}

impl Crowd {
    pub const fn new() -> Self {
        Crowd { state: AtomicU64::new(0), front: AtomicU32::new(0) }
    }

    /// To be called before a member can be found. The upper bits of `kind` tell kinds apart.
    pub fn join(&self, kind: u64, serial: u32) {
        let kind = kind & !MEMBERS | UNIFORM;
        let joined = |state: u64| match state & MEMBERS {
            0 => Some(kind | 1),
            _ if state & !MEMBERS == kind => Some(state + 1),
            members => Some(members + 1),
        };
        // Pairs with the load in `is_uniform`.
        if self.state.fetch_update(AcqRel, Acquire, joined).is_ok_and(|was| was & MEMBERS == 0) {
            self.front.store(serial, Relaxed);
        }
    }

    /// To be called once a member can no longer be found.
    pub fn leave(&self) {
        self.state.fetch_sub(1, AcqRel);
    }

    /// Whether all members are of one kind; none if there are none.
    pub fn is_uniform(&self) -> Option<bool> {
        let state = self.state.load(Acquire);
        (state & MEMBERS != 0).then_some(state & UNIFORM != 0)
    }
}
