//! The one model behind the estimates: a call costs a fixed amount, and then its bytes. A file's
//! measured time is split in that proportion, so the estimates follow the storage's real speed.

use logfile::{Counter, Direction, Layer, Nanos, Record, SIZE_BUCKET_LIMITS};

use crate::File;
use crate::findings::tally::Claim;

/// The bytes that could be moved for the fixed cost of a call: 64 µs at 1 GiB/s.
pub const CALL_COST: f64 = 65_536.0;
/// The size that small calls are advised to grow to.
pub const GOOD_CALL: u64 = 1 << 20;
/// From this size on, the fixed cost is a fifth of a call's time or less.
pub const LARGE_CALL: u64 = 256 << 10;
/// Fewer calls than this are no habit that is worth changing.
pub const MANY: u64 = 100;

/// The largest of claims on a file's layers, which lie on top of each other.
pub fn costliest(claims: impl Iterator<Item = Claim>) -> Option<Claim> {
    claims.max_by(|a, b| a.time().total_cmp(&b.time()))
}

/// The claim on a file's reads and writes together, in the layer where that is largest.
pub fn both_ways(file: &File, claim: impl Fn(Side) -> Option<Claim>) -> Option<Claim> {
    costliest(file.layers.iter().filter_map(|record| {
        let sides = Direction::BOTH.into_iter().filter_map(|way| Side::of(record, way));
        sides.filter_map(&claim).reduce(Claim::join)
    }))
}

/// A record's time in metadata calls. There is none to speak of
/// beside a mapping's page faults, where those took longer or were not timed.
pub fn metadata_time(file: &File, record: &Record) -> Option<Nanos> {
    let time = record.counters[Counter::MetaTime];
    let is_outweighed =
        |of: &Record| of.counters[Counter::UntimedFaults] > 0 || of.counters.io_time() > time;
    (!file.mapped.as_ref().is_some_and(is_outweighed)).then_some(time)
}

/// One direction of one record.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub record: &'a Record,
    pub way: Direction,
    pub calls: u64,
    pub bytes: u64,
    /// Nanoseconds in the calls, without syncs.
    pub time: f64,
}

impl<'a> Side<'a> {
    /// None if it moved nothing.
    pub fn of(record: &'a Record, way: Direction) -> Option<Side<'a>> {
        let get = |read, write| record.counters[way.pick(read, write)];
        // A stream's flush is the write that its buffer put off.
        let has_syncs = way == Direction::Write && record.layer != Layer::STDIO;
        let syncs = if has_syncs { record.counters[Counter::SyncTime] } else { 0 };
        let side = Side {
            record,
            way,
            calls: get(Counter::Reads, Counter::Writes),
            bytes: get(Counter::BytesRead, Counter::BytesWritten),
            time: get(Counter::ReadTime, Counter::WriteTime).saturating_sub(syncs) as f64,
        };
        (side.calls > 0 && side.bytes > 0).then_some(side)
    }

    /// One direction of each of the file's layers.
    pub fn all(file: &'a File, way: Direction) -> impl Iterator<Item = Side<'a>> {
        file.layers.iter().filter_map(move |record| Side::of(record, way))
    }

    /// The counter of its direction.
    pub fn get(&self, read: Counter, write: Counter) -> u64 {
        self.record.counters[self.way.pick(read, write)]
    }

    /// The calls that its opens take however small the file: a reader's second finds the end.
    pub fn unavoidable(&self) -> u64 {
        self.record.counters.opens().saturating_mul(self.way.pick(2, 1))
    }

    pub fn mean_size(&self) -> u64 {
        self.bytes / self.calls
    }

    /// The calls in the size buckets up to `limit`, which is one of theirs. A layer that has no
    /// histogram goes by its mean.
    pub fn calls_up_to(&self, limit: u64) -> u64 {
        let counts =
            Counter::histogram(self.way).iter().map(|&bucket| self.record.counters[bucket]);
        if counts.clone().all(|count| count == 0) {
            return if self.mean_size() <= limit { self.calls } else { 0 };
        }
        let within = counts.zip(SIZE_BUCKET_LIMITS).filter(|&(_, most)| most <= limit);
        within.fold(0u64, |sum, (count, _)| sum.saturating_add(count)).min(self.calls)
    }

    /// About the bytes of those: what the larger calls leave, within what the buckets allow.
    pub fn bytes_up_to(&self, limit: u64) -> u64 {
        let calls = self.calls_up_to(limit);
        let counts =
            Counter::histogram(self.way).iter().map(|&bucket| self.record.counters[bucket]);
        let within = counts.zip(SIZE_BUCKET_LIMITS).filter(|&(_, most)| most <= limit);
        let middling = within.map(|(count, most)| count.saturating_mul(most / 2));
        // The commonest sizes are of both directions together.
        let sizes = self.record.sizes.ranked().iter().filter(|&&(size, _)| size <= limit);
        if calls == self.calls {
            self.bytes
        } else if self.bytes == self.record.counters.bytes()
            && !self.record.sizes.is_approximate()
            && sizes.clone().map(|of| of.1).fold(0, u64::saturating_add) == calls
        {
            sizes.map(|&(size, count)| size.saturating_mul(count)).fold(0, u64::saturating_add)
        } else {
            middling.fold(0, u64::saturating_add).min(self.bytes)
        }
    }

    /// The nanoseconds that the fixed cost of `calls` of its calls comes to.
    pub fn overhead(&self, calls: u64) -> f64 {
        let all = self.bytes as f64 + self.calls as f64 * CALL_COST;
        self.time * calls.min(self.calls) as f64 * CALL_COST / all
    }
}
