//! What is wrong with a job's I/O, what it costs, and what to do (`docs/findings.md`).
//!
//! Each rule of `rules` claims a part of each file's time. A tally turns a rule's claims into
//! seconds of the wall clock, and the rule then says in words what they come to.

mod finding;
mod lines;
mod rules;
pub mod servers;
mod steps;
mod tally;

use logfile::{Kind, Profile};

use crate::Analysis;
pub use finding::{Evidence, Finding, Severity};
use rules::{Found, Job, RULES, Rule};
pub use servers::with_servers;
use tally::Tally;

/// What is wrong with the job: the costliest first, but a cause before what it explains.
pub fn findings(profile: &Profile, analysis: &Analysis) -> Vec<Finding> {
    if !profile.steps.is_empty() {
        let of_step = |step| (step, findings(step, &Analysis::of(step)));
        return ranked(steps::joined(profile.steps.iter().map(of_step), analysis.run_time));
    }
    let job = Job::new(profile, analysis);
    // An array's time holds some of its file's, so the two are tallied apart.
    let tallies = || RULES.iter().map(|_| Tally::default()).collect::<Vec<_>>();
    let (mut of_files, mut of_arrays, mut claims) = (tallies(), tallies(), Vec::new());
    for file in crate::files(profile).filter(|file| file.kind != Kind::EXCLUDED) {
        let tallies = if file.kind.is_array() { &mut of_arrays } else { &mut of_files };
        claims.clear();
        let is_of_imports = analysis.is_of_imports(&file);
        let claim = |rule: &Rule| (rule.claim)(&job, &file).filter(|_| rule.judges(is_of_imports));
        claims.extend(RULES.iter().map(claim));
        tally::enter(tallies, &claims, &file, profile.job.ranks);
    }
    let mut found: Vec<Found> = Vec::new();
    for (place, (files, arrays)) in of_files.into_iter().zip(of_arrays).enumerate() {
        let [mut files, arrays] = [files, arrays].map(|tally| tally.finish(analysis));
        if RULES[place].adds_arrays() && files.files > 0 {
            files.wall = files.wall.saturating_add(arrays.wall);
        }
        let mut stakes = [files, arrays];
        stakes.sort_by_key(|stake| std::cmp::Reverse(stake.wall));
        let next = stakes.into_iter().find_map(|stake| Found::of(place, &job, stake, &found));
        found.extend(next);
    }
    ranked(found.into_iter().map(|found| found.finding).collect())
}

/// Causes come from earlier rules than what they explain, so they form no circle.
fn ranked(mut waiting: Vec<Finding>) -> Vec<Finding> {
    fn place(at: usize, waiting: &mut Vec<Finding>, placed: &mut Vec<Finding>) {
        let finding = waiting.remove(at);
        while let Some(cause) =
            waiting.iter().position(|of| finding.explained_by.contains(&of.code))
        {
            place(cause, waiting, placed);
        }
        placed.push(finding);
    }
    waiting.sort_by(|a, b| b.seconds_at_stake.total_cmp(&a.seconds_at_stake));
    let mut placed = Vec::new();
    while !waiting.is_empty() {
        place(0, &mut waiting, &mut placed);
    }
    placed
}
