//! Reading and writing. Each call is given a buffer together with its length.
//!
//! The kernel takes these bytes for the job's, so they are counted, to be taken off its totals.

use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU64};

pub use rustix::io::{Errno, IoSlice, Result, retry_on_intr};

use super::fd::{AsFd, OwnedFd, RawFd, raw};

/// Bytes read and written.
type Account = [AtomicU64; 2];

static PRIVATE: Account = [const { AtomicU64::new(0) }; 2];
/// Relaxed, since an account starts as zeros.
static ACCOUNT: AtomicPtr<Account> = AtomicPtr::new(ptr::from_ref(&PRIVATE).cast_mut());

/// Counts the bytes in `account` from now on.
pub fn charge_to(account: &'static Account) {
    ACCOUNT.store(ptr::from_ref(account).cast_mut(), Relaxed);
}

/// Where the bytes are counted.
pub fn charged() -> &'static Account {
    // SAFETY: it is only ever set from a `&'static`.
    unsafe { &*ACCOUNT.load(Relaxed) }
}

fn charge<const DIRECTION: usize>(&bytes: &usize) {
    charged()[DIRECTION].fetch_add(bytes as u64, Relaxed);
}

/// Returns how many bytes of `buffer` it has filled.
pub fn read(fd: impl AsFd, buffer: &mut [MaybeUninit<u8>]) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_read, raw(&fd), buffer.as_mut_ptr(), buffer.len()) }.inspect(charge::<0>)
}

pub fn pread(fd: impl AsFd, buffer: &mut [u8], offset: u64) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_pread64, raw(&fd), buffer.as_mut_ptr(), buffer.len(), offset) }
        .inspect(charge::<0>)
}

pub fn write(fd: impl AsFd, bytes: &[u8]) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_write, raw(&fd), bytes.as_ptr(), bytes.len()) }.inspect(charge::<1>)
}

pub fn pwrite(fd: impl AsFd, bytes: &[u8], offset: u64) -> Result<usize> {
    // SAFETY: see the module.
    unsafe { call!(SYS_pwrite64, raw(&fd), bytes.as_ptr(), bytes.len(), offset) }
        .inspect(charge::<1>)
}

pub fn writev(fd: impl AsFd, parts: &[IoSlice<'_>]) -> Result<usize> {
    // SAFETY: an `IoSlice` is an `iovec`.
    unsafe { call!(SYS_writev, raw(&fd), parts.as_ptr(), parts.len()) }.inspect(charge::<1>)
}

pub fn fcntl_dupfd_cloexec(fd: impl AsFd, least: RawFd) -> Result<OwnedFd> {
    // SAFETY: it takes no pointer.
    unsafe { call!(SYS_fcntl, raw(&fd), libc::F_DUPFD_CLOEXEC, least) }.map(OwnedFd::new)
}
