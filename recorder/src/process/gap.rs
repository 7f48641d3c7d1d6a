//! Making the log say that calls may be missing.

use logfile::Gap;

use crate::segment::arena::Slab;

/// Makes the log incomplete, for the reason `gap`. A process whose calls are not counted says
/// nothing, and nor does a thread in the workshop.
///
/// It may be called from any hook or signal handler. In a process that has a segment it makes no
/// system call, unless that must grow.
#[cold]
pub fn admit_gap(gap: Gap) {
    if let Some(process) = super::current() {
        process.add(&Slab::default(), gap.counter(), 1);
    }
}
