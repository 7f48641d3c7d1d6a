//! 3FS's USRBIO requests, from their preparation until the job collects them.
//!
//! A request is known by its ring and its slot there, and the slot only once it has been prepared.
//! By then another thread may have collected it, so a result that finds no note waits for one.

use core::ffi::c_int;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::fence;

use logfile::{Counter, Layer};
use recorder::calls;
use recorder::calls::handle::File;
use sys::clock::Ticks;
use sys::registry::{Entry, Registry};

use super::deferred::{Carrier, End, Request, Transfer, forget_cursors};

/// The registered files by descriptor, and by 3FS's copy of it, each with the first of the two.
static FILES: Registry<(File, c_int)> = Registry::new();
/// The requests in flight, with their rings. That of a file which is not counted only takes its
/// result.
static NOTES: Registry<(usize, Option<Request>)> = Registry::new();
/// Results that came before their notes, with their rings.
static EARLY: Registry<(usize, End)> = Registry::new();

fn key(ring: usize, slot: c_int) -> u64 {
    (ring as u64).rotate_left(20) ^ slot as u64
}

/// No handle of cuFile's has this bit.
fn cursor_id(fd: c_int) -> u64 {
    fd as u64 | 1 << 63
}

/// Notes that `fd` and `copy` stand for its file, even after `fd` is closed, and returns that file.
pub fn register(fd: c_int, copy: c_int) -> Option<File> {
    let file = File::of_descriptor(Layer::USRBIO, fd);
    for one in [fd, copy] {
        FILES.remove(one as u64);
        file.inspect(|&file| _ = FILES.insert(one as u64, (file, fd)));
    }
    file
}

/// Returns the file that the job is done with. It stays known until its number is registered again,
/// since 3FS ignores this for a descriptor that has been closed.
pub fn deregister(fd: c_int) -> Option<File> {
    let (file, first) = FILES.get(fd as u64)?;
    forget_cursors(cursor_id(first));
    Some(file)
}

/// The file that a request may name by `fd`, or by its negative.
pub fn file(fd: c_int) -> Option<File> {
    FILES.get(fd.unsigned_abs().into()).map(|(file, _)| file)
}

/// Notes a request whose preparation began at `start`.
pub fn prepared(ring: usize, slot: c_int, fd: c_int, what: Transfer, size: u64, start: Ticks) {
    let request = FILES.get(fd.unsigned_abs().into()).map(|(file, fd)| {
        let mut request =
            Request::new(file, what.advance(cursor_id(fd), size), size, Carrier::Ring);
        request.submitted = start;
        request
    });
    if NOTES.insert(key(ring, slot), (ring, request)) {
        pair(key(ring, slot));
    } else {
        finish(request, End::Unseen);
    }
}

fn finish(request: Option<Request>, end: End) {
    request.into_iter().for_each(|request| request.finish(end));
}

/// Counts the request that a result is of.
pub fn collected(ring: usize, slot: c_int, end: End) {
    let key = key(ring, slot);
    match take_oldest(key) {
        Some(request) => finish(request, end),
        // It may also be of a request that no hook saw, and must then not pile up.
        None => {
            EARLY.remove(key);
            if !EARLY.insert(key, (ring, end)) {
                calls::count(Counter::LostCalls, 1);
            }
            pair(key);
        }
    }
}

/// A slot is free again before its result has reached the hook, so it may have two notes.
fn take_oldest(key: u64) -> Option<Option<Request>> {
    let oldest =
        || NOTES.entries(key).min_by_key(|note| note.value.1.map(|request| request.submitted));
    core::iter::from_fn(oldest).find_map(Entry::take).map(|(_, request)| request)
}

fn pair(key: u64) {
    // Both sides add their own and then look for the other's, so at least one sees both.
    fence(SeqCst);
    if NOTES.get(key).is_some()
        && let Some((_, end)) = EARLY.remove(key)
    {
        finish(take_oldest(key).flatten(), end);
    }
}

/// Counts what the job has not collected of the rings that `is_over` picks, as it was requested.
pub fn give_up(is_over: impl Fn(usize) -> bool) {
    let notes = NOTES.all().filter(|note| is_over(note.value.0)).filter_map(Entry::take);
    notes.for_each(|(_, request)| finish(request, End::Unseen));
    EARLY.all().filter(|result| is_over(result.value.0)).for_each(|result| _ = result.take());
}
