//! The gate that the library's system calls pass on their way to the kernel.

use crate::arch::enter_kernel;
use crate::{seccomp, thread};

/// Makes a system call, and returns its result or the negated error number. Under a seccomp filter
/// every call of the library's comes through here, and one that the filter forbids gives `ENOSYS`.
///
/// # Safety
/// The arguments must be what the call expects.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: core::ffi::c_long, arguments: [usize; N]) -> isize {
    if !seccomp::allows(number, arguments) {
        return -(libc::ENOSYS as isize);
    }
    // SAFETY: the caller's promise. A worker's state lasts as long as the worker.
    unsafe {
        match thread::current().worker.get().as_ref() {
            None => enter_kernel(number, arguments),
            Some(worker) => worker.call(number, &{ arguments }),
        }
    }
}
