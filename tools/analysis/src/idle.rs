//! How long a GPU was idle, and how much of that its rank's I/O can account for. The reasoning is
//! in `docs/findings.md`.

use std::collections::BTreeMap;

use logfile::{Nanos, RankProfile, Readings, Series, bin_width};

use super::ranks::{intervals, narrowest_interval};

/// NVML's utilisation is a mean over as much as the last second, so narrower bins would compare
/// the GPU's past with the I/O's present.
const NARROWEST: Nanos = bin_width(4);

/// One GPU's time, as one rank sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Idle {
    /// The time that samples cover.
    pub sampled: Nanos,
    /// Of that, the time in which no kernel ran.
    pub idle: Nanos,
    /// Of that, the time that is owed to I/O.
    pub owed: Nanos,
}

impl Idle {
    pub(super) fn of(rank: &RankProfile, utilization: &Readings) -> Idle {
        let Readings { covered, integral, .. } = utilization;
        let width =
            narrowest_interval(rank).max(NARROWEST).max(covered.width()).max(integral.width());
        let io: BTreeMap<_, _> = intervals(rank, width).map(|of| (of.start, of)).collect();
        let busy = regroup(integral, width);

        let mut all = Idle::default();
        for (start, sampled) in regroup(covered, width) {
            let share = io.get(&start).map_or(0.0, |interval| interval.share(rank, sampled));
            let idle = sampled.saturating_sub(busy.get(&start).copied().unwrap_or(0));
            all.add(Idle {
                sampled,
                idle,
                owed: idle.min((share * sampled as f64).round() as u64),
            });
        }
        all
    }

    pub(super) fn add(&mut self, other: Idle) {
        self.sampled = self.sampled.saturating_add(other.sampled);
        self.idle = self.idle.saturating_add(other.idle);
        self.owed = self.owed.saturating_add(other.owed);
    }

    /// Whether I/O is the main cause of idle time, and costs a fifth of all time.
    pub fn is_starved(self) -> bool {
        self.owed > 0 && self.owed >= self.idle / 2 && self.owed >= self.sampled / 5
    }
}

/// A series's amounts in wider bins, by their start.
pub fn regroup(series: &Series, width: Nanos) -> BTreeMap<u64, u64> {
    let mut bins = BTreeMap::<u64, u64>::new();
    for (start, amount) in series.bins() {
        let bin = bins.entry(start.0 - start.0 % width).or_default();
        *bin = bin.saturating_add(amount);
    }
    bins
}
