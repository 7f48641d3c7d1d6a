//! Room for the hooks that a signal handler may reach on a small alternate stack, of which the
//! kernel's own frame can take all but a few hundred bytes.
//!
//! The isolated stack will not do for a whole hook, whose real call must find the job's signal
//! mask. So the hook moves to a larger stack, and that is the thread's alternate stack meanwhile: a
//! nested signal would otherwise start again at the top of the job's.

use core::ptr;

use super::isolated::{self, HeldSignals};
use super::{arch, memory, seccomp, thread};
use crate::gate;

/// The size of the larger stack. Any of the job's that is as large is left alone.
const STACK: usize = 64 << 10;

/// Notes the alternate stack that this thread has been given.
pub fn note(stack: &libc::stack_t) {
    let is_small = stack.ss_flags & libc::SS_DISABLE == 0 && stack.ss_size < STACK;
    let range = if is_small { (stack.ss_sp.addr(), stack.ss_size) } else { (0, 0) };
    thread::current().signal_stack.set(range);
}

/// Runs `work`, on a larger stack if this thread is on a small one.
#[inline(always)]
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    run(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

struct Move<'a> {
    work: &'a mut dyn FnMut(),
    /// Signals are held whenever the thread is not on the stack that the kernel takes it to be on.
    held: Option<HeldSignals>,
    jobs: libc::stack_t,
}

/// It is never inlined, so that the frame of `work` is not part of its caller's.
#[inline(never)]
fn run(work: &mut dyn FnMut()) {
    extern "C" fn enter(task: *mut u8) {
        let ss_sp = thread::current().larger_stack.get().cast();
        let own = libc::stack_t { ss_sp, ss_flags: 0, ss_size: STACK };
        // SAFETY: `run` passes its own task, which outlives this call. Both are a `stack_t`.
        let task = unsafe {
            let task = &mut *task.cast::<Move<'_>>();
            let stacks = [(&raw const own) as usize, (&raw mut task.jobs) as usize];
            gate::syscall(libc::SYS_sigaltstack, stacks);
            task
        };
        task.held = None;
        (task.work)();
        task.held = Some(isolated::hold_signals());
    }

    let thread = thread::current();
    let ((start, len), stack) = (thread.signal_stack.get(), &thread.larger_stack);
    let here = arch::stack_pointer();
    if here.wrapping_sub(start) >= len || !seccomp::allows(libc::SYS_sigaltstack, [here, here]) {
        return (core::hint::black_box(work))();
    }
    if stack.get().is_null() {
        let Some(mapped) = memory::map(STACK) else { return (core::hint::black_box(work))() };
        stack.set(mapped.as_ptr());
    }
    let jobs = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    let mut task = Move { work, held: Some(isolated::hold_signals()), jobs };
    // SAFETY: the stack is this thread's own, and unused while the thread is on the job's. The call
    // is given the `stack_t` that the kernel filled in.
    unsafe {
        arch::call_on_stack((&raw mut task).cast(), enter, stack.get().add(STACK), &mut 0);
        gate::syscall(libc::SYS_sigaltstack, [(&raw const task.jobs) as usize, 0]);
    }
}

/// Whether this thread is running on its alternate signal stack.
pub fn is_in_use() -> bool {
    let mut stack = libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: with no new stack given, the call only fills in `stack`.
    unsafe { gate::syscall(libc::SYS_sigaltstack, [0, (&raw mut stack) as usize]) };
    stack.ss_flags & libc::SS_ONSTACK != 0
}
