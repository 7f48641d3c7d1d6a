//! What a comparison cannot tell, and why its two sides may differ.

use std::collections::BTreeSet;

use logfile::NANOS_PER_SECOND;
use text::{count, counted, duration, escape, percent};

use super::compare::Comparison;
use super::dump::Kind;
use super::ids::job_part;
use crate::Analysis;

/// By so much the servers' clocks may differ from the nodes', or caches be written back late.
const MARGIN: u64 = 60 * NANOS_PER_SECOND;

pub fn of(comparison: &Comparison<'_>, analysis: &Analysis) -> Vec<String> {
    let mut remarks = Vec::from_iter(age(comparison));
    if comparison.absence.is_none() {
        remarks.extend(coverage(comparison, analysis));
        remarks.extend(differences(comparison, analysis));
    }
    let guessed = (comparison.mounts.iter()).filter(|(name, mount)| {
        !mount.is_empty() && !mount.split(|&byte| byte == b'/').any(|part| part == **name)
    });
    remarks.extend(guessed.map(|(name, mount)| {
        format!("The file system {} was taken to be the one at {}.", escape(name), escape(mount))
    }));
    remarks.extend(others(comparison));
    remarks.extend(comparison.dump.remarks.iter().cloned());
    remarks
}

/// Whether the dump, or the job's entries, are of another time than the log.
fn age(comparison: &Comparison<'_>) -> Option<String> {
    let job = &comparison.job;
    let entries = comparison.dump.targets.iter().flat_map(|target| target.entries.values());
    let newest = entries.filter_map(|entry| entry.span()[1]).max()?;
    if job.start.since(newest) > MARGIN {
        return Some(format!(
            "The servers' last request came {} before this log starts: their figures were saved \
             too early, or are of an earlier run.",
            duration(job.start.since(newest))
        ));
    }
    let own = comparison.targets.iter().flat_map(|of| comparison.rows(of)).filter(|of| of.is_ours);
    let times: BTreeSet<_> = own.flat_map(|row| row.span).flatten().collect();
    let (early, late) = (job.start.since(*times.first()?), times.last()?.since(job.end));
    let beyond = [(early, "before this log starts"), (late, "after this log ends")];
    let beyond = beyond.into_iter().filter(|(by, _)| *by > MARGIN);
    let beyond: Vec<_> = beyond.map(|(by, when)| format!("{} {when}", duration(by))).collect();
    (!beyond.is_empty()).then(|| {
        format!(
            "The job's id made requests {}, so the servers count more than this run.",
            beyond.join(" and ")
        )
    })
}

/// How many of the log's targets the dump has, and how many there are on its file systems.
fn targets_present(comparison: &Comparison<'_>, analysis: &Analysis) -> (usize, usize) {
    let is_paired = |mount: &Vec<u8>| comparison.mounts.values().any(|paired| paired == mount);
    let used = analysis.targets.iter().filter(|load| is_paired(&load.target.mount)).count();
    (comparison.targets.iter().filter(|target| target.ours.is_some()).count(), used)
}

fn coverage(comparison: &Comparison<'_>, analysis: &Analysis) -> Vec<String> {
    let mut remarks = Vec::new();
    if !comparison.ours.is_on_lustre {
        remarks.push("The log shows no file on Lustre, so its side counts all its files.".into());
    }
    let (present, used) = targets_present(comparison, analysis);
    if !comparison.has(Kind::Object) {
        remarks.push("There is no OST in the job_stats, so the servers' bytes are missing.".into());
    } else if present < used {
        remarks.push(format!(
            "The job_stats have only {} of the job's {}, so the servers' bytes are only a part.",
            count(present as u64),
            counted(used as u64, "OST")
        ));
    }
    if !comparison.has(Kind::Metadata) {
        remarks.push("There is no MDT in the job_stats, so metadata is not compared.".into());
    }
    remarks
}

/// A sentence for each direction in which the bytes differ by over a tenth.
fn differences(comparison: &Comparison<'_>, analysis: &Analysis) -> Vec<String> {
    const UNSEEN: &str = "mapped files, or the job's processes that were not profiled";
    let causes = [
        ("read", "the clients' caches hide reads from them", "read-ahead"),
        (
            "wrote",
            "data may have been rewritten or removed in a cache, or an entry expired, or the \
             job_stats were saved early",
            "mirrors",
        ),
    ];
    let (present, used) = targets_present(comparison, analysis);
    let sides = comparison.ours.bytes.into_iter().zip(comparison.theirs.bytes);
    let explain = |((ours, theirs), (verb, fewer, more)): ((u64, u64), (&str, &str, &str))| {
        let (ours, theirs) = (ours as f64, theirs as f64);
        if theirs < 0.9 * ours && present == used {
            let share = percent(theirs, ours);
            Some(format!("The servers {verb} {share} of the log's bytes: {fewer}."))
        } else {
            (theirs > 1.1 * ours)
                .then(|| format!("The servers {verb} more than the log has: {more}, {UNSEEN}."))
        }
    };
    sides.zip(causes).filter_map(explain).filter(|_| comparison.has(Kind::Object)).collect()
}

fn others(comparison: &Comparison<'_>) -> Option<String> {
    let (mut near, mut apart) = (BTreeSet::new(), BTreeSet::new());
    let rows = comparison.targets.iter().flat_map(|target| comparison.rows(target));
    for row in rows.filter(|row| !row.is_ours) {
        if row.overlap.is_apart() { &mut apart } else { &mut near }.insert(job_part(row.id));
    }
    let left_out = match apart.difference(&near).count() {
        0 => String::new(),
        jobs => format!(" Left out: {} from before or after the run.", counted(jobs as u64, "job")),
    };
    let kept = match near.is_empty() {
        true => "No other job on these targets met this run, of those that the servers remember.",
        false => {
            "Other jobs' figures are totals since their entries began. Unless a job lies `within` \
             this run, any part of its load may have come at another time."
        }
    };
    (!comparison.targets.is_empty()).then(|| format!("{kept}{left_out}"))
}
