//! A map from the job's handles (an MPI file, a request in flight) to what is known of them. It
//! takes no lock, has no fixed size, and reuses the room of what was removed.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::memory::Zeroed;
use super::sparse::Sparse;

const BUCKETS: usize = 1024;

const FREE: u32 = 0;
const CLAIMED: u32 = 1;
const FULL: u32 = 2;

struct Node<V> {
    /// The index of the bucket's next node, plus one. It never changes once the node is linked.
    next: AtomicU32,
    /// Whoever turns it to `CLAIMED` has `key` and `value` to itself until its release store.
    state: AtomicU32,
    key: AtomicU64,
    value: UnsafeCell<MaybeUninit<V>>,
}

// SAFETY: zeros are a free node that links to nothing.
unsafe impl<V> Zeroed for Node<V> {}
// SAFETY: `state` guards `value`.
unsafe impl<V: Send> Sync for Node<V> {}

/// Values by key. A key may stand more than once.
pub struct Registry<V> {
    buckets: [AtomicU32; BUCKETS],
    nodes: Sparse<Node<V>>,
    used: AtomicU32,
}

impl<V: Copy + Send + 'static> Registry<V> {
    /// An empty one.
    pub const fn new() -> Self {
        let buckets = [const { AtomicU32::new(0) }; BUCKETS];
        Registry { buckets, nodes: Sparse::new(), used: AtomicU32::new(0) }
    }

    /// Adds `value`, and tells whether there was memory for it.
    pub fn insert(&self, key: u64, value: V) -> bool {
        let claim = |node: &&Node<V>| {
            node.state.load(Relaxed) == FREE
                && node.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok()
        };
        let Some(node) = self.chain(key).find(claim).or_else(|| self.grow(key)) else {
            return false;
        };
        node.key.store(key, Relaxed);
        // SAFETY: the node is claimed by this call.
        unsafe { (*node.value.get()).write(value) };
        node.state.store(FULL, Release);
        true
    }

    /// A value of `key`. The job must not be using the handle and ending it at once.
    pub fn get(&self, key: u64) -> Option<V> {
        let node = self.chain(key).find(|node| Self::holds(node, key))?;
        // SAFETY: a full node's value is written, and stays until the key is removed.
        Some(unsafe { (*node.value.get()).assume_init() })
    }

    /// Takes a value of `key` out.
    pub fn remove(&self, key: u64) -> Option<V> {
        self.chain(key).filter(|node| Self::holds(node, key)).find_map(|node| {
            node.state.compare_exchange(FULL, CLAIMED, Acquire, Relaxed).ok()?;
            // SAFETY: the node was full, and is now claimed by this call.
            let value = unsafe { (*node.value.get()).assume_init() };
            // It may have been emptied and filled again since it was looked at.
            let ours = node.key.load(Relaxed) == key;
            node.state.store(if ours { FREE } else { FULL }, Release);
            ours.then_some(value)
        })
    }

    /// The keys that have a value just now.
    pub fn keys(&self) -> impl Iterator<Item = u64> + '_ {
        let nodes = (0..self.used.load(Relaxed) as usize).filter_map(|index| self.nodes.get(index));
        nodes.filter(|node| node.state.load(Acquire) == FULL).map(|node| node.key.load(Relaxed))
    }

    fn holds(node: &Node<V>, key: u64) -> bool {
        node.state.load(Acquire) == FULL && node.key.load(Relaxed) == key
    }

    fn bucket(&self, key: u64) -> &AtomicU32 {
        &self.buckets[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % BUCKETS]
    }

    fn chain(&self, key: u64) -> impl Iterator<Item = &'static Node<V>> + '_ {
        // Acquire pairs with the exchange in `grow`, which publishes the node's link.
        let follow = |link: &AtomicU32| self.nodes.get(link.load(Acquire).checked_sub(1)? as usize);
        core::iter::successors(follow(self.bucket(key)), move |node| follow(&node.next))
    }

    /// Links a new, claimed node into the key's bucket.
    fn grow(&self, key: u64) -> Option<&'static Node<V>> {
        let index = self.used.fetch_add(1, Relaxed);
        let node = self.nodes.force(index as usize)?;
        node.state.store(CLAIMED, Relaxed);
        let _ = self.bucket(key).fetch_update(AcqRel, Acquire, |head| {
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
        assert!(MAP.used.load(Relaxed) < 16_000);
    }
}
