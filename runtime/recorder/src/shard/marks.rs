//! A shard's marked phases.

use segment::phases::{Marker, Moment};
use sys::clock::Anchor;

use super::{Busy, Shard};

impl Shard {
    /// Its phases.
    pub fn marker(&self) -> Marker<'static> {
        Marker { arena: &self.process.arena, shard: self.log }
    }

    /// Leaves the phases in which its last holder ended.
    pub(super) fn leave_phases(&self) {
        if self.log.marks.get().is_some() {
            let last = self.log.anchors.iter().map(|anchor| anchor.get().wall).max();
            let moment = Moment { wall: last.unwrap_or_default(), cpu: 0 };
            while self.marker().end(&self.slab, None, moment) {}
        }
    }
}

impl Busy {
    /// The moment of a mark. It is also the last that the process is known to have lived.
    pub fn moment(&self) -> Moment {
        let anchor = Anchor::now();
        self.log.anchors[self.log.turn.get() as usize % 2].set(anchor);
        self.log.turn.add(1);
        let cpu = sys::time::of_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0);
        Moment { wall: anchor.wall, cpu }
    }
}
