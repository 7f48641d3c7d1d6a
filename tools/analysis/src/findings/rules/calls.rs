//! Reads and writes that are too small.

use logfile::{Counter, Direction, Layer};
use text::{bytes, count, counted, duration, exact_bytes, title};

use super::draft::{Draft, how_many};
use super::model::{GOOD_CALL, MANY, Side, costliest};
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

pub const SMALL_READS: Rule = Rule {
    code: "small-reads",
    claim: |_, file| claim(file, Direction::Read),
    conclude: |job, stake, earlier| conclude(job, stake, earlier, Direction::Read),
};

pub const SMALL_WRITES: Rule = Rule {
    code: "small-writes",
    claim: |_, file| claim(file, Direction::Write),
    conclude: |job, stake, earlier| conclude(job, stake, earlier, Direction::Write),
};

/// The claim of the layer in which small calls cost most.
fn claim(file: &File, way: Direction) -> Option<Claim> {
    costliest(Side::all(file, way).filter_map(small_calls))
}

fn small_calls(side: Side) -> Option<Claim> {
    let counters = &side.record.counters;
    // The ranks' small parts of a collective call are joined beneath it.
    let joined = side
        .get(Counter::CollectiveReads, Counter::CollectiveWrites)
        .saturating_add(side.get(Counter::SplitReads, Counter::SplitWrites));
    if joined > side.calls / 2 || counters[Counter::UsesCollective] > 0 {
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
        side.overhead(spare)
    } else {
        side.overhead(unbuffered.min(spare))
    };
    let slowness = (side.time - side.bytes as f64 * BUFFERED_BYTE).max(0.0);
    let time = firm.max(side.overhead(spare).min(slowness));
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
    let is_scattered = earlier.iter().any(|found| {
        found.finding.code == "random-access" && found.finding.evidence.files.contains(&worst.name)
    });
    let general = || match claim.layer {
        Layer::STDIO if worst.most(Counter::Flushes) >= MANY && way == Direction::Write => {
            "Call fflush only when the data must be seen, not after each record.".into()
        }
        Layer::STDIO => "Give the stream a buffer of 1 MiB or more with setvbuf, and \
            move bulk data in binary blocks."
            .into(),
        _ if is_shared => format!(
            "Gather 1 MiB or more for each {verb}, or let MPI-IO join the ranks' pieces \
             with MPI_File_{verb}_all."
        ),
        _ if is_scattered => format!(
            "Store together what is used together, so that one {verb} of 1 MiB or more serves it. \
             A larger buffer alone would only move unwanted bytes."
        ),
        _ => format!(
            "{} 1 MiB or more at a time through a buffer: setvbuf in C, \
             open(buffering=2**20) in Python.",
            way.pick("Read", "Write")
        ),
    };
    let advice = claim.layer.declaration().small_calls_advice.map_or_else(general, |advice| {
        advice.replace("{verb}", verb).replace("{Verb}", way.pick("Read", "Write"))
    });
    Some(Draft::of(stake, sentence, advice).files(stake, |file, claim| {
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
