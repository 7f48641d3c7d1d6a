//! The commonest access sizes or strides of a file.

use alloc::vec::Vec;
use core::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{Error, wire};

/// How often each value occurred. Exact up to [`CommonValues::CAPACITY`] distinct values; beyond
/// that the rarest are dropped, and the counts that remain are lower bounds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommonValues {
    counts: Vec<(u64, u64)>,
    approximate: bool,
}

impl CommonValues {
    /// How many distinct values are kept.
    pub const CAPACITY: usize = 32;

    /// Collects `(value, count)` pairs, in which a value may repeat. Zero is not a value.
    pub fn new(counts: impl IntoIterator<Item = (u64, u64)>, approximate: bool) -> Self {
        let mut common = CommonValues { counts: counts.into_iter().collect(), approximate };
        common.tidy();
        common
    }

    /// `(value, count)`, commonest first. Ties go to the larger value.
    pub fn ranked(&self) -> &[(u64, u64)] {
        &self.counts
    }

    /// Whether some values were dropped.
    pub fn is_approximate(&self) -> bool {
        self.approximate
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: &CommonValues) {
        self.add(&other.counts, other.approximate);
    }

    /// Adds such pairs as [`CommonValues::new`] takes.
    #[inline]
    pub fn add(&mut self, counts: &[(u64, u64)], approximate: bool) {
        self.approximate |= approximate;
        match (&mut self.counts[..], counts) {
            (_, []) => {}
            ([ours], [theirs]) if ours.0 == theirs.0 => ours.1 = ours.1.saturating_add(theirs.1),
            ([], &[only @ (1.., 1..)]) => self.counts.push(only),
            _ => {
                self.counts.extend_from_slice(counts);
                self.tidy();
            }
        }
    }

    /// Forgets all, and keeps the memory.
    #[inline]
    pub fn clear(&mut self) {
        self.counts.clear();
        self.approximate = false;
    }

    /// Writes what postcard would.
    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        wire::put(out, self.counts.len() as u64);
        for &(value, count) in &self.counts {
            wire::put(out, value);
            wire::put(out, count);
        }
        out.push(self.approximate.into());
    }

    #[inline]
    pub(crate) fn take(input: &mut &[u8]) -> Result<Self, Error> {
        let len: usize = wire::take_as(input)?;
        if len > Self::CAPACITY {
            return Err(wire::MALFORMED);
        }
        let mut counts = Vec::with_capacity(len);
        for _ in 0..len {
            counts.push((wire::take(input)?, wire::take(input)?));
        }
        match wire::take_array(input)? {
            [flag @ (0 | 1)] => Ok(CommonValues { counts, approximate: flag == 1 }),
            _ => Err(wire::MALFORMED),
        }
    }

    fn tidy(&mut self) {
        self.counts.retain(|&(value, count)| value != 0 && count != 0);
        if self.counts.len() < 2 {
            return;
        }
        self.counts.sort_unstable();
        self.counts.dedup_by(|repeat, kept| {
            let same = repeat.0 == kept.0;
            if same {
                kept.1 = kept.1.saturating_add(repeat.1);
            }
            same
        });
        self.counts.sort_unstable_by_key(|&(value, count)| Reverse((count, value)));
        self.approximate |= self.counts.len() > Self::CAPACITY;
        self.counts.truncate(Self::CAPACITY);
    }
}
