//! Calls that hung, and I/O that no hook saw.

use logfile::{
    Counter, Direction, Layer, NANOS_PER_SECOND, Nanos, Operation, UnfinishedCall, WallTime,
    is_stall,
};
use serde_json::json;
use text::{bytes, count, counted, duration, local_time, seconds, title};

use super::draft::{Draft, how_many, name};
use super::model::{Side, costliest};
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Part, Stake};
use crate::{File, Stall, metadata_calls};

/// How many of the longest stalls are told one by one.
const STALLS_TOLD: usize = 5;
/// Unseen bytes are taken to move at this many a second, unless seen ones tell better.
const USUAL_RATE: f64 = (1u64 << 30) as f64;

const PEER_ADVICE: &str = "Check that the node can reach that peer and that the peer is up, and give \
                           the client a timeout and retries.";

pub const STUCK_IO: Rule = Rule { code: "stuck-io", claim: stalls, conclude: stuck_io };

/// The file's longest stall.
fn stalls(job: &Job, file: &File) -> Option<Claim> {
    let transfers = Direction::BOTH.into_iter().flat_map(|way| Side::all(file, way));
    let claim = costliest(transfers.filter_map(stall).chain(stalled_metadata(file)))?;
    // With more time in calls than the run had, some threads waited while others worked.
    let rank = file.layer(claim.layer)?.spread().slowest.rank;
    let place = job.analysis.ranks.binary_search_by_key(&rank, |of| of.rank);
    let time = place.map_or(0, |at| job.analysis.ranks[at].cost.time());
    Some(claim.mild_if(time / 2 > job.analysis.run_time && claim.bytes == 0))
}

/// The log has no longest metadata call, so this goes by the mean of one rank's.
pub fn stalled_metadata(file: &File) -> Option<Claim> {
    let record = file.layers.iter().find(|of| of.layer.reaches_kernel())?;
    let (time, calls) = (record.counters[Counter::MetaTime], metadata_calls(&record.counters));
    (file.ranks() == 1 && is_stall(time / calls.max(1), 0))
        .then(|| Claim::on(record, calls, 0).with(Part::Meta, time as f64))
}

fn stall(side: Side) -> Option<Claim> {
    let time = side.get(Counter::SlowestReadTime, Counter::SlowestWriteTime);
    let size = side.get(Counter::SlowestReadSize, Counter::SlowestWriteSize);
    let others = (side.time - time as f64).max(0.0) / (side.calls - 1).max(1) as f64;
    // A collective call also waits for the other ranks' computing.
    let stands_out = !side.record.layer.may_be_collective()
        && is_stall(time, size)
        && time as f64 > 100.0 * others;
    stands_out.then(|| Claim::on(side.record, 1, size).with(side.way, time as f64))
}

const STUCK_ADVICE: &str = "A call that hangs waits for a server, a lock or the other end of a \
    named pipe. Give the administrators the file, the node and the time; `iolens top` shows such \
    calls while a job runs.";
const IDLE_ADVICE: &str = "Several threads were in calls at once and these moved nothing, as when \
    a thread waits for work on a named pipe. That costs the job nothing. If these are regular files, \
    give the administrators the file, the node and the time.";

fn stuck_io(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let stalled = stake.worst.first().map(|(file, claim)| {
        let (time, files) = (claim.time() as Nanos, how_many(stake));
        let sentence =
            format!("Calls on {files} stalled for up to {} before they returned.", duration(time));
        let advice = if claim.is_mild { IDLE_ADVICE } else { STUCK_ADVICE };
        let mut draft = Draft::of(stake, sentence, advice).files(stake, |_, claim| {
            let what = match claim.bytes {
                0 => counted(claim.calls, "call") + " that moved no data",
                moved => format!("one call of {}", bytes(moved)),
            };
            format!("{} in {what}", duration(claim.time() as Nanos))
        });
        draft.evidence.ranks.push(file.costliest_layer().spread().slowest.rank);
        // The log does not say whether the job waited for that thread.
        Draft { time: if claim.is_mild { 0 } else { time }, ..draft }
    });
    let mut timed = crate::stalls(job.profile);
    timed.sort_by_key(|stall| std::cmp::Reverse(stall.length));
    // With no file to show for it, a long call may be a sync that had much to write.
    let stalled = stalled.or_else(|| {
        let time = timed.first()?.length;
        let sentence = format!("Calls stalled for up to {} before they returned.", duration(time));
        Some(Draft { firm: 0.0, ..Draft::new(time, sentence, STUCK_ADVICE) })
    });
    let draft = stalled.into_iter().chain(unfinished(job)).max_by_key(|draft| draft.time)?;
    // A minute is no share of a week, and is still what the administrators need to hear of.
    Some(with_times(Draft { is_always_told: true, ..draft }, job, &timed))
}

/// Adds when the `stalls` were, which come longest first.
fn with_times(mut draft: Draft, job: &Job, stalls: &[Stall]) -> Draft {
    let mut told = stalls[..stalls.len().min(STALLS_TOLD)].to_vec();
    told.sort_by_key(|stall| stall.start);
    let since = |stall: &Stall| stall.start.since(job.profile.job.start);
    for stall in &told {
        let who = match stall.ranks {
            1 => format!("rank {}", stall.worst),
            ranks => format!("{} ranks", count(ranks)),
        };
        let (at, length) = (duration(since(stall)), duration(stall.length));
        let date = local_time(stall.start);
        let line = format!("At {date}, {at} into the run, {who} stalled for about {length}.");
        draft.evidence.lines.push(line);
        if stall.ranks == 1 && !draft.evidence.ranks.contains(&stall.worst) {
            draft.evidence.ranks.push(stall.worst);
        }
    }
    if stalls.len() > told.len() {
        let time = duration(stalls.iter().map(|stall| stall.length).sum());
        let all = counted(stalls.len() as u64, "stall");
        draft.evidence.lines.push(format!("In all, {all} lasted {time}."));
    }
    let json = |of: &Stall| {
        let [start, length] = [since(of), of.length].map(seconds);
        json!({"start_s": start, "length_s": length, "ranks": of.ranks, "rank": of.worst.0})
    };
    if told.is_empty() {
        draft
    } else {
        draft.figure("stalls", Vec::from_iter(told.iter().map(json)))
    }
}

fn unfinished(job: &Job) -> Option<Draft> {
    let (calls, end) = (&job.profile.losses.unfinished, job.profile.job.end);
    let oldest = calls.iter().min_by_key(|call| call.start)?;
    let what = |call: &UnfinishedCall| {
        let link = match (call.layer, call.operation) {
            (Layer::NETWORK, Operation::READ) => "from",
            (Layer::NETWORK, Operation::WRITE | Operation::CONNECT) => "to",
            _ => "of",
        };
        let file = if call.file.is_empty() {
            String::new()
        } else {
            format!(" {link} {}", name(&call.file))
        };
        format!("{} {}{file} on rank {}", title(call.layer), call.operation.name(), call.rank)
    };
    let time = end.since(oldest.start);
    let sentence = match time {
        0 => format!(
            "A {} had not returned when its process died; the log does not say how long it hung.",
            what(oldest)
        ),
        _ => format!(
            "A {} had not returned when its process died, and hung for up to {}.",
            what(oldest),
            duration(time)
        ),
    };
    let line = |call: &UnfinishedCall| {
        let since = duration(call.start.since(job.profile.job.start));
        format!("{}, in process {}, began {since} into the run.", what(call), call.pid)
    };
    let all = job.analysis.processes[Counter::UnfinishedCalls].max(calls.len() as u64);
    let advice = if oldest.layer == Layer::NETWORK { PEER_ADVICE } else { STUCK_ADVICE };
    let mut draft = Draft::new(time, sentence, advice)
        .figure("calls", all)
        .lines(calls.iter().take(3).map(line))
        .lines((all > 3).then(|| format!("In all, {} had not returned.", counted(all, "call"))));
    draft.evidence.files = calls
        .iter()
        .take(3)
        .map(|call| call.file.clone())
        .filter(|name| !name.is_empty())
        .collect();
    draft.evidence.ranks.push(oldest.rank);
    // When a process died is not known. While its rank went on with I/O, the job did not hang.
    let rank = job.profile.ranks.iter().find(|rank| rank.rank == oldest.rank).unwrap_or_default();
    let last =
        rank.totals.values().map(|of| of[Counter::LastRead].max(of[Counter::LastWrite])).max();
    draft.firm =
        end.since(oldest.start.max(WallTime(last.unwrap_or(0)))) as f64 / time.max(1) as f64;
    Some(Draft { is_always_told: true, ..draft })
}

pub const UNSEEN_IO: Rule = Rule { code: "unseen-io", claim: mapped, conclude: unseen_io };

/// A log of an earlier release has mappings, but not their faults.
fn mapped(job: &Job, file: &File) -> Option<Claim> {
    let record =
        file.layer(Layer::POSIX).filter(|_| !job.analysis.layers.contains_key(&Layer::MMAP))?;
    let length = record.counters[Counter::BytesMapped];
    // What lies in /dev/shm is memory, as are MPI's own segments.
    (length >= 1 << 20 && !file.name.starts_with(b"/dev/shm/"))
        .then(|| Claim::on(record, record.counters[Counter::Mmaps], length))
}

fn unseen_io(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let analysis = job.analysis;
    let (seen, (read, written)) = (analysis.cost(), analysis.unseen);
    let (unseen, rings) = (read.saturating_add(written), analysis.processes[Counter::UnseenRings]);
    let is_mapped = stake.bytes > seen.bytes() / 4;
    let (sentence, advice) = if unseen > 0 {
        (
            format!(
                "The kernel counted {} read and {} written that no hook saw, so the other \
                 findings miss that I/O.",
                bytes(read),
                bytes(written)
            ),
            "Link the program dynamically and let it call libc, or look at the rest with `strace \
             -c -f`.",
        )
    } else if rings > 0 {
        (
            format!(
                "I/O through {} was not seen, so the other findings miss it.",
                counted(rings, "io_uring ring")
            ),
            "Enter the ring through a shared liburing, or profile a run with another I/O engine.",
        )
    } else if is_mapped {
        (
            format!(
                "The job mapped {} into memory, and this log has none of the page faults by which it \
                 read and wrote there.",
                how_many(stake)
            ),
            "On a network file system, page faults are small reads. Compare with a run that reads \
             the files, or ask for them ahead with `madvise(MADV_WILLNEED)`.",
        )
    } else {
        return None;
    };
    let per_byte = match seen.bytes() {
        bytes if bytes >= unseen.max(1) => seen.time() as f64 / bytes as f64,
        _ => NANOS_PER_SECOND as f64 / USUAL_RATE,
    };
    let time = (unseen as f64 * per_byte / analysis.ranks.len().max(1) as f64) as Nanos;
    let draft =
        Draft::new(time.min(analysis.run_time.saturating_sub(analysis.waited())), sentence, advice)
            .figure("bytes_read", read)
            .figure("bytes_written", written)
            .figure("rings", rings)
            .figure("bytes_mapped", stake.bytes)
            .lines([format!(
                "The hooks saw {} in {}.",
                bytes(seen.bytes()),
                counted(seen.calls, "call")
            )])
            .files(stake, |_, claim| {
                format!("{}, {} in all", counted(claim.calls, "mapping"), bytes(claim.bytes))
            });
    Some(Draft { is_always_told: true, ..draft })
}
