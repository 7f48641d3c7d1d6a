//! Opens.

use core::convert::identity;
use core::ffi::{c_char, c_int};

use interpose::{Name, Table, hook, typed_routes};
use libc::{O_CREAT, O_TRUNC, O_WRONLY, RESOLVE_IN_ROOT, mode_t};
use recorder::calls::open::{self as record, Request};
use sys::peek;

/// Counts an open that returns a descriptor.
///
/// # Safety
/// `real` must be given the request's path.
#[inline]
pub unsafe fn opening(request: Request, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { record::open(request, identity, real) }
}

/// What an `openat2` asks for, by its `struct open_how`.
pub fn described(folder: c_int, path: *const c_char, how: usize) -> Request {
    let [flags, mode, resolve] = peek::read::<[u64; 3]>(how).unwrap_or_default();
    // Below another root the text does not give the name, and the kernel is asked for it.
    let path = if resolve & RESOLVE_IN_ROOT == 0 { path } else { core::ptr::null() };
    Request::new((folder, path), flags as c_int, mode as u32)
}

hook! {
    // The mode is always passed on: `O_TMPFILE` takes one as `O_CREAT` does.
    fn open | open64 | __open | __open64 (path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        opening(Request::new(path, flags, mode), || real(path, flags, mode))
    }

    fn __open_2 | __open64_2 (path: *const c_char, flags: c_int) -> c_int {
        opening(Request::new(path, flags, 0), || real(path, flags))
    }

    fn openat | openat64 (folder: c_int, path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
        opening(Request::new((folder, path), flags, mode), || real(folder, path, flags, mode))
    }

    fn __openat_2 | __openat64_2 (folder: c_int, path: *const c_char, flags: c_int) -> c_int {
        opening(Request::new((folder, path), flags, 0), || real(folder, path, flags))
    }

    fn creat | creat64 (path: *const c_char, mode: mode_t) -> c_int {
        opening(Request::new(path, O_CREAT | O_WRONLY | O_TRUNC, mode), || real(path, mode))
    }

    fn mkstemp | mkstemp64 (template: *const c_char) -> c_int {
        opening(Request::new(template, 0, 0), || real(template))
    }

    fn mkostemp | mkostemp64 (template: *const c_char, flags: c_int) -> c_int {
        opening(Request::new(template, flags, 0), || real(template, flags))
    }

    fn mkstemps | mkstemps64 (template: *const c_char, suffix: c_int) -> c_int {
        opening(Request::new(template, 0, 0), || real(template, suffix))
    }

    fn mkostemps | mkostemps64 (template: *const c_char, suffix: c_int, flags: c_int) -> c_int {
        opening(Request::new(template, flags, 0), || real(template, suffix, flags))
    }
}

/// The route of glibc 2.43's `openat2`. Others have a function of that name that calls `syscall` or
/// `openat`, and is counted there.
pub static NEWEST: Table = typed_routes! {
    |call, real|

    fn openat2(folder: c_int, path: *const c_char, how: usize, size: usize) -> c_int {
        opening(described(folder, path, how), || real(folder, path, how, size))
    }
}
.only_in(|object| {
    ![c"syscall", c"openat", c"openat64"].iter().any(|&it| object.imports(Name::new(it)))
});
