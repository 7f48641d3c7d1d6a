//! Descriptors for writing the log, in a process that has used up its own.

use core::ffi::c_int;

use sys::kernel::fs::{self, FileType, Mode, OFlags};
use sys::kernel::process::{Resource, Rlimit, getrlimit, setrlimit};
use sys::{attributes, gate};

/// The most descriptors that ending holds at once.
const NEEDED: usize = 12;

/// Room for the library's descriptors. It holds the limit to go back to.
pub struct Headroom(Option<Rlimit>);

impl Headroom {
    /// Raises the soft limit if that is needed. Where the hard one is in the way too, a process
    /// that `is_exiting` gives up some of its descriptors early.
    pub fn make(is_exiting: bool) -> Headroom {
        let limit = getrlimit(Resource::Nofile);
        let Some(soft) = limit.current.filter(|&soft| missing(soft) > 0) else {
            return Headroom(None);
        };
        let raised = (soft + NEEDED as u64).min(limit.maximum.unwrap_or(u64::MAX));
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
        if is_exiting {
            close_some(missing(raised), raised.min(c_int::MAX as u64) as c_int);
        }
        Headroom(Some(limit))
    }
}

impl Drop for Headroom {
    fn drop(&mut self) {
        if let Some(limit) = self.0 {
            let _ = setrlimit(Resource::Nofile, limit);
        }
    }
}

/// How many too few can be opened below `limit`.
fn missing(limit: u64) -> usize {
    let probe = || fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    // One call tells that the highest numbers are free, as they nearly always are.
    let top = limit.min(c_int::MAX as u64) as c_int;
    let mut highest: [_; NEEDED] = core::array::from_fn(|below| libc::pollfd {
        fd: top - 1 - below as c_int,
        events: 0,
        revents: 0,
    });
    let mut no_time = [0u64; 2];
    let arguments = [highest.as_mut_ptr() as usize, NEEDED, no_time.as_mut_ptr() as usize];
    // SAFETY: the call fills in the array, and does not wait.
    unsafe { gate::syscall(libc::SYS_ppoll, arguments) };
    if highest.iter().all(|entry| entry.revents == libc::POLLNVAL) {
        return 0;
    }
    [(); NEEDED].map(|()| probe()).iter().filter(|spare| spare.is_none()).count()
}

/// Closes descriptors that no stream needs, in a table that no other thread shares. Devices and
/// folders go first: closing a file drops its locks, and closing a pipe tells its reader.
fn close_some(count: usize, limit: c_int) {
    // SAFETY: the call takes no pointer, and this thread is about to end the process.
    let unshare = || unsafe { gate::syscall(libc::SYS_unshare, [libc::CLONE_FILES as usize]) };
    if count == 0 || unshare() != 0 {
        return;
    }
    let is_inert = |fd| {
        let kind = FileType::from_raw_mode(attributes::of(fd).ok()?.mode);
        Some(kind.is_dir() || kind.is_char_device())
    };
    let of_sort = |inert| {
        let unneeded = (3..limit).rev().filter(|&fd| !super::has_stream(fd));
        unneeded.filter(move |&fd| is_inert(fd) == Some(inert))
    };
    for fd in of_sort(true).chain(of_sort(false)).take(count) {
        // SAFETY: no stream will be flushed to it, and nothing else of the job runs on this thread.
        unsafe { gate::syscall(libc::SYS_close, [fd as usize]) };
    }
}
