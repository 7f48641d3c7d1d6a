//! One process's threads, of which a sample reads as few as it can.

use std::collections::BTreeMap;

use delivery::spool::LiveProcess;
use logfile::{NANOS_PER_SECOND, Nanos, WallTime};

use super::procfs::{self, Cause};
use super::thread::{Step, Thread};

/// A thread that is found within this time of its birth has all its time counted.
const YOUNG: Nanos = 2 * NANOS_PER_SECOND;
/// With this much of a process's time on a core that its busy threads do not account for, the others
/// are read too.
const UNEXPLAINED: i64 = 500_000;

pub struct Process {
    pub pid: u32,
    /// When it was born, or else first seen.
    pub birth: WallTime,
    /// What its segment says, if it has had one.
    pub live: Option<LiveProcess>,
    pub threads: BTreeMap<u32, Thread>,
    cpu: Option<Nanos>,
    unexplained: i64,
    /// Whether it has run since its children were last looked for.
    may_have_children: bool,
    /// Each thread's step in the latest sample, with the moment from which on.
    pub steps: Vec<(u32, WallTime, Step)>,
    /// The time on a core in that sample of threads that have ended unseen.
    pub of_ended: Nanos,
}

impl Process {
    pub fn open(pid: u32, now: WallTime) -> Option<Process> {
        let (live, threads, cpu, steps) = Default::default();
        let may_have_children = true;
        let mut process = Process {
            pid,
            birth: now,
            live,
            threads,
            cpu,
            unexplained: 0,
            may_have_children,
            steps,
            of_ended: 0,
        };
        process.find_threads(now);
        process.birth = process.threads.values().map(Thread::seen).min()?;
        Some(process)
    }

    fn find_threads(&mut self, now: WallTime) {
        for tid in procfs::threads_of(self.pid) {
            if !self.threads.contains_key(&tid) {
                self.threads.extend(Thread::open(self.pid, tid, now, YOUNG).map(|it| (tid, it)));
            }
        }
    }

    /// The id of its parent.
    pub fn parent(&self) -> u32 {
        self.threads.values().next().map_or(0, |thread| thread.stat.parent)
    }

    /// Its lead thread, unless it is a worker. One that has counted nothing goes by whether it has
    /// started a program, as the library would.
    pub fn lead(&self) -> Option<u32> {
        match &self.live {
            Some(live) => live.lead,
            None => {
                self.threads.get(&self.pid).filter(|main| !main.stat.is_forked).map(|_| self.pid)
            }
        }
    }

    /// Whether its lead thread has started a GPU or MPI.
    pub fn is_driver(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.is_driver)
    }

    /// Whether its main thread waits for a child to end.
    pub fn awaits_child(&self) -> bool {
        self.threads.get(&self.pid).is_none_or(|main| main.cause == Some(Cause::Child))
    }

    /// Whether it only waits for a program that it started at `birth`: it has not run since, or not
    /// for long.
    pub fn is_wrapper(&self, birth: WallTime, now: WallTime) -> bool {
        const STARTING: Nanos = YOUNG / 40;
        let last_ran = self.threads.get(&self.pid).map_or(birth, |main| main.last_ran);
        self.awaits_child()
            || now.since(last_ran) > YOUNG
            || last_ran.since(birth) < STARTING && now.since(birth) > 2 * STARTING
    }

    /// Whether a thread of it has read from a file or a peer.
    pub fn has_read(&self, tid: u32) -> bool {
        self.live.as_ref().is_some_and(|live| live.has_read(tid))
    }

    /// The processes that it has started, if there may be new ones.
    pub fn children(&mut self) -> Vec<u32> {
        let threads = self.threads.values().filter(|_| self.may_have_children);
        let children =
            threads.filter(|thread| thread.is_warm() || thread.cause == Some(Cause::Child));
        let children = children.flat_map(Thread::children).collect();
        self.may_have_children = false;
        children
    }

    /// Takes a sample, and tells whether the process is still there.
    pub fn sample(&mut self, now: WallTime) -> bool {
        let cpu = procfs::cpu_time_of(self.pid);
        let grown =
            cpu.zip(std::mem::replace(&mut self.cpu, cpu)).map(|(new, old)| new.abs_diff(old));
        self.steps.clear();
        self.of_ended = 0;
        if grown != Some(0) {
            self.may_have_children = true;
            self.unexplained += grown.unwrap_or(0) as i64;
            self.read(now, Thread::is_warm);
            if grown.is_none() || self.unexplained > UNEXPLAINED {
                self.read(now, |_| true);
            }
            if grown.is_none() || self.unexplained > UNEXPLAINED {
                self.find_threads(now);
                self.read(now, |_| true);
                self.of_ended = std::mem::take(&mut self.unexplained).max(0) as Nanos;
            }
            self.unexplained = self.unexplained.max(-UNEXPLAINED);
        } else {
            // A process that has ended keeps its time until it is waited for.
            self.read(now, |thread| thread.cause.is_none());
        }
        for (&tid, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.seen() < now) {
            self.steps.push((tid, thread.seen(), thread.rest(now)));
        }
        !self.threads.is_empty()
    }

    /// Reads the threads that `is_wanted` picks among those that this sample has not read.
    fn read(&mut self, now: WallTime, is_wanted: fn(&Thread) -> bool) {
        let Process { threads, live, steps, unexplained, .. } = self;
        threads.retain(|&tid, thread| {
            let from = thread.seen();
            if from >= now || !is_wanted(thread) {
                return true;
            }
            let step = thread.read(now, || live.as_ref()?.call_of(tid));
            *unexplained -= step.as_ref().map_or(0, |step| step.cpu as i64);
            step.map(|step| steps.push((tid, from, step))).is_some()
        });
    }
}
