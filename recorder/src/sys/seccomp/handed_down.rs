//! Filters outlast `exec`, and the kernel does not tell a program what its own are. So they travel
//! in the environment: each instruction in hexadecimal, with commas between those of a filter and
//! colons between filters.

use alloc::ffi::CString;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use super::{Filter, all};
use crate::sys::{self, dir};

/// The variable.
pub const VARIABLE: &str = "IOLENS_SECCOMP";

/// Stands for filters that are too long to hand down, and allows nothing.
const UNTOLD: &str = "6";
/// The kernel takes no variable that is longer than 128 KiB.
const LONGEST: usize = 100 << 10;

/// The variable as an entry of an environment, or null.
static ENTRY: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

/// The entry that the environment of each program that this one starts must have.
#[inline]
pub fn entry() -> Option<&'static CStr> {
    // SAFETY: null, or a leaked string. Acquire pairs with the store in `hand_down`.
    unsafe { ENTRY.load(Acquire).as_ref().map(|start| CStr::from_ptr(start)) }
}

/// Puts all threads' filters in the environment. For the workshop.
pub fn hand_down() {
    let text = |filter: &Filter| {
        filter.program.iter().map(|word| format!("{word:x}")).collect::<Vec<_>>().join(",")
    };
    let texts: Vec<String> = all().filter(|filter| !filter.is_strict()).map(text).collect();
    let value = texts.join(":");
    let value = if value.len() > LONGEST { UNTOLD } else { &value };
    if value.is_empty() && entry().is_none() {
        return;
    }
    let entry = CString::new(format!("{VARIABLE}={value}")).unwrap_or_default();
    ENTRY.store(entry.into_raw(), Release);
    // SAFETY: the old array stays valid for its readers. A `setenv` on another thread in the same
    // instant would lose one of the two changes, and no more.
    unsafe { sys::export(VARIABLE, value.as_bytes()) };
}

/// Heeds the filters that were handed down to this image, if it has not yet. This comes before any
/// system call but the heap's `mmap`, which the loader has made too.
pub fn inherit() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.load(Relaxed) {
        return;
    }
    // SAFETY: the entries are used only until this returns, or are those that `exec` was given.
    let entry = unsafe { sys::entries() }.find(|&entry| {
        let mut start = VARIABLE.bytes().chain(*b"=").enumerate();
        // SAFETY: a string's end differs from each of these bytes, and so ends the comparison.
        start.all(|(at, byte)| unsafe { *entry.add(at) } as u8 == byte)
    });
    // SAFETY: as above.
    entry.inspect(|&entry| adopt(unsafe { CStr::from_ptr(entry) }));
    // Before libc has started there is no environment.
    // SAFETY: it only reads the pointer.
    IS_DONE.store(!unsafe { sys::environ }.is_null(), Relaxed);
}

#[cold]
fn adopt(entry: &'static CStr) {
    let value = entry.to_str().unwrap_or_default().get(VARIABLE.len() + 1..).unwrap_or_default();
    ENTRY.store(entry.as_ptr().cast_mut(), Release);
    for text in value.split(':') {
        let program = text.split(',').map(|word| u64::from_str_radix(word, 16).ok());
        if let Some(program) = program.collect() {
            Filter::new(program, false).impose(true, || {});
        }
    }
    // The environment may have come by another way than `exec`, as to another node.
    let status = || dir::read_system_file("/proc/self/status", 8192);
    let is_free = || String::from_utf8_lossy(&status()).contains("\nSeccomp:\t0");
    if sys::workshop::run(is_free) == Some(true) {
        all().for_each(Filter::lift);
    }
}
