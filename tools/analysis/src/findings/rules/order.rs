//! Calls in the wrong places: out of order, off the blocks' boundaries, or on data already read.

use logfile::{Counter, Direction, Layer, Record, SIZE_BUCKET_LIMITS};
use text::{bytes, count, counted, exact_bytes, percent};

use super::advice::{Fault, for_worst};
use super::amplification::is_amplified;
use super::draft::{Draft, how_many};
use super::model::{CALL_COST, LARGE_CALL, MANY, Side, both_ways};
use super::reopen::is_reopened;
use super::{Found, Job, Rule};
use crate::File;
use crate::findings::tally::{Claim, Stake};

pub const RANDOM_ACCESS: Rule = Rule {
    code: "random-access",
    // Each open of a structured file goes back to its header.
    claim: |_, file| both_ways(file, jumps).filter(|_| !is_reopened(file)),
    conclude: random_access,
};

/// What the kernel reads ahead by default. Jumps within so much cost nothing more.
const READ_AHEAD: u64 = 128 << 10;

fn jumps(side: Side) -> Option<Claim> {
    let counters = &side.record.counters;
    let forward = side.get(Counter::SequentialReads, Counter::SequentialWrites);
    let jumps = match side.record.layer {
        Layer::STDIO => counters[Counter::Seeks].min(side.calls),
        layer if layer == Layer::POSIX || forward > 0 => {
            // In a random order every other call happens to go forward.
            let backward = side.calls.saturating_sub(forward.saturating_add(counters.opens()));
            let in_order = side.get(Counter::ConsecutiveReads, Counter::ConsecutiveWrites);
            backward.saturating_mul(2).min(side.calls.saturating_sub(in_order))
        }
        _ => 0,
    };
    // Going back to one place again and again is repetition, not disorder.
    let places = side.get(Counter::ReadExtent, Counter::WriteExtent) / side.mean_size().max(1);
    let is_spread = side.get(Counter::ReadExtent, Counter::WriteExtent) > READ_AHEAD && places >= 8;
    (jumps > side.calls / 3 && is_spread && side.mean_size() < LARGE_CALL).then(|| {
        let moved = jumps.saturating_mul(side.mean_size());
        Claim::on(side.record, jumps, moved).with(side.way, side.overhead(jumps))
    })
}

fn random_access(_: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    (stake.calls >= MANY).then(|| {
        let sentence = format!(
            "About {} calls of {} each jumped back and forth in {}, which defeats read-ahead and \
             write-behind.",
            count(stake.calls),
            bytes(stake.bytes / stake.calls),
            how_many(stake),
        );
        let advice = "Sort the accesses by offset and join neighbours, or shuffle large blocks and \
                      then records within memory. If the order must stay, copy the file to a local \
                      SSD or /dev/shm first.";
        let advice = for_worst(Fault::Jumps, stake).unwrap_or(advice);
        Draft::of(stake, sentence, advice).files(stake, |file, claim| {
            let all = file.lowest_cost();
            let share = percent(claim.calls as f64, all.calls as f64);
            let span = file.extent();
            format!(
                "{share} of {} out of order, within {}",
                counted(all.calls, "call"),
                bytes(span)
            )
        })
    })
}

pub const MISALIGNED: Rule = Rule { code: "misaligned", claim: straddles, conclude: misaligned };

/// The size of the blocks that a file's calls should not straddle. On Lustre that is its stripes',
/// whatever `st_blksize` says.
fn block_of(file: &File) -> u64 {
    let components = file.layout.iter().flat_map(|layout| &layout.components);
    let striped = components.filter(|of| of.stripe_size > 0 && !of.targets.is_empty());
    let fullest = striped.max_by_key(|of| of.end.min(file.extent()).saturating_sub(of.start));
    fullest.map_or(file.most(Counter::FileAlignment), |of| of.stripe_size)
}

/// How many of a record's `calls` began off a boundary of `block`. They were counted against another
/// size, which may be a multiple of that.
fn off_boundary(record: &Record, calls: u64, block: u64) -> u64 {
    let of = &record.counters;
    let unaligned = of[Counter::FileUnaligned].min(calls);
    let per_counted = of[Counter::FileAlignment] / block.max(1);
    if per_counted <= 1 {
        return unaligned;
    }
    let steps = record.sizes.ranked().iter().chain(record.strides.ranked()).map(|of| of.0);
    let mut lengths = steps.chain([of[Counter::ReadExtent].max(of[Counter::WriteExtent])]);
    if lengths.all(|length| length % block == 0) {
        return 0;
    }
    // Calls meet the other boundaries of blocks as often as the counted ones.
    calls.saturating_sub((calls - unaligned).saturating_mul(per_counted))
}

fn straddles(job: &Job, file: &File) -> Option<Claim> {
    let is_shared_output = file.ranks() > 1 && file.most(Counter::BytesWritten) > 0;
    let record = file.layers.iter().find(|of| of.counters[Counter::FileUnaligned] > 0)?;
    let block = block_of(file);
    // A call smaller than a block cannot help it, and is a matter of its size. But ranks that
    // write into one block contend for its lock, at any size that is not small.
    let least = if is_shared_output { block.min(LARGE_CALL / 2) } else { block };
    let lesser = SIZE_BUCKET_LIMITS.into_iter().rfind(|&limit| limit < least).unwrap_or(0);
    let sides = || Direction::BOTH.into_iter().filter_map(|way| Side::of(record, way));
    let sum = |figure: &dyn Fn(Side) -> u64| sides().map(figure).fold(0, u64::saturating_add);
    let (calls, small) = (sum(&|side| side.calls), sum(&|side| side.calls_up_to(lesser)));
    let unaligned = off_boundary(record, calls, block).saturating_sub(small);
    let mean = record.counters.bytes() / (calls - small).max(1);
    let in_order = sum(&|side| side.get(Counter::ConsecutiveReads, Counter::ConsecutiveWrites));
    // The cure for a stream of small blocks is larger ones, wherever they begin.
    let is_stream = in_order > calls / 2 && mean < LARGE_CALL / 4;
    if block < 2 || is_stream || unaligned == 0 || mean < least || is_amplified(job, file) {
        return None;
    }
    let extra = unaligned as f64 * CALL_COST.max(block.min(mean) as f64);
    let share = extra / (extra + record.counters.bytes() as f64 + calls as f64 * CALL_COST);
    // A client's cache joins consecutive calls, and so realigns them.
    let claim = Claim::on(record, unaligned, unaligned.saturating_mul(mean))
        .mild_if(in_order > calls / 2 || record.counters[Counter::Writes] == 0);
    Some(sides().fold(claim, |claim, side| claim.with(side.way, side.time * share)))
}

fn misaligned(_: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (worst, _) = stake.worst.first().filter(|_| stake.calls >= MANY)?;
    let block = exact_bytes(block_of(worst));
    let unit = if worst.layout.is_some() { "stripe" } else { "block" };
    let sentence = format!(
        "{} large calls on {} began off a {unit}'s boundary, so each touched a {unit} more than it \
         needed.",
        count(stake.calls),
        how_many(stake),
    );
    let means = for_worst(Fault::Misaligned, stake).or(worst
        .layer(Layer::MPIIO)
        .map(|_| "Collective calls align themselves if the hint `striping_unit` gives that size."));
    let padding = format!("Pad headers and records so that offsets are multiples of {block}.");
    let advice = means.into_iter().fold(padding, |all, more| all + " " + more);
    Some(Draft::of(stake, sentence, advice).files(stake, |file, claim| {
        let memory = match file.most(Counter::MemoryUnaligned) {
            0 => String::new(),
            calls => format!("; {} had an unaligned buffer", count(calls)),
        };
        let (calls, block) = (counted(claim.calls, "call"), block_of(file));
        format!("{calls} not at a multiple of {}{memory}", exact_bytes(block))
    }))
}

pub const REPEATED_READS: Rule =
    Rule { code: "repeated-reads", claim: rereads, conclude: repeated_reads };

fn rereads(job: &Job, file: &File) -> Option<Claim> {
    let side =
        Side::all(file, Direction::Read).filter(|of| of.record.counters[Counter::ReadExtent] > 0);
    let side = side.max_by_key(|side| side.bytes).filter(|_| !file.kind.is_pooled())?;
    // What the job wrote anew, it may well read anew.
    let fresh = side.record.counters[Counter::ReadExtent].max(file.most(Counter::BytesWritten));
    let again = side.bytes.saturating_sub(fresh);
    (again >= fresh && !file.kind.is_array() && !is_amplified(job, file)).then(|| {
        let share = again as f64 / side.bytes as f64;
        Claim::on(side.record, (side.calls as f64 * share) as u64, again)
            .with(Direction::Read, side.time * share)
            // Two passes, such as one to count and one to load, are a common design.
            .mild_if(again < fresh.saturating_mul(2))
    })
}

fn repeated_reads(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (worst, _) =
        stake.worst.first().filter(|_| stake.calls >= MANY || stake.bytes >= 16 << 20)?;
    let sentence = format!(
        "{} of {} were read that the job had read before.",
        bytes(stake.bytes),
        how_many(stake)
    );
    let advice = if let Some(own) = for_worst(Fault::Rereads, stake) {
        own
    } else if worst.ranks() > 1 {
        "Read the data on one rank or one per node and broadcast it, or stage it once to each \
         node's local disk or /dev/shm (`sbcast` in Slurm)."
    } else {
        "Keep the data in memory after the first pass, or stage it once to a local disk or \
         /dev/shm."
    };
    Some(Draft::of(stake, sentence, advice).of_pieces(job, stake).files(stake, |file, _| {
        let (read, extent) = (file.most(Counter::BytesRead), file.most(Counter::ReadExtent));
        let (times, ranks) = (read as f64 / extent as f64, counted(file.ranks().into(), "rank"));
        format!("its {} were read {times:.1} times over, by {ranks}", bytes(extent))
    }))
}
