//! Reading one lane's record of one name.

use alloc::vec::Vec;

use logfile::{CommonValues, Counter, Counters, Direction, Layer, Record, size_bucket};

use crate::clock::{Scale, Ticks};
use crate::segment::arena::Arena;
use crate::segment::layout::{Effort, Flow, Node, RENAMED_FROM, Ref, StreamFlow, Tally};
use crate::segment::tally::{Pattern, SIZES, STRIDES, extras, pattern_counters};
use crate::segment::{single, values};

/// Adds what `tally` counted to `record`, and returns the node that it was renamed from.
pub(super) fn read(
    arena: &Arena,
    tally: &Tally,
    scale: &Scale,
    record: &mut Record,
) -> Option<Ref<Node>> {
    use Counter::*;
    let mut counters = Counters::default();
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
    let mut common = [Vec::new(), Vec::new()];
    for direction in Direction::BOTH {
        if let Some(at) = tally.flows[direction as usize].get() {
            read_flow(arena, at, record.layer, direction, &mut counters, &mut common);
        }
    }
    counters.convert(|counter, value| match counter.rule() {
        rule if rule.is_moment() => scale.wall(Ticks(value)).0,
        rule if rule.is_duration() => scale.nanos(value).max(1),
        _ => value,
    });
    if record.counters.is_empty() {
        record.counters = counters;
    } else {
        record.counters.merge(&counters);
    }
    let [sizes, strides] = common;
    let is_approximate = |table: usize| tally.approximate.get() & 1 << table != 0;
    record.sizes.merge(&CommonValues::new(sizes, is_approximate(SIZES)));
    record.strides.merge(&CommonValues::new(strides, is_approximate(STRIDES)));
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
    let sequential = pattern_counters(direction)[Pattern::Sequential as usize];
    counters.add(sequential, flow.patterns[Pattern::Consecutive as usize].get().into());
    let strides = strides.inspect(|&(_, count)| counters.add(sequential, count));
    common[STRIDES].extend(strides.chain(candidates));
    Some(())
}
