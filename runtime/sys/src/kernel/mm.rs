//! Mappings. A caller must own the range that it names, and keep what others use of it valid.

use core::ffi::c_void;

pub use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags};

use super::fd::{AsFd, raw};
use super::io::Result;

type Address = *mut c_void;

pub unsafe fn mmap(
    at: Address,
    len: usize,
    access: ProtFlags,
    flags: MapFlags,
    fd: impl AsFd,
    offset: u64,
) -> Result<Address> {
    // SAFETY: the caller's promise.
    unsafe { call!(SYS_mmap, at, len, access.bits(), flags.bits(), raw(&fd), offset) }
        .map(|at| at as _)
}

pub unsafe fn mmap_anonymous(
    at: Address,
    len: usize,
    access: ProtFlags,
    flags: MapFlags,
) -> Result<Address> {
    let flags = flags.bits() | libc::MAP_ANONYMOUS as u32;
    // SAFETY: the caller's promise.
    unsafe { call!(SYS_mmap, at, len, access.bits(), flags, u32::MAX) }.map(|at| at as _)
}

pub unsafe fn munmap(at: Address, len: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call!(SYS_munmap, at, len) }.map(drop)
}

pub unsafe fn mremap(at: Address, old: usize, new: usize, flags: MremapFlags) -> Result<Address> {
    // SAFETY: the caller's promise.
    unsafe { call!(SYS_mremap, at, old, new, flags.bits()) }.map(|at| at as _)
}

/// Moves a mapping to `to`, in place of what is there.
pub unsafe fn mremap_to(at: Address, len: usize, to: Address) -> Result<()> {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: the caller's promise.
    unsafe { call!(SYS_mremap, at, len, len, flags, to) }.map(drop)
}

pub unsafe fn madvise(at: Address, len: usize, advice: Advice) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call!(SYS_madvise, at, len, advice as u32) }.map(drop)
}

/// Sets the lowest bit of each of `answers` if that page from `at` on is in memory.
pub fn mincore(at: usize, answers: &mut [u8]) -> Result<()> {
    // SAFETY: it stores a byte for each page of the length, and touches none of the pages.
    unsafe { call!(SYS_mincore, at, answers.len() * page_size(), answers.as_mut_ptr()) }.map(drop)
}

/// The size of the kernel's pages.
pub fn page_size() -> usize {
    // SAFETY: it only reads the auxiliary vector, which has this entry.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}
