//! The findings of a job that has several logs. Each step is judged by itself, since rank 0 of one
//! has nothing to do with rank 0 of the next, and then weighed against the whole job.

use std::collections::BTreeMap;

use logfile::{Job, NANOS_PER_SECOND, Nanos, Profile};
use text::{counted, duration};

use super::finding::{Finding, Severity};
use super::rules::LEAST_SHARE;

/// One finding of each kind, in the words of the step where it cost most.
pub(super) fn joined<'a>(
    steps: impl Iterator<Item = (&'a Profile, Vec<Finding>)>,
    run_time: Nanos,
) -> Vec<Finding> {
    let mut by_code = BTreeMap::<_, Vec<_>>::new();
    for (step, findings) in steps {
        for finding in findings {
            by_code.entry(finding.code).or_default().push((&step.job, finding));
        }
    }
    let mut all: Vec<_> = by_code.into_values().filter_map(|like| join(like, run_time)).collect();
    let codes: Vec<_> = all.iter().map(|finding| finding.code).collect();
    all.iter_mut().for_each(|finding| finding.explained_by.retain(|cause| codes.contains(cause)));
    all
}

fn join(mut like: Vec<(&Job, Finding)>, run_time: Nanos) -> Option<Finding> {
    like.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.time()));
    let time = side_by_side(&like);
    let share = time / run_time.max(1) as f64;
    let gravest = like.iter().map(|(_, finding)| finding.severity).max()?;
    let (job, mut finding) = like.first().cloned()?;
    if share < LEAST_SHARE && !finding.is_always_told {
        return None;
    }
    let mut line = format!("This is of {}, which ran for {}.", name(job), duration(job.run_time()));
    if like.len() > 1 {
        let (own, others) = (duration(finding.time()), counted(like.len() as u64 - 1, "other"));
        line += &format!(" It has {own} of the time at stake, and the like was found in {others}.");
    }
    finding.evidence.lines.insert(0, line);
    finding.seconds_at_stake = time / NANOS_PER_SECOND as f64;
    finding.severity = Severity::of(share).min(gravest);
    Some(finding)
}

/// The nanoseconds at stake in all. Of steps that ran side by side, the one that lost most counts.
fn side_by_side(like: &[(&Job, Finding)]) -> f64 {
    let mut moments: Vec<_> = like.iter().flat_map(|(job, _)| [job.start, job.end]).collect();
    moments.sort_unstable();
    let lost_in = |span: &[logfile::WallTime]| {
        let running = like.iter().filter(|(job, _)| job.start <= span[0] && span[1] <= job.end);
        let rates = running.map(|(job, of)| of.time() as f64 / job.run_time().max(1) as f64);
        rates.fold(0.0, f64::max) * span[1].since(span[0]) as f64
    };
    moments.windows(2).map(lost_in).sum()
}

fn name(job: &Job) -> String {
    let program = job.command.arguments.first().map(|path| text::base_name(path));
    let program = text::escape(program.unwrap_or_default());
    match job.identity.scheduler.as_ref().and_then(|it| it.step) {
        Some(step) => format!("`{program}` in step {}.{step}", text::escape(job.id().as_bytes())),
        None => format!("`{program}`"),
    }
}
