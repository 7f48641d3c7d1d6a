//! What one layer saw of one file, on one rank or on several.

use alloc::vec::Vec;
use core::cmp::Ordering;

use crate::table::Row;
use crate::wire::{self, Context};
use crate::{Allowance, CommonValues, Counters, Error, Kind, Layer, Rank, Spread};

/// The name of the pool of peers that have no record of their own. It sorts before any host's.
pub const OTHER_PEERS: &[u8] = b"*";

/// Whose calls a record counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Those of one rank.
    Rank(Rank),
    /// Those of every rank that used the file: all of the job's, or fewer past the record budget.
    Many(Spread),
}

/// What one layer saw of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The absolute path. It need not be UTF-8.
    pub name: Vec<u8>,
    /// What the name stands for.
    pub kind: Kind,
    /// The layer.
    pub layer: Layer,
    /// The rank or ranks.
    pub owner: Owner,
    /// The counters.
    pub counters: Counters,
    /// The commonest sizes of reads and writes.
    pub sizes: CommonValues,
    /// The commonest gaps between one access and the next in the same direction.
    pub strides: CommonValues,
    /// A name that was renamed to this one, or nothing.
    pub renamed_from: Vec<u8>,
}

/// The order of names in a log: by component, so that a folder's contents follow it directly.
pub fn compare_paths(a: &[u8], b: &[u8]) -> Ordering {
    let shared = wire::shared_prefix(a, b);
    let weight = |name: &[u8]| name.get(shared).map(|&byte| (byte != b'/', byte));
    weight(a).cmp(&weight(b))
}

impl Record {
    /// A record with nothing counted.
    pub fn new(name: impl Into<Vec<u8>>, kind: Kind, layer: Layer, rank: Rank) -> Self {
        Record {
            name: name.into(),
            kind,
            layer,
            owner: Owner::Rank(rank),
            counters: Counters::default(),
            sizes: CommonValues::default(),
            strides: CommonValues::default(),
            renamed_from: Vec::new(),
        }
    }

    /// Makes it a new record of the same owner, and keeps the memory.
    #[inline]
    pub fn reset(&mut self, name: &[u8], kind: Kind, layer: Layer) {
        self.name.clear();
        self.name.extend_from_slice(name);
        (self.kind, self.layer) = (kind, layer);
        self.counters.clear();
        self.sizes.clear();
        self.strides.clear();
        self.renamed_from.clear();
    }

    /// The rank, unless the record is of several.
    pub fn rank(&self) -> Option<Rank> {
        match self.owner {
            Owner::Rank(rank) => Some(rank),
            Owner::Many(_) => None,
        }
    }

    /// The spread over its ranks, be they one or many.
    pub fn spread(&self) -> Spread {
        match &self.owner {
            Owner::Rank(rank) => Spread::of(*rank, &self.counters),
            Owner::Many(spread) => spread.clone(),
        }
    }

    /// Turns one rank's record into one that the file's other ranks will merge into.
    pub fn share(&mut self) {
        self.owner = Owner::Many(self.spread());
    }

    /// Whether both are of the same file, in whatever layer.
    pub fn same_file(&self, other: &Record) -> bool {
        self.name == other.name && self.kind.is_pooled() == other.kind.is_pooled()
    }

    /// Whether both are of the same file and layer, on whatever ranks.
    pub fn same_file_and_layer(&self, other: &Record) -> bool {
        self.layer == other.layer && self.same_file(other)
    }

    /// Adds what `other` counted, and leaves the owner as it is.
    pub fn add_counts(&mut self, other: &Record) {
        self.kind = self.kind.max(other.kind);
        self.counters.merge(&other.counters);
        self.sizes.merge(&other.sizes);
        self.strides.merge(&other.strides);
        if other.renamed_from > self.renamed_from {
            self.renamed_from.clone_from(&other.renamed_from);
        }
    }

    /// Adds the record of other ranks, in a job of `world` ranks.
    ///
    /// More ranks than the job has means that one came again, with calls that it made after the
    /// reduction. They count, but the spread stays: the rank's first share cannot be taken out.
    pub(crate) fn add_ranks(&mut self, other: &Record, world: u32) {
        let mut spread = self.spread();
        let theirs = other.spread();
        if spread.ranks == 0 || theirs.ranks == 0 {
            spread = Spread::unknown();
        } else if spread.ranks.saturating_add(theirs.ranks) <= world {
            spread.merge(&theirs);
        } else if theirs.ranks > spread.ranks {
            spread = theirs;
        }
        self.owner = Owner::Many(spread);
        self.add_counts(other);
    }
}

impl Row for Record {
    const BYTE_WEIGHT: u64 = 1;

    fn order(&self, other: &Self) -> Ordering {
        let rest = |record: &Record| (record.kind.is_pooled(), record.layer, record.rank());
        compare_paths(&self.name, &other.name).then_with(|| rest(self).cmp(&rest(other)))
    }

    fn weight(&self) -> u64 {
        Allowance::of_name(&self.name)
    }

    fn put(&self, out: &mut Vec<u8>, context: &mut Context) {
        context.put_name(out, &self.name);
        out.extend([self.kind.0, self.layer.0]);
        match &self.owner {
            Owner::Rank(rank) => wire::put(out, u64::from(rank.0) + 1),
            Owner::Many(spread) => wire::put_value(out, &(0u8, spread)),
        }
        self.counters.put(out, context);
        self.sizes.put(out);
        self.strides.put(out);
        wire::put_bytes(out, &self.renamed_from);
    }

    fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error> {
        let name = context.take_name(input)?;
        let [kind, layer] = wire::take_array(input)?;
        let (kind, layer) = (Kind(kind), Layer(layer));
        let owner = match wire::take(input)?.checked_sub(1) {
            Some(rank) => Owner::Rank(Rank(rank.try_into().map_err(|_| wire::MALFORMED)?)),
            None => Owner::Many(wire::take_value(input)?),
        };
        let counters = Counters::take(input, context)?;
        let (sizes, strides) = (CommonValues::take(input)?, CommonValues::take(input)?);
        let renamed_from = wire::take_bytes(input)?.to_vec();
        Ok(Record { name, kind, layer, owner, counters, sizes, strides, renamed_from })
    }
}
