//! Listing folders, and changing the working folder.

use core::ffi::{c_char, c_int, c_void};

use interpose::{Table, hook, typed_routes};
use libc::{DIR, dirfd, size_t, ssize_t};
use logfile::Counter::Listings;
use logfile::{Layer, Operation};
use recorder::calls::Call;
use recorder::calls::meta::{on_descriptor, on_path};
use recorder::calls::open::{Request, open};
use recorder::calls::path::{change_folder, stop_caching_working_folder};

const FTW_CHDIR: c_int = 4;
const FTS_NOCHDIR: c_int = 4;

/// Counts a call that reads entries. Null is the end of the folder, not a failure.
unsafe fn listing<R: Copy>(folder: *mut DIR, real: impl FnOnce() -> R) -> R {
    // SAFETY: the real call would use the stream too.
    let call = Call::begin(unsafe { dirfd(folder) }, Layer::POSIX, Operation::METADATA);
    let result = real();
    call.inspect(|call| call.returned(false, &[(Listings, 1)]));
    result
}

hook! {
    fn opendir(path: *const c_char) -> *mut DIR {
        open(Request::new(path, libc::O_DIRECTORY, 0), |folder| dirfd(folder), || real(path))
    }

    fn closedir(folder: *mut DIR) -> c_int {
        super::descriptor::closing(if folder.is_null() { -1 } else { dirfd(folder) }, || real(folder))
    }

    fn readdir | readdir64 (folder: *mut DIR) -> *mut c_void {
        listing(folder, || real(folder))
    }

    fn readdir_r | readdir64_r (folder: *mut DIR, entry: *mut c_void, result: *mut c_void) -> c_int {
        listing(folder, || real(folder, entry, result))
    }

    fn getdents64(fd: c_int, buffer: *mut c_void, len: size_t) -> ssize_t {
        on_descriptor(fd, &[(Listings, 1)], || real(fd, buffer, len))
    }

    fn getdirentries | getdirentries64 | posix_getdents (fd: c_int, buffer: *mut c_void, len: size_t, base: usize) -> ssize_t {
        on_descriptor(fd, &[(Listings, 1)], || real(fd, buffer, len, base))
    }

    fn scandir | scandir64 (path: *const c_char, list: usize, filter: usize, compare: usize) -> c_int {
        on_path(path, Listings, || real(path, list, filter, compare))
    }

    fn scandirat | scandirat64 (folder: c_int, path: *const c_char, list: usize, filter: usize, compare: usize) -> c_int {
        on_path((folder, path), Listings, || real(folder, path, list, filter, compare))
    }

    fn chdir(path: *const c_char) -> c_int {
        change_folder(path.into(), || real(path))
    }

    fn fchdir(fd: c_int) -> c_int {
        change_folder((fd, c".".as_ptr()).into(), || real(fd))
    }

    fn fts_open | fts64_open (paths: usize, options: c_int, compare: usize) -> *mut c_void {
        if options & FTS_NOCHDIR == 0 {
            stop_caching_working_folder();
        }
        real(paths, options, compare)
    }
}

/// The routes of the walks whose oldest version takes flags otherwise.
pub static WALKS: Table = typed_routes! {
    |call, real|

    fn nftw | nftw64 (path: *const c_char, visit: usize, descriptors: c_int, flags: c_int) -> c_int {
        if flags & FTW_CHDIR != 0 {
            stop_caching_working_folder();
        }
        real(path, visit, descriptors, flags)
    }
};
