//! What a thread keeps of its stay on the isolated stack, so that the work there can be abandoned.

use core::cell::Cell;
use core::ffi::c_int;

/// Descriptors that the library has open, each plus one. Those whose owner is lost must be closed,
/// or they would keep their locks and shift the job's descriptor numbers.
#[derive(Default)]
pub(super) struct Descriptors([Cell<c_int>; 16]);

impl Descriptors {
    fn replace(&self, old: c_int, new: c_int) {
        self.0.iter().find(|entry| entry.get() == old).inspect(|entry| entry.set(new));
    }

    pub fn add(&self, fd: c_int) {
        self.replace(0, fd + 1);
    }

    pub fn remove(&self, fd: c_int) {
        self.replace(fd + 1, 0);
    }

    pub fn all(&self) -> impl Iterator<Item = c_int> {
        self.0.iter().map(|entry| entry.get() - 1).filter(|&fd| fd >= 0)
    }
}

/// One stay of a thread on the isolated stack.
#[derive(Default)]
pub(super) struct Visit {
    /// The way out.
    pub exit: Cell<usize>,
    /// What the work has opened.
    pub open: Descriptors,
}
