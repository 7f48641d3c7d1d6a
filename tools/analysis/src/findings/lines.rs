//! The line of the user's own code behind a finding.

use logfile::{CodeLine, Doing, Phase, Sample, SampledTime};

use super::finding::Finding;
use super::tally::{Part, Stake};
use crate::phases::{Phases, busiest};

/// Where the lead thread was while a finding's time passed.
enum Sign {
    /// In this phase.
    Phase(&'static [u8]),
    /// Doing this, or else waiting for workers that did.
    Doing(Doing),
    /// In the calls that the finding claims, or else waiting for workers that made them.
    Calls,
}

fn sign(code: &str) -> Sign {
    match code {
        "slow-imports" => Sign::Phase(Phase::IMPORTS),
        "checkpoint-stall" => Sign::Phase(Phase::CHECKPOINT),
        "loader-cpu" => Sign::Phase(Phase::INPUT),
        "page-faults" => Sign::Doing(Doing::PAGE_FAULT),
        "network-wait" => Sign::Doing(Doing::NETWORK),
        "small-transfers" | "pageable-transfers" => Sign::Doing(Doing::COPYING),
        _ => Sign::Calls,
    }
}

/// Gives a finding its line, if the samples or the marks show one.
pub fn place(finding: &mut Finding, stake: &Stake, phases: &Phases) {
    // No sample can be matched with time that was not seen.
    let is_seen =
        finding.time() > 0 && finding.code != "unseen-io" || finding.code == "slow-imports";
    let Some((line, what)) = find(finding, stake, phases).filter(|_| is_seen) else { return };
    finding.evidence.lines.insert(0, format!("In your code: {}, {what}.", text::line(line)));
    finding.evidence.line = Some(line.clone());
}

fn find<'a>(
    finding: &Finding,
    stake: &Stake,
    phases: &'a Phases,
) -> Option<(&'a CodeLine, &'static str)> {
    let among = |fits: &dyn Fn(&Sample, &SampledTime) -> bool| {
        busiest(phases.lines.iter().filter(|(sample, of)| fits(sample, of)))
    };
    let in_phase = |name: &[u8]| {
        let marked = phases.all.iter().map(|of| &of.longest).filter(|of| of.name == name);
        let marked = marked.filter_map(|of| Some((of.line.as_ref()?, of.time)));
        among(&|sample, _| sample.phase == name).or(marked.max_by_key(|of| of.1))
    };
    let claims = |part| stake.worst.iter().any(|(_, claim)| claim.has(part));
    let doings = match sign(finding.code) {
        Sign::Phase(Phase::CHECKPOINT) if in_phase(Phase::CHECKPOINT).is_none() => {
            vec![Doing::WRITING, Doing::SYNCING]
        }
        Sign::Phase(name) => return Some((in_phase(name)?.0, "where most of this time passed")),
        Sign::Doing(doing) => vec![doing],
        Sign::Calls if stake.worst.is_empty() => Doing::FILE_CALLS.into(),
        Sign::Calls => {
            let parts = [Part::Read, Part::Write, Part::Sync, Part::Meta];
            let claimed =
                parts.into_iter().zip(Doing::FILE_CALLS).filter(|(part, _)| claims(*part));
            claimed.map(|(_, &doing)| doing).collect()
        }
    };
    let is_it = |sample: &Sample| doings.contains(&sample.doing) && sample.phase != Phase::IMPORTS;
    let is_named = |file: &[u8]| {
        let is_below = |name: &[u8]| file.strip_prefix(name).is_some_and(|it| it.starts_with(b"/"));
        stake.worst.iter().any(|(worst, _)| worst.name == file)
            || stake.folders.iter().any(|folder| is_below(&folder.name))
    };
    // A stray sample says nothing of where a finding's time went.
    let has = |share: u64| move |line: &(_, u64)| line.1 >= finding.time() / share;
    let exact =
        among(&|sample, of| is_it(sample) && stake.worst.iter().any(|it| it.0.name == of.file));
    let own = (exact.filter(has(10)))
        .or_else(|| among(&|sample, of| is_it(sample) && is_named(&of.file)).filter(has(10)))
        .or_else(|| among(&|sample, _| is_it(sample)).filter(has(4)));
    let is_of_input = !doings
        .iter()
        .all(|doing| matches!(*doing, Doing::WRITING | Doing::SYNCING | Doing::COPYING));
    let waiting = || in_phase(Phase::INPUT).filter(has(2)).filter(|_| is_of_input);
    (own.map(|(line, _)| (line, "where most of this time passed")))
        .or_else(|| Some((waiting()?.0, "which waited for input meanwhile")))
}
