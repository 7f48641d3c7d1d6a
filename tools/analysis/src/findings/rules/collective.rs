//! Ranks that wait in collective calls: for one that comes late, or for one that does all the I/O.

use logfile::{Counter, Layer, NANOS_PER_SECOND, Nanos};
use text::{bytes, count, counted, duration, percent, seconds, title};

use super::draft::{Draft, causes};
use super::model::Side;
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Stake};
use crate::time::Part;
use crate::{File, RankUse};

/// Ranks drift apart by less than this without any fault.
const LEAST_DELAY: Nanos = NANOS_PER_SECOND / 4;
/// The most that the exchange of data is taken to cost: for a byte, at 50 MiB/s, and for a call.
const EXCHANGED_BYTE: Nanos = 20;
const EXCHANGE: Nanos = NANOS_PER_SECOND / 1000;
/// A file gains from a further aggregator for each so many bytes, up to so many aggregators.
const BYTES_PER_AGGREGATOR: u64 = 8 << 20;
const MOST_AGGREGATORS: u64 = 16;

pub const LATE_RANK: Rule = Rule { code: "late-rank", claim: |_, _| None, conclude: late_rank };

fn late_rank(job: &Job, _: &Stake, earlier: &[Found]) -> Option<Draft> {
    one_late(job, earlier).into_iter().chain(late_by_turns(job)).max_by_key(|draft| draft.time)
}

/// The time that ranks spent in collective calls only because others had not come yet.
pub fn lateness(job: &Job) -> Nanos {
    let drafts = one_late(job, &[]).into_iter().chain(late_by_turns(job));
    drafts.fold(0, |all, draft| all.saturating_add(draft.time))
}

fn in_storage(of: &RankUse) -> Nanos {
    of.libraries.time.saturating_sub(of.libraries.computing.saturating_add(of.libraries.peers))
}

/// Where each rank is late at times, all of them wait. That shows once they wait for longer than all
/// ranks' storage calls would take one after another, and a slow exchange of their data.
fn late_by_turns(job: &Job) -> Option<Draft> {
    let joint = || job.analysis.ranks.iter().filter(|of| of.libraries.collective_calls > 0);
    joint().nth(1)?;
    let least = joint().min_by_key(|of| of.libraries.peers)?;
    let storage = joint().map(in_storage).fold(0, u64::saturating_add);
    let exchange = joint().map(|of| {
        let for_calls = of.libraries.collective_calls.saturating_mul(EXCHANGE);
        of.cost.bytes().saturating_mul(EXCHANGED_BYTE).saturating_add(for_calls)
    });
    let computing = joint().map(|of| of.libraries.computing).max()?;
    let needed = storage.saturating_add(exchange.max()?).saturating_add(computing);
    let delay = least.libraries.peers.saturating_sub(needed);
    if delay < LEAST_DELAY.max(needed / 2) {
        return None;
    }
    let sentence = format!(
        "Every rank waited {} or more for the others in collective {} calls, and all their time on \
         storage was {}. Most likely they take turns at coming late.",
        duration(least.libraries.peers),
        title(least.libraries.layers?[1]),
        duration(storage),
    );
    let is_crowded = |of: &RankUse| of.time.is_some_and(|it| it.parts[Part::CpuQueue] > delay / 4);
    let is_crowded = joint().any(is_crowded);
    let advice = match is_crowded {
        true => "They also waited for cores, so first give each rank a core of its own.",
        false => {
            "Balance the work within each step, or make the calls less often. An `MPI_Barrier` just \
             before the call takes this wait out of it; if not, MPI is slow to exchange the pieces."
        }
    };
    let draft = Draft::new(delay, sentence, advice)
        .figure("least_wait_s", seconds(least.libraries.peers))
        .figure("storage_s", seconds(storage));
    // Darshan does not time the locks for which a collective call may wait.
    Some(Draft { firm: if is_crowded || least.time.is_none() { 0.0 } else { 1.0 }, ..draft })
}

/// The rank that comes last waits for nobody, and so has the least time in collective calls.
fn one_late(job: &Job, earlier: &[Found]) -> Option<Draft> {
    let joint = || job.analysis.ranks.iter().filter(|of| of.libraries.collective_calls > 0);
    // A rank that is served first leaves early, and then waits in its next call of MPI.
    let waiting = |of: &RankUse| {
        let all = of.time.map_or(0, |account| account.parts[Part::Peers]);
        of.libraries.time.saturating_add(all.saturating_sub(of.libraries.peers))
    };
    let late = joint().min_by_key(|of| of.libraries.time)?;
    let is_alike = |of: &&RankUse| of.libraries.collective_calls == late.libraries.collective_calls;
    let mut others: Vec<_> = joint().filter(is_alike).filter(|of| of.rank != late.rank).collect();
    others.sort_by_key(|of| of.libraries.time);
    let usual = *others.get(others.len() / 2)?;
    // They wait for the busiest aggregator's storage calls in any case.
    let needed = joint().map(in_storage).max()?.max(late.libraries.time);
    let delay = usual.libraries.time.saturating_sub(needed);
    let delay = delay.min(waiting(usual).saturating_sub(waiting(late)));
    if delay < LEAST_DELAY.max(needed / 2) {
        return None;
    }
    let layer = title(usual.libraries.layers?[1]);
    let sentence = format!(
        "Rank {} came late to collective {layer} calls, and the other ranks waited about {} for it \
         there. That is not time on storage.",
        late.rank,
        duration(delay),
    );
    let extra = late.time.zip(usual.time).and_then(|(late, usual)| {
        let more = |part| (part, late.parts[part].saturating_sub(usual.parts[part]));
        Part::ALL.map(more).into_iter().max_by_key(|of| of.1).filter(|of| of.1 > delay / 4)
    });
    let advice = match extra {
        Some((Part::Compute, _)) => {
            "Balance the work between the ranks. Faster storage would not help."
        }
        Some((Part::CpuQueue, _)) => {
            "Give each rank a core of its own, and check how they are bound."
        }
        Some((part, _)) if Part::IO.contains(&part) => {
            "Share this rank's other I/O out, or let it do that in the background."
        }
        _ => {
            "Find what this rank does before each call that the others do not. An `MPI_Barrier` just \
             before the call shows the wait apart from the I/O."
        }
    };
    let times = [late, usual].map(|of| duration(of.libraries.time));
    let mut draft = Draft::new(delay, sentence, advice)
        .lines([format!("It spent {} in those calls, and the median rank {}.", times[0], times[1])])
        .lines(extra.map(|(part, time)| {
            format!(
                "It has {} more than the median rank under \"{}\".",
                duration(time),
                part.title()
            )
        }))
        .figure("late_rank_s", seconds(late.libraries.time))
        .figure("median_s", seconds(usual.libraries.time));
    draft.evidence.ranks.push(late.rank);
    // Ranks that share cores are late by turns, and a run for a test often has too few.
    draft.firm = if matches!(extra, Some((Part::CpuQueue, _))) { 0.0 } else { 1.0 };
    draft.causes =
        causes(earlier, delay, |found| found.loss(late).saturating_sub(found.loss(usual)));
    Some(draft)
}

pub const SINGLE_AGGREGATOR: Rule =
    Rule { code: "single-aggregator", claim: funnelled, conclude: single_aggregator };

/// How many aggregators a file could keep busy. On one node, a second is the most that is likely to help.
fn wanted(job: &Job, file: &File) -> u64 {
    let nodes = match job.analysis.hosts.len() as u64 {
        0 => MOST_AGGREGATORS,
        nodes => nodes.clamp(2, MOST_AGGREGATORS),
    };
    (file.lowest_cost().bytes() / BYTES_PER_AGGREGATOR).min(file.ranks().into()).min(nodes)
}

fn funnelled(job: &Job, file: &File) -> Option<Claim> {
    use Counter::*;
    let (above, beneath) = (file.layer(Layer::MPIIO)?, file.layer(Layer::POSIX)?);
    let (busiest, wanted) = (beneath.spread().slowest, wanted(job, file));
    let is_shared_out = above.spread().slowest.bytes < above.counters.bytes() / 4 * 3;
    let is_funnelled = busiest.bytes >= beneath.counters.bytes() / 10 * 9;
    // Only the aggregator's time on storage would be shared out.
    let held = busiest.time as f64 / above.spread().slowest.time.max(1) as f64;
    let share = held.min(1.0) * (1.0 - 1.0 / wanted.max(1) as f64);
    let is_collective = |side: &Side| {
        side.get(CollectiveReads, CollectiveWrites) > 0 || side.get(SplitReads, SplitWrites) > 0
    };
    let sides = logfile::Direction::BOTH.into_iter().filter_map(|way| Side::of(above, way));
    let claims = sides
        .filter(is_collective)
        .map(|side| Claim::on(above, side.calls, side.bytes).with(side.way, side.time * share));
    let claim =
        claims.reduce(Claim::join).filter(|_| is_shared_out && is_funnelled && wanted > 1)?;
    // That is ROMIO's default on one node.
    Some(claim.mild_if(job.analysis.hosts.len() == 1))
}

fn single_aggregator(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (worst, _) = stake.worst.first()?;
    let beneath = worst.layer(Layer::POSIX)?;
    let (busiest, wanted) = (beneath.spread().slowest, wanted(job, worst));
    let sentence = format!(
        "Rank {} alone moved {} of a shared file's bytes to and from storage, as MPI-IO's only \
         aggregator, and the other {} waited for it in collective calls.",
        busiest.rank,
        percent(busiest.bytes as f64, beneath.counters.bytes() as f64),
        match worst.ranks().saturating_sub(1) {
            1 => "rank".into(),
            ranks => counted(ranks.into(), "rank"),
        },
    );
    let has_one_stripe = worst.layout.as_ref().is_some_and(|layout| {
        layout.components.iter().all(|component| component.targets.len() <= 1)
    });
    let advice = match job.analysis.hosts.len() {
        _ if has_one_stripe => format!(
            "On Lustre, MPI-IO takes one aggregator for each stripe, and this file has one. Create it \
             with more: `lfs setstripe -c {wanted} FOLDER`, or the hint `striping_factor={wanted}`."
        ),
        1 => format!(
            "One aggregator for each node is the usual default. If the storage is faster than one \
             process, try ROMIO's hints `cb_config_list=*:{wanted}` and `cb_nodes={wanted}`, or \
             `--mca io_ompio_num_aggregators {wanted}` under Open MPI's OMPIO."
        ),
        _ => format!("Ask for more aggregators, with the hint `cb_nodes={wanted}`."),
    };
    let mut draft = Draft::of(stake, sentence, advice).files(stake, |file, claim| {
        let busiest = file.layer(Layer::POSIX).unwrap_or(beneath).spread().slowest;
        format!(
            "{} ranks asked for {}, and rank {} moved {} in {}",
            count(file.ranks().into()),
            bytes(claim.bytes),
            busiest.rank,
            bytes(busiest.bytes),
            duration(busiest.time)
        )
    });
    draft.evidence.ranks.push(busiest.rank);
    Some(draft.figure("advised_aggregators", wanted))
}
