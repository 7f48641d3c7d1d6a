//! The process as a whole: its settings and job, and the segment that it counts in.
//!
//! Nothing here depends on the library's constructor having run, since other libraries'
//! constructors call hooks before that. A segment is made at the first counted call.

pub mod confined;
mod context;
pub(crate) mod end;
mod gap;
mod handover;
mod kernel;
mod leaving;
mod notice;
mod start;
pub mod stopping;
pub mod successor;
pub mod unseen;
mod working_folder;

use alloc::string::String;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use delivery::spool::{JobState, Own};
use logfile::{Counter, Direction};
use segment::arena::{Arena, Slab};
use segment::layout::flag;
use segment::tally;
use sys::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use sys::kernel::mm;
use sys::slot_table::SlotTable;
use sys::{memory, thread};

pub use context::{Context, context, initialise, note_variable};
pub use end::{has_other_threads, is_futile_retry, note_failed_exec, outlives_other_threads};
pub use gap::admit_gap;
pub use handover::{Ending, Handover, begin_membership_check};
pub use kernel::KernelTotals;
pub use notice::{before_stderr_closes, report_panic};
pub use working_folder::WorkingFolder;

/// Grows whenever another process may have come to share this one's open files.
pub(crate) static SHARES: AtomicU32 = AtomicU32::new(1);

/// Notes that another process may share all that is open now.
pub fn share_all() {
    SHARES.fetch_add(1, Relaxed);
}

/// What a forked child must not inherit. It lies in a page that the kernel wipes at a fork.
struct Root {
    process: AtomicPtr<Process>,
    stage: end::Stage,
    ending: end::Ending,
    /// Set once making a segment has failed.
    broken: AtomicBool,
    /// Set once this process has had a segment.
    had_segment: AtomicBool,
    /// The process whose memory this is; zero if it was made by a system call that no hook saw.
    owner: AtomicU32,
    /// Set once this process has called `vfork`.
    has_vforked: AtomicBool,
    /// Set once an exit has waited for the other threads to end.
    has_awaited_threads: AtomicBool,
    /// Set while this process is about to become an image that stays in its job.
    has_successor: AtomicBool,
    /// Set once this process has put data into the log folder.
    has_logged: AtomicBool,
    /// Bytes of pipes and the like, from threads that had no shard to count them in.
    other: [AtomicU64; 2],
}

// SAFETY: it consists of atomics.
unsafe impl memory::Zeroed for Root {}

// SAFETY: as above.
static UNWIPED: Root = unsafe { core::mem::zeroed() };
static ROOT: AtomicPtr<Root> = AtomicPtr::new(ptr::from_ref(&UNWIPED).cast_mut());

#[inline(always)]
fn root() -> &'static Root {
    // SAFETY: it points at `UNWIPED` or at a lasting mapping. Both start as zeros.
    unsafe { &*ROOT.load(Relaxed) }
}

fn move_root_to_wiped_page() {
    let Some([page]) = memory::forever::<Root>(1) else { return };
    let page = ptr::from_ref(page).cast_mut();
    // SAFETY: the page is new. Before Linux 4.14 this fails, and `forked` does the wiping.
    let _ = unsafe { mm::madvise(page.cast(), 4096, mm::Advice::LinuxWipeOnFork) };
    // The page is zeros, so `root` needs to pair with nothing.
    let _ = ROOT.compare_exchange(ptr::from_ref(&UNWIPED).cast_mut(), page, AcqRel, Acquire);
    root().owner.store(sys::pid(), Relaxed);
}

/// To be called in the child of a fork.
pub fn forked() {
    sys::forget_ids();
    // Another library's handler may have run first, and made this process's segment.
    if running().is_none_or(|process| process.pid != sys::pid()) {
        // SAFETY: the child has one thread, and zeros are a `Root`.
        unsafe { ROOT.load(Relaxed).write_bytes(0, 1) };
    }
    root().owner.store(sys::pid(), Relaxed);
}

/// Whether this process runs in another's memory, so that its end is not the end of the counts.
pub fn is_guest() -> bool {
    vfork_parent().is_some() || ![0, sys::pid()].contains(&root().owner.load(Relaxed))
}

/// How often a parent's hooks ask the kernel before they conclude that its child ran none.
const VFORK_DOUBTS: u16 = 4096;

/// To be called just before `vfork`. Until the child is gone, this thread's hooks ask
/// the kernel which of the two they are in.
pub fn vforking() {
    let thread = thread::current();
    if vfork_parent().is_none() {
        context();
        root().has_vforked.store(true, Relaxed);
        thread.vforker.set((sys::pid(), thread::id()));
        thread.vfork_doubts.set(VFORK_DOUBTS);
        thread.parked.set(thread.shard.take());
    }
}

/// In a `vfork` child, which runs in its parent's memory: the parent's process and thread ids.
#[inline]
pub fn vfork_parent() -> Option<(u32, u32)> {
    #[cold]
    fn check(thread: &thread::Thread) -> Option<(u32, u32)> {
        let (pid, _) = thread.vforker.get();
        // A later child of `fork` inherits the thread's state, but not the root.
        if sys::pid() != pid && root().has_vforked.load(Relaxed) {
            thread.vfork_doubts.set(0);
            return Some(thread.vforker.get());
        }
        // Until the child has been seen, this may be a signal handler just before the system call.
        if let Some(doubts) = thread.vfork_doubts.get().checked_sub(1) {
            thread.vfork_doubts.set(doubts);
            return None;
        }
        thread.vforker.set((0, 0));
        thread.diverged.set(false);
        thread.left_by_guest.set(None);
        if sys::seccomp::is_used() {
            sys::seccomp::guest_left();
        }
        thread.shard.set(thread.parked.take());
        None
    }
    let thread = thread::current();
    if thread.vforker.get().0 == 0 { None } else { check(thread) }
}

/// One segment, and what goes with it in private memory. It is never freed, since descriptors and
/// forked children go on pointing at it.
pub struct Process {
    /// The segment.
    pub(crate) arena: Arena,
    pub(crate) shards: SlotTable,
    pub(crate) pid: u32,
    pub(crate) working_folder: WorkingFolder,
    pub(crate) name_index: segment::name_index::NameIndex,
    /// Names that were added for calls that failed.
    pub(crate) failed_names: AtomicU32,
    /// The segment's name in the spool; none for one in private memory.
    name: Option<String>,
    /// A segment with no file would vanish without a trace at a kill, so its job takes it for lost
    /// until it is delivered.
    presumed_lost_in: Option<&'static JobState>,
}

/// Whether `process` is where this process counts.
#[inline(always)]
pub fn is_current(process: &Process) -> bool {
    ptr::eq(root().process.load(Relaxed), process)
}

/// Where this process counts, if it has begun to.
#[inline]
pub fn running() -> Option<&'static Process> {
    // SAFETY: null, or a leaked `Process`. Acquire pairs with the exchange in `start`.
    unsafe { root().process.load(Acquire).as_ref() }
}

/// Whether this thread's calls may be counted.
#[inline]
pub fn is_recording() -> bool {
    !thread::current().muted.get() && (running().is_some() || context().is_some_and(|c| c.recorded))
}

/// Whether the library has anything to do in this process.
pub fn takes_part() -> bool {
    context().is_some_and(|context| context.takes_part)
}

/// Whether the user has asked for a layer to be left alone.
#[inline]
pub fn skips(layer: logfile::Layer) -> bool {
    context().is_none_or(|context| context.settings.skipped_layers.contains(&layer))
}

/// Whether the user has asked for traces.
pub fn is_traced() -> bool {
    context().is_some_and(|context| context.settings.trace)
}

/// Where this process counts; none if it does not.
pub fn current() -> Option<&'static Process> {
    if !is_recording() {
        return None;
    }
    running().or_else(start::on_first_call).or_else(end::hold_back)
}

impl Process {
    /// Notes that its counts are in the log, or on their way there.
    fn delivered(&self) {
        self.presumed_lost_in.inspect(|job| _ = job.lost.fetch_sub(1, Relaxed));
    }

    #[inline]
    pub(crate) fn flag(&self, flag: u32) {
        let flags = &self.arena.header().flags;
        if flags.load(Relaxed) & flag != flag {
            flags.fetch_or(flag, AcqRel);
        }
    }

    /// Whether some of its counts are where no other process can read them.
    fn is_spilled(&self) -> bool {
        self.arena.header().flags.load(Acquire) & flag::SPILLED != 0
    }

    fn own(&self) -> Own<'_> {
        Own { name: self.name.as_deref(), arena: &self.arena }
    }

    pub(crate) fn add(&self, slab: &Slab, counter: Counter, amount: u64) {
        let list = &self.arena.header().counters;
        if let Some(value) =
            (amount != 0).then(|| tally::extra(&self.arena, slab, list, counter as u32)).flatten()
        {
            value.0.fetch_add(amount, Relaxed);
        }
    }
}

/// Keeps the bytes of a pipe or the like, for a thread that has no shard to count them in.
pub(crate) fn keep_other(direction: Direction, bytes: u64) {
    root().other[direction as usize].fetch_add(bytes, Relaxed);
}
