//! Random deliveries of one job, and the seeded configuration that draws them.

#![allow(dead_code, reason = "each test file uses a part of it")]

use logfile::{
    Activity, CallKind, Calls, Command, CommonValues, Component, Counter, Counters, DeviceRecord,
    Event, Figure, Figures, Gauge, GpuSamples, Job, KilledProcess, Kind, Layer, Layout, Loads,
    Meter, Metric, Mount, NodeSamples, Part, Profile, Rank, RankProfile, Record, Resolution, Row,
    Rpcs, Selections, Series, Shape, Trace, WallTime,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

pub const WORLD: u32 = 4;
const NAMES: [&[u8]; 7] = [b"/a", b"/a/b", b"/a.b", b"/a/b/c", b"/a/\xff", b"/d/e", b"/d/f"];

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// A POSIX file on which `rank` spent `time` reading `bytes`.
pub fn file(name: &str, rank: u32, time: u64, bytes: u64) -> Record {
    let counters = [(Counter::Reads, 1), (Counter::ReadTime, time), (Counter::BytesRead, bytes)];
    let counters = counters.into_iter().collect();
    Record { counters, ..Record::new(name, Kind::FILE, Layer::POSIX, Rank(rank)) }
}

/// A profile of these records, in a job of `ranks` ranks. Records of one place are joined.
pub fn profile(ranks: u32, mut records: Vec<Record>) -> Profile {
    records.sort_by(Record::order);
    records.dedup_by(|repeat, kept| {
        let same = kept.order(repeat).is_eq();
        if same {
            kept.add_counts(repeat);
        }
        same
    });
    let job = Job { ranks, ..Job::default() };
    Profile { job, records: records.into_iter().collect(), ..Profile::default() }
}

/// Small values, so that ties are common, and now and then a large one.
fn counters() -> impl Strategy<Value = Counters> {
    let counter = prop_oneof![select(Counter::ALL), select(&Counter::ALL[..20])];
    let value = prop_oneof![3 => 0..4u64, 1 => 0..1u64 << 50];
    vec((counter, value), 0..16).prop_map(Counters::from_iter)
}

fn record(rank: u32) -> impl Strategy<Value = Record> {
    let common = || vec((0..30u64, 0..4u64), 0..4).prop_map(|all| CommonValues::new(all, false));
    let kind = select(vec![Kind::MISSING, Kind::FILE, Kind::DIRECTORY, Kind::POOL]);
    let place = (select(&NAMES[..]), kind, select(vec![Layer::POSIX, Layer::MPIIO]));
    (place, counters(), common(), common(), select(vec!["", "/x", "/y"])).prop_map(
        move |((name, kind, layer), counters, sizes, strides, from)| {
            let empty = Record::new(name, kind, layer, Rank(rank));
            Record { counters, sizes, strides, renamed_from: from.into(), ..empty }
        },
    )
}

fn series() -> impl Strategy<Value = Series> {
    vec((0..3u8, 0..3000u64, 0..9u64), 0..3).prop_map(|bins| {
        let mut series = Series::default();
        bins.into_iter().for_each(|(level, bin, n)| series.add(level, bin, n, Resolution::Rank));
        series
    })
}

fn device_record() -> impl Strategy<Value = DeviceRecord> {
    let place = (0..2u32, select(vec![Layer::CUDA, Layer::OPENCL]), select(vec![None, Some(0)]));
    let figures = proptest::array::uniform::<_, { Figure::COUNT }>(0..300u64).prop_map(Figures);
    (place, 0..2u8, select(vec!["", "0", "GPU-a"]), figures, series()).prop_map(
        |((rank, layer, device), activity, identity, figures, bytes)| {
            let (rank, activity, identity) = (Rank(rank), Activity(activity), identity.into());
            DeviceRecord { rank, layer, device, activity, identity, figures, bytes }
        },
    )
}

fn gpu_samples() -> impl Strategy<Value = GpuSamples> {
    let readings = vec((0..3u8, 0..60_000_000_000u64, 0..500_000_000u64, 0..1u64 << 36), 0..4);
    (select(vec!["a", "b"]), 0..2u32, 0..WORLD, 0..WORLD, readings).prop_map(
        |(host, index, user, holder, readings)| {
            let (users, holders) = ([Rank(user)].into(), [Rank(holder)].into());
            let mut gpu = GpuSamples { host: host.into(), index, users, holders, ..<_>::default() };
            for (gauge, from, time, value) in readings {
                let of = gpu.gauges.entry(Gauge(gauge)).or_default();
                of.add(WallTime(from), WallTime(from + time), value);
            }
            gpu
        },
    )
}

/// What the other tables may have of one file, thread and node.
fn other_rows() -> impl Strategy<Value = Profile> {
    let event = (any::<u64>(), any::<u64>(), proptest::option::of(0..u64::MAX), any::<u64>());
    let parts = (select(&NAMES[..]), vec(0..4u32, 0..3), 0..3u64, vec(event, 1..4), series());
    parts.prop_map(|(name, targets, small, events, series)| {
        let components = vec![Component { targets, stripe_size: small, ..<_>::default() }];
        let shape = Shape { bytes: small, ..Shape::default() };
        let event = |(start, duration, offset, length)| Event {
            start: WallTime(start),
            duration,
            metric: Metric::BYTES_READ,
            offset,
            length,
        };
        let (events, layer) = (events.into_iter().map(event).collect(), Layer::POSIX);
        let trace = Trace { name: name.into(), layer, rank: Rank(0), pid: 1, thread: 1, events };
        let place = logfile::CodeLine { file: name.into(), number: small as u32 };
        let (time, line) = (series.clone(), place.clone());
        let phase = logfile::Phase { count: small, time, place, ..<_>::default() };
        let sample = logfile::Sample { phase: vec![], doing: logfile::Doing(small as u8), line };
        let sampled = logfile::SampledTime { time: small, file: name.into(), ..<_>::default() };
        let phases = logfile::RankPhases {
            rank: Rank(small as u32),
            phases: [((logfile::PhaseSource::MARKED, name.into()), phase)].into(),
            lines: [(sample, sampled)].into(),
            ..<_>::default()
        };
        let meters = [((Meter(small as u8), name.into()), series.clone())].into();
        let node =
            NodeSamples { host: small.to_string(), covered: series, meters, ..<_>::default() };
        let (mount, mut loads) =
            (Mount { path: name.into(), fs_type: "nfs".into() }, Loads::default());
        for (at, amount) in node.covered.bins() {
            let calls = Calls::of(amount, amount << (10 * small), small);
            loads.add(&mount, CallKind(small as u8), WallTime(at.0 * 1000), &calls);
        }
        Profile {
            loads,
            layouts: [Layout { name: name.into(), components }].into_iter().collect(),
            selections: [Selections::new(name, vec![(shape, 2)])].into_iter().collect(),
            phases: [phases].into_iter().collect(),
            traces: [trace].into_iter().collect(),
            nodes: [node].into_iter().collect(),
            rpcs: [Rpcs { target: format!("{name:?}"), count: small, ..<_>::default() }]
                .into_iter()
                .collect(),
            ..Profile::default()
        }
    })
}

/// What one process of some rank delivers, and at times a node's helper with it.
pub fn delivery() -> impl Strategy<Value = Profile> {
    (files_of_a_process(), vec(device_record(), 0..2), vec(gpu_samples(), 0..2), other_rows())
        .prop_map(|(profile, devices, gpus, other)| Profile {
            loads: other.loads,
            layouts: other.layouts,
            selections: other.selections,
            traces: other.traces,
            nodes: other.nodes,
            rpcs: other.rpcs,
            phases: other.phases,
            devices: devices.into_iter().collect(),
            gpus: gpus.into_iter().collect(),
            ..profile
        })
}

fn files_of_a_process() -> impl Strategy<Value = Profile> {
    let bins = vec((0..3u8, 0..3000u64, 0..9u64), 0..4);
    let rest = (0..WORLD, 1..100u32, any::<bool>(), bins);
    rest.prop_flat_map(|rest| (vec(record(rest.0), 0..10), Just(rest))).prop_map(
        |(records, (rank, pid, killed, bins))| {
            let (rank, host) = (Rank(rank), format!("node{}", pid % 3));
            let (start, end) = (WallTime(pid.into()), WallTime(u64::from(pid) * 7 % 50 + 100));
            let mut own = RankProfile { rank, start, end, ..RankProfile::default() };
            own.hosts.insert(host.clone());
            for record in &records {
                own.totals.entry(record.layer).or_default().merge(&record.counters);
            }
            let mut all = profile(WORLD, records);
            for (level, bin, amount) in bins {
                let channel = (Layer::POSIX, Metric::BYTES_READ);
                own.timeline.0.entry(channel).or_default().add(
                    level,
                    bin,
                    amount,
                    Resolution::Rank,
                );
                all.timeline.0.entry(channel).or_default().add(level, bin, amount, Resolution::Job);
            }
            let arguments = vec![b"app".into()];
            all.job.command = Command { without_mpi: pid % 2 == 0, rank, start, pid, arguments };
            all.job.program = logfile::Program::with_work(u64::from(pid % 7));
            all.job.allocation.nodes = pid % 5;
            (all.job.start, all.job.end) = (start, end);
            all.job.mounts.insert(Mount { path: host.clone().into(), fs_type: "xfs".into() });
            all.parts.insert(Part { id: pid.into(), host: host.clone(), followed_by: None });
            let program = b"app".into();
            all.losses.killed.extend(killed.then_some(KilledProcess { rank, host, pid, program }));
            all.ranks = [own].into_iter().collect();
            all
        },
    )
}

/// A whole job's log.
pub fn log() -> impl Strategy<Value = Profile> {
    vec(delivery(), 1..12).prop_map(|deliveries| {
        let mut all = Profile::merge_all(deliveries).unwrap();
        all.settle();
        all
    })
}
