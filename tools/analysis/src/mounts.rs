//! Which file system a name lies on.

use std::collections::{BTreeSet, HashMap};

use logfile::{Counter, Job, Layer, Mount};

use super::{Cost, File};

/// What a job did on one file system.
#[derive(Clone, Copy, Default)]
pub struct MountUse {
    /// By the calls that went to the kernel.
    pub kernel: Cost,
    /// By the layer that bypasses it, if there is one.
    pub bypassing: Cost,
    /// About the bytes that page faults fetched from it.
    pub faulted: u64,
}

impl MountUse {
    pub(super) fn add(&mut self, mount: &Mount, file: &File) {
        let counters = |layer| Some((layer, &file.layer(layer)?.counters));
        let bypassing = Layer::bypassing(&mount.fs_type).and_then(|(layer, _)| counters(layer));
        self.kernel = self.kernel + Cost::of(Layer::reaching_kernel().filter_map(counters));
        self.bypassing = self.bypassing + Cost::of(bypassing);
        let faulted = counters(Layer::MMAP).map_or(0, |(_, of)| of[Counter::BytesRead]);
        self.faulted = self.faulted.saturating_add(faulted);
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
