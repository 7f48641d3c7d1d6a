//! Reading memory that may not be there: the kernel copies it, and answers a bad address with an
//! error where a load would fault.

use core::mem::MaybeUninit;

use crate::sys::{self, arch};

/// A type of which any bytes are a value.
///
/// # Safety
/// That must be so.
pub unsafe trait Raw: Copy {}

/// Copies `len` bytes from `address`, and returns how many there were.
///
/// # Safety
/// `into` must have room for them.
unsafe fn copy(address: usize, into: *mut u8, len: usize) -> usize {
    let (local, remote) = ([into as usize, len], [address, len]);
    let (local, remote) = (local.as_ptr() as usize, remote.as_ptr() as usize);
    // The id of any thread names the process, and the first thread may have ended.
    let arguments = [sys::thread::id() as usize, local, 1, remote, 1, 0];
    // SAFETY: each pair is an `iovec`, and the call writes only to the local one.
    unsafe { arch::syscall(libc::SYS_process_vm_readv, arguments) }.max(0) as usize
}

/// The value at `address`, if it can be read.
pub fn peek<T: Raw>(address: usize) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: there is room for a `T`, and it is used only if all its bytes were written.
    unsafe {
        let copied = copy(address, value.as_mut_ptr().cast(), size_of::<T>());
        (copied == size_of::<T>()).then(|| value.assume_init())
    }
}
