//! The jobs' threads as a source, for the time account (`docs/time.md`). They are sampled far more
//! often than the other sources are, by a thread of their own that keeps to a share of one core.

mod process;
pub(super) mod procfs;
mod rank;
mod thread;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use logfile::{Nanos, Profile, Rank, ThreadTimes, WallTime};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::source::{Source, Turn};
use crate::system::worked;
pub use procfs::{Cause, Task};
pub use rank::Lead;
use rank::RankSampler;

/// The sampling pauses for so many times as long as it worked.
const REST: u32 = 160;
const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A job needs no more samples than this over its life, unless they would be a tenth of a second apart.
const SAMPLES: u32 = 8192;
/// The samples of a shorter job are not worth a second visit to its log.
const SHORTEST_JOB: Duration = Duration::from_millis(300);
/// One sample in so many looks for new processes.
const LOOK_EVERY: u32 = 8;

struct Job {
    /// When it was first seen, by both clocks.
    since: (WallTime, Instant),
    ranks: BTreeMap<Rank, RankSampler>,
}

impl Job {
    fn now(&self) -> WallTime {
        WallTime(self.since.0.0 + self.since.1.elapsed().as_nanos() as Nanos)
    }

    fn sample(&mut self, looks_around: bool) {
        if looks_around {
            let taken: BTreeSet<u32> = self.ranks.values().flat_map(RankSampler::pids).collect();
            let now = self.now();
            self.ranks.values_mut().for_each(|rank| rank.look_around(now, &taken));
        }
        let (start, began) = self.since;
        for rank in self.ranks.values_mut() {
            rank.sample(WallTime(start.0 + began.elapsed().as_nanos() as Nanos));
        }
    }
}

#[derive(Default)]
struct Shared {
    jobs: Mutex<BTreeMap<u64, Job>>,
    has_job: Condvar,
}

impl Shared {
    fn jobs(&self) -> MutexGuard<'_, BTreeMap<u64, Job>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) -> ! {
        let (mut before, mut cost, mut round) = (worked(), Duration::ZERO, 0u32);
        loop {
            let jobs = self.has_job.wait_while(self.jobs(), |jobs| jobs.is_empty());
            let mut jobs = jobs.unwrap_or_else(PoisonError::into_inner);
            jobs.values_mut().for_each(|job| job.sample(round.is_multiple_of(LOOK_EVERY)));
            let youngest = jobs.values().map(|job| job.since.1.elapsed()).min().unwrap_or_default();
            drop(jobs);
            let now = worked();
            cost = (cost * 15 + (now - std::mem::replace(&mut before, now))) / 16;
            round = round.wrapping_add(1);
            let pause = (youngest / SAMPLES).min(LONGEST_PAUSE / 10).max(cost * REST);
            // Samples at a fixed period could all meet a loop at one point.
            let jitter = 0.75 + (sys::random() >> 56) as f64 / 512.0;
            std::thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE).mul_f64(jitter));
        }
    }
}

struct Threads(Arc<Shared>);

/// Tells other sources which threads lead.
pub struct Leads(Arc<Shared>);

impl Leads {
    /// Those of all jobs, and the inode and start of each segment whose process cannot be found.
    pub fn list(&self) -> (Vec<Lead>, BTreeSet<(u64, WallTime)>) {
        let (mut leads, mut strangers) = (Vec::new(), BTreeSet::new());
        for (&key, job) in self.0.jobs().iter() {
            for (&rank, sampler) in &job.ranks {
                leads.extend(sampler.leads(key, rank, job.now()));
                strangers.extend(&sampler.strangers);
            }
        }
        (leads, strangers)
    }
}

/// None if no thread can be started.
pub fn open() -> Option<(Box<dyn Source>, Leads)> {
    // Each sampled thread keeps up to four files open.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let shared = Arc::<Shared>::default();
    let served = Arc::clone(&shared);
    std::thread::Builder::new().spawn(move || served.serve()).ok()?;
    Some((Box::new(Threads(Arc::clone(&shared))), Leads(shared)))
}

impl Source for Threads {
    fn sample(&mut self, turns: &[Turn]) {
        let mut jobs = self.0.jobs();
        for turn in turns {
            let since = (sys::clock::wall(), Instant::now());
            let job = jobs.entry(turn.key).or_insert(Job { since, ranks: BTreeMap::new() });
            let now = job.now();
            for process in &turn.processes {
                let rank = process.job.command.rank;
                if job.ranks.entry(rank).or_default().learn(process, now) {
                    let others = job.ranks.iter_mut().filter(|(other, _)| **other != rank);
                    others.for_each(|(_, other)| other.disown(process.pid));
                }
            }
        }
        self.0.has_job.notify_one();
    }

    fn take(&mut self, key: u64, profile: &mut Profile) -> bool {
        let mut jobs = self.0.jobs();
        let job = jobs.get_mut(&key).filter(|job| job.since.1.elapsed() > SHORTEST_JOB);
        let ranks = job.into_iter().flat_map(|job| &mut job.ranks);
        let rows = ranks.map(|(&rank, sampler)| ThreadTimes { rank, ..take(&mut sampler.times) });
        profile.threads = rows.filter(|row| !row.series.is_empty()).collect();
        !profile.threads.is_empty()
    }

    fn forget(&mut self, key: u64) {
        self.0.jobs().remove(&key);
    }
}
