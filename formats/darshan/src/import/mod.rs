//! From a Darshan log to the model that every command reads (`docs/darshan.md`).

mod files;
mod layouts;
mod names;
mod shares;
mod timelines;
mod traces;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use logfile::{
    Command, Counter, Counters, Identity, Job, Layer, Mount, NANOS_PER_SECOND, Profile, Rank,
    RankProfile, Row, Scheduler, Table, TableBuilder, WallTime,
};

use super::decode::{Archive, JobRecord};
use super::layout::MPIIO;
use super::names::record_id;
use super::origin::{ModuleUse, Origin};
use files::Files;
use names::NameOrder;
use shares::Shares;
use timelines::Timelines;

/// No time is later, so that sums of a few never overflow. It is in the year 2116.
const LATEST: i64 = 1 << 62;
/// What the rows of all ranks may weigh in a log of any size. A few shared records stand for them
/// all, in a real log too: this is enough for a million ranks that used three layers.
const RANKS_WEIGHT: u64 = 3 << 30;

/// The job of a Darshan log, given its first 16 KiB.
pub fn job_of(start: &[u8]) -> Result<Job> {
    Ok(job(&Archive::open_start(start)?))
}

/// Reads a Darshan log. An error completes a sentence that starts with the file's name.
pub fn profile_of(file: &[u8]) -> Result<(Profile, Origin)> {
    let archive = Archive::open(file)?;
    let (mut job, mut origin) = (job(&archive), origin(&archive));
    let mut names = NameOrder::new(archive.names()?, archive.allowance());
    let files = Files::read(&archive, &mut names)?;
    job.command.without_mpi &= !files.has_shared();
    let layouts = layouts::read(&archive, &mut names)?;
    let traces = traces::read(&archive, &mut names, &job)?;

    let mut timelines = Timelines::new(&job);
    timelines.add_heatmaps(&archive, &names)?;
    timelines.add_traces(&traces, files.bytes_by_layer());
    let places = names.places();
    let mut shares = Shares::new(job.ranks);
    let records = files.table(&mut names, &places, &job, |record| {
        timelines.add_record(record);
        shares.add(record);
    })?;
    origin.ranks_estimated = shares.is_estimate();
    origin.mixed_records = files.mixed;
    origin.timelines = timelines.sources();

    let timeline = timelines.of_job();
    let process = Counters::from_iter([
        (Counter::Processes, 1),
        (Counter::PartialModules, origin.incomplete().len() as u64),
        (Counter::SkippedModules, origin.skipped().len() as u64),
        (Counter::IncompleteSources, origin.is_of_incomplete_log().into()),
    ]);
    let ranks = ranks(&job, &files, shares, timelines, &traces.hosts, &process, file.len())?;
    let (layouts, traces) = (layouts.table(&names, &places), traces.table(&names, &places));
    Ok((Profile { job, timeline, ranks, records, layouts, traces, ..Profile::default() }, origin))
}

fn ranks(
    job: &Job,
    files: &Files,
    shares: Shares,
    mut timelines: Timelines,
    hosts: &BTreeMap<Rank, String>,
    process: &Counters,
    file_size: usize,
) -> Result<Table<RankProfile>> {
    let mut own = files.by_rank(job).peekable();
    let rank_profile = |(rank, mut totals): (Rank, BTreeMap<Layer, Counters>)| {
        let timeline = timelines.take_rank(rank, &totals);
        while let Some(record) = own.next_if(|record| record.rank() == Some(rank)) {
            totals.entry(record.layer).or_default().merge(&record.counters);
        }
        totals.insert(Layer::PROCESS, process.clone());
        let hosts = hosts.get(&rank).cloned().into_iter().collect();
        RankProfile { rank, hosts, start: job.start, end: job.end, totals, timeline }
    };
    let allowed = (RANKS_WEIGHT + 1024 * file_size as u64) / u64::from(job.ranks);
    let (mut table, mut spent) = (TableBuilder::default(), 0);
    for (row, rows) in shares.by_rank().map(rank_profile).zip(1u64..) {
        // The first ranks foretell the rest, and a look at every 64th is enough.
        spent += if rows % 64 == 0 { 64 * row.weight() } else { 0 };
        ensure!(rows < 4096 || spent <= allowed * rows, logfile::Error::Excessive);
        table.push(&row);
    }
    Ok(table.finish())
}

/// Whether the job's times lack their fractions. A log that `darshan-convert` brought to the newest
/// format shows that only if it would otherwise have taken no time.
fn has_whole_seconds(archive: &Archive) -> bool {
    let job = &archive.job;
    !archive.header.format.is_wide() || (job.start == job.end && job.start[1] == 0)
}

fn job(archive: &Archive) -> Job {
    let record: &JobRecord = &archive.job;
    let time = |[seconds, nanos]: [i64; 2]| {
        let nanos = seconds.saturating_mul(NANOS_PER_SECOND as i64).saturating_add(nanos);
        nanos.clamp(0, LATEST).cast_unsigned()
    };
    let start = WallTime(time(record.start));
    let last_second = if has_whole_seconds(archive) { NANOS_PER_SECOND } else { 0 };
    let end = WallTime(time(record.end).max(start.0) + last_second);
    let job_id = record.value("iolens_job_id").map_or_else(|| record.id.to_string(), text::escape);
    let identity = Identity {
        key: record_id(&format!("{job_id} {} {}", start.0, text::escape(&record.command))),
        scheduler: Some(Scheduler { job_id, ..Scheduler::default() }),
        user: record.uid.to_string(),
        uid: record.uid as u32,
        run: 0,
    };
    let words = record.command.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let command = Command {
        without_mpi: record.ranks == 1 && archive.section(MPIIO.module).is_none(),
        start,
        arguments: words.map(Vec::from).collect(),
        ..Command::default()
    };
    let mount = |(path, fs_type): &(Vec<u8>, Vec<u8>)| Mount {
        path: path.clone(),
        fs_type: text::escape(fs_type),
    };
    let mounts = record.mounts.iter().map(mount).collect();
    Job { identity, command, ranks: record.ranks, start, end, mounts, ..Job::default() }
}

fn origin(archive: &Archive) -> Origin {
    let (header, job) = (&archive.header, &archive.job);
    let modules = header.sections.iter().map(|section| ModuleUse {
        name: section.module.name(),
        version: section.module.version,
        size: section.region.length,
        incomplete: section.incomplete,
        skipped: section.is_skipped(),
    });
    let metadata = job.metadata.iter().map(|(key, value)| (text::escape(key), text::escape(value)));
    Origin {
        format: header.format,
        library: job.value("lib_ver").map(text::escape),
        compression: header.compression_name(),
        metadata: metadata.collect(),
        modules: modules.collect(),
        whole_seconds: has_whole_seconds(archive),
        ranks_estimated: false,
        timelines: BTreeMap::new(),
        mixed_records: 0,
    }
}
