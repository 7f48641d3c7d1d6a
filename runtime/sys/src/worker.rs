//! A worker's side of work with a deadline. It counts its system calls, so that the thread which
//! waits for it can tell when one is stuck.

use core::ffi::c_long;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use super::arch;

/// What a worker shares with its process at first. Valgrind runs no process that shares less.
pub(super) const SHARED: i32 = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES;
/// In place of the count of steps, once the worker has been given up.
pub(super) const GIVEN_UP: u32 = u32::MAX;

/// What a worker shares with the thread that waits for it. It lies at the top of the worker's
/// stack, which is never unmapped or used again if the worker was given up.
#[repr(C, align(16))]
pub(super) struct Worker {
    /// Goes up by one before and after each system call, and so is odd during one.
    pub steps: AtomicU32,
    /// The kernel clears it when the worker ends.
    pub is_alive: AtomicU32,
}

/// Ends the worker that calls it.
pub(super) fn end() -> ! {
    loop {
        // SAFETY: it takes no pointer. The filters were asked before the worker was started.
        unsafe { arch::enter_kernel(libc::SYS_exit, [0]) };
    }
}

impl Worker {
    /// Makes one of the worker's system calls, and ends the worker if it was given up meanwhile.
    ///
    /// # Safety
    /// The arguments must be what the call expects.
    #[inline(never)]
    pub(super) unsafe fn call(&self, number: c_long, arguments: &[usize]) -> isize {
        let arguments: [usize; 6] = core::array::from_fn(|at| *arguments.get(at).unwrap_or(&0));
        let step = || {
            let next = |steps| (steps != GIVEN_UP).then(|| (steps + 1) % (1 << 31));
            // Either this sees that the worker was given up, or the waiting thread sees the step.
            self.steps.fetch_update(SeqCst, SeqCst, next).unwrap_or_else(|_| end())
        };
        step();
        // SAFETY: the caller's promise.
        let result = unsafe { arch::enter_kernel(number, arguments) };
        step();
        result
    }
}
