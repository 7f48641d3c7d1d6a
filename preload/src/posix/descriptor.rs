//! Calls that close, copy, move or change a descriptor, and those that make one which is no file's.

use core::ffi::{c_int, c_uint, c_ulong};

use interpose::hook;
use libc::off_t;
use logfile::{Counter, Layer};
use recorder::calls::Outcome;
use recorder::calls::meta::{self, on_descriptor};
use recorder::calls::open::{self as record, duplicate, forget, forget_range, set_appends};

const FICLONE: c_uint = 0x4004_9409;
const FICLONERANGE: c_uint = 0x4020_940d;

/// Follows a call that closes `fd`, which may be a ring's.
#[inline(always)]
pub fn closing<R: Outcome>(fd: c_int, real: impl FnOnce() -> R) -> R {
    aio::uring::closing(fd);
    record::close(fd, Layer::POSIX, real)
}

/// Follows a `close_range`.
pub fn closing_range<R>(first: c_uint, last: c_uint, flags: c_uint, real: impl FnOnce() -> R) -> R {
    if flags & libc::CLOSE_RANGE_CLOEXEC == 0 {
        forget_range(first, last);
    }
    real()
}

/// Follows an `fcntl`.
pub fn controlling(
    fd: c_int,
    command: c_int,
    argument: usize,
    real: impl FnOnce() -> c_int,
) -> c_int {
    match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate(fd, real),
        libc::F_GETLK
        | libc::F_SETLK
        | libc::F_SETLKW
        | libc::F_OFD_GETLK
        | libc::F_OFD_SETLK
        | libc::F_OFD_SETLKW => on_descriptor(fd, &[(Counter::OtherMetadata, 1)], real),
        _ => {
            let result = real();
            if command == libc::F_SETFL && result == 0 {
                set_appends(fd, argument as c_int & libc::O_APPEND != 0);
            }
            result
        }
    }
}

/// A new descriptor's number may still be known as an old file's, if that was closed unseen.
pub fn fresh(fd: c_int) -> c_int {
    forget(fd);
    fd
}

/// As [`fresh`], for a call that returns zero and stores two descriptors.
///
/// # Safety
/// `result` must be that of a call which was given `pair`.
pub unsafe fn fresh_pair(result: c_int, pair: *mut c_int) -> c_int {
    if result == 0 {
        // SAFETY: the kernel has just stored them there.
        unsafe { pair.cast::<[c_int; 2]>().read_unaligned() }.into_iter().for_each(forget);
    }
    result
}

hook! {
    fn close | __close (fd: c_int) -> c_int {
        closing(fd, || real(fd))
    }

    fn posix_close(fd: c_int, flags: c_int) -> c_int {
        closing(fd, || real(fd, flags))
    }

    fn close_range(first: c_uint, last: c_uint, flags: c_uint) -> c_int {
        closing_range(first, last, flags, || real(first, last, flags))
    }

    fn closefrom(first: c_int) {
        closing_range(first.max(0) as c_uint, c_uint::MAX, 0, || real(first))
    }

    fn dup(old: c_int) -> c_int {
        duplicate(old, || real(old))
    }

    fn dup2 | __dup2 (old: c_int, new: c_int) -> c_int {
        duplicate(old, || real(old, new))
    }

    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int {
        duplicate(old, || real(old, new, flags))
    }

    fn fcntl | fcntl64 | __fcntl (fd: c_int, command: c_int, argument: usize) -> c_int {
        controlling(fd, command, argument, || real(fd, command, argument))
    }

    fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int {
        let real = || real(fd, request, argument);
        match request as c_uint {
            FICLONE => meta::clone(fd, || (argument as c_int, 0, 0), real),
            FICLONERANGE => meta::clone(fd, || {
                let range = (argument as *const libc::file_clone_range).read_unaligned();
                (range.src_fd as c_int, range.src_offset, range.src_length)
            }, real),
            _ => real(),
        }
    }

    fn lseek | lseek64 | __lseek (fd: c_int, offset: off_t, whence: c_int) -> off_t {
        meta::seek(fd, || real(fd, offset, whence))
    }

    fn pipe(pair: *mut c_int) -> c_int {
        fresh_pair(real(pair), pair)
    }

    fn pipe2(pair: *mut c_int, flags: c_int) -> c_int {
        fresh_pair(real(pair, flags), pair)
    }

    fn socketpair(domain: c_int, kind: c_int, protocol: c_int, pair: *mut c_int) -> c_int {
        fresh_pair(real(domain, kind, protocol, pair), pair)
    }

    fn openpty(master: *mut c_int, slave: *mut c_int, name: usize, modes: usize, size: usize) -> c_int {
        let result = real(master, slave, name, modes, size);
        if result == 0 {
            [*master, *slave].into_iter().for_each(forget);
        }
        result
    }

    // None takes more than four integers or pointers, and those that it does not take are ignored.
    fn socket | eventfd | signalfd | timerfd_create | inotify_init | inotify_init1
        | epoll_create | epoll_create1 | memfd_create | shm_open | posix_openpt | getpt | mq_open | __mq_open_2
        | open_by_handle_at | pidfd_open | pidfd_getfd | open_tree | fsopen | fspick | fsmount | fanotify_init
        (a: usize, b: usize, c: usize, d: usize) -> c_int
    {
        fresh(real(a, b, c, d))
    }
}
