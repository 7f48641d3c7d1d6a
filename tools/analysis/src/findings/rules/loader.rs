//! Workers that cannot compute their input as fast as the rank takes it.

use logfile::{Nanos, Phase};
use text::{counted, duration, percent, seconds};

use super::draft::{Draft, causes, pieces};
use super::program::{Format, Language};
use super::{Found, Job, Rule};
use crate::findings::Severity;
use crate::findings::tally::Stake;
use crate::phases::waiting_beside_input;
use crate::time::{Account, Part};

/// A lead thread that ran in fewer stretches of its waiting did not take results one after another.
/// It has handed all its work to a pool, which is no fault.
const STEPS: u32 = 5;

pub const LOADER_CPU: Rule = Rule { code: "loader-cpu", claim: |_, _| None, conclude: loader_cpu };

/// The waiting that is owed to the workers' computing. A worker in the queue for a core would be
/// computing. Where they mostly do something else, that is the cause to name.
fn stake(account: &Account) -> Nanos {
    let computing = [Part::Compute, Part::CpuQueue];
    let own = account.workers.sum(&computing);
    let saved = computing.map(|part| account.lost_through_workers(part)).iter().sum::<Nanos>();
    let is_main_cause = Part::IO.iter().all(|&part| account.workers[part] <= own);
    if is_main_cause { saved.min(account.parts[Part::Workers]) } else { 0 }
}

fn loader_cpu(job: &Job, _: &Stake, earlier: &[Found]) -> Option<Draft> {
    let analysis = job.analysis;
    let has_gpu = analysis.gpu.is_some() || !job.profile.devices.is_empty();
    let accounts = analysis.ranks.iter().filter_map(|of| Some((of.rank, of.time?)));
    let stepping = accounts.filter(|(_, account)| has_gpu || account.loaders.steps >= STEPS);
    let (rank, account) = stepping.rev().max_by_key(|(_, account)| stake(account))?;
    let (time, waited, loaders) = (stake(&account), account.parts[Part::Workers], account.loaders);
    // Threads that save or restore a model are no loaders.
    let time = time.min(waited.saturating_sub(waiting_beside_input(job.profile, rank)));
    let mean = |hundredths: u32| f64::from(hundredths) / 100.0;
    let workers = mean(loaders.count).round().max(1.0) as u64;

    // Ranks and other jobs on the node take cores too.
    let mut idle = (mean(loaders.cores) - mean(loaders.used_cores)).max(0.0);
    if let Some(of_node) = analysis.node.as_ref().and_then(|node| node.idle_cores()) {
        idle = idle.min(of_node * analysis.hosts.len() as f64 / analysis.ranks.len() as f64);
    }
    let idle = idle.round() as u64;
    // The workers deliver a step's input in the time of the step and of the wait.
    let needed = (workers as f64 / (1.0 - mean(loaders.waiting)).max(0.01)).ceil() as u64;
    let needed = needed.max(workers + 1);
    let is_input =
        job.profile.phases.iter().any(|of| of.rank == rank && of.named(Phase::INPUT).is_some());
    let (cheaper, option, processes) = match job.language {
        Language::Python => (
            match has_gpu || is_input {
                true => {
                    "make each sample cheaper: decode and resize it once beforehand, or on the \
                    GPU (DALI, torchvision's `decode_jpeg`)"
                }
                false => "do their work once beforehand",
            },
            " (`num_workers` in PyTorch, `num_parallel_calls` in tf.data)",
            " Python threads do not compute side by side, so use processes.",
        ),
        _ => ("do their work once beforehand", "", ""),
    };
    // Zarr's and Parquet's own threads decode each piece that another finding blames.
    let of_pieces = earlier
        .iter()
        .filter(|found| pieces(&found.stake).is_some())
        .find(|found| found.finding.severity > Severity::Note || found.finding.is_always_told);
    // The threads of an engine such as DuckDB or Arrow do the job's work, and load nothing for it.
    let data = analysis.files.iter().filter(|file| !analysis.is_of_imports(file));
    let format = data.max_by_key(|file| file.lowest_cost().bytes()).and_then(Format::of);
    let is_query = matches!(format, Some(Format::Database | Format::Parquet));
    if is_query && !has_gpu && !is_input && of_pieces.is_none() {
        return None;
    }
    let advice = match idle {
        _ if of_pieces.is_some() => {
            "They may be decoding the pieces that the other finding names. \
            Mend that before adding workers or cores."
                .into()
        }
        0 => format!("No core was free for more workers. Give the rank more cores, or {cheaper}."),
        _ if workers + idle >= needed => {
            format!("Use {needed} workers or more{option}.{processes}")
        }
        _ => format!(
            "Use the idle cores, with {} workers{option}. That is still too few, so also {cheaper}.",
            workers + idle
        ),
    };
    let who = if analysis.ranks.len() > 1 { format!("Rank {rank}") } else { "The job".into() };
    let is_crowded = account.workers[Part::CpuQueue] > waited / 10;
    let doing = if is_crowded { "computing or waiting for a core" } else { "computing" };
    let sentence = format!(
        "{who} waited {} for its {}, which spent {} of that time {doing}, not reading.",
        duration(waited),
        if workers == 1 { "worker".into() } else { counted(workers, "worker") },
        percent(account.workers.sum(&[Part::Compute, Part::CpuQueue]) as f64, waited as f64),
    );
    let cores = counted(mean(loaders.cores).round() as u64, "core");
    let queued = account.workers[Part::CpuQueue];
    let mut draft = Draft::new(time, sentence, advice)
        .figure("waited_s", seconds(waited))
        .figure("workers", workers)
        .figure("idle_cores", idle)
        .figure("workers_needed", needed)
        .lines([format!(
            "{idle} of its {cores} stood idle, and about {needed} workers would keep up."
        )])
        .lines(is_crowded.then(|| {
            format!(
                "The workers waited for a core for {} of it.",
                percent(queued as f64, waited as f64)
            )
        }));
    draft.evidence.ranks.push(rank);
    // Their computing may be that of a library, in calls that another finding blames.
    let used = analysis.ranks.iter().find(|of| of.rank == rank)?;
    draft.causes =
        causes(earlier, time, |found| found.stake.loss(used).min(used.beside_storage()[0]));
    draft.causes.extend(of_pieces.map(|found| found.finding.code));
    draft.causes.dedup();
    // With all cores at work and nothing that is known to starve, the workers may be the job's purpose.
    let works_itself =
        account.parts.sum(&[Part::Compute, Part::CpuQueue]) + account.asleep > account.total / 50;
    draft.firm = if has_gpu || is_input || idle > 0 || works_itself { 1.0 } else { 0.0 };
    Some(draft)
}
