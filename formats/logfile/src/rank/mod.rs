//! A rank's totals and time series, which are kept whatever becomes of its file records.

mod bins;
mod coder;
mod dense;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;

use crate::table::Row;
use crate::wire::{self, Context};
use crate::{Counters, Error, Layer, Metric, Rank, Resolution, Series, Timeline, WallTime};

/// From this many ranks on, their rows are most of a log, and most of a row is the noise in the
/// last digits of its times.
pub(crate) const MANY: u32 = 32;
/// The nanoseconds to which their moments are kept, which is finer than nodes' clocks agree.
const MOMENT: u64 = 1 << 13;
/// The most bins over such a rank's life. It is what a heat map of Darshan's has.
const BINS: u64 = 200;
/// How a section of dense rows starts. No plain row does: it is a 0 in more bytes than it needs.
const DENSE: [u8; 2] = [0x80, 0];

/// All that a rank's processes did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankProfile {
    /// The rank.
    pub rank: Rank,
    /// Where it ran: one host, unless it was restarted elsewhere.
    pub hosts: BTreeSet<String>,
    /// When its first process started.
    pub start: WallTime,
    /// When its last process was last seen.
    pub end: WallTime,
    /// Its records' counters merged per layer, excluded files apart, and [`Layer::PROCESS`].
    pub totals: BTreeMap<Layer, Counters>,
    /// Its I/O over time, excluded files apart.
    pub timeline: Timeline,
}

impl RankProfile {
    /// Adds more of the same rank.
    pub fn merge(&mut self, other: &RankProfile) {
        self.hosts.extend(other.hosts.iter().cloned());
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        for (&layer, counters) in &other.totals {
            self.totals.entry(layer).or_default().merge(counters);
        }
        self.timeline.merge(&other.timeline, Resolution::Rank);
    }

    /// What the log of a job with [`MANY`] ranks or more keeps. Counts and durations stay exact.
    pub(crate) fn coarsened(mut self, world: u32) -> RankProfile {
        let round = |moment: u64| if moment < MOMENT { moment } else { moment - moment % MOMENT };
        (self.start.0, self.end.0) = (round(self.start.0), round(self.end.0));
        for totals in self.totals.values_mut() {
            totals.convert(|of, value| if of.rule().is_moment() { round(value) } else { value });
        }
        let fine = core::mem::take(&mut self.timeline);
        self.timeline.merge(&fine, Resolution::RankAmong(world));
        let (life, mut busy) = (self.end.since(self.start), None::<(Layer, u64, u64, Series)>);
        for (&(layer, metric), series) in &mut self.timeline.0 {
            if metric != Metric::STALLED {
                series.widen(life, BINS);
            }
            let (total, grain) = (series.total(), series.grain());
            match (metric, &busy) {
                // What differs from the whole by less than its rounding is the whole.
                (Metric::WRITERS_BUSY, Some((of, whole, grain, rounded)))
                    if *of == layer && whole.abs_diff(total) < *grain =>
                {
                    series.clone_from(rounded);
                }
                (Metric::BUSY | Metric::WRITERS_BUSY | Metric::WORKER_TIME, _) => {
                    series.round(grain);
                }
                _ => {}
            }
            if metric == Metric::BUSY {
                busy = Some((layer, total, grain, series.clone()));
            }
        }
        self
    }
}

/// Whether the log of a job with so many ranks has dense rows.
pub(crate) fn is_dense(world: u32) -> bool {
    (MANY..=dense::RANKS).contains(&world)
}

impl Row for RankProfile {
    const BYTE_WEIGHT: u64 = 1;

    fn order(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }

    /// A dense row has next to no bytes, and each of its numbers is slow to decode.
    fn weight(&self) -> u64 {
        let hosts = self.hosts.iter().map(|host| 64 + 8 * host.len());
        let totals = self.totals.values().map(|of| 128 + 16 * of.nonzero().count());
        let series = self.timeline.0.values().map(|series| 64 + 4 * series.parts().2.len());
        hosts.chain(totals).chain(series).sum::<usize>() as u64
    }

    fn put(&self, out: &mut Vec<u8>, context: &mut Context) {
        if let Some(model) = context.model::<dense::Model>() {
            if out.is_empty() {
                out.extend(DENSE);
            }
            let word = model.encode(self).unwrap_or_default();
            wire::put_bytes(out, &word);
            if !word.is_empty() {
                return;
            }
        }
        wire::put_value(out, &(self.rank, &self.hosts));
        context.put_time(out, self.start.0);
        context.put_time(out, self.end.0);
        wire::put(out, self.totals.len() as u64);
        for (layer, counters) in &self.totals {
            wire::put_value(out, layer);
            counters.put(out, context);
        }
        wire::put_value(out, &self.timeline);
    }

    fn take(input: &mut &[u8], context: &mut Context) -> Result<Self, Error> {
        if let Some(rest) = input.strip_prefix(&DENSE).filter(|_| !context.is_dense) {
            (*input, context.is_dense) = (rest, true);
        }
        if let Some(model) = context.model::<dense::Model>()
            && let word @ [_, ..] = wire::take_bytes(input)?
        {
            return model.decode(word);
        }
        let (rank, hosts) = wire::take_value(input)?;
        let start = WallTime(context.take_time(input)?);
        let end = WallTime(context.take_time(input)?);
        let mut totals = BTreeMap::new();
        for _ in 0..wire::take(input)? {
            totals.insert(wire::take_value(input)?, Counters::take(input, context)?);
        }
        let timeline: Timeline = wire::take_value(input)?;
        if !timeline.is_sound() {
            return Err(wire::MALFORMED);
        }
        Ok(RankProfile { rank, hosts, start, end, totals, timeline })
    }
}
