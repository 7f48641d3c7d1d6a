//! Ranks that do not work together: each for itself on a shared file, or one for all.

use logfile::{Counter, Kind, Layer, NANOS_PER_SECOND};
use text::{bytes, count, counted, duration, seconds, some_of_many};

use super::advice::{Fault, for_format};
use super::draft::{Draft, causes, collective_advice, how_many, name};
use super::model::{LARGE_CALL, MANY, Side, both_ways};
use super::program::Format;
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Stake};
use crate::{Balance, File, RankUse, Top};

pub const INDEPENDENT_MPIIO: Rule =
    Rule { code: "independent-mpiio", claim: uncoordinated, conclude: independent_mpiio };

fn uncoordinated(_: &Job, file: &File) -> Option<Claim> {
    let independent = |side: Side| {
        let calls = side.get(Counter::IndependentReads, Counter::IndependentWrites);
        let calls =
            calls.saturating_add(side.get(Counter::NonblockingReads, Counter::NonblockingWrites));
        if side.record.layer != Layer::MPIIO || calls <= side.calls / 2 {
            return None;
        }
        // A call through a view with gaps falls apart into many beneath.
        let beneath = file.layer(Layer::POSIX).and_then(|posix| Side::of(posix, side.way));
        let pieces = Side { calls: beneath.map_or(0, |of| of.calls).max(side.calls), ..side };
        let share = (calls as f64 / side.calls as f64).min(1.0);
        let claim = Claim::on(side.record, calls, (side.bytes as f64 * share) as u64);
        let time = pieces.overhead(pieces.calls) * share;
        Some(claim.with(side.way, time).mild_if(pieces.mean_size() >= LARGE_CALL))
    };
    // A rank that does all of a file's I/O has nobody to join its calls with.
    let busiest = file.layer(Layer::MPIIO)?.spread().slowest.bytes;
    let is_joint = file.ranks() > 1 && busiest < file.layer(Layer::MPIIO)?.counters.bytes();
    both_ways(file, independent).filter(|_| is_joint && file.kind != Kind::POOL)
}

fn independent_mpiio(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (worst, claim) = stake.worst.first()?;
    let beneath = worst.lowest_cost();
    let falls_apart = !claim.is_mild && beneath.calls >= MANY.max(claim.calls.saturating_mul(2));
    (stake.calls >= MANY || falls_apart).then(|| {
        let outcome = match falls_apart {
            true => format!(
                "and MPI split them into pieces of {}, which it could not join with other ranks'",
                bytes(beneath.bytes() / beneath.calls)
            ),
            false => "so MPI could not join them into large ones".into(),
        };
        let sentence = format!(
            "The ranks made {} independent MPI-IO calls of {} each on {} that they share, {outcome}.",
            count(stake.calls),
            bytes(stake.bytes / stake.calls.max(1)),
            how_many(stake),
        );
        let advice = if let Some(own) = stake.worst.iter().find_map(|(file, _)| collective_advice(file)) {
            own.into()
        } else {
            let nodes = match job.analysis.hosts.len() {
                0 => "the number of nodes".into(),
                hosts => format!("the number of nodes, {hosts}"),
            };
            format!(
                "Use `MPI_File_write_at_all` and `MPI_File_read_at_all`, with a view that describes \
                 all of a rank's pieces. Start with the `cb_nodes` hint at {nodes}."
            )
        };
        Draft::of(stake, sentence, advice).files(stake, |file, claim| {
            let collective = file
                .most(Counter::CollectiveReads)
                .saturating_add(file.most(Counter::CollectiveWrites));
            let ranks = counted(file.ranks().into(), "rank");
            format!(
                "{} independent and {} collective calls by {ranks}",
                count(claim.calls),
                count(collective)
            )
        })
    })
}

pub const RANK_IMBALANCE: Rule =
    Rule { code: "rank-imbalance", claim: |_, _| None, conclude: rank_imbalance };

fn rank_imbalance(job: &Job, _: &Stake, earlier: &[Found]) -> Option<Draft> {
    let Balance { slowest, median, fastest } = Balance::of(&job.analysis.ranks, RankUse::held)?;
    // A rank that only waited longer for the others is not the one that they waited for.
    let gap = (slowest.held() - median.held()).min(slowest.waited.saturating_sub(median.waited));
    let exceeds = |ours: u64, theirs: u64| ours as f64 > 1.5 * theirs as f64;
    let has_more_work = exceeds(slowest.cost.bytes(), median.cost.bytes().max(1 << 20))
        || exceeds(slowest.cost.calls, median.cost.calls.max(MANY));
    // With like work, ranks differ by chance as the storage and the CPUs serve them in turn. A
    // straggler is far out: Tukey's fence, and twice the median.
    let mut times: Vec<_> = job.analysis.ranks.iter().map(|rank| rank.held()).collect();
    times.sort_unstable();
    let [lower, upper] = [1, 3].map(|quarters| times[(times.len() - 1) * quarters / 4] as f64);
    let is_straggler = gap >= NANOS_PER_SECOND.max(median.held())
        && slowest.held() as f64 > upper + 1.5 * (upper - lower);
    if !(is_straggler || has_more_work && gap > median.held() / 2) {
        return None;
    }
    let sentence = format!(
        "Rank {} spent {} in I/O and the median rank {}, so the job waited about {} for it.",
        slowest.rank,
        duration(slowest.held()),
        duration(median.held()),
        duration(gap),
    );
    let own = |file: &&File| file.costliest_layer().spread().slowest.rank == slowest.rank;
    let file = job.analysis.files.iter().find(own);
    let advice = match file.and_then(|file| for_format(Fault::OneRank, Format::of(file)?)) {
        _ if !has_more_work => {
            "It had no more to do than the others, so look for what the slow ranks have in common: a \
             node, a storage target, or a lock on a shared file."
        }
        Some(advice) => advice,
        None if job.profile.job.uses_mpi() => {
            "Share the I/O out evenly: let each rank read or write its own part, as with collective \
             MPI-IO or parallel HDF5, or overlap this rank's I/O with the others' computing."
        }
        None => {
            "Share the I/O out evenly, so that each rank reads or writes its own part, or let this \
             rank do it in the background."
        }
    };
    let mut slow = Top::new(8);
    let laggards = job.analysis.ranks.iter().filter(|rank| rank.held() > median.held() + gap / 2);
    let many = laggards.inspect(|of| slow.offer((of.held(), 0), || of.rank)).count() as u64;
    let slow = slow.finish();
    let work =
        |of: &RankUse| format!("{} in {}", bytes(of.cost.bytes()), counted(of.cost.calls, "call"));
    let mut draft = Draft::new(gap, sentence, advice)
        .figure("slowest_s", seconds(slowest.held()))
        .figure("median_s", seconds(median.held()))
        .figure("fastest_s", seconds(fastest.held()))
        .figure("slow_ranks", many)
        .lines([format!("It moved {}, and the median rank {}.", work(&slowest), work(&median))])
        .lines((many > 1).then(|| {
            let ranks = some_of_many(slow.iter().map(ToString::to_string), many);
            format!("{} ranks were at least half as far behind: {ranks}.", count(many))
        }));
    if let Some(file) = file {
        let time = duration(file.costliest_layer().spread().slowest.time);
        draft.evidence.lines.push(format!("{}: it spent {time} on this file.", name(&file.name)));
        draft.evidence.files.push(file.name.clone());
    }
    draft.evidence.ranks = slow;
    let behind = |found: &Found| found.loss(&slowest).saturating_sub(found.loss(&median));
    draft.causes = causes(earlier, gap, behind);
    Some(draft)
}
