//! Single reads, writes and device copies, which a log has only if the job was traced.

use alloc::vec::Vec;
use core::cmp::Ordering;

use crate::table::Row;
use crate::wire::{self, Context};
use crate::{Error, Layer, Metric, Nanos, Rank, WallTime, compare_paths};

/// One call that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    /// When it began.
    pub start: WallTime,
    /// How long it took; 0 for a call that was not timed.
    pub duration: Nanos,
    /// What its bytes count as: read, written, or copied in one of the directions.
    pub metric: Metric,
    /// Where in the file it began, if that is known.
    pub offset: Option<u64>,
    /// Its bytes.
    pub length: u64,
}

/// Some of one thread's calls on one file or device, in the order in which they began.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The file's absolute path. For a device, its number, or nothing if that is unknown.
    pub name: Vec<u8>,
    /// The layer.
    pub layer: Layer,
    /// The thread's rank.
    pub rank: Rank,
    /// Its process id, or 0 if unknown.
    pub pid: u32,
    /// Its own id, or 0 if unknown.
    pub thread: u32,
    /// The calls. A writer starts a new row after [`Trace::LIMIT`] of them.
    pub events: Vec<Event>,
}

impl Trace {
    /// The most events that a row is given, so that its block stays small.
    pub const LIMIT: usize = 1 << 14;

    /// Adds the events of a row of the same thread that starts with the same event.
    pub fn merge(&mut self, other: &Trace) {
        self.events.extend(&other.events);
        self.events.sort_unstable();
    }
}

impl Row for Trace {
    fn order(&self, other: &Self) -> Ordering {
        let rest = |of: &Trace| (of.layer, of.rank, of.pid, of.thread, of.events.first().copied());
        compare_paths(&self.name, &other.name).then_with(|| rest(self).cmp(&rest(other)))
    }

    fn put(&self, out: &mut Vec<u8>, context: &mut Context) {
        context.put_name(out, &self.name);
        wire::put_value(out, &(self.layer, self.rank, self.pid, self.thread, self.events.len()));
        // Like values stand together, where they compress best.
        out.extend(self.events.iter().map(|event| event.metric.0));
        self.events.iter().for_each(|event| wire::put(out, event.length));
        let mut expected = 0;
        for event in &self.events {
            let place = event.offset.map_or(0, |offset| offset.wrapping_add(1));
            wire::put_step(out, expected, place);
            expected = place.wrapping_add(event.length);
        }
        self.events.iter().for_each(|event| context.put_time(out, event.start.0));
        self.events.iter().for_each(|event| wire::put(out, event.duration));
    }

    fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error> {
        let name = context.take_name(input)?;
        let (layer, rank, pid, thread) = wire::take_value(input)?;
        let metrics = wire::take_bytes(input)?;
        // Each event has four numbers still to come, so a false count allocates little.
        if metrics.len() > input.len() / 4 {
            return Err(wire::MALFORMED);
        }
        let blank = |&metric| {
            let metric = Metric(metric);
            Event { start: WallTime(0), duration: 0, metric, offset: None, length: 0 }
        };
        let mut events: Vec<Event> = metrics.iter().map(blank).collect();
        for event in &mut events {
            event.length = wire::take(input)?;
        }
        let mut expected = 0;
        for event in &mut events {
            let place = wire::take_step(input, expected)?;
            event.offset = place.checked_sub(1);
            expected = place.wrapping_add(event.length);
        }
        for event in &mut events {
            event.start = WallTime(context.take_time(input)?);
        }
        for event in &mut events {
            event.duration = wire::take(input)?;
        }
        Ok(Trace { name, layer, rank, pid, thread, events })
    }
}
