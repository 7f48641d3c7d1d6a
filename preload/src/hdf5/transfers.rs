//! The calls that read and write datasets.

use core::ptr::with_exposed_provenance as pointer;

use interpose::Intercepted;
use logfile::Counter;
use logfile::Direction::{self, Read, Write};
use recorder::calls::handle::{Effect, File};
use sys::clock::{Span, Ticks};

use super::call::{Done, PLAIN, timed};
use super::held::{self, Transfer};
use super::library::{H5S_PLIST, Id, Selected};
use super::objects::{self, Extent, Object, Sort};

impl Done<'_> {
    /// The dataset that a read or write was on, with the bytes of its elements, if it succeeded.
    fn dataset(&self, id: Id, span: Span, direction: Direction) -> Option<(File, u64, Extent)> {
        let known = objects::get(self.library, id);
        if !self.succeeded() {
            known?.record.count(span, Effect::Failed(Some(direction)));
            return None;
        }
        if let Some(Object { record, sort: Sort::Dataset { element_size, extent }, .. }) = known {
            return Some((record, element_size, extent));
        }
        let (record, like) =
            self.may_ask(id).then(|| objects::add_dataset(self.library, id, false))??;
        held::describe(record, like);
        Some((record, like.element_size, Extent::of(like)))
    }

    /// Counts a read or write of a dataset, by its memory and file dataspaces and transfer list.
    fn moved(&self, [id, memory, file, list]: [Id; 4], span: Span, way: Direction) -> Option<()> {
        let (library, (record, element_size, extent)) =
            (self.library, self.dataset(id, span, way)?);
        let Selected { elements, kind, shape } = library.selected(memory, file);
        let whole = || match extent {
            _ if file == H5S_PLIST => None,
            Extent::Asked => self.may_ask(id).then(|| library.quietly(|| library.extent(id).1)),
            Extent::Overheard(elements) => elements,
        };
        let selected = || Some(elements.or_else(whole)?.saturating_mul(element_size));
        let bytes = library.raw_chunk(list).unwrap_or_else(selected).unwrap_or_else(|| {
            record.add(&[(Counter::UnconfirmedTransfers, 1)]);
            0
        });
        let is_collective = library.asks_for_collective(list);
        Transfer { span, direction: way, bytes, kind, shape, is_collective }
            .count(library.key(id), record)
    }
}

pub fn transfer(call: &Intercepted<'_>, first: usize, direction: Direction) -> usize {
    timed(call, first, direction.into(), |done| {
        done.moved([0, 2, 3, 4].map(|index| done.id(index)), done.span, direction)
    })
}

/// One call on several datasets, each of which is charged an equal part of its time.
pub fn transfer_many(call: &Intercepted<'_>, first: usize, direction: Direction) -> usize {
    timed(call, first, direction.into(), |done| {
        let count = Some(done.words[0]).filter(|_| done.succeeded())?;
        let edge = |n: usize| {
            let part = u128::from(done.span.ticks()) * n as u128 / count as u128;
            Ticks(done.span.start.0 + part as u64)
        };
        for n in 0..count {
            // SAFETY: the call has read `count` ids from each array. These functions have wide
            // ones.
            let [id, memory, file] =
                [1, 3, 4].map(|array| unsafe { pointer::<Id>(done.words[array]).add(n).read() });
            let span = Span { start: edge(n), end: edge(n + 1) };
            done.moved([id, memory, file, done.id(5)], span, direction);
        }
        Some(())
    })
}

/// With `room`, that argument points at the buffer's size, and a buffer too small is left alone.
///
/// # Safety
/// `room` must be right for the function.
pub unsafe fn read_chunk(call: &Intercepted<'_>, room: Option<usize>) -> usize {
    // SAFETY: the function reads through that pointer unless it is null.
    let size = || room.filter(|&at| call.words[at] != 0).map(|at| unsafe { call.read::<u64>(at) });
    let offered = size();
    timed(call, PLAIN, Read.into(), |done| {
        let (record, ..) = done.dataset(done.id(0), done.span, Read)?;
        let bytes = size().unwrap_or_else(|| done.library.chunk_size(done.id(0), done.words[2]));
        if done.words[4] == 0 || offered.is_some_and(|offered| offered < bytes) {
            return record.count(done.span, Effect::Other(&[Counter::Stats]));
        }
        Transfer::plain(done.span, Read, bytes).count(done.library.key(done.id(0)), record)
    })
}

pub fn write_chunk(call: &Intercepted<'_>) -> usize {
    timed(call, PLAIN, Write.into(), |done| {
        let (record, ..) = done.dataset(done.id(0), done.span, Write)?;
        Transfer::plain(done.span, Write, done.words[4] as u64)
            .count(done.library.key(done.id(0)), record)
    })
}
