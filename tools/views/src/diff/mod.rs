//! `iolens diff`: what changed between two runs.

mod accounts;
mod figures;
mod gap;
mod names;
mod noise;
mod view;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;

use analysis::Analysis;
use analysis::findings::{Finding, Severity, findings};
use anyhow::Result;
use base::console;
use base::logs::{Log, LogArg};

use accounts::Accounts;
pub use accounts::{Reason, Row};
use figures::Pair;
pub use gap::{Cause, Gap, Times};
use names::{Group, Matched};
use noise::Noise;

/// The arguments of `iolens diff`.
#[derive(clap::Args)]
pub struct Args {
    /// The first run: a log file or a job id
    a: PathBuf,
    /// The second run
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Two runs, and all that differs by more than noise.
struct Comparison<'a> {
    logs: [&'a Log; 2],
    gap: Gap,
    run_time_changed: bool,
    accounts: Option<Accounts>,
    blind_spots: [Option<String>; 2],
    /// Every figure, and whether it changed.
    figures: Vec<(Pair, bool)>,
    /// The warnings that only the first run has, and those that only the second has.
    findings: [Vec<Finding>; 2],
    /// The groups of files that changed, and the folders, each with the greatest change first.
    files: Vec<[Option<Group>; 2]>,
    folders: Vec<[Option<Group>; 2]>,
    run_folders: Vec<[Vec<u8>; 2]>,
}

impl<'a> Comparison<'a> {
    fn of(logs: [&'a Log; 2]) -> Self {
        let profiles = logs.map(|log| &log.profile);
        let analyses = profiles.map(Analysis::of);
        let (runs, matched) = (analyses.each_ref(), Matched::of(profiles));
        let noise = Noise::of(runs);
        let gap = Gap { from: Times::of(runs[0]), to: Times::of(runs[1]) };
        let judged = |pair: Pair| {
            let changed = noise.is_change(pair.unit, pair.values);
            (pair, changed)
        };
        let changed = |mut pairs: Vec<[Option<Group>; 2]>| {
            let weight = |pair: &[Option<Group>; 2]| {
                noise.weight(
                    pair.each_ref().map(|of| of.as_ref().map(|of| of.cost).unwrap_or_default()),
                )
            };
            pairs.retain(|pair| weight(pair).is_some());
            pairs.sort_by_cached_key(|pair| Reverse(weight(pair)));
            pairs
        };
        let found = [0, 1].map(|side| findings(profiles[side], runs[side]));
        Comparison {
            logs,
            gap,
            run_time_changed: noise.is_gap(gap),
            accounts: Accounts::of(runs, &noise),
            blind_spots: runs.map(Analysis::blind_spot),
            figures: figures::all(profiles, runs).into_iter().map(judged).collect(),
            findings: [0, 1].map(|side| only_in(&found[side], &found[1 - side])),
            folders: changed(matched.by_folder()),
            files: changed(matched.pairs),
            run_folders: matched.folders,
        }
    }

    /// The part of the account that explains the change of run time, if there are both.
    fn reason(&self) -> Option<Reason> {
        self.accounts.as_ref().filter(|_| self.run_time_changed)?.reason(self.gap)
    }
}

/// The warnings of one run that the other lacks. One that only just fell to a note is still there.
fn only_in(ours: &[Finding], theirs: &[Finding]) -> Vec<Finding> {
    let is_like = |ours: &Finding, theirs: &Finding| {
        let is_near = theirs.seconds_at_stake * 2.0 >= ours.seconds_at_stake;
        ours.code == theirs.code && (theirs.severity != Severity::Note || is_near)
    };
    let warnings = ours.iter().filter(|finding| finding.severity != Severity::Note);
    warnings.filter(|ours| !theirs.iter().any(|theirs| is_like(ours, theirs))).cloned().collect()
}

/// Prints what changed. That something did is no failure.
pub fn run(args: &Args) -> Result<ExitCode> {
    let open = |log: &PathBuf| LogArg::from(Some(log.clone())).open();
    let (a, b) = (open(&args.a)?, open(&args.b)?);
    let comparison = Comparison::of([&a, &b]);
    if args.json {
        console::print_json(&view::json(&comparison))?;
    } else {
        console::print(|out| out.write_all(view::text(&comparison).as_bytes()))?;
    }
    Ok(ExitCode::SUCCESS)
}
