//! Reading and writing. Each call is given a buffer together with its length.

use core::mem::MaybeUninit;

pub use rustix::io::{Errno, IoSlice, Result, retry_on_intr};

use super::fd::{AsFd, OwnedFd, RawFd, raw};

/// Returns how many bytes of `buffer` it has filled.
pub fn read(fd: impl AsFd, buffer: &mut [MaybeUninit<u8>]) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_read, raw(&fd), buffer.as_mut_ptr(), buffer.len()) }
}

pub fn pread(fd: impl AsFd, buffer: &mut [u8], offset: u64) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_pread64, raw(&fd), buffer.as_mut_ptr(), buffer.len(), offset) }
}

pub fn write(fd: impl AsFd, bytes: &[u8]) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_write, raw(&fd), bytes.as_ptr(), bytes.len()) }
}

pub fn pwrite(fd: impl AsFd, bytes: &[u8], offset: u64) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_pwrite64, raw(&fd), bytes.as_ptr(), bytes.len(), offset) }
}

pub fn writev(fd: impl AsFd, parts: &[IoSlice<'_>]) -> Result<usize> {
    // SAFETY: an `IoSlice` is an `iovec`.
    unsafe { call!(SYS_writev, raw(&fd), parts.as_ptr(), parts.len()) }
}

pub fn fcntl_dupfd_cloexec(fd: impl AsFd, least: RawFd) -> Result<OwnedFd> {
    // SAFETY: it takes no pointer.
    unsafe { call!(SYS_fcntl, raw(&fd), libc::F_DUPFD_CLOEXEC, least) }.map(OwnedFd::new)
}
