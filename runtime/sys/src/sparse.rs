//! An array over all descriptor numbers that takes memory only where it is used, never moves, and
//! grows without a lock.

use super::hint::usually;
use super::memory::{Lazy, Zeroed};

const LEAF: usize = 64;
const BRANCH: usize = 8192;
const TRUNK: usize = (1 << 31) / LEAF / BRANCH;

struct Leaf<T>([T; LEAF]);

// SAFETY: an array of zeros is an array of zeroed elements.
unsafe impl<T: Zeroed> Zeroed for Leaf<T> {}

type Branch<T> = Lazy<[Lazy<Leaf<T>>; BRANCH]>;

/// Zeroed values, indexed from 0 to `i32::MAX`. The first leaf and the first branch hang here
/// directly, since most processes need no more, and every page that one touches costs it time.
pub struct Sparse<T> {
    leaf: Lazy<Leaf<T>>,
    branch: Branch<T>,
    trunk: Lazy<[Branch<T>; TRUNK]>,
}

impl<T: Zeroed + Sync + 'static> Sparse<T> {
    /// An array with nothing mapped.
    pub const fn new() -> Self {
        Sparse { leaf: Lazy::new(), branch: Lazy::new(), trunk: Lazy::new() }
    }

    /// The value at `index`, if it or a neighbour was ever used.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&'static T> {
        let leaf = match index / LEAF {
            _ if usually(index < LEAF) => &self.leaf,
            at @ ..BRANCH => &self.branch.get()?[at],
            at => &self.trunk.get()?.get(at / BRANCH)?.get()?[at % BRANCH],
        };
        Some(&leaf.get()?.0[index % LEAF])
    }

    /// The value at `index`, unless there is no memory for it.
    #[inline]
    pub fn force(&self, index: usize) -> Option<&'static T> {
        let known = self.get(index);
        if usually(known.is_some()) { known } else { self.make(index) }
    }

    #[cold]
    #[inline(never)]
    fn make(&self, index: usize) -> Option<&'static T> {
        let leaf = match index / LEAF {
            0 => &self.leaf,
            at @ ..BRANCH => &self.branch.force()?[at],
            at => &self.trunk.force()?.get(at / BRANCH)?.force()?[at % BRANCH],
        };
        Some(&leaf.force()?.0[index % LEAF])
    }
}

impl<T: Zeroed + Sync + 'static> Default for Sparse<T> {
    fn default() -> Self {
        Self::new()
    }
}
