//! Counting in one record.

use logfile::{Counter, Direction, Layer, size_bucket};
use sys::clock::Span;
use sys::hint::{rarely, usually};

use super::arena::{Arena, Slab};
use super::layout::{
    Effort, Extra, Flow, Link, Node, RENAMED_FROM, Ref, SINGLE, StreamFlow, Tally, U64, rule,
};
use super::names::{Names, Place};
use super::values::{self, LastSlot};

/// A buffer is aligned if its address is a multiple of this, as in Darshan's default build.
pub const MEMORY_ALIGNMENT: usize = 8;

/// Indices into [`Flow::tables`].
pub(super) const SIZES: usize = 0;
pub(super) const STRIDES: usize = 1;

/// A property of a transfer that is counted; an index into [`Flow::patterns`].
#[derive(Clone, Copy)]
pub enum Pattern {
    /// It starts beyond the last byte of the one before, and yet is counted neither as consecutive
    /// nor among the exact strides. The reader adds those, so one store counts a call.
    Sequential,
    /// It starts where the one before ended.
    Consecutive,
    /// Its buffer is not aligned.
    MemoryUnaligned,
    /// Its offset is not aligned.
    FileUnaligned,
}

/// The counters of [`Flow::patterns`].
pub(super) fn pattern_counters(direction: Direction) -> [Counter; 4] {
    use Counter::*;
    let (sequential, consecutive) =
        direction.pick((SequentialReads, ConsecutiveReads), (SequentialWrites, ConsecutiveWrites));
    [sequential, consecutive, MemoryUnaligned, FileUnaligned]
}

/// A shard's hold on one of its records.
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
    /// The record of `shard` for a place, made if need be. Excluded files share one, and past the
    /// budget a file that has none goes to its folder's pool.
    pub fn find(names: Names<'a>, shard: u32, mut place: Place, layer: Layer) -> Option<Self> {
        if names.rules(place) & rule::EXCLUDED != 0 {
            place = names.excluded()?;
        }
        Writer::find_at(names, shard, (place, names.arena.get(place.node())?), layer)
    }

    /// The same, for a place with its nearest node, whatever rules hold there.
    #[inline(always)]
    pub fn find_at(
        names: Names<'a>,
        shard: u32,
        (place, node): (Place, &'a Node),
        layer: Layer,
    ) -> Option<Self> {
        let Names { arena, slab } = names;
        let key = Tally::key_of(shard, place.below() > 0, layer);
        let mut link = &node.tallies;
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
                return Writer::find(names, shard, names.parent(place).down(1), layer);
            } else {
                let (at, tally) = slab.take::<Tally>(arena, 0)?;
                tally.key.set(key);
                fresh = Some(at);
            }
        }
    }

    /// The record of `shard` for a node, if it has one.
    #[inline(always)]
    pub fn known(names: Names<'a>, shard: u32, node: &'a Node, layer: Layer) -> Option<Self> {
        let (Names { arena, slab }, key) = (names, Tally::key_of(shard, false, layer));
        let mut tally = arena.follow(&node.tallies)?;
        while rarely(tally.key.get() != key) {
            tally = arena.follow(&tally.next)?;
        }
        Some(Writer { arena, slab, tally })
    }

    /// Adds to any counter that sums. Durations are in ticks.
    #[inline(always)]
    pub fn add(&self, counter: Counter, amount: u64) {
        let is_counted = match counter {
            Counter::Opens => amount == 1 && self.tally.opens.count(),
            Counter::Stats => amount == 1 && self.tally.stats.count(),
            Counter::Seeks => amount == 1 && self.tally.seeks.count(),
            Counter::MetaTime => return self.tally.meta_time.add(amount),
            _ => false,
        };
        if !is_counted {
            self.add_extra(counter, amount);
        }
    }

    #[inline(always)]
    fn add_extra(&self, counter: Counter, amount: u64) {
        // The parts go in registers, so that the caller need not keep a writer in memory.
        #[cold]
        #[inline(never)]
        fn add(arena: &Arena, slab: &Slab, tally: &Tally, counter: Counter, amount: u64) {
            extra(arena, slab, &tally.extras, counter as u32).inspect(|value| value.add(amount));
        }
        add(self.arena, self.slab, self.tally, counter, amount);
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
        if rarely(mode != 0) {
            self.tally.mode.set(mode);
        }
    }

    /// Notes a close.
    #[inline]
    pub fn closed(&self, span: Span) {
        stamp(&self.tally.closed, span);
    }

    /// A stream's part for one direction, made if need be.
    pub fn stream_flow(&self, direction: Direction) -> Option<&'a StreamFlow> {
        let link = &self.tally.flows[direction as usize];
        if link.get().is_none() {
            let made = self.slab.take::<StreamFlow>(self.arena, 0).or_else(|| lose(self.arena))?;
            link.set(made.0.cast());
        }
        self.arena.get(link.get()?.cast())
    }

    /// The part for one direction in any other layer, if that has its full size by now.
    #[inline]
    pub fn busy_flow(&self, direction: Direction) -> Option<&'a Flow> {
        let flow: &Flow = self.arena.get(self.tally.flows[direction as usize].get()?.cast())?;
        (flow.effort.time.get() & SINGLE == 0).then_some(flow)
    }

    /// The same, given its full size if need be.
    #[inline]
    pub fn flow(&self, direction: Direction) -> Option<&'a Flow> {
        self.busy_flow(direction).or_else(|| self.widen(direction))
    }

    /// Counts a read or write that succeeded, and returns the ticks that it added.
    #[inline(always)]
    pub fn transferred(&self, flow: &Flow, direction: Direction, bytes: u64, span: Span) -> u64 {
        self.moved::<true>(flow, direction, bytes, span)
    }

    /// The same, where a change of direction is counted only if it is `ON_FILE`.
    #[inline(always)]
    pub fn moved<const ON_FILE: bool>(
        &self,
        flow: &Flow,
        direction: Direction,
        bytes: u64,
        span: Span,
    ) -> u64 {
        if rarely(!count_known_size(&flow.first_sizes[0], bytes)) {
            self.count_rarer_size(flow, direction, bytes);
        }
        if ON_FILE && self.tally.last_direction.get() != direction as u8 + 1 {
            self.turn(direction);
        }
        #[cold]
        #[inline(never)]
        fn note_slowest(flow: &Flow, ticks: u64, bytes: u64) {
            flow.slowest[0].set(ticks);
            flow.slowest[1].set(bytes);
        }
        if span.ticks() > flow.slowest[0].get() {
            note_slowest(flow, span.ticks(), bytes);
        }
        flow.effort.spend(span)
    }

    #[cold]
    #[inline(never)]
    fn turn(&self, direction: Direction) {
        let previous = self.tally.last_direction.get();
        self.tally.last_direction.set(direction as u8 + 1);
        if previous != 0 {
            self.add_extra(Counter::Switches, 1);
        }
    }

    #[inline(never)]
    fn count_rarer_size(&self, flow: &Flow, direction: Direction, bytes: u64) {
        if !flow.first_sizes.iter().any(|slot| count_size(slot, bytes))
            && !values::count(
                self.arena,
                self.slab,
                &flow.tables[SIZES],
                bytes,
                &LastSlot::default(),
            )
        {
            self.overflowed(SIZES);
            self.add_extra(Counter::histogram(direction)[size_bucket(bytes)], 1);
            self.add_extra(direction.pick(Counter::BytesRead, Counter::BytesWritten), bytes);
        }
    }

    fn overflowed(&self, table: usize) {
        self.tally.approximate.set(self.tally.approximate.get() | 1 << table);
    }

    /// Counts a transfer that has `pattern`.
    #[inline(always)]
    pub fn pattern(&self, flow: &Flow, direction: Direction, pattern: Pattern) {
        if !flow.patterns[pattern as usize].count() {
            self.count_beyond(direction, pattern);
        }
    }

    /// Counts a pattern whose own counter is full.
    #[cold]
    #[inline(never)]
    fn count_beyond(&self, direction: Direction, pattern: Pattern) {
        let counters = pattern_counters(direction);
        self.add_extra(counters[pattern as usize], 1);
        if matches!(pattern, Pattern::Consecutive) {
            self.add_extra(counters[Pattern::Sequential as usize], 1);
        }
    }

    /// As [`Writer::pattern`], for one that few transfers have.
    #[cold]
    #[inline(never)]
    pub fn rare_pattern(&self, flow: &Flow, direction: Direction, pattern: Pattern) {
        self.pattern(flow, direction, pattern);
    }

    /// Counts a gap between two transfers.
    #[inline(always)]
    pub fn stride(&self, flow: &Flow, direction: Direction, stride: u64, last: &LastSlot<'a>) {
        if rarely(!last.count(stride)) {
            self.count_other_stride(flow, direction, stride, last);
        }
    }

    #[inline(never)]
    fn count_other_stride(
        &self,
        flow: &Flow,
        direction: Direction,
        stride: u64,
        last: &LastSlot<'a>,
    ) {
        if !values::count(self.arena, self.slab, &flow.tables[STRIDES], stride, last) {
            self.overflowed(STRIDES);
            self.pattern(flow, direction, Pattern::Sequential);
        }
    }
}

impl Effort {
    /// Adds the part of a call's time that no earlier call covers, and returns it.
    #[inline(always)]
    pub fn spend(&self, span: Span) -> u64 {
        let covered = self.active[1].get();
        // One comparison finds both the first call, where nothing is covered, and an overlap.
        let is_odd = rarely(covered.wrapping_sub(1) >= span.start.0);
        let ticks = if is_odd { self.uncovered(span, covered) } else { span.ticks() };
        self.time.add(ticks);
        self.active[1].set(span.end.0);
        ticks
    }

    #[inline(always)]
    fn uncovered(&self, span: Span, covered: u64) -> u64 {
        if self.active[0].get() == 0 {
            self.active[0].set(span.start.0);
        }
        span.end.0.saturating_sub(covered.max(span.start.0))
    }

    /// Notes that bytes up to `end` were touched.
    #[inline(always)]
    pub fn reach(&self, end: u64) {
        if end > self.extent.get() {
            self.extent.set(end);
        }
    }
}

#[inline(always)]
fn stamp([first, last]: &[U64; 2], span: Span) {
    if rarely(first.get() == 0) {
        first.set(span.start.0);
    }
    last.set(span.end.0);
}

/// Counts in one of [`Flow::first_sizes`], if that has this size or is free, and has room.
fn count_size(slot: &U64, size: u64) -> bool {
    let takes = slot.get() == 0 && size >> 32 == 0;
    if takes {
        slot.set(size << 32 | 1);
    }
    takes || count_known_size(slot, size)
}

/// The same, if it has this size. A free one has size zero.
#[inline(always)]
fn count_known_size(slot: &U64, size: u64) -> bool {
    let word = slot.get();
    // A count that is full would carry into the size.
    let next = word.wrapping_add(1);
    let fits = usually(next >> 32 == size) && usually(next as u32 != 0);
    if fits {
        slot.set(next);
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
#[inline]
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
    // Acquire pairs with the store of an attachment's place, which publishes it as a link does.
    let value = |extra: &Extra| extra.value.0.load(core::sync::atomic::Ordering::Acquire);
    cells.take(Counter::ALL.len() + 4).map(move |extra| (extra.counter.get(), value(extra)))
}

/// The object that a record keeps under `id` among its counters.
pub fn attachment<T>(arena: &Arena, tally: &Tally, id: u32) -> Option<Ref<T>> {
    Ref::new(extras(arena, &tally.extras).find(|extra| extra.0 == id)?.1 as u32)
}

#[cfg(test)]
mod tests {
    use logfile::Counter::*;
    use logfile::Direction::{Read, Write};

    use super::*;
    use crate::fixture::{Fixture, START, span};

    fn transfer(writer: Writer<'_>, direction: Direction, bytes: u64, span: Span) -> u64 {
        writer.transferred(writer.flow(direction).unwrap(), direction, bytes, span)
    }

    #[test]
    fn calls_bytes_times_and_the_slowest_call_follow_from_the_transfers() {
        let segment = Fixture::new();
        let writer = segment.writer(1, "/data/a");
        transfer(writer, Write, 100, span(10, 20));
        transfer(writer, Write, 5000, span(30, 70));
        transfer(writer, Read, 7, span(80, 81));
        transfer(writer, Write, 100, span(90, 95));
        let counters = segment.record().counters;
        assert_eq!(
            [Writes, BytesWritten, Reads, BytesRead].map(|it| counters[it]),
            [3, 5200, 1, 7]
        );
        assert_eq!([WriteTime, SlowestWriteTime].map(|it| counters[it]), [110, 80]);
        assert_eq!([SlowestWriteSize, Switches].map(|it| counters[it]), [5000, 2]);
        assert_eq!([FirstWrite, LastWrite].map(|it| counters[it] - START), [20, 190]);
    }

    #[test]
    fn time_that_two_calls_overlap_counts_once() {
        let segment = Fixture::new();
        let writer = segment.writer(1, "/data/a");
        let added =
            [span(10, 50), span(30, 60), span(100, 110)].map(|it| transfer(writer, Read, 1, it));
        assert_eq!((added, segment.record().counters[ReadTime]), ([40, 10, 10], 120));
    }

    #[test]
    fn totals_stay_exact_when_the_sizes_outgrow_their_tables() {
        let segment = Fixture::new();
        let writer = segment.writer(1, "/data/a");
        (1..=1000).chain([1 << 33]).for_each(|size| _ = transfer(writer, Write, size, span(1, 1)));
        let record = segment.record();
        assert_eq!(
            [Writes, BytesWritten].map(|it| record.counters[it]),
            [1001, 500_500 + (1 << 33)]
        );
        let histogram = Counter::histogram(Write).iter().map(|&bucket| record.counters[bucket]);
        assert!(histogram.eq([100, 900, 0, 0, 0, 0, 0, 0, 0, 1]));
        assert!(record.sizes.is_approximate());
    }

    #[test]
    fn a_small_counter_that_is_full_goes_on_elsewhere() {
        let segment = Fixture::new();
        let writer = segment.writer(1, "/data/a");
        (0..70_000).for_each(|_| writer.add(Opens, 1));
        let flow = writer.flow(Read).unwrap();
        flow.patterns[Pattern::Consecutive as usize].set(u32::MAX - 1);
        (0..3).for_each(|_| writer.pattern(flow, Read, Pattern::Consecutive));
        let (counters, many) = (segment.record().counters, u64::from(u32::MAX) + 2);
        let found = [Opens, ConsecutiveReads, SequentialReads].map(|it| counters[it]);
        assert_eq!(found, [70_000, many, many]);
    }

    #[test]
    fn each_shard_has_its_own_record_and_the_reader_adds_them() {
        let segment = Fixture::new();
        let [first, second, again] = [1, 2, 1].map(|shard| segment.writer(shard, "/data/a"));
        assert!(
            core::ptr::eq(first.tally, again.tally) && !core::ptr::eq(first.tally, second.tally)
        );
        transfer(first, Write, 10, span(5, 6));
        transfer(second, Write, 10, span(1, 2));
        transfer(second, Write, 3, span(3, 4));
        let record = segment.record();
        assert_eq!([Writes, FirstWrite].map(|it| record.counters[it]), [3, START + 2]);
        assert_eq!(record.sizes.ranked(), [(10, 2), (3, 1)]);
    }
}
