//! How long a GPU was idle, and how much of that its rank's I/O can account for. The reasoning is
//! in `docs/findings.md`.

use std::collections::BTreeMap;

use logfile::{Nanos, Readings, Series, bin_width};

use super::ranks::{intervals, narrowest_interval};
use super::time::{Account, Part, Parts, RankTime};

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
    /// The idle time by what the rank did meanwhile; nothing if the log has no account.
    pub meanwhile: Parts<Nanos>,
}

impl Idle {
    pub(super) fn of(RankTime { rank, stretches, .. }: &RankTime, utilization: &Readings) -> Idle {
        let Readings { covered, integral, .. } = utilization;
        let width =
            narrowest_interval(rank).max(NARROWEST).max(covered.width()).max(integral.width());
        let width = stretches.iter().fold(width, |width, of| width.max(of.lived as Nanos));
        let io: BTreeMap<_, _> = intervals(rank, width).map(|of| (of.start, of)).collect();
        let busy = regroup(integral, width);

        let mut all = Idle::default();
        for (start, sampled) in regroup(covered, width) {
            let idle = sampled.saturating_sub(busy.get(&start).copied().unwrap_or(0));
            let [from, until] = [start, start.saturating_add(width)]
                .map(|at| stretches.partition_point(|of| of.start.0 < at));
            let account = Account::of(&stretches[from..until]);
            let (share, meanwhile) = if account.sampled > 0 {
                let lost = Part::IO.map(|part| account.lost(part)).iter().sum::<Nanos>();
                (lost.min(account.losses()) as f64 / account.total as f64, explain(idle, &account))
            } else {
                (io.get(&start).map_or(0.0, |of| of.share(rank, sampled)), Parts::default())
            };
            let owed = idle.min((share * sampled as f64).round() as u64);
            all.add(Idle { sampled, idle, owed, meanwhile });
        }
        all
    }

    pub(super) fn add(&mut self, other: Idle) {
        self.sampled = self.sampled.saturating_add(other.sampled);
        self.idle = self.idle.saturating_add(other.idle);
        self.owed = self.owed.saturating_add(other.owed);
        self.meanwhile =
            Parts::of(|part| self.meanwhile[part].saturating_add(other.meanwhile[part]));
    }

    /// Whether I/O is the main cause of idle time, and costs a fifth of all time.
    pub fn is_starved(self) -> bool {
        self.owed > 0 && self.owed >= self.idle / 2 && self.owed >= self.sampled / 5
    }
}

/// What a rank did while its GPU was `idle`. A GPU may work on while its rank computes, so the rank's
/// losses come first.
fn explain(idle: Nanos, account: &Account) -> Parts<Nanos> {
    let only = |is_loss| {
        let is_picked = |part| Part::LOSSES.contains(&part) == is_loss;
        Parts::of(|part| if is_picked(part) { account.parts[part] as f64 } else { 0.0 })
    };
    let lost = account.losses().min(idle);
    let mut parts = only(true).scaled_to(lost as f64);
    parts.add(&only(false).scaled_to((idle - lost) as f64), 1.0);
    parts.rounded_to(idle)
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
