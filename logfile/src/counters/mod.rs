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
    #[inline]
    pub fn is_moment(self) -> bool {
        matches!(self, Rule::First | Rule::Last)
    }

    /// Whether the value is a duration.
    #[inline]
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

const COUNT: usize = Counter::ALL.len();
/// Room for the counters of a usual record.
const USUAL: usize = 32;
const _: () = assert!(COUNT <= u8::MAX as usize, "a slot's number must fit its byte");

/// A value for each counter. A record uses few of them, so only those that were set take room.
#[derive(Clone)]
pub struct Counters {
    /// A bit for each counter that has a slot.
    present: [u64; COUNT.div_ceil(64)],
    /// Per counter, one more than its place in `values`, or zero.
    slots: [u8; COUNT],
    values: Vec<u64>,
}

impl Counters {
    /// Adds to a counter that sums.
    #[inline]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        if amount != 0 {
            let value = &mut self[counter];
            *value = value.saturating_add(amount);
        }
    }

    /// Merges `other` in, each counter by its rule.
    pub fn merge(&mut self, other: &Counters) {
        other.nonzero().for_each(|(counter, theirs)| {
            let (at, ours) = (counter as usize, &mut self[counter]);
            match counter.rule() {
                Rule::Sum | Rule::Duration => *ours = ours.saturating_add(theirs),
                Rule::Max | Rule::Last => *ours = theirs.max(*ours),
                // Less one, "none" is the latest.
                Rule::First => *ours = ours.wrapping_sub(1).min(theirs - 1) + 1,
                Rule::Longest => {
                    let next = Counter::ALL[at + 1];
                    if (theirs, other[next]) > (self[counter], self[next]) {
                        (self[counter], self[next]) = (theirs, other[next]);
                    }
                }
                Rule::OfLongest => {
                    if self[Counter::ALL[at - 1]] == 0 {
                        self[counter] = theirs.max(self[counter]);
                    }
                }
            }
        });
    }

    /// The counters that are not zero, in the order of their declaration.
    #[inline]
    pub fn nonzero(&self) -> impl Iterator<Item = (Counter, u64)> + '_ {
        self.with_slots().map(|counter| (counter, self[counter])).filter(|&(_, value)| value != 0)
    }

    /// Whether all are zero.
    pub fn is_empty(&self) -> bool {
        self.values.iter().all(|&value| value == 0)
    }

    /// Replaces each value that is not zero by what `change` makes of it.
    pub fn convert(&mut self, change: impl Fn(Counter, u64) -> u64) {
        for counter in self.with_slots() {
            let value = &mut self[counter];
            if *value != 0 {
                *value = change(counter, *value);
            }
        }
    }

    #[inline]
    fn with_slots(&self) -> impl Iterator<Item = Counter> + use<> {
        let (present, mut word, mut bits) = (self.present, 0, self.present[0]);
        core::iter::from_fn(move || {
            while bits == 0 {
                word += 1;
                bits = *present.get(word)?;
            }
            let at = word * 64 + bits.trailing_zeros() as usize;
            bits &= bits - 1;
            Counter::ALL.get(at).copied()
        })
    }

    /// Gives a counter that has no slot its first value.
    #[inline]
    fn insert(&mut self, at: usize, value: u64) {
        if self.values.capacity() == 0 {
            self.values = Vec::with_capacity(USUAL);
        }
        self.values.push(value);
        self.slots[at] = self.values.len() as u8;
        self.present[at / 64] |= 1 << (at % 64);
    }

    /// Read, write and metadata time together.
    #[inline]
    pub fn io_time(&self) -> Nanos {
        self[Counter::ReadTime]
            .saturating_add(self[Counter::WriteTime])
            .saturating_add(self[Counter::MetaTime])
    }

    /// Bytes read and written together.
    #[inline]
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
            if next <= COUNT {
                counters.insert(next - 1, value);
            }
        }
    }
}

impl Default for Counters {
    #[inline]
    fn default() -> Self {
        Counters { present: [0; _], slots: [0; _], values: Vec::new() }
    }
}

impl PartialEq for Counters {
    fn eq(&self, other: &Self) -> bool {
        self.nonzero().eq(other.nonzero())
    }
}

impl Eq for Counters {}

impl FromIterator<(Counter, u64)> for Counters {
    fn from_iter<I: IntoIterator<Item = (Counter, u64)>>(values: I) -> Self {
        let mut counters = Counters::default();
        values.into_iter().for_each(|(counter, value)| counters[counter] = value);
        counters
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    #[inline]
    fn index(&self, counter: Counter) -> &u64 {
        self.values.get(usize::from(self.slots[counter as usize]).wrapping_sub(1)).unwrap_or(&0)
    }
}

impl IndexMut<Counter> for Counters {
    #[inline]
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        let at = counter as usize;
        if self.slots[at] == 0 {
            self.insert(at, 0);
        }
        &mut self.values[usize::from(self.slots[at]) - 1]
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.nonzero()).finish()
    }
}
