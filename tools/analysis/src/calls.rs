//! Calls as a reader takes them: how many were opens, in what order they came, and how long each
//! kind took. The log keeps the first two by Darshan's conventions.

use logfile::{CallKind, Calls, Counter, Counters, Direction, Kind, Load, Nanos, Record};
use text::percent;

/// A counter as every view shows it.
pub fn shown(counters: &Counters, counter: Counter) -> u64 {
    if counter == Counter::Opens { counters.opens() } else { counters[counter] }
}

/// One kind of call on one file system, over the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Latency {
    /// How many calls reached the kernel.
    pub count: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Their time, summed over ranks and threads.
    pub time: Nanos,
    /// The median time of one, to within a factor of two.
    pub median: Nanos,
    /// The 99th percentile, likewise.
    pub p99: Nanos,
}

impl Latency {
    /// That of some calls, if there are any.
    pub fn of(calls: &Calls) -> Option<Latency> {
        let [median, p99] = [0.5, 0.99].map(|share| calls.latencies.quantile(share));
        let Calls { bytes, time, .. } = *calls;
        // No call took longer than all together.
        let [median, p99] = [median?, p99?].map(|latency| latency.min(time));
        Some(Latency { count: calls.count(), bytes, time, median, p99 })
    }

    /// That of each kind of call that a job made on a file system.
    pub fn by_kind(load: &Load) -> impl Iterator<Item = (CallKind, Latency)> {
        load.0.iter().filter_map(|(&kind, series)| Some((kind, Latency::of(&series.total())?)))
    }
}

/// The order of the reads, or of the writes, in a layer that follows offsets. The first call after
/// an open follows nothing, so it is neither in order nor out of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    /// The calls that followed another.
    pub following: u64,
    /// Those of them that started past its end, or at it.
    pub forward: u64,
    /// Those that started at it.
    pub consecutive: u64,
    /// Whether some file's bytes were not just those up to its highest offset.
    has_gaps_or_repeats: bool,
}

impl Order {
    /// Fewer calls have no order to speak of.
    const LEAST: u64 = 10;

    /// Adds all ranks' calls on one file.
    pub(crate) fn add(&mut self, file: &Record, way: Direction) {
        use Counter::*;
        let [calls, forward, consecutive, bytes, extent] = way
            .pick(
                [Reads, SequentialReads, ConsecutiveReads, BytesRead, ReadExtent],
                [Writes, SequentialWrites, ConsecutiveWrites, BytesWritten, WriteExtent],
            )
            .map(|counter| file.counters[counter]);
        if calls == 0 {
            return;
        }
        let consecutive = consecutive.min(calls);
        // An inherited descriptor was never opened.
        let first = file.counters.opens().max(1).min(calls - consecutive);
        let backward = calls.saturating_sub(forward.max(consecutive)).saturating_sub(first);
        self.following = self.following.saturating_add(calls - first);
        self.forward = self.forward.saturating_add(calls - first - backward);
        self.consecutive = self.consecutive.saturating_add(consecutive);
        self.has_gaps_or_repeats |= bytes != extent || file.kind == Kind::POOL;
    }

    /// The order in words; nothing if there were too few calls.
    pub fn words(self) -> Option<String> {
        let share = |part: u64| percent(part as f64, self.following as f64);
        (self.following >= Order::LEAST).then(|| {
            match (self.consecutive == self.following, self.has_gaps_or_repeats) {
                (true, false) => "each file once and in order".into(),
                (true, true) => "all consecutive".into(),
                _ => format!(
                    "{} forward, {} consecutive",
                    share(self.forward),
                    share(self.consecutive)
                ),
            }
        })
    }
}
