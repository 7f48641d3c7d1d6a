//! The node as a source: its disks, network, file servers, memory and cores, and each job's cgroup.
//!
//! The kernel's counters only grow, so reading them seldom loses nothing but detail. Each reading
//! therefore waits until it is a small enough share of a core.

mod cgroup;
mod kernel;
mod lustre;
mod mounts;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::mem::{replace, take};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use logfile::{Level, Meter, NodeSamples, Profile, Resolution, Rpcs, WallTime};
use recorder::spool::Sighting;

use super::source::{Source, Turn};
use cgroup::Cgroup;
use mounts::Mounts;

/// The shortest time between two readings. Cores are counted in hundredths of a second.
const SHORTEST: Duration = Duration::from_millis(190);
/// How many times as long as it took a reading waits for the next.
const THRIFT: u32 = 1000;
/// How long the mounts are taken to stay as they are.
const MOUNTS_LAST: Duration = Duration::from_secs(60);
const LONGEST_FILE: u64 = 64 << 20;
/// The shortest time that is worth adding to a log, which has to be rewritten for it.
const WORTH_KEEPING: Duration = Duration::from_secs(1);

/// A Lustre device's requests, by their kind.
type Requests = BTreeMap<String, Rpcs>;

/// The counters and levels at one moment. Each disk, adapter and Lustre device is kept apart, so
/// that one which comes or goes does not pass for traffic.
#[derive(Clone, Default)]
struct Reading {
    /// By meter and mount, and then by the device.
    meters: BTreeMap<((Meter, Vec<u8>), String), u64>,
    levels: BTreeMap<Level, u64>,
    /// By target and device.
    rpcs: BTreeMap<(String, String), Requests>,
}

impl Reading {
    fn add(&mut self, meter: Meter, amount: Option<u64>) {
        self.add_part(meter, b"", "", amount);
    }

    fn add_part(&mut self, meter: Meter, mount: &[u8], device: &str, amount: Option<u64>) {
        self.meters.extend(amount.map(|amount| (((meter, mount.into()), device.into()), amount)));
    }
}

/// Where the kernel's files are.
struct System(PathBuf);

impl System {
    fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        // These files tell no size, and each call may have the kernel make the text anew.
        let mut bytes = Vec::with_capacity(16 << 10);
        File::open(self.path(path)).ok()?.take(LONGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    /// A file's text; empty if it cannot be read.
    fn text(&self, path: impl AsRef<Path>) -> String {
        self.read(path).unwrap_or_default()
    }

    /// The names in a folder.
    fn names(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = std::fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }
}

/// The number that follows `key` as the first word of a line.
fn number_after(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == key).then(|| words.next()?.parse().ok())?)
}

struct Job {
    cgroup: Cgroup,
    /// When it was first seen, by its own clock and by this process's.
    since: (WallTime, Instant),
    /// When the last reading was taken, and the last value of every counter that has had one.
    last: (WallTime, Reading),
    /// Whether it has run since its samples were last taken away.
    has_run: bool,
    samples: NodeSamples,
    /// By target and kind.
    rpcs: BTreeMap<(String, String), Rpcs>,
}

impl Job {
    /// Credits it with how far each counter has gone. One that fell was reset, and starts anew.
    fn advance(&mut self, reading: Reading) {
        let until = WallTime(self.since.0.0 + self.since.1.elapsed().as_nanos() as u64);
        let (from, last) = (replace(&mut self.last.0, until), &mut self.last.1);
        let samples = &mut self.samples;
        samples.covered.spread(from, until, until.since(from), Resolution::Rank);
        let mut amounts = BTreeMap::<_, u64>::new();
        for (key, value) in reading.meters {
            let amount = amounts.entry(key.0.clone()).or_default();
            let before = last.meters.insert(key, value).unwrap_or(value);
            *amount = amount.saturating_add(value.saturating_sub(before));
        }
        for (key, amount) in amounts {
            // A node may have many idle disks. That a server sent nothing tells of the page cache.
            if amount > 0
                || key.1.is_empty()
                || [Meter::NFS_READ, Meter::LUSTRE_READ].contains(&key.0)
            {
                samples.meters.entry(key).or_default().spread(
                    from,
                    until,
                    amount,
                    Resolution::Rank,
                );
            }
        }
        for (level, value) in reading.levels {
            // A helper that was stopped for a day knows nothing of that day's levels.
            let from = from.max(WallTime(until.0.saturating_sub(MOUNTS_LAST.as_nanos() as u64)));
            samples.levels.entry(level).or_default().add(from, until, value);
        }
        for (key, requests) in reading.rpcs {
            for (operation, now) in
                last.rpcs.get(&key).map(|before| sent(before, &requests)).unwrap_or_default()
            {
                self.rpcs.entry((key.0.clone(), operation)).or_default().merge(&now);
            }
            last.rpcs.insert(key, requests);
        }
    }
}

/// The requests between two readings of a device.
fn sent(before: &Requests, now: &Requests) -> Requests {
    let grown = |(operation, now): (&String, &Rpcs)| {
        let was = before.get(operation).cloned().unwrap_or_default();
        let [count, time, bytes] =
            [(now.count, was.count), (now.time, was.time), (now.bytes, was.bytes)]
                .map(|(now, was)| now.saturating_sub(was));
        // A request's bytes are counted a moment after its reply.
        (count > 0 || bytes > 0)
            .then(|| (operation.clone(), Rpcs { count, time, bytes, ..Rpcs::default() }))
    };
    now.iter().filter_map(grown).collect()
}

struct NodeSource {
    system: System,
    mounts: Option<(Instant, Mounts)>,
    jobs: BTreeMap<u64, Job>,
    next: Instant,
}

/// The node whose `/proc` and `/sys` lie in `root`.
pub fn open(root: &Path) -> Box<dyn Source> {
    let (system, next) = (System(root.into()), Instant::now());
    Box::new(NodeSource { system, mounts: None, jobs: BTreeMap::new(), next })
}

impl NodeSource {
    fn mounts(&mut self) -> (&System, &Mounts) {
        self.mounts.take_if(|(read, _)| read.elapsed() > MOUNTS_LAST);
        let read = || (Instant::now(), Mounts::read(&self.system));
        (&self.system, &self.mounts.get_or_insert_with(read).1)
    }

    fn read(&mut self) -> Reading {
        let ((system, mounts), mut reading) = (self.mounts(), Reading::default());
        kernel::read(system, mounts, &mut reading);
        lustre::read(system, mounts, &mut reading);
        reading
    }

    fn begin(&mut self, key: u64, process: &Sighting) {
        let (node, since) = (self.read(), (recorder::clock::wall(), Instant::now()));
        let (system, mounts) = self.mounts();
        let cgroup = Cgroup::of(system, mounts, process.job.command.pid);
        let last = (since.0, cgroup.read(system, node));
        let samples = NodeSamples { host: process.host.clone(), ..NodeSamples::default() };
        if self.jobs.is_empty() {
            self.next = since.1 + SHORTEST;
        }
        let job = Job { cgroup, since, last, has_run: false, samples, rpcs: BTreeMap::new() };
        self.jobs.insert(key, job);
    }

    fn advance(&mut self, keys: &[u64]) {
        let node = self.read();
        for (_, job) in self.jobs.iter_mut().filter(|(key, _)| keys.contains(key)) {
            job.advance(job.cgroup.read(&self.system, node.clone()));
        }
    }
}

impl Source for NodeSource {
    fn wants_processes(&self) -> bool {
        false
    }

    fn sample(&mut self, turns: &[Turn]) {
        for turn in turns {
            if let Some(job) = self.jobs.get_mut(&turn.key) {
                job.has_run |= turn.from < turn.until;
            } else if let Some(process) = turn.processes.first() {
                self.begin(turn.key, process);
            }
        }
        if !turns.is_empty() && Instant::now() >= self.next {
            let before = cpu_time();
            self.advance(&turns.iter().map(|turn| turn.key).collect::<Vec<_>>());
            self.next = Instant::now() + SHORTEST.max((cpu_time() - before) * THRIFT);
        }
    }

    fn take(&mut self, key: u64, profile: &mut Profile) -> bool {
        let is_worth = |job: &Job| job.has_run && job.since.1.elapsed() >= WORTH_KEEPING;
        if !self.jobs.get(&key).is_some_and(is_worth) {
            return false;
        }
        self.advance(&[key]);
        let Some(job) = self.jobs.get_mut(&key) else { return false };
        job.has_run = false;
        let fresh = NodeSamples { host: job.samples.host.clone(), ..NodeSamples::default() };
        let samples = replace(&mut job.samples, fresh);
        if samples.meters.is_empty() && samples.levels.is_empty() {
            return false;
        }
        profile.nodes = [samples].into_iter().collect();
        let named = |((target, operation), rpcs)| Rpcs { target, operation, ..rpcs };
        profile.rpcs = take(&mut job.rpcs).into_iter().map(named).collect();
        true
    }

    fn forget(&mut self, key: u64) {
        self.jobs.remove(&key);
    }
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
