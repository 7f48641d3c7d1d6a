//! `iolens sample`: the per-node helper. It finds this user's jobs in the spool, samples each
//! [`source`] for them, saves their data to the log folder now and then, and delivers those that
//! were killed.

mod faults;
mod gpu;
mod lifeline;
mod node;
mod nvml;
mod python;
mod source;
mod threads;
mod watched;

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use base::console;
use delivery::log_folder::{Failure, Occasion};
use delivery::spool::{self, Outcome, Scope, Spool, Watch};
use job::settings::{Environment, Settings};

use crate::{recover, stop};
pub use faults::try_events as try_fault_events;
use lifeline::Lifeline;
pub use python::Interpreter;
use source::Source;
use watched::Watched;

/// The pause between two rounds: a tenth of a second while a job is young and its bins are narrow,
/// and a second for old jobs.
const SHORT_PAUSE: Duration = Duration::from_millis(100);
const LONG_PAUSE: Duration = Duration::from_secs(1);
/// For this long after `SIGTERM`, a job may be writing its last checkpoint, and is saved this often.
const RISK: Duration = Duration::from_secs(120);
const SAVES_AT_RISK: Duration = Duration::from_secs(5);

/// The line that a remote helper prints when it has started.
pub const READY: &str = "ready";
/// The line that it prints when it has done all that it can.
pub const DONE: &str = "done";

/// The arguments of `iolens sample`.
#[derive(clap::Args)]
pub struct Args {
    /// How often each job's data is saved to its log folder
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    save_every: u32,
    /// Where the node's /proc and /sys lie [default: $IOLENS_SYSTEM_ROOT, or /]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Only the jobs under the `iolens run` with this tag, and only until standard input ends
    #[arg(long, hide = true)]
    run: Option<u64>,
    /// That `iolens run` is not on this node, and cannot finish the jobs here
    #[arg(long, hide = true)]
    remote: bool,
    /// Until this process ends, whatever standard input does
    #[arg(long = "while", hide = true)]
    parent: Option<u32>,
}

struct Helper {
    settings: Settings,
    spools: Vec<Spool>,
    run: Option<u64>,
    save_every: Duration,
    sources: Vec<Box<dyn Source>>,
    jobs: BTreeMap<u64, Watched>,
    /// Whether the jobs' processes must name it before it may read them.
    needs_access: bool,
    succeeded: bool,
}

/// Where the node's `/proc` and `/sys` are taken to lie.
pub fn system_root() -> PathBuf {
    env::var_os("IOLENS_SYSTEM_ROOT").filter(|root| !root.is_empty()).unwrap_or("/".into()).into()
}

/// How far Yama limits who may read a process, from 0 for not at all to 3.
pub fn ptrace_scope(root: &Path) -> u8 {
    let scope = std::fs::read_to_string(root.join("proc/sys/kernel/yama/ptrace_scope"));
    scope.ok().and_then(|scope| scope.trim().parse().ok()).unwrap_or(0)
}

/// Serves the jobs until it is told to stop.
pub fn run(args: &Args) -> Result<ExitCode> {
    stop::listen();
    sys::clock::start();
    let settings = Settings::read(&Environment::current());
    let root = args.root.clone().unwrap_or_else(system_root);
    let needs_access = ptrace_scope(&root) == 1;
    let (spools, (sources, succeeded)) = (Spool::candidates(&settings), open_sources(&root));
    let (save_every, jobs) = (Duration::from_secs(args.save_every.into()), BTreeMap::new());
    let mut helper = Helper {
        settings,
        spools,
        run: args.run,
        save_every,
        sources,
        jobs,
        needs_access,
        succeeded,
    };
    let say = |line| args.remote.then(|| console::print(|out| writeln!(out, "{line}")));
    if args.remote && helper.settings.spool_dir.is_some() {
        // A container can mount only a folder that is there.
        helper.spools.iter().for_each(|spool| spool.make().map_or((), |_| spool.prune()));
    }
    say(READY);
    helper.serve(match (args.parent, args.run) {
        (Some(id), _) => Lifeline::Process(id),
        (None, Some(_)) => Lifeline::Input,
        (None, None) => Lifeline::None,
    });
    helper.wind_up(args.remote || args.run.is_none());
    say(DONE);
    Ok(if helper.succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Helper {
    fn serve(&mut self, lifeline: Lifeline) {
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
            let youngest = self.jobs.values().map(Watched::age).min().filter(|_| !is_at_risk);
            let pause = (youngest.unwrap_or_default() / 256).clamp(SHORT_PAUSE, LONG_PAUSE);
            if !lifeline.holds_after(pause) {
                return;
            }
        }
    }

    /// Lets go of all jobs. If nobody else on this node will `see_to_them`, it first gives the dying
    /// a moment, and saves the rest.
    fn wind_up(&mut self, see_to_them: bool) {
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
            }
        }
        results.into_iter().for_each(|result| self.check(result));
    }

    fn find_jobs(&mut self) {
        for spool in self.spools.clone() {
            for key in spool::open_jobs(&spool) {
                if !self.jobs.contains_key(&key)
                    && let Some(watch) = Watch::begin(&spool, key, self.run)
                {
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

/// The sources of the node whose `/proc` and `/sys` lie in `root`, and whether all could be opened.
fn open_sources(root: &Path) -> (Vec<Box<dyn Source>>, bool) {
    let gpus = gpu::open().inspect_err(|error| console::warn(format_args!("{error:#}")));
    let are_all_open = gpus.is_ok();
    let (threads, leads) = threads::open().unzip();
    let stacks = leads.and_then(python::open);
    let sources = [gpus.ok().flatten(), Some(node::open(root)), threads, stacks, faults::open()];
    (sources.into_iter().flatten().collect(), are_all_open)
}
