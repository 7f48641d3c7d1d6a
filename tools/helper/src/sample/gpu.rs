//! The GPUs as a source: which of them are a job's own, and their samples so far.

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::Result;
use delivery::spool::LiveProcess;
use logfile::{Activity, GpuSamples, Profile};

use super::nvml::{self, Gpus};
use super::source::{Source, Turn};

/// A job's GPUs, by number.
type Own = BTreeMap<u32, GpuSamples>;

struct GpuSource {
    gpus: Gpus<'static>,
    jobs: BTreeMap<u64, Own>,
}

/// None without NVML or its driver.
pub fn open() -> Result<Option<Box<dyn Source>>> {
    let Some(library) = nvml::start()? else { return Ok(None) };
    let gpus = Gpus::of(Box::leak(Box::new(library)));
    Ok(Some(Box::new(GpuSource { gpus, jobs: BTreeMap::new() })))
}

/// Adds the GPUs that a process has.
fn learn(own: &mut Own, process: &LiveProcess, gpus: &Gpus<'_>) {
    let listed = process.visible_devices.iter().flat_map(|list| list.split(','));
    // CUDA reads the list as far as its first entry that names no device.
    let given = listed.map_while(|name| gpus.find(name.trim())).map(|gpu| (gpu, false));
    let touched = process.devices.iter().filter_map(|record| {
        Some((gpus.find(&record.identity)?, record.activity != Activity::SETUP))
    });
    for ((index, uuid), is_used) in given.chain(touched) {
        let gpu = own.entry(index).or_insert_with(|| {
            let (host, uuid) = (process.host.clone(), uuid.into());
            GpuSamples { host, index, uuid, ..GpuSamples::default() }
        });
        if is_used { &mut gpu.users } else { &mut gpu.holders }.insert(process.job.command.rank);
    }
}

impl Source for GpuSource {
    fn sample(&mut self, turns: &[Turn]) {
        for turn in turns {
            let own = self.jobs.entry(turn.key).or_default();
            turn.processes.iter().for_each(|process| learn(own, process, &self.gpus));
        }
        let wanted = turns.iter().flat_map(|turn| self.jobs[&turn.key].keys().copied());
        let round = self.gpus.read(&wanted.collect());
        for turn in turns.iter().filter(|turn| turn.from < turn.until) {
            for (index, gpu) in self.jobs.entry(turn.key).or_default() {
                for &(gauge, value) in round.get(index).into_iter().flatten() {
                    gpu.gauges.entry(gauge).or_default().add(turn.from, turn.until, value);
                }
            }
        }
    }

    fn take(&mut self, key: u64, profile: &mut Profile) -> bool {
        let Some(own) = self.jobs.get_mut(&key) else { return false };
        // A job is often shown more GPUs than it uses, and the others may be another job's.
        let uses_any = own.values().any(|gpu| !gpu.users.is_empty());
        let taken = own.values_mut().map(|gpu| {
            let gauges = take(&mut gpu.gauges);
            GpuSamples { gauges, ..gpu.clone() }
        });
        let mut rows: Vec<_> = taken
            .filter(|gpu| !gpu.gauges.is_empty() && gpu.users.is_empty() != uses_any)
            .collect();
        rows.sort_by(logfile::Row::order);
        profile.gpus = rows.into_iter().collect();
        !profile.gpus.is_empty()
    }

    fn forget(&mut self, key: u64) {
        self.jobs.remove(&key);
    }
}
