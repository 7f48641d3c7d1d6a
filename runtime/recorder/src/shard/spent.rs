//! A thread's time for the time account. Within a time bin a shard only adds it up, and it posts the
//! sums when it leaves the bin.

use logfile::{Role, Spent, WallTime, bin_width};
use segment::spent::{Poster, RUNNING_SUMS};
use sys::clock::{Scale, Span};

use super::Busy;
use crate::process::lead::{self, LastCall};

impl Busy {
    /// Posts the time since the shard last did, up to the end of a `call` that was `spent` so. A call
    /// on a counted file or peer has none.
    pub(super) fn post_spent(&self, scale: &Scale, level: u8, call: Span, spent: Option<Spent>) {
        let (arena, log, now) = (self.arena(), self.log, scale.wall(call.end));
        let poster = Poster { arena, slab: self.slab(), role: log.role(arena), level };
        let start = scale.wall(call.start);
        // The other calls all ended in the bin that the shard is leaving.
        let (bin, width) = (log.bin.get() >> 8, bin_width(log.bin.get() as u8));
        let old_bin = (WallTime(bin * width), WallTime((bin + 1) * width));
        let sums = RUNNING_SUMS.into_iter().zip(log.running_sums(arena)).zip(&log.posted);
        for ((kind, sum), posted) in sums {
            let new = sum.saturating_sub(posted.get());
            posted.set(sum);
            let own = if spent == Some(kind) || bin == 0 { new.min(call.ticks()) } else { 0 };
            poster.spread(kind, (start, now), scale.nanos(own));
            poster.spread(
                kind,
                if bin == 0 { (start, now) } else { old_bin },
                scale.nanos(new - own),
            );
        }
        if poster.role == Role::LEAD {
            let spins = matches!(spent, Some(Spent::GPU | Spent::PEERS));
            lead::post_cpu_time(poster, LastCall { start, spins }, now);
        }
    }
}
