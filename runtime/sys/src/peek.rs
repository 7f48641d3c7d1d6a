//! Reading memory that may not be there. The kernel answers a bad pointer with an error, so what a
//! hook reads ahead of the kernel must not fault either.

use core::mem::MaybeUninit;

use zerocopy::FromBytes;

use crate::{gate, isolated, seccomp};

const PAGE: usize = 4096;

/// Whether the page of `address` can be read; none if a filter forbids every way to find out.
/// `rt_sigprocmask` copies its set in before it refuses a bad command, and is about the cheapest
/// call.
fn probe(address: usize) -> Option<bool> {
    let arguments = [usize::MAX, address & !(PAGE - 1), 0, size_of::<u64>()];
    // SAFETY: with that command the call changes nothing.
    match -unsafe { gate::syscall(libc::SYS_rt_sigprocmask, arguments) } as i32 {
        libc::ENOSYS => copy::<u8>(address).map(|byte| byte.is_some()),
        error => Some(error == libc::EINVAL),
    }
}

/// Whether the page of `address` can be read. Where that cannot be found out, the job is trusted
/// with what it hands to the kernel.
pub fn is_readable(address: usize) -> bool {
    probe(address).unwrap_or((PAGE..isize::MAX as usize).contains(&address))
}

/// Reads what the job is handing to the kernel, and so is not unmapping at the same time.
#[derive(Default)]
pub struct Reader {
    /// The last page that was found readable.
    page: Option<usize>,
    /// Whether it takes nothing on trust.
    is_wary: bool,
}

impl Reader {
    /// One for memory that the job may have unmapped earlier.
    pub fn wary() -> Reader {
        Reader { page: None, is_wary: true }
    }

    /// The value at `address`, which is no larger than a page, if it can be read.
    pub fn get<T: FromBytes>(&mut self, address: usize) -> Option<T> {
        for byte in [address, address.checked_add(size_of::<T>() - 1)?] {
            if self.page != Some(byte / PAGE) {
                let is_there = if self.is_wary { probe(byte)? } else { is_readable(byte) };
                self.page = Some(is_there.then_some(byte / PAGE)?);
            }
        }
        // SAFETY: its pages are readable, and any bytes are a `T`.
        Some(unsafe { (address as *const T).read_unaligned() })
    }

    /// The values from `address` on, as far as they can be read.
    pub fn array<T: FromBytes>(mut self, address: usize) -> impl Iterator<Item = T> {
        (0..).map_while(move |index| self.get(address.checked_add(index * size_of::<T>())?))
    }
}

/// As [`Reader::get`], for one value.
pub fn read<T: FromBytes>(address: usize) -> Option<T> {
    Reader::default().get(address)
}

/// The path at `address`, if the kernel could take it.
///
/// # Safety
/// It may be used only until the job goes on.
pub unsafe fn path<'a>(address: usize) -> Option<&'a core::ffi::CStr> {
    let bytes = Reader::default().array::<u8>(address);
    bytes.take(libc::PATH_MAX as usize).find(|&byte| byte == 0)?;
    // SAFETY: it is readable up to its NUL.
    Some(unsafe { core::ffi::CStr::from_ptr(address as _) })
}

/// The value at `address`, which another thread may be unmapping. The kernel copies it.
pub fn peek<T: FromBytes>(address: usize) -> Option<T> {
    copy(address).flatten()
}

/// The same; the outer none if the kernel cannot be asked.
#[inline(never)]
fn copy<T: FromBytes>(address: usize) -> Option<Option<T>> {
    let mut value = MaybeUninit::<T>::uninit();
    let (local, remote) =
        ([value.as_mut_ptr() as usize, size_of::<T>()], [address, size_of::<T>()]);
    let (local, remote) = (local.as_ptr() as usize, remote.as_ptr() as usize);
    // The id of any thread names the process, and the first thread may have ended.
    let arguments = [crate::ids::tid() as usize, local, 1, remote, 1, 0];
    // SAFETY: each pair is an `iovec`, and the value is used only if all its bytes were written.
    unsafe {
        match gate::syscall(libc::SYS_process_vm_readv, arguments) {
            copied if copied == size_of::<T>() as isize => Some(Some(value.assume_init())),
            error if error >= 0 || error == -(libc::EFAULT as isize) => Some(None),
            _ => through_pipe(address),
        }
    }
}

/// The same where a sandbox forbids `process_vm_readv`.
#[cold]
fn through_pipe<T: FromBytes>(address: usize) -> Option<Option<T>> {
    let (mut ends, mut value) = ([0i32; 2], MaybeUninit::<T>::uninit());
    let (flags, len) = ((libc::O_CLOEXEC | libc::O_NONBLOCK) as usize, size_of::<T>());
    // A handler that never returned would leave the pipe open.
    let _held = isolated::hold_signals();
    // SAFETY: the pipe is this call's own, the kernel checks `address`, and the value is used only
    // if all its bytes were written.
    unsafe {
        let may = |number| seccomp::allows(number, [seccomp::SOME_FD, address, len]);
        if ![libc::SYS_write, libc::SYS_read, libc::SYS_close].into_iter().all(may)
            || gate::syscall(libc::SYS_pipe2, [ends.as_mut_ptr() as usize, flags]) != 0
        {
            return None;
        }
        let [out, into] = ends.map(|end| end as usize);
        let is_whole = gate::syscall(libc::SYS_write, [into, address, len]) == len as isize
            && gate::syscall(libc::SYS_read, [out, value.as_mut_ptr() as usize, len])
                == len as isize;
        gate::syscall(libc::SYS_close, [out]);
        gate::syscall(libc::SYS_close, [into]);
        Some(is_whole.then(|| value.assume_init()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory;

    #[test]
    fn a_pipe_copies_what_is_there_and_fails_on_what_is_only_half_there() {
        let start = memory::map(2 * crate::arch::LARGEST_PAGE).unwrap().as_ptr();
        let edge = start.wrapping_add(crate::arch::LARGEST_PAGE);
        // SAFETY: the pages are this test's own.
        unsafe {
            edge.cast::<u64>().sub(1).write(7);
            assert_eq!(
                gate::syscall(libc::SYS_mprotect, [edge.addr(), crate::arch::LARGEST_PAGE, 0]),
                0
            );
        }
        assert_eq!(through_pipe::<u64>(edge.addr() - 8), Some(Some(7)));
        assert_eq!(through_pipe::<u64>(edge.addr() - 4), Some(None));
    }
}
