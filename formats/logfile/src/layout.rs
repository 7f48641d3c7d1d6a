//! How a file is striped over the targets of a Lustre file system.

use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::table::Row;
use crate::wire::{self, Context};
use crate::{Allowance, Error, compare_paths};

/// One range of a file, dealt out in stripes to its targets in turn.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Component {
    /// The offset at which it starts.
    pub start: u64,
    /// The offset at which it ends; `u64::MAX` for the end of the file.
    pub end: u64,
    /// The bytes of a stripe.
    pub stripe_size: u64,
    /// Lustre's `LOV_PATTERN_*` bits.
    pub pattern: u32,
    /// Lustre's `LCME_FL_*` bits.
    pub flags: u32,
    /// The mirror that it is part of, or 0.
    pub mirror: u32,
    /// The pool that its targets were taken from, if any.
    pub pool: String,
    /// The target of each stripe of a round. Data on the metadata server has none.
    pub targets: Vec<u32>,
}

/// A file's layout.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The file's absolute path.
    pub name: Vec<u8>,
    /// Its components that have been given storage. A plain layout has one.
    pub components: Vec<Component>,
}

impl Layout {
    /// Takes in another reading of the same file's layout. Components get their targets as the file
    /// grows, so the reading with the most is the latest.
    pub fn merge(&mut self, other: &Layout) {
        let stripes = |of: &Layout| of.components.iter().map(|c| c.targets.len()).sum::<usize>();
        if (stripes(other), &other.components) > (stripes(self), &self.components) {
            self.components.clone_from(&other.components);
        }
    }
}

impl Row for Layout {
    fn order(&self, other: &Self) -> Ordering {
        compare_paths(&self.name, &other.name)
    }

    /// Lustre allows 2,000 stripes for each of a few components.
    fn weight(&self) -> u64 {
        let stripes = self.components.iter().map(|component| 8 + component.targets.len());
        if stripes.sum::<usize>() > 1 << 17 { u64::MAX } else { Allowance::of_name(&self.name) }
    }

    fn put(&self, out: &mut Vec<u8>, context: &mut Context) {
        context.put_name(out, &self.name);
        wire::put_value(out, &self.components);
    }

    fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error> {
        Ok(Layout { name: context.take_name(input)?, components: wire::take_value(input)? })
    }
}
