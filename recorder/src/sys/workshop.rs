//! Where the library does its heavy work (starting, folding, writing a log) without the job
//! noticing: on a stack of its own, since the job's may be minimal; with signals held back; with
//! `errno` kept; and with a way out, so that a panic or a lack of memory ends only that work.

use super::{arch, errno, memory, set_errno, thread};

const STACK: usize = 256 << 10;

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Signals that an instruction raises. Blocking one would turn it into a kill.
const FAULTS: u64 = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP)
    | bit(libc::SIGSYS);

fn change_mask(how: i32, mask: u64) -> u64 {
    let mut old = 0u64;
    let arguments = [how as usize, (&raw const mask) as usize, (&raw mut old) as usize, 8];
    // SAFETY: both sets have the eight bytes that the call is told of.
    unsafe { arch::syscall(libc::SYS_rt_sigprocmask, arguments) };
    old
}

/// Holds this thread's signals back, and returns the mask that it had.
pub fn block_signals() -> u64 {
    change_mask(libc::SIG_BLOCK, !FAULTS)
}

/// Takes back a blocked `signal` that one of the library's own calls raised.
pub fn retract(signal: i32) {
    let (set, now) = (bit(signal), [0usize; 2]);
    let arguments = [(&raw const set) as usize, 0, (&raw const now) as usize, 8];
    // SAFETY: a set of eight bytes, no `siginfo`, and a timeout of zero.
    unsafe { arch::syscall(libc::SYS_rt_sigtimedwait, arguments) };
}

/// Runs `work` in the workshop. It gives nothing if the work could not start or was abandoned, and
/// what the work owned is then leaked.
pub fn run<T, F: FnOnce() -> T>(work: F) -> Option<T> {
    extern "C" fn enter<T, F: FnOnce() -> T>(task: *mut u8) {
        // SAFETY: `run` passes its own task, which outlives this call.
        let (work, result) = unsafe { &mut *task.cast::<(Option<F>, Option<T>)>() };
        *result = work.take().map(|work| work());
    }

    let thread = thread::current();
    if thread.workshop_exit.get() != 0 {
        return Some(work());
    }
    let stack = memory::map(STACK)?.as_ptr();
    let (mask, saved_errno) = (block_signals(), errno());
    let was_muted = thread.muted.replace(true);
    let mut task = (Some(work), None);
    // SAFETY: the stack is this call's own, and unused once the call on it is over.
    unsafe {
        let exit = thread.workshop_exit.as_ptr();
        arch::call_on_stack((&raw mut task).cast(), enter::<T, F>, stack.add(STACK), exit);
        memory::unmap(stack, STACK);
    }
    thread.workshop_exit.set(0);
    thread.muted.set(was_muted);
    set_errno(saved_errno);
    change_mask(libc::SIG_SETMASK, mask);
    task.1
}

/// Abandons the work that this thread is doing in the workshop. It returns if there is none.
///
/// # Safety
/// The work's frames are not unwound, so nothing outside them may point into them, and what the
/// work was changing must not be used again.
pub unsafe fn abandon() {
    match thread::current().workshop_exit.get() {
        0 => {}
        // SAFETY: `run` stored it, and clears it when it returns.
        exit => unsafe { arch::escape(exit) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abandoned_work_gives_nothing_and_leaves_the_thread_as_it_was() {
        set_errno(libc::EDOM);
        let before = change_mask(libc::SIG_BLOCK, 0);
        let result = run(|| {
            set_errno(libc::EIO);
            // SAFETY: the work owns nothing.
            unsafe { abandon() };
            1
        });
        assert_eq!((result, errno()), (None, libc::EDOM));
        assert_eq!(change_mask(libc::SIG_BLOCK, 0), before);
        assert_eq!(run(|| 2), Some(2));
    }
}
