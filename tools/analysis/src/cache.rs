//! How much of the reading came from the page cache, where the kernel's counts can tell
//! (`docs/counting.md`).

use logfile::{Counter, Counters, Layer, Meter, Metric, Profile};

use super::{Analysis, NodeUse};

/// The file systems that charge all that they fetch to the process that asked for it.
const ACCOUNTING: [&str; 7] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "overlay"];
const IN_MEMORY: [&str; 2] = ["tmpfs", "ramfs"];
/// Of less reading, the loading of the program would decide the share.
const LEAST: u64 = 1 << 20;

/// The reading on the file systems that tell what they fetched.
#[derive(Clone, Copy, Default)]
pub struct Cache {
    /// The bytes that the job read there.
    pub read: u64,
    /// What storage gave, less what page faults fetched. With read-ahead, programs and, on a server, other jobs' reads,
    /// it can only be too much.
    pub fetched: u64,
}

impl Cache {
    /// The bytes that came from the page cache at least.
    pub fn cached(self) -> u64 {
        self.read.saturating_sub(self.fetched)
    }

    /// None unless it is known for most of the reading.
    pub(super) fn of(profile: &Profile, analysis: &Analysis) -> Option<Cache> {
        let all = analysis.lowest_totals()[Counter::BytesRead];
        let has_totals = has_kernel_totals(&analysis.processes, all, 0);
        let node = analysis.node.as_ref().filter(|node| saw_the_reading(profile, analysis, node));
        let faulted =
            analysis.layers.get(&Layer::MMAP).map_or(0, |of| of.totals[Counter::BytesRead]);
        let (mut cache, mut from_disks) = (Cache::default(), 0);
        for (mount, of) in analysis.mounts.iter().filter(|(_, of)| of.kernel.bytes_read > 0) {
            let served = node.and_then(|node| {
                let meters = node.mounts.get(&mount.path)?;
                let meter = meters.get(&Meter::LUSTRE_READ).or(meters.get(&Meter::NFS_READ));
                meter.filter(|&&(_, hosts)| hosts == node.hosts)
            });
            if let Some(&(bytes, _)) = served {
                cache.fetched = cache.fetched.saturating_add(bytes.saturating_sub(of.faulted));
            } else if has_totals && ACCOUNTING.contains(&&*mount.fs_type) {
                from_disks = analysis.processes[Counter::StorageBytesRead].saturating_sub(faulted);
            } else if !(has_totals && IN_MEMORY.contains(&&*mount.fs_type)) {
                continue;
            }
            cache.read = cache.read.saturating_add(of.kernel.bytes_read);
        }
        cache.fetched = cache.fetched.saturating_add(from_disks);
        (cache.read >= LEAST.max(all / 2)).then_some(cache)
    }
}

/// Whether the kernel's totals are of the processes that read and wrote this much. They lack a root
/// that was killed, and a child that nobody waited for. Asynchronous calls show only in storage's.
pub fn has_kernel_totals(processes: &Counters, read: u64, written: u64) -> bool {
    use Counter::*;
    let covers = |seen: u64, [calls, other, storage]: [Counter; 3]| {
        let counted = processes[calls].saturating_sub(processes[other]).max(processes[storage]);
        counted >= seen - seen / 100
    };
    processes[KernelReads] > 0
        && covers(read, [KernelBytesRead, OtherBytesRead, StorageBytesRead])
        && covers(written, [KernelBytesWritten, OtherBytesWritten, StorageBytesWritten])
}

/// Whether every node was sampled, and all but a twentieth of the reading fell into sampled time.
fn saw_the_reading(profile: &Profile, analysis: &Analysis, node: &NodeUse) -> bool {
    let (mut seen, mut all) = (0.0, 0.0);
    for layer in Layer::reaching_kernel() {
        let Some(reads) = profile.timeline.get(layer, Metric::BYTES_READ) else { continue };
        let width = reads.width().max(node.covered.width());
        let covered = super::regroup(&node.covered, width);
        for (start, bytes) in super::regroup(reads, width) {
            let end = start.saturating_add(width).min(profile.job.end.0);
            let lived = end.saturating_sub(start.max(profile.job.start.0)).max(1);
            let sampled = covered.get(&start).map_or(0.0, |&time| time as f64 / node.hosts as f64);
            seen += bytes as f64 * (sampled / lived as f64).min(1.0);
            all += bytes as f64;
        }
    }
    node.hosts >= analysis.hosts.len() as u64 && seen >= 0.95 * all
}
