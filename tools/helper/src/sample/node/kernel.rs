//! The whole node's counters, in the formats of the kernel's `proc` and `iostats` documents.

use std::collections::BTreeSet;

use job::mounts::unescape;
use logfile::{Level, Meter, NANOS_PER_SECOND};

use super::mounts::Mounts;
use super::reading::Reading;
use crate::system::{System, number_after};

/// `/proc/diskstats` counts in these, whatever the disk's own.
const SECTOR: u64 = 512;
/// `/proc/stat` counts in `USER_HZ`, which is 100 on every machine that iolens runs on.
const TICK: u64 = NANOS_PER_SECOND / 100;

pub fn read(system: &System, mounts: &Mounts, reading: &mut Reading) {
    disks(system, mounts, reading);
    network(system, mounts, reading);
    if mounts.of_type(is_nfs).next().is_some() {
        nfs(system, mounts, reading);
    }
    cores(system, reading);
    let memory = system.text("/proc/meminfo");
    for (level, key) in [(Level::PAGE_CACHE, "Cached:"), (Level::DIRTY, "Dirty:")] {
        reading
            .levels
            .extend(number_after(&memory, key).map(|kib| (level, kib.saturating_mul(1024))));
    }
    for (meter, name) in [
        (Meter::IO_PRESSURE, "io"),
        (Meter::MEMORY_PRESSURE, "memory"),
        (Meter::CPU_PRESSURE, "cpu"),
    ] {
        reading.add(meter, stalled(&system.text(format!("/proc/pressure/{name}"))));
    }
}

/// The nanoseconds in which some task stalled, by a pressure file.
pub fn stalled(text: &str) -> Option<u64> {
    let (_, micros) = text.lines().find(|line| line.starts_with("some"))?.split_once("total=")?;
    micros.trim().parse::<u64>().ok()?.checked_mul(1000)
}

/// The words of a line as numbers, each to be had by its place and in a unit.
fn fields(line: &str) -> impl Fn(usize, u64) -> Option<u64> {
    let words: Vec<_> = line.split_whitespace().collect();
    move |place, unit| words.get(place)?.parse::<u64>().ok()?.checked_mul(unit)
}

fn disks(system: &System, mounts: &Mounts, reading: &mut Reading) {
    for line in system.text("/proc/diskstats").lines() {
        let name = line.split_whitespace().nth(2).unwrap_or_default();
        if let Some(path) = mounts.disks.get(name) {
            let field = fields(line);
            reading.add_part(Meter::DISK_READ, path, name, field(5, SECTOR));
            reading.add_part(Meter::DISK_WRITTEN, path, name, field(9, SECTOR));
            reading.add_part(Meter::DISK_BUSY, path, name, field(12, 1_000_000));
        }
    }
}

fn network(system: &System, mounts: &Mounts, reading: &mut Reading) {
    for (name, counts) in system.text("/proc/net/dev").lines().filter_map(|l| l.rsplit_once(':')) {
        let name = name.trim();
        if mounts.adapters.iter().any(|adapter| adapter == name) {
            reading.add_part(Meter::NETWORK_RECEIVED, b"", name, fields(counts)(0, 1));
            reading.add_part(Meter::NETWORK_SENT, b"", name, fields(counts)(8, 1));
        }
    }
    for port in &mounts.ports {
        // These count in words of four bytes.
        let bytes = |name| fields(&system.text(format!("{port}/{name}")))(0, 4);
        reading.add_part(Meter::NETWORK_RECEIVED, b"", port, bytes("port_rcv_data"));
        reading.add_part(Meter::NETWORK_SENT, b"", port, bytes("port_xmit_data"));
    }
}

fn is_nfs(fs_type: &str) -> bool {
    matches!(fs_type, "nfs" | "nfs4")
}

fn nfs(system: &System, mounts: &Mounts, reading: &mut Reading) {
    // Mounts of one file system share their counters.
    let mut devices = BTreeSet::new();
    let firsts = mounts.of_type(is_nfs).filter(|mount| devices.insert(&mount.device));
    let mut unread: BTreeSet<_> = firsts.map(|mount| &mount.path).collect();
    let mut path = Vec::new();
    for line in system.text("/proc/self/mountstats").lines() {
        if line.starts_with("device ") {
            path = unescape(line.split(' ').nth(4).unwrap_or_default().as_bytes());
        } else if line.trim_start().starts_with("bytes:") && unread.remove(&path) {
            // The bytes of calls, of direct calls, and then those that went to and from the server.
            reading.add_part(Meter::NFS_READ, &path, "", fields(line)(5, 1));
            reading.add_part(Meter::NFS_WRITTEN, &path, "", fields(line)(6, 1));
        }
    }
}

fn cores(system: &System, reading: &mut Reading) {
    let text = system.text("/proc/stat");
    let field = fields(text.lines().find(|line| line.starts_with("cpu ")).unwrap_or_default());
    let sum = |places: &[usize]| {
        places.iter().try_fold(0u64, |sum, &place| sum.checked_add(field(place, TICK)?))
    };
    // User, nice, system, idle, I/O wait, interrupts, soft interrupts, stolen.
    reading.add(Meter::CPU, sum(&[1, 2, 3, 4, 5, 6, 7, 8]));
    reading.add(Meter::CPU_BUSY, sum(&[1, 2, 3, 6, 7]));
    reading.add(Meter::IO_WAIT, field(5, TICK));
}
