//! Counting how often each size or stride occurs, in tables that grow with the file's variety.

use logfile::CommonValues;

use super::arena::{Arena, Slab};
use super::layout::{Link, MoreValues, Plain, U64, Values};

/// The slot's value, and its count.
const VALUE: usize = 0;
const COUNT: usize = 1;

/// Counts one occurrence, and tells whether it is counted exactly.
#[inline(always)]
pub fn count(arena: &Arena, slab: &Slab, table: &Link<Values>, value: u64) -> bool {
    arena.follow(table).is_some_and(|values| count_in(&values.slots[0], value))
        || count_anywhere(arena, slab, table, value)
}

#[inline(never)]
fn count_anywhere(arena: &Arena, slab: &Slab, table: &Link<Values>, value: u64) -> bool {
    let Some(values) = arena.follow(table).or_else(|| attach(arena, slab, table)) else {
        return false;
    };
    values.slots.iter().any(|slot| count_in(slot, value))
        || (arena.follow(&values.more).or_else(|| attach(arena, slab, &values.more)))
            .is_some_and(|more| count_more(more, value))
}

#[cold]
fn attach<'a, T: Plain>(arena: &'a Arena, slab: &Slab, link: &Link<T>) -> Option<&'a T> {
    let (at, table) = arena.room().folders.then(|| slab.take(arena, 0))??;
    link.set(at);
    Some(table)
}

/// Counts in a slot that has this value or is free.
#[inline(always)]
fn count_in(slot: &[U64; 2], value: u64) -> bool {
    let count = slot[COUNT].get();
    if count == 0 {
        slot[VALUE].set(value);
    } else if slot[VALUE].get() != value {
        return false;
    }
    slot[COUNT].0.store(count + 1, core::sync::atomic::Ordering::Release);
    true
}

fn count_more(table: &MoreValues, value: u64) -> bool {
    let home = (value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize;
    for probe in home..home + table.slots.len() {
        let slot = &table.slots[probe % table.slots.len()];
        if slot[COUNT].get() == 0 {
            if table.used.get() >= CommonValues::CAPACITY as u64 {
                break;
            }
            table.used.add(1);
        }
        if count_in(slot, value) {
            return true;
        }
    }
    // A value that turns common only after the table has filled should still show.
    let candidate = &table.candidates[home % table.candidates.len()];
    if !count_in(candidate, value) {
        candidate[COUNT].set(candidate[COUNT].get() - 1);
    }
    false
}

/// A table's `(value, count)` pairs: those that are exact, and the candidates.
pub fn read<'a>(
    arena: &'a Arena,
    table: &Link<Values>,
) -> (impl Iterator<Item = (u64, u64)> + use<'a>, impl Iterator<Item = (u64, u64)> + use<'a>) {
    let values = arena.follow(table);
    let more = values.and_then(|values| arena.follow(&values.more));
    let pair = |slot: &[U64; 2]| (slot[VALUE].get(), slot[COUNT].get());
    let first = values.into_iter().flat_map(|values| &values.slots);
    let exact = first.chain(more.into_iter().flat_map(|more| &more.slots));
    (exact.map(pair), more.into_iter().flat_map(|more| &more.candidates).map(pair))
}
