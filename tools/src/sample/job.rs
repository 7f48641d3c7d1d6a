//! One job under the helper's eye: which GPUs are its own, and their samples so far.

use std::collections::BTreeMap;
use std::time::Instant;

use logfile::{Activity, GpuSamples, NANOS_PER_SECOND, Nanos, Profile, WallTime};
use recorder::settings::Settings;
use recorder::spool::{Outcome, Sighting, Watch};

use super::nvml::{Gpus, Round};
use crate::cli;

/// The longest time that one reading stands for. More has passed only if the helper was held up.
const LONGEST: Nanos = 5 * NANOS_PER_SECOND;

pub struct Watched {
    watch: Watch,
    /// The first process that was seen, which names the job and its log.
    first: Sighting,
    /// When that was, by both clocks. As in the job's processes, a later step of the wall clock is
    /// ignored.
    since: (WallTime, Instant),
    /// When it last had a running process, and how far the samples reach.
    alive: WallTime,
    recorded: WallTime,
    gpus: BTreeMap<u32, GpuSamples>,
}

impl Watched {
    /// None if the job has no running process.
    pub fn new(watch: Watch) -> Option<Watched> {
        let (first, now) = (watch.processes().pop()?, recorder::clock::wall());
        let since = (now, Instant::now());
        Some(Watched { watch, first, since, alive: now, recorded: now, gpus: BTreeMap::new() })
    }

    /// For how long it has been watched.
    pub fn age(&self) -> Nanos {
        self.since.1.elapsed().as_nanos() as Nanos
    }

    /// Learns which GPUs its processes have, and tells whether it has any process.
    pub fn look(&mut self, gpus: &Gpus<'_>) -> bool {
        let processes = self.watch.processes();
        for process in &processes {
            let rank = process.job.command.rank;
            let listed = process.visible_devices.iter().flat_map(|list| list.split(','));
            // CUDA reads the list as far as its first entry that names no device.
            let given = listed.map_while(|name| gpus.find(name.trim())).map(|gpu| (gpu, false));
            let touched = process.devices.iter().filter_map(|record| {
                Some((gpus.find(&record.identity)?, record.activity != Activity::SETUP))
            });
            for ((index, uuid), is_used) in given.chain(touched) {
                let gpu = self.gpus.entry(index).or_insert_with(|| {
                    let (host, uuid) = (process.host.clone(), uuid.into());
                    GpuSamples { host, index, uuid, ..GpuSamples::default() }
                });
                if is_used { &mut gpu.users } else { &mut gpu.holders }.insert(rank);
            }
        }
        if !processes.is_empty() {
            self.alive = WallTime(self.since.0.0 + self.age());
        }
        !processes.is_empty()
    }

    /// The numbers of the GPUs to sample for it.
    pub fn gpus(&self) -> impl Iterator<Item = u32> {
        self.gpus.keys().copied()
    }

    /// Lets a round's values stand for the time since the round before.
    pub fn record(&mut self, round: &Round) {
        let from = self.recorded.max(WallTime(self.alive.0.saturating_sub(LONGEST)));
        for (index, gpu) in self.gpus.iter_mut().filter(|_| from < self.alive) {
            for &(gauge, value) in round.get(index).into_iter().flatten() {
                gpu.gauges.entry(gauge).or_default().add(from, self.alive, value);
            }
        }
        self.recorded = self.alive;
    }

    /// Sends the samples on their way to the log, and tells whether that went well.
    pub fn hand_over(mut self, settings: &Settings) -> bool {
        // A job is often shown more GPUs than it uses, and the others may be another job's.
        let uses_any = self.gpus.values().any(|gpu| !gpu.users.is_empty());
        self.gpus.retain(|_, gpu| !gpu.gauges.is_empty() && gpu.users.is_empty() != uses_any);
        if self.gpus.is_empty() {
            return true;
        }
        let mut rows: Vec<_> = self.gpus.into_values().collect();
        rows.sort_by(logfile::Row::order);
        let samples = Profile { gpus: rows.into_iter().collect(), ..Profile::default() };
        let mut succeeded = true;
        for outcome in self.watch.hand_over(&self.first, samples, self.alive, settings) {
            if let Outcome::Failed(failure) = outcome {
                cli::warn(failure);
                succeeded = false;
            }
        }
        succeeded
    }
}
