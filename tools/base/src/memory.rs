//! Living within `ulimit -v` and `ulimit -d`, and ending with a message where that cannot be done.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

/// Files that are half written.
static DRAFTS: Mutex<Vec<CString>> = Mutex::new(Vec::new());

/// The most bytes that this process may map.
pub(crate) fn limit() -> u64 {
    let limits = [Resource::As, Resource::Data].into_iter().filter_map(|it| getrlimit(it).current);
    limits.min().unwrap_or(u64::MAX)
}

/// To be called before threads are started. glibc reserves 64 MiB of addresses for each thread's
/// heap. If it cannot, it tries again at every allocation, and then gives that a mapping of its
/// own.
pub(crate) fn share_heaps(threads: usize) {
    #[cfg(target_env = "gnu")]
    if let heaps = 1 + (limit() >> 30)
        && heaps <= threads as u64
    {
        // SAFETY: it only sets a number, under malloc's lock.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, heaps as libc::c_int) };
    }
}

/// Has the file at `path` removed if memory runs out. It may be gone by then.
pub(crate) fn remove_on_exhaustion(path: &Path) {
    if let (Ok(path), Ok(mut drafts)) = (CString::new(path.as_os_str().as_bytes()), DRAFTS.lock()) {
        drafts.push(path);
    }
}

/// zstd allocates for itself, and its wrapper panics if it cannot. So a panic first looks whether
/// memory has run out.
pub fn check_at_panic() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
        usual(panic);
    }));
}

/// The system's allocator, which ends the command with a message and status 1 rather than abort it.
pub struct Allocator;

#[inline]
fn checked(memory: *mut u8) -> *mut u8 {
    if memory.is_null() { exhausted() } else { memory }
}

#[cold]
fn exhausted() -> ! {
    static IS_TOLD: AtomicBool = AtomicBool::new(false);
    if sys::deadline::is_worker() {
        // SAFETY: nothing outside a worker points into its frames. Whoever waits for it will speak.
        unsafe { sys::isolated::abandon() };
    }
    while IS_TOLD.swap(true, Relaxed) {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    let message = match limit() {
        u64::MAX => "iolens: out of memory\n",
        _ => "iolens: out of memory; raise `ulimit -v` and `ulimit -d`, or use a compute node\n",
    };
    // SAFETY: each is given a live buffer or C string, and none allocates.
    unsafe {
        for draft in DRAFTS.try_lock().iter().flat_map(|drafts| drafts.iter()) {
            libc::unlink(draft.as_ptr());
        }
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1)
    }
}

// SAFETY: each call goes to the system's allocator, with the caller's promises.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(memory, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}
