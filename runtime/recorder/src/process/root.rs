//! The state from which a process finds its segment, and which a forked child starts without.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use logfile::Direction;
use sys::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use sys::kernel::mm;
use sys::memory;
use zerocopy::FromZeros;

use super::counts::Process;
use super::stage::Stage;

/// Grows whenever another process may have come to share this one's open files.
pub(crate) static SHARES: AtomicU32 = AtomicU32::new(1);

/// Notes that another process may share all that is open now.
pub fn share_all() {
    SHARES.fetch_add(1, Relaxed);
}

/// What a forked child must not inherit. It lies in a page that the kernel wipes at a fork.
#[derive(FromZeros)]
pub(super) struct Root {
    pub(super) process: AtomicPtr<Process>,
    pub(super) stage: Stage,
    pub(super) ending: Ending,
    pub(super) lead: Lead,
    /// Set once making a segment has failed.
    pub(super) broken: AtomicBool,
    /// Set once this process has had a segment.
    pub(super) had_segment: AtomicBool,
    /// The process whose memory this is; zero if it was made by a system call that no hook saw.
    pub(super) owner: AtomicU32,
    /// Set once this process has called `vfork`.
    pub(super) has_vforked: AtomicBool,
    /// Set once an exit has waited for the other threads to end.
    pub(super) has_awaited_threads: AtomicBool,
    /// Set while this process is about to become an image that stays in its job.
    pub(super) has_successor: AtomicBool,
    /// Set once this process has put data into the log folder.
    pub(super) has_logged: AtomicBool,
    /// Bytes of pipes and the like, from threads that had no shard to count them in.
    pub(super) other: [AtomicU64; 2],
}

/// The process's lead thread. A forked child has none, and so is a worker.
#[derive(FromZeros)]
pub(super) struct Lead {
    /// Its id, or zero.
    pub(super) thread: AtomicU32,
    /// Whether it has started a GPU or MPI.
    pub(super) is_driver: AtomicBool,
    /// Its time in the program's code and in the kernel's, as far as that is posted or not its to post.
    pub(super) posted: [AtomicU64; 2],
    /// The moment that this reaches to.
    pub(super) posted_until: AtomicU64,
    /// Its time in the queue for a core, as far as that is posted.
    pub(super) queued: AtomicU64,
}

/// What the threads of a process share about its end. It starts as zeros.
#[derive(FromZeros)]
pub(super) struct Ending {
    /// The segment that takes no new calls, but still counts those that had begun.
    pub(super) draining: AtomicPtr<Process>,
    /// Calls that returned too late for that.
    pub(super) late: AtomicU64,
    /// Set once an exit has taken too long for other threads to wait for it.
    pub(super) is_overdue: AtomicBool,
    /// Set once the log says so.
    pub(super) is_admitted: AtomicBool,
    /// A Bloom filter of the programs whose `exec` has failed.
    pub(super) failed_programs: AtomicU64,
}

// SAFETY: it is `FromZeros`.
static UNWIPED: Root = unsafe { core::mem::zeroed() };
static ROOT: AtomicPtr<Root> = AtomicPtr::new(ptr::from_ref(&UNWIPED).cast_mut());

#[inline(always)]
pub(super) fn root() -> &'static Root {
    // SAFETY: it points at `UNWIPED` or at a lasting mapping. Both start as zeros.
    unsafe { &*ROOT.load(Relaxed) }
}

pub(super) fn move_root_to_wiped_page() {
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

/// Keeps the bytes of a pipe or the like, for a thread that has no shard to count them in.
pub(crate) fn keep_other(direction: Direction, bytes: u64) {
    root().other[direction as usize].fetch_add(bytes, Relaxed);
}
