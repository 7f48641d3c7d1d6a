//! The end of an image, by `exit` or `exec`: which thread sees to it, and what the others do
//! meanwhile.

use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use delivery::spool;
use logfile::Counter;
use segment::arena::Slab;
use segment::layout::state;
use sys::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use sys::{isolated, thread, wait_for};

use super::{
    Context, Process, context, gap, is_guest, leaving, root, running, start, stopping, successor,
    unseen,
};

/// How long an end waits for the calls that other threads are in, in milliseconds.
const DRAINING: u32 = 100;
/// How long other threads wait for an exit to take them along, likewise.
const LAST_STEPS: u32 = 1000;
/// The longest that one thread is held up by another, in milliseconds.
const PATIENCE: u32 = 5000;

const COUNTING: u32 = 0;
/// One thread is sending the counts on their way.
const CLOSING: u32 = 1;
/// That thread is in `exec`, which may fail.
const REPLACING: u32 = 2;
const OVER: u32 = 3;

/// How far a process is from its end. It starts as zeros.
///
/// A starting thread writes `starting` and reads `now`, and a closing one does the reverse. Only
/// `SeqCst` makes sure that one sees the other, and none of this is on the hot path.
pub struct Stage {
    now: AtomicU32,
    /// The address of the thread that last began to close.
    closer: AtomicUsize,
    /// Threads that are making a segment.
    starting: AtomicU32,
}

impl Stage {
    /// Waits while another thread closes or is in `exec`, and returns the stage after that.
    fn settled(&self) -> u32 {
        // The stage that ended the wait: a second look might find another thread closing by then.
        let seen = core::cell::Cell::new(CLOSING);
        wait_for(PATIENCE, || {
            seen.set(self.now.load(SeqCst));
            match seen.get() {
                CLOSING => false,
                REPLACING => self.closer.load(SeqCst) == thread::current().address(),
                _ => true,
            }
        });
        seen.get()
    }

    /// Calls `start` with the state for a new segment, unless nobody would deliver that. A thread
    /// that comes while the log is written waits, so that it does no I/O behind the log's back.
    pub fn admit<T>(&self, start: impl Fn(u32) -> Option<T>) -> Option<T> {
        loop {
            let seen = self.settled();
            if matches!(seen, CLOSING | OVER) {
                return None;
            }
            // A handler that never returned here would leave `starting` raised.
            let _held = isolated::hold_signals();
            // Either this thread sees the stage change, or the closing thread sees `starting`.
            self.starting.fetch_add(1, SeqCst);
            let state = if seen == REPLACING { state::LEAVING } else { state::RUNNING };
            let started = (self.now.load(SeqCst) == seen).then(|| start(state));
            self.starting.fetch_sub(1, SeqCst);
            if let Some(result) = started {
                return result;
            }
        }
    }

    /// Runs `deliver` while no segment is being made, unless another thread has closed for good.
    /// That is so from then on, unless this one is `replacing` the image.
    pub fn close<T>(&self, replacing: bool, deliver: impl FnOnce() -> T) -> Option<T> {
        let delivered = self.begin_closing().then(deliver)?;
        self.now.store(if replacing { REPLACING } else { OVER }, SeqCst);
        Some(delivered)
    }

    /// Notes that the image was not replaced after all.
    pub fn reopen(&self) {
        let _ = self.now.compare_exchange(REPLACING, COUNTING, SeqCst, SeqCst);
    }

    /// Makes this thread the one that closes, unless another has done so for good.
    fn begin_closing(&self) -> bool {
        loop {
            let seen = self.settled();
            if matches!(seen, CLOSING | OVER) {
                return false;
            }
            if self.now.compare_exchange(seen, CLOSING, SeqCst, SeqCst).is_ok() {
                self.closer.store(thread::current().address(), SeqCst);
                wait_for(PATIENCE, || self.starting.load(SeqCst) == 0);
                return true;
            }
        }
    }
}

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

/// What the threads of a process share about its end. It starts as zeros.
pub(super) struct Ending {
    /// The segment that takes no new calls, but still counts those that had begun.
    draining: AtomicPtr<Process>,
    /// Calls that returned too late for that.
    late: AtomicU64,
    /// Set once an exit has taken too long for other threads to wait for it.
    is_overdue: AtomicBool,
    /// Set once the log says so.
    is_admitted: AtomicBool,
    /// A Bloom filter of the programs whose `exec` has failed.
    failed_programs: AtomicU64,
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

/// Whether calls that had begun may still count in `process`, which is no longer current.
pub fn is_draining(process: &Process) -> bool {
    ptr::eq(root().ending.draining.load(SeqCst), process)
}

/// Whether another thread is ending the image, or has done so.
fn is_closed_by_another() -> bool {
    let stage = &root().stage;
    stage.now.load(SeqCst) != COUNTING && stage.closer.load(SeqCst) != thread::current().address()
}

/// Notes a call that has returned and finds no segment, if that is because the image is ending.
pub fn note_late_call() {
    if is_closed_by_another() {
        root().ending.late.fetch_add(1, SeqCst);
    }
}

/// Keeps a thread from a call on a file once the log is written, until the exit ends the thread.
#[cold]
pub(super) fn hold_back<T>() -> Option<T> {
    if root().stage.now.load(SeqCst) == OVER && is_closed_by_another() && !is_guest() {
        // The exit may be waiting for this thread, in a destructor or for a stream's lock.
        let Ending { is_overdue, is_admitted, .. } = &root().ending;
        wait_for(LAST_STEPS, || is_overdue.load(SeqCst));
        if !is_overdue.swap(true, SeqCst) {
            own_context().and_then(|context| isolated::run(|| admit_late_calls(context)));
            is_admitted.store(true, SeqCst);
        }
        wait_for(PATIENCE, || is_admitted.load(SeqCst));
    }
    None
}

/// Adds to the log that threads go on uncounted. The exit may cut this short at any moment, so the
/// segment is one that may be found with no process. For the isolated stack.
fn admit_late_calls(context: &'static Context) {
    if let Some(process) = start::start(state::LEAVING) {
        process.add(&Slab::default(), Counter::AbandonedCalls, 1);
        leaving::finish(context, false, false, |_| {});
    }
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

/// The context, if the end of this image is the end of its counts.
fn own_context() -> Option<&'static Context> {
    context().filter(|context| context.takes_part && !is_guest() && !thread::current().muted.get())
}

/// To be called if a call that was to replace the image returns, with what [`end`] returned.
pub fn resume(abandoned: u64) {
    let Some(context) = own_context() else { return };
    let _held = isolated::hold_signals();
    if context.joined().is_none() {
        isolated::run(|| context.member());
        // The log that was written meanwhile is not the job's I/O.
        isolated::run(|| unseen::measures(context).then(|| context.kernel.advance(|_, _| {})));
    }
    successor::arrive(context, sys::pid());
    unseen::count_root(context, unseen::measures(context).into());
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
        let ends_job = !replacing && unseen::measures(context);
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
