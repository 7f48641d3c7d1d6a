//! The kernel's counts of this user's processes, sorted into their jobs (`docs/service.md`).
//!
//! A process's job is worked out when it starts a program. One that was only forked, or that ended
//! before it could be looked at, is in its parent's. All this runs on a thread of its own.

mod membership;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use base::console;
use delivery::spool::Spool;
use job::Origin;
use job::settings::Settings;
use logfile::{Command, Counters, Rank, WallTime};

use super::metrics::Totals;
use crate::messages::Event;
use membership::{Image, Membership};
use tally::{Counts, Tally, WAYS};

/// An ended process's last counts have come after so many ticks.
const SETTLING: u8 = 3;
/// For this long after a library starts a job, the job is looked for this often, and then at each tick.
const EAGER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(10));

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    WithParent,
    Outside,
    Undecided(Rank),
    In(u64, Rank),
}

#[derive(Default)]
struct Process {
    parent: Option<u32>,
    place: Place,
    /// The program that it ran when it was last looked at.
    image: Image,
    /// Its job but for the key, while that is undecided.
    origin: Option<Box<Origin>>,
    /// When its start was seen. None if that was before the counting began.
    start: Option<WallTime>,
    /// When it ended, and the ticks since.
    end: Option<(WallTime, u8)>,
    counts: Counts,
    /// For a static program, its command and all that it has moved.
    work: Option<(Command, Counters)>,
}

pub struct Ledger {
    pub settings: Settings,
    pub save_every: Duration,
    pub totals: Totals,
    /// Whether it knows of any job. Relaxed: this is all that is published.
    pub has_jobs: Arc<AtomicBool>,
}

struct Books {
    ledger: Ledger,
    spools: Vec<Spool>,
    processes: BTreeMap<u32, Process>,
    jobs: BTreeMap<u64, Tally>,
    /// The processes whose job is eagerly looked for, and since when.
    awaited: BTreeMap<u32, Instant>,
    saved: Instant,
}

impl Ledger {
    /// Keeps count until the `events` end, and then puts all that is left into the spool.
    pub fn keep(self, events: Receiver<Event>) {
        let (spools, saved) = (Spool::candidates(&self.settings), Instant::now());
        let (processes, jobs, awaited) = Default::default();
        let mut books = Books { ledger: self, spools, processes, jobs, awaited, saved };
        let mut looked = Instant::now();
        loop {
            let pause = if books.awaited.is_empty() { Duration::MAX } else { EAGER.1 };
            match events.recv_timeout(pause) {
                Ok(event) => books.note(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if looked.elapsed() >= EAGER.1 {
                for (pid, since) in take(&mut books.awaited) {
                    if !books.find_job(pid) && since.elapsed() < EAGER.0 {
                        books.awaited.insert(pid, since);
                    }
                }
                looked = Instant::now();
            }
            books.ledger.has_jobs.store(!books.jobs.is_empty(), Relaxed);
        }
        let running = books.tick();
        // What these do from now on is counted only if the service comes back.
        books.jobs.iter_mut().for_each(|(key, tally)| tally.has_gap |= running.contains(key));
        books.deposit(|_, _| true);
    }
}

impl Books {
    fn note(&mut self, event: Event) {
        let now = sys::time::wall();
        match event {
            Event::Forked { pid, parent } => {
                // Its id may have been that of a process whose end is not yet settled.
                let process = self.processes.entry(pid).or_default();
                if process.parent.is_some() || process.end.is_some_and(|(_, ticks)| ticks > 0) {
                    *process = Process::default();
                }
                (process.parent, process.start) = (Some(parent), process.start.or(Some(now)));
            }
            Event::Executed { pid } => {
                self.processes.entry(pid).or_default().start.get_or_insert(now);
                self.place(pid);
            }
            Event::Ended { pid } => self.processes.entry(pid).or_default().end = Some((now, 0)),
            Event::Moved { pid, device, is_write, calls, bytes, time } => {
                let counters =
                    self.processes.entry(pid).or_default().counts.entry(device).or_default();
                for (counter, amount) in
                    WAYS[usize::from(is_write)].1.into_iter().zip([calls, bytes, time])
                {
                    counters.add(counter, amount);
                }
            }
            Event::Tick => {
                self.tick();
                let known: BTreeSet<_> = self.processes.values().filter_map(Process::key).collect();
                let is_save = self.saved.elapsed() >= self.ledger.save_every;
                if is_save {
                    self.saved = Instant::now();
                }
                self.deposit(|key, tally| is_save && tally.is_described() || !known.contains(&key));
                self.jobs.retain(|key, _| known.contains(key));
            }
            Event::Lost => self.jobs.values_mut().for_each(|tally| tally.has_gap = true),
        }
    }

    /// Where a process is, by itself or by its nearest ancestor that says.
    fn place_of(&self, pid: u32) -> Option<Place> {
        let parent = |process: &&Process| self.processes.get(&process.parent?);
        let line = std::iter::successors(self.processes.get(&pid), parent).take(1024);
        line.map(|process| process.place).find(|&place| place != Place::WithParent)
    }

    /// Looks at a process's environment.
    fn place(&mut self, pid: u32) {
        let process = self.processes.entry(pid).or_default();
        let Some(image) = membership::image_of(pid).filter(|it| *it != process.image) else {
            return;
        };
        process.image.clone_from(&image);
        let inherited =
            self.place_of(pid).filter(|it| matches!(it, Place::In(..) | Place::Undecided(_)));
        let mut work = None;
        let mut enter = |origin: Box<Origin>, is_static: bool, is_first| {
            work = is_static.then(|| (origin.command.clone(), Counters::default()));
            // A process that has the library notes it in the log when it starts a static program.
            let is_unnoticed = is_static && is_first;
            let (key, rank) = (origin.job.identity.key, origin.job.rank);
            self.jobs.entry(key).or_insert_with(|| Tally::new(pid)).describe(*origin, is_unnoticed);
            Place::In(key, rank)
        };
        let place = match membership::of(pid, &image, &self.ledger.settings) {
            None | Some(Membership::Unchanged) => return,
            Some(Membership::Root(_)) if inherited.is_some() => return,
            Some(Membership::Root(origin)) => enter(origin, true, true),
            Some(Membership::Known { origin, is_static, is_first }) => {
                enter(origin, is_static, is_first)
            }
            Some(Membership::Outside) => Place::Outside,
            Some(Membership::Undecided(origin)) => {
                let rank = origin.job.rank;
                self.processes.entry(pid).or_default().origin = Some(origin);
                self.awaited.insert(pid, Instant::now());
                Place::Undecided(rank)
            }
        };
        let process = self.processes.entry(pid).or_default();
        (process.place, process.work) = (place, work);
        process.origin.take_if(|_| !matches!(place, Place::Undecided(_)));
    }

    /// Looks for the job that a process's library has chosen, and tells whether the search is over.
    fn find_job(&mut self, pid: u32) -> bool {
        let Some(process) = self.processes.get_mut(&pid).filter(|it| it.end.is_none()) else {
            return true;
        };
        if let Place::Undecided(rank) = process.place {
            let Some(key) = membership::mapped_key(pid) else { return false };
            process.place = Place::In(key, rank);
        }
        let Some(key) = process.key() else { return true };
        let tally = self.jobs.entry(key).or_insert_with(|| Tally::new(pid));
        if let Some(origin) = process.origin.take() {
            tally.guess(*origin, key);
        }
        if !tally.is_described() {
            tally.look_up(&self.spools, key);
        }
        tally.is_described()
    }

    /// Moves the processes' counts to their jobs, and forgets those that have ended. Returns the
    /// keys of the jobs that still run.
    fn tick(&mut self) -> BTreeSet<u64> {
        let (now, mut running) = (sys::time::wall(), BTreeSet::new());
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            if self.place_of(pid).is_none() {
                self.place(pid);
            }
            self.find_job(pid);
            let place = self.place_of(pid).unwrap_or(Place::Outside);
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            // Its end may have been lost, or seen under another user's id.
            if process.end.is_none() && sys::ids::has_ended(pid, pid) {
                process.end = Some((now, 0));
            }
            if let Place::Undecided(_) = place {
                continue;
            }
            let counts = take(&mut process.counts);
            process.place = place;
            if let Place::In(key, rank) = place
                && let Some(tally) = self.jobs.get_mut(&key)
            {
                let end = process.end.map_or(now, |(end, _)| end);
                tally.has_gap |= process.start.is_none();
                tally.note_life(rank, process.start.unwrap_or(end), end);
                if let Some((command, moved)) = process.work.as_mut().filter(|_| !counts.is_empty())
                {
                    counts.values().for_each(|more| moved.merge(more));
                    tally.credit(command, moved);
                }
                tally.add(rank, counts, &self.ledger.totals);
                running.extend(process.end.is_none().then_some(key));
            }
        }
        self.processes.retain(|_, process| {
            process.end.iter_mut().for_each(|(_, ticks)| *ticks += 1);
            process.end.is_none_or(|(_, ticks)| ticks < SETTLING)
        });
        running
    }

    fn deposit(&mut self, is_due: impl Fn(u64, &Tally) -> bool) {
        for (_, tally) in self.jobs.iter_mut().filter(|(key, tally)| is_due(**key, tally)) {
            if let Err(failure) = tally.deposit(&self.spools, &self.ledger.settings) {
                console::warn(failure);
            }
        }
    }
}

impl Process {
    fn key(&self) -> Option<u64> {
        if let Place::In(key, _) = self.place { Some(key) } else { None }
    }
}
