//! Which runs were far slower than the comparable runs before them.

use std::collections::HashMap;

use analysis::time::{Account, Part, Parts};
use logfile::Nanos;

use super::run::Run;
use crate::diff::{Cause, Gap, Reason, Times};

/// How many earlier runs it takes to tell what is usual, and how many of the latest count.
const FEWEST: usize = 2;
pub const MOST: usize = 10;
/// A run is far slower from this many times the usual run time on, and this much more.
const FACTOR: u64 = 2;
const LEAST_EXTRA: Nanos = 500_000_000;

/// How a slow run differs from the medians of earlier ones.
pub struct Slowdown {
    pub earlier_runs: usize,
    /// Whether those had its very command line.
    pub same_command: bool,
    pub usual_bytes: u64,
    pub gap: Gap,
    /// How much of that is the wait for files, page faults and the network.
    pub by_io: Cause,
    /// The part of the time account that grew most, if all the runs have one.
    pub reason: Option<Reason>,
    /// The first finding that explains a fair part, with its usual time at stake and this run's.
    pub finding: Option<(&'static str, [Nanos; 2])>,
}

/// For each of `runs`, which are in the order of their starts, its slowdown if it has one.
///
/// Runs are comparable if they have the same user, program and number of ranks. Those with the same
/// arguments too are preferred. A run that was killed says nothing of how long the program takes.
pub fn slowdowns(runs: &[Run]) -> Vec<Option<Slowdown>> {
    let mut history = HashMap::<_, Vec<&Run>>::new();
    let mut slowdowns = Vec::with_capacity(runs.len());
    for run in runs {
        let key = |command| (run.uid, run.ranks, &run.program, command);
        let keys = [key(Some(&run.command)), key(None)];
        let enough = |key| history.get(key).filter(|earlier| earlier.len() >= FEWEST);
        let earlier = keys.iter().find_map(|key| Some((enough(key)?, key.3.is_some())));
        slowdowns.push(earlier.and_then(|(earlier, same_command)| {
            compare(run, &earlier[earlier.len().saturating_sub(MOST)..], same_command)
        }));
        for key in keys.into_iter().filter(|_| !run.was_killed) {
            history.entry(key).or_default().push(run);
        }
    }
    slowdowns
}

fn compare(run: &Run, earlier: &[&Run], same_command: bool) -> Option<Slowdown> {
    let median = |of: &dyn Fn(&Run) -> u64| {
        let mut values: Vec<_> = earlier.iter().map(|run| of(run)).collect();
        values.sort_unstable();
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    };
    let usual = Times { run: median(&|of| of.times.run), waited: median(&|of| of.times.waited) };
    let least = earlier.iter().map(|of| of.times.resolution()).fold(LEAST_EXTRA, Nanos::max);
    let is_slow = run.times.run >= usual.run.saturating_mul(FACTOR)
        && run.times.run - usual.run > least.max(run.times.resolution());
    if !is_slow {
        return None;
    }
    let gap = Gap { from: usual, to: run.times };
    let own = run.account.as_deref().filter(|_| earlier.iter().all(|of| of.account.is_some()));
    let usually =
        |of: &dyn Fn(&Account) -> Nanos| median(&|run| run.account.as_deref().map_or(0, of));
    let reason = own.and_then(|own| {
        let mut usual = Account::default();
        usual.parts = Parts::of(|part| usually(&|of| of.parts[part]));
        usual.workers = Parts::of(|part| usually(&|of| of.workers[part]));
        Reason::of(gap, [usual, *own])
    });
    let in_io = |of: &Account| Part::IO.iter().map(|&part| of.lost(part)).sum();
    let by_account = own.map_or(0.0, |own| gap.share([usually(&in_io), in_io(own)]));
    let finding = run.stakes.iter().find_map(|&(code, own)| {
        let usual = median(&|of| of.stakes.iter().find(|it| it.0 == code).map_or(0, |it| it.1));
        (Cause::of(gap.share([usual, own])) != Cause::No).then_some((code, [usual, own]))
    });
    Some(Slowdown {
        earlier_runs: earlier.len(),
        same_command,
        usual_bytes: median(&|of| of.cost.bytes()),
        gap,
        by_io: Cause::of(gap.share([usual.waited, run.times.waited]).max(by_account)),
        reason,
        finding,
    })
}
