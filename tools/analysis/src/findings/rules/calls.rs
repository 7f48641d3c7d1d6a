//! Reads and writes that are too small.

use logfile::{Counter, Direction, Kind, Layer};
use text::{bytes, count, counted, duration, exact_bytes, title};

use super::advice::{Fault, for_worst};
use super::amplification::is_amplified;
use super::draft::{Draft, collective_advice, how_many};
use super::model::{GOOD_CALL, MANY, Side, costliest};
use super::program::{Language, is_all_header};
use super::reopen::is_reopened;
use super::{Found, Job, Rule};
use crate::File;
use crate::findings::tally::{Claim, Stake};

/// Up to this size a call is small in any order.
const TINY: u64 = 10 << 10;
/// Up to this size it is small unless read-ahead or write-behind hides that.
const SMALL: u64 = 100 << 10;
/// What a stream's buffer holds by default on most file systems.
const STREAM_BUFFER: u64 = 4 << 10;
/// The nanoseconds of a byte at 50 MiB/s. Buffering that is faster than this does its work.
const BUFFERED_BYTE: f64 = 1e9 / (50 << 20) as f64;
/// The most nanoseconds that a library such as HDF5 is taken to compute for a call's own sake.
const LIBRARY_CALL: f64 = 10_000.0;

pub const SMALL_READS: Rule = Rule {
    code: "small-reads",
    claim: |job, file| claim(job, file, Direction::Read),
    conclude: |job, stake, earlier| conclude(job, stake, earlier, Direction::Read),
};

pub const SMALL_WRITES: Rule = Rule {
    code: "small-writes",
    claim: |job, file| claim(job, file, Direction::Write),
    conclude: |job, stake, earlier| conclude(job, stake, earlier, Direction::Write),
};

/// The claim of the layer in which small calls cost most.
fn claim(job: &Job, file: &File, way: Direction) -> Option<Claim> {
    if file.kind == Kind::FILE && is_reopened(file) || is_all_header(file) {
        return None;
    }
    let own =
        Side::all(file, way).filter(|of| of.record.layer.is_upper() || !is_amplified(job, file));
    costliest(own.filter_map(|side| small_calls(job, side)))
}

fn small_calls(job: &Job, side: Side) -> Option<Claim> {
    let counters = &side.record.counters;
    // The ranks' small parts of a collective call are joined beneath it. Its time is also that of
    // the other ranks, and cannot be told from that of the small calls beside it.
    let joined = side
        .get(Counter::CollectiveReads, Counter::CollectiveWrites)
        .saturating_add(side.get(Counter::SplitReads, Counter::SplitWrites));
    if joined > 0 || counters[Counter::UsesCollective] > 0 {
        return None;
    }
    let (small, moved) = (side.calls_up_to(SMALL), side.bytes_up_to(SMALL));
    let needed = (moved / GOOD_CALL).max(side.unavoidable());
    let spare = small.checked_sub(needed).filter(|&spare| spare > 0)?;
    let unbuffered = if side.record.layer == Layer::STDIO {
        let flushes = side.way.pick(0, counters[Counter::Flushes]);
        if flushes > (side.bytes / STREAM_BUFFER).max(needed) { flushes } else { 0 }
    } else {
        let in_order = side.get(Counter::ConsecutiveReads, Counter::ConsecutiveWrites);
        let scattered = match side.record.layer {
            Layer::POSIX => small.saturating_sub(in_order.saturating_add(needed)),
            _ => 0,
        };
        side.calls_up_to(TINY).saturating_sub(needed).max(scattered)
    };
    let firm = if side.record.layer == Layer::STDIO && unbuffered > 0 {
        // Formatting takes as long without the flushes. Darshan does not time those apart.
        match counters[Counter::SyncTime] as f64 {
            0.0 => side.overhead(spare),
            time => Side { calls: unbuffered, time, ..side }.overhead(unbuffered - needed),
        }
    } else {
        side.overhead(unbuffered.min(spare))
    };
    let slowness = (side.time - side.bytes as f64 * BUFFERED_BYTE).max(0.0);
    let mut time = firm.max(side.overhead(spare).min(slowness));
    if side.record.layer.is_upper() {
        // Larger calls leave as much to compress and to convert.
        time = time.min(side.time * (1.0 - job.computing) + spare as f64 * LIBRARY_CALL);
    }
    (time > 0.0).then(|| Claim::on(side.record, small, moved).with(side.way, time))
}

fn conclude(job: &Job, stake: &Stake, earlier: &[Found], way: Direction) -> Option<Draft> {
    let (worst, claim) = stake.worst.first().filter(|_| stake.calls >= MANY)?;
    let (calls, verb) = way.pick(("reads", "read"), ("writes", "write"));
    let sentence = format!(
        "{} small {calls} {} {} moved {} each on average, so their time went on the calls \
         and not on the data.",
        count(stake.calls),
        way.pick("from", "to"),
        how_many(stake),
        bytes(stake.bytes / stake.calls),
    );
    let is_shared = worst.ranks() > 1 && job.profile.job.uses_mpi();
    let is_collective =
        worst.layer(Layer::MPIIO).and_then(|of| Side::of(of, way)).is_some_and(|of| {
            of.get(Counter::CollectiveReads, Counter::CollectiveWrites) > of.calls / 2
        });
    let is_scattered = earlier.iter().any(|found| {
        found.finding.code == "random-access" && found.finding.evidence.files.contains(&worst.name)
    });
    let title_verb = way.pick("Read", "Write");
    let general = || match (claim.layer, job.language) {
        (Layer::STDIO, language)
            if worst.most(Counter::Flushes) >= MANY && way == Direction::Write =>
        {
            match language {
                Language::R => {
                    "R's `cat` flushes after each call. Collect the lines, and write them \
                    with one `writeLines`."
                }
                _ => {
                    "Flush (`fflush`, or the program's option for it) only when the data must be \
                    seen, not after each record."
                }
            }
            .into()
        }
        (Layer::STDIO, _) => "Give the stream a buffer of 1 MiB or more with `setvbuf`, and \
            move bulk data in binary blocks."
            .into(),
        _ if is_shared && is_collective => format!(
            "The MPI-IO calls are collective already, but their pieces were not joined. Lay the \
             data out so that all ranks' pieces together leave no gaps. If they leave none, try the \
             hint `romio_cb_{verb}=enable` under ROMIO, or `--mca fcoll vulcan` under OMPIO."
        ),
        _ if is_shared => format!(
            "Gather 1 MiB or more for each {verb}, or let MPI-IO join the ranks' pieces \
             with `MPI_File_{verb}_all`."
        ),
        _ if is_scattered => format!(
            "Store together what is used together, so that one {verb} of 1 MiB or more serves it. \
             A larger buffer alone would only move unwanted bytes."
        ),
        (_, Language::Python) => format!(
            "{title_verb} 1 MiB or more at a time. If your own code opens the file, pass \
             `buffering=2**20` to `open`{}. If a library does, look for its block or batch size.",
            way.pick("", ", and flush less often")
        ),
        _ => format!(
            "{title_verb} 1 MiB or more at a time: raise the program's block or buffer size, or \
             gather the records in a buffer."
        ),
    };
    let advice = match claim.layer.declaration().small_calls_advice {
        Some(own) => own.replace("{verb}", verb).replace("{Verb}", title_verb),
        None => {
            let joined =
                collective_advice(worst).filter(|_| is_shared && claim.layer == Layer::MPIIO);
            joined.or(for_worst(Fault::SmallCalls(way), stake)).map_or_else(general, String::from)
        }
    };
    Some(Draft::of(stake, sentence, advice).of_pieces(job, stake).files(stake, |file, claim| {
        let record = file.layer(claim.layer).unwrap_or(file.costliest_layer());
        let commonest = record.sizes.ranked().iter().find(|&&(size, _)| size <= SMALL);
        let size = commonest.map(|&(size, _)| format!(", most often of {}", exact_bytes(size)));
        let time = duration(Side::of(record, way).map_or(0, |side| side.time as u64));
        let calls = counted(claim.calls, &format!("small {} {verb}", title(claim.layer)));
        format!(
            "{calls}{}, in {time} of {}{}",
            size.unwrap_or_default(),
            way.pick("reading", "writing"),
            if file.ranks() > 1 { " by all ranks together" } else { "" },
        )
    }))
}
