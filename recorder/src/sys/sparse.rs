//! An array over all descriptor numbers that takes memory only where it is used, never moves, and
//! grows without a lock.

use super::memory::{Lazy, Zeroed};

const LEAF: usize = 64;
const BRANCH: usize = 8192;
const TRUNK: usize = (1 << 31) / LEAF / BRANCH;

/// Zeroed values, indexed from 0 to `i32::MAX`.
pub struct Sparse<T>([Lazy<[Lazy<[T; LEAF]>; BRANCH]>; TRUNK]);

impl<T: Zeroed + Sync + 'static> Sparse<T> {
    /// An array with nothing mapped.
    pub const fn new() -> Self {
        Sparse([const { Lazy::new() }; TRUNK])
    }

    /// The value at `index`, if it or a neighbour was ever used.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&'static T> {
        let branch = self.0.get(index / LEAF / BRANCH)?.get()?;
        Some(&branch[index / LEAF % BRANCH].get()?[index % LEAF])
    }

    /// The value at `index`, unless there is no memory for it.
    #[inline]
    pub fn force(&self, index: usize) -> Option<&'static T> {
        let branch = self.0.get(index / LEAF / BRANCH)?.force()?;
        Some(&branch[index / LEAF % BRANCH].force()?[index % LEAF])
    }
}

impl<T: Zeroed + Sync + 'static> Default for Sparse<T> {
    fn default() -> Self {
        Self::new()
    }
}
