//! Every counter, declared once: its name, how it merges, and what Darshan calls it.

mod list;

use alloc::vec::Vec;
use core::fmt;
use core::ops::{Index, IndexMut};

pub use list::Counter;

use crate::wire::{self, Context};
use crate::{Direction, Error, Nanos};

/// What a counter measures, and so how two of its values merge. Zero always means "none".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A number of calls or bytes; they add up.
    Sum,
    /// Nanoseconds; they add up.
    Duration,
    /// The larger value wins.
    Max,
    /// A [`WallTime`](crate::WallTime); the earlier wins.
    First,
    /// A [`WallTime`](crate::WallTime); the later wins.
    Last,
    /// Nanoseconds; the longer wins, and brings the counter after it along.
    Longest,
    /// Goes with the [`Rule::Longest`] counter before it, and breaks its ties.
    OfLongest,
}

impl Rule {
    /// Whether the value is a moment.
    pub fn is_moment(self) -> bool {
        matches!(self, Rule::First | Rule::Last)
    }

    /// Whether the value is a duration.
    pub fn is_duration(self) -> bool {
        matches!(self, Rule::Duration | Rule::Longest)
    }
}

/// The largest size in each of the histogram's buckets but the last. They are Darshan's.
pub const SIZE_BUCKET_LIMITS: [u64; 9] =
    [100, 1 << 10, 10 << 10, 100 << 10, 1 << 20, 4 << 20, 10 << 20, 100 << 20, 1 << 30];

/// The histogram bucket of a read or write of `size` bytes.
#[inline]
pub fn size_bucket(size: u64) -> usize {
    let passed = |limits: &[u64]| limits.iter().take_while(|&&limit| size > limit).count();
    let (low, high) = SIZE_BUCKET_LIMITS.split_at(4);
    if size > low[3] { low.len() + passed(high) } else { passed(low) }
}

impl Counter {
    /// The size histogram's ten counters.
    pub fn histogram(direction: Direction) -> &'static [Counter] {
        let first = direction.pick(Counter::ReadSize0, Counter::WriteSize0) as usize;
        &Counter::ALL[first..=first + SIZE_BUCKET_LIMITS.len()]
    }
}

/// A value for each counter.
#[derive(Clone, PartialEq, Eq)]
pub struct Counters([u64; Counter::ALL.len()]);

impl Counters {
    /// Adds to a counter that sums.
    pub fn add(&mut self, counter: Counter, amount: u64) {
        self[counter] = self[counter].saturating_add(amount);
    }

    /// Merges `other` in, each counter by its rule.
    pub fn merge(&mut self, other: &Counters) {
        for (counter, theirs) in other.nonzero() {
            let at = counter as usize;
            let ours = self.0[at];
            match counter.rule() {
                Rule::Sum | Rule::Duration => self.add(counter, theirs),
                Rule::Max | Rule::Last => self.0[at] = ours.max(theirs),
                Rule::First if ours == 0 || theirs < ours => self.0[at] = theirs,
                Rule::Longest if other.0[at..at + 2] > self.0[at..at + 2] => {
                    self.0[at..at + 2].copy_from_slice(&other.0[at..at + 2]);
                }
                Rule::OfLongest if self.0[at - 1] == 0 => self.0[at] = ours.max(theirs),
                Rule::First | Rule::Longest | Rule::OfLongest => {}
            }
        }
    }

    /// The counters that are not zero, in the order of their declaration.
    pub fn nonzero(&self) -> impl Iterator<Item = (Counter, u64)> + '_ {
        Counter::ALL.iter().copied().zip(self.0.iter().copied()).filter(|&(_, value)| value != 0)
    }

    /// Read, write and metadata time together.
    pub fn io_time(&self) -> Nanos {
        self[Counter::ReadTime]
            .saturating_add(self[Counter::WriteTime])
            .saturating_add(self[Counter::MetaTime])
    }

    /// Bytes read and written together.
    pub fn bytes(&self) -> u64 {
        self[Counter::BytesRead].saturating_add(self[Counter::BytesWritten])
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>, context: &mut Context) {
        let mut next = 0;
        for (counter, value) in self.nonzero() {
            let moment = counter.rule().is_moment();
            wire::put(out, (counter as u64 + 1 - next) << 1 | u64::from(moment));
            next = counter as u64 + 1;
            if moment { context.put_time(out, value) } else { wire::put(out, value) }
        }
        wire::put(out, 0);
    }

    /// Counters of later releases are passed over.
    pub(crate) fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error> {
        let mut counters = Counters::default();
        let mut next = 0usize;
        loop {
            let key: usize = wire::take_as(input)?;
            if key >> 1 == 0 {
                return Ok(counters);
            }
            next = next.saturating_add(key >> 1);
            let value = if key & 1 == 1 { context.take_time(input) } else { wire::take(input) }?;
            if let Some(slot) = counters.0.get_mut(next - 1) {
                *slot = value;
            }
        }
    }
}

impl Default for Counters {
    fn default() -> Self {
        Counters([0; Counter::ALL.len()])
    }
}

impl FromIterator<(Counter, u64)> for Counters {
    fn from_iter<I: IntoIterator<Item = (Counter, u64)>>(values: I) -> Self {
        let mut counters = Counters::default();
        values.into_iter().for_each(|(counter, value)| counters[counter] = value);
        counters
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.nonzero()).finish()
    }
}
