//! Which file system a name lies on, and what a job did on each.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use logfile::{Counter, Counters, Job, Kind, Layer, Mount, Profile};

use super::{Analysis, Cost, File};

/// What a job did on one file system, by its records. Excluded files are not in it.
#[derive(Clone, Default)]
pub struct MountUse {
    /// What its files cost the job, in whatever layer: the sum of their [`File::cost`].
    pub cost: Cost,
    /// What reached it: the sum of their [`File::lowest_cost`].
    pub lowest: Cost,
    /// By the calls that went to the kernel.
    pub kernel: Cost,
    /// The counters of those calls.
    pub totals: Counters,
    /// By the layer that bypasses it, if there is one.
    pub bypassing: Cost,
    /// About the bytes that page faults fetched from it.
    pub faulted: u64,
    /// How many files were read, and how many were written.
    pub files: [u64; 2],
}

impl MountUse {
    pub(super) fn add(&mut self, fs_type: &str, file: &File) {
        let lowest = file.lowest_cost();
        (self.cost, self.lowest) = (self.cost + file.cost(), self.lowest + lowest);
        if matches!(file.kind, Kind::FILE | Kind::BLOCK_DEVICE) {
            self.files[0] += u64::from(lowest.bytes_read > 0);
            self.files[1] += u64::from(lowest.bytes_written > 0);
        }
        for record in &file.layers {
            let declaration = record.layer.declaration();
            if record.layer.reaches_kernel() {
                self.kernel = self.kernel + Cost::of_layer(&record.counters);
                self.totals.merge(&record.counters);
            } else if declaration.bypasses.as_ref().is_some_and(|of| of.mount_type == fs_type) {
                self.bypassing = self.bypassing + Cost::of_layer(&record.counters);
            }
        }
        let faulted = file.mapped.as_ref().map_or(0, |of| of.counters[Counter::BytesRead]);
        self.faulted = self.faulted.saturating_add(faulted);
    }

    /// Adds another file system's.
    pub fn merge(&mut self, other: &MountUse) {
        (self.cost, self.lowest) = (self.cost + other.cost, self.lowest + other.lowest);
        (self.kernel, self.bypassing) =
            (self.kernel + other.kernel, self.bypassing + other.bypassing);
        self.totals.merge(&other.totals);
        self.faulted = self.faulted.saturating_add(other.faulted);
        self.files = [0, 1].map(|way| self.files[way] + other.files[way]);
    }

    /// The calls that moved no data, closes and seeks apart.
    pub fn metadata_calls(&self) -> u64 {
        crate::calls_on_names(&self.totals)
    }
}

impl Analysis {
    /// What eBPF counted on each file system, by its mount point. That is the other layers' I/O
    /// again, and that of programs which pass no hook.
    pub fn kernel_counts(&self, profile: &Profile) -> BTreeMap<Vec<u8>, Counters> {
        let mut counts = BTreeMap::<_, Counters>::new();
        if self.layers.contains_key(&Layer::KERNEL) {
            for record in profile.records.iter().filter(|of| of.layer == Layer::KERNEL) {
                counts.entry(record.name).or_default().merge(&record.counters);
            }
        }
        counts
    }
}

/// A job's mounts, by their paths.
pub struct Mounts<'a> {
    by_path: HashMap<&'a [u8], &'a Mount>,
    /// The lengths of those paths, the longest first. Only starts of a name that long are looked
    /// up.
    lengths: Vec<usize>,
}

impl<'a> Mounts<'a> {
    /// Those of a job.
    pub fn of(job: &'a Job) -> Self {
        // An automounter shares its mount point with the file system that it mounts.
        let mounts =
            job.mounts.iter().filter(|mount| !matches!(&*mount.fs_type, "autofs" | "rootfs"));
        let by_path: HashMap<_, _> = mounts.map(|mount| (&mount.path[..], mount)).collect();
        let lengths: BTreeSet<_> = by_path.keys().map(|path| path.len()).collect();
        Mounts { by_path, lengths: lengths.into_iter().rev().collect() }
    }

    /// The innermost one that holds `name`.
    pub fn holding(&self, name: &[u8]) -> Option<&'a Mount> {
        let starts = self.lengths.iter().filter_map(|&length| name.split_at_checked(length));
        (starts.filter(|parts| matches!(parts, ([b'/'], _) | ([_, ..], [] | [b'/', ..]))))
            .find_map(|(folder, _)| self.by_path.get(folder).copied())
    }
}
