//! A map from the job's handles (an MPI file, a request in flight) to what is known of them. It
//! takes no lock, has no fixed size, and reuses the room of what was removed.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use zerocopy::FromZeros;

use super::atomic::{AtomicU32, AtomicU64, fence};
use super::memory::Lazy;
use super::sparse::Sparse;

const BUCKETS: usize = 1024;

const FREE: u32 = 0;
const CLAIMED: u32 = 1;
const FULL: u32 = 2;
/// A state is one of the three above, plus this for each value that the node has held.
const STAGES: u32 = 4;

#[derive(FromZeros)]
struct Node<V> {
    /// The index of the bucket's next node, plus one. It never changes once the node is linked.
    next: AtomicU32,
    /// Whoever turns it to `CLAIMED` has `key` and `value` to itself until its release store.
    state: AtomicU32,
    key: AtomicU64,
    value: UnsafeCell<MaybeUninit<V>>,
}

// SAFETY: `state` guards `value`.
unsafe impl<V: Send> Sync for Node<V> {}

/// A copy of what a node held at one moment.
#[derive(Clone, Copy)]
pub struct Entry<V: 'static> {
    /// The key.
    pub key: u64,
    /// The value.
    pub value: V,
    node: &'static Node<V>,
    state: u32,
}

impl<V: Copy> Entry<V> {
    fn of(node: &'static Node<V>) -> Option<Self> {
        // Acquire pairs with the store that ends `insert`.
        let state = Some(node.state.load(Acquire)).filter(|state| state % STAGES == FULL)?;
        // SAFETY: the copy may be torn, but is used only if the node has not changed meanwhile.
        unsafe {
            let (key, value) = (node.key.load(Relaxed), node.value.get().read_volatile());
            fence(Acquire);
            (node.state.load(Relaxed) == state).then(|| Entry {
                key,
                value: value.assume_init(),
                node,
                state,
            })
        }
    }

    /// Takes it out, unless that has been done since it was copied.
    pub fn take(self) -> Option<V> {
        let free = self.state.wrapping_add(STAGES - FULL);
        // Pairs with the claim in `insert`, so the node is not refilled before the copy is made.
        self.node.state.compare_exchange(self.state, free, AcqRel, Relaxed).ok()?;
        Some(self.value)
    }
}

/// Values by key. A key may stand a few times, but not many: its values share a bucket, which every
/// call walks and which keeps its nodes.
pub struct Registry<V> {
    buckets: Lazy<[AtomicU32; BUCKETS]>,
    nodes: Sparse<Node<V>>,
    used: AtomicU32,
}

impl<V: Copy + Send + 'static> Registry<V> {
    /// An empty one.
    pub const fn new() -> Self {
        Registry { buckets: Lazy::new(), nodes: Sparse::new(), used: AtomicU32::new(0) }
    }

    /// Adds `value`, and tells whether there was memory for it.
    pub fn insert(&self, key: u64, value: V) -> bool {
        let claim = |node: &&Node<V>| {
            let state = node.state.load(Relaxed);
            state % STAGES == FREE
                && node.state.compare_exchange(state, state + CLAIMED, Acquire, Relaxed).is_ok()
        };
        let Some(node) = self.chain(key).find(claim).or_else(|| self.grow(key)) else {
            return false;
        };
        // Pairs with the fence in `Entry::of`: whoever reads the new value sees the claim.
        fence(Release);
        node.key.store(key, Relaxed);
        // SAFETY: the node is claimed by this call.
        unsafe { node.value.get().write_volatile(MaybeUninit::new(value)) };
        node.state.store(node.state.load(Relaxed) + FULL - CLAIMED, Release);
        true
    }

    /// A value of `key`.
    pub fn get(&self, key: u64) -> Option<V> {
        self.entries(key).next().map(|entry| entry.value)
    }

    /// Takes a value of `key` out.
    pub fn remove(&self, key: u64) -> Option<V> {
        self.entries(key).find_map(Entry::take)
    }

    /// The keys that have a value just now.
    pub fn keys(&self) -> impl Iterator<Item = u64> + '_ {
        self.all().map(|entry| entry.key)
    }

    /// The entries of `key`, in no order.
    pub fn entries(&self, key: u64) -> impl Iterator<Item = Entry<V>> + '_ {
        let likely = self.chain(key).filter(move |node| node.key.load(Relaxed) == key);
        likely.filter_map(Entry::of).filter(move |entry| entry.key == key)
    }

    /// All entries, in no order.
    pub fn all(&self) -> impl Iterator<Item = Entry<V>> + '_ {
        let nodes = (0..self.used.load(Relaxed) as usize).filter_map(|index| self.nodes.get(index));
        nodes.filter_map(Entry::of)
    }

    /// How many nodes it has made.
    pub fn room(&self) -> u32 {
        self.used.load(Relaxed)
    }

    fn bucket(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % BUCKETS
    }

    fn chain(&self, key: u64) -> impl Iterator<Item = &'static Node<V>> + '_ {
        // Acquire pairs with the exchange in `grow`, which publishes the node's link.
        let follow = |link: &AtomicU32| self.nodes.get(link.load(Acquire).checked_sub(1)? as usize);
        let first = self.buckets.get().and_then(|buckets| follow(&buckets[Self::bucket(key)]));
        core::iter::successors(first, move |node| follow(&node.next))
    }

    /// Links a new, claimed node into the key's bucket.
    fn grow(&self, key: u64) -> Option<&'static Node<V>> {
        let bucket = &self.buckets.force()?[Self::bucket(key)];
        let index = self.used.fetch_add(1, Relaxed);
        let node = self.nodes.force(index as usize)?;
        node.state.store(CLAIMED, Relaxed);
        let _ = bucket.fetch_update(AcqRel, Acquire, |head| {
            node.next.store(head, Relaxed);
            Some(index + 1)
        });
        Some(node)
    }
}

impl<V: Copy + Send + 'static> Default for Registry<V> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_get_back_exactly_what_they_put_in_and_room_is_reused() {
        static MAP: Registry<u64> = Registry::new();
        std::thread::scope(|scope| {
            for thread in 0..4u64 {
                scope.spawn(move || {
                    for _ in 0..20 {
                        let keys = || (0..2000).map(|key| key * 4 + thread);
                        keys().for_each(|key| assert!(MAP.insert(key, !key)));
                        keys().for_each(|key| assert_eq!(MAP.remove(key), Some(!key)));
                    }
                });
            }
        });
        assert_eq!(MAP.keys().count(), 0);
        assert!(MAP.room() < 16_000);
    }
}
