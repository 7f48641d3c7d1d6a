//! The logs that were added up for a job: its steps, or the processes that Darshan logged apart.

use std::cmp::Reverse;

use analysis::Cost;
use base::logs::id_with_step;
use logfile::{Job, Profile};
use serde_json::{Value, json};
use text::Align::{Left, Right};
use text::{bytes, count, duration, seconds, to_unicode};

use super::Block;
use super::figures::{cost, joined};
use crate::jobs::program;

const PROGRAM_WIDTH: usize = 32;

/// The id that picks it on the command line, if one does.
fn id(job: &Job) -> String {
    let is_batch = |of: &logfile::Scheduler| of.name == "slurm" && of.step.is_none();
    let batch = if job.identity.scheduler.as_ref().is_some_and(is_batch) { ".batch" } else { "" };
    id_with_step(job) + batch
}

/// Each with its time in calls and its bytes, in the order in which they began.
fn all(profile: &Profile) -> Vec<(&Job, Cost)> {
    let of_step = |step: &Profile| Cost::of(step.totals().iter().map(|(&layer, of)| (layer, of)));
    let mut all: Vec<_> = profile.steps.iter().map(|step| (&step.job, of_step(step))).collect();
    all.sort_by_key(|(job, _)| job.start);
    all
}

/// The `shown` with the most time in calls. None for a single log.
pub fn block(profile: &Profile, shown: usize) -> Option<Block> {
    let mut steps = all(profile);
    steps.sort_by_key(|(_, cost)| Reverse(cost.time()));
    steps.truncate(shown);
    steps.sort_by_key(|(job, _)| job.start);
    let row = |&(job, cost): &(&Job, Cost)| {
        vec![
            text::escape(id(job).as_bytes()),
            text::short_name(&program(&job.command.arguments), PROGRAM_WIDTH),
            count(job.ranks.into()),
            duration(job.start.since(profile.job.start)),
            duration(job.run_time()),
            bytes(cost.bytes_read),
            bytes(cost.bytes_written),
        ]
    };
    let figures = ["Ranks", "Began at", "Ran for", "Read", "Written"].map(|title| (title, Right));
    let remarks = Vec::from_iter((profile.steps.len() > shown).then(|| {
        let all = count(profile.steps.len() as u64);
        format!("These {shown} of {all} took the most time in I/O; summary --json has all.")
    }));
    let columns = [&[("Step", Left), ("Program", Left)][..], &figures].concat();
    (!steps.is_empty()).then(|| Block { columns, rows: steps.iter().map(row).collect(), remarks })
}

/// The field `steps`.
pub fn json(profile: &Profile) -> Value {
    let entry = |(job, of): (&Job, Cost)| {
        let own = json!({
            "id": id(job),
            "program": to_unicode(&program(&job.command.arguments)),
            "command": text::command_line(&job.command.arguments),
            "ranks": job.ranks,
            "start_s": seconds(job.start.since(profile.job.start)),
            "run_time_s": seconds(job.run_time()),
        });
        joined([own, cost(of)])
    };
    json!({"steps": Value::from_iter(all(profile).into_iter().map(entry))})
}

/// What follows the path of the one log that stands for them all.
pub fn others(profile: &Profile) -> String {
    match profile.steps.len() {
        0 | 1 => String::new(),
        all => format!(" and {} more, added up", count(all as u64 - 1)),
    }
}
