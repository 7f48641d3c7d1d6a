//! Opens.

use core::convert::identity;
use core::ffi::{c_char, c_int};

use interpose::hook;
use libc::{O_CREAT, O_TRUNC, O_WRONLY, mode_t};
use recorder::calls::open::{self as record, Request};

/// Counts an open that returns a descriptor.
///
/// # Safety
/// `real` must be given the request's path.
#[inline]
pub unsafe fn opening(request: Request, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { record::open(request, identity, real) }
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
