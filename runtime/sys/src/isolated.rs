//! Where the library does its heavy work (starting, compacting, writing a log) without the job
//! noticing: on a stack of its own, since the job's may be minimal; with signals held back; with
//! `errno` and the floating-point state kept; and with a way out, so that a panic or a lack of
//! memory ends only that work. All floating-point arithmetic of the library belongs in here.

use core::panic::UnwindSafe;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::visit::{Descriptors, Visit};
use super::{arch, errno, memory, seccomp, set_errno, thread, worker};
use crate::gate;

const STACK: usize = 256 << 10;

/// The stack of an earlier visit, whose pages need not be faulted in again. Its release by one
/// thread pairs with the next one's acquiring it.
static SPARE_STACK: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

pub(super) const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Signals that an instruction raises. Blocking one would turn it into a kill.
const FAULTS: u64 = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP)
    | bit(libc::SIGSYS);

/// Returns the old mask, unless a filter forbids the change.
fn change_mask(how: i32, mask: u64) -> Option<u64> {
    let mut old = 0u64;
    let arguments = [how as usize, (&raw const mask) as usize, (&raw mut old) as usize, 8];
    // SAFETY: both sets have the eight bytes that the call is told of.
    (unsafe { gate::syscall(libc::SYS_rt_sigprocmask, arguments) } == 0).then_some(old)
}

/// This thread's signals, held back until it is dropped.
pub struct HeldSignals(Option<u64>, u64);

/// Holds this thread's signals back.
pub fn hold_signals() -> HeldSignals {
    let can_undo = seccomp::allows(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, 8, 8, 8]);
    let old = can_undo.then(|| change_mask(libc::SIG_BLOCK, !FAULTS)).flatten();
    let open = &thread::current().open_signals;
    let outer = open.get();
    open.set(outer | old.map_or(0, |old| !old));
    HeldSignals(old, outer)
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        thread::current().open_signals.set(self.1);
        self.0.and_then(|old| change_mask(libc::SIG_SETMASK, old));
    }
}

/// # Safety
/// Their owners must be gone.
unsafe fn close(descriptors: &Descriptors) {
    for fd in descriptors.all() {
        // SAFETY: the caller's promise.
        unsafe { gate::syscall(libc::SYS_close, [fd as usize]) };
    }
}

/// Runs `steps` on the job's stack, for work that goes in and out of the isolated stack and calls
/// the job's libraries in between. The floating-point state is kept across all of it. A descriptor
/// that one visit returns may be lost with a later one that is abandoned, and is then closed at the
/// end.
///
/// # Safety
/// Nothing that owns a descriptor may outlive `steps`.
pub unsafe fn series<T: Copy>(steps: impl FnOnce() -> T) -> T {
    let (_floats, open) = (arch::FloatState::set_aside(), Descriptors::default());
    let outer = thread::current().series.replace(&open);
    let result = steps();
    thread::current().series.set(outer);
    // SAFETY: the caller's promise.
    unsafe { close(&open) };
    result
}

/// Takes back a blocked `signal` that one of the library's own calls raised.
pub fn retract(signal: i32) {
    let (set, now) = (bit(signal), [0usize; 2]);
    let arguments = [(&raw const set) as usize, 0, (&raw const now) as usize, 8];
    // SAFETY: a set of eight bytes, no `siginfo`, and a timeout of zero.
    unsafe { gate::syscall(libc::SYS_rt_sigtimedwait, arguments) };
}

/// Runs `work` on the isolated stack. It gives nothing if the work could not start or was
/// abandoned, and the memory that the work owned is then leaked.
///
/// The work cannot borrow anything mutably, which abandoning it would leave half changed, or owning
/// a descriptor that has been closed. What it changes is moved in, and comes back in its result.
///
/// ```compile_fail
/// let mut folder = None;
/// sys::isolated::run(|| folder = sys::dir::Dir::open(b"/").ok());
/// ```
pub fn run<T, F: FnOnce() -> T + UnwindSafe>(work: F) -> Option<T> {
    extern "C" fn enter<T, F: FnOnce() -> T>(task: *mut u8) {
        // SAFETY: `run` passes its own task, which outlives this call.
        let (work, result) = unsafe { &mut *task.cast::<(Option<F>, Option<T>)>() };
        *result = work.take().map(|work| work());
    }

    let thread = thread::current();
    if !thread.visit.get().is_null() {
        return Some(work());
    }
    seccomp::note_thread();
    let (_held, _floats) = (hold_signals(), arch::FloatState::set_aside());
    let spare = NonNull::new(SPARE_STACK.swap(ptr::null_mut(), Acquire));
    let stack = spare.or_else(|| memory::map(STACK))?.as_ptr();
    let (saved_errno, was_muted) = (errno(), thread.muted.replace(true));
    let (mut task, visit) = ((Some(work), None), Visit::default());
    thread.visit.set(&visit);
    // SAFETY: the stack is this call's own, and unused once the call on it is over.
    unsafe {
        let exit = visit.exit.as_ptr();
        arch::call_on_stack((&raw mut task).cast(), enter::<T, F>, stack.add(STACK), exit);
        // The model checker unmaps all after each execution.
        if cfg!(feature = "models")
            || SPARE_STACK.compare_exchange(ptr::null_mut(), stack, Release, Relaxed).is_err()
        {
            memory::unmap(stack, STACK);
        }
    }
    thread.visit.set(ptr::null());
    if task.1.is_some() {
        thread.with_series(|open| visit.open.all().for_each(|fd| open.add(fd)));
    }
    thread.muted.set(was_muted);
    set_errno(saved_errno);
    task.1
}

/// For a child that was forked on the isolated stack: its next [`run`] is a visit of its own, so
/// that abandoning that does not lead back into the job's code.
///
/// # Safety
/// The child must never return from the work that forked it.
pub unsafe fn disown() {
    thread::current().visit.set(ptr::null());
    thread::current().series.set(ptr::null());
}

/// Abandons the work that this thread is doing on the isolated stack. It returns if there is none.
///
/// # Safety
/// The work's frames are not unwound, so nothing outside them may point into them.
pub unsafe fn abandon() {
    let thread = thread::current();
    thread.with_visit(|visit| {
        // SAFETY: the descriptors' owners are among the frames that are given up, and `run` stored
        // the way out.
        unsafe {
            close(&visit.open);
            if !thread.worker.get().is_null() {
                worker::end();
            }
            arch::escape(visit.exit.get())
        }
    });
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

    #[test]
    fn abandoned_work_keeps_no_lock_that_it_took_or_was_given() {
        use crate::dir::{Dir, Locked};
        let path = std::format!("{}/iolens-test-{}", std::env::temp_dir().display(), crate::pid());
        let lock = || Locked::alone(Dir::make_for(path.as_bytes(), &<_>::default()).unwrap());
        // SAFETY: nothing outside refers to the folder.
        let give_up = |_locked: Locked<Dir>| unsafe { abandon() };
        run(|| give_up(lock().unwrap()));
        assert!(lock().is_some());
        let steps = || {
            let locked = run(lock).flatten().unwrap();
            run(|| give_up(locked))
        };
        // SAFETY: the steps keep nothing.
        assert_eq!(unsafe { series(steps) }, None);
        assert!(lock().is_some());
        std::fs::remove_dir(path).unwrap();
    }
}
