//! Going through glibc's list of all open streams, before a fork or the end of the image.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use interpose::real;
use libc::FILE;
use logfile::Gap;
use recorder::calls::stream::{self, File};
use recorder::process;
use sys::peek;

/// A list that seems longer than this has been changed into a circle under its reader.
const MOST_STREAMS: usize = 1 << 20;

real! {
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut FILE;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
    fn __overflow(stream: *mut FILE, byte: c_int) -> c_int;
}

interpose::weak! {
    /// Only glibc 2.32 and later has it.
    fn single_threaded = __libc_single_threaded: &'static AtomicBool;
}

fn is_single_threaded() -> bool {
    single_threaded().is_some_and(|flag| flag.load(Relaxed))
}

/// The streams, newest first, as far as each `is_there`.
///
/// # Safety
/// A stream that `is_there` must stay so until the next is asked for.
unsafe fn streams(is_there: fn(*mut FILE) -> bool) -> impl Iterator<Item = *mut FILE> {
    // SAFETY: the caller's promise.
    unsafe { streams_after(None, is_there) }
}

/// The same, from the one after `at` on. A link is read only when it is needed, since a visit to
/// one stream may close the next.
unsafe fn streams_after(
    mut at: Option<*mut FILE>,
    is_there: fn(*mut FILE) -> bool,
) -> impl Iterator<Item = *mut FILE> {
    core::iter::from_fn(move || {
        // SAFETY: the caller's promise.
        let next = unsafe { at.map_or_else(|| _IO_iter_begin(), |it| File::next(it)) };
        (!next.is_null() && is_there(next)).then(|| *at.insert(next))
    })
}

/// Calls `visit` with each open stream.
pub fn each_stream(visit: unsafe fn(*mut FILE)) {
    if !stream::is_glibc() {
        return;
    }
    // SAFETY: no stream on the list is closed while the list is locked.
    unsafe {
        _IO_list_lock();
        streams(|_| true).for_each(|stream| visit(stream));
        _IO_list_unlock();
    }
}

/// For the child of a `fork`, across which glibc keeps the list of streams whole.
pub fn inherit_streams() {
    if stream::is_glibc() {
        // SAFETY: the child has one thread.
        unsafe { streams(|_| true).for_each(|stream| stream::inherited(stream)) };
    }
}

fn has_streams_to_settle() -> bool {
    stream::is_glibc() && process::running().is_some() && !process::is_guest()
}

/// Counts what was read and written inline, before a fork, which a signal handler may make too. So
/// it takes no lock, and among threads sees only to the standard streams, which are never freed.
pub fn settle_streams() {
    if !has_streams_to_settle() {
        return;
    }
    // SAFETY: with one thread, nobody closes a stream meanwhile; the others are libc's statics.
    unsafe {
        if is_single_threaded() {
            streams(|_| true).for_each(|stream| stream::settle(stream));
        } else {
            [c"_IO_2_1_stdin_", c"_IO_2_1_stdout_"]
                .into_iter()
                .filter_map(interpose::find_next)
                .for_each(|standard| stream::settle(standard.as_ptr().cast()));
        }
    }
}

/// The same before `exec` or `_exit`, for all streams. The list's lock may be held for good by a
/// thread that waits for a stream, so this takes none.
pub fn settle_before_end() {
    if is_single_threaded() {
        return settle_streams();
    }
    let is_mapped = |stream: *mut FILE| {
        let ends = [stream.addr(), stream.addr().saturating_add(size_of::<File>() - 1)];
        stream.cast::<File>().is_aligned() && ends.into_iter().all(peek::is_readable)
    };
    if has_streams_to_settle() {
        // SAFETY: a stream is only read, as atomics, and no pointer but the link is followed. One
        // that another thread closes just then is memory that `malloc` has and the kernel vouched
        // for.
        unsafe { streams(is_mapped).take(MOST_STREAMS).for_each(|it| stream::settle_at_exit(it)) };
    }
}

/// The same in `exit`. libc flushes the streams after all exit handlers, and so after the log is
/// written. A stream of `fopencookie` makes calls then that must be counted, so it is flushed now,
/// along with those that libc would flush before it.
pub fn settle_at_exit() {
    if !stream::is_glibc() || !process::is_recording() {
        return;
    }
    // SAFETY: no other thread closes a stream while the list is locked, and a cookie's function may
    // close any stream but its own. `exit` itself flushes each by this call.
    unsafe {
        let is_pending = |stream| File::presumed(stream).is_some_and(|it| it.unflushed() > 0);
        let is_pending_cookie = |stream| is_pending(stream) && File::of(stream).is_none();
        let cookie_after = |at| streams_after(at, |_| true).find(|&it| is_pending_cookie(it));
        _IO_list_lock();
        // A cookie's function may close a later cookie or write to it, so each is looked for anew.
        let mut cookie = cookie_after(None);
        for stream in streams(|_| true) {
            let Some(next) = cookie else { break };
            if is_pending(stream) && ftrylockfile(stream) == 0 {
                stream::settle_at_exit(stream);
                if !File::presumed(stream).is_some_and(File::is_wide) {
                    __overflow(stream, libc::EOF);
                }
                funlockfile(stream);
            } else if is_pending_cookie(stream) {
                process::admit_gap(Gap::AbandonedCall);
            }
            if stream == next {
                cookie = cookie_after(Some(stream));
            }
        }
        streams(|_| true).for_each(|stream| stream::settle_at_exit(stream));
        _IO_list_unlock();
    }
}
