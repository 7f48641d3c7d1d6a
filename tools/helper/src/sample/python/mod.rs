//! The stacks of the ranks' lead threads as a source, where those run Python (`docs/phases.md`).
//!
//! They are read by a thread of their own, which holds no lock meanwhile: reading another process
//! waits for any page that is on a slow file system.

mod frames;
mod interpreter;
mod lead;
mod pace;

use std::collections::BTreeMap;
use std::fs;
use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use delivery::spool::LiveProcess;
use logfile::{Profile, Rank, RankPhases, Unread, WallTime};

use super::source::{Source, Turn};
use super::threads::{Lead, Leads};
use crate::system::worked;
pub use interpreter::Interpreter;
use lead::Follower;
use pace::Pace;

/// A process that cannot be found for this long has not simply ended.
const PATIENCE: Duration = Duration::from_millis(300);

/// What is known of each rank of each job.
type Jobs = BTreeMap<u64, BTreeMap<Rank, RankPhases>>;

#[derive(Default)]
struct Shared {
    /// The lead threads of all jobs, if they have been looked up since the sampler last asked.
    leads: Option<Vec<Lead>>,
    jobs: Jobs,
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Stacks {
    leads: Leads,
    shared: Arc<Mutex<Shared>>,
    sampler: Thread,
    /// The identities of the last list of leads.
    known: Vec<Identity>,
    /// Since when each Python that the helper cannot find has been running, by its segment's inode.
    strangers: BTreeMap<u64, Instant>,
}

/// None if no thread can be started.
pub fn open(leads: Leads) -> Option<Box<dyn Source>> {
    let shared = Arc::<Mutex<Shared>>::default();
    let served = Arc::clone(&shared);
    let sampler = thread::Builder::new().spawn(move || serve(&served)).ok()?.thread().clone();
    Some(Box::new(Stacks { leads, shared, sampler, known: Vec::new(), strangers: BTreeMap::new() }))
}

/// Tells a lead thread from others, and from itself after an `exec`.
type Identity = (u32, Option<WallTime>);

fn identity(lead: &Lead) -> Identity {
    (lead.tid, lead.live.as_ref().map(|live| live.job.start))
}

fn serve(shared: &Mutex<Shared>) -> ! {
    let (mut followers, mut pace) = (BTreeMap::<Identity, Follower>::new(), Pace::new());
    let (mut before, mut next_round) = ((Instant::now(), worked()), Instant::now());
    loop {
        if let Some(leads) = lock(shared).leads.take() {
            let mut old = take(&mut followers);
            for lead in leads {
                let follower =
                    old.remove(&identity(&lead)).unwrap_or_else(|| Follower::new(lead.clone()));
                let follower = followers.entry(identity(&lead)).or_insert(follower);
                follower.lead = lead;
            }
        }
        let is_due = |of: &Follower| of.next_attempt().is_some_and(|at| at <= Instant::now());
        let start = worked();
        // One at a time, so that the others' samples go on meanwhile.
        let due = followers.values_mut().filter(|of| is_due(of)).min_by_key(|of| of.next_attempt());
        due.filter(|_| pace.has_credit()).map(Follower::attach);
        let attaching = worked() - start;

        let is_sampling = followers.values().any(|of| of.next_attempt().is_none());
        let is_round = is_sampling && next_round <= Instant::now();
        if is_round {
            followers.values_mut().for_each(Follower::sample);
        }
        hand_over(&mut followers, &mut lock(shared).jobs);
        let (then, spent) = std::mem::replace(&mut before, (Instant::now(), worked()));
        pace.charge(before.0 - then, before.1 - spent);
        if is_round {
            pace.count_round((before.1 - spent).saturating_sub(attaching));
            // Samples at a fixed period could all meet a loop at one point.
            let jitter = 0.75 + (sys::random() >> 56) as f64 / 512.0;
            next_round = before.0 + pace.pause(followers.values().any(is_due)).mul_f64(jitter);
        }
        let attempt = followers.values().filter_map(Follower::next_attempt).min();
        let attempt = attempt.map(|at| at.max(before.0 + pace.until_credit()));
        match attempt.into_iter().chain(is_sampling.then_some(next_round)).min() {
            Some(at) => thread::park_timeout(at.saturating_duration_since(Instant::now())),
            None => thread::park(),
        }
    }
}

/// Moves the followers' news to their ranks.
fn hand_over(followers: &mut BTreeMap<Identity, Follower>, jobs: &mut Jobs) {
    for Follower { lead, samples, unread, .. } in followers.values_mut() {
        let was_read = !samples.lines.is_empty();
        if let Some(job) = jobs.get_mut(&lead.key).filter(|_| was_read || unread.is_some()) {
            let rank = job.entry(lead.rank).or_default();
            rank.merge(&take(samples));
            // A process may name the helper late.
            rank.unread = unread.take().or(rank.unread.filter(|_| !was_read));
        }
    }
}

/// Why the process with a segment's id cannot be sampled, if that is not known to have the segment.
fn why_unread(process: &LiveProcess) -> Option<Unread> {
    let program = process.job.command.arguments.first()?;
    interpreter::is_named_python(program).then(|| {
        let line = fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
        let is_there = line.split(|&byte| byte == 0).next() == Some(program);
        let is_closed = interpreter::has_python(process.pid).is_none();
        if is_there && is_closed { Unread::FORBIDDEN } else { Unread::OUT_OF_SIGHT }
    })
}

impl Source for Stacks {
    fn sample(&mut self, turns: &[Turn]) {
        let (leads, strangers) = self.leads.list();
        let known: Vec<_> = leads.iter().map(identity).collect();
        let (mut shared, earlier) = (lock(&self.shared), take(&mut self.strangers));
        for turn in turns {
            let job = shared.jobs.entry(turn.key).or_default();
            let is_stranger = |of: &&LiveProcess| {
                of.lead.is_some() && strangers.contains(&(of.inode, of.job.start))
            };
            for process in turn.processes.iter().filter(is_stranger) {
                let since = earlier.get(&process.inode).copied().unwrap_or_else(Instant::now);
                self.strangers.insert(process.inode, since);
                let rank = process.job.command.rank;
                if since.elapsed() > PATIENCE
                    && job.get(&rank).is_none()
                    && let Some(why) = why_unread(process)
                {
                    job.entry(rank).or_default().unread = Some(why);
                }
            }
        }
        shared.leads = Some(leads);
        if known != std::mem::replace(&mut self.known, known.clone()) {
            self.sampler.unpark();
        }
    }

    fn take(&mut self, key: u64, profile: &mut Profile) -> bool {
        let ranks = lock(&self.shared).jobs.get_mut(&key).map(take).unwrap_or_default();
        profile.phases = ranks.into_iter().map(|(rank, of)| RankPhases { rank, ..of }).collect();
        !profile.phases.is_empty()
    }

    fn forget(&mut self, key: u64) {
        lock(&self.shared).jobs.remove(&key);
    }
}
