//! Time that moves no data: syncs, the opening of small files, look-ups, and metadata at large.

use logfile::{Counter, Direction, Kind, Layer, NANOS_PER_SECOND, Record};
use text::{bytes, count, counted, duration, percent, title};

use super::advice::{Fault, for_worst};
use super::amplification::is_amplified;
use super::blind::stalled_metadata;
use super::draft::{Draft, how_many};
use super::model::{LARGE_CALL, MANY, Side, costliest, metadata_time};
use super::program::{Format, is_all_header};
use super::reopen::is_reopened;
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Part, Stake};
use crate::{File, metadata_calls, name_calls};

/// The bytes that could be made durable for the fixed cost of a sync: 1 ms at 1 GiB/s.
const SYNC_COST: f64 = 1_048_576.0;
/// With more bytes than this to a sync, its time is that of the data.
const RARE_SYNC: u64 = 4 << 20;

pub const FREQUENT_SYNC: Rule = Rule {
    code: "frequent-sync",
    claim: |job, file| costliest(file.layers.iter().filter_map(|of| syncs(job, file, of))),
    conclude: frequent_sync,
};

/// How many ranks take part in each `MPI_File_sync` of the file.
fn party(job: &Job, file: &File) -> u64 {
    let is_collective =
        |of: &&Record| of.counters[Counter::Syncs] > 0 && of.counters[Counter::CollectiveOpens] > 0;
    match file.layer(Layer::MPIIO).filter(is_collective).map(|of| of.spread().ranks) {
        // A pool holds the files of many groups.
        Some(_) if file.kind.is_pooled() => 1,
        Some(0) => job.profile.job.ranks.max(1).into(),
        ranks => ranks.unwrap_or(1).into(),
    }
}

fn syncs(job: &Job, file: &File, record: &Record) -> Option<Claim> {
    let counters = &record.counters;
    // The bytes of such a layer are in its arrays' records, so its syncs are judged beneath it.
    if record.layer.kind_of_arrays().is_some() {
        return None;
    }
    let kinds = [Counter::Fsyncs, Counter::Fdatasyncs, Counter::Syncs];
    let calls = kinds.iter().map(|&kind| counters[kind]).fold(0, u64::saturating_add);
    // The ranks' parts in a collective sync are one sync, in the layers above and beneath it too.
    let parts = file.most(Counter::Syncs);
    let syncs = calls.saturating_sub(parts) + calls.min(parts.div_ceil(party(job, file)));
    let written = counters[Counter::BytesWritten];
    written.checked_div(syncs).filter(|&each| each < RARE_SYNC)?;
    let fixed = syncs as f64 * SYNC_COST;
    let share = fixed / (fixed + written as f64);
    let mut claim = Claim::on(record, syncs, written);
    if Format::of(file) == Some(Format::Database) && counters[Counter::SyncTime] > 0 {
        // Each transaction also takes its locks, and writes its pages and its journal anew.
        let writing = counters[Counter::WriteTime].saturating_sub(counters[Counter::SyncTime]);
        claim = (claim.with(Part::Write, writing as f64 * share))
            .with(Part::Read, counters[Counter::ReadTime] as f64 * share)
            .with(Part::Meta, counters[Counter::MetaTime] as f64 * share);
    }
    // Darshan has a sync's time within that of the writes.
    Some(match counters[Counter::SyncTime] {
        0 => claim.with(Part::Write, counters[Counter::WriteTime] as f64 * share),
        time => claim.with(Part::Sync, time as f64 * share),
    })
}

fn frequent_sync(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let groups = u64::from(job.profile.job.ranks) / party(job, &stake.worst.first()?.0);
    // A few for each rank, or each group that syncs together, are how a job makes its results
    // durable.
    (stake.calls >= 10 + 2 * groups).then(|| {
        let sentence = format!(
            "{} syncs of {}, one for every {} written, each waited for the storage.",
            count(stake.calls),
            how_many(stake),
            bytes(stake.bytes / stake.calls),
        );
        let advice = "Sync once for each checkpoint or before closing, not after each record. In a \
                      database such as SQLite, put many changes into one transaction.";
        let advice = for_worst(Fault::Syncs, stake).unwrap_or(advice);
        Draft::of(stake, sentence, advice).files(stake, |_, claim| {
            format!("{} for {}", counted(claim.calls, "sync"), bytes(claim.bytes))
        })
    })
}

pub const MANY_SMALL_FILES: Rule =
    Rule { code: "many-small-files", claim: small_file, conclude: many_small_files };

fn small_file(_: &Job, file: &File) -> Option<Claim> {
    let (opens, cost) = (file.opens(), file.lowest_cost());
    let size = match file.extent() {
        extent if extent > 0 && file.kind == Kind::FILE => extent,
        _ if file.kind == Kind::DATASET => {
            file.most(Counter::Elements).saturating_mul(file.most(Counter::ElementSize))
        }
        _ => cost.bytes() / opens.max(1),
    };
    if !matches!(file.kind, Kind::FILE | Kind::POOL | Kind::DATASET)
        || opens == 0
        || size >= LARGE_CALL
    {
        return None;
    }
    let record = file.costliest_layer();
    let meta = record.counters[Counter::MetaTime]
        .saturating_sub(record.counters[Counter::FailedLookupTime]);
    // An open that takes seconds is slow for another reason than the file's size.
    let meta = meta.min(opens.saturating_mul(NANOS_PER_SECOND));
    let claim = Claim::on(record, opens, cost.bytes()).with(Part::Meta, meta as f64);
    // Packing would also save each file's first call, and the read that finds its end.
    let sides = Direction::BOTH.into_iter().filter_map(|way| Side::of(record, way));
    let saved = |side: Side| if is_all_header(file) { side.calls } else { side.unavoidable() };
    Some(sides.fold(claim, |claim, side| claim.with(side.way, side.overhead(saved(side)))))
}

fn many_small_files(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let are_datasets = stake.worst.first()?.0.kind == Kind::DATASET;
    (stake.files >= MANY).then(|| {
        let things = if are_datasets { "HDF5 datasets" } else { "files" };
        let sentence = format!(
            "{} small {things} were opened {} times for {} each, so the time went on the {things} \
             and not on their data.",
            count(stake.files),
            count(stake.calls),
            bytes(stake.bytes / stake.calls.max(1)),
        );
        let advice = "Pack them into a few large files (tar or WebDataset shards, HDF5, SQLite, \
                      SquashFS), or unpack an archive of them on the node's local disk.";
        let advice = match are_datasets {
            true => "Store them as rows of one dataset, with an index of their names.",
            false => for_worst(Fault::SmallFiles, stake).unwrap_or(advice),
        };
        Draft::of(stake, sentence, advice).folders(stake, "open").of_pieces(job, stake)
    })
}

pub const FAILED_LOOKUPS: Rule = Rule {
    code: "failed-lookups",
    claim: |_, file| {
        let failing = file.layers.iter().filter(|of| of.counters[Counter::FailedLookups] > 0);
        costliest(failing.map(|of| {
            let time = of.counters[Counter::FailedLookupTime] as f64;
            Claim::on(of, of.counters[Counter::FailedLookups], 0).with(Part::Meta, time)
        }))
    },
    conclude: failed_lookups,
};

fn failed_lookups(_: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    (stake.calls >= MANY).then(|| {
        let sentence = format!("{} calls looked for names that do not exist.", count(stake.calls));
        let advice = "Shorten the search paths that lead there (`PYTHONPATH`, `LD_LIBRARY_PATH`, \
                      `PATH`), list a folder once instead of trying names, and do not poll for a \
                      file in a tight loop.";
        let draft = Draft::of(stake, sentence, advice);
        match stake.worst.first() {
            Some((_, claim)) if claim.calls > stake.calls / 10 => {
                draft.files(stake, |_, claim| counted(claim.calls, "failed look-up"))
            }
            _ => draft.folders(stake, "failed look-up"),
        }
    })
}

pub const METADATA_BOUND: Rule =
    Rule { code: "metadata-bound", claim: mostly_metadata, conclude: metadata_bound };

fn mostly_metadata(job: &Job, file: &File) -> Option<Claim> {
    // A library's opens and closes also compute, and wait for other ranks.
    let lowest = file.layers.iter().filter(|of| !of.layer.is_upper());
    let record = lowest.max_by_key(|of| of.counters.io_time())?;
    let meta = metadata_time(file, record)?;
    // Data sieving takes a lock for each range.
    let has_cause =
        || stalled_metadata(file).is_some() || is_reopened(file) || is_amplified(job, file);
    (meta > record.counters.io_time() / 3 && !has_cause()).then(|| {
        let calls = metadata_calls(&record.counters);
        Claim::on(record, calls, record.counters.bytes()).with(Part::Meta, meta as f64)
    })
}

const FEWER_CALLS: &str = "Keep files open instead of reopening them, remember what `stat` said, use \
    `pread` instead of seeks, and list a folder once.";
const FEWER_FILES: &str = "Each file has few such calls, so use fewer files: pack small ones \
    together, and keep temporary ones in memory or on the node's local disk.";
/// The metadata calls that it takes to use a file once, with a library's stats and seeks.
const ONE_USE: u64 = 8;
const SHARED_OPEN: &str = "Let one rank create and examine the file before the others open it, and \
    open it once for the whole run.";
const SLOW_SERVER: &str = "Each call was slow, as when many ranks create files in one folder or \
    the metadata server is busy. Use fewer, shared files or a folder for each node, and tell the \
    administrators if it persists.";

fn metadata_bound(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    // A few calls are no habit, unless the file system took long over them.
    let is_habit = stake.calls >= MANY * u64::from(job.profile.job.ranks.max(1));
    (is_habit || stake.wall >= NANOS_PER_SECOND).then(|| {
        let totals = job.analysis.lowest_totals();
        let sentence = format!(
            "Opening, closing, examining and other calls that move no data took {} of the time in \
             calls to the file system.",
            percent(stake.time, stake.time.max(totals.io_time() as f64))
        );
        let calls_each = stake.calls / stake.files.max(1);
        let advice = match stake.worst.first() {
            Some((file, _)) if is_habit && calls_each <= ONE_USE * u64::from(file.ranks()) => {
                for_worst(Fault::SmallFiles, stake).unwrap_or(FEWER_FILES)
            }
            Some((file, claim)) if is_habit || claim.calls > 20 * u64::from(file.ranks()) => {
                FEWER_CALLS
            }
            Some((file, _)) if file.ranks() > 1 => SHARED_OPEN,
            _ => SLOW_SERVER,
        };
        let calls = name_calls(&totals);
        let draft = Draft::of(stake, sentence, advice)
            .lines(calls.map(|all| format!("The job made {all}.")));
        match stake.worst.first() {
            Some((_, claim)) if claim.time() > stake.time / 10.0 => {
                draft.files(stake, |file, claim| {
                    let (time, opens) = (duration(claim.time() as u64), file.opens());
                    format!(
                        "{time} in {} metadata calls, with {}",
                        title(claim.layer),
                        counted(opens, "open")
                    )
                })
            }
            _ => draft.folders(stake, "metadata call"),
        }
    })
}
