//! Bytes and time per time bin. A shard adds to its current bin with plain stores, and moves that to
//! the process's pages when a call falls outside it. That is also when it renews its anchor.

use core::sync::atomic::Ordering::Relaxed;

use logfile::{
    CallKind, Direction, Layer, Metric, Resolution, Role, Spent, WallTime, bin_width, is_stall,
};
use segment::layout::{DeviceTally, METRICS, U64};
use segment::loads::Rate;
use segment::{pages, spent};
use sys::clock::{Anchor, Scale, Span, Ticks};

use super::{Account, Busy};

pub(super) fn channel(layer: usize, metric: usize) -> u32 {
    (layer << 8 | metric) as u32
}

impl Account {
    /// Adds the bytes of a call that was not timed to its shard's current bin.
    #[inline(always)]
    pub fn chart_untimed(&self, direction: Direction, bytes: u64) {
        self.amounts[usize::from(Metric::from(direction).0)].add(bytes);
        self.load.inspect(|load| load.count_bytes(direction.into(), bytes));
    }
}

impl Busy {
    /// Adds the bytes of a copy to its record's series.
    #[inline(always)]
    pub fn chart_copy(&self, tally: &DeviceTally, span: Span, bytes: u64) {
        if span.end >= self.window.get().1 || tally.bin.get() != self.log.bin.get() {
            self.turn_bin(tally, span);
        }
        tally.unposted.add(bytes);
    }

    #[cold]
    #[inline(never)]
    fn turn_bin(&self, tally: &DeviceTally, span: Span) {
        self.move_window(span, Some(Spent::GPU));
        self.post(tally.key.get(), tally.bin.get(), tally.unposted.0.swap(0, Relaxed));
        tally.bin.set(self.log.bin.get());
    }

    /// Adds a call's `bytes` of `metric`, and the `ticks` that it was busy, to the time series.
    #[inline(always)]
    pub fn chart(&self, account: Account, span: Span, ticks: u64, metric: Metric, bytes: u64) {
        if self.is_in_window(span) {
            account.amounts[usize::from(metric.0)].add(bytes);
            account.amounts[usize::from(Metric::BUSY.0)].add(ticks);
        } else {
            self.chart_across(account.amounts, span, ticks, metric, bytes);
        }
    }

    /// Adds a call that moved no bytes to the time series.
    #[inline(always)]
    pub fn chart_time(&self, account: Account, span: Span) {
        if self.is_in_window(span) {
            account.amounts[usize::from(Metric::BUSY.0)].add(span.ticks());
        } else {
            self.chart_across(account.amounts, span, span.ticks(), Metric::BYTES_READ, 0);
        }
    }

    /// Adds a call that has just been charted to the sums of its mount.
    #[inline(always)]
    pub fn add_load(&self, account: Account, kind: CallKind, span: Span, bytes: u64) {
        if let Some(load) = account.load {
            load.count(kind, span.ticks(), self.rate.get(), bytes);
        }
    }

    /// The length of such a call.
    pub fn nanos(&self, span: Span) -> u64 {
        self.rate.get().nanos(span.ticks())
    }

    /// To be called for a call that has been added to one of the shard's running sums.
    #[inline(always)]
    pub(crate) fn chart_sum(&self, span: Span, spent: Spent) {
        if span.end >= self.window.get().1 {
            self.move_window(span, Some(spent));
        }
    }

    #[inline(always)]
    fn is_in_window(&self, span: Span) -> bool {
        let (from, until) = self.window.get();
        span.start >= from && span.end < until
    }

    /// Shares a call out over the bins that it spans, by its time in each.
    #[cold]
    #[inline(never)]
    fn chart_across(
        &self,
        row: &[U64; METRICS],
        span: Span,
        ticks: u64,
        metric: Metric,
        bytes: u64,
    ) {
        let layer = self.log.rows().iter().position(|other| core::ptr::eq(other, row));
        let Some(layer) = layer else {
            row[usize::from(Metric::BUSY.0)].add(ticks);
            return self.chart_sum(span, Spent::FILES);
        };
        let (scale, level, current) = self.move_window(span, None);
        let moved = |way| if metric == way { bytes } else { 0 };
        let is_on_file = Layer(layer as u8).is_of_files();
        let is_writer = is_on_file
            && self.work.is_writer(moved(Metric::BYTES_READ), moved(Metric::BYTES_WRITTEN));
        if is_on_file && !is_writer {
            self.post_loading(scale.wall(span.end), scale.nanos(ticks));
        }
        let busy_from = Ticks(span.end.0.saturating_sub(ticks));
        for (metric, amount, start) in
            [(metric, bytes, span.start), (Metric::BUSY, ticks, busy_from)]
        {
            let (start, end) = (scale.wall(start).0, scale.wall(span.end).0);
            let mut given = 0;
            for bin in (start / bin_width(level)..current).filter(|_| amount != 0) {
                let elapsed = ((bin + 1) * bin_width(level)).min(end) - start;
                let due = (u128::from(amount) * u128::from(elapsed)
                    / u128::from(end - start).max(1)) as u64;
                let bin = bin << 8 | u64::from(level);
                self.post_metric(layer, metric.0.into(), bin, due - given);
                if is_writer && metric == Metric::BUSY {
                    self.post_writing(layer, bin, due - given);
                }
                given = due;
            }
            row[usize::from(metric.0)].add(amount - given);
        }
        if is_stall(scale.nanos(ticks), bytes) {
            self.post_stall(layer, level, scale.wall(busy_from), scale.wall(span.end));
        }
    }

    /// Marks the time `from` and `until` as that of a stalled call, in nanoseconds.
    fn post_stall(&self, layer: usize, level: u8, from: WallTime, until: WallTime) {
        let width = bin_width(level);
        for bin in from.0 / width..until.0.div_ceil(width) {
            let part = until.0.min((bin + 1) * width) - from.0.max(bin * width);
            self.post(channel(layer, Metric::STALLED.0.into()), bin << 8 | u64::from(level), part);
        }
    }

    /// Makes the bin in which a `call` ended the current one, and returns the scale, its level and its
    /// number. The call was `spent` on one of the running sums, or else on a counted file or peer.
    #[cold]
    #[inline(never)]
    fn move_window(&self, call: Span, spent: Option<Spent>) -> (Scale, u8, u64) {
        let now = call.end;
        let (log, first, anchor) =
            (self.log, self.arena().header().first_anchor.get(), Anchor::now());
        log.anchors[log.turn.get() as usize % 2].set(anchor);
        log.turn.add(1);
        let scale = Scale::new(first, anchor);

        // Bins widen as the process ages, so that its pages stay few and never need rewriting.
        let age = anchor.wall.since(first.wall);
        let fits = |&level: &u8| age / bin_width(level) < Resolution::Job.capacity(level);
        let level = (0..32).find(fits).unwrap_or(32);
        let bin = scale.wall(now).0 / bin_width(level);
        if log.bin.get() != bin << 8 | u64::from(level) {
            self.process.admit_helper();
            log.turn_load_bin(self.arena(), self.slab(), scale.wall(now), age);
            self.post_spent(&scale, self.work.set_age(age), call, spent);
            self.post_loading(scale.wall(now), scale.nanos(self.review_bin()));
            for (layer, row) in log.rows().iter().enumerate() {
                for (metric, amount) in row.iter().enumerate() {
                    self.post_metric(layer, metric, log.bin.get(), amount.0.swap(0, Relaxed));
                }
            }
            log.bin.set(bin << 8 | u64::from(level));
        }
        self.rate.set(Rate::of(&scale));
        // A rate is good for about as long as it was measured over.
        let trusted = Ticks(anchor.ticks.0 + anchor.ticks.0.saturating_sub(first.ticks.0));
        let edge = |bin: u64| scale.ticks(WallTime(bin * bin_width(level)));
        self.window.set((edge(bin), edge(bin + 1).min(trusted)));
        (scale, level, bin)
    }

    /// Adds to a bin of a layer's series. A worker's busy time is marked as such.
    fn post_metric(&self, layer: usize, metric: usize, bin: u64, amount: u64) {
        self.log.charted[layer][metric].add(amount);
        self.post(channel(layer, metric), bin, amount);
        if metric == Metric::BUSY.0.into() && self.log.role(self.arena()) == Role::WORKERS {
            self.post(spent::workers_channel(layer), self.work.widened(bin), amount);
        } else if metric == Metric::BYTES_READ.0.into() && amount != 0 {
            self.log.had_read.set(1);
        }
    }

    /// Adds to a bin in the process's pages.
    pub(super) fn post(&self, channel: u32, bin: u64, amount: u64) {
        pages::post(self.arena(), self.slab(), channel, bin, amount);
    }
}
