//! Writing bytes to streams.

use core::ffi::{c_char, c_int, c_void};

use interpose::{hook, jump, real};
use libc::{EOF, FILE, size_t, strlen};
use recorder::calls::stream::is_glibc;
use sys::{errno, keeping_errno};

use super::{UNKNOWN, WRITE, WRITE_UNLOCKED, items, moving, stderr, stdout, whole};

/// Counts a call of the `printf` family.
unsafe fn formatted(stream: *mut FILE, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the real call takes an open stream.
    unsafe { moving(WRITE, stream, UNKNOWN, real, |len| len.max(0) as u64) }
}

real! {
    fn strerror_r(error: c_int, buffer: *mut c_char, len: size_t) -> *mut c_char;
}

/// The bytes that `perror` has just written.
unsafe fn message_len(prefix: *const c_char, error: c_int) -> u64 {
    let mut unknown = [0; 64];
    // SAFETY: the real call has read the prefix. glibc's `strerror_r` returns a string, from a
    // catalogue that the real call has loaded.
    let len = keeping_errno(|| unsafe {
        let prefix = if prefix.is_null() || *prefix == 0 { 0 } else { strlen(prefix) + ": ".len() };
        prefix + strlen(strerror_r(error, unknown.as_mut_ptr(), unknown.len())) + "\n".len()
    });
    len as u64
}

hook! {
    fn perror(prefix: *const c_char) {
        let error = errno();
        let len = |()| if is_glibc() { message_len(prefix, error) } else { 0 };
        moving(WRITE, stderr, UNKNOWN, || real(prefix), len)
    }

    fn fwrite(buf: *const c_void, size: size_t, count: size_t, stream: *mut FILE) -> size_t {
        items(WRITE, stream, size, count, || real(buf, size, count, stream))
    }

    fn fwrite_unlocked(buf: *const c_void, size: size_t, count: size_t, stream: *mut FILE) -> size_t {
        items(WRITE_UNLOCKED, stream, size, count, || real(buf, size, count, stream))
    }

    fn fputc | putc | _IO_putc (byte: c_int, stream: *mut FILE) -> c_int {
        whole(WRITE, stream, 1, || real(byte, stream))
    }

    fn fputc_unlocked | putc_unlocked (byte: c_int, stream: *mut FILE) -> c_int {
        whole(WRITE_UNLOCKED, stream, 1, || real(byte, stream))
    }

    // The inlined `putc` calls it when the buffer is full. With `EOF` it only flushes.
    fn __overflow(stream: *mut FILE, byte: c_int) -> c_int {
        let moved = |result| u64::from(byte != EOF && result != EOF);
        let result = moving(WRITE_UNLOCKED, stream, UNKNOWN, || real(stream, byte), moved);
        recorder::calls::stream::inlining(stream, logfile::Direction::Write);
        result
    }

    fn putchar(byte: c_int) -> c_int {
        whole(WRITE, stdout, 1, || real(byte))
    }

    fn putchar_unlocked(byte: c_int) -> c_int {
        whole(WRITE_UNLOCKED, stdout, 1, || real(byte))
    }

    fn putw(word: c_int, stream: *mut FILE) -> c_int {
        whole(WRITE, stream, size_of::<c_int>(), || real(word, stream))
    }

    fn fputs(text: *const c_char, stream: *mut FILE) -> c_int {
        whole(WRITE, stream, strlen(text), || real(text, stream))
    }

    fn fputs_unlocked(text: *const c_char, stream: *mut FILE) -> c_int {
        whole(WRITE_UNLOCKED, stream, strlen(text), || real(text, stream))
    }

    fn puts(text: *const c_char) -> c_int {
        whole(WRITE, stdout, strlen(text) + 1, || real(text))
    }

    fn vfprintf(stream: *mut FILE, format: *const c_char, rest: *mut c_void) -> c_int {
        formatted(stream, || real(stream, format, rest))
    }

    fn __vfprintf_chk(stream: *mut FILE, level: c_int, format: *const c_char, rest: *mut c_void) -> c_int {
        formatted(stream, || real(stream, level, format, rest))
    }

    fn vprintf(format: *const c_char, rest: *mut c_void) -> c_int {
        formatted(stdout, || real(format, rest))
    }

    fn __vprintf_chk(level: c_int, format: *const c_char, rest: *mut c_void) -> c_int {
        formatted(stdout, || real(level, format, rest))
    }
}

jump! {
    printf => iolens_printf,
    fprintf => iolens_fprintf,
    dprintf => iolens_dprintf,
    __printf_chk => iolens___printf_chk,
    __fprintf_chk => iolens___fprintf_chk,
    __dprintf_chk => iolens___dprintf_chk,
}
