//! Amounts over time. Bins are 0.1 s × 2ⁿ wide and aligned to the wall clock, so any two series
//! merge exactly.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::units::open_set;
use crate::{Direction, Layer, NANOS_PER_SECOND, Nanos, WallTime};

/// One bin of this level spans all time that a [`WallTime`] can tell.
const TOP_LEVEL: u8 = 37;

/// The width of a bin at `level`.
pub const fn bin_width(level: u8) -> Nanos {
    100_000_000 << level
}

/// No call that took less time has stalled.
const STALL: Nanos = 10 * NANOS_PER_SECOND;

/// Whether a call that took `time` and moved `bytes` has stalled: it was long, and moved under a
/// mebibyte a second.
pub fn is_stall(time: Nanos, bytes: u64) -> bool {
    time >= STALL && bytes / (time / NANOS_PER_SECOND) < 1 << 20
}

open_set! {
    /// What a series adds up.
    Metric {
        /// Bytes read.
        BYTES_READ = 0 "bytes_read",
        /// Bytes written.
        BYTES_WRITTEN = 1 "bytes_written",
        /// Nanoseconds in calls of any kind, summed over threads.
        BUSY = 2 "busy",
        /// The part of those that threads spent while they wrote more than they read.
        WRITERS_BUSY = 3 "writers_busy",
        /// Nanoseconds in and between the calls of threads that load data, summed over them. Its
        /// layer is [`Layer::PROCESS`].
        WORKER_TIME = 4 "worker_time",
        /// The part of [`Metric::BUSY`] in calls that [stalled](is_stall). Among the calls of a
        /// thousand ranks, or in a bin of an hour, one such call would not show.
        STALLED = 5 "stalled",
        /// Bytes copied to devices. The metrics of the other kinds of copy follow in the order of
        /// [`Activity`](crate::Activity).
        HOST_TO_DEVICE = 16 "host_to_device",
        /// Bytes copied from devices.
        DEVICE_TO_HOST = 17 "device_to_host",
        /// Bytes copied within and between devices.
        DEVICE_TO_DEVICE = 18 "device_to_device",
        /// Bytes that a device's driver copied within the host.
        HOST_TO_HOST = 19 "host_to_host",
        /// Bytes copied in an unknown direction.
        UNKNOWN_DIRECTION = 20 "unknown_direction",
    }
}

impl From<Direction> for Metric {
    #[inline]
    fn from(direction: Direction) -> Self {
        direction.pick(Metric::BYTES_READ, Metric::BYTES_WRITTEN)
    }
}

/// Names a series.
pub type Channel = (Layer, Metric);

/// How many bins a series may have before its bins double.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// For one rank's series: 256.
    Rank,
    /// For that in the log of a job with so many ranks: fewer from 16,384 ranks on, and at least 16.
    RankAmong(u32),
    /// For the whole job's: 1,024 until they are 12.8 s wide, then 65,536, which last nine days.
    Job,
    /// For a file system's calls: 256 until they are 409.6 s wide, then 4,096, which last 19 days.
    Load,
}

impl Resolution {
    /// The most bins at `level`.
    pub fn capacity(self, level: u8) -> u64 {
        match self {
            Resolution::Rank => 256,
            Resolution::RankAmong(ranks) => ((1 << 22) / u64::from(ranks.max(1))).clamp(16, 256),
            Resolution::Job if level < 7 => 1024,
            Resolution::Job => 65_536,
            Resolution::Load if level < 12 => 256,
            Resolution::Load => 4096,
        }
    }
}

/// One amount per bin, from the first bin that has any to the last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series {
    level: u8,
    first: u64,
    bins: Vec<u64>,
}

impl Series {
    /// The width of its bins.
    pub fn width(&self) -> Nanos {
        bin_width(self.level)
    }

    /// Each bin's start and amount.
    pub fn bins(&self) -> impl Iterator<Item = (WallTime, u64)> + '_ {
        (self.first..).zip(&self.bins).map(|(bin, &amount)| (WallTime(bin * self.width()), amount))
    }

    /// The sum of all bins.
    pub fn total(&self) -> u64 {
        self.bins.iter().fold(0, |sum, &amount| sum.saturating_add(amount))
    }

    /// The same with no more than `most` in any bin.
    pub fn capped(&self, most: u64) -> Series {
        Series { bins: self.bins.iter().map(|&amount| amount.min(most)).collect(), ..*self }
    }

    /// Its level, the number of its first bin, and the amounts.
    pub(crate) fn parts(&self) -> (u8, u64, &[u64]) {
        (self.level, self.first, &self.bins)
    }

    /// The series of those, if it is sound.
    pub(crate) fn from_parts(level: u8, first: u64, bins: Vec<u64>) -> Option<Series> {
        Some(Series { level, first, bins }).filter(Series::is_sound)
    }

    /// Doubles its bins until no more than `most` of them cover `span`.
    pub(crate) fn widen(&mut self, span: Nanos, most: u64) {
        let level = (0..TOP_LEVEL).find(|&level| span / bin_width(level) < most).unwrap_or(0);
        if level > self.level && !self.bins.is_empty() {
            let first = self.first >> (level - self.level);
            let fine = core::mem::replace(self, Series { level, first, bins: alloc::vec![0] });
            self.merge(&fine, Resolution::Job);
        }
    }

    /// The nanoseconds to which a series of time is worth keeping: a sixteenth of its mean, or up
    /// to all of that while it is under a thousandth of a bin and a 64th of the sum.
    pub(crate) fn grain(&self) -> Nanos {
        let used = self.bins.iter().filter(|&&amount| amount != 0).count() as u64;
        let mean = self.total() / used.max(1);
        1 << (self.width() / 1000).min(self.total() / 64).clamp(mean / 16, mean).max(1).ilog2()
    }

    /// Rounds the amounts to multiples of `unit`. The errors do not add up: each is carried to the
    /// next bin that has anything.
    pub(crate) fn round(&mut self, unit: u64) {
        let mut carried = unit / 2;
        for amount in self.bins.iter_mut().filter(|amount| **amount != 0) {
            let due = amount.saturating_add(carried);
            (*amount, carried) = (due - due % unit, due % unit);
        }
    }

    /// Adds `amount` to bin number `bin`, counted from the epoch, of `level`.
    pub fn add(&mut self, level: u8, bin: u64, amount: u64, resolution: Resolution) {
        if amount != 0 && is_in_range(level, bin) {
            self.add_bins(level, bin, &[amount], resolution);
        }
    }

    /// Shares `amount` out evenly over the time from `from` until `until`. The total stays exact.
    pub fn spread(&mut self, from: WallTime, until: WallTime, amount: u64, resolution: Resolution) {
        let level = self.level;
        shares(level, from, until, amount)
            .for_each(|(bin, due)| self.add(level, bin, due, resolution));
    }

    /// What `combine` makes of its and `other`'s amounts in each bin, at the wider of their widths.
    pub fn combined(&self, other: &Series, combine: fn(u64, u64) -> u64) -> Series {
        let mut both = self.clone();
        both.merge(other, Resolution::Job);
        let [ours, theirs] = [self, other].map(|series| {
            let mut aligned = Series { bins: alloc::vec![0; both.bins.len()], ..both };
            aligned.merge(series, Resolution::Job);
            aligned.bins
        });
        both.bins.iter_mut().zip(ours).zip(theirs).for_each(|((bin, a), b)| *bin = combine(a, b));
        both
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Series, resolution: Resolution) {
        self.add_bins(other.level, other.first, &other.bins, resolution);
    }

    /// Whether it has no more bins than any series can, and they lie in representable time, as
    /// arithmetic on them assumes.
    pub(crate) fn is_sound(&self) -> bool {
        self.bins.len() as u64 <= Resolution::Job.capacity(TOP_LEVEL)
            && is_in_range(
                self.level,
                self.first.saturating_add(self.bins.len().saturating_sub(1) as u64),
            )
    }

    fn add_bins(&mut self, level: u8, first: u64, amounts: &[u64], resolution: Resolution) {
        if amounts.is_empty() {
            return;
        }
        if self.bins.is_empty() {
            (self.level, self.first) = (level, first);
        }
        let start = (self.first << self.level).min(first << level);
        let last = |first: u64, len: usize| first + len.saturating_sub(1) as u64;
        let end = (last(self.first, self.bins.len()) << self.level)
            .max(last(first, amounts.len()) << level);
        let mut target = self.level.max(level);
        while (end >> target) - (start >> target) >= resolution.capacity(target) {
            target += 1;
        }
        let len = ((end >> target) - (start >> target)) as usize + 1;
        if (target, start >> target) == (self.level, self.first) {
            self.bins.resize(len, 0);
        } else {
            let wider = Series { level: target, first: start >> target, bins: alloc::vec![0; len] };
            let old = core::mem::replace(self, wider);
            self.pour(old.level, old.first, &old.bins);
        }
        self.pour(level, first, amounts);
    }

    fn pour(&mut self, level: u8, first: u64, amounts: &[u64]) {
        if level == self.level {
            let slots = &mut self.bins[(first - self.first) as usize..];
            return slots.iter_mut().zip(amounts).for_each(|(a, &b)| *a = a.saturating_add(b));
        }
        for (bin, &amount) in (first..).zip(amounts) {
            let slot = &mut self.bins[((bin >> (self.level - level)) - self.first) as usize];
            *slot = slot.saturating_add(amount);
        }
    }
}

/// The bins of `level` from `from` until `until`, each with its even share of `amount`.
pub fn shares(
    level: u8,
    from: WallTime,
    until: WallTime,
    amount: u64,
) -> impl Iterator<Item = (u64, u64)> {
    let (width, length, mut given) = (bin_width(level), until.since(from).max(1), 0);
    let end = from.0.saturating_add(length);
    (from.0 / width..end.div_ceil(width)).take_while(move |_| amount != 0).map(move |bin| {
        let elapsed = end.min((bin + 1).saturating_mul(width)) - from.0;
        let due = (u128::from(amount) * u128::from(elapsed) / u128::from(length)) as u64;
        (bin, due - core::mem::replace(&mut given, due))
    })
}

pub(crate) fn is_in_range(level: u8, bin: u64) -> bool {
    level <= TOP_LEVEL && bin < u64::MAX / bin_width(level)
}

/// A series per channel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline(pub BTreeMap<Channel, Series>);

impl Timeline {
    /// The series of one layer and metric, if anything was counted in it.
    pub fn get(&self, layer: Layer, metric: Metric) -> Option<&Series> {
        self.0.get(&(layer, metric))
    }

    /// One metric of all layers of files, at a rank's resolution. Of the layers that lie on one
    /// base, the one with the most stands for all.
    pub fn of_files(&self, metric: Metric) -> Series {
        let mut all = Series::default();
        for &base in Layer::OF_FILES {
            let layers = Layer::OF_FILES.iter().filter(|layer| layer.base() == base);
            let fullest = layers.filter_map(|&it| self.get(it, metric)).max_by_key(|it| it.total());
            fullest.inspect(|series| all.merge(series, Resolution::Rank));
        }
        all
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Timeline, resolution: Resolution) {
        for (&channel, series) in &other.0 {
            self.0.entry(channel).or_default().merge(series, resolution);
        }
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.0.values().all(Series::is_sound)
    }
}
