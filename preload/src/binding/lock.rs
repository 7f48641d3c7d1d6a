//! Running code under the lock that glibc holds in `dlopen`, `dlsym` and `dlclose`.
//!
//! No function gives that lock, but `dlsym` holds it while it calls the resolver of an indirect
//! function. So the library exports one, whose resolver runs what its thread has left for it. The
//! lock is recursive, and `fork` frees it in the child. It is taken only where the job's own call
//! takes it too.

use core::ffi::{c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Name, asm_jump, find_in_libdl};
use sys::thread;

type Work<'a> = &'a mut dyn FnMut();

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn __iolens_locked() {
    core::arch::naked_asm!(".type __iolens_locked, %gnu_indirect_function", asm_jump!(), sym resolve)
}

extern "C" fn resolve() -> usize {
    let work = thread::current().locked_work.take();
    // SAFETY: `with_loader_lock` has left it, and waits for this.
    work.inspect(|work| unsafe { work.cast::<Work<'_>>().as_mut()() });
    resolve as *const () as usize
}

/// Runs `work` under the lock. A program that has no `dlsym` cannot load anything, and needs none.
pub fn with_loader_lock(mut work: Work<'_>) {
    type Find = Option<unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void>;
    // Relaxed: the address is all that is published, and every search gives the same one.
    static DLSYM: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    if DLSYM.load(Relaxed).is_null() {
        find_in_libdl(const { Name::new(c"dlsym") })
            .inspect(|it| DLSYM.store(it.as_ptr(), Relaxed));
    }
    // The job's `calloc` may look a name up on the way.
    let left = &thread::current().locked_work;
    let outer = left.replace(Some(NonNull::from(&mut work).cast()));
    // SAFETY: it is null or that function, and the name is a C string.
    unsafe {
        let find = core::mem::transmute::<*mut c_void, Find>(DLSYM.load(Relaxed));
        find.map(|find| find(libc::RTLD_DEFAULT, c"__iolens_locked".as_ptr()));
    }
    if left.replace(outer).is_some() {
        work();
    }
}
