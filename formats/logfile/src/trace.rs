//! Single reads, writes and device copies, which a log has only if the job was traced.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Ordering;

use crate::table::Row;
use crate::wire::{self, Context};
use crate::{
    Allowance, Error, Layer, Metric, Nanos, Rank, Table, TableBuilder, WallTime, compare_paths,
};

/// One call that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    /// When it began. For a call that was not timed, the last moment known to lie before it.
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

/// Some of one thread's calls on one file or device, in the order in which they returned.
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
        self.events.get_mut(1..).unwrap_or_default().sort_unstable();
    }

    /// Appends all of a thread's `events` on a file to `table`, as rows like this empty one.
    pub fn fill(mut self, events: impl Iterator<Item = Event>, table: &mut TableBuilder<Trace>) {
        for event in events {
            // Rows ascend by their first events, and a request may return after later ones. Only
            // in damaged data does that go on for long.
            if self.events.len() >= Trace::LIMIT && event > self.events[0] {
                table.push(&self);
                self.events.clear();
            }
            if self.events.len() < 16 * Trace::LIMIT {
                self.events.push(event);
            }
        }
        if !self.events.is_empty() {
            table.push(&self);
        }
    }
}

/// The most bytes of traces that a merge leaves, before compression: about thirty million events.
pub const TRACE_BUDGET: u64 = 256 << 20;

/// Brings traces within `budget` by dropping the rows that begin last, and returns how many events
/// of each rank went.
pub(crate) fn fit(traces: &mut Table<Trace>, budget: u64) -> BTreeMap<Rank, u64> {
    let mut dropped = BTreeMap::new();
    let begins = |row: &Trace| row.events.first().map(|event| event.start);
    while traces.size() > budget {
        let mut rows: Vec<_> = traces.iter().map(|row| (begins(&row), row.events.len())).collect();
        rows.sort_unstable();
        // Some room to spare, so that the next merge need not do this again.
        let events: usize = rows.iter().map(|row| row.1).sum();
        let mut room = (events as f64 * 0.9 * budget as f64 / traces.size() as f64) as usize;
        let over = rows.iter().find(|row| room.checked_sub(row.1).map(|r| room = r).is_none());
        let cut = over.and_then(|row| row.0);
        retain(traces, |row| begins(row) < cut, &mut dropped);
    }
    dropped
}

/// Leaves the rows that `keeps` accepts, and adds the others' events to their ranks' `dropped`.
pub(crate) fn retain(
    traces: &mut Table<Trace>,
    keeps: impl Fn(&Trace) -> bool,
    dropped: &mut BTreeMap<Rank, u64>,
) {
    let keeps = |row: &Trace| {
        let keeps = keeps(row);
        if !keeps {
            *dropped.entry(row.rank).or_default() += row.events.len() as u64;
        }
        keeps
    };
    *traces = core::mem::take(traces).into_rows().filter(keeps).collect();
}

impl Row for Trace {
    const BYTE_WEIGHT: u64 = 0;

    fn order(&self, other: &Self) -> Ordering {
        let rest = |of: &Trace| (of.layer, of.rank, of.pid, of.thread, of.events.first().copied());
        compare_paths(&self.name, &other.name).then_with(|| rest(self).cmp(&rest(other)))
    }

    fn weight(&self) -> u64 {
        Allowance::of_name(&self.name)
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
