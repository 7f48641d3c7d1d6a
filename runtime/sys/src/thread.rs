//! What each thread keeps for itself. A signal handler shares it with the code that it interrupts.

use core::cell::{Cell, UnsafeCell};
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use super::arch;

#[cfg(not(feature = "models"))]
use super::arch::thread_block;
#[cfg(feature = "models")]
use super::model::thread::thread_block;
use super::slot::Slot;
use super::visit::{Descriptors, Visit};
use super::worker::Worker;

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
    /// Inside an MPI hook, an address in its frame, so that a call that passes two hooks counts
    /// once.
    pub in_mpi: Cell<usize>,
    /// What it is about to run under the loader's lock.
    pub locked_work: Cell<Option<NonNull<()>>>,
    /// Bits of the CUDA and OpenCL hooks that the thread is inside, for the same purpose.
    pub in_device: Cell<u8>,
    /// What CUDA's driver has said of a copy, for the hook of the runtime call that made it.
    pub copy_ends: Cell<[u8; 4]>,
    /// Zero, or the stack pointer of the cuFile hook that the thread is inside.
    pub in_cufile: Cell<usize>,
    /// What a libaio hook has handed to libaio, which may hand it on to the `syscall` hook.
    pub forwarded: Cell<usize>,
    /// Its visit to the isolated stack, while it is in there.
    pub(super) visit: Cell<*const Visit>,
    /// The descriptors that its series of visits has open, while it is in one.
    pub(super) series: Cell<*const Descriptors>,
    /// The worker that has taken its place, while it waits for one.
    pub(super) worker: Cell<*const Worker>,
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
    /// The start and size of what a `vfork` child has handed to `exec`, and so cannot unmap itself.
    pub(super) left_by_guest: Cell<Option<(NonNull<u8>, usize)>>,
    pub(super) heap: Cache,
    errno: Cell<Option<&'static Cell<c_int>>>,
}

/// How many sizes of block the allocator keeps lists for.
pub(super) const CLASSES: usize = 12;

/// A thread's spare memory, for the allocator.
pub(super) struct Cache {
    /// The first free block of each size.
    pub free: [Cell<*mut u8>; CLASSES],
    /// The start and size of what has never been handed out.
    pub unused: Cell<(*mut u8, usize)>,
    pub busy: Cell<bool>,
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

    /// Hands `look` its visit to the isolated stack, if it is there.
    pub(super) fn with_visit(&self, look: impl FnOnce(&Visit)) {
        // SAFETY: null, or the visit of an `isolated::run` that has not returned.
        unsafe { self.visit.get().as_ref() }.map(look);
    }

    /// Hands `look` the descriptors of its series of visits, if it is in one.
    pub(super) fn with_series(&self, look: impl FnOnce(&Descriptors)) {
        // SAFETY: null, or the descriptors of an `isolated::series` that has not returned.
        unsafe { self.series.get().as_ref() }.map(look);
    }

    /// Tells this thread from all others that are alive.
    #[inline(always)]
    pub fn address(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}
