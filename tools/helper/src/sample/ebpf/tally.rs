//! What the kernel has counted for one job, and its way into the spool.

use std::collections::BTreeMap;
use std::mem::take;

use delivery::log_folder::{self, Failure};
use delivery::spool::{self, Partial, Spool};
use job::settings::Settings;
use job::{Destination, Origin, naming};
use logfile::{
    CallKind, Command, Counter, Counters, Job, Kind, Layer, NANOS_PER_SECOND, Profile, Program,
    Rank, RankProfile, Record, Row, WallTime,
};

use crate::messages::{Metric, Value};
use crate::sample::metrics::{Totals, on_mount};
use crate::sample::node::mounts;

/// Counters by the kernel's number of a device.
pub type Counts = BTreeMap<u64, Counters>;

/// The counters of reads and of writes: their calls, bytes and time.
pub const WAYS: [(CallKind, [Counter; 3]); 2] = [
    (CallKind::READ, [Counter::Reads, Counter::BytesRead, Counter::ReadTime]),
    (CallKind::WRITE, [Counter::Writes, Counter::BytesWritten, Counter::WriteTime]),
];

/// The loader and the library move fewer bytes than this in a program that does no I/O itself.
const INCIDENTAL: u64 = 32 << 10;

#[derive(Default)]
pub struct Tally {
    /// The job and its log, with no data. None until a process has told them.
    blank: Option<Partial>,
    /// Whether the time in that log's name is a guess.
    is_guessed: bool,
    /// The mount point of each device that can hold data.
    mounts: BTreeMap<u64, Option<Vec<u8>>>,
    /// The mount table of its first process, for what only that has.
    own_table: String,
    ranks: BTreeMap<Rank, RankProfile>,
    records: BTreeMap<(Vec<u8>, Rank), Counters>,
    /// Whether calls may be missing from the counts.
    pub has_gap: bool,
}

impl Tally {
    /// That of the job of the process `pid`.
    pub fn new(pid: u32) -> Tally {
        let own_table = std::fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
        Tally { own_table: String::from_utf8_lossy(&own_table).into(), ..Tally::default() }
    }

    pub fn is_described(&self) -> bool {
        self.blank.is_some() && !self.is_guessed
    }

    /// Learns of the job from one of its processes, which `is_unnoticed` if no library will tell the
    /// log of it.
    pub fn describe(&mut self, Origin { job: of, command, .. }: Origin, is_unnoticed: bool) {
        let (identity, allocation, start) = (of.identity, of.allocation, command.start);
        let job = Job {
            identity,
            command,
            ranks: of.ranks,
            start,
            end: start,
            allocation,
            ..Job::default()
        };
        let profile = Profile { job, ..Profile::default() };
        if let Some(blank) = self.blank.as_mut().filter(|_| take(&mut self.is_guessed)) {
            blank.destination.clone_from(&of.destination);
        }
        match &mut self.blank {
            Some(blank) if is_unnoticed => blank.profile.merge(profile),
            Some(_) => {}
            None => {
                let (destination, owed) = (of.destination, !of.one_node);
                self.blank = Some(Partial { profile, destination, owed, offered_to: None });
            }
        }
        if is_unnoticed {
            let process = self.rank(of.rank).totals.entry(Layer::PROCESS).or_default();
            process.add(Counter::Processes, 1);
            process.add(Counter::UnprofiledPrograms, 1);
        }
    }

    /// Lets a static program that has `moved` so much compete for the job's name.
    pub fn credit(&mut self, command: &Command, moved: &Counters) {
        let Some(Partial { profile, .. }) = &mut self.blank else { return };
        let work = job::work(&command.arguments, (0, 0), &[(Layer::KERNEL, moved.clone())].into());
        let (command, program) = (command.clone(), Program::with_work(work));
        let job = Job { command, program, ..profile.job.clone() };
        profile.merge(Profile { job, ..Profile::default() });
    }

    /// Learns of it from a process whose library has chosen the `key`, and perhaps the log's name.
    pub fn guess(&mut self, mut origin: Origin, key: u64) {
        if let Some(blank) = &mut self.blank {
            let job = Job { command: origin.command, ..blank.profile.job.clone() };
            blank.profile.merge(Profile { job, ..Profile::default() });
        } else {
            let is_named = origin.job.destination.name.is_some();
            origin.job.identity.key = key;
            self.describe(origin, false);
            self.is_guessed = is_named;
        }
    }

    /// Learns of it from a segment in the spool, if it has one by now.
    pub fn look_up(&mut self, spools: &[Spool], key: u64) {
        if let Some(process) = spools.iter().find_map(|spool| spool::processes(spool, key).pop()) {
            // Without a scheduler, the job's id is that of the process that was guessed from.
            let guessed = self.blank.take().map(|blank| blank.profile);
            let profile = guessed.unwrap_or(Profile { job: process.job, ..Profile::default() });
            let (destination, owed) = (process.destination, !process.one_node);
            self.blank = Some(Partial { profile, destination, owed, offered_to: None });
            self.is_guessed = false;
        }
    }

    fn rank(&mut self, rank: Rank) -> &mut RankProfile {
        self.ranks.entry(rank).or_insert_with(|| {
            let (hosts, now) = ([sys::host()].into(), sys::time::wall());
            RankProfile { rank, hosts, start: now, end: now, ..RankProfile::default() }
        })
    }

    /// Notes that a process of a rank lived from `start` to `end`.
    pub fn note_life(&mut self, rank: Rank, start: WallTime, end: WallTime) {
        let is_new = !self.ranks.contains_key(&rank);
        let row = self.rank(rank);
        (row.start, row.end) = (row.start.min(start), if is_new { end } else { row.end.max(end) });
    }

    /// Adds a process's counts, here and to the metrics.
    pub fn add(&mut self, rank: Rank, counts: Counts, totals: &Totals) {
        let id = self.blank.as_ref().map(|blank| blank.profile.job.id());
        let mut growth = Vec::new();
        for (device, counters) in counts {
            let find = || mount_point(device, &self.own_table);
            let Some(mount) = self.mounts.entry(device).or_insert_with(find).clone() else {
                continue;
            };
            for ((kind, [calls, bytes, _]), id) in WAYS.into_iter().zip(id.iter().cycle()) {
                let series = [(Metric::KernelCalls, calls), (Metric::KernelBytes, bytes)];
                growth.extend(series.map(|(metric, counter)| {
                    (on_mount(metric, id, &mount, kind), Value::of(counters[counter]))
                }));
            }
            self.rank(rank).totals.entry(Layer::KERNEL).or_default().merge(&counters);
            self.records.entry((mount, rank)).or_default().merge(&counters);
        }
        id.into_iter().for_each(|id| totals.add(id, take(&mut growth)));
    }

    /// Moves the counts so far into the spool, from where they go the way of the job's own.
    pub fn deposit(&mut self, spools: &[Spool], settings: &Settings) -> Result<(), Failure> {
        let is_due =
            |blank: &Partial| blank.owed && !self.ranks.is_empty() || !self.records.is_empty();
        let Some(mut partial) = self.blank.clone().filter(is_due) else { return Ok(()) };
        let (mut ranks, profile) = (take(&mut self.ranks), &mut partial.profile);
        if let Some(row) = ranks.values_mut().next().filter(|_| take(&mut self.has_gap)) {
            row.totals.entry(Layer::KERNEL).or_default().add(Counter::LostCalls, 1);
        }
        profile.job.end = ranks.values().map(|row| row.end).fold(profile.job.end, WallTime::max);
        let record = |((mount, rank), counters)| Record {
            counters,
            ..Record::new(mount, Kind::POOL, Layer::KERNEL, rank)
        };
        let mut records: Vec<_> = take(&mut self.records).into_iter().map(record).collect();
        records.sort_by(Row::order);
        (profile.ranks, profile.records) =
            (ranks.into_values().collect(), records.into_iter().collect());
        let key = profile.job.identity.key;
        if self.is_guessed {
            if profile.records.iter().map(|it| it.counters.bytes()).sum::<u64>() < INCIDENTAL {
                return Ok(());
            }
            name_log(&mut partial);
        }
        let mut spools = spools.to_vec();
        spools.sort_by_key(|spool| !spool::open_jobs(spool).contains(&key));
        let mut result = Ok(());
        for spool in &spools {
            result = spool::deposit(spool, partial.clone(), settings);
            if result.is_ok() {
                break;
            }
        }
        result
    }
}

/// Directs `partial` to the log of a job that made no counted call. Its name has the second in which
/// the library started, which only that log can tell. If there is no log, `partial` makes one.
fn name_log(partial: &mut Partial) {
    let Job { identity, command, start, .. } = &partial.profile.job;
    let named = |seconds: i64| {
        let start = WallTime(start.0.saturating_add_signed(seconds * NANOS_PER_SECOND as i64));
        let name = Some(naming::log_name(identity, &command.arguments, command.pid, start));
        Destination { name, ..partial.destination.clone() }
    };
    let is_taken = |it: &Destination| log_folder::has_log(it, identity.key).unwrap_or(true);
    partial.destination =
        [0, -1, 1, -2, 2, 3].map(named).into_iter().find(is_taken).unwrap_or(named(0));
    partial.owed = true;
}

/// Where a device is mounted on the node, or else in the job's `own_table`. None if it holds no
/// data, as `/proc` and the files of `memfd_create` do not.
fn mount_point(device: u64, own_table: &str) -> Option<Vec<u8>> {
    const MINOR_BITS: u32 = 20;
    let number = format!("{}:{}", device >> MINOR_BITS, device % (1 << MINOR_BITS));
    let nodes = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mut all =
        mounts::table(&String::from_utf8_lossy(&nodes)).into_iter().chain(mounts::table(own_table));
    let mount = all.find(|mount| mount.device == number)?;
    job::mounts::holds_data(&mount.path, mount.fs_type.as_bytes()).then_some(mount.path)
}
