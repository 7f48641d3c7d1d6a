//! A process whose seccomp filter forbids some of the library's system calls.
//!
//! Counting itself needs none. So before the filter takes hold, the process gets what it could not
//! get later: a segment with room to grow, private memory, and segments for its children. At its
//! end it only marks its segment as ended, and another process delivers that: the job's last,
//! `iolens run`, or its [`deputy`].

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use logfile::Gap;
use sys::seccomp::{self, Filter, Outlook};
use sys::seccomp_env::Shell;
use sys::{clock, isolated, memory};

use super::means::Means;
use super::start::note_segment;
use super::{Context, admit_gap, context, deputy, file, is_guest, room};

/// Private memory for a process that cannot map any: enough for some thousands of threads.
const RESERVE: usize = 63 << 20;

/// Set if the process has one thread, and can start no other.
static IS_SINGLE: AtomicBool = AtomicBool::new(false);

/// To be called before this thread comes under `filter`. Tells whether that leaves a process that
/// counts short of means.
pub fn prepare(filter: &'static Filter) -> bool {
    let (Some(context), means) = (context(), Means(Outlook(Some(filter)))) else { return false };
    if !is_guest() {
        sys::remember_ids();
    }
    isolated::run(|| clock::confine(filter, context.first_anchor));
    if !context.takes_part || !means.are_short() {
        return false;
    }
    if !means.map() {
        memory::keep_in_reserve(file::modest(RESERVE));
    }
    // One that has left the spool behind, by `chroot` or as another user, may never count a call.
    let post = || {
        let member = context.member().filter(|member| member.folder().is_ok())?;
        deputy::post(context, member);
        Some(())
    };
    if is_guest() || isolated::run(post).flatten().is_none() {
        return false;
    }
    let process = super::current();
    isolated::run(|| {
        IS_SINGLE.store(!means.start_threads() && sys::threads().len() == 1, Relaxed);
        process.inspect(|process| note_segment(process));
        process.and_then(|process| room::provide(context, process, means))
    });
    process.is_some()
}

/// Whether the end of this thread is known to be that of the process. Strict mode allows no other.
pub fn is_only_thread() -> bool {
    IS_SINGLE.load(Relaxed) && Means::NOW.are_short()
}

/// Whether a program that this thread starts now may go uncounted for its filters.
fn hides_programs(context: &Context, is_successor: bool) -> bool {
    // Without a lock it cannot keep its job open, and only a root's end is waited for.
    let is_awaited = is_successor && context.origin.job.root == sys::pid();
    !(Means::NOW.start_anew() && (Means::NOW.lock() || is_awaited))
}

/// To be called when this thread starts a program, which `is_successor` if it replaces the image.
#[inline]
pub fn starting_program(context: &Context, is_successor: bool) {
    if seccomp::is_used() && hides_programs(context, is_successor) {
        admit_gap(Gap::ConfinedProcess);
    }
}

/// The same for a `shell` that libc starts.
pub fn starting_shell(context: &Context, shell: &Shell) {
    if shell.as_if_in_it(|| hides_programs(context, false)) {
        admit_gap(Gap::ConfinedProcess);
    }
}

/// To be called before a wait with these `options`, which `is_for_any` child or not.
#[inline]
pub fn awaiting_children(is_for_any: bool, options: i32) {
    if is_for_any
        && options & (libc::__WALL | libc::__WCLONE) != 0
        && seccomp::is_used()
        && !is_guest()
    {
        context().and_then(|context| isolated::run(|| deputy::dismiss(context)));
    }
}
