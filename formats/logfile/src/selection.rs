//! The shapes in which an array, such as an HDF5 dataset, was read and written.

use alloc::vec::Vec;
use core::cmp::{Ordering, Reverse};

use serde::{Deserialize, Serialize};

use crate::table::Row;
use crate::wire::{self, Context};
use crate::{Allowance, CommonValues, Error, compare_paths};

/// A regular hyperslab.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    /// Its bytes.
    pub bytes: u64,
    /// Its elements along each of the array's last five dimensions, in order; then zeros.
    pub lengths: [u64; Shape::DIMENSIONS],
    /// The distance between its blocks along each.
    pub strides: [u64; Shape::DIMENSIONS],
}

impl Shape {
    /// How many dimensions are kept.
    pub const DIMENSIONS: usize = 5;
}

/// One array's commonest regular hyperslabs, over all ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selections {
    /// The array's name, as in its records.
    pub name: Vec<u8>,
    /// Each shape and how often it was used, commonest first.
    pub shapes: Vec<(Shape, u64)>,
}

impl Selections {
    /// Collects shapes, which may repeat, and keeps the commonest.
    pub fn new(name: impl Into<Vec<u8>>, mut shapes: Vec<(Shape, u64)>) -> Selections {
        shapes.sort_unstable();
        shapes.dedup_by(|repeat, kept| {
            let same = repeat.0 == kept.0;
            if same {
                kept.1 = kept.1.saturating_add(repeat.1);
            }
            same
        });
        shapes.sort_unstable_by_key(|&(shape, count)| Reverse((count, shape)));
        shapes.truncate(CommonValues::CAPACITY);
        Selections { name: name.into(), shapes }
    }

    /// The commonest shape of this many bytes.
    pub fn of_size(&self, bytes: u64) -> Option<Shape> {
        self.shapes.iter().map(|&(shape, _)| shape).find(|shape| shape.bytes == bytes)
    }

    /// Adds more of the same array.
    pub fn merge(&mut self, other: &Selections) {
        *self = Selections::new(&*other.name, [&*self.shapes, &other.shapes].concat());
    }
}

impl Row for Selections {
    fn order(&self, other: &Self) -> Ordering {
        compare_paths(&self.name, &other.name)
    }

    fn weight(&self) -> u64 {
        Allowance::of_name(&self.name)
    }

    fn put(&self, out: &mut Vec<u8>, context: &mut Context) {
        context.put_name(out, &self.name);
        wire::put_value(out, &self.shapes);
    }

    fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error> {
        Ok(Selections { name: context.take_name(input)?, shapes: wire::take_value(input)? })
    }
}
