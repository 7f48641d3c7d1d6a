//! One rank's processes on this node: which of their threads lead, and the sum of their samples.

use std::collections::{BTreeMap, BTreeSet};

use delivery::spool::LiveProcess;
use logfile::{Nanos, Rank, Resolution, Role, Spent, ThreadTimes, WallTime};
use rustix::process::Pid;
use rustix::thread::sched_getaffinity;

use super::process::Process;
use super::procfs;
use super::thread::Step;

/// A lead thread of a rank of the job with `key`.
#[derive(Clone)]
pub struct Lead {
    pub key: u64,
    pub rank: Rank,
    pub pid: u32,
    pub tid: u32,
    /// What its process's segment says, if it has had one.
    pub live: Option<LiveProcess>,
}

#[derive(Default)]
pub struct RankSampler {
    processes: BTreeMap<u32, Process>,
    /// The segments whose process is not where their id says, as in another PID namespace.
    pub strangers: BTreeSet<(u64, WallTime)>,
    cores: u32,
    seen: Option<WallTime>,
    pub times: ThreadTimes,
}

impl RankSampler {
    /// Takes note of a process that has a segment, and tells whether that is new to this rank.
    pub fn learn(&mut self, live: &LiveProcess, now: WallTime) -> bool {
        let known = self.processes.get(&live.pid).and_then(|process| process.live.as_ref());
        // An inode's number is soon used again.
        let id = |live: &LiveProcess| (live.inode, live.job.start);
        let is_new = known.is_none_or(|known| id(known) != id(live));
        if is_new {
            if self.strangers.contains(&id(live)) || !procfs::maps_inode(live.pid, live.inode) {
                self.strangers.insert(id(live));
                return false;
            }
            self.add(live.pid, now);
        }
        if let Some(process) = self.processes.get_mut(&live.pid) {
            process.live = Some(live.clone());
        }
        is_new
    }

    fn add(&mut self, pid: u32, now: WallTime) {
        if !self.processes.contains_key(&pid) {
            self.processes.extend(Process::open(pid, now).map(|process| (pid, process)));
        }
    }

    /// Lets go of a process that has turned out to be another rank's.
    pub fn disown(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    /// Looks for new children that are not `taken`, which may never make a counted call.
    pub fn look_around(&mut self, now: WallTime, taken: &BTreeSet<u32>) {
        let children: Vec<_> = self.processes.values_mut().flat_map(Process::children).collect();
        children.into_iter().filter(|pid| !taken.contains(pid)).for_each(|pid| self.add(pid, now));
        let cores = |&pid: &u32| Some(sched_getaffinity(Pid::from_raw(pid as i32)).ok()?.count());
        self.cores = self.processes.keys().filter_map(cores).max().unwrap_or(0);
    }

    /// A process's ancestors within the rank.
    fn ancestors(&self, process: &Process) -> impl Iterator<Item = &Process> {
        let parent = |process: &Process| self.processes.get(&process.parent());
        std::iter::successors(parent(process), move |process| parent(process)).take(64)
    }

    /// The processes whose lead thread is the rank's, each with whether it has any worker; and those
    /// that only wait for one of them.
    fn leaders(&self, now: WallTime) -> (BTreeMap<u32, bool>, BTreeSet<u32>) {
        let has_driver = self.processes.values().any(Process::is_driver);
        // What a worker starts is a worker too. A subshell waits for its command, and is none.
        let is_worker = |of: &Process| of.lead().is_none() && !of.awaits_child();
        let leads = |of: &&Process| match has_driver {
            true => of.is_driver(),
            false => of.lead().is_some() && !self.ancestors(of).any(is_worker),
        };
        let (mut leaders, mut wrappers) = (BTreeMap::new(), BTreeSet::new());
        for process in self.processes.values().filter(leads) {
            leaders.insert(process.pid, process.threads.len() > 1);
            let waiting = self.ancestors(process).filter(|ancestor| {
                !leads(ancestor) || !has_driver && ancestor.is_wrapper(process.birth, now)
            });
            wrappers.extend(waiting.map(|ancestor| ancestor.pid));
        }
        leaders.retain(|pid, _| !wrappers.contains(pid));
        for worker in self.processes.values().filter(|of| !leads(of)) {
            if wrappers.contains(&worker.pid) {
                continue;
            }
            match self.ancestors(worker).find(|ancestor| leaders.contains_key(&ancestor.pid)) {
                Some(leader) => drop(leaders.insert(leader.pid, true)),
                // A program that a script has started beside the one that drives the GPU.
                None => drop(wrappers.insert(worker.pid)),
            }
        }
        (leaders, wrappers)
    }

    /// Its lead threads, given its own job and number.
    pub fn leads(&self, key: u64, rank: Rank, now: WallTime) -> impl Iterator<Item = Lead> {
        self.leaders(now).0.into_keys().filter_map(move |pid| {
            let process = self.processes.get(&pid)?;
            Some(Lead { key, rank, pid, tid: process.lead()?, live: process.live.clone() })
        })
    }

    /// Takes a sample of all its threads.
    pub fn sample(&mut self, now: WallTime) {
        self.processes.retain(|_, process| process.sample(now));
        let (leaders, bystanders) = self.leaders(now);
        let mut sums = Sums { amounts: BTreeMap::new() };
        let (mut load, mut load_squared, mut from) = (0.0, 0.0, None);
        for process in self.processes.values().filter(|of| !bystanders.contains(&of.pid)) {
            let has_workers = leaders.get(&process.pid).copied();
            for (tid, since, step) in &process.steps {
                let Some(thread) = process.threads.get(tid) else { continue };
                if has_workers.is_some() && process.lead() == Some(*tid) {
                    sums.add_lead(*since, step, has_workers == Some(true));
                    from = Some(from.map_or(*since, |from: WallTime| from.min(*since)));
                } else if step.cpu > 0
                    || step.held.is_some_and(|held| held.0 != Spent::WAITING)
                    || thread.load > 0.01
                {
                    let loads =
                        has_workers.is_none() || thread.has_faulted || process.has_read(*tid);
                    // A process's other threads sleep between their heartbeats.
                    let works_asleep =
                        has_workers.is_none() && *tid == process.pid || process.has_read(*tid);
                    sums.add_worker(*since, step, loads, works_asleep, thread.call.is_some());
                    if loads {
                        (load, load_squared) =
                            (load + thread.load, load_squared + thread.load.powi(2));
                    }
                }
            }
            let ended = if has_workers.is_some() { Spent::ASSISTING } else { Spent::RUNNING };
            sums.add(Role::WORKERS, ended, self.seen.unwrap_or(now), process.of_ended);
        }
        if let Some(from) = from.map(|from| self.seen.unwrap_or(from)) {
            let elapsed = now.since(from);
            sums.add(Role::LEAD, Spent::SAMPLED, from, elapsed);
            sums.add(Role::LEAD, Spent::CORES, from, elapsed * Nanos::from(self.cores));
            // So many equally busy workers would do the same, whatever idle threads each one has.
            let loaders = if load_squared > 0.0 { load * load / load_squared } else { 0.0 };
            sums.add(Role::WORKERS, Spent::SAMPLED, from, (elapsed as f64 * loaders) as Nanos);
        }
        self.seen = from.map(|_| now);
        for ((role, spent, from), amount) in sums.amounts {
            self.times.of(role, spent).spread(from, now, amount, Resolution::Rank);
        }
    }
}

/// The amounts of one sample, each with the moment from which on it was spent.
struct Sums {
    amounts: BTreeMap<(Role, Spent, WallTime), Nanos>,
}

impl Sums {
    fn add(&mut self, role: Role, spent: Spent, from: WallTime, amount: Nanos) {
        if amount > 0 {
            *self.amounts.entry((role, spent, from)).or_default() += amount;
        }
    }

    /// A lead thread with no workers may wait for anything, as `tee` does for its input.
    fn add_lead(&mut self, from: WallTime, step: &Step, has_workers: bool) {
        self.add(Role::LEAD, Spent::RUNNING, from, step.running);
        self.add(Role::LEAD, Spent::QUEUED, from, step.queued);
        self.add(Role::LEAD, Spent::FAULTING, from, step.faulting);
        if let Some((spent, from, amount)) =
            step.held.filter(|of| has_workers || of.0 != Spent::WAITING)
        {
            self.add(Role::LEAD, spent, from, amount);
        }
    }

    /// The time in calls is the library's to count, so a worker that is `in_call` just now is taken
    /// to have run in calls.
    fn add_worker(
        &mut self,
        from: WallTime,
        step: &Step,
        loads: bool,
        works_asleep: bool,
        in_call: bool,
    ) {
        match (in_call && step.held.is_none(), loads) {
            (true, _) => {}
            (false, true) => {
                self.add(Role::WORKERS, Spent::RUNNING, from, step.running);
                self.add(Role::WORKERS, Spent::QUEUED, from, step.queued);
            }
            (false, false) => {
                self.add(Role::WORKERS, Spent::ASSISTING, from, step.running + step.queued)
            }
        }
        self.add(Role::WORKERS, Spent::FAULTING, from, step.faulting);
        match step.held {
            None | Some((Spent::WAITING, ..)) => {}
            Some((Spent::SLEEPING, ..)) if !works_asleep => {}
            Some((spent, from, amount)) => self.add(Role::WORKERS, spent, from, amount),
        }
    }
}
