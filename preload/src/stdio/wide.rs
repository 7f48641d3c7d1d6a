//! Wide characters on streams. What counts is their bytes in the file, in the locale's encoding.

use core::ffi::{c_char, c_int, c_uint, c_void};

use interpose::{hook, jump};
use libc::{FILE, size_t, wchar_t, wcslen};
use logfile::Direction::{self, Write};
use recorder::calls::stream::{Access, push_back};
use sys::keeping_errno;

use super::{READ, UNKNOWN, WRITE, measuring, moving, stdin, stdout};

/// `wint_t`.
type Wide = c_uint;
const WEOF: Wide = Wide::MAX;

unsafe extern "C" {
    fn wcrtomb(bytes: *mut c_char, wide: wchar_t, state: *mut [u32; 2]) -> size_t;
}

/// A character's bytes. One that the encoding lacks is written as a question mark.
fn encoded_len(wide: Wide) -> u64 {
    match wide {
        WEOF => 0,
        0..0x80 => 1,
        _ => {
            // SAFETY: the buffer has `MB_LEN_MAX` bytes, and zeros are the initial state.
            let len = keeping_errno(|| unsafe {
                wcrtomb([0; 16].as_mut_ptr(), wide as wchar_t, &mut [0; 2])
            });
            if len == size_t::MAX { 1 } else { len as u64 }
        }
    }
}

unsafe fn text_len(text: *const wchar_t) -> u64 {
    // SAFETY: the real call has read or written the string.
    unsafe {
        (0..if text.is_null() { 0 } else { wcslen(text) })
            .map(|at| encoded_len(*text.add(at) as Wide))
            .sum()
    }
}

/// Counts a call that returns the character that it moved.
unsafe fn character(
    kind: (Direction, Access),
    stream: *mut FILE,
    real: impl FnOnce() -> Wide,
) -> Wide {
    // SAFETY: the real call takes an open stream.
    unsafe { moving(kind, stream, UNKNOWN, real, encoded_len) }
}

hook! {
    fn fgetwc | getwc | fgetwc_unlocked | getwc_unlocked (stream: *mut FILE) -> Wide {
        character(READ, stream, || real(stream))
    }

    fn getwchar | getwchar_unlocked () -> Wide {
        character(READ, stdin, || real())
    }

    fn ungetwc(wide: Wide, stream: *mut FILE) -> Wide {
        push_back(stream, || real(wide, stream), encoded_len)
    }

    fn fgetws | fgetws_unlocked (buf: *mut wchar_t, room: c_int, stream: *mut FILE) -> *mut wchar_t {
        moving(READ, stream, UNKNOWN, || real(buf, room, stream), |line| text_len(line))
    }

    fn __fgetws_chk | __fgetws_unlocked_chk (buf: *mut wchar_t, size: size_t, room: c_int, stream: *mut FILE) -> *mut wchar_t {
        moving(READ, stream, UNKNOWN, || real(buf, size, room, stream), |line| text_len(line))
    }

    fn fputwc | putwc | fputwc_unlocked | putwc_unlocked (wide: wchar_t, stream: *mut FILE) -> Wide {
        character(WRITE, stream, || real(wide, stream))
    }

    fn putwchar | putwchar_unlocked (wide: wchar_t) -> Wide {
        character(WRITE, stdout, || real(wide))
    }

    fn fputws | fputws_unlocked (text: *const wchar_t, stream: *mut FILE) -> c_int {
        moving(WRITE, stream, UNKNOWN, || real(text, stream), |result| if result < 0 { 0 } else { text_len(text) })
    }

    fn vfwprintf(stream: *mut FILE, format: *const wchar_t, rest: *mut c_void) -> c_int {
        measuring(Write, stream, || real(stream, format, rest))
    }

    fn __vfwprintf_chk(stream: *mut FILE, level: c_int, format: *const wchar_t, rest: *mut c_void) -> c_int {
        measuring(Write, stream, || real(stream, level, format, rest))
    }

    fn vwprintf(format: *const wchar_t, rest: *mut c_void) -> c_int {
        measuring(Write, stdout, || real(format, rest))
    }

    fn __vwprintf_chk(level: c_int, format: *const wchar_t, rest: *mut c_void) -> c_int {
        measuring(Write, stdout, || real(level, format, rest))
    }
}

jump! {
    wprintf => iolens_wprintf,
    fwprintf => iolens_fwprintf,
    __wprintf_chk => iolens___wprintf_chk,
    __fwprintf_chk => iolens___fwprintf_chk,
}
