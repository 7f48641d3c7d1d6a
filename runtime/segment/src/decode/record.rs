//! Reading one shard's record of one name.

use alloc::vec::Vec;

use logfile::{Counter, Counters, Direction, Layer, Record, size_bucket};
use sys::clock::{Scale, Ticks};

use crate::arena::Arena;
use crate::layout::{Flow, Node, RENAMED_FROM, Ref, StreamFlow, Tally, U64};
use crate::tally::{Pattern, SIZES, STRIDES, extras, pattern_counters};
use crate::{single, values};

/// Reads records, in memory that serves again for each.
pub(super) struct Reader<'a> {
    arena: &'a Arena,
    scale: Scale,
    /// The numbers of the lead thread's shards.
    leads: &'a [u32],
    /// One shard's counters, where another shard has the same record.
    further: Counters,
    /// Sizes and strides, each with a count.
    common: [Vec<(u64, u64)>; 2],
}

impl<'a> Reader<'a> {
    pub fn new(arena: &'a Arena, scale: Scale, leads: &'a [u32]) -> Self {
        Reader { arena, scale, leads, further: Counters::default(), common: <_>::default() }
    }

    /// Adds what `tally` counted to `record`, and returns the node that it was renamed from.
    pub fn read(&mut self, tally: &Tally, record: &mut Record) -> Option<Ref<Node>> {
        let Reader { arena, scale, leads, further, common } = self;
        let is_first = record.counters.is_empty();
        let counters = if is_first { &mut record.counters } else { &mut *further };
        let renamed_from = read_tally(arena, tally, counters);
        for direction in Direction::BOTH {
            read_flow(arena, tally, record.layer, direction, counters, common);
        }
        counters.convert_times(|at| scale.wall(Ticks(at)).0, |ticks| scale.nanos(ticks).max(1));
        if !leads.contains(&tally.shard()) {
            counters.add(Counter::WorkersTime, counters.io_time());
        }
        if !is_first {
            record.counters.merge(further);
            further.clear();
        }
        for (table, values) in [(SIZES, &mut record.sizes), (STRIDES, &mut record.strides)] {
            values.add(&common[table], tally.approximate.get() & 1 << table != 0);
            common[table].clear();
        }
        renamed_from
    }
}

fn read_tally(arena: &Arena, tally: &Tally, counters: &mut Counters) -> Option<Ref<Node>> {
    use Counter::*;
    for (counter, value) in [
        (Opens, tally.opens.get().into()),
        (Stats, tally.stats.get().into()),
        (Seeks, tally.seeks.get().into()),
        (Mode, tally.mode.get().into()),
        (MetaTime, tally.meta_time.get()),
        (FirstOpen, tally.opened[0].get()),
        (LastOpen, tally.opened[1].get()),
        (FirstClose, tally.closed[0].get()),
        (LastClose, tally.closed[1].get()),
    ] {
        counters.add(counter, value);
    }
    let mut renamed_from = None;
    for (id, value) in extras(arena, &tally.extras) {
        match Counter::ALL.get(id as usize) {
            Some(&counter) => counters.add(counter, value),
            None if id == RENAMED_FROM => renamed_from = Ref::new(value as u32),
            None => {}
        }
    }
    renamed_from
}

fn read_flow(
    arena: &Arena,
    tally: &Tally,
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
    let at = tally.flows[direction as usize].get()?;
    let single = single::read(arena, at);
    let effort = single.as_ref().map(|flow| &flow.effort).or_else(|| arena.get(at))?;
    counters.add(time, effort.time.get());
    counters.add(first, effort.active[0].get());
    counters.add(last, effort.active[1].get());
    counters.add(extent, effort.extent.get());
    if layer == Layer::STDIO {
        let flow = arena.get(at.cast::<StreamFlow>())?;
        counters.add(calls, flow.calls.get());
        counters.add(bytes, flow.bytes.get());
        return Some(());
    }
    let flow = single.as_ref().or_else(|| arena.get(at.cast::<Flow>()))?;
    counters.add(slowest_time, flow.slowest[0].get());
    counters.add(slowest_size, flow.slowest[1].get());
    for (counter, count) in pattern_counters(direction).into_iter().zip(&flow.patterns) {
        counters.add(counter, count.get().into());
    }
    // Sizes that found no room in a table are in the histogram already.
    let histogram = Counter::histogram(direction);
    let rare = histogram.iter().map(|&bucket| counters[bucket]);
    let mut all = if tally.extras.get().is_some() { rare.fold(0, u64::saturating_add) } else { 0 };
    let mut add_size = |size: u64, count: u64, is_exact: bool| {
        if is_exact {
            counters.add(histogram[size_bucket(size)], count);
            counters.add(bytes, size.saturating_mul(count));
            all = all.saturating_add(count);
        }
        if size != 0 {
            common[SIZES].push((size, count));
        }
    };
    for slot in flow.first_sizes.iter().map(U64::get).filter(|&slot| slot as u32 != 0) {
        add_size(slot >> 32, slot & 0xffff_ffff, true);
    }
    values::read(arena, &flow.tables[SIZES], add_size);
    counters.add(calls, all);
    let mut sequential = u64::from(flow.patterns[Pattern::Consecutive as usize].get());
    values::read(arena, &flow.tables[STRIDES], |stride, count, is_exact| {
        sequential = sequential.saturating_add(if is_exact { count } else { 0 });
        common[STRIDES].push((stride, count));
    });
    counters.add(pattern_counters(direction)[Pattern::Sequential as usize], sequential);
    Some(())
}
