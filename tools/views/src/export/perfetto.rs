//! A log as a Perfetto trace: the job's time account and throughput, and each traced rank's
//! throughput and calls.
//!
//! The tracks are of the trace's own making, and not Perfetto's processes and threads, since ids
//! repeat from node to node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::{self, Write};

use analysis::Analysis;
use analysis::time::{Part, Stretch};
use logfile::{Event, Layer, Profile, Rank, Timeline, Trace, WallTime};
use text::{seconds, title};

use super::packets::{Interned, Packets, Track};
use super::tables::{is_time, operation};
use crate::time::{OF_WORKERS, capitalised, stretches_of};

/// How many calls are put in order at a time, unless one thread has more.
const BATCH: usize = 2 << 20;

/// A rank, a process, a thread and a layer: what has a track.
type Caller = (Rank, u32, u32, Layer);

fn caller(trace: &Trace) -> Caller {
    (trace.rank, trace.pid, trace.thread, trace.layer)
}

/// Adds a job to the trace.
pub fn write(
    trace: &mut Packets<impl Write>,
    profile: &Profile,
    analysis: &Analysis,
) -> io::Result<()> {
    let program = text::shorten(&text::command_line(&profile.job.command.arguments), 80, " ... ");
    let job = trace.track(None, &format!("Job {}: {program}", profile.job.id()), None)?;
    if let Some((rank, _)) = analysis.time() {
        let group = trace.track(Some(job), &format!("Where the time went on rank {rank}"), None)?;
        account(trace, group, &stretches_of(profile, rank))?;
    }
    throughput(trace, job, &profile.timeline)?;

    let mut sizes = BTreeMap::<Caller, usize>::new();
    profile.traces.iter().for_each(|of| *sizes.entry(caller(&of)).or_default() += of.events.len());
    let mut ranks = profile.ranks.iter().peekable();
    let mut group: Option<(Rank, Track)> = None;
    while !sizes.is_empty() {
        for (caller @ (rank, ..), calls) in next_batch(trace, profile, &mut sizes)? {
            let parent = match group {
                Some((current, track)) if current == rank => track,
                _ => {
                    while ranks.next_if(|of| of.rank < rank).is_some() {}
                    let known = ranks.next_if(|of| of.rank == rank).unwrap_or_default();
                    let hosts: String =
                        known.hosts.iter().map(|host| format!(", {host}")).collect();
                    let track = trace.track(Some(job), &format!("Rank {rank}{hosts}"), None)?;
                    throughput(trace, track, &known.timeline)?;
                    group.insert((rank, track)).1
                }
            };
            slices(trace, parent, caller, calls)?;
        }
    }
    Ok(())
}

/// A counter for each part that took any time, of its share of each stretch.
fn account(trace: &mut Packets<impl Write>, parent: Track, of: &[Stretch]) -> io::Result<()> {
    let mut counter = |name: String, time: &dyn Fn(&Stretch) -> f64| {
        let Some(last) = of.last().filter(|_| of.iter().any(|it| time(it) >= 1.0)) else {
            return Ok(());
        };
        let track = trace.track(Some(parent), &name, Some("%"))?;
        for stretch in of {
            trace.count(track, stretch.start, 100.0 * time(stretch) / stretch.lived.max(1.0))?;
        }
        trace.count(track, WallTime(last.start.0.saturating_add(last.lived as u64)), 0.0)
    };
    for part in Part::ALL {
        counter(capitalised(part.title()), &|stretch| stretch.parts[part])?;
    }
    OF_WORKERS.into_iter().try_for_each(|(part, doing)| {
        counter(format!("Waiting for workers that were {doing}"), &|stretch| stretch.workers[part])
    })
}

fn throughput(trace: &mut Packets<impl Write>, parent: Track, of: &Timeline) -> io::Result<()> {
    for (&(layer, metric), series) in of.0.iter().filter(|((_, metric), _)| !is_time(*metric)) {
        let name = format!("{} {}", title(layer), operation(metric).replace('_', " "));
        let track = trace.track(Some(parent), &name, Some("bytes/s"))?;
        let mut last = None;
        for (start, bytes) in series.bins() {
            if last.replace((start, bytes)).is_none_or(|(_, before)| before != bytes) {
                trace.count(track, start, bytes as f64 / seconds(series.width()))?;
            }
        }
        if let Some((start, _)) = last {
            trace.count(track, WallTime(start.0 + series.width()), 0.0)?;
        }
    }
    Ok(())
}

/// The calls of the first callers in `sizes`, which leave it. A log has them by file.
fn next_batch(
    trace: &mut Packets<impl Write>,
    profile: &Profile,
    sizes: &mut BTreeMap<Caller, usize>,
) -> io::Result<BTreeMap<Caller, Vec<(Event, Interned)>>> {
    let (mut batch, mut total) = (BTreeMap::new(), 0);
    while let Some(next) = sizes.first_entry().filter(|of| total == 0 || total + of.get() <= BATCH)
    {
        let (caller, size) = next.remove_entry();
        batch.insert(caller, Vec::with_capacity(size));
        total += size;
    }
    let mut last: Option<(Vec<u8>, Interned)> = None;
    for row in profile.traces.iter() {
        let Some(calls) = batch.get_mut(&caller(&row)) else { continue };
        let subject = match &last {
            Some((name, subject)) if *name == row.name => *subject,
            _ => {
                let subject = trace.subject(&text::to_unicode(&row.name))?;
                last.insert((row.name, subject)).1
            }
        };
        calls.extend(row.events.into_iter().map(|event| (event, subject)));
    }
    Ok(batch)
}

/// Slices of one track must nest, and asynchronous calls do not. So a call that starts before
/// another has ended goes on a further track of the same name.
fn slices(
    trace: &mut Packets<impl Write>,
    parent: Track,
    (_, pid, thread, layer): Caller,
    mut calls: Vec<(Event, Interned)>,
) -> io::Result<()> {
    let known = [("process", pid), ("thread", thread)].into_iter().filter(|&(_, id)| id != 0);
    let name =
        known.fold(title(layer), |name, (what, id)| format!("{name}, {what} {id}")) + " calls";
    let label = if layer.is_of_files() { "file" } else { "device" };
    calls.sort_unstable_by_key(|&(event, _)| event);
    let (mut tracks, mut ends) = (Vec::new(), BinaryHeap::new());
    for (event, subject) in calls {
        let index = match ends.peek() {
            Some(&Reverse((end, index))) if end <= event.start.0 => {
                ends.pop();
                index
            }
            _ => {
                tracks.push(trace.track(Some(parent), &name, None)?);
                tracks.len() - 1
            }
        };
        ends.push(Reverse((event.start.0.saturating_add(event.duration), index)));
        trace.slice(tracks[index], operation(event.metric), &event, (label, subject))?;
    }
    Ok(())
}
