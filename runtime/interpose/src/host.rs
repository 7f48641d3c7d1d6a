//! What this crate cannot do itself, since it makes no system calls and has no state for each
//! thread.

use core::ffi::{CStr, c_void};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use crate::chain;

/// What the rest of the library does for this crate.
pub struct Host {
    /// Notes that some calls cannot be seen.
    pub admit_gap: fn(),
    /// Waits until a condition holds, but no longer than so many milliseconds.
    pub wait_for: fn(u32, &dyn Fn() -> bool),
    /// Changes the protection of a page, and tells whether it could.
    pub protect: unsafe fn(page: *mut c_void, len: usize, is_writable: bool) -> bool,
    /// Runs work under the lock that glibc holds in `dlopen`, `dlsym` and `dlclose`. It clears
    /// `dlerror`.
    pub with_loader_lock: fn(&mut dyn FnMut()),
    /// Registers an exit handler.
    pub at_exit: fn(extern "C" fn()),
    /// Whether the library with this path is one whose code [`is_marked`](crate::is_marked).
    pub marks: fn(&CStr) -> bool,
}

static HOST: AtomicPtr<Host> = AtomicPtr::new(ptr::null_mut());

impl Host {
    pub(crate) fn adopt(&'static self) {
        // Relaxed: it is a constant.
        HOST.store(ptr::from_ref(self).cast_mut(), Relaxed);
    }

    pub(crate) fn current() -> Option<&'static Host> {
        // SAFETY: null, or a static.
        unsafe { HOST.load(Relaxed).as_ref() }
    }

    /// Runs `work` while no other thread loads or unloads anything. musl needs no lock for that: it
    /// lists an object only once that is relocated, and for good.
    pub(crate) fn locked<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let (mut work, mut result) = (Some(work), None);
        let mut run = || result = work.take().map(|work| work());
        if chain::is_glibc() {
            (self.with_loader_lock)(&mut run)
        } else {
            run()
        }
        result
    }
}
