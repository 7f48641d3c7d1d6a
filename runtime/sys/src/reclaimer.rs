//! Giving back a job's memory, which a worker that is stuck in a file system would keep for good.
//!
//! The *reclaimer* is a second process in that memory. It ends with the worker, unless the job's
//! process ends first; then it unmaps all that is writable. It runs beside the job, and so may
//! touch nothing but its own stack: no allocator, no state of a thread, and no filter's verdict.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use libc::{SYS_close, SYS_close_range, SYS_futex, SYS_getpid, SYS_getppid, SYS_munmap};

use super::arch::{self, enter_kernel};
use super::seccomp;
use super::worker::{SHARED, Worker, end};

/// The length of its stack.
pub(super) const STACK: usize = 64 << 10;
const NAP_NANOS: usize = 50_000_000;
/// Linux allows no more descriptors than this, unless it is told to.
const MOST_DESCRIPTORS: u64 = 1 << 20;

static HAS_SHARER: AtomicBool = AtomicBool::new(false);

/// To be called before the job clones with `flags`. If the child may outlive it in the same memory,
/// that memory is never given back.
pub fn note_clone(flags: i32) {
    if flags & (libc::CLONE_VM | libc::CLONE_THREAD | libc::CLONE_VFORK) == libc::CLONE_VM {
        HAS_SHARER.store(true, SeqCst);
    }
}

/// What lies at the top of its stack.
#[repr(C, align(16))]
struct Orders {
    worker: *const Worker,
    parent: isize,
    descriptors: usize,
    stack: Range<usize>,
}

/// Starts a reclaimer for `worker`, and returns its process id.
///
/// # Safety
/// The [`STACK`] bytes at `stack` are the reclaimer's, and `worker` must last, until it has ended.
/// No other process may go on in this one's memory once this one has ended, but for those of
/// [`note_clone`].
pub(super) unsafe fn start(worker: &Worker, stack: *mut u8) -> Option<usize> {
    if seccomp::is_used() {
        return None;
    }
    let mut limits = [MOST_DESCRIPTORS; 2];
    // SAFETY: the caller's promise, and room for an `rlimit`.
    unsafe {
        let resource = libc::RLIMIT_NOFILE as usize;
        enter_kernel(libc::SYS_prlimit64, [0, resource, 0, limits.as_mut_ptr() as usize]);
        let descriptors = limits[0].min(MOST_DESCRIPTORS) as usize;
        let (top, parent) =
            (stack.add(STACK).cast::<Orders>().sub(1), enter_kernel(SYS_getpid, []));
        top.write(Orders {
            worker,
            parent,
            descriptors,
            stack: stack.addr()..stack.addr() + STACK,
        });
        let pid = arch::clone(SHARED as usize, top.cast(), core::ptr::null_mut(), run, top.cast());
        (pid > 0).then_some(pid as usize)
    }
}

/// Tells the reclaimer or the waiting thread that `worker` has ended. The kernel wakes only one of
/// them.
pub(super) fn pass_on_end(worker: &Worker) {
    let word = worker.is_alive.as_ptr() as usize;
    // SAFETY: it is given a word. No filter is in use where there is a reclaimer.
    unsafe { enter_kernel(SYS_futex, [word, libc::FUTEX_WAKE as usize, 2]) };
}

extern "C" fn run(orders: *mut u8) -> ! {
    const UNSHARE: usize = 2;
    let time = [0, NAP_NANOS];
    // SAFETY: `start` passes the orders, and keeps the worker. Calls get only a word and a
    // `timespec`, and what is closed is a copy.
    unsafe {
        let Orders { worker, parent, descriptors, stack } = &*orders.cast::<Orders>();
        enter_kernel(libc::SYS_unshare, [libc::CLONE_FS as usize]);
        if enter_kernel(SYS_close_range, [0, u32::MAX as usize, UNSHARE]) != 0 {
            if enter_kernel(libc::SYS_unshare, [libc::CLONE_FILES as usize]) != 0 {
                end();
            }
            (0..*descriptors).for_each(|fd| _ = enter_kernel(SYS_close, [fd]));
        }
        while (**worker).is_alive.load(SeqCst) != 0 {
            // A process gets another parent only when all of its parent's threads are ending. A
            // zero stands for any parent in another namespace.
            let is_orphan = ![*parent, 0].contains(&enter_kernel(SYS_getppid, []));
            // Those threads have yet to tell others of their robust locks.
            let word = (**worker).is_alive.as_ptr() as usize;
            enter_kernel(SYS_futex, [word, libc::FUTEX_WAIT as usize, 1, time.as_ptr() as usize]);
            if is_orphan && !HAS_SHARER.load(SeqCst) {
                unmap_all_but(stack);
                end();
            }
        }
        pass_on_end(&**worker);
    }
    end()
}

/// # Safety
/// No code may need writable memory any more, but for the caller's `stack`.
unsafe fn unmap_all_but(stack: &Range<usize>) {
    let mut buffer = MaybeUninit::<[u8; 4096]>::uninit();
    // A line starts as `START-END rw`.
    let (mut bounds, mut field) = ([0usize; 2], 0);
    // SAFETY: the caller's promise. The kernel fills in as many bytes as it says.
    unsafe {
        let unmap =
            |start, end: usize| start < end && enter_kernel(SYS_munmap, [start, end - start]) == 0;
        let path = c"/proc/self/maps".as_ptr() as usize;
        let maps = enter_kernel(libc::SYS_openat, [libc::AT_FDCWD as usize, path, 0]) as usize;
        let bytes = buffer.as_mut_ptr().cast::<u8>();
        while let len @ 1.. = enter_kernel(libc::SYS_read, [maps, bytes as usize, 4096]) {
            for &byte in core::slice::from_raw_parts(bytes, len as usize) {
                match (field, char::from(byte).to_digit(16)) {
                    _ if byte == b'\n' => (bounds, field) = ([0; 2], 0),
                    (0 | 1, Some(digit)) => bounds[field] = bounds[field] << 4 | digit as usize,
                    (3, _) if byte == b'w' => {
                        // The kernel may list the stack and its neighbours as one.
                        unmap(bounds[0], bounds[1].min(stack.start));
                        unmap(bounds[0].max(stack.end), bounds[1]);
                        field += 1;
                    }
                    _ => field += 1,
                }
            }
        }
    }
}
