//! All the logs of a job: one for each step, or of Darshan one for each process.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use darshan::Origin;
use logfile::{Job, Owner, Profile, Rank, RankProfile, Record, Trace, WallTime};

use super::folder::{self, Listed};
use super::id::{BATCH, has_id, id_with_step, may_have_id};
use super::read::{Log, job_of};
use crate::console;

/// The logs of the job or step `id`, oldest first.
pub(super) fn find(pattern: &Path, id: &str) -> Result<Vec<PathBuf>> {
    let folders = folder::folders(pattern)?;
    let (mut found, closed) = among(folder::sifted(&folders, |name| may_have_id(name, id))?, id);
    // A job without a scheduler goes by a process id, which need not be the one in its log's name.
    if found.is_empty() && closed.is_empty() {
        let mut others = folder::sifted(&folders, |name| !may_have_id(name, id))?;
        others.retain(|log| log.is_own);
        let is_it = |log: &&Listed| job_of(&log.path).is_ok_and(|job| has_id(&job, id));
        found = among(others.iter().find(is_it).cloned().into_iter().collect(), id).0;
    }
    let (id, name) = (text::escape(id.as_bytes()), folder::shown(pattern));
    found.sort_by_key(|(log, _)| (!log.is_own, log.is_darshans()));
    let Some((first, job)) = found.first().cloned() else {
        match closed.first() {
            Some(path) => bail!(
                "you may not read {}, which by its name may be the log of {id}; ask its owner",
                text::path(path)
            ),
            None => {
                bail!("{id} does not exist as a file, and {name} has no log of a job with that id")
            }
        }
    };
    // A process id recurs, and so does a job's on another cluster. A Darshan log beside one of ours
    // is likely a copy of it.
    let whose = |job: &Job| {
        job.identity.scheduler.as_ref().map(|it| (job.identity.uid, it.cluster.clone()))
    };
    found.retain(|(log, other)| {
        let is_alike = log.is_darshans() == first.is_darshans() && whose(other) == whose(&job);
        log.path == first.path || is_alike && whose(&job).is_some()
    });
    found.sort_by_key(|(_, job)| job.start);
    Ok(found.into_iter().map(|(log, _)| log.path).collect())
}

/// Those of the `logs` that have the `id`, and those that this user may not open.
fn among(logs: Vec<Listed>, id: &str) -> (Vec<(Listed, Job)>, Vec<PathBuf>) {
    let (mut found, mut closed) = (Vec::new(), Vec::new());
    for log in logs {
        if log.is_closed() {
            closed.push(log.path);
            continue;
        }
        match job_of(&log.path) {
            Ok(job) => found.extend(has_id(&job, id).then_some((log, job))),
            Err(error) => console::warn(format_args!("passing over a log: {error}")),
        }
    }
    (found, closed)
}

/// One log with the counts of all the `logs` of a job, which it keeps as its `steps`. It has the
/// path and the command of the largest.
pub(super) fn add_up(mut logs: Vec<Log>) -> Log {
    if logs.len() == 1 {
        return logs.remove(0);
    }
    let is_darshans = logs.iter().any(|log| log.origin.is_some());
    announce(&logs, is_darshans);
    let size = |log: &&Log| {
        let job = &log.profile.job;
        let is_step = job.identity.scheduler.as_ref().is_some_and(|it| it.step.is_some());
        (is_step || job.uses_mpi(), u128::from(job.ranks) * u128::from(job.run_time()))
    };
    let largest = logs.iter().max_by_key(size).unwrap_or(&logs[0]);
    let (path, job) = (largest.path.clone(), largest.profile.job.clone());
    let origin = logs.iter().filter_map(|log| log.origin.clone()).reduce(Origin::joined);
    let steps: Vec<_> = logs.into_iter().map(|log| log.profile).collect();
    let mut terms = steps.clone();
    if is_darshans {
        give_ranks_to_processes(&mut terms);
    }
    let mut profile = Profile::merge_all(terms).unwrap_or_default();
    (profile.job.command, profile.job.identity) = (job.command, job.identity);
    profile.job.identity.scheduler.iter_mut().for_each(|scheduler| scheduler.step = None);
    Log { path, profile: Profile { steps, ..profile }, origin }
}

/// Darshan calls each process without MPI rank 0. Those that ran side by side get ranks of their
/// own, or their times would add up to more than the job's.
fn give_ranks_to_processes(profiles: &mut [Profile]) {
    let mut busy_until: Vec<WallTime> = Vec::new();
    for profile in profiles.iter_mut().filter(|profile| profile.job.ranks == 1) {
        let free = busy_until.iter().position(|&end| end <= profile.job.start);
        let place = free.unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(place + 1), WallTime(0));
        busy_until[place] = profile.job.end;
        let rank = Rank(place as u32);
        profile.job.ranks = rank.0 + 1;
        profile.ranks = (profile.ranks.iter()).map(|it| RankProfile { rank, ..it }).collect();
        profile.traces = (profile.traces.iter()).map(|it| Trace { rank, ..it }).collect();
        let owned = |it| Record { owner: Owner::Rank(rank), ..it };
        profile.records = profile.records.iter().map(owned).collect();
    }
}

fn announce(logs: &[Log], is_darshans: bool) {
    const NAMED: usize = 6;
    let (id, count) = (logs[0].profile.job.id(), logs.len());
    let id = text::escape(id.as_bytes());
    if is_darshans {
        return console::warn(format_args!("adding up Darshan's {count} logs of job {id}"));
    }
    let name = |log: &Log| {
        let (job, step) = (&log.profile.job, id_with_step(&log.profile.job));
        let batch = if step == job.id() { BATCH } else { "" };
        let state = if log.profile.is_complete() { "" } else { " (incomplete)" };
        format!("{}{batch}{state}", text::escape(step.as_bytes()))
    };
    let mut names: Vec<_> = logs.iter().take(NAMED).map(name).collect();
    names.extend((count > NAMED).then(|| "…".into()));
    console::warn(format_args!("adding up the {count} logs of job {id}: {}", names.join(", ")));
}
