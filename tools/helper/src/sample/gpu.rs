//! The GPUs as a source: which of them are a job's own, and their samples so far.

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::Result;
use delivery::spool::LiveProcess;
use job::settings::Environment;
use logfile::{Activity, Gauge, GpuSamples, Profile, WallTime};

use super::nvml::{self, Gpus};
use super::source::{Source, Turn};

/// A job's GPUs, by number.
type Own = BTreeMap<u32, GpuSamples>;

struct GpuSource {
    gpus: Gpus<'static>,
    jobs: BTreeMap<u64, Own>,
    /// For a helper outside the jobs' cgroups, the GPUs that Slurm has given each job on this node.
    given: Option<BTreeMap<u64, Vec<String>>>,
}

/// None without NVML or its driver. The helper `is_outside` if no job has started it.
pub fn open(is_outside: bool) -> Result<Option<Box<dyn Source>>> {
    let Some(library) = nvml::start()? else { return Ok(None) };
    let gpus = Gpus::of(Box::leak(Box::new(library)));
    Ok(Some(Box::new(GpuSource {
        gpus,
        jobs: BTreeMap::new(),
        given: is_outside.then(BTreeMap::new),
    })))
}

/// The node's numbers of the GPUs that Slurm has given a process's step or job.
fn given_by_slurm(process: &LiveProcess) -> Vec<String> {
    let entries = std::fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
    let env = Environment::of_entries(entries.split(|&byte| byte == 0).map(Vec::from).collect());
    let list = env.text("SLURM_STEP_GPUS").or_else(|| env.text("SLURM_JOB_GPUS"));
    list.iter().flat_map(|list| list.split(',')).map(String::from).collect()
}

/// The node's name for a GPU of a process that sees those `listed`. A cgroup that hides the other
/// GPUs makes the process count those that it was `given` from zero.
fn nodes_name<'a>(name: &'a str, listed: &[&str], given: &'a [String]) -> &'a str {
    let is_renumbered = !listed.iter().all(|name| given.iter().any(|it| it == name));
    let place = name.parse::<usize>().ok().filter(|_| is_renumbered);
    place.and_then(|place| given.get(place)).map_or(name, String::as_str)
}

/// Adds the GPUs that a process has.
fn learn(own: &mut Own, process: &LiveProcess, gpus: &Gpus<'_>, slurms: &[String]) {
    let listed = process.visible_devices.iter().flat_map(|list| list.split(','));
    let listed: Vec<_> = listed.map(str::trim).collect();
    let find = |name| gpus.find(nodes_name(name, &listed, slurms));
    // CUDA reads the list as far as its first entry that names no device.
    let given = listed.iter().map_while(|name| find(name)).map(|gpu| (gpu, false));
    let touched = process
        .devices
        .iter()
        .filter_map(|record| Some((find(&record.identity)?, record.activity != Activity::SETUP)));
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
            let given = self.given.as_mut().zip(turn.processes.first());
            let given = given.map(|(all, first)| {
                &all.entry(turn.key).or_insert_with(|| given_by_slurm(first))[..]
            });
            turn.processes
                .iter()
                .for_each(|process| learn(own, process, &self.gpus, given.unwrap_or(&[])));
        }
        let turns = turns.iter().filter(|turn| turn.from < turn.until);
        let wanted = turns.clone().flat_map(|turn| self.jobs[&turn.key].keys().copied());
        let round = self.gpus.read(&wanted.collect());
        for turn in turns {
            let window = turn.from.max(WallTime(turn.until.0.saturating_sub(nvml::PCIE_WINDOW)));
            for (index, gpu) in self.jobs.entry(turn.key).or_default() {
                for &(gauge, value) in round.get(index).into_iter().flatten() {
                    let is_pcie = [Gauge::PCIE_RECEIVED, Gauge::PCIE_SENT].contains(&gauge);
                    let from = if is_pcie { window } else { turn.from };
                    gpu.gauges.entry(gauge).or_default().add(from, turn.until, value);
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
        self.given.iter_mut().for_each(|given| _ = given.remove(&key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_from_inside_a_cgroup_become_the_nodes() {
        let given = ["2".into(), "3".into()];
        assert_eq!(nodes_name("1", &["0", "1"], &given), "3");
        assert_eq!(nodes_name("3", &["2", "3"], &given), "3");
        assert_eq!(nodes_name("GPU-a0", &["0", "1"], &given), "GPU-a0");
        assert_eq!(nodes_name("1", &["0", "1"], &[]), "1");
    }
}
