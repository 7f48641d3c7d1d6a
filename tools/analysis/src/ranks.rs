//! What each rank spent on I/O, and how much of the wall clock that is.

use std::iter;

use logfile::{Layer, Metric, Nanos, Rank, RankProfile, Series, WallTime};

use super::Cost;
use super::time::{Account, InLibraries, Part, RankTime};

/// One rank's I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RankUse {
    /// The rank.
    pub rank: Rank,
    /// When it ended. For a killed rank, that is the last moment at which it was seen alive.
    pub end: WallTime,
    /// Its time, summed over its threads, and its bytes.
    pub cost: Cost,
    /// The wall-clock time that it would save if storage took none.
    pub waited: Nanos,
    /// The wall-clock time that it lost to file calls, with all that libraries did within them.
    pub in_calls: Nanos,
    /// The part of its time in calls that was its workers', and the part of `in_calls` that was for that.
    pub of_workers: (Nanos, Nanos),
    /// Its time in the calls of libraries such as HDF5 and MPI-IO.
    pub libraries: InLibraries,
    /// Where its time went, if the log says.
    pub time: Option<Account>,
}

impl RankUse {
    pub(super) fn of(
        RankTime { rank, stretches, in_files, split }: &RankTime,
        run_time: Nanos,
    ) -> RankUse {
        let cost = Cost::of(rank.totals.iter().map(|(&layer, totals)| (layer, totals)));
        let (mut in_calls, mut waited) = (0.0, 0.0);
        for interval in intervals(rank, narrowest_interval(rank)) {
            in_calls += interval.in_calls;
            waited += interval.waited(rank, 0);
        }
        // Without a series of time in calls, as in Darshan's logs, threads cannot be told apart.
        let overlap = if in_calls > 0.0 { waited / in_calls } else { 1.0 };
        let most = rank.end.since(rank.start).min(run_time);
        let wall = |time: Nanos| ((time as f64 * overlap).round() as Nanos).min(most);
        let libraries = split.whole;
        let beside_storage = libraries.computing.saturating_add(libraries.peers);
        let estimate = RankUse {
            rank: rank.rank,
            end: rank.end,
            cost,
            waited: wall(cost.time().saturating_sub(beside_storage)),
            in_calls: wall(cost.time()),
            libraries,
            ..Self::default()
        };
        if stretches.is_empty() {
            return estimate;
        }
        let account = Account::of(stretches);
        let of_workers = Cost::of_workers(rank.totals.iter().map(|(&layer, of)| (layer, of)));
        // The account's bins are rounded, so it only tells whether several programs shared the time.
        let shared = account.in_calls as f64 / (*in_files).max(1) as f64;
        let is_shared = *in_files > 0 && shared < 0.995;
        // Where few samples say what it waited for, that may have been its workers' calls.
        let unobserved =
            if account.sampled < account.total / 4 * 3 { account.unobserved } else { 0 };
        // The lead thread's own loss and that through workers, with `less` of the time left out.
        let lost = |less: Nanos, estimate: Nanos, through_workers: Nanos| {
            let less_of_workers = ((less as f64 * split.of_workers) as Nanos).min(less);
            let own = cost.time().saturating_sub(of_workers);
            let own = own.saturating_sub(less - less_of_workers) as f64;
            let own = (if is_shared { own * shared } else { own } as Nanos).min(most);
            let for_workers = through_workers + estimate.saturating_sub(own).min(unobserved);
            (own, for_workers.min(of_workers.saturating_sub(less_of_workers)).min(most - own))
        };
        let all = lost(0, estimate.in_calls, account.lost_through_calls);
        let storage =
            lost(beside_storage, estimate.waited, account.lost_through_workers(Part::Files));
        RankUse {
            waited: (storage.0 + storage.1).min(all.0 + all.1),
            in_calls: all.0 + all.1,
            of_workers: (of_workers, all.1),
            time: Some(account),
            ..estimate
        }
    }

    /// The part of the wall-clock time in its libraries' calls that went on computing, and the part
    /// that went on other ranks.
    pub fn beside_storage(&self) -> [Nanos; 2] {
        let (InLibraries { computing, peers, .. }, all) =
            (self.libraries, self.in_calls - self.waited);
        let share = computing as f64 / computing.saturating_add(peers).max(1) as f64;
        let computing = ((all as f64 * share) as Nanos).min(all);
        [computing, all - computing]
    }

    /// The wall-clock time that it waited for storage, or for other ranks within calls on files.
    pub fn held(&self) -> Nanos {
        self.waited + self.beside_storage()[1]
    }
}

/// The ranks that waited the least, the median and the most, of all that were heard from.
#[derive(Clone, Copy, Debug)]
pub struct Balance {
    /// Of equals, the lowest.
    pub fastest: RankUse,
    /// Of two in the middle, the faster.
    pub median: RankUse,
    /// Of equals, the lowest.
    pub slowest: RankUse,
}

impl Balance {
    /// By some measure of their `time`.
    pub(super) fn of(ranks: &[RankUse], time: fn(&RankUse) -> Nanos) -> Option<Balance> {
        let fastest = *ranks.iter().min_by_key(|rank| time(rank))?;
        let slowest = *ranks.iter().rev().max_by_key(|rank| time(rank))?;
        let mut order: Vec<_> = ranks.iter().collect();
        let middle = (ranks.len() - 1) / 2;
        let median = **order.select_nth_unstable_by_key(middle, |of| (time(of), of.rank)).1;
        Some(Balance { fastest, median, slowest })
    }
}

/// A stretch of a rank's life, with its threads' times added up.
pub(super) struct Interval {
    pub start: u64,
    width: Nanos,
    in_calls: f64,
    writing: f64,
    workers: f64,
}

impl Interval {
    /// The share of it that the rank would save if its I/O took no time (`docs/findings.md`). The
    /// rank is known to have lived for `at_least` of it.
    pub fn share(&self, rank: &RankProfile, at_least: Nanos) -> f64 {
        let lived = self.lived(rank, at_least);
        let loading = (self.in_calls - self.writing).max(0.0);
        (loading / self.workers.max(lived) + self.writing / lived).min(1.0)
    }

    fn waited(&self, rank: &RankProfile, at_least: Nanos) -> f64 {
        self.share(rank, at_least) * self.lived(rank, at_least)
    }

    fn lived(&self, rank: &RankProfile, at_least: Nanos) -> f64 {
        let end = rank.end.0.min(self.start.saturating_add(self.width));
        end.saturating_sub(rank.start.0.max(self.start)).max(at_least).max(1) as f64
    }
}

fn time_series(rank: &RankProfile) -> impl Iterator<Item = (Layer, Metric, &Series)> {
    let metrics = [Metric::BUSY, Metric::WRITERS_BUSY, Metric::WORKER_TIME];
    (rank.timeline.0.iter().map(|(&(layer, metric), series)| (layer, metric, series)))
        .filter(|(layer, ..)| layer.is_of_file_calls() || *layer == Layer::PROCESS)
        .filter(move |(_, metric, _)| metrics.contains(metric))
}

/// The width of the widest bins among the rank's series of time.
pub(super) fn narrowest_interval(rank: &RankProfile) -> Nanos {
    time_series(rank).map(|(.., series)| series.width()).max().unwrap_or(1)
}

/// The intervals of `width` that the rank's series reach into, in order.
pub(super) fn intervals(rank: &RankProfile, width: Nanos) -> impl Iterator<Item = Interval> {
    let mut cursors: Vec<_> = time_series(rank)
        // The workers' time is of no layer of files, and has a single series.
        .map(|(layer, metric, of)| {
            let base = if layer.is_of_files() { layer.base().place() } else { 0 };
            (base, metric, of.bins().peekable())
        })
        .collect();
    iter::from_fn(move || {
        let first = cursors.iter_mut().filter_map(|(.., bins)| Some(bins.peek()?.0.0)).min()?;
        let start = first - first % width;
        // For each metric, and each base, the most of the layers that lie on it.
        let [mut in_calls, mut writing, mut workers] = [[0.0_f64; Layer::WITH_RECORDS.len()]; 3];
        for (base, metric, bins) in &mut cursors {
            let within = iter::from_fn(|| bins.next_if(|(at, _)| at.0 - start < width));
            let amount: f64 = within.map(|(_, amount)| amount as f64).sum();
            let most = match *metric {
                Metric::BUSY => &mut in_calls,
                Metric::WRITERS_BUSY => &mut writing,
                _ => &mut workers,
            };
            most[*base] = most[*base].max(amount);
        }
        let [in_calls, writing, workers] = [in_calls, writing, workers].map(|of| of.iter().sum());
        Some(Interval { start, width, in_calls, writing, workers })
    })
}
