//! Calls on mappings of files.

use core::ffi::{c_int, c_void};

use aio::uring;
use interpose::{Table, hook, typed_routes};
use libc::{off_t, size_t};
use logfile::Layer;
use recorder::calls::{Outcome, is_in_call, mapped};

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

    fn msync(address: *mut c_void, len: size_t, flags: c_int) -> c_int {
        mapped::sync(address.addr(), || real(address, len, flags))
    }
}
