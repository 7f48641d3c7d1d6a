//! A folder's children in the order of their names. There may be millions, so they are sorted as
//! integers, four bytes of the name at a time: comparing names would miss the cache at each step.

use alloc::vec::Vec;
use core::hint::black_box;

use super::{BATCH, Walker};
use crate::arena::Arena;
use crate::layout::{Link, Node, Ref};
use crate::names::name_of;

/// So few names, or those that are still tied after so many rounds, are simply compared.
const FEW: usize = 8;
const ROUNDS: u32 = 32;
/// So many names stay in the cache from one pass to the next.
const CACHED: usize = 4096;

/// Four bytes of a node's name above its [`Ref`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u64);

impl Entry {
    fn of(node: Option<Ref<Node>>) -> Entry {
        Entry(node.map_or(0, |at| at.0.get().into()))
    }

    fn node(self) -> Option<Ref<Node>> {
        Ref::new(self.0 as u32)
    }

    /// Its name, from the byte `from` on.
    #[inline]
    fn name(self, arena: &Arena, from: usize) -> &[u8] {
        self.node().and_then(|at| name_of(arena, at)?.get(from..)).unwrap_or_default()
    }
}

impl Walker<'_> {
    /// A folder's children that hold anything, last name first. Each name is a real component, and
    /// stands once.
    pub(super) fn children(&self, folder: Ref<Node>) -> Vec<Ref<Node>> {
        let arena = self.arena;
        let first = arena.get(folder).and_then(|folder| folder.children.get());
        let mut entries = alloc::vec![Entry(0); 16];
        entries[0] = Entry::of(first);
        // Breadth first, so that the next few nodes are known, and come from memory together.
        let (mut next, mut len) = (0, usize::from(first.is_some()));
        while next < len {
            if next % BATCH == 0 {
                let batch = entries[next..len].iter().take(BATCH);
                for node in batch.filter_map(|entry| arena.get(entry.node()?)) {
                    black_box((node.branches[0].get(), node.len.get()));
                }
            }
            let node = entries[next].node().and_then(|at| self.visit(at));
            let node = node.filter(|node| node.parent.get() == Some(folder));
            if entries.len() < len + 4 {
                entries.resize(len + 16, Entry(0));
            }
            // Which branches are taken is chance, so nothing here jumps on it.
            for branch in node.iter().flat_map(|node| &node.branches).map(Link::get) {
                entries[len] = Entry::of(branch);
                len += usize::from(branch.is_some());
            }
            let is_used =
                node.is_some_and(|it| it.tallies.get().is_some() || it.children.get().is_some());
            let is_component = |name: &[u8]| !name.is_empty() && name.iter().all(|&b| b != b'/');
            if !is_used || !is_component(entries[next].name(arena, 0)) {
                entries[next] = Entry(0);
            }
            next += 1;
        }
        entries.truncate(len);
        entries.retain(|entry| entry.node().is_some());
        // In the order in which they lie, the first round reads the segment straight through.
        if entries.len() > CACHED {
            entries.sort_unstable();
        }
        sort(arena, &mut entries, 0, ROUNDS);
        entries.iter().rev().filter_map(|entry| entry.node()).collect()
    }
}

/// Sorts entries whose names agree before the byte `from`, and blanks those that repeat a name.
fn sort(arena: &Arena, entries: &mut [Entry], mut from: usize, rounds: u32) {
    if entries.len() <= FEW || rounds == 0 {
        entries.sort_unstable_by_key(|entry| entry.name(arena, 0));
        for at in 1..entries.len() {
            if entries[at - 1].name(arena, 0) == entries[at].name(arena, 0) {
                entries[at - 1] = Entry(0);
            }
        }
        return;
    }
    let mut shared = entries[0].name(arena, from);
    for entry in &*entries {
        let name = shared.iter().zip(entry.name(arena, from));
        shared = &shared[..name.take_while(|(a, b)| a == b).count()];
        if shared.is_empty() {
            break;
        }
    }
    from += shared.len();
    for entry in &mut *entries {
        let name = entry.name(arena, from);
        let key = u32::from_be_bytes(core::array::from_fn(|at| *name.get(at).unwrap_or(&0)));
        entry.0 = u64::from(key) << 32 | u64::from(entry.0 as u32);
    }
    entries.sort_unstable();
    for tied in entries.chunk_by_mut(|a, b| a.0 >> 32 == b.0 >> 32).filter(|tied| tied.len() > 1) {
        sort(arena, tied, from + 4, rounds - 1);
    }
}
