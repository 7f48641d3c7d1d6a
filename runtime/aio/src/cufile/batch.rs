//! cuFile's batches. A request is noted before it is submitted, since another thread may collect it
//! at once, and whoever takes the note out counts it. Its time runs until the job collects it.

use logfile::Counter;
use recorder::calls;
use sys::clock::Ticks;
use sys::registry::{Entry, Registry};

use super::{Carrier, End, Handle, Request, Transfer};

#[derive(Clone, Copy)]
struct Note {
    request: Request,
    cookie: usize,
    /// The start of the call that submitted it.
    call: Ticks,
    canceled: bool,
}

/// The requests in flight, by batch.
static NOTES: Registry<Note> = Registry::new();

/// Notes a request that the call which began at `call` is about to submit.
pub fn submitting(batch: u64, call: Ticks, cookie: usize, on: Handle, what: Transfer, size: u64) {
    let request = on.request(what, size, Carrier::Batch);
    if !NOTES.insert(batch, Note { request, cookie, call, canceled: false }) {
        request.finish(End::Unseen);
    }
}

/// Counts the requests of a call that failed.
pub fn refused(batch: u64, call: Ticks) {
    let own = NOTES.entries(batch).filter(|note| note.value.call == call);
    own.filter_map(Entry::take).for_each(|note| note.request.finish(End::Failed));
}

/// Counts the request that an event is of. Cookies need not differ, so of those that have this one
/// it is the smallest that is large enough.
pub fn collected(batch: u64, cookie: usize, end: End) {
    let least = if let End::Moved(bytes) = end { bytes } else { 0 };
    let fit = |note: &Entry<Note>| {
        let Request { size, submitted, .. } = note.value.request;
        (size < least, size, submitted)
    };
    let best = || NOTES.entries(batch).filter(|note| note.value.cookie == cookie).min_by_key(fit);
    if let Some(note) = core::iter::from_fn(best).find_map(Entry::take) {
        note.request.finish(end);
    }
}

/// Notes that a batch was canceled. Events may still tell that some of it had completed.
pub fn canceled(batch: u64) {
    while let Some(entry) = NOTES.entries(batch).find(|note| !note.value.canceled) {
        if entry.take().is_some_and(|note| !NOTES.insert(batch, Note { canceled: true, ..note })) {
            calls::count(Counter::LostCalls, 1);
        }
    }
}

/// Counts what the job has not collected of a batch that it is done with.
pub fn give_up(batch: u64) {
    NOTES.entries(batch).for_each(abandon);
}

pub(super) fn give_up_all() {
    NOTES.all().for_each(abandon);
}

fn abandon(entry: Entry<Note>) {
    if let Some(Note { request, canceled, .. }) = entry.take() {
        request.finish(if canceled { End::Canceled } else { End::Unseen });
    }
}
