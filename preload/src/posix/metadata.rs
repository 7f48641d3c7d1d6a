//! Other calls that move no data. Where several share a hook, it passes on as many words as the
//! longest takes, and looks only at the path or the descriptor.

use core::ffi::{c_char, c_int, c_uint};

use interpose::hook;
use libc::{off_t, ssize_t};
use logfile::Counter::{
    Accesses, Advice, Fdatasyncs, Fsyncs, Mkdirs, OtherMetadata, Truncates, Unlinks,
};
use recorder::calls::meta::{self, on_descriptor, on_path, sync};
use recorder::calls::{ErrorNumber, mapped};

type Text = *const c_char;

hook! {
    fn fsync | syncfs (fd: c_int) -> c_int {
        sync(fd, Fsyncs, || real(fd))
    }

    fn fdatasync(fd: c_int) -> c_int {
        sync(fd, Fdatasyncs, || real(fd))
    }

    fn sync_file_range(fd: c_int, at: off_t, len: off_t, flags: c_uint) -> c_int {
        sync(fd, Fdatasyncs, || real(fd, at, len, flags))
    }

    fn unlink | remove | rmdir (path: Text) -> c_int {
        on_path(path, Unlinks, || real(path))
    }

    fn unlinkat(folder: c_int, path: Text, flags: c_int) -> c_int {
        on_path((folder, path), Unlinks, || real(folder, path, flags))
    }

    fn rename(old: Text, new: Text) -> c_int {
        meta::rename(old, new, 0, || real(old, new))
    }

    fn renameat(old_folder: c_int, old: Text, new_folder: c_int, new: Text) -> c_int {
        meta::rename((old_folder, old), (new_folder, new), 0, || real(old_folder, old, new_folder, new))
    }

    fn renameat2(old_folder: c_int, old: Text, new_folder: c_int, new: Text, flags: c_uint) -> c_int {
        meta::rename((old_folder, old), (new_folder, new), flags, || real(old_folder, old, new_folder, new, flags))
    }

    fn link(old: Text, new: Text) -> c_int {
        meta::link(old.into(), new.into(), || real(old, new))
    }

    fn linkat(old_folder: c_int, old: Text, new_folder: c_int, new: Text, flags: c_int) -> c_int {
        meta::link((old_folder, old).into(), (new_folder, new).into(), || real(old_folder, old, new_folder, new, flags))
    }

    fn mkdir(path: Text, mode: c_uint) -> c_int {
        on_path(path, Mkdirs, || real(path, mode))
    }

    fn mkdirat(folder: c_int, path: Text, mode: c_uint) -> c_int {
        on_path((folder, path), Mkdirs, || real(folder, path, mode))
    }

    fn mkdtemp(template: Text) -> *mut c_char {
        on_path(template, Mkdirs, || real(template))
    }

    fn truncate | truncate64 (path: Text, len: off_t) -> c_int {
        on_path(path, Truncates, || real(path, len))
    }

    fn ftruncate | ftruncate64 | fallocate | fallocate64 (fd: c_int, a: usize, b: usize, c: usize) -> c_int {
        on_descriptor(fd, &[(Truncates, 1)], || real(fd, a, b, c))
    }

    fn posix_fallocate | posix_fallocate64 (fd: c_int, at: off_t, len: off_t) -> c_int {
        on_descriptor(fd, &[(Truncates, 1)], || ErrorNumber(real(fd, at, len))).0
    }

    fn posix_fadvise | posix_fadvise64 (fd: c_int, at: off_t, len: off_t, advice: c_int) -> c_int {
        let real = || ErrorNumber(real(fd, at, len, advice));
        mapped::advise(fd, advice, || on_descriptor(fd, &[(Advice, 1)], real)).0
    }

    fn readahead(fd: c_int, at: off_t, len: usize) -> ssize_t {
        on_descriptor(fd, &[(Advice, 1)], || real(fd, at, len))
    }

    fn access | eaccess | euidaccess (path: Text, mode: c_int) -> c_int {
        on_path(path, Accesses, || real(path, mode))
    }

    fn faccessat(folder: c_int, path: Text, mode: c_int, flags: c_int) -> c_int {
        on_path((folder, path), Accesses, || real(folder, path, mode, flags))
    }

    fn chmod | lchmod | chown | lchown | utime | utimes | lutimes | statfs | statfs64 | statvfs | statvfs64
        | setxattr | lsetxattr | removexattr | lremovexattr
        (path: Text, a: usize, b: usize, c: usize, d: usize) -> c_int
    {
        on_path(path, OtherMetadata, || real(path, a, b, c, d))
    }

    fn readlink | __readlink_chk | getxattr | lgetxattr | listxattr | llistxattr
        (path: Text, a: usize, b: usize, c: usize) -> ssize_t
    {
        on_path(path, OtherMetadata, || real(path, a, b, c))
    }

    fn fchmodat | fchownat | utimensat | futimesat (folder: c_int, path: Text, a: usize, b: usize, c: usize) -> c_int {
        on_path((folder, path), OtherMetadata, || real(folder, path, a, b, c))
    }

    fn readlinkat | __readlinkat_chk (folder: c_int, path: Text, a: usize, b: usize, c: usize) -> ssize_t {
        on_path((folder, path), OtherMetadata, || real(folder, path, a, b, c))
    }

    fn symlink(target: Text, path: Text) -> c_int {
        meta::symlink(path, || real(target, path))
    }

    fn symlinkat(target: Text, folder: c_int, path: Text) -> c_int {
        meta::symlink((folder, path), || real(target, folder, path))
    }

    fn fchmod | fchown | futimes | futimens | flock | lockf | lockf64 | fstatfs | fstatfs64 | fstatvfs | fstatvfs64
        | fsetxattr | fremovexattr
        (fd: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int
    {
        on_descriptor(fd, &[(OtherMetadata, 1)], || real(fd, a, b, c, d))
    }

    fn fgetxattr | flistxattr (fd: c_int, a: usize, b: usize, c: usize) -> ssize_t {
        on_descriptor(fd, &[(OtherMetadata, 1)], || real(fd, a, b, c))
    }
}
