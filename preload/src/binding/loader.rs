//! Learning of the objects that come and go.
//!
//! `dlopen` goes by its caller's `RUNPATH`, so its hook cannot have a frame, and does not see it
//! return. Instead, each object's `_init` calls `__gmon_start__`, if anything defines that, after it
//! is relocated and before its constructors run. musl's objects do not, nor those that were linked
//! without the usual start files, and a program that was built for `gprof` defines the name itself.
//! Such objects are redirected at the next `dlsym` or `dlopen`.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use interpose::{LinkMap, Loader, Name, Occasion, Real, detour, hook, real};
use libc::Dl_info;
use sys::{keeping_errno, thread};

use super::{onwards, start, start_under_musl};
use crate::process::Strings;

/// Set once this process has called `dlmopen`. It publishes nothing else.
static HAS_NAMESPACES: AtomicBool = AtomicBool::new(false);

/// The threads that have called `dlopen`, and since then neither `dlsym` nor `__gmon_start__`, which
/// would show that their objects are loaded. Relaxed: a handle reaches another thread by the job's own ordering.
static OPENERS: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    static environ: Strings;
}

/// Whether a look-up may be the first in an object that has not announced itself.
#[inline(always)]
pub(super) fn may_be_behind() -> bool {
    OPENERS.load(Relaxed) != 0 || HAS_NAMESPACES.load(Relaxed)
}

fn note_scanned() {
    if thread::current().has_opened.replace(false) {
        OPENERS.fetch_sub(1, Relaxed);
    }
}

/// Redirects such objects, before a look-up that names the library of `map`, or none.
///
/// # Safety
/// `map` must be an open handle.
#[cold]
pub(super) unsafe fn catch_up(map: Option<&LinkMap>) {
    interpose::redirect_new(Occasion::Using);
    note_scanned();
    // SAFETY: the caller's promise.
    map.filter(|_| HAS_NAMESPACES.load(Relaxed))
        .inspect(|map| unsafe { interpose::redirect_namespace(map) });
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings) = construct;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = destruct;

/// It runs before those of the libraries that were loaded later.
extern "C" fn destruct() {
    if OPENERS.load(Relaxed) != 0 {
        keeping_errno(|| interpose::redirect_new(Occasion::Ending));
    }
    interpose::ending();
}

/// Only glibc passes the program's arguments.
extern "C" fn construct(_: c_int, arguments: Strings) {
    start(Some(arguments).filter(|_| interpose::is_glibc()));
}

/// `_init` leaves its own second and third arguments in their registers.
#[unsafe(no_mangle)]
unsafe extern "C" fn __gmon_start__(_: usize, arguments: Strings, environment: Strings) {
    static NEXT: Real = Real::new(c"__gmon_start__");
    // SAFETY: only the pointer is read. It is null until libc's own constructor has run.
    let current = unsafe { environ };
    if !current.is_null() && !start(Some(arguments).filter(|_| environment == current)) {
        keeping_errno(|| interpose::redirect_new(Occasion::Loading));
        note_scanned();
    }
    if let Some(next) = NEXT.get() {
        // SAFETY: another tool has defined it, for the same calls.
        unsafe { core::mem::transmute::<core::ptr::NonNull<c_void>, extern "C" fn()>(next)() };
    }
}

fn opening(real: &'static Real) -> *mut c_void {
    start_under_musl();
    keeping_errno(interpose::opening);
    if !thread::current().has_opened.replace(true) {
        OPENERS.fetch_add(1, Relaxed);
    }
    onwards(real)
}

extern "C" fn open(_: &mut [usize; 3], _: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"dlopen");
    opening(&REAL)
}

extern "C" fn open_in_namespace(_: &mut [usize; 3], _: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"dlmopen");
    HAS_NAMESPACES.store(true, Relaxed);
    opening(&REAL)
}

detour! {
    dlopen => open,
    dlmopen => open_in_namespace,
}

real! {
    fn describe = dladdr(address: *const c_void, info: *mut Dl_info) -> c_int;
    fn open_again = dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn close = dlclose(library: *mut c_void) -> c_int;
}

/// Programs find a library's path by the address of one of its functions.
fn original(address: *const c_void) -> *const c_void {
    // SAFETY: zeros are a `Dl_info`, and a symbol's name in it is a C string of this library's.
    interpose::original(address, |address| unsafe {
        let mut info: Dl_info = core::mem::zeroed();
        let is_export = describe(address, &mut info) != 0 && info.dli_saddr.cast_const() == address;
        is_export.then(|| Name::at(info.dli_sname))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(library: *mut c_void) -> c_int {
    // SAFETY: the path is a C string.
    let reopen = |path| unsafe { open_again(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    // SAFETY: the caller keeps this function's contract.
    unsafe { interpose::closing(&Loader { reopen, close }, library) }
}

hook! {
    fn dladdr(address: *const c_void, info: *mut Dl_info) -> c_int {
        real(original(address), info)
    }

    fn dladdr1(address: *const c_void, info: *mut Dl_info, more: *mut c_void, flags: c_int) -> c_int {
        real(original(address), info, more, flags)
    }
}
