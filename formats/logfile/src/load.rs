//! What a job asked of each file system, and how long the answers took, over time.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::series::is_in_range;
use crate::units::open_set;
use crate::{Counter, Direction, Mount, Nanos, Resolution, WallTime, bin_width, wire};

open_set! {
    /// The calls whose latencies are kept together.
    CallKind {
        /// Reads.
        READ = 0 "read",
        /// Writes, and flushes of streams.
        WRITE = 1 "write",
        /// Opens.
        OPEN = 2 "open",
        /// Closes.
        CLOSE = 3 "close",
        /// Calls of the `stat` and `access` families.
        STAT = 4 "stat",
        /// Removals, renames, listings and all other calls on a file or a name.
        METADATA = 5 "metadata",
        /// `fsync` and its like.
        SYNC = 6 "sync",
    }
}

impl CallKind {
    /// The kind of the calls that a counter of metadata calls counts, if they reach a file system.
    #[inline]
    pub fn of(counter: Counter) -> Option<CallKind> {
        match counter {
            Counter::Seeks | Counter::Mmaps | Counter::Advice => None,
            Counter::Opens | Counter::FailedLookups => Some(CallKind::OPEN),
            Counter::Stats | Counter::Accesses => Some(CallKind::STAT),
            _ => Some(CallKind::METADATA),
        }
    }

    /// Whether such calls are a metadata server's work.
    pub fn is_metadata(self) -> bool {
        matches!(self, CallKind::OPEN | CallKind::CLOSE | CallKind::STAT | CallKind::METADATA)
    }
}

impl From<Direction> for CallKind {
    #[inline]
    fn from(direction: Direction) -> Self {
        direction.pick(CallKind::READ, CallKind::WRITE)
    }
}

/// A histogram of latencies. Bucket `i` counts the calls that took from 2ⁱ ns up to twice that. The
/// first also has those of no time, and the last all that took longer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Latencies(
    #[serde(deserialize_with = "wire::at_most::<{ Latencies::BUCKETS }, _, _>")] Vec<u64>,
);

impl Latencies {
    /// The number of buckets. The last starts at nine minutes.
    pub const BUCKETS: usize = 40;

    /// The bucket of a call that took `latency`.
    #[inline]
    pub fn bucket(latency: Nanos) -> usize {
        ((latency | 1).ilog2() as usize).min(Latencies::BUCKETS - 1)
    }

    /// Adds `count` calls that took `latency` each.
    pub fn add(&mut self, latency: Nanos, count: u64) {
        let bucket = Latencies::bucket(latency);
        if count != 0 {
            self.0.resize(self.0.len().max(bucket + 1), 0);
            self.0[bucket] = self.0[bucket].saturating_add(count);
        }
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Latencies) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(a, &b)| *a = a.saturating_add(b));
    }

    /// The count in each bucket, up to the last that has any.
    pub fn counts(&self) -> &[u64] {
        &self.0
    }

    /// The end and the count of each bucket that has any.
    pub fn buckets(&self) -> impl Iterator<Item = (Nanos, u64)> + '_ {
        self.0.iter().enumerate().filter(|it| *it.1 != 0).map(|(at, &count)| (2 << at, count))
    }

    /// The number of calls.
    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// The latency that a `share` of the calls did not exceed, if there are any. It takes a
    /// bucket's calls to lie evenly in it, and so may be wrong by up to a factor of two.
    pub fn quantile(&self, share: f64) -> Option<Nanos> {
        let wanted = share.clamp(0.0, 1.0) * self.0.iter().map(|&count| count as f64).sum::<f64>();
        let mut before = 0.0;
        self.buckets().find_map(|(end, count)| {
            let (count, rest) = (count as f64, wanted - before);
            before += count;
            // The middle of a call's share of the bucket stands for it.
            let within = rest.clamp(0.5, count - 0.5) / count;
            (before >= wanted).then(|| end / 2 + ((end / 2) as f64 * within) as u64)
        })
    }
}

/// Some calls of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calls {
    /// The bytes that they moved.
    pub bytes: u64,
    /// The sum of their latencies.
    pub time: Nanos,
    /// How many took how long.
    pub latencies: Latencies,
}

impl Calls {
    /// `count` calls that took `latency` each, and moved `bytes` in all.
    pub fn of(count: u64, latency: Nanos, bytes: u64) -> Calls {
        let mut latencies = Latencies::default();
        latencies.add(latency, count);
        Calls { bytes, time: latency.saturating_mul(count), latencies }
    }

    /// Their number.
    pub fn count(&self) -> u64 {
        self.latencies.count()
    }

    /// Their mean latency, if there are any.
    pub fn mean(&self) -> Option<Nanos> {
        self.time.checked_div(self.count())
    }

    /// Whether nothing was counted.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.time == 0 && self.count() == 0
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Calls) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.time = self.time.saturating_add(other.time);
        self.latencies.merge(&other.latencies);
    }
}

/// Calls by the time bin in which they returned. The bins are those of a [`Series`](crate::Series).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSeries {
    level: u8,
    bins: BTreeMap<u64, Calls>,
}

impl CallSeries {
    /// The level of the narrowest bins, which are 12.8 s wide.
    pub const FIRST_LEVEL: u8 = 7;

    /// The width of its bins.
    pub fn width(&self) -> Nanos {
        bin_width(self.level)
    }

    /// The start and the calls of each bin that has any.
    pub fn bins(&self) -> impl Iterator<Item = (WallTime, &Calls)> {
        self.bins.iter().map(|(bin, calls)| (WallTime(bin * self.width()), calls))
    }

    /// The calls of all bins.
    pub fn total(&self) -> Calls {
        let mut total = Calls::default();
        self.bins.values().for_each(|calls| total.merge(calls));
        total
    }

    /// Adds calls that returned `at` that moment.
    pub fn add(&mut self, at: WallTime, calls: &Calls) {
        self.add_to_bin(CallSeries::FIRST_LEVEL, at.0 / bin_width(CallSeries::FIRST_LEVEL), calls);
    }

    /// Adds calls to bin number `bin`, counted from the epoch, of `level`.
    pub fn add_to_bin(&mut self, level: u8, bin: u64, calls: &Calls) {
        if calls.is_empty() || !is_in_range(level, bin) {
            return;
        }
        let ends = [self.bins.first_key_value(), self.bins.last_key_value()];
        let ends = ends.map(|end| end.map_or(bin << level, |(bin, _)| bin << self.level));
        let (start, end) = (ends[0].min(bin << level), ends[1].max(bin << level));
        let mut target = self.level.max(level).max(CallSeries::FIRST_LEVEL);
        while (end >> target) - (start >> target) >= Resolution::Load.capacity(target) {
            target += 1;
        }
        if target != self.level {
            for (bin, calls) in core::mem::take(&mut self.bins) {
                self.bins.entry(bin >> (target - self.level)).or_default().merge(&calls);
            }
            self.level = target;
        }
        self.bins.entry(bin >> (target - level)).or_default().merge(calls);
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &CallSeries) {
        other.bins.iter().for_each(|(&bin, calls)| self.add_to_bin(other.level, bin, calls));
    }

    fn is_sound(&self) -> bool {
        let ends = self.bins.keys().next().zip(self.bins.keys().next_back());
        ends.is_some_and(|(&first, &last)| {
            is_in_range(self.level, last) && last - first < Resolution::Load.capacity(self.level)
        })
    }
}

/// A job's calls on one file system.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load(pub BTreeMap<CallKind, CallSeries>);

impl Load {
    /// The calls of the kinds that `picks` accepts, over the whole run.
    pub fn total(&self, picks: impl Fn(CallKind) -> bool) -> Calls {
        let mut total = Calls::default();
        self.0.iter().filter(|it| picks(*it.0)).for_each(|it| total.merge(&it.1.total()));
        total
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Load) {
        other.0.iter().for_each(|(&kind, series)| self.0.entry(kind).or_default().merge(series));
    }
}

/// A job's calls on each file system that it used. Those on excluded files are among them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loads(pub BTreeMap<Mount, Load>);

impl Loads {
    /// Adds calls that returned `at` that moment.
    pub fn add(&mut self, mount: &Mount, kind: CallKind, at: WallTime, calls: &Calls) {
        let mut series = CallSeries::default();
        series.add(at, calls);
        self.add_series(mount, kind, series);
    }

    /// Adds calls over time.
    pub fn add_series(&mut self, mount: &Mount, kind: CallKind, series: CallSeries) {
        if series.bins.is_empty() {
            return;
        }
        match self.0.entry(mount.clone()).or_default().0.entry(kind) {
            Entry::Vacant(free) => _ = free.insert(series),
            Entry::Occupied(ours) => ours.into_mut().merge(&series),
        }
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Loads) {
        other.0.iter().for_each(|(at, load)| self.0.entry(at.clone()).or_default().merge(load));
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.0.values().flat_map(|load| load.0.values()).all(CallSeries::is_sound)
    }
}
