//! Hooks of the STDIO layer.

mod control;
mod input;
mod list;
mod output;
mod wide;

use core::ffi::c_int;

use interpose::real;
use libc::FILE;
use logfile::Direction;
use recorder::calls::stream::{self, Access, Transfer};

pub use list::{each_stream, inherit_streams, settle_at_exit, settle_before_end, settle_streams};

/// The size of a line, or of formatted text, before the call.
const UNKNOWN: u64 = u64::MAX;

unsafe extern "C" {
    static stdin: *mut FILE;
    static stdout: *mut FILE;
    static stderr: *mut FILE;
}

real! {
    fn descriptor_of = fileno(stream: *mut FILE) -> c_int;
}

/// Lets streams be counted if they are glibc's. Another library's constructor may open one first.
#[inline]
pub fn recognise_libc() {
    if !stream::is_glibc() && interpose::is_glibc() {
        stream::assume_glibc();
    }
}

/// A stream's descriptor.
///
/// # Safety
/// The stream must be open, and have one.
pub unsafe fn descriptor(stream: *mut FILE) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { descriptor_of(stream) }
}

/// Counts a read or write of at most `at_most` bytes. `moved` tells how many it was.
#[inline(always)]
unsafe fn moving<R: Copy>(
    (direction, access): (Direction, Access),
    stream: *mut FILE,
    at_most: u64,
    real: impl FnOnce() -> R,
    moved: impl FnOnce(R) -> u64,
) -> R {
    // SAFETY: the real call takes an open stream.
    unsafe { stream::transfer(Transfer { stream, direction, access, at_most }, real, moved) }
}

/// Counts `fread` or `fwrite`.
#[inline(always)]
unsafe fn items(
    kind: (Direction, Access),
    stream: *mut FILE,
    size: usize,
    count: usize,
    real: impl FnOnce() -> usize,
) -> usize {
    // SAFETY: as in `moving`.
    unsafe {
        moving(kind, stream, size.wrapping_mul(count) as u64, real, |done| {
            done.wrapping_mul(size) as u64
        })
    }
}

/// Counts a call that moves `len` bytes unless it returns `EOF`.
#[inline(always)]
unsafe fn whole(
    kind: (Direction, Access),
    stream: *mut FILE,
    len: usize,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: as in `moving`.
    unsafe {
        moving(
            kind,
            stream,
            len as u64,
            real,
            |result| if result == libc::EOF { 0 } else { len as u64 },
        )
    }
}

/// Counts a call whose bytes only the stream's position tells.
unsafe fn measuring(
    direction: Direction,
    stream: *mut FILE,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: as in `moving`.
    unsafe { stream::measured(stream, direction, || libc::ftello(stream), real) }
}

const READ: (Direction, Access) = (Direction::Read, Access::Locking);
const WRITE: (Direction, Access) = (Direction::Write, Access::Locking);
const READ_UNLOCKED: (Direction, Access) = (Direction::Read, Access::Exclusive);
const WRITE_UNLOCKED: (Direction, Access) = (Direction::Write, Access::Exclusive);
