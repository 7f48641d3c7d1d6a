//! The renames that a job made, by which a file's records are brought to its final name.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::WallTime;
use crate::units::open_set;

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

/// A job's first [`Renames::LIMIT`] renames in their order, each with when it was last made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renames(pub(crate) BTreeMap<Rename, WallTime>);

impl Renames {
    /// The most that a log keeps.
    pub const LIMIT: usize = 1 << 14;

    /// Adds one that was made `at` that moment.
    pub fn add(&mut self, rename: Rename, at: WallTime) {
        let last = self.0.entry(rename).or_default();
        *last = at.max(*last);
        if self.0.len() > Renames::LIMIT {
            self.0.pop_last();
        }
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: Renames) {
        other.0.into_iter().for_each(|(rename, at)| self.add(rename, at));
    }
}
