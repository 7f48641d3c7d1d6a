//! Files counted by how they were used.

use std::collections::BTreeMap;

use analysis::File;
use logfile::{Counter, Counters, Kind, Layer};
use text::{bytes, count};

use super::widgets::Table;

/// By whether a file was read, plus two if it was written.
const USES: [&str; 4] = ["Neither", "Only read", "Only written", "Read and written"];

/// How many files, and how large.
#[derive(Clone, Copy, Default)]
struct Sizes {
    files: u64,
    sum: u128,
    largest: u64,
}

impl Sizes {
    fn add(&mut self, size: u64) {
        self.files += 1;
        self.sum += u128::from(size);
        self.largest = self.largest.max(size);
    }

    fn row(self, label: &str) -> Option<Vec<String>> {
        let mean = self.sum.checked_div(self.files.into())? as u64;
        Some(vec![label.into(), count(self.files), bytes(mean), bytes(self.largest)])
    }
}

/// Adds up a job's files.
#[derive(Default)]
pub struct Census {
    /// For each layer, those of each of [`USES`], and then all.
    by_use: BTreeMap<Layer, [Sizes; 5]>,
    /// The part of each layer's totals that is of arrays and not of files.
    pub arrays: BTreeMap<Layer, Counters>,
}

impl Census {
    pub fn add(&mut self, file: &File) {
        let size = file
            .extent()
            .max(file.most(Counter::Elements).saturating_mul(file.most(Counter::ElementSize)));
        for record in &file.layers {
            // A layer that has arrays reads and writes those, so they are what it counts.
            let is_of_file = matches!(record.kind, Kind::FILE | Kind::BLOCK_DEVICE);
            if record.layer.kind_of_arrays().map_or(is_of_file, |kind| kind == record.kind) {
                let [read, written] = [Counter::BytesRead, Counter::BytesWritten]
                    .map(|moved| usize::from(record.counters[moved] > 0));
                let sizes = self.by_use.entry(record.layer).or_default();
                sizes[read + 2 * written].add(size);
                sizes[USES.len()].add(size);
            }
            if record.kind.is_array() {
                self.arrays.entry(record.layer).or_default().merge(&record.counters);
            }
        }
    }

    /// A layer's files by their use, with the sizes that the highest offsets imply.
    pub fn uses(&self, layer: Layer) -> Table {
        let sizes = self.by_use.get(&layer).copied().unwrap_or_default();
        let rows = [1, 2, 3, 0].into_iter().filter_map(|at| sizes[at].row(USES[at]));
        let rows = rows.chain(sizes[USES.len()].row("All"));
        Table::new(&["Use"], &["Number", "Mean size", "Largest"], rows)
    }
}
