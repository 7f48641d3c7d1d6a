//! Profiles whose every figure is known by construction, and a folder to run the command in.

#![allow(dead_code, reason = "each test file uses a part of it")]

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, SystemTime};

use logfile::{
    CommonValues, Counter, Direction, Job, Kind, Layer, Nanos, Profile, Rank, RankProfile, Record,
    Resolution, Role, Row, Scheduler, Spent, ThreadTimes, WallTime, bin_width, size_bucket,
};

pub const MILLI: Nanos = 1_000_000;
pub const START: WallTime = WallTime(1_700_000_000_030 * MILLI);

/// Opens a file as the job starts, and makes `calls` calls of `size` bytes and a millisecond each.
pub fn access(
    name: impl Into<Vec<u8>>,
    layer: Layer,
    rank: u32,
    way: Direction,
    calls: u64,
    size: u64,
) -> Record {
    use Counter::*;
    let mut record = Record::new(name, Kind::FILE, layer, Rank(rank));
    record.counters = [
        (Opens, 1),
        (FirstOpen, START.0),
        (way.pick(Reads, Writes), calls),
        (way.pick(IndependentReads, IndependentWrites), calls * u64::from(layer == Layer::MPIIO)),
        (way.pick(BytesRead, BytesWritten), calls * size),
        (way.pick(ReadExtent, WriteExtent), calls * size),
        (way.pick(ReadTime, WriteTime), calls * MILLI),
        (way.pick(LastRead, LastWrite), START.0 + calls * MILLI),
        (Counter::histogram(way)[size_bucket(size)], calls),
    ]
    .into_iter()
    .collect();
    record.sizes = CommonValues::new([(size, calls)], false);
    record
}

/// Step 0 of the Slurm job 4711, with MPI, on two hosts.
pub fn job(ranks: u32, run_time: Nanos, mut records: Vec<Record>) -> Profile {
    let end = WallTime(START.0 + run_time);
    let mut job = Job { ranks, start: START, end, ..Job::default() };
    let (name, job_id) = ("slurm".into(), "4711".into());
    job.identity.scheduler = Some(Scheduler { name, job_id, step: Some(0), ..Default::default() });
    (job.identity.user, job.identity.uid) = ("ada".into(), 1000);
    job.command.arguments = vec![b"./app".into(), b"two words".into()];
    let rank = |rank| RankProfile {
        rank: Rank(rank),
        hosts: [format!("node{}", rank % 2)].into(),
        start: START,
        end,
        totals: [(Layer::PROCESS, [(Counter::Processes, 1)].into_iter().collect())].into(),
        ..RankProfile::default()
    };
    let mut ranks: Vec<_> = (0..ranks).map(rank).collect();
    for record in records.iter().filter(|record| record.kind != Kind::EXCLUDED) {
        let rank = &mut ranks[record.rank().unwrap_or_default().0 as usize];
        rank.totals.entry(record.layer).or_default().merge(&record.counters);
        for way in Direction::BOTH {
            let bytes = record.counters[way.pick(Counter::BytesRead, Counter::BytesWritten)];
            let series = rank.timeline.0.entry((record.layer, way.into())).or_default();
            series.add(0, START.0 / bin_width(0), bytes, Resolution::Rank);
        }
    }
    records.sort_by(Record::order);
    let (ranks, records) = (ranks.into_iter().collect(), records.into_iter().collect());
    let mut profile = Profile { job, ranks, records, ..Profile::default() };
    profile.settle();
    profile
}

/// A job with a rank for each of `waits`, which is sampled for `seconds`. For that many of them its
/// lead thread waits for a worker that spends its time on `doing`, and for the rest it computes.
pub fn training(seconds: u64, waits: &[u64], doing: Spent) -> Profile {
    let at = |seconds: u64| WallTime(START.0 + seconds * 1000 * MILLI);
    let threads = waits.iter().zip(0..).map(|(&wait, rank)| {
        let mut times = ThreadTimes { rank: Rank(rank), ..ThreadTimes::default() };
        for (role, spent, from, until) in [
            (Role::LEAD, Spent::SAMPLED, 0, seconds),
            (Role::LEAD, Spent::WAITING, 0, wait),
            (Role::LEAD, Spent::RUNNING, wait, seconds),
            (Role::WORKERS, Spent::SAMPLED, 0, wait),
            (Role::WORKERS, doing, 0, wait),
        ] {
            let (from, until) = (at(from), at(until));
            times.of(role, spent).spread(from, until, until.since(from), Resolution::Rank);
        }
        times
    });
    Profile {
        threads: threads.collect(),
        ..job(waits.len() as u32, seconds * 1000 * MILLI, vec![])
    }
}

/// A record with these counters alone.
pub fn bare(name: &str, kind: Kind, counters: &[(Counter, u64)]) -> Record {
    let counters = counters.iter().copied().collect();
    Record { counters, ..Record::new(name, kind, Layer::POSIX, Rank(0)) }
}

/// Four ranks for two seconds. Rank `r` writes `r + 1` MiB to a shared file through MPI-IO and
/// POSIX, rank 1 reads a file of its own, and rank 0 prints a log and touches three other names.
pub fn mixed() -> Profile {
    let shared = |layer, rank| {
        access("/data/shared", layer, rank, Direction::Write, u64::from(rank) + 1, 1 << 20)
    };
    let mut records: Vec<_> =
        (0..4).flat_map(|rank| [shared(Layer::POSIX, rank), shared(Layer::MPIIO, rank)]).collect();
    let mut input = access(*b"/data/in\xff\n\x1b", Layer::POSIX, 1, Direction::Read, 20, 4096);
    input.strides = CommonValues::new([(512, 2), (64, 17)], false);
    input.renamed_from = b"/tmp/test/macsio-log.log".into();
    records.extend([
        input,
        access("/data/log", Layer::STDIO, 0, Direction::Write, 3, 10),
        bare("/data", Kind::DIRECTORY, &[(Counter::Mkdirs, 1)]),
        bare("/data/absent", Kind::MISSING, &[(Counter::FailedLookups, 2)]),
        bare("", Kind::EXCLUDED, &[(Counter::Reads, 5), (Counter::BytesRead, 700)]),
    ]);
    job(4, 2000 * MILLI, records)
}

/// Sets counters of rank 0's processes.
pub fn set_process_counters(profile: &mut Profile, counters: &[(Counter, u64)]) {
    let mut ranks: Vec<_> = profile.ranks.iter().collect();
    let totals = ranks[0].totals.entry(Layer::PROCESS).or_default();
    counters.iter().for_each(|&(counter, value)| totals[counter] = value);
    profile.ranks = ranks.into_iter().collect();
}

/// A working folder, with the log folder `logs` inside.
pub struct Desk(tempfile::TempDir);

impl Desk {
    pub fn new() -> Desk {
        let desk = Desk(tempfile::tempdir().unwrap());
        fs::create_dir(desk.path("logs")).unwrap();
        desk
    }

    /// A desk with the profile in `logs/job.iolens`.
    pub fn with(profile: &Profile) -> Desk {
        let desk = Desk::new();
        desk.put("logs/job.iolens", &profile.to_bytes(), 0);
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, dated `written` seconds after the epoch.
    pub fn put(&self, name: &str, bytes: &[u8], written: u64) {
        fs::write(self.path(name), bytes).unwrap();
        let date = SystemTime::UNIX_EPOCH + Duration::from_secs(written);
        File::open(self.path(name)).unwrap().set_modified(date).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_iolens"));
        command.args(arguments).current_dir(self.0.path());
        command.env("IOLENS_LOG_DIR", self.path("logs")).env("TZ", "UTC0");
        command
    }

    /// The stdout and stderr of a command that must end with `status`.
    pub fn run(&self, arguments: &[&str], status: i32) -> (String, String) {
        let Output { status: ended, stdout, stderr } = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(ended.code(), Some(status), "{arguments:?}: {stderr}");
        (stdout, stderr)
    }

    /// What `iolens summary --json` prints with these further arguments.
    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.run(&[&["summary", "--json"], arguments].concat(), 0).0).unwrap()
    }
}
