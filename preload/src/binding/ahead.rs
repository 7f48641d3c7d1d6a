//! A file system in a preload that comes before this library. The calls on its files never reach
//! the exported hooks, and all others do. So its callers are redirected, and a call is counted here
//! only if it is on a file whose open the hooks did not see.

use core::ffi::{CStr, c_char, c_int, c_long};

use interpose::{Intercepted, LinkMap, Name, Object, Table, routes};
use libc::*;
use logfile::Layer;
use recorder::calls::ahead::{copied_ahead, is_served_ahead, open_ahead};
use recorder::calls::open::Request;

use super::direct::{int, long};
use crate::arch::numbers::SYS_dup2;
use crate::stdio::descriptor;

/// The routes of its functions.
pub static ROUTES: Table = FUNCTIONS.only_in(|object| preloads().any(|map| map.is_of(object)));

const FUNCTIONS: Table = routes! {
    "open" "open64" => |call| opening(call, AT_FDCWD, call.words[0], call.words[1], call.words[2]),
    "__open_2" "__open64_2" => |call| opening(call, AT_FDCWD, call.words[0], call.words[1], 0),
    "openat" "openat64" => |call| {
        let [folder, path, flags, mode, ..] = *call.words;
        opening(call, folder as c_int, path, flags, mode)
    },
    "creat" "creat64" => |call| {
        let flags = (O_CREAT | O_WRONLY | O_TRUNC) as usize;
        opening(call, AT_FDCWD, call.words[0], flags, call.words[1])
    },
    "fopen" "fopen64" => |call| {
        let request = Request::new(call.words[0] as *const c_char, 0, 0);
        let request = Request { layer: Layer::STDIO, ..request };
        open_ahead(request, |stream| descriptor(stream), || call.real_in_registers() as *mut FILE) as usize
    },
    "read" "__read_chk" => |call| if_served(call, SYS_read, long),
    "write" => |call| if_served(call, SYS_write, long),
    "pread" "pread64" "__pread_chk" "__pread64_chk" => |call| if_served(call, SYS_pread64, long),
    "pwrite" "pwrite64" => |call| if_served(call, SYS_pwrite64, long),
    "readv" => |call| if_served(call, SYS_readv, long),
    "writev" => |call| if_served(call, SYS_writev, long),
    "preadv" "preadv64" => |call| if_served(call, SYS_preadv, long),
    "pwritev" "pwritev64" => |call| if_served(call, SYS_pwritev, long),
    "lseek" "lseek64" => |call| if_served(call, SYS_lseek, long),
    "fsync" => |call| if_served(call, SYS_fsync, int),
    "fdatasync" => |call| if_served(call, SYS_fdatasync, int),
    "ftruncate" "ftruncate64" => |call| if_served(call, SYS_ftruncate, int),
    "fstat" "fstat64" => |call| if_served(call, SYS_fstat, int),
    "close" => |call| if_served(call, SYS_close, int),
    "dup" "dup2" "dup3" => |call| {
        let copy = if_served(call, SYS_dup2, int);
        copied_ahead(call.words[0] as c_int, copy as c_int);
        copy
    },
};

/// Whether there is such a preload.
pub fn is_present() -> bool {
    preloads().next().is_some()
}

/// The libraries before this one that stand in for opening files. A sanitizer passes every call on.
fn preloads() -> impl Iterator<Item = &'static LinkMap> {
    const OPENS: [&CStr; 4] = [c"open", c"open64", c"openat", c"fopen"];
    let is_one = |object: Object| {
        OPENS.iter().any(|name| object.defines(Name::new(name)))
            && !object.defines(const { Name::new(c"__sanitizer_set_report_path") })
    };
    let before_us = interpose::lasting()
        .skip(1)
        .take_while(|map| !map.has_code_at(is_present as *const () as usize));
    before_us.filter(move |map| is_one(map.object()))
}

/// # Safety
/// These must be the arguments of the call, which opens a file.
unsafe fn opening(
    call: &Intercepted<'_>,
    folder: c_int,
    path: usize,
    flags: usize,
    mode: usize,
) -> usize {
    let request = Request::new((folder, path as *const c_char), flags as c_int, mode as u32);
    // SAFETY: the caller's promise.
    unsafe { open_ahead(request, |fd| fd, || call.real_in_registers() as c_int) as usize }
}

/// # Safety
/// The function's arguments must start with those of the system call, and those with a descriptor.
unsafe fn if_served(
    call: &Intercepted<'_>,
    number: c_long,
    counting: unsafe fn(&Intercepted<'_>, c_long) -> usize,
) -> usize {
    if is_served_ahead(call.words[0] as c_int) {
        // SAFETY: the caller's promise.
        unsafe { counting(call, number) }
    } else {
        // SAFETY: no system call has more arguments.
        unsafe { call.real_in_registers() }
    }
}
