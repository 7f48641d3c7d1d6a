//! Learning of the objects that come and go.
//!
//! `dlopen` goes by its caller's `RUNPATH`, so its hook cannot have a frame, and does not see it
//! return. Instead, each object's `_init` calls `__gmon_start__`, if anything defines that, after
//! it is relocated and before its constructors run. musl's objects do not, nor those that were
//! linked without the usual start files, and a program that was built for `gprof` defines the name
//! itself. Such objects are redirected at the next `dlsym`, `dlopen` or `dlclose`.

use core::ffi::{c_int, c_void};

use interpose::{Name, Real, detour, hook, real};
use libc::Dl_info;
use sys::keeping_errno;

use super::{onwards, start, start_under_musl};
use crate::process::Strings;

unsafe extern "C" {
    static environ: Strings;
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings) = construct;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = destruct;

/// It runs before those of the libraries that were loaded later.
extern "C" fn destruct() {
    keeping_errno(interpose::ending);
}

/// Only glibc passes the program's arguments.
extern "C" fn construct(_: c_int, arguments: Strings) {
    start(Some(arguments).filter(|_| interpose::is_glibc()));
}

/// `_init` leaves its own second and third arguments in their registers.
extern "C" fn announce(
    &mut [_, arguments, environment]: &mut [usize; 3],
    caller: usize,
) -> *mut c_void {
    static NEXT: Real = Real::new(c"__gmon_start__");
    let [arguments, environment] = [arguments, environment].map(core::ptr::with_exposed_provenance);
    // SAFETY: only the pointer is read. It is null until libc's own constructor has run.
    let current = unsafe { environ };
    if !current.is_null() && !start(Some(arguments).filter(|_| environment == current)) {
        keeping_errno(|| interpose::announced(caller));
    }
    // Another tool may have defined it, for the same calls.
    onwards(&NEXT)
}

fn opening(real: &'static Real, is_for_namespace: bool) -> *mut c_void {
    start_under_musl();
    keeping_errno(|| interpose::opening(is_for_namespace));
    onwards(real)
}

extern "C" fn open(_: &mut [usize; 3], _: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"dlopen");
    opening(&REAL, false)
}

extern "C" fn open_in_namespace(_: &mut [usize; 3], _: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"dlmopen");
    opening(&REAL, true)
}

detour! {
    __gmon_start__ => announce,
    dlopen => open,
    dlmopen => open_in_namespace,
}

real! {
    fn describe = dladdr(address: *const c_void, info: *mut Dl_info) -> c_int;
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
    // SAFETY: the caller keeps this function's contract.
    unsafe { interpose::closing(close, library) }
}

hook! {
    fn dladdr(address: *const c_void, info: *mut Dl_info) -> c_int {
        real(original(address), info)
    }

    fn dladdr1(address: *const c_void, info: *mut Dl_info, more: *mut c_void, flags: c_int) -> c_int {
        real(original(address), info, more, flags)
    }
}
