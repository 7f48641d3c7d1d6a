//! The simulated jobs: what a rank of each would hand to the reduction.
//!
//! Times are drawn to the nanosecond, and every rank does I/O in every bin, so that nothing
//! compresses better than in a real job.

use logfile::{
    Command, CommonValues, Counter, Counters, Direction, Identity, Job, Kind, Layer, Metric, Mount,
    NANOS_PER_SECOND as SECOND, Nanos, Profile, Rank, RankProfile, Record, Resolution,
    TableBuilder, Timeline, WallTime, bin_width, size_bucket,
};

pub const RANKS_PER_NODE: u32 = 128;
pub const START: u64 = 1_800_000_003 * SECOND;
pub const STALL: Nanos = 60 * SECOND;
/// The rank that has a stall of its own.
pub const STRAGGLER: u32 = 17;
pub const EPOCHS: u64 = 90;
const HOUR: Nanos = 3600 * SECOND;
const HOURS_OF_A_WEEK: u64 = 168;
const MIB: u64 = 1 << 20;

/// What the ranks do. Each also reads one input file, and prints to a file of all.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    /// For an hour, all write one file through MPI-IO.
    SharedFile,
    /// For an hour, each writes so many files of its own.
    FilePerRank(u64),
    /// For a day, they read so many files once an epoch, dealt out anew each time.
    Reshuffle(u64),
    /// For a week, each reads shards, and writes a checkpoint an hour.
    Week,
}

/// A job.
#[derive(Clone, Copy)]
pub struct Simulated {
    pub pattern: Pattern,
    pub ranks: u32,
}

/// SplitMix64.
struct Noise(u64);

impl Noise {
    /// A number within half of `mean` from it.
    fn about(&mut self, mean: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mean / 2 + ((u128::from(mixed ^ mixed >> 31) * u128::from(mean)) >> 64) as u64
    }
}

/// One use of a file, from its open to its close.
#[derive(Clone, Copy)]
struct Visit {
    way: Direction,
    at: u64,
    calls: u64,
    size: u64,
}

/// A rank's records, which must come in order, and their totals.
struct LaunchLinks {
    own: RankProfile,
    records: TableBuilder<Record>,
    noise: Noise,
    /// The stalls that the next file of samples takes the blame for.
    stalls: u64,
}

impl LaunchLinks {
    fn counters(&mut self, Visit { way, at, calls, size }: Visit) -> Counters {
        use Counter::*;
        let [open, call] = [300_000, 200_000 + size].map(|mean| self.noise.about(mean));
        let (time, close) = (calls * call + self.noise.about(call), self.noise.about(40_000));
        let (at, bytes) = (START + at + self.noise.about(SECOND), calls * size);
        let done = at + open + time;
        Counters::from_iter([
            (Opens, 1),
            (Stats, 1),
            (way.pick(Reads, Writes), calls),
            (way.pick(BytesRead, BytesWritten), bytes),
            (way.pick(ReadExtent, WriteExtent), bytes),
            (way.pick(ReadTime, WriteTime), time),
            (MetaTime, open + close),
            (FirstOpen, at),
            (LastOpen, at + open),
            (way.pick(FirstRead, FirstWrite), at + open + self.noise.about(3000)),
            (way.pick(LastRead, LastWrite), done),
            (FirstClose, done + self.noise.about(2000)),
            (LastClose, done + close),
            (way.pick(SlowestReadTime, SlowestWriteTime), call),
            (way.pick(SlowestReadSize, SlowestWriteSize), size),
            (Counter::histogram(way)[size_bucket(size)], calls),
            (way.pick(SequentialReads, SequentialWrites), calls),
            (way.pick(ConsecutiveReads, ConsecutiveWrites), calls - 1),
            (MemoryAlignment, 8),
            (FileAlignment, MIB),
        ])
    }

    fn enter(&mut self, name: &str, layer: Layer, visits: impl IntoIterator<Item = Visit>) {
        let mut record = Record::new(name, Kind::FILE, layer, self.own.rank);
        for (nth, visit) in visits.into_iter().enumerate() {
            match (nth, self.counters(visit)) {
                (0, counters) => record.counters = counters,
                (_, counters) => record.counters.merge(&counters),
            }
            record.sizes.merge(&CommonValues::new([(visit.size, visit.calls)], false));
        }
        if self.stalls > 0 && record.counters[Counter::Reads] > 0 {
            record.counters.add(Counter::ReadTime, STALL * std::mem::take(&mut self.stalls));
            record.counters[Counter::SlowestReadTime] = STALL;
        }
        self.own.totals.entry(layer).or_default().merge(&record.counters);
        self.records.push(&record);
    }
}

impl Simulated {
    pub fn run_time(self) -> Nanos {
        match self.pattern {
            Pattern::SharedFile | Pattern::FilePerRank(_) => HOUR,
            Pattern::Reshuffle(_) => 24 * HOUR,
            Pattern::Week => HOURS_OF_A_WEEK * HOUR,
        }
    }

    /// When the whole job stalls, and when the straggler does, in the jobs that have stalls.
    pub fn stalls(self) -> Option<[u64; 2]> {
        (self.run_time() > HOUR).then(|| [2, 5].map(|sevenths| self.run_time() / 7 * sevenths))
    }

    fn stalls_of(self, rank: u32) -> Vec<u64> {
        self.stalls().into_iter().flatten().take(1 + usize::from(rank == STRAGGLER)).collect()
    }

    pub fn profile(self, rank: u32) -> Profile {
        let mut noise = Noise(u64::from(rank) << 40);
        let start = WallTime(START - noise.about(SECOND));
        let end = WallTime(START + self.run_time() + noise.about(SECOND));
        let hosts = [format!("nid{:06}", rank / RANKS_PER_NODE)].into();
        let own = RankProfile { rank: Rank(rank), hosts, start, end, ..RankProfile::default() };
        let stalls = self.stalls_of(rank).len() as u64;
        let mut launch_links = LaunchLinks { own, records: TableBuilder::default(), noise, stalls };
        self.use_files(rank, &mut launch_links);
        let small = |way, calls, size| [Visit { way, at: 0, calls, size }];
        launch_links.enter("/scratch/run/input", Layer::POSIX, small(Direction::Read, 4, 8192));
        launch_links.enter("/scratch/run/stdout", Layer::STDIO, small(Direction::Write, 100, 80));

        let LaunchLinks { mut own, records, mut noise, .. } = launch_links;
        let timeline = self.timeline(&own, &mut noise);
        own.timeline.merge(&timeline, Resolution::Rank);
        let seen = |counter| own.totals[&Layer::POSIX][counter] + (noise.0 & 0xffff);
        let process = [
            (Counter::Processes, 1),
            (Counter::KernelBytesRead, seen(Counter::BytesRead)),
            (Counter::KernelBytesWritten, seen(Counter::BytesWritten)),
        ];
        own.totals.insert(Layer::PROCESS, process.into_iter().collect());

        let arguments = ["/home/ada/bin/simulate", "--input", "/scratch/run/input", "--steps=9000"];
        let command = Command {
            without_mpi: false,
            rank: Rank(rank),
            start,
            pid: noise.about(1 << 20) as u32,
            arguments: arguments.map(Vec::from).into(),
        };
        let mount = |(path, kind): (&str, &str)| Mount { path: path.into(), fs_type: kind.into() };
        let mounts = [("/", "xfs"), ("/home", "nfs"), ("/scratch", "lustre"), ("/tmp", "tmpfs")];
        let identity = Identity { key: 1, user: "ada".into(), ..Identity::default() };
        let mounts = mounts.map(mount).into();
        let job =
            Job { identity, command, ranks: self.ranks, start, end, mounts, ..Job::default() };
        let (ranks, records) = ([own].into_iter().collect(), records.finish());
        Profile { job, timeline, ranks, records, ..Profile::default() }
    }

    fn use_files(self, rank: u32, launch_links: &mut LaunchLinks) {
        let (nth, ranks) = (u64::from(rank), u64::from(self.ranks));
        let write = |at, calls| [Visit { way: Direction::Write, at, calls, size: MIB }];
        match self.pattern {
            Pattern::SharedFile => {
                for layer in [Layer::POSIX, Layer::MPIIO] {
                    launch_links.enter("/scratch/out/all", layer, write(0, 3600));
                }
            }
            Pattern::FilePerRank(files) => (0..files).for_each(|step| {
                let visit = write(step * HOUR / files, 3600 / files);
                launch_links.enter(&format!("/scratch/out/{step:04}/{rank}"), Layer::POSIX, visit);
            }),
            Pattern::Reshuffle(files) => {
                let dealt = (0..EPOCHS).flat_map(|epoch| {
                    let (step, offset) = permutation(files, epoch);
                    let slots = (nth..files).step_by(ranks as usize);
                    slots.map(move |slot| ((slot * step + offset) % files, epoch * files + slot))
                });
                let mut dealt: Vec<_> = dealt.collect();
                dealt.sort_unstable();
                let pace = self.run_time() / (EPOCHS * files);
                for reads in dealt.chunk_by(|a, b| a.0 == b.0) {
                    let (file, way) = (reads[0].0, Direction::Read);
                    let size = Noise(file).about(110_000);
                    let name = format!("/scratch/data/n{:05}/image_{file:08}.jpeg", file / 1000);
                    let visit = |read: &(_, u64)| Visit { way, at: read.1 * pace, calls: 1, size };
                    launch_links.enter(&name, Layer::POSIX, reads.iter().map(visit));
                }
            }
            Pattern::Week => {
                for shard in 0..64 {
                    let name = format!("/scratch/data/{shard:02}/{:05}.tar", (nth + shard) % ranks);
                    let (way, at) = (Direction::Read, self.run_time() / 64 * shard);
                    launch_links.enter(
                        &name,
                        Layer::POSIX,
                        [Visit { way, at, calls: 99_999, size: MIB }],
                    );
                }
                for hour in 0..HOURS_OF_A_WEEK {
                    let name = format!("/scratch/out/{hour:03}/{rank}.pt");
                    launch_links.enter(&name, Layer::POSIX, write(hour * HOUR, 1000));
                }
            }
        }
    }

    /// The rank's totals dealt out over the run, in the bins that the recorder would have.
    fn timeline(self, own: &RankProfile, noise: &mut Noise) -> Timeline {
        let span = self.run_time();
        let fits = |&level: &u8| span / bin_width(level) + 1 < Resolution::Job.capacity(level);
        let level = (0..).find(fits).unwrap_or(0);
        let (width, stalls) = (bin_width(level), self.stalls_of(own.rank.0));
        let stalled = |bin: u64| {
            let overlap = |&at: &u64| {
                ((bin + 1) * width)
                    .min(START + at + STALL)
                    .saturating_sub((bin * width).max(START + at))
            };
            stalls.iter().map(overlap).sum::<u64>()
        };
        let bins = START / width..(START + span) / width;
        let mut timeline = Timeline::default();
        let mut deal = |channel, total: u64| {
            let weigh = |bin| (noise.about(1000) * (width - stalled(bin))) as f64;
            let weights: Vec<f64> = bins.clone().filter(|_| total > 0).map(weigh).collect();
            let (scale, mut left) = (total as f64 / weights.iter().sum::<f64>(), total);
            for (bin, weight) in bins.clone().zip(weights) {
                let amount =
                    if bin + 1 < bins.end { left.min((weight * scale) as u64) } else { left };
                timeline.0.entry(channel).or_default().add(level, bin, amount, Resolution::Job);
                left -= amount;
            }
        };
        let in_stalls = STALL * stalls.len() as u64;
        for (&layer, totals) in own.totals.iter().filter(|(layer, _)| **layer != Layer::STDIO) {
            deal((layer, Metric::BYTES_READ), totals[Counter::BytesRead]);
            deal((layer, Metric::BYTES_WRITTEN), totals[Counter::BytesWritten]);
            deal((layer, Metric::BUSY), totals.io_time() - in_stalls);
            deal((layer, Metric::WRITERS_BUSY), totals[Counter::WriteTime]);
        }
        let loading = own.totals[&Layer::POSIX][Counter::ReadTime];
        deal((Layer::PROCESS, Metric::WORKER_TIME), span.min(100 * loading));
        for (bin, metric) in bins.flat_map(|bin| [(bin, Metric::BUSY), (bin, Metric::STALLED)]) {
            if stalled(bin) > 0 {
                let series = timeline.0.entry((Layer::POSIX, metric)).or_default();
                series.add(level, bin, stalled(bin), Resolution::Job);
            }
        }
        timeline
    }
}

/// The step and the offset of an epoch's order of `files` files.
fn permutation(files: u64, epoch: u64) -> (u64, u64) {
    fn gcd(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    let mut noise = Noise(!epoch);
    let step = (noise.about(files)..).find(|&step| gcd(step, files) == 1).unwrap_or(1);
    (step, noise.about(files))
}
