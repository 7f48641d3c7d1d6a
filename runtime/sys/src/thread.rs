//! What each thread keeps for itself. A signal handler shares it with the code that it interrupts.

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

#[cfg(not(feature = "models"))]
use super::arch::thread_block;
#[cfg(feature = "models")]
pub use super::model::thread::{has_ended, id, thread_block};
use super::slot_table::Slot;
use super::{arch, heap, isolated, memory};

/// A thread's state. All zeros is its state at birth.
#[repr(C)]
pub struct Thread {
    /// The slot of the shard that it counts in; stale in a forked child.
    pub shard: Cell<Option<NonNull<Slot>>>,
    /// Where `shard` waits during a `vfork`.
    pub parked: Cell<Option<NonNull<Slot>>>,
    /// From a `vfork` until the next hook in the parent: the parent's process and thread ids.
    pub vforker: Cell<(u32, u32)>,
    /// How many more of the parent's hooks allow for the child not having started.
    pub vfork_doubts: Cell<u16>,
    /// Whether the `vfork` child has changed its descriptors or its working folder.
    pub diverged: Cell<bool>,
    /// Set on the isolated stack, so that any hook reached from there stands aside.
    pub muted: Cell<bool>,
    /// Room for the streams that it last used.
    pub last_streams: UnsafeCell<[MaybeUninit<usize>; 6]>,
    /// Set while MPI starts or stops: the files that it touches then are not the job's data.
    pub in_runtime: Cell<bool>,
    /// Inside an MPI hook, an address in its frame, so that a call that passes two hooks counts once.
    pub in_mpi: Cell<usize>,
    /// Set from its `dlopen` until the objects that this has loaded are redirected.
    pub has_opened: Cell<bool>,
    /// Bits of the CUDA and OpenCL hooks that the thread is inside, for the same purpose.
    pub in_device: Cell<u8>,
    /// What CUDA's driver has said of a copy, for the hook of the runtime call that made it.
    pub copy_ends: Cell<[u8; 4]>,
    /// Zero, or the stack pointer of the cuFile hook that the thread is inside.
    pub in_cufile: Cell<usize>,
    /// What a libaio hook has handed to libaio, which may hand it on to the `syscall` hook.
    pub forwarded: Cell<usize>,
    /// Its visit to the isolated stack, while it is in there.
    pub(super) visit: Cell<*const isolated::Visit>,
    /// The descriptors that its series of visits has open, while it is in one.
    pub(super) series: Cell<*const isolated::Descriptors>,
    /// The worker that has taken its place, while it waits for one.
    pub(super) worker: Cell<*const super::deadline::Worker>,
    /// The signals that the job had not blocked when the library began to hold them back.
    pub(super) open_signals: Cell<u64>,
    /// The set of seccomp filters that it is under, or zero if that is not known yet.
    pub(super) filters: Cell<u64>,
    /// Zero, or its id from before a filter that may forbid asking for that.
    pub(super) last_id: Cell<u32>,
    /// The start and size of its alternate signal stack, if that is a small one.
    pub(super) signal_stack: Cell<(usize, usize)>,
    /// Null, or the stack that hooks move to from that one.
    pub(super) larger_stack: Cell<*mut u8>,
    /// What a `vfork` child has handed to `exec`, and so cannot unmap itself.
    pub left_by_guest: Cell<Option<memory::Mapping>>,
    pub(super) heap: heap::Cache,
    errno: Cell<Option<&'static Cell<c_int>>>,
}

const _: () = assert!(size_of::<Thread>() <= arch::THREAD_BLOCK);

/// This thread's state.
#[inline(always)]
pub fn current() -> &'static Thread {
    // SAFETY: the block is large and aligned enough, and zeros are a valid `Thread`. `Thread` is
    // not `Sync`, so the reference cannot leave the thread and outlive it.
    unsafe { &*thread_block().cast() }
}

impl Thread {
    /// Its `errno`, without a call into libc.
    #[inline(always)]
    pub fn errno(&self) -> &Cell<c_int> {
        #[cold]
        #[inline(never)]
        fn learn(thread: &Thread) -> &Cell<c_int> {
            // SAFETY: libc gives each thread an `errno` that lives as long as the thread.
            let errno = unsafe { &*libc::__errno_location().cast() };
            thread.errno.set(Some(errno));
            errno
        }
        self.errno.get().unwrap_or_else(|| learn(self))
    }

    /// Tells this thread from all others that are alive.
    #[inline(always)]
    pub fn address(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

/// This thread's id in the kernel. Where a filter hides that, it is the first thread's, which is
/// never taken to have ended.
#[cfg(not(feature = "models"))]
pub fn id() -> u32 {
    let last = || Some(current().last_id.get()).filter(|&id| id != 0);
    super::seccomp::note_thread();
    super::kernel::process::gettid().or_else(last).unwrap_or_else(super::pid)
}

/// Whether thread `tid` of process `pid` has ended.
#[cfg(not(feature = "models"))]
pub fn has_ended(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is not sent; the call only looks the thread up.
    let result = unsafe { arch::syscall(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) };
    result == -(libc::ESRCH as isize)
}

/// Whether this thread is running on its alternate signal stack.
pub fn on_signal_stack() -> bool {
    let mut stack = libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: with no new stack given, the call only fills in `stack`.
    unsafe { arch::syscall(libc::SYS_sigaltstack, [0, (&raw mut stack) as usize]) };
    stack.ss_flags & libc::SS_ONSTACK != 0
}
