//! The library's own functions, by which a program marks its phases (`include/iolens.h`).
//!
//! Each takes null or a C string for every pointer.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;

use recorder::calls::phase;

/// # Safety
/// It must be null or a C string.
unsafe fn bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if text.is_null() { b"" } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn iolens_phase_begin(name: *const c_char) {
    // SAFETY: see the module.
    unsafe { iolens_phase_begin_at(name, ptr::null(), 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn iolens_phase_begin_at(name: *const c_char, file: *const c_char, line: c_int) {
    // SAFETY: see the module.
    unsafe { phase::begin(bytes(name), bytes(file), line.max(0) as u32) }
}

#[unsafe(no_mangle)]
extern "C" fn iolens_phase_end() {
    phase::end(None);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn iolens_phase_end_named(name: *const c_char) {
    // SAFETY: see the module.
    phase::end(Some(unsafe { bytes(name) }));
}
