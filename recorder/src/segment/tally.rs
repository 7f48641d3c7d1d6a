//! Counting in one record, and reading it back.

use alloc::vec::Vec;

use logfile::{CommonValues, Counter, Counters, Direction, Layer, Record, size_bucket};

use super::arena::{Arena, Slab};
use super::layout::{
    Effort, Extra, Flow, Link, Node, Plain, RENAMED_FROM, Ref, StreamFlow, Tally, U16, U64, rule,
};
use super::names::{Names, Place};
use super::values;
use crate::clock::{Scale, Span, Ticks};

/// A buffer is aligned if its address is a multiple of this, as in Darshan's default build.
pub const MEMORY_ALIGNMENT: usize = 8;

/// Indices into [`Flow::tables`] and [`Tally::approximate`].
const SIZES: usize = 0;
const STRIDES: usize = 1;

/// A property of a transfer that is counted; an index into [`Flow::patterns`].
#[derive(Clone, Copy)]
pub enum Pattern {
    /// It starts beyond the last byte of the one before.
    Sequential,
    /// It starts where the one before ended.
    Consecutive,
    /// Its buffer is not aligned.
    MemoryUnaligned,
    /// Its offset is not aligned.
    FileUnaligned,
}

fn pattern_counters(direction: Direction) -> [Counter; 4] {
    use Counter::*;
    let (sequential, consecutive) =
        direction.pick((SequentialReads, ConsecutiveReads), (SequentialWrites, ConsecutiveWrites));
    [sequential, consecutive, MemoryUnaligned, FileUnaligned]
}

/// A lane's hold on one of its records.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    /// The segment.
    pub arena: &'a Arena,
    /// Where the record's new parts go.
    pub slab: &'a Slab,
    /// The record.
    pub tally: &'a Tally,
}

impl<'a> Writer<'a> {
    /// The record of `lane` for a place, made if need be. Excluded files share one, and past the
    /// budget a file that has none goes to its folder's pool.
    pub fn find(names: Names<'a>, lane: u32, mut place: Place, layer: Layer) -> Option<Self> {
        let Names { arena, slab } = names;
        if names.rules(place) & rule::EXCLUDED != 0 {
            place = names.excluded()?;
        }
        let key = Tally::key_of(lane, place.below() > 0, layer);
        let mut link = &arena.get(place.node())?.tallies;
        let mut fresh = None;
        loop {
            if let Some(tally) = arena.follow(link) {
                if tally.key.get() == key {
                    return Some(Writer { arena, slab, tally });
                }
                link = &tally.next;
            } else if let Some(at) = fresh {
                link.claim(at);
            } else if place.below() == 0 && !arena.room().folders {
                return Writer::find(names, lane, names.parent(place).down(1), layer);
            } else {
                let (at, tally) = slab.take::<Tally>(arena, 0)?;
                tally.key.set(key);
                fresh = Some(at);
            }
        }
    }

    /// Adds to any counter that sums. Durations are in ticks.
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        let field = match counter {
            Counter::Opens => Some(&self.tally.opens),
            Counter::Stats => Some(&self.tally.stats),
            Counter::Seeks => Some(&self.tally.seeks),
            Counter::MetaTime => return self.tally.meta_time.add(amount),
            _ => None,
        };
        if !(amount == 1 && field.is_some_and(U16::count)) {
            self.add_extra(counter, amount);
        }
    }

    #[cold]
    #[inline(never)]
    fn add_extra(&self, counter: Counter, amount: u64) {
        if let Some(value) = extra(self.arena, self.slab, &self.tally.extras, counter as u32) {
            value.add(amount);
        }
    }

    /// Notes the first name that was renamed to this one.
    pub fn renamed_from(&self, source: Ref<Node>) {
        let value = extra(self.arena, self.slab, &self.tally.extras, RENAMED_FROM);
        if let Some(value) = value.filter(|value| value.get() == 0) {
            value.set(source.0.get().into());
        }
    }

    /// Notes an open with this mode. The caller counts it, since layers count opens differently.
    #[inline]
    pub fn opened(&self, span: Span, mode: u16) {
        stamp(&self.tally.opened, span);
        if mode != 0 {
            self.tally.mode.set(mode);
        }
    }

    /// Notes a close.
    #[inline]
    pub fn closed(&self, span: Span) {
        stamp(&self.tally.closed, span);
    }

    /// The record's part for one direction: a [`StreamFlow`] in the STDIO layer, else a [`Flow`].
    pub fn flow<T: Plain>(&self, direction: Direction) -> Option<&'a T> {
        let link = &self.tally.flows[direction as usize];
        if link.get().is_none() {
            link.set(self.slab.take::<T>(self.arena, 0).or_else(|| lose(self.arena))?.0.cast());
        }
        self.arena.get(link.get()?.cast())
    }

    /// Counts a read or write that succeeded, and returns the ticks that it added.
    #[inline(always)]
    pub fn transferred(&self, flow: &Flow, direction: Direction, bytes: u64, span: Span) -> u64 {
        let [first, second] = &flow.first_sizes;
        if !count_size(first, bytes) && !count_size(second, bytes) {
            self.count_rarer_size(flow, direction, bytes);
        }
        let previous = self.tally.last_direction.get();
        if previous != direction as u8 + 1 {
            self.tally.last_direction.set(direction as u8 + 1);
            if previous != 0 {
                self.add_extra(Counter::Switches, 1);
            }
        }
        if span.ticks() > flow.slowest[0].get() {
            flow.slowest[0].set(span.ticks());
            flow.slowest[1].set(bytes);
        }
        flow.effort.spend(span)
    }

    #[inline(never)]
    fn count_rarer_size(&self, flow: &Flow, direction: Direction, bytes: u64) {
        if !values::count(self.arena, self.slab, &flow.tables[SIZES], bytes) {
            self.tally.approximate[SIZES].set(1);
            self.add_extra(Counter::histogram(direction)[size_bucket(bytes)], 1);
            self.add_extra(direction.pick(Counter::BytesRead, Counter::BytesWritten), bytes);
        }
    }

    /// Counts a transfer that has `pattern`.
    #[inline(always)]
    pub fn pattern(&self, flow: &Flow, direction: Direction, pattern: Pattern) {
        if !flow.patterns[pattern as usize].count() {
            self.add_extra(pattern_counters(direction)[pattern as usize], 1);
        }
    }

    /// Counts a gap between two transfers.
    #[inline(always)]
    pub fn stride(&self, flow: &Flow, stride: u64) {
        if !values::count(self.arena, self.slab, &flow.tables[STRIDES], stride) {
            self.tally.approximate[STRIDES].set(1);
        }
    }
}

impl Effort {
    /// Adds the part of a call's time that no earlier call covers, and returns it.
    #[inline(always)]
    pub fn spend(&self, span: Span) -> u64 {
        let ticks = span.end.0.saturating_sub(span.start.0.max(self.active[1].get()));
        self.time.add(ticks);
        stamp(&self.active, span);
        ticks
    }

    /// Notes that bytes up to `end` were touched.
    #[inline(always)]
    pub fn reach(&self, end: u64) {
        self.extent.set(self.extent.get().max(end));
    }
}

#[inline(always)]
fn stamp([first, last]: &[U64; 2], span: Span) {
    if first.get() == 0 {
        first.set(span.start.0);
    }
    last.set(span.end.0);
}

/// Counts in one of [`Flow::first_sizes`], if that has this size or is free, and has room.
#[inline(always)]
fn count_size(slot: &U64, size: u64) -> bool {
    let word = slot.get();
    let fits =
        if word == 0 { size >> 32 == 0 } else { word >> 32 == size && word as u32 != u32::MAX };
    if fits {
        slot.set((word | size << 32) + 1);
    }
    fits
}

/// Owns up to a call that could not be counted.
#[cold]
pub fn lose<T>(arena: &Arena) -> Option<T> {
    arena.header().lost_calls.0.fetch_add(1, core::sync::atomic::Ordering::Relaxed);
    None
}

/// A counter's cell in a list, added if need be.
pub fn extra<'a>(
    arena: &'a Arena,
    slab: &Slab,
    mut link: &'a Link<Extra>,
    counter: u32,
) -> Option<&'a U64> {
    loop {
        match arena.follow(link) {
            Some(extra) if extra.counter.get() == counter => return Some(&extra.value),
            Some(extra) => link = &extra.next,
            None => {
                let (at, extra) = slab.take::<Extra>(arena, 0).or_else(|| lose(arena))?;
                extra.counter.set(counter);
                link.claim(at);
            }
        }
    }
}

/// The `(counter, value)` pairs of a list. It has each counter once, which bounds a damaged one.
pub fn extras<'a>(
    arena: &'a Arena,
    list: &'a Link<Extra>,
) -> impl Iterator<Item = (u32, u64)> + 'a {
    let cells = core::iter::successors(arena.follow(list), |extra| arena.follow(&extra.next));
    cells.take(Counter::ALL.len() + 3).map(|extra| (extra.counter.get(), extra.value.get()))
}

/// The object that a record keeps under `id` among its counters.
pub fn attachment<T>(arena: &Arena, tally: &Tally, id: u32) -> Option<Ref<T>> {
    Ref::new(extras(arena, &tally.extras).find(|extra| extra.0 == id)?.1 as u32)
}

/// Adds what `tally` counted to `record`, and returns the node that it was renamed from.
pub fn read(arena: &Arena, tally: &Tally, scale: &Scale, record: &mut Record) -> Option<Ref<Node>> {
    use Counter::*;
    let mut counters: Counters = [
        (Opens, tally.opens.get().into()),
        (Stats, tally.stats.get().into()),
        (Seeks, tally.seeks.get().into()),
        (Mode, tally.mode.get().into()),
        (MetaTime, tally.meta_time.get()),
        (FirstOpen, tally.opened[0].get()),
        (LastOpen, tally.opened[1].get()),
        (FirstClose, tally.closed[0].get()),
        (LastClose, tally.closed[1].get()),
    ]
    .into_iter()
    .collect();
    let mut renamed_from = None;
    for (id, value) in extras(arena, &tally.extras) {
        match Counter::ALL.get(id as usize) {
            Some(&counter) => counters.add(counter, value),
            None if id == RENAMED_FROM => renamed_from = Ref::new(value as u32),
            None => {}
        }
    }
    let mut common = [Vec::new(), Vec::new()];
    for direction in Direction::BOTH {
        if let Some(at) = tally.flows[direction as usize].get() {
            read_flow(arena, at, record.layer, direction, &mut counters, &mut common);
        }
    }
    for &counter in Counter::ALL {
        let value = &mut counters[counter];
        match counter.rule() {
            _ if *value == 0 => {}
            rule if rule.is_moment() => *value = scale.wall(Ticks(*value)).0,
            rule if rule.is_duration() => *value = scale.nanos(*value).max(1),
            _ => {}
        }
    }
    record.counters.merge(&counters);
    let [sizes, strides] = common;
    record.sizes.merge(&CommonValues::new(sizes, tally.approximate[SIZES].get() != 0));
    record.strides.merge(&CommonValues::new(strides, tally.approximate[STRIDES].get() != 0));
    renamed_from
}

fn read_flow(
    arena: &Arena,
    at: Ref<Effort>,
    layer: Layer,
    direction: Direction,
    counters: &mut Counters,
    common: &mut [Vec<(u64, u64)>; 2],
) -> Option<()> {
    use Counter::*;
    let [calls, bytes, time, first, last, extent, slowest_time, slowest_size] = direction.pick(
        [
            Reads,
            BytesRead,
            ReadTime,
            FirstRead,
            LastRead,
            ReadExtent,
            SlowestReadTime,
            SlowestReadSize,
        ],
        [
            Writes,
            BytesWritten,
            WriteTime,
            FirstWrite,
            LastWrite,
            WriteExtent,
            SlowestWriteTime,
            SlowestWriteSize,
        ],
    );
    let effort = arena.get(at)?;
    counters.add(time, effort.time.get());
    counters[first] = effort.active[0].get();
    counters[last] = effort.active[1].get();
    counters[extent] = effort.extent.get();
    if layer == Layer::STDIO {
        let flow = arena.get(at.cast::<StreamFlow>())?;
        counters.add(calls, flow.calls.get());
        counters.add(bytes, flow.bytes.get());
        return Some(());
    }
    let flow = arena.get(at.cast::<Flow>())?;
    counters[slowest_time] = flow.slowest[0].get();
    counters[slowest_size] = flow.slowest[1].get();
    for (counter, count) in pattern_counters(direction).into_iter().zip(&flow.patterns) {
        counters.add(counter, count.get().into());
    }
    let histogram = Counter::histogram(direction);
    let first_sizes =
        flow.first_sizes.iter().map(|slot| (slot.get() >> 32, slot.get() & 0xffff_ffff));
    let (sizes, candidates) = values::read(arena, &flow.tables[SIZES]);
    for (size, count) in first_sizes.chain(sizes).filter(|&(_, count)| count != 0) {
        counters.add(histogram[size_bucket(size)], count);
        counters.add(bytes, size.saturating_mul(count));
        common[SIZES].push((size, count));
    }
    common[SIZES].extend(candidates);
    histogram.iter().for_each(|&bucket| counters.add(calls, counters[bucket]));
    let (strides, candidates) = values::read(arena, &flow.tables[STRIDES]);
    common[STRIDES].extend(strides.chain(candidates));
    Some(())
}
