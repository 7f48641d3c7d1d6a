//! Calls on mappings of files.

use core::ffi::{c_int, c_void};

use aio::uring;
use interpose::{Table, hook, typed_routes};
use libc::{off_t, size_t};
use logfile::Layer;
use recorder::calls::{ErrorNumber, Outcome, is_in_call, mapped};

const MADV_POPULATE_READ: c_int = 22;

/// Counts an `mmap`.
#[inline]
fn mapping(
    len: size_t,
    (access, flags): (c_int, c_int),
    fd: c_int,
    at: off_t,
    real: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    if flags & libc::MAP_ANONYMOUS != 0 {
        return real();
    }
    let address = mapped::map(fd, (at as u64, len), (access, flags), real);
    if !address.failed() {
        uring::mapped(fd, at as u64, address as usize);
    }
    address
}

/// As [`mapping`], for a call that may be another library's part in one that is being counted. UCX,
/// Open MPI and libfabric overwrite the C library's `mmap` with their own.
pub fn inner_mapping(
    len: size_t,
    manner: (c_int, c_int),
    fd: c_int,
    at: off_t,
    real: impl FnOnce() -> *mut c_void,
) -> *mut c_void {
    if is_in_call(Layer::POSIX) { real() } else { mapping(len, manner, fd, at, real) }
}

/// Follows a `munmap`. A call that passes here twice finds nothing left to end.
#[inline]
pub fn unmapping<R>(address: usize, len: size_t, real: impl FnOnce() -> R) -> R {
    mapped::unmapping(address, len);
    real()
}

/// Counts an `madvise` that says how a file will be read, unless it is another library's part in one
/// that is being counted. Allocators give other advice all the time, which is not looked into.
#[inline]
pub fn advising<R: Outcome>(address: usize, advice: c_int, real: impl FnOnce() -> R) -> R {
    let is_hint = matches!(advice, libc::MADV_NORMAL..=libc::MADV_WILLNEED | MADV_POPULATE_READ);
    if is_hint && !is_in_call(Layer::POSIX) { mapped::advise_at(address, real) } else { real() }
}

/// The routes by which mappings are seen once UCX has put its own functions in every object's slots.
pub static UCX: Table = typed_routes! {
    |call, real|

    fn ucm_mmap(address: *mut c_void, len: size_t, access: c_int, flags: c_int, fd: c_int, at: off_t) -> *mut c_void {
        inner_mapping(len, (access, flags), fd, at, || real(address, len, access, flags, fd, at))
    }

    fn ucm_munmap(address: *mut c_void, len: size_t) -> c_int {
        unmapping(address.addr(), len, || real(address, len))
    }
};

hook! {
    fn mmap | mmap64 (address: *mut c_void, len: size_t, access: c_int, flags: c_int, fd: c_int, at: off_t) -> *mut c_void {
        mapping(len, (access, flags), fd, at, || real(address, len, access, flags, fd, at))
    }

    fn munmap(address: *mut c_void, len: size_t) -> c_int {
        unmapping(address.addr(), len, || real(address, len))
    }

    fn madvise(address: *mut c_void, len: size_t, advice: c_int) -> c_int {
        advising(address.addr(), advice, || real(address, len, advice))
    }

    fn posix_madvise(address: *mut c_void, len: size_t, advice: c_int) -> c_int {
        advising(address.addr(), advice, || ErrorNumber(real(address, len, advice))).0
    }

    fn msync(address: *mut c_void, len: size_t, flags: c_int) -> c_int {
        mapped::sync(address.addr(), || real(address, len, flags))
    }
}
