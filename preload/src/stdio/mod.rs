//! Hooks of the STDIO layer.

mod control;
mod input;
mod output;
mod wide;

use core::ffi::c_int;

use interpose::real;
use libc::FILE;
use logfile::Direction;
use recorder::calls::stream::{self, Access, File, Transfer};
use recorder::process;

/// The size of a line, or of formatted text, before the call.
const UNKNOWN: u64 = u64::MAX;

unsafe extern "C" {
    static stdin: *mut FILE;
    static stdout: *mut FILE;
    static stderr: *mut FILE;
}

real! {
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut FILE;
    fn descriptor_of = fileno(stream: *mut FILE) -> c_int;
}

/// A stream's descriptor.
///
/// # Safety
/// The stream must be open, and have one.
pub unsafe fn descriptor(stream: *mut FILE) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { descriptor_of(stream) }
}

/// Calls `visit` with each open stream.
pub fn each_stream(visit: unsafe fn(*mut FILE)) {
    if !stream::is_glibc() {
        return;
    }
    // SAFETY: no stream on the list is closed while the list is locked.
    unsafe {
        _IO_list_lock();
        each_unlocked(visit);
        _IO_list_unlock();
    }
}

unsafe fn each_unlocked(visit: unsafe fn(*mut FILE)) {
    // SAFETY: the caller sees to it that no stream is closed meanwhile.
    unsafe {
        let mut stream = _IO_iter_begin();
        while !stream.is_null() {
            visit(stream);
            stream = File::next(stream);
        }
    }
}

/// For the child of a `fork`, across which glibc keeps the list of streams whole.
pub fn inherit_streams() {
    if stream::is_glibc() {
        // SAFETY: the child has one thread.
        unsafe { each_unlocked(stream::inherited) };
    }
}

/// Counts what was read and written inline, before a call that a signal handler may make too. So it
/// takes no lock, and among threads sees only to the standard streams, which are never freed.
pub fn settle_streams() {
    interpose::weak! {
        /// Only glibc 2.32 and later has it.
        fn is_single_threaded = __libc_single_threaded: &'static core::sync::atomic::AtomicBool;
    }
    if !stream::is_glibc() || process::running().is_none() || process::is_guest() {
        return;
    }
    // SAFETY: with one thread, nobody closes a stream meanwhile; the others are libc's statics.
    unsafe {
        if is_single_threaded().is_some_and(|flag| flag.load(core::sync::atomic::Ordering::Relaxed))
        {
            each_unlocked(stream::settle);
        } else {
            [c"_IO_2_1_stdin_", c"_IO_2_1_stdout_"]
                .into_iter()
                .filter_map(interpose::find_next)
                .for_each(|standard| stream::settle(standard.as_ptr().cast()));
        }
    }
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
