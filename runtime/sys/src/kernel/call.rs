//! What the calls have in common.

use rustix::io;

/// Makes a system call with arguments that are cast to words, and returns its result.
macro_rules! call {
    ($number:ident $(, $argument:expr)*) => {
        super::call::checked(crate::gate::syscall(libc::$number, [$($argument as usize),*]))
    };
}

#[inline(always)]
pub fn checked(result: isize) -> io::Result<usize> {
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
pub unsafe fn filled<T>(call: impl FnOnce(*mut T) -> io::Result<usize>) -> io::Result<T> {
    let mut value = core::mem::MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    call(value.as_mut_ptr()).map(|_| unsafe { value.assume_init() })
}
