//! The working folder's place, kept until a call changes it.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

/// What a process knows of its working folder.
#[derive(Default)]
pub struct WorkingFolder {
    /// The place's bits, or zero, below a count of the changes.
    pub(crate) known: AtomicU64,
    /// Where the last change led by its text. It serves where the kernel has no name to give.
    pub(crate) reckoned: AtomicU64,
}

/// The lowest bit of the count of changes.
const CHANGES: u32 = 48;

impl WorkingFolder {
    pub(crate) fn forget(&self) {
        let next = |old: u64| Some((old >> CHANGES).wrapping_add(1) << CHANGES);
        let _ = self.known.fetch_update(SeqCst, SeqCst, next);
    }
}
