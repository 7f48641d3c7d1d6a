//! What the per-node helper read from a node while a job ran on it. All of it is the whole node's,
//! or a whole cgroup's, and so holds other jobs' traffic too.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::table::Row;
use crate::units::open_set;
use crate::wire::{self, Context};
use crate::{Error, Nanos, Readings, Resolution, Series};

open_set! {
    /// What a node's kernel counts up: bytes, or for those that end in `time`, nanoseconds.
    Meter {
        /// Read from a disk.
        DISK_READ = 0 "disk_read",
        /// Written to it.
        DISK_WRITTEN = 1 "disk_written",
        /// In which it had a request under way.
        DISK_BUSY = 2 "disk_busy_time",
        /// Read from an NFS server.
        NFS_READ = 3 "nfs_read",
        /// Written to it.
        NFS_WRITTEN = 4 "nfs_written",
        /// Read from a Lustre file system's servers.
        LUSTRE_READ = 5 "lustre_read",
        /// Written to them.
        LUSTRE_WRITTEN = 6 "lustre_written",
        /// Received by the network's adapters.
        NETWORK_RECEIVED = 7 "network_received",
        /// Sent by them.
        NETWORK_SENT = 8 "network_sent",
        /// Read from disks by the job's cgroup.
        CGROUP_READ = 9 "cgroup_read",
        /// Written to them.
        CGROUP_WRITTEN = 10 "cgroup_written",
        /// Of all cores together.
        CPU = 16 "cpu_time",
        /// The part in which they worked.
        CPU_BUSY = 17 "cpu_busy_time",
        /// The part in which they idled while a task of theirs waited for a disk.
        IO_WAIT = 18 "io_wait_time",
        /// In which some task stalled for I/O.
        IO_PRESSURE = 19 "io_pressure_time",
        /// In which some task stalled for memory.
        MEMORY_PRESSURE = 20 "memory_pressure_time",
        /// In which some task waited for a core.
        CPU_PRESSURE = 21 "cpu_pressure_time",
        /// In which some task of the job's cgroup stalled for I/O.
        CGROUP_IO_PRESSURE = 22 "cgroup_io_pressure_time",
        /// In which the counters of a Lustre mount could not be read.
        LUSTRE_UNREAD = 23 "lustre_unread_time",
    }
}

impl Meter {
    /// Whether it counts nanoseconds.
    pub fn is_time(self) -> bool {
        self.name().ends_with("_time")
    }
}

open_set! {
    /// Bytes of a node's memory.
    Level {
        /// The page cache.
        PAGE_CACHE = 0 "page_cache",
        /// The part of it that waits to be written.
        DIRTY = 1 "dirty",
        /// What the job's cgroup is charged.
        CGROUP_MEMORY = 2 "cgroup_memory",
        /// The part of that which is page cache.
        CGROUP_CACHE = 3 "cgroup_page_cache",
    }
}

/// The samples of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSamples {
    /// The node.
    pub host: String,
    /// The nanoseconds that the samples stand for.
    pub covered: Series,
    /// How far each meter went. Those of a disk or a server go by where that is mounted, the others
    /// by the empty name. One that could not be read is not there.
    pub meters: BTreeMap<(Meter, Vec<u8>), Series>,
    /// The levels that could be read.
    pub levels: BTreeMap<Level, Readings>,
}

impl NodeSamples {
    /// Adds more of the same node.
    pub fn merge(&mut self, other: &NodeSamples) {
        self.covered.merge(&other.covered, Resolution::Rank);
        for (key, series) in &other.meters {
            self.meters.entry(key.clone()).or_default().merge(series, Resolution::Rank);
        }
        for (&level, readings) in &other.levels {
            self.levels.entry(level).or_default().merge(readings);
        }
    }
}

impl Row for NodeSamples {
    fn order(&self, other: &Self) -> Ordering {
        self.host.cmp(&other.host)
    }

    fn put(&self, out: &mut Vec<u8>, _: &mut Context) {
        wire::put_value(out, self);
    }

    fn take(input: &mut &[u8], _: &mut Context) -> Result<Self, Error> {
        let row: NodeSamples = wire::take_value(input)?;
        let is_sound = row.meters.values().chain([&row.covered]).all(Series::is_sound)
            && row.levels.values().all(Readings::is_sound);
        if is_sound { Ok(row) } else { Err(wire::MALFORMED) }
    }
}

/// The requests of one kind that the job's nodes sent to one Lustre target.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rpcs {
    /// The target, such as `scratch-OST000e`.
    pub target: String,
    /// Lustre's name for the request, such as `ost_write`.
    pub operation: String,
    /// How many.
    pub count: u64,
    /// The time until their replies, added up.
    pub time: Nanos,
    /// The bytes of reads and writes.
    pub bytes: u64,
}

impl Rpcs {
    /// Adds more of the same.
    pub fn merge(&mut self, other: &Rpcs) {
        self.count = self.count.saturating_add(other.count);
        self.time = self.time.saturating_add(other.time);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

impl Row for Rpcs {
    fn order(&self, other: &Self) -> Ordering {
        (&self.target, &self.operation).cmp(&(&other.target, &other.operation))
    }

    fn put(&self, out: &mut Vec<u8>, _: &mut Context) {
        wire::put_value(out, self);
    }

    fn take(input: &mut &[u8], _: &mut Context) -> Result<Self, Error> {
        wire::take_value(input)
    }
}
