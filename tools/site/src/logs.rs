//! What is kept in memory of each log: its row of `jobs`, and its rows of `mounts` and `findings`.

use std::num::NonZero;

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};
use views::export::Group;
use views::period::Period;
use xxhash_rust::xxh3::xxh3_64;

use crate::names::{Name, Names, hashes};
use crate::tables::{Micros, SECOND, Tables, wall_time};

/// Reads, writes and metadata calls, with the columns of their number and their time.
pub const CLASSES: [(&str, &str, &str); 3] = [
    ("read", "reads", "read_time_s"),
    ("write", "writes", "write_time_s"),
    ("metadata", "metadata_calls", "meta_time_s"),
];
pub const METADATA: usize = 2;
/// So many calls tell a latency, and so do fewer that took so many seconds.
const LEAST_CALLS: i64 = 5;
const LEAST_TIME: f64 = 1.0;

/// What was asked of a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub metadata_calls: u64,
}

impl Load {
    pub fn column(group: &Group<'_>) -> Result<Vec<Load>> {
        let [read, written, calls] =
            ["bytes_read", "bytes_written", "metadata_calls"].map(|name| group.integers(name));
        let load = |((read, written), calls): ((i64, i64), i64)| {
            let [bytes_read, bytes_written, metadata_calls] =
                [read, written, calls].map(|it| it.max(0) as u64);
            Load { bytes_read, bytes_written, metadata_calls }
        };
        Ok(read?.into_iter().zip(written?).zip(calls?).map(load).collect())
    }

    pub fn bytes(self) -> u64 {
        self.bytes_read.saturating_add(self.bytes_written)
    }

    pub fn add(&mut self, other: Load) {
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.metadata_calls = self.metadata_calls.saturating_add(other.metadata_calls);
    }
}

/// For each class of call, seconds for each call. It is zero where too few calls were made.
pub type Latency = [f32; 3];

/// Each row's latency, and its time in all calls.
pub fn latencies(group: &Group<'_>) -> Result<Vec<(Latency, f64)>> {
    let mut rows = vec![([0.0; 3], 0.0); group.rows];
    for (class, (_, calls, time)) in CLASSES.into_iter().enumerate() {
        for ((row, calls), time) in
            rows.iter_mut().zip(group.integers(calls)?).zip(group.floats(time)?)
        {
            let time = time.max(0.0);
            row.1 += time;
            if calls >= LEAST_CALLS || (calls > 0 && time >= LEAST_TIME) {
                row.0[class] = (time / calls as f64) as f32;
            }
        }
    }
    Ok(rows)
}

/// One log.
#[derive(Clone, Debug, Default)]
pub struct Log {
    pub id: Name,
    pub job: Name,
    /// What it shares with the logs of the same job that the other profiler wrote.
    pub twin: u64,
    pub user: Name,
    pub account: Name,
    pub partition: Name,
    pub program: Name,
    pub start: Micros,
    pub end: Micros,
    pub ranks: u32,
    /// The nodes that it ran on, and the nodes and GPUs that its job held.
    pub nodes: u32,
    pub job_nodes: u32,
    pub job_gpus: u32,
    pub load: Load,
    /// In seconds.
    pub io_wait: f64,
    pub lost: f64,
    pub is_step: bool,
    pub is_darshan: bool,
    pub names_nodes: bool,
    pub is_cut_short: bool,
    pub is_blind: bool,
    /// Whether its job started in the period.
    pub counts: bool,
}

impl Log {
    /// In seconds.
    pub fn run_time(&self) -> f64 {
        (self.end - self.start) as f64 / SECOND as f64
    }
}

/// One log's use of one file system.
pub struct Use {
    pub log: u32,
    pub latency: Latency,
    pub mount: Name,
    pub load: Load,
    /// The seconds in its calls.
    pub time: f64,
}

/// One finding of one log, with its own part of that log's lost seconds.
pub struct Fault {
    pub log: u32,
    pub code: Name,
    pub lost: f64,
}

/// The logs, with those of a job side by side in the order of their starts. The other lists are in
/// the logs' order.
pub struct Logs {
    pub all: Vec<Log>,
    pub uses: Vec<Use>,
    pub faults: Vec<Fault>,
    pub places: FxHashMap<Name, u32>,
    pub names: Names,
    /// The Darshan logs of the period that are left out, because their jobs have logs of ours too.
    pub doubles: usize,
}

fn read_logs(
    group: &Group<'_>,
    names: &Names,
    ranks_per_node: Option<NonZero<u32>>,
) -> Result<Vec<Log>> {
    ensure!(group.has("job_key"), "the table jobs lacks the column job_key; export the logs again");
    let (ids, jobs) = (hashes(group, "log_id")?, hashes(group, "job_key")?);
    let job_ids = group.texts("job_id")?;
    // Darshan keeps only the number of an id such as `123.server`.
    let number =
        |at: usize| job_ids[at].as_ref().split(|&byte| byte == b'.').next().unwrap_or_default();
    let named = ["user", "account", "partition", "program"].map(|it| names.column(group, it));
    let named = named.into_iter().collect::<Result<Vec<_>>>()?;
    let numbers =
        ["uid", "ranks", "hosts", "step_nodes", "nodes", "gpus", "step_gpus", "gpus_used"];
    let numbers = numbers.iter().map(|it| group.integers(it)).collect::<Result<Vec<_>>>()?;
    let (starts, ends) = (group.integers("start_time")?, group.integers("end_time")?);
    let (waits, losses) = (group.floats("io_wait_s")?, group.floats("lost_s")?);
    let (formats, blind_spots) = (group.texts("format")?, group.texts("blind_spot")?);
    let (loads, steps, cut) =
        (Load::column(group)?, group.has_integers("step")?, group.flags("cut_short")?);
    let no_user = names.add(b"");
    let log = |at: usize| {
        let [uid, ranks, hosts, step_nodes, nodes, gpus, step_gpus, gpus_used] =
            std::array::from_fn(|it| numbers[it][at].clamp(0, u32::MAX.into()) as u32);
        let [user, account, partition, program] = std::array::from_fn(|it| named[it][at]);
        let guess = ranks_per_node.map_or(1, |each| ranks.div_ceil(each.get()).max(1));
        let own_nodes = [step_nodes, hosts].into_iter().find(|&it| it > 0).unwrap_or(guess);
        let start = starts[at].clamp(0, Micros::MAX / 4);
        let end = ends[at].clamp(start, Micros::MAX / 4);
        Log {
            id: ids[at],
            job: jobs[at],
            twin: xxh3_64(number(at)) ^ u64::from(uid),
            user: if user == no_user { names.add(uid.to_string().as_bytes()) } else { user },
            account,
            partition,
            program,
            start,
            end,
            ranks,
            nodes: own_nodes,
            job_nodes: nodes.max(own_nodes),
            job_gpus: gpus.max(step_gpus).max(gpus_used),
            load: loads[at],
            io_wait: waits[at].max(0.0),
            lost: losses[at].max(0.0).min((end - start) as f64 / SECOND as f64),
            is_step: steps[at],
            is_darshan: formats[at].as_ref() == b"darshan",
            names_nodes: step_nodes > 0 || hosts > 0 || nodes > 0,
            is_cut_short: cut[at],
            is_blind: !blind_spots[at].as_ref().is_empty(),
            counts: false,
        }
    };
    Ok((0..group.rows).map(log).collect())
}

impl Logs {
    pub fn read(
        tables: &Tables,
        period: Period,
        ranks_per_node: Option<NonZero<u32>>,
    ) -> Result<Logs> {
        let names = Names::default();
        let mut all = tables.collect("jobs", |group| read_logs(group, &names, ranks_per_node))?;
        all.retain(|log| tables.reach.has(wall_time(log.start)));
        let ours: FxHashSet<_> = all.iter().filter(|it| !it.is_darshan).map(|it| it.twin).collect();
        let doubles = all.extract_if(.., |log| log.is_darshan && ours.contains(&log.twin));
        let doubles = doubles.filter(|log| period.has(wall_time(log.start))).count();
        drop(ours);
        all.sort_unstable_by_key(|log| (log.job, log.start, log.id));
        // A log that moves to another day while the days are read may be met twice.
        all.dedup_by_key(|log| log.id);
        for job in all.chunk_by_mut(|a, b| a.job == b.job) {
            let counts = period.has(wall_time(job[0].start));
            job.iter_mut().for_each(|log| log.counts = counts);
        }
        let places = all.iter().zip(0..).map(|(log, place)| (log.id, place)).collect();
        let mut logs = Logs { all, uses: Vec::new(), faults: Vec::new(), places, names, doubles };
        logs.uses = tables.collect("mounts", |group| {
            let (mounts, loads) = (logs.names.column(group, "mount")?, Load::column(group)?);
            let latencies = latencies(group)?;
            let row = |(at, log): (usize, u32)| {
                let (latency, time) = latencies[at];
                Use { log, latency, mount: mounts[at], load: loads[at], time }
            };
            Ok(logs.rows_of(group)?.into_iter().map(row).collect())
        })?;
        logs.faults = tables.collect("findings", |group| {
            let (codes, lost) = (logs.names.column(group, "code")?, group.floats("lost_s")?);
            let row =
                |(at, log): (usize, u32)| Fault { log, code: codes[at], lost: lost[at].max(0.0) };
            Ok(logs.rows_of(group)?.into_iter().map(row).collect())
        })?;
        logs.uses.sort_unstable_by_key(|it| (it.log, it.mount));
        logs.faults.sort_unstable_by_key(|it| (it.log, it.code));
        Ok(logs)
    }

    /// The rows of a group that are of these logs, each with its log's place.
    pub fn rows_of(&self, group: &Group<'_>) -> Result<Vec<(usize, u32)>> {
        let ids = hashes(group, "log_id")?.into_iter().enumerate();
        Ok(ids.filter_map(|(at, id)| Some((at, *self.places.get(&id)?))).collect())
    }

    pub fn at(&self, place: u32) -> &Log {
        &self.all[place as usize]
    }

    /// The places of each job's logs.
    pub fn jobs(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        let lengths = self.all.chunk_by(|a, b| a.job == b.job).map(<[Log]>::len);
        lengths.scan(0, |next, length| Some(std::mem::replace(next, *next + length)..*next))
    }

    /// One log's uses of file systems.
    pub fn uses_of(&self, log: u32) -> &[Use] {
        let [from, until] = [log, log + 1].map(|log| self.uses.partition_point(|it| it.log < log));
        &self.uses[from..until]
    }
}

/// What finds a log again. It is read only for the few that are shown.
#[derive(Default)]
pub struct Label {
    pub job_id: String,
    pub step: Option<i64>,
    pub path: String,
}

impl Label {
    /// The labels of the logs at the `wanted` places.
    pub fn read(
        tables: &Tables,
        logs: &Logs,
        wanted: &FxHashSet<u32>,
    ) -> Result<FxHashMap<u32, Label>> {
        let labels = tables.collect("jobs", |group| {
            let mut rows = logs.rows_of(group)?;
            rows.retain(|(_, log)| wanted.contains(log));
            if rows.is_empty() {
                return Ok(Vec::new());
            }
            let (ids, paths) = (group.texts("job_id")?, group.texts("log")?);
            let (steps, has_steps) = (group.integers("step")?, group.has_integers("step")?);
            let label = |(at, log): (usize, u32)| {
                let [job_id, path] =
                    [&ids[at], &paths[at]].map(|it| String::from_utf8_lossy(it.as_ref()).into());
                (log, Label { job_id, step: has_steps[at].then_some(steps[at]), path })
            };
            Ok(rows.into_iter().map(label).collect())
        })?;
        Ok(labels.into_iter().collect())
    }

    /// `123.0` for a step.
    pub fn id_with_step(&self) -> String {
        self.step.map_or(self.job_id.clone(), |step| format!("{}.{step}", self.job_id))
    }
}
