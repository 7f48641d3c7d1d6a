//! The `stat` family. glibc before 2.33 has only the spellings that take a version first.

use core::ffi::{c_char, c_int, c_uint};

use interpose::hook;
use logfile::Counter;
use recorder::calls::Outcome;
use recorder::calls::meta::{self, on_descriptor};
use recorder::calls::path::{Facts, Path};

type Stat = *mut libc::stat;

/// Counts a call that fills in a `struct stat`.
///
/// # Safety
/// `real` must be given the path and the buffer.
#[inline]
pub unsafe fn stating<R: Outcome>(
    path: impl Into<Path>,
    buffer: Stat,
    real: impl FnOnce() -> R,
) -> R {
    // SAFETY: the buffer is read once the kernel has filled it in; the rest is the caller's
    // promise.
    unsafe {
        let facts = || {
            Some(buffer.read_unaligned())
                .map(|s| Facts::new(s.st_mode, s.st_blksize as u64, s.st_dev))
        };
        meta::stat(path, facts, real)
    }
}

/// Counts a `statx`.
///
/// # Safety
/// As for [`stating`].
pub unsafe fn stating_extended<R: Outcome>(
    path: impl Into<Path>,
    buffer: *mut libc::statx,
    real: impl FnOnce() -> R,
) -> R {
    // SAFETY: as in `stating`.
    unsafe {
        let filled =
            || Some(buffer.read_unaligned()).filter(|s| s.stx_mask & libc::STATX_TYPE != 0);
        meta::stat(
            path,
            || {
                filled().map(|s| {
                    let device = libc::makedev(s.stx_dev_major, s.stx_dev_minor);
                    Facts::new(s.stx_mode.into(), s.stx_blksize.into(), device)
                })
            },
            real,
        )
    }
}

hook! {
    fn stat | stat64 | lstat | lstat64 (path: *const c_char, buffer: Stat) -> c_int {
        stating(path, buffer, || real(path, buffer))
    }

    fn __xstat | __xstat64 | __lxstat | __lxstat64 (version: c_int, path: *const c_char, buffer: Stat) -> c_int {
        stating(path, buffer, || real(version, path, buffer))
    }

    fn fstat | fstat64 (fd: c_int, buffer: Stat) -> c_int {
        on_descriptor(fd, &[(Counter::Stats, 1)], || real(fd, buffer))
    }

    fn __fxstat | __fxstat64 (version: c_int, fd: c_int, buffer: Stat) -> c_int {
        on_descriptor(fd, &[(Counter::Stats, 1)], || real(version, fd, buffer))
    }

    fn fstatat | fstatat64 (folder: c_int, path: *const c_char, buffer: Stat, flags: c_int) -> c_int {
        stating((folder, path), buffer, || real(folder, path, buffer, flags))
    }

    fn __fxstatat | __fxstatat64 (version: c_int, folder: c_int, path: *const c_char, buffer: Stat, flags: c_int) -> c_int {
        stating((folder, path), buffer, || real(version, folder, path, buffer, flags))
    }

    fn statx(folder: c_int, path: *const c_char, flags: c_int, mask: c_uint, buffer: *mut libc::statx) -> c_int {
        stating_extended((folder, path), buffer, || real(folder, path, flags, mask, buffer))
    }
}
