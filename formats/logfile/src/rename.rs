//! The renames that a job made, by which a file's records are brought to its final name.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::units::open_set;
use crate::{WallTime, wire};

open_set! {
    /// How a file came by a new name. A log that has too many keeps the first kinds.
    RenameKind {
        /// It was renamed, or its folder was.
        RENAMED = 0 "renamed",
        /// The same, and the process that did so has moved its own records already.
        FOLLOWED = 1 "followed",
        /// It got a hard link, which comes to a rename if the old name was removed.
        LINKED = 2 "linked",
    }
}

/// A change of name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rename {
    /// How.
    pub kind: RenameKind,
    /// The old name.
    pub from: Vec<u8>,
    /// The new one.
    pub to: Vec<u8>,
}

impl Rename {
    fn size(&self) -> usize {
        self.from.len() + self.to.len()
    }
}

/// A job's renames, each with when it was last made. Of too many, it keeps the first in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Renames {
    pub(crate) all: BTreeMap<Rename, WallTime>,
    /// The bytes of their names.
    size: usize,
}

impl Renames {
    /// The most that a log keeps.
    pub const LIMIT: usize = 1 << 14;
    const SIZE_LIMIT: usize = 4 << 20;

    /// Adds one that was made `at` that moment.
    pub fn add(&mut self, rename: Rename, at: WallTime) {
        let size = rename.size();
        let last = self.all.entry(rename).or_insert_with(|| {
            self.size += size;
            at
        });
        *last = at.max(*last);
        while (self.all.len() > Renames::LIMIT || self.size > Renames::SIZE_LIMIT)
            && let Some((dropped, _)) = self.all.pop_last()
        {
            self.size -= dropped.size();
        }
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: Renames) {
        other.all.into_iter().for_each(|(rename, at)| self.add(rename, at));
    }
}

/// The form in a log.
#[derive(Deserialize)]
pub(crate) struct Stored(
    #[serde(deserialize_with = "wire::at_most::<{ Renames::LIMIT }, _, _>")]
    Vec<(Rename, WallTime)>,
);

impl From<Stored> for Renames {
    fn from(stored: Stored) -> Renames {
        let mut renames = Renames::default();
        stored.0.into_iter().for_each(|(rename, at)| renames.add(rename, at));
        renames
    }
}
