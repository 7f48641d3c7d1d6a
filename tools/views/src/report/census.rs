//! Files counted by how they were used, and by the file system that they are on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use analysis::{Cost, File, Mounts};
use logfile::{Counter, Counters, Job, Kind, Layer};
use text::{bytes, count, counted, duration};

use super::widgets::Table;

const MOST_FILE_SYSTEMS: usize = 12;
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

#[derive(Clone, Copy, Default)]
struct Traffic {
    files_read: u64,
    files_written: u64,
    cost: Cost,
}

impl Traffic {
    fn add(&mut self, other: Traffic) {
        self.files_read += other.files_read;
        self.files_written += other.files_written;
        self.cost = self.cost + other.cost;
    }
}

/// Adds up a job's files.
pub struct Census<'a> {
    mounts: Mounts<'a>,
    by_mount: BTreeMap<(&'a [u8], &'a str), Traffic>,
    /// For each layer, those of each of [`USES`], and then all.
    by_use: BTreeMap<Layer, [Sizes; 5]>,
    /// The part of each layer's totals that is of arrays and not of files.
    pub arrays: BTreeMap<Layer, Counters>,
}

impl<'a> Census<'a> {
    pub fn new(job: &'a Job) -> Self {
        Census {
            mounts: Mounts::of(job),
            by_mount: BTreeMap::new(),
            by_use: BTreeMap::new(),
            arrays: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, file: &File) {
        let is_file = matches!(file.kind, Kind::FILE | Kind::BLOCK_DEVICE);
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
        if !file.kind.is_array() {
            let cost = file.lowest_cost();
            let [files_read, files_written] =
                [cost.bytes_read, cost.bytes_written].map(|moved| u64::from(is_file && moved > 0));
            let mount = self.mount_of(&file.name);
            self.by_mount.entry(mount).or_default().add(Traffic {
                files_read,
                files_written,
                cost,
            });
        }
    }

    fn mount_of(&self, name: &[u8]) -> (&'a [u8], &'a str) {
        const STREAMS: [&[u8]; 3] = [b"<STDIN>", b"<STDOUT>", b"<STDERR>"];
        if let Some(stream) = STREAMS.into_iter().find(|&stream| stream == name) {
            return (stream, "");
        }
        match self.mounts.holding(name) {
            Some(mount) => {
                let bypass = Layer::bypassing(&mount.fs_type);
                (&mount.path, bypass.map_or(&mount.fs_type, |(_, of)| of.title))
            }
            None => (b"(not known)", ""),
        }
    }

    /// A layer's files by their use, with the sizes that the highest offsets imply.
    pub fn uses(&self, layer: Layer) -> Table {
        let sizes = self.by_use.get(&layer).copied().unwrap_or_default();
        let rows = [1, 2, 3, 0].into_iter().filter_map(|at| sizes[at].row(USES[at]));
        let rows = rows.chain(sizes[USES.len()].row("All"));
        Table::new(&["Use"], &["Number", "Mean size", "Largest"], rows)
    }

    /// The file systems, the one that moved the most first.
    pub fn file_systems(&self) -> Table {
        let named = |(&(path, fs_type), &traffic): (&(&[u8], &str), &Traffic)| {
            let [path, fs_type] = [path, fs_type.as_bytes()].map(super::name);
            (path, fs_type, traffic)
        };
        let mut all: Vec<_> = self.by_mount.iter().map(named).collect();
        all.sort_by_key(|(.., traffic)| Reverse((traffic.cost.bytes(), traffic.cost.time())));
        if all.len() > MOST_FILE_SYSTEMS {
            let (mut rest, others) =
                (Traffic::default(), (all.len() - MOST_FILE_SYSTEMS + 1) as u64);
            all.drain(MOST_FILE_SYSTEMS - 1..).for_each(|(.., traffic)| rest.add(traffic));
            all.push((format!("({})", counted(others, "other")), String::new(), rest));
        }
        let rows =
            all.into_iter().map(|(path, fs_type, Traffic { files_read, files_written, cost })| {
                let figures = [count(files_read), count(files_written)];
                let moved = [cost.bytes_read, cost.bytes_written].map(bytes);
                [&[path, fs_type][..], &figures, &moved, &[duration(cost.time())]].concat()
            });
        let figures = ["Files read", "Files written", "Read", "Written", "Time"];
        Table::new(&["Mounted at", "Type"], &figures, rows)
    }
}
