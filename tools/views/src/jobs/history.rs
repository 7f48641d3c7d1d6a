//! Which runs were far slower than the comparable runs before them.

use std::collections::HashMap;

use logfile::Nanos;

use super::Run;
use crate::diff::{Gap, Times};

/// How many earlier runs it takes to tell what is usual, and how many of the latest count.
const FEWEST: usize = 2;
const MOST: usize = 10;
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
    let median = |of: fn(&Run) -> u64| {
        let mut values: Vec<_> = earlier.iter().map(|run| of(run)).collect();
        values.sort_unstable();
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    };
    let usual = Times { run: median(|of| of.times.run), waited: median(|of| of.times.waited) };
    let least = earlier.iter().map(|of| of.times.resolution()).fold(LEAST_EXTRA, Nanos::max);
    let is_slow = run.times.run >= usual.run.saturating_mul(FACTOR)
        && run.times.run - usual.run > least.max(run.times.resolution());
    is_slow.then(|| Slowdown {
        earlier_runs: earlier.len(),
        same_command,
        usual_bytes: median(|of| of.cost.bytes()),
        gap: Gap { from: usual, to: run.times },
    })
}
