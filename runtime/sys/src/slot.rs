//! A slot: what a thread holds in its process's slot table.

use super::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

/// The head of something that one thread holds, and all of it that others may touch.
#[repr(C)]
pub struct Slot {
    /// The holder's thread id; zero for a slot that never passes on.
    pub(super) holder: AtomicU32,
    /// The address of the holder's thread state.
    pub(super) home: AtomicUsize,
    pub(super) next: AtomicPtr<Slot>,
    /// So that `busy` begins a cache line, which it shares with what follows the slot.
    _gap: [usize; 5],
    /// Zero, or the stack pointer of the update in progress.
    pub busy: AtomicUsize,
}

impl Slot {
    /// A slot of the thread `holder`, whose state lies at `home`.
    pub fn new(holder: u32, home: usize) -> Slot {
        Slot {
            holder: AtomicU32::new(holder),
            home: AtomicUsize::new(home),
            next: AtomicPtr::default(),
            _gap: [0; 5],
            busy: AtomicUsize::new(0),
        }
    }
}
