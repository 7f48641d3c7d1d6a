//! Turning a segment's blocks of events into a log's rows. That happens inside the job, so the
//! events stay encoded while they are sorted by file.

use alloc::collections::BTreeMap;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Acquire;

use logfile::{Event, Rank, Table, TableBuilder, Trace, WallTime, compare_paths};
use sys::clock::{Scale, Span, Ticks};

use super::Walker;
use crate::layout::U8;
use crate::trace::{Coder, EVENT_ROOM, Step, Subject, Target};

/// One thread's events on one subject. An untimed one has a single tick, unless that is where the
/// one before it ended.
#[derive(Default)]
struct Run {
    coder: Coder,
    bytes: Vec<u8>,
}

/// The traces of a segment.
pub(super) fn read(walker: &Walker<'_>, scale: &Scale, rank: Rank, pid: u32) -> Table<Trace> {
    let named = sort_out(walker).into_iter().filter_map(|((subject, thread), run)| {
        let name = match subject.target()? {
            Target::File(place) => walker.place(place),
            Target::Device(number) => number.map(|n| n.to_string().into()).unwrap_or_default(),
        };
        Some((name, (subject.layer(), thread), run.bytes))
    });
    let mut runs: Vec<_> = named.collect();
    runs.sort_unstable_by(|a, b| compare_paths(&a.0, &b.0).then(a.1.cmp(&b.1)));
    // Only a damaged segment has a name twice.
    runs.dedup_by(|a, b| (&a.0, a.1) == (&b.0, b.1));

    let mut table = TableBuilder::default();
    for (name, (layer, thread), bytes) in runs {
        let (mut coder, mut input, mut latest) = (Coder::default(), &bytes[..], WallTime(0));
        let events = core::iter::from_fn(|| {
            let Step { metric, offset, length, span, .. } = coder.take(&mut input)?;
            let span = span.unwrap_or(Span { start: coder.time, end: coder.time });
            let (mut start, duration) = (scale.wall(span.start), scale.nanos(span.ticks()));
            // Untimed calls get a nanosecond each, which keeps their order.
            if duration == 0 {
                start = start.max(WallTime(latest.0.saturating_add(1)));
            }
            latest = WallTime(start.0.saturating_add(duration));
            Some(Event { start, duration, metric, offset, length })
        });
        Trace { name, layer, rank, pid, thread, events: Vec::new() }.fill(events, &mut table);
    }
    table.finish()
}

fn sort_out(walker: &Walker<'_>) -> BTreeMap<(Subject, u32), Run> {
    let arena = walker.arena;
    let links = core::iter::successors(arena.header().traces.get(), |&at| {
        walker.visit(at).and_then(|block| block.next.get())
    });
    // Sound blocks do not overlap, which bounds the work on damaged ones.
    let mut allowance = arena.size();
    let mut runs = BTreeMap::<(Subject, u32), Run>::new();
    let mut clocks = BTreeMap::<u32, Ticks>::new();
    let out: [U8; EVENT_ROOM] = core::array::from_fn(|_| U8::default());
    for at in links.collect::<Vec<_>>().into_iter().rev() {
        let Some(block) = arena.get(at) else { continue };
        let (used, thread) = (block.used.0.load(Acquire), block.thread.get());
        let Some(rest) = allowance.checked_sub(used.into()) else { break };
        allowance = rest;
        let (mut coder, mut input) = (Coder::default(), arena.bytes_after(at, used as usize));
        // An untimed call came after the thread's last timed one, and after its block was begun.
        let clock = clocks.entry(thread).or_default();
        *clock = Ticks(block.start.get()).max(*clock);
        while let Some(mut step) = input.as_mut().and_then(|input| coder.take(input)) {
            *clock = coder.time.max(*clock);
            let run = runs.entry((step.subject, thread)).or_default();
            if run.coder.time != *clock {
                step.span.get_or_insert(Span { start: *clock, end: *clock });
            }
            let len = run.coder.put(step, &out);
            run.bytes.extend(out[..len].iter().map(U8::get));
        }
    }
    runs
}
