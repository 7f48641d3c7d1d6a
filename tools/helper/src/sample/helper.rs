//! The helper's rounds. It finds this user's jobs in the spool, samples each source for them, saves
//! their data to the log folder now and then, and delivers those that were killed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use base::console;
use delivery::log_folder::{Failure, Occasion};
use delivery::spool::{self, Outcome, Scope, Spool, Watch};
use job::settings::Settings;

use super::lifeline::Lifeline;
use super::link::Link;
use super::source::Source;
use super::watched::Watched;
use super::{faults, gpu, node, python, threads};
use crate::system::ptrace_scope;
use crate::{recover, stop};

/// The pause between two rounds: a tenth of a second while a job is young and its bins are narrow,
/// and a second for old jobs.
const SHORT_PAUSE: Duration = Duration::from_millis(100);
const LONG_PAUSE: Duration = Duration::from_secs(1);
/// For this long after `SIGTERM`, a job may be writing its last checkpoint, and is saved this often.
const RISK: Duration = Duration::from_secs(120);
const SAVES_AT_RISK: Duration = Duration::from_secs(5);
/// A job under `iolens run` or `iolens srun` is left for this long to the helper that those start,
/// whose samples they wait for.
const PRECEDENCE: Duration = Duration::from_secs(10);
/// A helper of the service ends when its user has had no job for this long.
const IDLE: Duration = Duration::from_secs(30);

pub struct Helper {
    pub settings: Settings,
    /// Where the node's `/proc` and `/sys` lie.
    pub root: PathBuf,
    pub save_every: Duration,
    pub service: Option<Arc<Link>>,
    pub succeeded: bool,
    spools: Vec<Spool>,
    run: Option<u64>,
    /// Empty until they are needed, so that an idle service does not hold the GPUs' driver open.
    sources: Vec<Box<dyn Source>>,
    jobs: BTreeMap<u64, Watched>,
    /// Since when each open job has been seen, whoever serves it.
    sighted: BTreeMap<u64, Instant>,
    /// Whether the jobs' processes must name it before it may read them.
    needs_access: bool,
}

impl Helper {
    /// That of the jobs under the `iolens run` with the tag `run`, or of all.
    pub fn new(
        settings: Settings,
        root: PathBuf,
        run: Option<u64>,
        save_every: Duration,
    ) -> Helper {
        let (spools, needs_access) = (Spool::candidates(&settings), ptrace_scope(&root) == 1);
        let (service, sources, jobs, sighted) = Default::default();
        Helper {
            settings,
            root,
            save_every,
            service,
            succeeded: true,
            spools,
            run,
            sources,
            jobs,
            sighted,
            needs_access,
        }
    }

    pub fn open_sources(&mut self) {
        let gpus = gpu::open(self.service.is_some())
            .inspect_err(|error| console::warn(format_args!("{error:#}")));
        self.succeeded &= gpus.is_ok();
        let (threads, leads) = threads::open().unzip();
        let (stacks, node) =
            (leads.and_then(python::open), node::open(&self.root, self.service.clone()));
        let sources = [gpus.ok().flatten(), Some(node), threads, stacks, faults::open()];
        self.sources = sources.into_iter().flatten().collect();
    }

    pub fn serve(&mut self, lifeline: Lifeline<'_>) {
        let mut needed = Instant::now();
        let (mut warned, mut saved) = (None::<Instant>, Instant::now());
        loop {
            self.round(warned.is_some());
            // A kill may follow at any time. Or the job may go on for long, and need its helper.
            let is_signalled = stop::was_signalled();
            warned = is_signalled.then(Instant::now).or(warned);
            let is_at_risk = warned.is_some_and(|time| time.elapsed() < RISK);
            if is_signalled || (is_at_risk && saved.elapsed() > SAVES_AT_RISK) {
                self.save_all();
                saved = Instant::now();
            }
            if warned.is_some() && (self.jobs.is_empty() || matches!(lifeline, Lifeline::None)) {
                return;
            }
            match lifeline {
                Lifeline::Service { has_jobs, .. }
                    if self.sighted.is_empty() && !has_jobs.load(Relaxed) =>
                {
                    if needed.elapsed() > IDLE {
                        return;
                    }
                }
                _ => needed = Instant::now(),
            }
            let youngest = self.jobs.values().map(Watched::age).min().filter(|_| !is_at_risk);
            let pause = (youngest.unwrap_or_default() / 256).clamp(SHORT_PAUSE, LONG_PAUSE);
            if !lifeline.holds_after(pause) {
                return;
            }
        }
    }

    /// Lets go of all jobs. If nobody else on this node will `see_to_them`, it first gives the dying
    /// a moment, and saves the rest.
    pub fn wind_up(&mut self, see_to_them: bool) {
        let deadline = Instant::now() + recover::GRACE;
        self.round(true);
        while see_to_them && !self.jobs.is_empty() && Instant::now() < deadline {
            Lifeline::None.holds_after(Duration::from_millis(25));
            // A signal that stayed noted would cut every later pause short.
            stop::was_signalled();
            self.round(true);
        }
        if see_to_them {
            self.save_all();
        }
        while let Some((key, job)) = self.jobs.pop_first() {
            self.close(key, job);
        }
        if see_to_them {
            // A process may have been killed while it delivered its job.
            let scope = Scope { run: self.run, ..Scope::default() };
            self.heed(recover::sweep(&self.settings, scope));
        }
    }

    fn round(&mut self, hurry: bool) {
        self.find_jobs();
        for (key, mut job) in std::mem::take(&mut self.jobs) {
            if job.is_over(hurry) {
                self.close(key, job);
            } else {
                self.jobs.insert(key, job);
            }
        }
        let (mut turns, mut results) = (Vec::new(), Vec::new());
        let wants_processes = self.sources.iter().any(|source| source.wants_processes());
        for job in self.jobs.values_mut() {
            match job.turn(wants_processes) {
                Some(turn) => turns.push(turn),
                // Its last process may be about to deliver it, and so take the samples along.
                None => results.push(job.deposit(&mut self.sources, &self.settings)),
            }
        }
        self.sources.iter_mut().for_each(|source| source.sample(&turns));
        for job in self.jobs.values_mut() {
            if job.is_due(self.save_every) {
                results.push(job.deposit(&mut self.sources, &self.settings));
                results.push(job.save(Occasion::Routine));
            } else if job.are_gpus_due() {
                results.push(job.deposit(&mut self.sources, &self.settings));
            }
        }
        results.into_iter().for_each(|result| self.check(result));
    }

    fn find_jobs(&mut self) {
        let before = std::mem::take(&mut self.sighted);
        for spool in self.spools.clone() {
            for key in spool::open_jobs(&spool) {
                let since = before.get(&key).copied().unwrap_or_else(Instant::now);
                self.sighted.insert(key, since);
                // The tag of a job that is under no such command is zero.
                let run = self.run.or((since.elapsed() < PRECEDENCE).then_some(0));
                if !self.jobs.contains_key(&key)
                    && let Some(watch) = Watch::begin(&spool, key, run)
                {
                    if self.sources.is_empty() {
                        self.open_sources();
                    }
                    if self.needs_access {
                        watch.ask_for_access();
                    }
                    self.jobs.insert(key, Watched::new(watch, key, self.save_every));
                }
            }
        }
    }

    fn save_all(&mut self) {
        let mut results = Vec::new();
        for job in self.jobs.values() {
            results.push(job.deposit(&mut self.sources, &self.settings));
            results.push(job.save(Occasion::Farewell));
        }
        results.into_iter().for_each(|result| self.check(result));
    }

    fn close(&mut self, key: u64, job: Watched) {
        let deposited = job.deposit(&mut self.sources, &self.settings);
        self.check(deposited);
        self.sources.iter_mut().for_each(|source| source.forget(key));
        self.heed(job.close(&self.settings));
    }

    fn heed(&mut self, outcomes: Vec<Outcome>) {
        for outcome in outcomes {
            if let Outcome::Failed(failure) = outcome {
                self.check(Err(failure));
            }
        }
    }

    fn check(&mut self, result: Result<(), Failure>) {
        if let Err(failure) = result {
            console::warn(format_args!("on {}: {failure}", sys::host()));
            self.succeeded = false;
        }
    }
}
