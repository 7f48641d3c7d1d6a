//! The process's lead thread, whose time is its rank's time account: which one it is, and its time
//! on a core and in the queue for one.

use core::sync::atomic::Ordering::Relaxed;

use logfile::{Nanos, Role, Spent, WallTime};
use segment::arena::Slab;
use segment::layout::{Header, flag};
use segment::spent::{Poster, level_at};
use sys::kernel::process::thread_cpu_time;

use super::counts::Process;
use super::root::{root, running};

/// A process that has lived less long is not worth a look at its time in the queue.
const QUEUE_AGE: Nanos = 50_000_000;

/// A call that ends a stretch of the lead thread's time.
#[derive(Clone, Copy)]
pub(crate) struct LastCall {
    pub start: WallTime,
    /// Whether such a call waits by spinning, as MPI's and CUDA's do.
    pub spins: bool,
}

/// Makes this thread the lead, from `now` on.
pub(super) fn begin(tid: u32, now: WallTime) {
    let lead = &root().lead;
    if lead.thread.swap(tid, Relaxed) != tid {
        lead.posted_until.store(now.0, Relaxed);
        let times = thread_cpu_time().unwrap_or_default();
        lead.posted.iter().zip(times).for_each(|(posted, time)| posted.store(time, Relaxed));
    }
}

/// To be called by a thread that starts a GPU or MPI. The first to do so becomes the lead.
#[cold]
pub fn take_lead() {
    if !root().lead.is_driver.swap(true, Relaxed) {
        sys::keeping_errno(|| begin(sys::tid(), sys::clock::wall()));
        running().inspect(|process| describe(process.arena.header()));
    }
}

/// Tells a segment's readers which thread is the lead.
pub(super) fn describe(header: &Header) {
    header.lead.set(root().lead.thread.load(Relaxed));
    if root().lead.is_driver.load(Relaxed) {
        header.flags.fetch_or(flag::DRIVER, Relaxed);
    }
}

/// Posts the time that the lead thread, which calls it, has been on a core since it last did. Only
/// the sum is known. The kernel's part is taken to lie in the `last` call as far as that has room,
/// and the program's part before it, unless the call spins.
pub(crate) fn post_cpu_time(poster: Poster<'_>, last: LastCall, now: WallTime) -> Option<()> {
    let lead = &root().lead;
    let from = WallTime(lead.posted_until.fetch_max(now.0, Relaxed)).min(now);
    let start = last.start.clamp(from, now);
    let (before, call) = ((from, start), (start, now));
    let kinds = [(Spent::USER, last.spins), (Spent::SYSTEM, true)];
    for (((spent, in_call), time), posted) in kinds.iter().zip(thread_cpu_time()?).zip(&lead.posted)
    {
        let amount = time.saturating_sub(posted.fetch_max(time, Relaxed));
        let (first, second) = if *in_call { (call, before) } else { (before, call) };
        let most = amount.min(first.1.since(first.0));
        poster.spread(*spent, first, most);
        poster.spread(*spent, second, amount - most);
    }
    Some(())
}

/// Posts the rest of the lead thread's times, if that is the one that ends the segment.
pub(super) fn finish(process: &Process, slab: &Slab, now: WallTime) {
    let (lead, start) = (&root().lead, WallTime(process.arena.header().start.get()));
    if lead.thread.load(Relaxed) != sys::tid() {
        return;
    }
    let level = level_at(now.since(start));
    let poster = Poster { arena: &process.arena, slab, role: Role::LEAD, level };
    post_cpu_time(poster, LastCall { start: now, spins: false }, now);
    if now.since(start) > QUEUE_AGE
        && let Some(queued) = time_in_queue()
    {
        let amount = queued.saturating_sub(lead.queued.fetch_max(queued, Relaxed));
        poster.spread(Spent::QUEUE, (start, now), amount);
    }
}

/// The time for which this thread has waited for a core.
fn time_in_queue() -> Option<Nanos> {
    let text = sys::dir::read_system_file("/proc/thread-self/schedstat", 64);
    str::from_utf8(&text).ok()?.split(' ').nth(1)?.parse().ok()
}
