//! Counting how often each size or stride occurs, in tables that grow with the file's variety.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Release};

use logfile::CommonValues;
use sys::hint::usually;

use super::arena::{Arena, Slab};
use super::layout::{Link, MoreValues, Plain, U64, Values};

/// The slot's value, and its count.
const VALUE: usize = 0;
const COUNT: usize = 1;

/// A value and its count.
type Slot = [U64; 2];

/// The slot in which a table last counted exactly. A caller that keeps it finds a repeated value
/// with one comparison.
#[derive(Default, zerocopy::FromZeros)]
pub struct LastSlot<'a>(Cell<Option<&'a Slot>>);

impl LastSlot<'_> {
    /// Counts one occurrence if the slot has this value, and tells whether it did.
    #[inline(always)]
    pub fn count(&self, value: u64) -> bool {
        let slot = self.0.get().filter(|slot| usually(slot[VALUE].get() == value));
        // Release, as in `count_in`.
        slot.inspect(|slot| slot[COUNT].0.store(slot[COUNT].get() + 1, Release)).is_some()
    }

    /// Forgets the slot, before use with another table.
    #[inline(always)]
    pub fn clear(&self) {
        self.0.set(None);
    }
}

/// Counts one occurrence, and tells whether it is counted exactly.
#[inline(never)]
pub fn count<'a>(
    arena: &'a Arena,
    slab: &Slab,
    table: &Link<Values>,
    value: u64,
    last: &LastSlot<'a>,
) -> bool {
    let slot = arena.follow(table).or_else(|| attach(arena, slab, table)).and_then(|values| {
        values.slots.iter().find(|slot| count_in(slot, value)).or_else(|| {
            let more = arena.follow(&values.more).or_else(|| attach(arena, slab, &values.more));
            count_more(more?, value)
        })
    });
    last.0.set(slot);
    slot.is_some()
}

#[cold]
fn attach<'a, T: Plain>(arena: &'a Arena, slab: &Slab, link: &Link<T>) -> Option<&'a T> {
    let (at, table) = arena.room().folders.then(|| slab.take(arena, 0))??;
    link.set(at);
    Some(table)
}

/// Counts in a slot that has this value or is free.
#[inline(always)]
fn count_in(slot: &Slot, value: u64) -> bool {
    let count = slot[COUNT].get();
    if slot[VALUE].get() != value {
        if count != 0 {
            return false;
        }
        slot[VALUE].set(value);
    }
    // Release pairs with the load in `read`: whoever sees a count sees its value.
    slot[COUNT].0.store(count + 1, Release);
    true
}

fn count_more(table: &MoreValues, value: u64) -> Option<&Slot> {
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
            return Some(slot);
        }
    }
    // A value that turns common only after the table has filled should still show.
    let candidate = &table.candidates[home % table.candidates.len()];
    if !count_in(candidate, value) {
        candidate[COUNT].set(candidate[COUNT].get() - 1);
    }
    None
}

/// Visits a table's values, each with its count and whether that is exact.
#[inline]
pub fn read(arena: &Arena, table: &Link<Values>, mut visit: impl FnMut(u64, u64, bool)) {
    let Some(values) = arena.follow(table) else { return };
    let (more, candidates) = (arena.follow(&values.more))
        .map_or((&[][..], &[][..]), |more| (&more.slots[..], &more.candidates[..]));
    for (slots, is_exact) in [(&values.slots[..], true), (more, true), (candidates, false)] {
        for slot in slots {
            if let count @ 1.. = slot[COUNT].0.load(Acquire) {
                visit(slot[VALUE].get(), count, is_exact);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeMap;

    use zerocopy::FromZeros;

    use super::*;
    use crate::fixture::Fixture;

    /// The values that were counted exactly, and the others, each with its count.
    fn counted(
        segment: &Fixture,
        values: impl IntoIterator<Item = u64>,
    ) -> [BTreeMap<u64, u64>; 2] {
        let (arena, slab) = (segment.names.arena, segment.names.slab);
        let (table, last) = (Link::new_zeroed(), LastSlot::default());
        for value in values {
            _ = last.count(value) || count(arena, slab, &table, value, &last);
        }
        let mut found = [BTreeMap::new(), BTreeMap::new()];
        read(arena, &table, |value, n, is_exact| {
            _ = found[usize::from(!is_exact)].insert(value, n)
        });
        found
    }

    #[test]
    fn as_many_values_as_a_log_keeps_are_counted_exactly() {
        let values = 0..CommonValues::CAPACITY as u64;
        let each_as_often = values.clone().flat_map(|n| (0..=n).map(move |_| n * 4096));
        let expected = values.map(|n| (n * 4096, n + 1)).collect();
        assert_eq!(counted(&Fixture::new(), each_as_often), [expected, BTreeMap::new()]);
    }

    #[test]
    fn a_value_that_turns_common_late_shows_with_no_more_than_its_count() {
        let [exact, guessed] = counted(&Fixture::new(), (1..=100).chain([4096; 1000]));
        assert!(exact.iter().all(|(&value, &count)| value <= 100 && count == 1));
        // It first has to displace one value that came once.
        assert!((999..=1000).contains(&guessed[&4096]));
    }

    #[test]
    fn no_table_is_made_past_the_budget() {
        let segment = Fixture::new();
        segment.spend_budget();
        assert!(counted(&segment, [1, 1, 2]).iter().all(BTreeMap::is_empty));
    }
}
