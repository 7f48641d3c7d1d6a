//! One job under the helper's eye: its clock, its saves, and the delivery of what a kill left.

use std::time::{Duration, Instant};

use delivery::log_folder::{Failure, Occasion};
use delivery::spool::{JobStatus, LiveProcess, Outcome, Watch};
use job::settings::Settings;
use logfile::{NANOS_PER_SECOND, Nanos, Profile, WallTime};

use super::source::{Source, Turn};
use crate::snapshot::Listener;

/// The longest time that one reading stands for. More has passed only if the helper was held up.
const LONGEST: Nanos = 5 * NANOS_PER_SECOND;
const RESPITE: Nanos = NANOS_PER_SECOND;
/// How often the samples of a job with GPUs go to the spool, where the live metrics read them.
const GPU_PERIOD: Duration = Duration::from_secs(10);

pub struct Watched {
    watch: Watch,
    key: u64,
    /// The first process that was seen, which names the job and its log.
    first: Option<LiveProcess>,
    /// When the job was first seen, by both clocks. As in the job's processes, a later step of the
    /// wall clock is ignored.
    since: (WallTime, Instant),
    /// When it was last seen to run.
    alive: WallTime,
    /// When it was first seen not to, since then.
    gone: Option<WallTime>,
    /// How far the samples reach; none while it has no process to sample for.
    recorded: Option<WallTime>,
    next_save: Instant,
    /// When its samples next go to the spool; none until it is seen to have a GPU.
    next_deposit: Option<Instant>,
    snapshots: Listener,
}

impl Watched {
    /// The first save comes up to a tenth early, so that not all nodes write at once.
    pub fn new(watch: Watch, key: u64, save_every: Duration) -> Watched {
        let since = (sys::clock::wall(), Instant::now());
        let next_save = since.1 + save_every / 1000 * (900 + sys::random() as u32 % 100);
        let (first, recorded, snapshots) = Default::default();
        Watched {
            watch,
            key,
            first,
            since,
            alive: since.0,
            gone: None,
            recorded,
            next_save,
            next_deposit: None,
            snapshots,
        }
    }

    /// For how long it has been watched.
    pub fn age(&self) -> Duration {
        self.since.1.elapsed()
    }

    /// Whether it is over on this node. Unless the helper is in a `hurry`, a job gets a moment to
    /// come back: it has no process between two images, and its last one may be about to deliver
    /// it.
    pub fn is_over(&mut self, hurry: bool) -> bool {
        let now = WallTime(self.since.0.0 + self.age().as_nanos() as Nanos);
        let status = self.watch.status();
        if status == JobStatus::Running {
            (self.alive, self.gone) = (now, None);
        } else {
            self.gone.get_or_insert(now.min(WallTime(self.alive.0 + LONGEST)));
        }
        status == JobStatus::Closed
            || status == JobStatus::Dead && (hurry || now.since(self.alive) > RESPITE)
    }

    /// Its part in a round of sampling; none if no process of it is counting. Unless a source
    /// `wants_processes`, it looks only until it knows the job.
    pub fn turn(&mut self, wants_processes: bool) -> Option<Turn> {
        let looks = wants_processes || self.first.is_none();
        let processes = if looks { self.watch.processes() } else { Vec::new() };
        let recorded = self.recorded.take();
        if self.first.is_none() {
            self.first = processes.last().cloned();
        }
        if looks && processes.is_empty() {
            return None;
        }
        if processes.iter().any(|of| !of.devices.is_empty() || of.visible_devices.is_some()) {
            self.next_deposit.get_or_insert(Instant::now() + GPU_PERIOD);
        }
        let earliest = WallTime(self.alive.0.saturating_sub(LONGEST));
        let from = recorded.map_or(self.alive, |recorded| recorded.max(earliest));
        self.recorded = Some(self.alive);
        Some(Turn { key: self.key, processes, from, until: self.alive })
    }

    /// Whether it is time for a save, by the clock or because a snapshot was asked for.
    pub fn is_due(&mut self, save_every: Duration) -> bool {
        let is_time = Instant::now() >= self.next_save;
        if is_time {
            self.next_save = Instant::now() + save_every;
        }
        self.first.as_ref().is_some_and(|first| self.snapshots.has_request(first)) || is_time
    }

    /// Whether it is time to put the samples of its GPUs into the spool.
    pub fn are_gpus_due(&mut self) -> bool {
        self.next_deposit.take_if(|due| Instant::now() >= *due).is_some()
    }

    /// Puts its samples so far into the spool, where they share the fate of its own data.
    pub fn deposit(
        &self,
        sources: &mut [Box<dyn Source>],
        settings: &Settings,
    ) -> Result<(), Failure> {
        let mut samples = Profile::default();
        let any = sources.iter_mut().fold(false, |any, it| it.take(self.key, &mut samples) | any);
        match &self.first {
            Some(first) if any => self.watch.deposit(first, samples, settings),
            _ => Ok(()),
        }
    }

    /// Copies what the spool has of it to the log folder.
    pub fn save(&self, occasion: Occasion) -> Result<(), Failure> {
        self.watch.save(occasion)
    }

    /// Delivers what is left of it, if it is over.
    pub fn close(self, settings: &Settings) -> Vec<Outcome> {
        self.watch.close(self.gone.unwrap_or(self.alive), settings)
    }
}
