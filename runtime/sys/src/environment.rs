//! The process's environment, without libc's functions.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};

unsafe extern "C" {
    /// The environment. Shells replace `getenv`, and so it is read directly.
    pub static mut environ: *mut *mut c_char;
}

/// The environment's entries, which are C strings.
///
/// # Safety
/// They may be used only until the job changes its environment.
pub unsafe fn entries() -> impl Iterator<Item = *mut c_char> {
    // SAFETY: `environ` is null or a null-terminated array.
    unsafe {
        let first = environ;
        (0..).map_while(move |nth| (!first.is_null()).then(|| *first.add(nth)))
    }
    .take_while(|entry| !entry.is_null())
}

/// A copy of the environment's entries, as `NAME=value`.
pub fn environment() -> Vec<Vec<u8>> {
    // SAFETY: each is copied at once.
    unsafe { entries().map(|entry| CStr::from_ptr(entry).to_bytes().to_vec()).collect() }
}

/// Sets a variable for the programs that this one starts. Unlike `setenv` it calls no `malloc`.
///
/// # Safety
/// No other thread may be changing the environment.
pub unsafe fn export(name: &str, value: &[u8]) {
    let entry = [name.as_bytes(), b"=", value, b"\0"].concat().leak();
    // SAFETY: the caller's promise. The new array and its string are never freed, and libc copies
    // an array that is not its own before it changes it.
    unsafe {
        let is_other =
            |old: &*mut c_char| !CStr::from_ptr(*old).to_bytes().starts_with(&entry[..=name.len()]);
        let mut kept: Vec<*mut c_char> = entries().filter(is_other).collect();
        kept.extend([entry.as_mut_ptr().cast(), core::ptr::null_mut()]);
        environ = kept.leak().as_mut_ptr();
    }
}
