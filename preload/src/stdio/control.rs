//! Opening, closing, flushing, seeking and locking streams.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use interpose::hook;
use libc::{FILE, off_t};
use logfile::{Counter, Layer, Operation};
use recorder::calls::Call;
use recorder::calls::open::{Request, forget, open, set_appends};
use recorder::calls::stream::{self, Access, File, settle};
use sys::keeping_errno;

use super::{descriptor, each_stream};

/// Whether a mode string asks for appending. libc reads it before any system call, too.
unsafe fn appends(mode: *const c_char) -> bool {
    // SAFETY: the real call takes a C string.
    unsafe { *mode == b'a' as c_char }
}

/// Counts a call that opens a stream. With no path, the kernel is asked for the name.
unsafe fn opening(
    path: *const c_char,
    mode: *const c_char,
    real: impl FnOnce() -> *mut FILE,
) -> *mut FILE {
    super::recognise_libc();
    // SAFETY: `real` is given the path and the mode, and returns null or an open stream.
    unsafe {
        let flags = if appends(mode) { libc::O_APPEND } else { 0 };
        open(
            Request { layer: Layer::STDIO, ..Request::new(path, flags, 0) },
            |stream| descriptor(stream),
            real,
        )
    }
}

/// Another libc's streams are not counted, but the number of a closed one's descriptor is reused.
unsafe fn forget_foreign(stream: *mut FILE) {
    if !stream::is_glibc() && !stream.is_null() {
        // SAFETY: the real call takes an open stream. One with no descriptor gives -1.
        keeping_errno(|| forget(unsafe { descriptor(stream) }));
    }
}

/// For a call in which libc may empty or replace buffers: of this stream, or with none, of all.
unsafe fn rearranging<R>(stream: *mut FILE, real: impl FnOnce() -> R) -> R {
    // SAFETY: the real call takes an open stream.
    let settle = || if stream.is_null() { each_stream(settle) } else { unsafe { settle(stream) } };
    settle();
    let result = real();
    settle();
    result
}

unsafe fn flushing(stream: *mut FILE, access: Access, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the real call takes null or an open stream.
    unsafe {
        if stream.is_null() {
            rearranging(stream, real)
        } else {
            stream::flush(stream, access, real)
        }
    }
}

hook! {
    fn fopen | fopen64 (path: *const c_char, mode: *const c_char) -> *mut FILE {
        opening(path, mode, || real(path, mode))
    }

    fn tmpfile | tmpfile64 () -> *mut FILE {
        opening(ptr::null(), c"w".as_ptr(), || real())
    }

    fn freopen | freopen64 (path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE {
        stream::settle_finally(stream);
        File::of(stream).inspect(|&(_, fd)| forget(fd));
        forget_foreign(stream);
        opening(path, mode, || real(path, mode, stream))
    }

    fn fdopen(fd: c_int, mode: *const c_char) -> *mut FILE {
        let call = Call::begin(fd, Layer::STDIO, Operation::OPEN);
        let stream = real(fd, mode);
        if stream.is_null() {
            call.inspect(|call| call.returned(true, &[]));
        } else {
            call.inspect(|call| call.reopened(Counter::Fdopens));
            appends(mode).then(|| set_appends(fd, true));
        }
        stream
    }

    fn fileno | fileno_unlocked (stream: *mut FILE) -> c_int {
        let fd = real(stream);
        Call::on(fd, Layer::POSIX).inspect(|call| call.started().reopened(Counter::Filenos));
        fd
    }

    fn fclose | pclose | endmntent (stream: *mut FILE) -> c_int {
        forget_foreign(stream);
        stream::close(stream, aio::uring::closing, || real(stream))
    }

    fn fflush(stream: *mut FILE) -> c_int {
        flushing(stream, Access::Locking, || real(stream))
    }

    fn fflush_unlocked(stream: *mut FILE) -> c_int {
        flushing(stream, Access::Exclusive, || real(stream))
    }

    fn fcloseall() -> c_int {
        rearranging(ptr::null_mut(), || real())
    }

    fn setvbuf | setbuf | setbuffer | setlinebuf | __fpurge (stream: *mut FILE, a: usize, b: usize, c: usize) -> c_int {
        rearranging(stream, || real(stream, a, b, c))
    }

    fn fseek | fseeko | fseeko64 (stream: *mut FILE, offset: off_t, whence: c_int) -> c_int {
        stream::seek(stream, (whence == libc::SEEK_SET).then_some(offset as u64), || real(stream, offset, whence))
    }

    fn fsetpos | fsetpos64 (stream: *mut FILE, position: *const c_void) -> c_int {
        stream::seek(stream, None, || real(stream, position))
    }

    fn rewind(stream: *mut FILE) {
        stream::seek(stream, Some(0), || {
            real(stream);
            0
        });
    }

    fn flockfile(stream: *mut FILE) {
        real(stream);
        stream::locked(stream)
    }

    fn ftrylockfile(stream: *mut FILE) -> c_int {
        let result = real(stream);
        (result == 0).then(|| stream::locked(stream));
        result
    }

    fn funlockfile(stream: *mut FILE) {
        stream::unlocking(stream);
        real(stream)
    }
}
