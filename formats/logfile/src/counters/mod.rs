//! Every counter, declared once: its name, how it merges, and what Darshan calls it.

mod list;

use alloc::vec::Vec;
use core::fmt;
use core::mem::{replace, take};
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
    /// The counters from this one to `last`, in the order of their list.
    pub(crate) const fn through(self, last: Counter) -> &'static [Counter] {
        Counter::ALL.split_at(last as usize + 1).0.split_at(self as usize).1
    }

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

/// A bit for each counter.
type Set = [u64; COUNT.div_ceil(64)];

/// The counters that have one of two rules. A pass over a set has no rule to look up.
const fn ruled_by(one: Rule, other: Rule) -> Set {
    let (mut set, mut at) = ([0; _], 0);
    while at < COUNT {
        let rule = Counter::ALL[at].rule() as u8;
        set[at / 64] |= ((rule == one as u8 || rule == other as u8) as u64) << (at % 64);
        at += 1;
    }
    set
}

const EVERY: Set = [!0; _];
const MOMENTS: Set = ruled_by(Rule::First, Rule::Last);

/// Visits the numbers of the counters that are in both sets, in order.
#[inline(always)]
fn each_of(present: Set, set: &Set, mut visit: impl FnMut(usize)) {
    for word in 0..set.len() {
        let mut bits = present[word] & set[word];
        while bits != 0 {
            visit(word * 64 + bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }
}

/// A value for each counter. A record uses few of them, so only those that were set take room.
#[derive(Clone)]
pub struct Counters {
    /// The counters that have a slot.
    present: Set,
    /// Per counter, one more than its place in `values`, or zero.
    slots: [u8; COUNT],
    values: Vec<u64>,
}

impl Counters {
    /// Adds to a counter that sums.
    #[inline]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.combine(counter as usize, amount, u64::saturating_add);
    }

    /// Merges `other` in, each counter by its rule.
    pub fn merge(&mut self, other: &Counters) {
        each_of(other.present, &const { ruled_by(Rule::Sum, Rule::Duration) }, |at| {
            self.combine(at, other.of_slot(at), u64::saturating_add);
        });
        each_of(other.present, &const { ruled_by(Rule::Max, Rule::Last) }, |at| {
            self.combine(at, other.of_slot(at), u64::max);
        });
        each_of(other.present, &const { ruled_by(Rule::First, Rule::First) }, |at| {
            // Less one, "none" is the latest.
            self.combine(at, other.of_slot(at), |ours, theirs| {
                ours.wrapping_sub(1).min(theirs - 1) + 1
            });
        });
        each_of(other.present, &const { ruled_by(Rule::Longest, Rule::OfLongest) }, |at| {
            let at = at - usize::from(Counter::ALL[at].rule() == Rule::OfLongest);
            let theirs = (other.at(at), other.at(at + 1));
            if theirs > (self.at(at), self.at(at + 1)) {
                (self[Counter::ALL[at]], self[Counter::ALL[at + 1]]) = theirs;
            }
        });
    }

    /// Sets all to zero, and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        (self.present, self.slots) = ([0; _], [0; _]);
        self.values.clear();
    }

    #[inline(always)]
    fn at(&self, at: usize) -> u64 {
        *self.values.get(usize::from(self.slots[at]).wrapping_sub(1)).unwrap_or(&0)
    }

    /// The same of a counter that has a slot.
    #[inline(always)]
    fn of_slot(&self, at: usize) -> u64 {
        self.values[usize::from(self.slots[at]) - 1]
    }

    /// Takes in a value that is not zero, by `rule` if the counter has one already.
    #[inline(always)]
    fn combine(&mut self, at: usize, theirs: u64, rule: impl FnOnce(u64, u64) -> u64) {
        if theirs != 0 {
            match self.values.get_mut(usize::from(self.slots[at]).wrapping_sub(1)) {
                Some(ours) => *ours = rule(*ours, theirs),
                None => self.insert(at, theirs),
            }
        }
    }

    /// The counters that are not zero, in the order of their declaration.
    #[inline]
    pub fn nonzero(&self) -> impl Iterator<Item = (Counter, u64)> + '_ {
        self.with_slots().map(|counter| (counter, self[counter])).filter(|&(_, value)| value != 0)
    }

    /// The calls that opened a file. [`Counter::Opens`] also has, as in Darshan, those that only
    /// gave an open file another descriptor or stream.
    pub fn opens(&self) -> u64 {
        let copies = [Counter::Dups, Counter::Filenos, Counter::Fdopens];
        copies.iter().fold(self[Counter::Opens], |rest, &copy| rest.saturating_sub(self[copy]))
    }

    /// Whether all are zero.
    pub fn is_empty(&self) -> bool {
        self.values.iter().all(|&value| value == 0)
    }

    /// Replaces each value that is not zero by what `change` makes of it.
    pub fn convert(&mut self, change: impl Fn(Counter, u64) -> u64) {
        self.convert_among(&EVERY, |at, value| change(Counter::ALL[at], value));
    }

    /// The same for moments and for durations, each by its own function.
    #[inline]
    pub fn convert_times(&mut self, moment: impl Fn(u64) -> u64, duration: impl Fn(u64) -> u64) {
        self.convert_among(&MOMENTS, |_, value| moment(value));
        let durations = &const { ruled_by(Rule::Duration, Rule::Longest) };
        self.convert_among(durations, |_, value| duration(value));
    }

    #[inline(always)]
    fn convert_among(&mut self, set: &Set, change: impl Fn(usize, u64) -> u64) {
        each_of(self.present, set, |at| {
            let value = &mut self.values[usize::from(self.slots[at]) - 1];
            if *value != 0 {
                *value = change(at, *value);
            }
        });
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
    #[inline(always)]
    fn insert(&mut self, at: usize, value: u64) {
        if self.values.len() == self.values.capacity() {
            self.grow();
        }
        self.values.push(value);
        self.slots[at] = self.values.len() as u8;
        self.present[at / 64] |= 1 << (at % 64);
    }

    #[cold]
    fn grow(&mut self) {
        self.values.reserve_exact(USUAL);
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
        // Each has a key of two bytes at most. What is left of the zeros ends them.
        let (start, mut next, mut time) = (out.len(), 0, context.time);
        out.resize(start + (2 + wire::LONGEST) * self.values.len() + wire::LONGEST, 0);
        let mut room = &mut out[start..];
        let mut put = |value| {
            let len = wire::put_into(room.first_chunk_mut().expect("each has room"), value);
            room = &mut take(&mut room)[len..];
        };
        each_of(self.present, &EVERY, |at| {
            if let value @ 1.. = self.of_slot(at) {
                let key = ((at + 1 - replace(&mut next, at + 1)) << 1) as u64;
                if MOMENTS[at / 64] & 1 << (at % 64) != 0 {
                    put(key | 1);
                    put(wire::step(replace(&mut time, value), value));
                } else {
                    put(key);
                    put(value);
                }
            }
        });
        let unused = room.len();
        out.truncate(out.len() - unused + 1);
        context.time = time;
    }

    /// Counters of later releases are passed over.
    pub(crate) fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error> {
        let mut counters = Counters::default();
        let (mut rest, mut next) = (*input, 0usize);
        loop {
            let key = wire::take(&mut rest)?;
            if key >> 1 == 0 {
                *input = rest;
                return Ok(counters);
            }
            next = next.saturating_add(usize::try_from(key >> 1).unwrap_or(usize::MAX));
            let value = if key & 1 == 1 {
                context.time = wire::take_step(&mut rest, context.time)?;
                context.time
            } else {
                wire::take(&mut rest)?
            };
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
