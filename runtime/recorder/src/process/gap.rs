//! Making the log say that calls may be missing.

use logfile::{Counter, Gap};
use segment::arena::Slab;

/// Makes the log incomplete, for the reason `gap`. A process whose calls are not counted says
/// nothing, and nor does a thread on the isolated stack.
///
/// It may be called from any hook or signal handler. In a process that has a segment it makes no
/// system call, unless that must grow.
#[cold]
pub fn admit_gap(gap: Gap) {
    count(gap.counter(), 1);
}

/// Adds to a counter of the process layer, with no need of a shard.
pub(super) fn count(counter: Counter, amount: u64) {
    if let Some(process) = (amount > 0).then(super::current).flatten() {
        process.add(&Slab::default(), counter, amount);
    }
}
