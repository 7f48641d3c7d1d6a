//! The C library's functions, for callers that the exported hooks cannot serve: those in a namespace
//! of `dlmopen`, which has a C library of its own, and those that go past another preload by a
//! handle or by `RTLD_DEEPBIND`.
//!
//! A function that is one system call counts as that call does. Streams and folders are not counted,
//! so opening one is admitted as a gap.

use core::ffi::{c_int, c_long};

use interpose::{Intercepted, Table, routes};
use libc::*;
use sys::set_errno;

use crate::arch::numbers::{
    SYS_access, SYS_creat, SYS_dup2, SYS_lstat, SYS_mkdir, SYS_open, SYS_pipe, SYS_rename,
    SYS_renameat, SYS_rmdir, SYS_stat, SYS_unlink,
};
use crate::syscall::meaning;

/// Their routes.
pub static ROUTES: Table = routes! {
    "open" "open64" "__open_2" "__open64_2" => |call| int(call, SYS_open),
    "openat" "openat64" "__openat_2" "__openat64_2" => |call| int(call, SYS_openat),
    "creat" "creat64" => |call| int(call, SYS_creat),
    "close" => |call| int(call, SYS_close),
    "close_range" => |call| int(call, SYS_close_range),
    "dup" => |call| int(call, SYS_dup),
    "dup2" "dup3" => |call| int(call, SYS_dup2),
    "fcntl" "fcntl64" => |call| int(call, SYS_fcntl),
    "pipe" "pipe2" => |call| int(call, SYS_pipe),
    "socket" "accept" "accept4" "memfd_create" => |call| int(call, SYS_socket),
    "read" "__read_chk" => |call| long(call, SYS_read),
    "write" => |call| long(call, SYS_write),
    "pread" "pread64" "__pread_chk" "__pread64_chk" => |call| long(call, SYS_pread64),
    "pwrite" "pwrite64" => |call| long(call, SYS_pwrite64),
    "readv" => |call| long(call, SYS_readv),
    "writev" => |call| long(call, SYS_writev),
    "preadv" "preadv64" => |call| long(call, SYS_preadv),
    "pwritev" "pwritev64" => |call| long(call, SYS_pwritev),
    "copy_file_range" "splice" => |call| long(call, SYS_copy_file_range),
    "sendfile" "sendfile64" => |call| long(call, SYS_sendfile),
    "lseek" "lseek64" => |call| long(call, SYS_lseek),
    "mmap" "mmap64" => |call| long(call, SYS_mmap),
    "munmap" => |call| int(call, SYS_munmap),
    "msync" => |call| int(call, SYS_msync),
    "fsync" => |call| int(call, SYS_fsync),
    "fdatasync" => |call| int(call, SYS_fdatasync),
    "stat" "stat64" => |call| int(call, SYS_stat),
    "lstat" "lstat64" => |call| int(call, SYS_lstat),
    "fstat" "fstat64" => |call| int(call, SYS_fstat),
    "fstatat" "fstatat64" => |call| int(call, SYS_newfstatat),
    "statx" => |call| int(call, SYS_statx),
    "access" => |call| int(call, SYS_access),
    "rename" => |call| int(call, SYS_rename),
    "renameat" "renameat2" => |call| int(call, SYS_renameat),
    "unlink" "remove" => |call| int(call, SYS_unlink),
    "rmdir" => |call| int(call, SYS_rmdir),
    "unlinkat" => |call| int(call, SYS_unlinkat),
    "mkdir" => |call| int(call, SYS_mkdir),
    "mkdirat" => |call| int(call, SYS_mkdirat),
    "truncate" "truncate64" => |call| int(call, SYS_truncate),
    "ftruncate" "ftruncate64" "fallocate" "fallocate64" => |call| int(call, SYS_ftruncate),
    "chdir" => |call| int(call, SYS_chdir),
    "fchdir" => |call| int(call, SYS_fchdir),
    "fopen" "fopen64" "fdopen" "freopen" "freopen64" "tmpfile" "tmpfile64" "opendir" "fdopendir"
        "preadv2" "preadv64v2" "pwritev2" "pwritev64v2" => |call| {
        (super::HOST.admit_gap)();
        call.real_in_registers()
    },
};

/// As [`counting`], for a function that returns an `int`.
pub unsafe fn int(call: &Intercepted<'_>, number: c_long) -> usize {
    // SAFETY: the caller's promise.
    unsafe { counting(call, number, |result| (result as c_int).into()) }
}

/// The same, for one that returns a `long`.
pub unsafe fn long(call: &Intercepted<'_>, number: c_long) -> usize {
    // SAFETY: the caller's promise.
    unsafe { counting(call, number, |result| result as c_long) }
}

/// # Safety
/// The function's arguments must start with those of the system call.
unsafe fn counting(call: &Intercepted<'_>, number: c_long, widen: fn(usize) -> c_long) -> usize {
    // SAFETY: these handlers ask for nothing else.
    let foreign = unsafe { call.foreign_errno() };
    let own = sys::errno();
    let real = || {
        // SAFETY: no system call has more arguments.
        let result = widen(unsafe { call.real_in_registers() });
        // SAFETY: it is this thread's `errno` in the function's C library. The hooks read this one's.
        foreign.inspect(|&errno| set_errno(unsafe { *errno }));
        result
    };
    let words = core::array::from_fn(|at| call.words[at]);
    // SAFETY: the caller's promise.
    let result = unsafe { meaning(number, words, &real as &dyn Fn() -> c_long) };
    foreign.inspect(|_| set_errno(own));
    result as usize
}
