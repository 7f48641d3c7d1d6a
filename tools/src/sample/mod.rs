//! `iolens sample`: the per-node helper. It finds this user's jobs in the spool, samples their GPUs
//! from outside, and adds the samples to their logs.

mod job;
mod nvml;
pub(crate) mod stop;

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use recorder::settings::{Environment, Settings};
use recorder::spool::{self, Spool, Watch};

use job::Watched;
use nvml::Gpus;

/// The pause between two rounds, in milliseconds: a tenth of a second while a job is young and its
/// bins are narrow, and a second for old jobs.
const PAUSE: std::ops::RangeInclusive<u64> = 100..=1000;

/// The arguments of `iolens sample`.
#[derive(clap::Args)]
pub struct Args {
    /// Only the jobs under the `iolens run` with this tag
    #[arg(long, hide = true)]
    run: Option<u64>,
}

/// Whether this node has anything that the helper could sample. It takes a search for a library.
pub fn has_work() -> bool {
    nvml::is_installed()
}

/// Samples until a signal says to stop.
pub fn run(args: &Args) -> Result<ExitCode> {
    let Some(library) = nvml::start()? else { return Ok(ExitCode::SUCCESS) };
    let mut gpus = Gpus::of(&library);
    let settings = Settings::read(&Environment::current());
    let spools = Spool::candidates(&settings);
    let mut jobs = BTreeMap::<u64, Watched>::new();
    let mut succeeded = true;
    stop::listen();
    loop {
        for spool in &spools {
            for key in spool::open_jobs(spool) {
                if !jobs.contains_key(&key)
                    && let Some(job) = Watch::begin(spool, key, args.run).and_then(Watched::new)
                {
                    jobs.insert(key, job);
                }
            }
        }
        let is_last = stop::is_requested();
        let ended: Vec<u64> =
            jobs.iter_mut().filter_map(|(&key, job)| (!job.look(&gpus)).then_some(key)).collect();
        let readings = gpus.read(&jobs.values().flat_map(Watched::gpus).collect());
        jobs.values_mut().for_each(|job| job.record(&readings));
        let leaving = if is_last { jobs.keys().copied().collect() } else { ended };
        for job in leaving.iter().filter_map(|key| jobs.remove(key)) {
            succeeded &= job.hand_over(&settings);
        }
        if is_last {
            return Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        let youngest = jobs.values().map(Watched::age).min().unwrap_or(0);
        stop::pause((youngest / 1_000_000 / 256).clamp(*PAUSE.start(), *PAUSE.end()));
    }
}
