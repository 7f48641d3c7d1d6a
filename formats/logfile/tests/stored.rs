//! A log of each format version, as its release wrote it. These files never change.

use logfile::*;

/// How many counters there were when version 1 was written.
const COUNTERS_OF_VERSION_1: usize = 121;
const START: WallTime = WallTime(1_800_000_000 * NANOS_PER_SECOND);

/// A value for each counter that follows from its name, so that a change of order shows.
fn counters() -> Counters {
    let value =
        |name: &str| name.bytes().fold(1, |sum, byte| (sum * 31 + u64::from(byte)) % 99_991);
    let known = Counter::ALL[..COUNTERS_OF_VERSION_1].iter();
    known.map(|&counter| (counter, value(counter.name()))).collect()
}

/// Two ranks, with something in every section.
fn version_1() -> Profile {
    let mut series = Series::default();
    series.add(0, START.0 / bin_width(0), 4096, Resolution::Rank);
    let timeline = Timeline([((Layer::POSIX, Metric::BYTES_READ), series.clone())].into());
    let scheduler = Scheduler {
        name: "slurm".into(),
        cluster: "c".into(),
        job_id: "42".into(),
        restart: 1,
        step: Some(3),
    };
    let job = Job {
        identity: Identity {
            key: 7,
            scheduler: Some(scheduler),
            user: "user".into(),
            uid: 1000,
            run: 9,
        },
        command: Command {
            start: START,
            pid: 11,
            arguments: vec![b"app".to_vec(), vec![0xff]],
            ..Command::default()
        },
        ranks: 2,
        start: START,
        end: WallTime(START.0 + NANOS_PER_SECOND),
        mounts: [Mount { path: b"/data".to_vec(), fs_type: "lustre".into() }].into(),
        ..Job::default()
    };
    let rank = |rank| RankProfile {
        rank: Rank(rank),
        hosts: ["node".into()].into(),
        start: job.start,
        end: job.end,
        totals: [(Layer::POSIX, counters())].into(),
        timeline: timeline.clone(),
    };
    let record = |name: &str, rank| Record {
        counters: counters(),
        sizes: CommonValues::new([(4096, 2), (1, 1)], false),
        strides: CommonValues::new([(8, 3)], true),
        renamed_from: b"/data/old".to_vec(),
        ..Record::new(name, Kind::FILE, Layer::POSIX, Rank(rank))
    };
    let copies = DeviceRecord {
        rank: Rank(1),
        layer: Layer::CUDA,
        device: Some(0),
        activity: Activity::HOST_TO_DEVICE,
        identity: "GPU-0".into(),
        figures: Figures(std::array::from_fn(|at| if at < 24 { at as u64 + 1 } else { 0 })),
        bytes: series,
    };
    let mut readings = Readings::default();
    readings.add(job.start, job.end, 500);
    let gpu = GpuSamples {
        host: "node".into(),
        index: 0,
        uuid: "GPU-0".into(),
        users: [Rank(1)].into(),
        holders: [Rank(0)].into(),
        gauges: [(Gauge::UTILIZATION, readings)].into(),
    };
    let (pid, file) = (12, b"/data/own".to_vec());
    let mut profile = Profile {
        parts: [Part { id: 5, host: "node".into(), followed_by: Some(6) }].into(),
        losses: Losses {
            killed: vec![KilledProcess {
                rank: Rank(1),
                host: "node".into(),
                pid,
                program: b"app".to_vec(),
            }],
            unfinished: vec![UnfinishedCall {
                start: START,
                rank: Rank(1),
                pid,
                layer: Layer::POSIX,
                operation: Operation::SYNC,
                file,
            }],
        },
        ranks: [rank(0), rank(1)].into_iter().collect(),
        records: [record("/data/all", 0), record("/data/all", 1), record("/data/own", 1)]
            .into_iter()
            .collect(),
        devices: [copies].into_iter().collect(),
        gpus: [gpu].into_iter().collect(),
        timeline,
        job,
        ..Profile::default()
    };
    profile.settle();
    profile
}

#[test]
fn a_log_of_version_1_opens_whole() {
    assert_eq!(Profile::from_bytes(include_bytes!("logs/version-1.iolens")), Ok(version_1()));
}
