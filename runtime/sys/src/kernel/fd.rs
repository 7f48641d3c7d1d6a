//! Descriptors.

use core::mem::ManuallyDrop;

pub use rustix::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use rustix::io::Result;

use crate::thread;

/// An open file of the library's own. One that is opened on the isolated stack is closed even if
/// its owner is abandoned.
#[derive(Debug)]
pub struct OwnedFd(RawFd);

impl OwnedFd {
    /// Takes a descriptor that a call has just returned.
    pub(super) fn new(fd: usize) -> OwnedFd {
        thread::current().with_visit(|visit| visit.open.add(fd as RawFd));
        OwnedFd(fd as RawFd)
    }

    /// Closes it. A network file system may report a full disk only now.
    pub fn close(self) -> Result<()> {
        let fd = ManuallyDrop::new(self).0;
        thread::current().with_visit(|visit| visit.open.remove(fd));
        thread::current().with_series(|open| open.remove(fd));
        // SAFETY: the descriptor was owned here, and is not used again.
        unsafe { call!(SYS_close, fd) }.map(drop)
    }
}

impl AsFd for OwnedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as its owner lasts.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl AsRawFd for OwnedFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0
    }
}

impl Drop for OwnedFd {
    fn drop(&mut self) {
        let _ = OwnedFd(self.0).close();
    }
}

/// A descriptor as an argument: an `int`, with the upper half clear.
#[inline(always)]
pub(super) fn raw(fd: &impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd() as u32
}

/// One of the job's descriptors, for a query that changes nothing.
pub fn borrow(fd: RawFd) -> Option<BorrowedFd<'static>> {
    // SAFETY: should the job close it meanwhile, the query fails or is about another file.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}
