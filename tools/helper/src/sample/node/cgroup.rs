//! A job's cgroup, in version 1 or 2 of the kernel's interface.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use logfile::{Level, Meter};

use super::kernel;
use super::mounts::Mounts;
use super::reading::Reading;
use crate::system::{System, number_after};

/// The folders that hold a job's figures.
pub struct Cgroup {
    io: Option<PathBuf>,
    memory: Option<PathBuf>,
    unified: Option<PathBuf>,
}

impl Cgroup {
    /// That of a process. If that is not to be seen from here, the helper's own must do.
    pub fn of(system: &System, mounts: &Mounts, pid: u32) -> Cgroup {
        // An id from a container's own namespace is another process's here.
        let own = format!("/proc/{pid}/cgroup");
        let is_ours = system.path(&own).metadata().is_ok_and(|of| of.uid() == sys::uid());
        let table = system.text(if is_ours { &own } else { "/proc/self/cgroup" });
        let folder = |controller: &str| {
            let has = |list: &str| list.split(',').any(|name| name == controller);
            let mut lines =
                table.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            let path = Path::new(lines.find(|(controllers, _)| has(controllers))?.1);
            // Slurm gives each task a group below its step's.
            let is_step = |path: &&Path| {
                path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"step_"))
            };
            let path = path.ancestors().find(is_step).unwrap_or(path);
            mounts.all.iter().find_map(|mount| {
                let is_its = match controller {
                    "" => mount.fs_type == "cgroup2",
                    _ => mount.fs_type == "cgroup" && has(&mount.options),
                };
                let below =
                    path.strip_prefix(OsStr::from_bytes(&mount.root)).ok().filter(|_| is_its)?;
                Some(Path::new(OsStr::from_bytes(&mount.path)).join(below))
            })
        };
        Cgroup { io: folder("blkio"), memory: folder("memory"), unified: folder("") }
    }

    /// Adds its figures to the node's.
    pub fn read(&self, system: &System, mut reading: Reading) -> Reading {
        let text = |folder: &Option<PathBuf>, name| system.read(folder.as_ref()?.join(name));
        let either = |old: &Option<PathBuf>, [of_old, of_new]: [&'static str; 2]| match old {
            Some(_) => text(old, of_old),
            None => text(&self.unified, of_new),
        };
        let charged =
            either(&self.memory, ["memory.usage_in_bytes", "memory.current"]).unwrap_or_default();
        reading.levels.extend(charged.trim().parse().map(|bytes| (Level::CGROUP_MEMORY, bytes)));
        let parts = either(&self.memory, ["memory.stat"; 2]).unwrap_or_default();
        let cache = number_after(&parts, "total_cache").or_else(|| number_after(&parts, "file"));
        reading.levels.extend(cache.map(|bytes| (Level::CGROUP_CACHE, bytes)));

        let traffic = either(&self.io, ["blkio.throttle.io_service_bytes_recursive", "io.stat"]);
        // A disk is listed only once the group has used it.
        let none_yet =
            matches!(traffic.as_deref().map(str::trim), Some("" | "Total 0")).then_some(0);
        let traffic = traffic.unwrap_or_default();
        for (meter, keys) in [
            (Meter::CGROUP_READ, ["Read ", "rbytes="]),
            (Meter::CGROUP_WRITTEN, ["Write ", "wbytes="]),
        ] {
            let amounts = traffic.lines().filter_map(|line| {
                let (device, rest) = line.split_once(' ')?;
                let (_, amount) = keys.iter().find_map(|key| rest.split_once(key))?;
                // What passes through a RAID or a logical volume is listed again for its disks.
                let mut below = system.names(&format!("/sys/dev/block/{device}/slaves"));
                below.next().is_none().then(|| amount.split(' ').next()?.parse::<u64>().ok())?
            });
            reading.add(meter, amounts.reduce(u64::saturating_add).or(none_yet));
        }
        let stalled = kernel::stalled(&text(&self.unified, "io.pressure").unwrap_or_default());
        reading.add(Meter::CGROUP_IO_PRESSURE, stalled);
        reading
    }
}
