//! A set of files' names, of which it keeps 32-bit hashes. It may take a name for one of its own,
//! but every holder of the set errs alike.

use alloc::vec::Vec;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Record, wire};

/// Names, by their hashes in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NameSet(Vec<u32>);

impl NameSet {
    /// The most names. It errs on one name in 2,000 then, and drops the highest hashes beyond that.
    pub const CAPACITY: usize = 1 << 21;

    /// What stands for the file of `record`, in whatever layer and on whatever rank.
    pub fn hash(record: &Record) -> u32 {
        xxhash_rust::xxh3::xxh3_64_with_seed(&record.name, record.kind.is_pooled().into()) as u32
    }

    /// Whether it has no name.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it may have dropped some.
    pub fn is_full(&self) -> bool {
        self.0.len() == NameSet::CAPACITY
    }

    /// Whether it has the file of `record`.
    pub fn has(&self, record: &Record) -> bool {
        self.0.binary_search(&NameSet::hash(record)).is_ok()
    }

    /// Adds the names of `other`.
    pub fn merge(&mut self, other: NameSet) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            self.0.reserve_exact(other.0.len());
            self.0.extend(other.0);
            self.tidy();
        }
    }

    fn tidy(&mut self) {
        self.0.sort_unstable();
        self.0.dedup();
        self.0.truncate(NameSet::CAPACITY);
        self.0.shrink_to_fit();
    }
}

/// The set of these [hashes](NameSet::hash).
impl From<Vec<u32>> for NameSet {
    fn from(hashes: Vec<u32>) -> NameSet {
        let mut set = NameSet(hashes);
        set.tidy();
        set
    }
}

/// Each hash is written as its distance from the one before.
impl Serialize for NameSet {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let before = |at: usize| at.checked_sub(1).map_or(0, |at| self.0[at]);
        out.collect_seq((0..self.0.len()).map(|at| self.0[at] - before(at)))
    }
}

impl<'de> Deserialize<'de> for NameSet {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<NameSet, D::Error> {
        let (mut hashes, mut last) = (wire::at_most::<{ NameSet::CAPACITY }, u32, _>(input)?, 0u32);
        for hash in &mut hashes {
            last = last.saturating_add(*hash);
            *hash = last;
        }
        Ok(NameSet(hashes))
    }
}
