//! How long a GPU was idle, and how much of that its rank's I/O can account for. The reasoning is
//! in `docs/commands.md`.

use std::collections::BTreeMap;

use logfile::{Layer, Metric, Nanos, RankProfile, Readings, Series, bin_width};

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
    pub fn of(rank: &RankProfile, utilization: &Readings) -> Idle {
        let Readings { covered, integral, .. } = utilization;
        let metrics = [Metric::BUSY, Metric::WRITERS_BUSY, Metric::WORKER_TIME];
        let series = rank.timeline.0.iter().filter(|((_, metric), _)| metrics.contains(metric));
        let widths = series.clone().map(|(_, series)| series).chain([covered, integral]);
        let width = widths.map(Series::width).fold(NARROWEST, Nanos::max);
        let io: BTreeMap<_, _> = series.map(|(&name, of)| (name, regroup(of, width))).collect();
        let busy = regroup(integral, width);

        let mut all = Idle::default();
        for (start, sampled) in regroup(covered, width) {
            let at = |bins: &BTreeMap<u64, u64>| bins.get(&start).copied().unwrap_or(0);
            let amount = |layer, metric| io.get(&(layer, metric)).map_or(0, at) as f64;
            // Streams go to the kernel unseen by the POSIX layer. The other layers lie on top of it.
            let in_calls = |metric| {
                let lowest = amount(Layer::POSIX, metric) + amount(Layer::STDIO, metric);
                lowest.max(amount(Layer::MPIIO, metric)).max(amount(Layer::CUFILE, metric))
            };
            let end = rank.end.0.min(start.saturating_add(width));
            let lived = end.saturating_sub(rank.start.0.max(start)).max(sampled).max(1) as f64;
            let writing = in_calls(Metric::WRITERS_BUSY);
            let loading = (in_calls(Metric::BUSY) - writing).max(0.0);
            let workers = amount(Layer::PROCESS, Metric::WORKER_TIME).max(lived);
            let share = loading / workers + writing / lived;
            let idle = sampled.saturating_sub(at(&busy));
            all.add(Idle {
                sampled,
                idle,
                owed: idle.min((share * sampled as f64).round() as u64),
            });
        }
        all
    }

    pub fn add(&mut self, other: Idle) {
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
fn regroup(series: &Series, width: Nanos) -> BTreeMap<u64, u64> {
    let mut bins = BTreeMap::<u64, u64>::new();
    for (start, amount) in series.bins() {
        let bin = bins.entry(start.0 - start.0 % width).or_default();
        *bin = bin.saturating_add(amount);
    }
    bins
}
