//! What Lustre's servers add to the evidence: who else used the targets that a finding is about.

use serde_json::Value;
use text::{bytes, counted, duration, some_of, to_unicode, wrap};

use super::Finding;
use crate::job_stats::{Comparison, Kind, Neighbour, Overlap, SharedTarget};

/// How many targets of a finding get a sentence, and how many jobs its figures name.
const NAMED: usize = 3;

/// `findings`, with the servers' evidence if there is any.
pub fn with_servers(mut findings: Vec<Finding>, servers: Option<&Comparison<'_>>) -> Vec<Finding> {
    let Some(servers) = servers else { return findings };
    for finding in &mut findings {
        let of_kind = |kind| servers.targets.iter().filter(move |target| target.kind == kind);
        let (lines, targets): (_, Vec<_>) = match finding.code {
            "many-small-files" | "failed-lookups" | "metadata-bound" => {
                (on_all(servers, Kind::Metadata), of_kind(Kind::Metadata).collect())
            }
            "narrow-striping" => (on_all(servers, Kind::Object), of_kind(Kind::Object).collect()),
            _ => {
                let (mut lines, mut targets) = (Vec::new(), Vec::new());
                for &index in finding.evidence.targets.iter().take(NAMED) {
                    let known = targets.len();
                    let is_it = |of: &&SharedTarget| of.ours.is_some() && of.index == Some(index);
                    targets.extend(servers.targets.iter().filter(is_it));
                    lines.extend(targets[known..].iter().flat_map(|of| on_one(servers, of)));
                    if targets.len() == known {
                        lines.push(format!("Target {index} was not found in the job_stats."));
                    }
                }
                (lines, targets)
            }
        };
        finding.evidence.lines.extend(lines);
        if !targets.is_empty() {
            let jobs = servers.neighbours(targets);
            let ids = Value::from_iter(jobs.iter().take(NAMED).map(|job| to_unicode(job.id)));
            finding.evidence.figures.insert("other_jobs".into(), ids);
        }
    }
    findings
}

/// The paragraph with which the screen ends.
pub fn render(servers: &Comparison<'_>) -> String {
    let [read, written] = servers.theirs.bytes.map(bytes);
    let operations = counted(servers.theirs.metadata_operations, "metadata operation");
    let own = servers.absence.clone().unwrap_or_else(|| {
        format!("They read {read} and wrote {written} for the job, with {operations}.")
    });
    let jobs = servers.neighbours(&servers.targets);
    let others = (!jobs.is_empty()).then(|| format!("On the same targets: {}.", list(&jobs)));
    let lines = [own].into_iter().chain(others).chain(servers.remarks.iter().cloned());
    lines.fold("\nLustre's servers\n".into(), |out: String, line| out + &wrap("   - ", &line))
}

fn list(jobs: &[Neighbour<'_>]) -> String {
    some_of(jobs.iter().map(|job| {
        let (moved, operations) = (job.usage.moved(), job.usage.operations());
        let load = [
            (moved > 0).then(|| bytes(moved)),
            (operations > 0).then(|| counted(operations, "operation")),
        ];
        let when = match job.overlap {
            Overlap::Within => "all within this run",
            Overlap::Unknown => "perhaps at another time",
            _ => "perhaps only partly in this run",
        };
        let load = load.into_iter().flatten().collect::<Vec<_>>().join(" and ");
        format!("job {} ({load}, {when})", text::escape(job.id))
    }))
}

fn on_all(servers: &Comparison<'_>, kind: Kind) -> Vec<String> {
    let targets: Vec<_> = servers.targets.iter().filter(|target| target.kind == kind).collect();
    let own = match kind {
        _ if targets.is_empty() => return Vec::new(),
        _ if servers.absence.is_some() => "no entry".into(),
        Kind::Metadata => counted(servers.theirs.metadata_operations, "operation"),
        Kind::Object => bytes(servers.theirs.moved()),
    };
    let count = counted(targets.len() as u64, kind.name());
    let others = match &servers.neighbours(targets)[..] {
        [] => "no other job that met this run".into(),
        jobs => format!("also {}", list(jobs)),
    };
    vec![format!("The servers have {own} for the job on its {count}, and {others}.")]
}

fn on_one(servers: &Comparison<'_>, target: &SharedTarget) -> Vec<String> {
    let rest = || {
        let is_peer = |of: &&SharedTarget| of.kind == target.kind && of.label != target.label;
        servers.targets.iter().filter(is_peer)
    };
    let usual = |figures: Vec<u64>| {
        (!figures.is_empty())
            .then(|| super::rules::median(figures.iter().map(|&n| n as f64)) as u64)
    };
    let label = &target.label;
    let crowd = match &servers.neighbours([target])[..] {
        [] => format!("The servers remember no other job on {label} that met this run."),
        jobs => {
            let beside = usual(rest().map(|of| of.others.moved()).collect()).map(|usual| {
                format!(", and the median of the job's other targets {}", bytes(usual))
            });
            let (moved, beside) = (bytes(target.others.moved()), beside.unwrap_or_default());
            format!("{label} moved {moved} for other jobs{beside}: {}.", list(jobs))
        }
    };
    let time = |of: &SharedTarget| of.theirs?.time_per_request();
    let pace = time(target).zip(usual(rest().filter_map(time).collect())).map(|(own, usual)| {
        let (own, usual) = (duration(own), duration(usual));
        format!(
            "Its server took {own} for a request of this job, and the median of the others {usual}."
        )
    });
    [crowd].into_iter().chain(pace).collect()
}
