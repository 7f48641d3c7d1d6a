//! What the recorder needs of the machine, without the parts of libc that a job may have replaced
//! or may be in the middle of: no `malloc`, no lock, and no function that the library hooks.

pub mod arch;
pub mod atomic;
pub mod dir;
pub mod heap;
pub mod hint;
pub mod memory;
#[cfg(feature = "models")]
pub mod model;
pub mod registry;
pub(crate) mod roster;
mod sharing;
pub mod sparse;
pub mod thread;
pub(crate) mod time;
mod words;
pub mod workshop;

use alloc::vec::Vec;
use core::ffi::{CStr, c_int};

use rustix::fd::BorrowedFd;

#[doc(hidden)]
pub use crate::descriptors::headroom;

/// The calling thread's `errno`.
#[inline]
pub fn errno() -> c_int {
    thread::current().errno().get()
}

/// Sets the calling thread's `errno`.
#[inline]
pub fn set_errno(value: c_int) {
    thread::current().errno().set(value);
}

/// Runs `work`, and puts `errno` back as it was: for what a hook asks beside the real call.
#[inline(always)]
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let saved = errno();
    let result = work();
    set_errno(saved);
    result
}

/// One of the job's descriptors, for a query that changes nothing.
pub fn borrow(fd: c_int) -> Option<BorrowedFd<'static>> {
    // SAFETY: should the job close it meanwhile, the query fails or is about another file.
    (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })
}

/// The process id, asked of the kernel.
pub fn pid() -> u32 {
    rustix::process::getpid().as_raw_nonzero().get() as u32
}

/// The effective user id.
pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// A random number that is not zero.
pub fn random() -> u64 {
    let mut bytes = [0u8; 8];
    // Kernels before 3.17 have no `getrandom`, and there the ids and the time have to do.
    let _ = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::NONBLOCK);
    let salt = [time::wall().0, thread::id().into()].map(u64::to_le_bytes);
    xxhash_rust::xxh3::xxh3_64_with_seed(salt.as_flattened(), u64::from_le_bytes(bytes)) | 1
}

/// Sleeps for about `micros` microseconds.
pub fn sleep(micros: u64) {
    #[cfg(feature = "models")]
    if model::is_racing() {
        return loom::thread::yield_now();
    }
    let (tv_sec, tv_nsec) = ((micros / 1_000_000) as _, (micros % 1_000_000 * 1000) as _);
    let _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec, tv_nsec });
}

/// Waits until `done`, but no longer than about `millis` milliseconds.
pub fn wait_for(millis: u32, done: impl Fn() -> bool) {
    (0..millis * 4).take_while(|_| !done()).for_each(|_| sleep(200));
}

/// This node's name.
pub fn host() -> alloc::string::String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

unsafe extern "C" {
    /// The environment. Shells replace `getenv`, and so it is read directly.
    pub static mut environ: *mut *mut core::ffi::c_char;
}

/// A copy of the environment's entries, as `NAME=value`.
pub fn environment() -> Vec<Vec<u8>> {
    let mut entries = Vec::new();
    // SAFETY: `environ` is null or a null-terminated array of C strings.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            entries.push(CStr::from_ptr(*entry).to_bytes().to_vec());
            entry = entry.add(1);
        }
    }
    entries
}

/// Sets a variable for the programs that this one starts. Unlike `setenv` it calls no `malloc`.
///
/// # Safety
/// No other thread may be changing the environment.
pub unsafe fn export(name: &str, value: &[u8]) {
    let entry = [name.as_bytes(), b"=", value, b"\0"].concat().leak();
    let mut entries = Vec::new();
    // SAFETY: as in `environment`. The new array and its string are never freed, and libc copies
    // an array that is not its own before it changes it.
    unsafe {
        let mut old = environ;
        while !old.is_null() && !(*old).is_null() {
            if !CStr::from_ptr(*old).to_bytes().starts_with(&entry[..=name.len()]) {
                entries.push(*old);
            }
            old = old.add(1);
        }
        entries.extend([entry.as_mut_ptr().cast(), core::ptr::null_mut()]);
        environ = entries.leak().as_mut_ptr();
    }
}
