//! The segment that a process counts in, with its tables in private memory.

use alloc::string::String;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use delivery::spool::{JobState, Own};
use logfile::Counter;
use segment::arena::{Arena, Slab};
use segment::layout::flag;
use segment::tally;
use sys::atomic::AtomicU32;
use sys::slot_table::SlotTable;

use super::working_folder::WorkingFolder;

/// One segment, and what goes with it in private memory. It is never freed, since descriptors and
/// forked children go on pointing at it.
pub struct Process {
    /// The segment.
    pub(crate) arena: Arena,
    pub(crate) shards: SlotTable,
    pub(crate) pid: u32,
    pub(crate) working_folder: WorkingFolder,
    pub(crate) name_index: segment::name_index::NameIndex,
    /// Names that were added for calls that failed.
    pub(crate) failed_names: AtomicU32,
    /// The last request of the helper's for access that it has dealt with.
    pub(super) answered: core::sync::atomic::AtomicU64,
    /// The segment's name in the spool; none for one in private memory.
    pub(super) name: Option<String>,
    /// A segment with no file would vanish without a trace at a kill, so its job takes it for lost
    /// until it is delivered.
    pub(super) presumed_lost_in: Option<&'static JobState>,
}

impl Process {
    /// Notes that its counts are in the log, or on their way there.
    pub(super) fn delivered(&self) {
        self.presumed_lost_in.inspect(|job| _ = job.lost.fetch_sub(1, Relaxed));
    }

    #[inline]
    pub(crate) fn flag(&self, flag: u32) {
        let flags = &self.arena.header().flags;
        if flags.load(Relaxed) & flag != flag {
            flags.fetch_or(flag, AcqRel);
        }
    }

    /// Whether some of its counts are where no other process can read them.
    pub(super) fn is_spilled(&self) -> bool {
        self.arena.header().flags.load(Acquire) & flag::SPILLED != 0
    }

    pub(super) fn own(&self) -> Own<'_> {
        Own { name: self.name.as_deref(), arena: &self.arena }
    }

    pub(crate) fn add(&self, slab: &Slab, counter: Counter, amount: u64) {
        let list = &self.arena.header().counters;
        if let Some(value) =
            (amount != 0).then(|| tally::extra(&self.arena, slab, list, counter as u32)).flatten()
        {
            value.0.fetch_add(amount, Relaxed);
        }
    }
}
