//! Phases that take too long: checkpoints that stall the job, and imports that wait for storage.

use logfile::{Counter, NANOS_PER_SECOND, Nanos};
use text::{bytes, count, counted, duration, percent, seconds};

use super::collective::lateness;
use super::draft::Draft;
use super::program::Language;
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Part, Stake};
use crate::phases::Checkpoints;
use crate::time::Part::{Compute, CpuQueue};
use crate::{File, metadata_calls};

/// A claim on all of a file's time but that of its reads.
fn unless_read(file: &File) -> Claim {
    let record = file.costliest_layer();
    let of = |counter| record.counters[counter];
    let calls = metadata_calls(&record.counters).saturating_add(of(Counter::Writes));
    Claim::on(record, calls, of(Counter::BytesWritten))
        .with(Part::Write, of(Counter::WriteTime).saturating_sub(of(Counter::SyncTime)) as f64)
        .with(Part::Sync, of(Counter::SyncTime) as f64)
        .with(Part::Meta, of(Counter::MetaTime) as f64)
}

/// A claim on all of it.
fn whole(file: &File) -> Claim {
    let record = file.costliest_layer();
    let reads = Claim::on(record, record.counters[Counter::Reads], 0);
    reads.with(Part::Read, record.counters[Counter::ReadTime] as f64).join(unless_read(file))
}

pub const CHECKPOINT_STALL: Rule = Rule {
    code: "checkpoint-stall",
    claim: |job, file| {
        job.analysis.phases.checkpoints.as_ref()?.wrote(file).then(|| unless_read(file))
    },
    conclude: checkpoint_stall,
};

const IN_BACKGROUND: &str = "Write them in the background: with \
    `torch.distributed.checkpoint.async_save` in PyTorch, with Orbax's `AsyncCheckpointer` in JAX, and \
    otherwise by handing a copy of the state to a thread.";
const STILL_WAITING: &str = "Other threads write them, but the loop waits for those. Go on without \
    waiting until the next one is due (Orbax's `AsyncCheckpointer`, the future of \
    `torch.distributed.checkpoint.async_save`), or write to faster storage.";
const COPY_IS_LEFT: &str = "They are written in the background already, and the loop stops only to \
    copy the state. Pinned memory makes a copy from a GPU faster.";

fn checkpoint_stall(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let of @ Checkpoints { rank, count, period, stall, files, copies, .. } =
        job.analysis.phases.checkpoints.as_ref()?;
    // A log with no time series of calls, as Darshan's, shows only what the calls on their files took.
    let is_timed = of.source != "writes" || of.is_by_workers || *files > 0;
    let (stall, files) = if is_timed { (stall, files) } else { (&stake.wall, &stake.wall) };
    // A collective write also lasts for as long as it waits for a late rank.
    let late = if of.source == "writes" { lateness(job).min(*files) } else { 0 };
    let (stall, files) = (&stall.saturating_sub(late), &(files - late));
    let size = of.bytes.map(|each| format!(" of {}", bytes(each))).unwrap_or_default();
    let who = if job.analysis.ranks.len() > 1 { format!("rank {rank}") } else { "the job".into() };
    // Samples may miss a short one.
    let about = if of.source == "sampled" && of.bytes.is_none() { "About " } else { "" };
    let sentence = format!(
        "{about}{}{size}, one every {}, stopped {who} for {} each.",
        counted(*count, "checkpoint"),
        duration(*period),
        duration(stall / count.max(&1)),
    );
    let firm = (of.avoidable as f64 / *stall.max(&1) as f64).min(1.0);
    let first = match of.is_by_workers {
        false if job.language != Language::Python => {
            "Write them less often, or in the background from a copy of the state."
        }
        true if firm >= 0.5 && job.language != Language::Python => {
            "Other threads write them, but the job waits for those. Go on until the next one is due."
        }
        false => IN_BACKGROUND,
        true if firm >= 0.5 => STILL_WAITING,
        true => COPY_IS_LEFT,
    };
    // Sharding helps only where few ranks do all the writing.
    let share = of.bytes.unwrap_or(0).saturating_mul(*count) as f64 / stake.bytes.max(1) as f64;
    let ranks = job.analysis.ranks.len() as f64;
    let sharding = if ranks > 1.0 && stake.bytes > 0 && share * ranks > 1.5 {
        " Shard them, so that each rank writes its own part."
    } else {
        ""
    };
    let advice = format!("{first} Twice the period would halve the loss.{sharding}");
    let rest = stall.saturating_sub(files.saturating_add(*copies));
    let other =
        if of.is_by_workers { "serialising or waiting for the writers" } else { "serialising" };
    let parts = [(*files, "in file calls"), (*copies, "copying from the device"), (rest, other)];
    let parts = parts.iter().filter(|part| part.0 > stall / 100);
    let parts: Vec<_> = parts.map(|(time, what)| format!("{} {what}", duration(*time))).collect();
    let basis = match of.source {
        "marked" => "The time is that of the marked phase.",
        "sampled" => "The time is from samples of the Python stack.",
        _ => {
            "The time is estimated from the writes, and lacks any serialising that came before them."
        }
    };
    let mut draft = Draft::new(*stall, sentence, advice)
        .lines([format!("The lead thread spent {}.", parts.join(", ")), basis.into()])
        .lines(
            (late > 0)
                .then(|| format!("{} of waiting for late ranks is left out.", duration(late))),
        )
        .files(stake, |_, claim| bytes(claim.bytes))
        .figure("checkpoints", *count)
        .figure("period_s", seconds(*period))
        .figure("bytes_each", of.bytes)
        .figure("files_s", seconds(*files))
        .figure("copies_s", seconds(*copies))
        .figure("source", of.source);
    draft.evidence.ranks.push(*rank);
    Some(Draft { firm, ..draft })
}

pub const SLOW_IMPORTS: Rule = Rule {
    code: "slow-imports",
    claim: |job, file| job.analysis.is_of_imports(file).then(|| whole(file)),
    conclude: slow_imports,
};

/// Imports that waited less than this for storage are worth no warning, however short the run.
const LONG_WAIT: Nanos = NANOS_PER_SECOND / 2;
/// A call that the kernel answers from its caches takes less than this.
const CACHED_CALL: f64 = 100_000.0;
/// The most by which a want of cores is taken to lengthen that.
const CROWDING: f64 = 2.0;

const NEARER: &str = "Keep the environment in one file (a container image or SquashFS) or on the \
    node's local disk, shorten `PYTHONPATH`, and compile it ahead with `python -m compileall`.";
const FEWER: &str = "Import fewer modules, or import them where they \
    are used (`python -X importtime` lists them), and do more work in each run.";

fn slow_imports(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (draft, waited) = match job.analysis.phases.imports {
        Some(of) => {
            let in_storage = of.files.saturating_add(of.faults).max(stake.wall).min(of.time);
            let sentence = format!(
                "Python's imports took {}, and {} of that was in file calls and page faults.",
                duration(of.time),
                percent(in_storage as f64, of.time as f64)
            );
            // A page that is not cached yet keeps any import waiting a little.
            let waited = Some(of.asleep).filter(|&it| it >= of.time / 3);
            let mut draft = Draft::new(in_storage, sentence, "")
                .lines(["These times are from samples of the Python stack.".into()])
                .figure("imports_s", seconds(of.time))
                .figure("files_s", seconds(of.files))
                .figure("page_faults_s", seconds(of.faults));
            draft.evidence.ranks.push(of.rank);
            let is_always_told = of.time >= NANOS_PER_SECOND.max(job.analysis.run_time / 10);
            (Draft { is_always_told, ..draft }, waited.unwrap_or(0))
        }
        None if stake.files >= super::model::MANY => {
            let sentence =
                format!("Python's imports spent {} in file calls.", duration(stake.wall));
            // A call also lasts for as long as its thread waits for a core.
            let parts = job.analysis.time().unwrap_or_default().1.parts;
            let crowding =
                1.0 + (parts[CpuQueue] as f64 / parts[Compute].max(1) as f64).min(CROWDING);
            let is_slow = stake.time > CACHED_CALL * crowding * stake.calls as f64;
            (Draft::new(stake.wall, sentence, ""), if is_slow { stake.wall } else { 0 })
        }
        None => return None,
    };
    let calls = format!("They made {} calls on {} names.", count(stake.calls), count(stake.files));
    let draft = draft.lines((stake.files > 0).then_some(calls)).folders(stake, "call");
    let draft = draft.figure("files", stake.files).figure("calls", stake.calls);
    let advice = match job.analysis.phases.imports {
        _ if waited > 0 => NEARER.into(),
        Some(of) if draft.time < of.time / 4 => {
            format!("Faster storage would help little. {FEWER}")
        }
        _ => FEWER.into(),
    };
    Some(Draft { firm: u8::from(waited >= LONG_WAIT).into(), advice, ..draft })
}
