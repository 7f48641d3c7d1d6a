//! The library's system calls. They have rustix's names and types, but not its code: each passes
//! [`arch::syscall`], which refuses those that the job's seccomp filters forbid, with `ENOSYS`.
//!
//! Where a call has several spellings, that of glibc comes first, since filters are written for it.
//! A function does what the system call of its name does.

#![allow(missing_docs, clippy::missing_safety_doc)]

use super::arch;

/// Makes a system call with arguments that are cast to words, and returns its result.
macro_rules! call {
    ($number:ident $(, $argument:expr)*) => {
        super::checked(super::arch::syscall(libc::$number, [$($argument as usize),*]))
    };
}

pub mod fd;
pub mod fs;
pub mod io;
pub mod mm;
pub mod process;

pub use rustix::path;

#[inline(always)]
fn checked(result: isize) -> io::Result<usize> {
    match result {
        -4095..0 => Err(io::Errno::from_raw_os_error(-result as i32)),
        _ => Ok(result as usize),
    }
}

/// Lets `call` fill in a `T`.
///
/// # Safety
/// If `call` succeeds, it must have stored a whole `T`.
#[inline(always)]
unsafe fn filled<T>(call: impl FnOnce(*mut T) -> io::Result<usize>) -> io::Result<T> {
    let mut value = core::mem::MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    call(value.as_mut_ptr()).map(|_| unsafe { value.assume_init() })
}
