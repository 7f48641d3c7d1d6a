//! Page faults in mapped files as a source (`docs/counting.md`). What it learns goes into each
//! process's own segment, and so shares the fate of that process's counts. The events are read by a
//! thread of their own, and all its work keeps to a share of one core.

#[allow(unsafe_code)]
mod events;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use delivery::spool::LiveProcess;
use logfile::{NANOS_PER_SECOND, Nanos, Profile, WallTime};
use segment::mapped::{Fault, Table};
use sys::time::monotonic;

use super::source::{Source, Turn};
use super::threads::procfs;
use events::Events;
use process::Process;

/// The most threads that have events at one time.
const THREADS: usize = 128;
/// The most samples of minor faults a second, for one thread and for all.
const SAMPLES: [u64; 2] = [4000, 32_000];
/// Reading the events, and reading `/proc`, each pause for so many times as long as they worked.
const REST: u64 = 400;
const SHORTEST_PAUSE: Nanos = NANOS_PER_SECOND / 50;
const LONGEST_PAUSE: Nanos = NANOS_PER_SECOND;
const SHORTEST_SURVEY: Nanos = NANOS_PER_SECOND / 10;

/// A process's job, the inode of its segment, and its start.
type Id = (u64, u64, WallTime);

#[derive(Default)]
struct Watched {
    processes: BTreeMap<Id, Process>,
    /// Those whose ids are of another PID namespace.
    strangers: BTreeSet<Id>,
    /// How many threads may have events: none where those are forbidden.
    limit: usize,
    faults: Vec<Fault>,
}

impl Watched {
    fn threads(&self) -> usize {
        self.processes.values().map(Process::watched).sum()
    }

    fn read_events(&mut self) {
        let allowed = SAMPLES[0].min(SAMPLES[1] / self.threads().max(1) as u64);
        let now = monotonic();
        let spacing = self.processes.values().filter_map(|it| it.spacing_wanted(now)).max();
        for process in self.processes.values_mut() {
            process.read_events(&mut self.faults, now, spacing.unwrap_or(1), allowed);
        }
    }

    fn survey(&mut self) {
        let now = monotonic();
        if self.threads() >= self.limit {
            self.processes.values_mut().for_each(|process| process.release_idle(now));
        }
        let mut room = self.limit - self.threads();
        self.processes.values_mut().for_each(|process| _ = process.survey(&mut room, now));
    }

    /// Begins to watch a process once it has mapped a file, with its main thread.
    fn learn(&mut self, id: Id, live: &LiveProcess) -> Option<()> {
        let segment = live.segment.upgrade()?;
        if let Some(process) = self.processes.get_mut(&id) {
            process.segment = segment;
        } else if Table::of(&segment).is_some() && !self.strangers.contains(&id) {
            if !procfs::maps_inode(live.pid, live.inode) {
                self.strangers.insert(id);
                return None;
            }
            let mut process = Process::new(live.pid, segment);
            process.watch(live.pid, &mut (self.limit - self.threads()), monotonic());
            self.processes.insert(id, process);
        }
        Some(())
    }

    /// Lets go of the processes that `has_ended` picks, once their last events are read.
    fn release(&mut self, has_ended: impl Fn(&Id) -> bool) {
        if self.processes.keys().any(&has_ended) {
            self.read_events();
        }
        self.processes.retain(|id, _| !has_ended(id));
        self.strangers.retain(|id| !has_ended(id));
    }
}

#[derive(Default)]
struct Shared {
    watched: Mutex<Watched>,
    has_process: Condvar,
}

impl Shared {
    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) -> ! {
        let worked = || sys::time::of_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0);
        let (mut before, mut cost, mut next_survey) = (worked(), 0, 0);
        loop {
            let watched = self.has_process.wait_while(self.watched(), |it| it.processes.is_empty());
            let mut watched = watched.unwrap_or_else(PoisonError::into_inner);
            watched.read_events();
            cost = (cost * 7 + (worked() - before)) / 8;
            if monotonic() >= next_survey {
                before = worked();
                watched.survey();
                next_survey = monotonic() + ((worked() - before) * REST).max(SHORTEST_SURVEY);
            }
            let shortest = if watched.threads() > 0 { SHORTEST_PAUSE } else { SHORTEST_SURVEY };
            drop(watched);
            before = worked();
            std::thread::sleep(Duration::from_nanos((cost * REST).clamp(shortest, LONGEST_PAUSE)));
        }
    }
}

/// Whether this process may open page-fault events, and if not, the kernel's answer.
pub fn try_events() -> io::Result<()> {
    Events::open(0, 0).map(drop)
}

struct Faults {
    shared: Arc<Shared>,
    /// Whether it has been found out if events are allowed. Most jobs map nothing, and the first
    /// event on a node takes the kernel some milliseconds.
    has_tried: bool,
}

/// None if no thread can be started.
pub fn open() -> Option<Box<dyn Source>> {
    let shared = Arc::<Shared>::default();
    let served = Arc::clone(&shared);
    std::thread::Builder::new().name("faults".into()).spawn(move || served.serve()).ok()?;
    Some(Box::new(Faults { shared, has_tried: false }))
}

impl Source for Faults {
    fn sample(&mut self, turns: &[Turn]) {
        let mut watched = self.shared.watched();
        let live = turns.iter().flat_map(|turn| {
            turn.processes.iter().map(|it| ((turn.key, it.inode, it.job.start), it))
        });
        let live: BTreeMap<Id, _> = live.collect();
        watched.release(|id| !live.contains_key(id));
        let maps =
            |live: &&LiveProcess| live.segment.upgrade().is_some_and(|it| Table::of(&it).is_some());
        if !self.has_tried && live.values().any(maps) {
            (self.has_tried, watched.limit) =
                (true, if try_events().is_ok() { THREADS } else { 0 });
        }
        live.into_iter().for_each(|(id, live)| _ = watched.learn(id, live));
        self.shared.has_process.notify_one();
    }

    /// It has nothing of its own, but a killed job's last events are still to be read.
    fn take(&mut self, _: u64, _: &mut Profile) -> bool {
        self.shared.watched().read_events();
        false
    }

    fn forget(&mut self, key: u64) {
        self.shared.watched().release(|id| id.0 == key);
    }
}
