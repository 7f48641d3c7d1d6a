//! The two series by which a summary tells how much of a rank's time its I/O took: how many
//! threads were loading data, and which I/O was a writer's instead (`docs/findings.md`).
//!
//! All of it runs when a shard leaves its time bin, and none of it within one.

use core::cell::Cell;

use logfile::{Layer, Metric, Nanos, WallTime, bin_width};
use segment::layout::{METRICS, U64};

use super::Busy;
use super::timing::channel;

/// Time in I/O earns a thread this many times as much time as a worker. So one that reads only
/// now and then does not pass for a worker all through the run.
const STANDING: u64 = 100;

/// What a shard remembers of its holder's work.
#[derive(Default)]
pub(super) struct Work {
    /// How far its time as a worker is posted; zero before its first call.
    posted: Cell<WallTime>,
    /// The time as a worker that it has earned and not yet used.
    credit: Cell<Nanos>,
    /// Whether it wrote more than it read, when it last moved any bytes.
    writes: Cell<bool>,
    /// The level of both series. Only ranks' series are read, so finer bins would be wasted.
    level: Cell<u8>,
}

impl Work {
    /// Takes note of the process's age, and returns the level for that.
    pub(super) fn set_age(&self, age: Nanos) -> u8 {
        self.level.set(segment::spent::level_at(age));
        self.level.get()
    }

    /// The bin of that level that holds `bin`.
    pub(super) fn widened(&self, bin: u64) -> u64 {
        let level = self.level.get().max(bin as u8);
        (bin >> 8 >> (level - bin as u8)) << 8 | u64::from(level)
    }

    /// Takes note of bytes moved, and tells whether the shard is now a writer's. A sync or a close
    /// moves none, and goes with what came before it.
    pub(super) fn is_writer(&self, read: u64, written: u64) -> bool {
        if (read, written) != (0, 0) {
            self.writes.set(written > read);
        }
        self.writes.get()
    }
}

impl Busy {
    /// Looks at the bin that the shard is about to leave, and returns its ticks of loading.
    pub(super) fn review_bin(&self) -> u64 {
        let rows = || Layer::OF_FILES.iter().map(|it| (it.place(), &self.log.rows()[it.place()]));
        let of = |row: &[U64; METRICS], metric: Metric| row[usize::from(metric.0)].get();
        let most = |metric| rows().map(|(_, row)| of(row, metric)).max().unwrap_or(0);
        if !self.work.is_writer(most(Metric::BYTES_READ), most(Metric::BYTES_WRITTEN)) {
            return most(Metric::BUSY);
        }
        for (layer, row) in rows() {
            self.post_writing(layer, self.log.bin.get(), of(row, Metric::BUSY));
        }
        0
    }

    /// Marks `ticks` of a bin's busy time as a writer's.
    pub(super) fn post_writing(&self, layer: usize, bin: u64, ticks: u64) {
        self.post(channel(layer, Metric::WRITERS_BUSY.0.into()), self.work.widened(bin), ticks);
    }

    /// Posts the shard's time as a worker up to `now`, given that it has spent `busy` more on loading.
    pub(super) fn post_loading(&self, now: WallTime, busy: Nanos) {
        if busy == 0 {
            return;
        }
        let work = &self.work;
        let from = match work.posted.get() {
            WallTime(0) => now.0.saturating_sub(busy),
            posted => posted.0.min(now.0),
        };
        let credit = (work.credit.get() / 2).saturating_add(busy.saturating_mul(STANDING));
        let (gap, level) = (now.0 - from, work.level.get());
        let (earned, width) = (gap.min(credit), bin_width(level));
        work.posted.set(WallTime(from + gap));
        work.credit.set(credit - earned);
        let series = channel(Layer::PROCESS.0.into(), Metric::WORKER_TIME.0.into());
        for bin in (from / width..now.0.div_ceil(width)).filter(|_| gap > 0) {
            let part = now.0.min((bin + 1) * width) - from.max(bin * width);
            let due = (u128::from(part) * u128::from(earned) / u128::from(gap)) as u64;
            self.post(series, bin << 8 | u64::from(level), due);
        }
    }
}
