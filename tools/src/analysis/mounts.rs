//! Which file system a name lies on.

use std::collections::HashMap;

use logfile::{Job, Layer, Mount};

use super::{Cost, File};

/// The type of a 3FS mount.
pub const HF3FS: &str = "fuse.hf3fs";

/// What a job did on one file system.
#[derive(Clone, Copy, Default)]
pub struct MountUse {
    /// By the calls that went to the kernel.
    pub kernel: Cost,
    /// By USRBIO.
    pub usrbio: Cost,
}

impl MountUse {
    pub(super) fn add(&mut self, file: &File) {
        let cost = |layers: &[Layer]| {
            Cost::of(layers.iter().filter_map(|&layer| Some((layer, &file.layer(layer)?.counters))))
        };
        self.kernel = self.kernel + cost(&[Layer::POSIX, Layer::STDIO]);
        self.usrbio = self.usrbio + cost(&[Layer::USRBIO]);
    }
}

/// A job's mounts, by their paths.
pub struct Mounts<'a>(HashMap<&'a [u8], &'a Mount>);

impl<'a> Mounts<'a> {
    /// Those of a job.
    pub fn of(job: &'a Job) -> Self {
        // An automounter shares its mount point with the file system that it mounts.
        let mounts =
            job.mounts.iter().filter(|mount| !matches!(&*mount.fs_type, "autofs" | "rootfs"));
        Mounts(mounts.map(|mount| (&mount.path[..], mount)).collect())
    }

    /// The innermost one that holds `name`.
    pub fn holding(&self, name: &[u8]) -> Option<&'a Mount> {
        let ends = (0..=name.len()).rev().filter(|&at| matches!(name.get(at), None | Some(b'/')));
        ends.filter_map(|end| name.get(..end.max(1))).find_map(|folder| self.0.get(folder).copied())
    }
}
