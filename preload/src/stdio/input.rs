//! Reading bytes from streams.

use core::ffi::{c_char, c_int, c_void};

use interpose::{hook, jump};
use libc::{EOF, FILE, size_t, ssize_t};
use logfile::Direction::{self, Read};
use recorder::calls::stream::{Access, File, inlining, last_read, push_back};

use super::{READ, READ_UNLOCKED, UNKNOWN, items, measuring, moving, stdin, whole};

/// Counts `fgets`, which says how much it read only by the line that it leaves.
unsafe fn line(
    kind: (Direction, Access),
    stream: *mut FILE,
    room: c_int,
    real: impl FnOnce() -> *mut c_char,
) -> *mut c_char {
    let most = room.max(1) as usize - 1;
    // SAFETY: the real call takes an open stream, and has left a line if it does not return null.
    unsafe {
        let length =
            |line: *mut c_char| if line.is_null() { 0 } else { line_len(stream, line, most) };
        moving(kind, stream, most as u64, real, |line| length(line) as u64)
    }
}

/// The length of a line of at most `most` bytes that `fgets` has left, which may hold NULs.
unsafe fn line_len(stream: *mut FILE, line: *const c_char, most: usize) -> usize {
    // SAFETY: the line ends in a NUL, and no byte past that is read.
    unsafe {
        let len = libc::strlen(line);
        let is_newline = |at: usize| *line.add(at) == b'\n' as c_char;
        if len == most || (len > 0 && is_newline(len - 1)) {
            return len;
        }
        if File::of(stream).is_none_or(|(file, _)| file.is_at_end() || file.has_failed()) {
            // Nothing in the buffer marks the end of a last line that lacks its newline.
            let by_position = last_read(stream).map(|bytes| bytes as usize);
            return by_position.filter(|bytes| (len..=most).contains(bytes)).unwrap_or(len);
        }
        (len..most).find(|&at| is_newline(at)).map_or(most, |at| at + 1)
    }
}

hook! {
    fn fread(buf: *mut c_void, size: size_t, count: size_t, stream: *mut FILE) -> size_t {
        items(READ, stream, size, count, || real(buf, size, count, stream))
    }

    fn fread_unlocked(buf: *mut c_void, size: size_t, count: size_t, stream: *mut FILE) -> size_t {
        items(READ_UNLOCKED, stream, size, count, || real(buf, size, count, stream))
    }

    fn __fread_chk(buf: *mut c_void, room: size_t, size: size_t, count: size_t, stream: *mut FILE) -> size_t {
        items(READ, stream, size, count, || real(buf, room, size, count, stream))
    }

    fn __fread_unlocked_chk(buf: *mut c_void, room: size_t, size: size_t, count: size_t, stream: *mut FILE) -> size_t {
        items(READ_UNLOCKED, stream, size, count, || real(buf, room, size, count, stream))
    }

    fn fgetc | getc | _IO_getc (stream: *mut FILE) -> c_int {
        whole(READ, stream, 1, || real(stream))
    }

    fn fgetc_unlocked | getc_unlocked (stream: *mut FILE) -> c_int {
        whole(READ_UNLOCKED, stream, 1, || real(stream))
    }

    // The inlined `getc` calls it when the buffer is empty.
    fn __uflow(stream: *mut FILE) -> c_int {
        let byte = whole(READ_UNLOCKED, stream, 1, || real(stream));
        inlining(stream, Read);
        byte
    }

    fn __underflow(stream: *mut FILE) -> c_int {
        moving(READ_UNLOCKED, stream, UNKNOWN, || real(stream), |_| 0)
    }

    fn getchar() -> c_int {
        whole(READ, stdin, 1, || real())
    }

    fn getchar_unlocked() -> c_int {
        whole(READ_UNLOCKED, stdin, 1, || real())
    }

    // `EOF` is also a word that may have been read.
    fn getw(stream: *mut FILE) -> c_int {
        let was_read = |word| word != EOF || (libc::feof(stream) == 0 && libc::ferror(stream) == 0);
        moving(READ, stream, 4, || real(stream), |word| if was_read(word) { 4 } else { 0 })
    }

    fn ungetc(byte: c_int, stream: *mut FILE) -> c_int {
        push_back(stream, || real(byte, stream), |result| u64::from(result != EOF))
    }

    fn fgets(buf: *mut c_char, room: c_int, stream: *mut FILE) -> *mut c_char {
        line(READ, stream, room, || real(buf, room, stream))
    }

    fn fgets_unlocked(buf: *mut c_char, room: c_int, stream: *mut FILE) -> *mut c_char {
        line(READ_UNLOCKED, stream, room, || real(buf, room, stream))
    }

    fn __fgets_chk(buf: *mut c_char, size: size_t, room: c_int, stream: *mut FILE) -> *mut c_char {
        line(READ, stream, room, || real(buf, size, room, stream))
    }

    fn __fgets_unlocked_chk(buf: *mut c_char, size: size_t, room: c_int, stream: *mut FILE) -> *mut c_char {
        line(READ_UNLOCKED, stream, room, || real(buf, size, room, stream))
    }

    // It drops the newline, which only a last line can lack.
    fn gets | __gets_chk (buf: *mut c_char, size: size_t) -> *mut c_char {
        moving(READ, stdin, UNKNOWN, || real(buf, size), |line| {
            if line.is_null() { 0 } else { libc::strlen(line) as u64 + u64::from(libc::feof(stdin) == 0) }
        })
    }

    fn getline(line: *mut *mut c_char, room: *mut size_t, stream: *mut FILE) -> ssize_t {
        moving(READ, stream, UNKNOWN, || real(line, room, stream), |len| len.max(0) as u64)
    }

    fn getdelim | __getdelim (line: *mut *mut c_char, room: *mut size_t, end: c_int, stream: *mut FILE) -> ssize_t {
        moving(READ, stream, UNKNOWN, || real(line, room, end, stream), |len| len.max(0) as u64)
    }

    fn vfscanf | __isoc99_vfscanf | __isoc23_vfscanf | vfwscanf | __isoc99_vfwscanf | __isoc23_vfwscanf
        (stream: *mut FILE, format: *const c_void, rest: *mut c_void) -> c_int
    {
        measuring(Read, stream, || real(stream, format, rest))
    }

    fn vscanf | __isoc99_vscanf | __isoc23_vscanf | vwscanf | __isoc99_vwscanf | __isoc23_vwscanf
        (format: *const c_void, rest: *mut c_void) -> c_int
    {
        measuring(Read, stdin, || real(format, rest))
    }
}

jump! {
    scanf => iolens_scanf,
    fscanf => iolens_fscanf,
    wscanf => iolens_wscanf,
    fwscanf => iolens_fwscanf,
    __isoc99_scanf => iolens___isoc99_scanf,
    __isoc99_fscanf => iolens___isoc99_fscanf,
    __isoc99_wscanf => iolens___isoc99_wscanf,
    __isoc99_fwscanf => iolens___isoc99_fwscanf,
    __isoc23_scanf => iolens___isoc23_scanf,
    __isoc23_fscanf => iolens___isoc23_fscanf,
    __isoc23_wscanf => iolens___isoc23_wscanf,
    __isoc23_fwscanf => iolens___isoc23_fwscanf,
}
