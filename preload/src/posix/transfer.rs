//! Reads and writes, and copies inside the kernel.

use core::ffi::{c_char, c_int, c_uint, c_void};

use interpose::hook;
use libc::{iovec, off_t, size_t, ssize_t};
use logfile::Direction::{Read, Write};
use recorder::calls::transfer::Position::{At, Current};
use recorder::calls::transfer::{self, Position, copy, is_aligned, transfer};

/// Whether all the buffers are aligned.
///
/// # Safety
/// The kernel must have accepted the vector.
pub unsafe fn all_aligned(vector: *const iovec, count: c_int) -> bool {
    // SAFETY: the caller's promise.
    (0..count as usize)
        .all(|index| is_aligned(unsafe { vector.add(index).read_unaligned() }.iov_base))
}

/// Where a `preadv2` or, with its flags, a `pwritev2` goes.
pub fn position(offset: off_t, write_flags: c_int) -> Position {
    match (offset, write_flags & libc::RWF_APPEND != 0) {
        (-1, false) => Current,
        (-1, true) => Position::Moved,
        (_, false) => At(offset),
        (_, true) => Position::End,
    }
}

/// Where a copy of `bytes` began, by the offset that it was given and has moved on.
///
/// # Safety
/// The kernel must have accepted the pointer.
pub unsafe fn began(offset: *const off_t, bytes: i64) -> Position {
    // SAFETY: the caller's promise.
    if offset.is_null() { Current } else { At(unsafe { offset.read_unaligned() } - bytes) }
}

hook! {
    fn read | __read (fd: c_int, buf: *mut c_void, len: size_t) -> ssize_t {
        transfer(fd, Read, Current, || is_aligned(buf), || real(fd, buf, len))
    }

    fn __read_chk(fd: c_int, buf: *mut c_void, len: size_t, room: size_t) -> ssize_t {
        transfer(fd, Read, Current, || is_aligned(buf), || real(fd, buf, len, room))
    }

    fn write | __write (fd: c_int, buf: *const c_void, len: size_t) -> ssize_t {
        transfer::write(fd, len, || is_aligned(buf), || real(fd, buf, len))
    }

    fn pread | pread64 | __pread64 (fd: c_int, buf: *mut c_void, len: size_t, at: off_t) -> ssize_t {
        transfer(fd, Read, At(at), || is_aligned(buf), || real(fd, buf, len, at))
    }

    fn __pread_chk | __pread64_chk (fd: c_int, buf: *mut c_void, len: size_t, at: off_t, room: size_t) -> ssize_t {
        transfer(fd, Read, At(at), || is_aligned(buf), || real(fd, buf, len, at, room))
    }

    fn pwrite | pwrite64 | __pwrite64 (fd: c_int, buf: *const c_void, len: size_t, at: off_t) -> ssize_t {
        transfer(fd, Write, At(at), || is_aligned(buf), || real(fd, buf, len, at))
    }

    fn readv(fd: c_int, vector: *const iovec, count: c_int) -> ssize_t {
        transfer(fd, Read, Current, || all_aligned(vector, count), || real(fd, vector, count))
    }

    fn writev(fd: c_int, vector: *const iovec, count: c_int) -> ssize_t {
        transfer(fd, Write, Current, || all_aligned(vector, count), || real(fd, vector, count))
    }

    fn preadv | preadv64 (fd: c_int, vector: *const iovec, count: c_int, at: off_t) -> ssize_t {
        transfer(fd, Read, At(at), || all_aligned(vector, count), || real(fd, vector, count, at))
    }

    fn pwritev | pwritev64 (fd: c_int, vector: *const iovec, count: c_int, at: off_t) -> ssize_t {
        transfer(fd, Write, At(at), || all_aligned(vector, count), || real(fd, vector, count, at))
    }

    fn preadv2 | preadv64v2 (fd: c_int, vector: *const iovec, count: c_int, at: off_t, flags: c_int) -> ssize_t {
        let aligned = || all_aligned(vector, count);
        transfer(fd, Read, position(at, 0), aligned, || real(fd, vector, count, at, flags))
    }

    fn pwritev2 | pwritev64v2 (fd: c_int, vector: *const iovec, count: c_int, at: off_t, flags: c_int) -> ssize_t {
        let aligned = || all_aligned(vector, count);
        transfer(fd, Write, position(at, flags), aligned, || real(fd, vector, count, at, flags))
    }

    fn vdprintf(fd: c_int, format: *const c_char, rest: *mut c_void) -> c_int {
        transfer(fd, Write, Current, || true, || real(fd, format, rest) as isize) as c_int
    }

    fn __vdprintf_chk(fd: c_int, level: c_int, format: *const c_char, rest: *mut c_void) -> c_int {
        transfer(fd, Write, Current, || true, || real(fd, level, format, rest) as isize) as c_int
    }

    fn copy_file_range | splice (
        from: c_int, from_at: *mut off_t, to: c_int, to_at: *mut off_t, len: size_t, flags: c_uint,
    ) -> ssize_t {
        let positions = |bytes| [began(from_at, bytes), began(to_at, bytes)];
        copy([from, to], positions, || real(from, from_at, to, to_at, len, flags))
    }

    fn sendfile | sendfile64 (to: c_int, from: c_int, at: *mut off_t, len: size_t) -> ssize_t {
        copy([from, to], |bytes| [began(at, bytes), Current], || real(to, from, at, len))
    }
}
