//! The use of each rank's GPUs, from their samples.

use std::collections::{BTreeMap, BTreeSet};

use logfile::{Gauge, GpuSamples, Profile, Rank, Readings};

use super::Idle;

/// One GPU of one rank. What NVML refused is `None`.
pub struct GpuOfRank {
    /// The rank.
    pub rank: Rank,
    /// The GPU's node.
    pub host: String,
    /// Its number in NVML.
    pub index: u32,
    /// `GPU-` and its UUID, or nothing.
    pub uuid: String,
    /// Its idle time.
    pub time: Option<Idle>,
    /// The most bytes of its memory in use.
    pub memory_peak: Option<u64>,
    /// Their mean.
    pub memory_mean: Option<f64>,
    /// Bytes a second, received and sent.
    pub pcie: [Option<f64>; 2],
}

/// All that the samples say.
pub struct GpuUse {
    /// Each GPU of each rank.
    pub uses: Vec<GpuOfRank>,
    /// The job's hosts without samples.
    pub unsampled: BTreeSet<String>,
}

impl GpuUse {
    /// None if the log has no samples.
    pub fn of(profile: &Profile) -> Option<GpuUse> {
        let gpus: Vec<GpuSamples> = profile.gpus.iter().collect();
        let sampled: BTreeSet<_> = gpus.iter().map(|gpu| &gpu.host).collect();
        // What ranks were merely given counts only on a node where none was seen to use any.
        let in_use: BTreeSet<_> =
            gpus.iter().filter(|gpu| !gpu.users.is_empty()).map(|gpu| &gpu.host).collect();
        let mut by_rank = BTreeMap::<Rank, Vec<&GpuSamples>>::new();
        for gpu in &gpus {
            let ranks = if in_use.contains(&gpu.host) { &gpu.users } else { &gpu.holders };
            ranks.iter().for_each(|&rank| by_rank.entry(rank).or_default().push(gpu));
        }
        if by_rank.is_empty() {
            return None;
        }
        let (mut uses, mut unsampled) = (Vec::new(), BTreeSet::new());
        for of_rank in super::time::ranks(profile) {
            let rank = &of_rank.rank;
            unsampled.extend(rank.hosts.iter().filter(|host| !sampled.contains(host)).cloned());
            for gpu in by_rank.get(&rank.rank).into_iter().flatten() {
                let mean = |gauge| gpu.gauges.get(&gauge).and_then(Readings::mean);
                uses.push(GpuOfRank {
                    rank: rank.rank,
                    host: gpu.host.clone(),
                    index: gpu.index,
                    uuid: gpu.uuid.clone(),
                    time: gpu.gauges.get(&Gauge::UTILIZATION).map(|of| Idle::of(&of_rank, of)),
                    memory_peak: gpu.gauges.get(&Gauge::MEMORY).map(|memory| memory.peak),
                    memory_mean: mean(Gauge::MEMORY),
                    pcie: [Gauge::PCIE_RECEIVED, Gauge::PCIE_SENT].map(mean),
                });
            }
        }
        Some(GpuUse { uses, unsampled })
    }

    /// The sum over all GPUs that told their utilisation.
    pub fn total(&self) -> Option<Idle> {
        self.uses.iter().filter_map(|of| of.time).reduce(|mut all, time| {
            all.add(time);
            all
        })
    }
}
