//! A file's first read or write. Many files never get a second, so it is counted in a flow on the
//! stack, and only what follows from one call is kept. The second call gives the flow its full
//! size.

use logfile::Direction;
use zerocopy::FromZeros;

use super::arena::Arena;
use super::layout::{Effort, Flow, Ref, SINGLE, Single, U64};
use super::tally::{Writer, lose};

impl<'a> Writer<'a> {
    /// Has `count` count one call in a direction that has no [`Writer::busy_flow`].
    #[inline]
    pub fn count_early(&self, direction: Direction, count: impl FnOnce(&Flow)) {
        let draft = Flow::new_zeroed();
        let is_first = self.tally.flows[direction as usize].get().is_none();
        let Some(flow) = (if is_first { Some(&draft) } else { self.flow(direction) }) else {
            return;
        };
        count(flow);
        if is_first {
            self.keep_single(direction, &draft).or_else(|| self.keep(direction, &draft).map(drop));
        }
    }

    /// Gives a direction a whole flow, with the call that it may have had.
    #[cold]
    pub(super) fn widen(&self, direction: Direction) -> Option<&'a Flow> {
        let single = self.tally.flows[direction as usize].get().and_then(|at| read(self.arena, at));
        self.keep(direction, &single.unwrap_or_else(Flow::new_zeroed))
    }

    fn keep(&self, direction: Direction, draft: &Flow) -> Option<&'a Flow> {
        let (at, flow) = self.slab.take::<Flow>(self.arena, 0).or_else(|| lose(self.arena))?;
        flow.words().iter().zip(draft.words()).for_each(|(cell, word)| cell.set(word.get()));
        self.tally.flows[direction as usize].set(at.cast());
        Some(flow)
    }

    /// Keeps a flow as a [`Single`], if that loses nothing of it.
    fn keep_single(&self, direction: Direction, draft: &Flow) -> Option<()> {
        let Effort { time, active, extent } = &draft.effort;
        let bits =
            draft.patterns.iter().rev().fold(0, |bits, n| bits << 1 | u64::from(n.get() & 1));
        let word = SINGLE | bits << 32 | u64::from(time.get() as u32);
        let (size, extent) = ((draft.first_sizes[0].get() >> 32) as u32, extent.get() as u32);
        let again = expand(word, active[0].get(), size, extent);
        if again.words().iter().zip(draft.words()).any(|(a, b)| a.get() != b.get()) {
            return None;
        }
        let (at, single) = self.slab.take::<Single>(self.arena, 0)?;
        single.word.set(word);
        single.start.set(active[0].get());
        single.size.set(size);
        single.extent.set(extent);
        self.tally.flows[direction as usize].set(at.cast());
        Some(())
    }
}

/// The flow that the [`Single`] at `at` stands for; none if a whole flow lies there.
pub fn read(arena: &Arena, at: Ref<Effort>) -> Option<Flow> {
    let Single { word, start, size, extent } = arena.get(at.cast())?;
    (word.get() & SINGLE != 0).then(|| expand(word.get(), start.get(), size.get(), extent.get()))
}

fn expand(word: u64, start: u64, size: u32, extent: u32) -> Flow {
    let (flow, ticks, size) = (Flow::new_zeroed(), u64::from(word as u32), u64::from(size));
    flow.effort.time.set(ticks);
    flow.effort.active[0].set(start);
    flow.effort.active[1].set(start.wrapping_add(ticks));
    flow.effort.extent.set(extent.into());
    flow.slowest[0].set(ticks);
    flow.slowest[1].set(if ticks == 0 { 0 } else { size });
    flow.first_sizes[0].set(size << 32 | 1);
    (32..).zip(&flow.patterns).for_each(|(bit, count)| count.set((word >> bit) as u32 & 1));
    flow
}

impl Flow {
    /// All of it, for a flow that no other thread can reach.
    fn words(&self) -> &[U64; size_of::<Flow>() / 8] {
        // SAFETY: it consists of atomic integers without padding, and is aligned as a `U64`.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}
