//! The shapes in which an array was read and written: counting one, and reading them back.

use logfile::Shape;

use super::arena::Arena;
use super::layout::{Ref, SHAPES, Selection, Tally};
use super::tally::{self, Writer};

/// How many distinct shapes a shard keeps of an array. They only describe its commonest sizes.
const LIMIT: usize = 16;

fn list(arena: &Arena, first: Option<Ref<Selection>>) -> impl Iterator<Item = &Selection> {
    let first = first.and_then(|at| arena.get(at));
    core::iter::successors(first, |known: &&Selection| arena.follow(&known.next)).take(LIMIT)
}

fn shape_of(selection: &Selection) -> Shape {
    Shape {
        bytes: selection.bytes.get(),
        lengths: selection.lengths.each_ref().map(|cell| cell.get()),
        strides: selection.strides.each_ref().map(|cell| cell.get()),
    }
}

/// Counts a selection of this shape.
pub fn count(Writer { arena, slab, tally }: Writer<'_>, shape: &Shape) -> Option<()> {
    let head = tally::extra(arena, slab, &tally.extras, SHAPES)?;
    let known = || list(arena, Ref::new(head.get() as u32));
    if let Some(known) = known().find(|known| shape_of(known) == *shape) {
        known.count.add(1);
    } else if known().count() < LIMIT && arena.room().files {
        let (at, new) = slab.take::<Selection>(arena, 0)?;
        new.count.set(1);
        new.bytes.set(shape.bytes);
        let cells = new.lengths.iter().chain(&new.strides);
        cells.zip(shape.lengths.iter().chain(&shape.strides)).for_each(|(cell, &n)| cell.set(n));
        match known().last() {
            Some(last) => last.next.set(at),
            // Release pairs with the load in `tally::extras`.
            None => head.0.store(at.0.get().into(), core::sync::atomic::Ordering::Release),
        }
    }
    Some(())
}

/// The shapes of a record, with their counts.
pub fn read<'a>(arena: &'a Arena, tally: &'a Tally) -> impl Iterator<Item = (Shape, u64)> + 'a {
    let selections = list(arena, tally::attachment(arena, tally, SHAPES));
    selections.map(|selection| (shape_of(selection), selection.count.get()))
}
