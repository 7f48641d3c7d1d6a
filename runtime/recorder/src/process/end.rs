//! The end of an image, by `exit` or `exec`, as the thread that sees to it goes through it.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use delivery::spool;
use logfile::Counter;
use segment::arena::Slab;
use segment::layout::state;
use sys::atomic::AtomicU64;
use sys::{isolated, wait_for};

use super::guest::own_context;
use super::{Process, gap, leaving, root, running, start, stopping, successor};

/// How long an end waits for the calls that other threads are in, in milliseconds.
const DRAINING: u32 = 100;

/// Whether another thread that has counted a call is still there.
pub fn has_other_threads() -> bool {
    running().is_some_and(|process| process.shards.others_alive(process.pid))
}

/// Whether all those have ended. The kernel knows a thread for a moment after it was joined, so an
/// exit waits for them, once.
pub fn outlives_other_threads() -> bool {
    if !root().has_awaited_threads.swap(true, SeqCst) {
        wait_for(100, || !has_other_threads());
    }
    !has_other_threads()
}

/// The calls on files that a process's threads are in.
#[derive(Default)]
pub struct InFlight {
    /// Whether a thread other than the caller is in one.
    pub of_others: bool,
    /// How many may have taken effect. Calls other than reads and writes that take long, such as
    /// `flock`, are waiting, and so have not.
    pub uncounted: u64,
    /// How many were given up at a jump, and have returned after all.
    pub resumed: u64,
}

/// Whether another thread is ending the image, or has done so.
pub fn is_under_way() -> bool {
    root().stage.is_closed_by_another()
}

/// Whether calls that had begun may still count in `process`, which is no longer current.
pub fn is_draining(process: &Process) -> bool {
    ptr::eq(root().ending.draining.load(SeqCst), process)
}

fn filter_bits(program: u64) -> u64 {
    1 << (program % 64) | 1 << (program / 64 % 64)
}

/// Notes that the `exec` of the program with this identity has failed.
pub fn note_failed_exec(program: u64) {
    root().ending.failed_programs.fetch_or(filter_bits(program), Relaxed);
}

/// Whether the counts may stay in the spool across an `exec` of `program`, because one has failed
/// before. A segment that was sent on its way is never unmapped, so that must not be done without
/// end. It is still done once for each program after which nobody would deliver them.
pub fn is_futile_retry(program: u64, is_unprofiled: bool) -> bool {
    let (failed, bits) = (root().ending.failed_programs.load(Relaxed), filter_bits(program));
    if is_unprofiled || running().is_some_and(Process::is_spilled) {
        failed & bits == bits
    } else {
        failed != 0
    }
}

/// To be called if a call that was to replace the image returns, with what [`end`] returned.
pub fn resume(abandoned: u64) {
    let Some(context) = own_context() else { return };
    let _held = isolated::hold_signals();
    if context.joined().is_none() {
        isolated::run(|| context.member());
        // The log that was written meanwhile is not the job's I/O.
        isolated::run(|| context.measures().then(|| context.kernel.advance(|_, _| {})));
    }
    successor::arrive(context, sys::pid());
    context.count_root(context.measures().into());
    root().stage.reopen();
    if let Some(process) = running() {
        process.arena.header().state.set(state::RUNNING);
        context.joined().inspect(|it| it.state.counting(process.pid).store(process.pid, Relaxed));
    }
    gap::count(Counter::ResumedCalls, abandoned);
}

/// Makes this process's counts ready for the image to be replaced, and leaves them where they are.
pub fn step_aside() {
    let Some(context) = own_context() else { return };
    let _held = isolated::hold_signals();
    root().stage.close(true, || isolated::run(|| leaving::step_aside(context)));
}

/// Ends this process's counting, and sees its data on its way. What `make_room` returns holds
/// descriptors free for that. It returns the number of calls that the log says were cut off.
pub fn end<T>(
    replacing: bool,
    make_room: impl FnOnce() -> T,
    in_flight: fn(&Process) -> InFlight,
) -> u64 {
    let Some(context) = own_context() else { return 0 };
    let (_held, ending) = (isolated::hold_signals(), &root().ending);
    let abandoned = AtomicU64::new(0);
    let abandon = |process: &Process, calls| {
        process.add(&Slab::default(), Counter::AbandonedCalls, calls);
        abandoned.fetch_add(calls, Relaxed);
    };
    let drain = |process: &Process| {
        wait_for(DRAINING, || !in_flight(process).of_others);
        ending.draining.store(ptr::null_mut(), SeqCst);
        let calls = in_flight(process);
        abandon(process, calls.uncounted);
        process.add(&Slab::default(), Counter::ResumedCalls, calls.resumed);
    };
    let deliver = || {
        let ends_job = !replacing && context.measures();
        let member = context.joined().filter(|_| ends_job);
        member.inspect(|member| stopping::await_signalled(member.state));
        leaving::finish(context, replacing, true, drain);
        // A thread may have begun a call in the very instant in which the segment was retired.
        if let late @ 1.. = ending.late.load(SeqCst).saturating_sub(abandoned.load(Relaxed))
            && let Some(process) = start::start(state::RUNNING)
        {
            abandon(process, late);
            leaving::finish(context, replacing, false, |_| {});
        }
        if let Some(member) = member
            && context.is_unwatched()
            && !sys::seccomp::is_used()
            && !context.has_had_trouble()
            && !context.has_changed_user()
        {
            spool::sweep(&member.spool, &context.settings, root().has_logged.load(Relaxed));
        }
    };
    root().stage.close(replacing, || {
        let (_headroom, process) = (make_room(), running());
        ending.late.store(0, SeqCst);
        ending.draining.store(process.map_or(ptr::null(), ptr::from_ref).cast_mut(), SeqCst);
        if isolated::run(deliver).is_none() {
            leaving::give_up(context, process);
        }
    });
    abandoned.load(Relaxed)
}
