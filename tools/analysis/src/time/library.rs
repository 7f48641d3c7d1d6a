//! The time in calls of HDF5, PnetCDF and MPI-IO that was not spent on storage. What a layer took
//! beyond the layer beneath it, it spent computing or waiting for other ranks.

use logfile::{
    Counter, Counters, Direction, Layer, Metric, Nanos, Profile, RankProfile, Role, Spent,
    ThreadTimes,
};

use super::grid::{Grid, Row};
use super::part::{Part, Parts};

/// One rank's time in the calls of such libraries, summed over its threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InLibraries {
    /// The layer that computed most, and the one that waited most for other ranks; none if the rank
    /// used no such library.
    pub layers: Option<[Layer; 2]>,
    /// The time in their calls.
    pub time: Nanos,
    /// The part of it in which they computed.
    pub computing: Nanos,
    /// The part in which they waited for other ranks, or exchanged data with them.
    pub peers: Nanos,
    /// The rank's collective MPI-IO reads, writes and opens.
    pub collective_calls: u64,
}

/// The layers that lie on MPI-IO, or on POSIX where a file is not shared.
fn of_arrays() -> impl Iterator<Item = Layer> {
    Layer::OF_FILES.iter().copied().filter(|layer| layer.beneath() == Some(Layer::MPIIO))
}

/// What the libraries of arrays took beyond the layers beneath, and then what MPI-IO did.
fn own_times(time: impl Fn(Layer) -> f64) -> [f64; 2] {
    let (mpiio, storage) = (time(Layer::MPIIO), time(Layer::POSIX).max(time(Layer::CUFILE)));
    let arrays = of_arrays().map(&time).fold(0.0, f64::max);
    [arrays - mpiio.max(storage), mpiio - storage].map(|own| own.max(0.0))
}

/// The same of a rank's totals, by some measure of their `time`.
fn own_totals(rank: &RankProfile, time: impl Fn(&Counters) -> Nanos) -> [f64; 2] {
    own_times(|layer| rank.totals.get(&layer).map_or(0.0, |of| time(of) as f64))
}

fn in_transfers(counters: &Counters) -> Nanos {
    counters[Counter::ReadTime].saturating_add(counters[Counter::WriteTime])
}

/// A layer's collective calls that move data one way.
fn collective(counters: &Counters, way: Direction) -> u64 {
    use Counter::*;
    let kinds = way.pick([CollectiveReads, SplitReads], [CollectiveWrites, SplitWrites]);
    counters[kinds[0]].saturating_add(counters[kinds[1]])
}

/// Whether the rank opened a file together with others.
fn shares_files(rank: &RankProfile) -> bool {
    rank.totals.get(&Layer::MPIIO).is_some_and(|of| of[Counter::CollectiveOpens] > 0)
}

/// What the whole job tells of its libraries.
pub struct Libraries {
    /// Whether the log shows the storage calls beneath the libraries of arrays, and beneath MPI-IO.
    is_seen_beneath: [bool; 2],
    /// Whether it has any such calls.
    has_storage: bool,
    /// The least time that a library of arrays took for itself in the reads and writes of a rank
    /// that shares files. That much is work, and what other ranks took beyond it is waiting.
    least: f64,
}

impl Libraries {
    pub fn of(profile: &Profile) -> Libraries {
        let moved = |layer| {
            let series = Direction::BOTH.map(|way| profile.timeline.get(layer, way.into()));
            series.iter().flatten().map(|of| of.total()).fold(0, u64::saturating_add)
        };
        let (mpiio, posix) = (moved(Layer::MPIIO), moved(Layer::POSIX));
        let arrays = of_arrays().map(moved).max().unwrap_or(0);
        let lacks_records = |rank: RankProfile| {
            rank.totals.get(&Layer::PROCESS).is_some_and(|of| of[Counter::PartialModules] > 0)
        };
        let is_whole =
            mpiio.max(arrays) == 0 || !profile.ranks.iter().next().is_some_and(lacks_records);
        let sharing = (arrays > 0 && mpiio > 0).then(|| profile.ranks.iter().filter(shares_files));
        let owns = sharing.into_iter().flatten().map(|rank| own_totals(&rank, in_transfers)[0]);
        Libraries {
            // A library may reach its storage by a way of its own, as with DAOS.
            is_seen_beneath: [(arrays, mpiio.max(posix)), (mpiio, posix)]
                .map(|(above, beneath)| is_whole && beneath > 0 && beneath >= above / 4),
            has_storage: is_whole && mpiio.max(posix) > 0,
            least: owns.reduce(f64::min).unwrap_or(0.0),
        }
    }

    /// How a rank's time in them is split. A Darshan log has no `times`.
    pub fn split(&self, rank: &RankProfile, times: Option<&ThreadTimes>) -> Split {
        let layers = of_arrays().chain([Layer::MPIIO]);
        let used = layers.filter_map(|layer| Some((layer, rank.totals.get(&layer)?)));
        let Some((top, totals)) = used.max_by_key(|of| of.1.io_time()) else {
            return Split::default();
        };
        let (own, time) = (own_totals(rank, Counters::io_time), totals.io_time());
        let of_workers = (totals[Counter::WorkersTime] as f64 / time.max(1) as f64).min(1.0);

        // A library that waits for a server by a way of its own is not on a core meanwhile.
        let awake = |times: &ThreadTimes| {
            let series = [Spent::USER, Spent::SYSTEM, Spent::QUEUE, Spent::RUNNING, Spent::QUEUED]
                .map(|it| times.series.get(&(Role::LEAD, it)).map_or(0.0, |of| of.total() as f64));
            series[..3].iter().sum::<f64>().max(series[3..].iter().sum())
        };
        let of_lead = (own[0] + own[1]) * (1.0 - of_workers);
        let on_core =
            times.map(|of| if of_lead > 0.0 { (awake(of) / of_lead).min(1.0) } else { 1.0 });

        let waiting = match shares_files(rank) {
            true => self.waiting_shares(rank),
            false => [0.0; 2],
        };
        let is_told = [
            self.is_seen_beneath[0] || self.has_storage && on_core.is_some(),
            self.is_seen_beneath[1],
        ];
        // Darshan does not time the locks for which MPI-IO's independent calls wait.
        let computing = [on_core.unwrap_or(1.0), on_core.unwrap_or(0.0)];
        let shares = [0, 1].map(|at| {
            let mut shares = Parts::default();
            if is_told[at] {
                shares[Part::Peers] = waiting[at];
                shares[Part::Compute] = (1.0 - waiting[at]) * computing[at];
            }
            shares
        });
        let mut split = Split { shares, of_workers, whole: InLibraries::default() };
        let parts = split.parts(own);
        let mpiio = rank.totals.get(&Layer::MPIIO);
        let calls = mpiio.into_iter().flat_map(|of| {
            Direction::BOTH
                .map(|way| collective(of, way))
                .into_iter()
                .chain([of[Counter::CollectiveOpens]])
        });
        split.whole = InLibraries {
            layers: Some([Part::Compute, Part::Peers].map(|part| {
                if own[1] * shares[1][part] > own[0] * shares[0][part] { Layer::MPIIO } else { top }
            })),
            time,
            computing: parts[Part::Compute] as Nanos,
            peers: parts[Part::Peers] as Nanos,
            collective_calls: calls.fold(0, u64::saturating_add),
        };
        split
    }

    /// The shares of their own times that went on other ranks, for a rank that shares files. Opens,
    /// views, syncs and closes are collective, whatever its reads and writes are.
    fn waiting_shares(&self, rank: &RankProfile) -> [f64; 2] {
        use Counter::*;
        let [reads, writes, syncs, meta] =
            [ReadTime, WriteTime, SyncTime, MetaTime].map(|time| own_totals(rank, |of| of[time]));
        let [in_reads, in_writes] = Direction::BOTH.map(|way| {
            rank.totals.values().any(|of| collective(of, way) > 0 || of[UsesCollective] > 0)
        });
        [(0, self.least), (1, 0.0)].map(|(at, work)| {
            let reading = if in_reads { reads[at] } else { 0.0 };
            let writing = if in_writes { writes[at] } else { syncs[at].min(writes[at]) };
            let waiting = meta[at] + (reading + writing - work).max(0.0);
            waiting / (reads[at] + writes[at] + meta[at]).max(1.0)
        })
    }
}

/// What becomes of the time that a rank's libraries took for themselves.
#[derive(Default)]
pub struct Split {
    /// The shares that go to computing and to other ranks: of the libraries of arrays, then of MPI-IO.
    shares: [Parts<f64>; 2],
    /// The share of the time in their calls that was not the lead thread's.
    pub of_workers: f64,
    /// What that comes to over the whole run.
    pub whole: InLibraries,
}

impl Split {
    fn parts(&self, own: [f64; 2]) -> Parts<f64> {
        let mut parts = Parts::default();
        self.shares.iter().zip(own).for_each(|(shares, own)| parts.add(shares, own));
        parts
    }

    /// The same for each bin, with all threads together.
    pub(super) fn over(&self, grid: &Grid, rank: &RankProfile) -> Vec<Parts<f64>> {
        if self.whole.layers.is_none() {
            return Vec::new();
        }
        let row = |&layer| grid.row(rank.timeline.get(layer, Metric::BUSY));
        let rows: Vec<Row> = Layer::WITH_RECORDS.iter().map(row).collect();
        let bins = 0..grid.lived.len();
        bins.map(|bin| self.parts(own_times(|layer| rows[layer.place()][bin]))).collect()
    }
}

/// Moves `share` of what libraries took for themselves out of the file calls among `parts`, and
/// returns how much that is.
pub(super) fn reassign(parts: &mut Parts<f64>, own: Option<&Parts<f64>>, share: f64) -> f64 {
    let Some(own) = own else { return 0.0 };
    let moved = (own.total() * share).min(parts[Part::Files]);
    parts[Part::Files] -= moved;
    parts.add(&own.scaled_to(moved), 1.0);
    moved
}
