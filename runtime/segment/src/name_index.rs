//! A direct way to the names that a process meets again, once it knows very many. A walk down a
//! large folder's trie then misses the cache at each of its ten steps, and this does so twice.

use sys::memory::Lazy;

use super::layout::{Link, Node};
use super::names::{Grow, Names, Place};

/// Four bytes each, and only the pages that names fall on take memory. In a model, all
/// names contend for one.
const SLOTS: usize = if cfg!(feature = "models") { 1 } else { 1 << 20 };
/// In a smaller segment, the tries stay in the cache.
const FROM_CHUNKS: usize = if cfg!(feature = "models") { 1 } else { 64 };

/// Per hash of a folder and a name, the node that was last found by it. It is only a hint: any
/// thread may replace it, and a reader checks the node itself.
#[derive(Default)]
pub struct NameIndex(Lazy<[Link<Node>; SLOTS]>);

impl NameIndex {
    /// As [`Names::step`] for a path's last component, in the one segment that this index is of.
    #[inline]
    pub fn step(&self, names: Names<'_>, folder: Place, name: &[u8], grow: Grow) -> Place {
        let walk = || names.step(folder, name, grow, true);
        if !names.arena.has_chunks(FROM_CHUNKS) {
            return walk();
        }
        let index =
            xxhash_rust::xxh3::xxh3_64_with_seed(name, folder.bits()) as usize & (SLOTS - 1);
        if let Some(at) = self.0.get().and_then(|slots| slots[index].get())
            && let Some((node, known)) = names.arena.with_bytes(at, |node| node.len.get().into())
            && node.parent.get().map(Place::at) == Some(folder)
            && known == name
        {
            return Place::at(at);
        }
        let place = walk();
        // A job that uses each file once has no need of the index, and so never maps it.
        if names.node(place).is_some_and(|node| node.tallies.get().is_some()) {
            self.0.force().inspect(|slots| slots[index].set(place.node()));
        }
        place
    }
}
