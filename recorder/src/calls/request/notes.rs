//! The requests in flight in the kernel's queues, and which of them a completion belongs to.
//!
//! A completion carries only the tag that the job gave its request, and tags need not differ. So
//! every request is noted, counted or not, and among equal tags the result decides.

use super::Request;
use crate::sys::registry::{Entry, Registry};

/// A request in a queue.
#[derive(Clone, Copy)]
pub struct Note<X> {
    pub queue: u64,
    pub tag: u64,
    /// Its place in the order of submission. It wraps.
    pub serial: u32,
    /// Its result if it does all that it was asked; none if that cannot be foreseen.
    pub full: Option<u64>,
    /// Whether it has a completion only if it fails or falls short.
    pub silent: bool,
    pub request: Option<Request>,
    pub extra: X,
}

pub struct Notes<X>(Registry<Note<X>>);

/// Whether `a` comes before `b`, in numbers that wrap.
pub fn precedes(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) < 0
}

fn key(queue: u64, tag: u64) -> u64 {
    queue.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ tag
}

impl<X> Note<X> {
    /// How well a result fits, where less is better: in full, possibly, or not at all.
    fn misfit(&self, result: i64) -> u8 {
        match (self.full, u64::try_from(result)) {
            (Some(full), Ok(bytes)) if bytes == full && !self.silent => 0,
            (Some(full), Ok(bytes)) if bytes >= full => 2,
            _ => 1,
        }
    }

    fn is_like(&self, other: &Note<X>) -> bool {
        match (&self.request, &other.request) {
            (Some(a), Some(b)) => a.is_like(b),
            (a, b) => a.is_none() && b.is_none(),
        }
    }
}

impl<X: Copy + Send + 'static> Notes<X> {
    pub const fn new() -> Self {
        Notes(Registry::new())
    }

    /// Adds a note, and tells whether there was memory for it.
    pub fn add(&self, note: Note<X>) -> bool {
        self.0.insert(key(note.queue, note.tag), note)
    }

    /// A queue's notes, in no order.
    pub fn of(&self, queue: u64) -> impl Iterator<Item = Entry<Note<X>>> + '_ {
        self.0.all().filter(move |entry| entry.value.queue == queue)
    }

    fn tagged(&self, queue: u64, tag: u64) -> impl Iterator<Item = Entry<Note<X>>> + '_ {
        self.0.entries(key(queue, tag)).filter(move |entry| entry.value.queue == queue)
    }

    /// One particular note.
    pub fn get(&self, queue: u64, tag: u64, serial: u32) -> Option<Entry<Note<X>>> {
        self.tagged(queue, tag).find(|entry| entry.value.serial == serial)
    }

    /// Takes one particular note out.
    pub fn take(&self, queue: u64, tag: u64, serial: u32) -> Option<Note<X>> {
        self.get(queue, tag, serial)?.take()
    }

    /// The oldest of the notes that a completion fits best, taken out if it is the request's `last`,
    /// and whether that choice is sure to give the right counts.
    pub fn claim(&self, queue: u64, tag: u64, result: i64, last: bool) -> Option<(Note<X>, bool)> {
        loop {
            let mut entries = self.tagged(queue, tag);
            let (mut best, mut sure) = (entries.next()?, true);
            for entry in entries {
                let (new, old) = (entry.value.misfit(result), best.value.misfit(result));
                // Requests that ask for the same and get it may be confused without harm.
                sure = new < old
                    || sure && (new > old || new == 0 || entry.value.is_like(&best.value));
                if new < old || new == old && precedes(entry.value.serial, best.value.serial) {
                    best = entry;
                }
            }
            if !last || best.take().is_some() {
                return Some((best.value, sure));
            }
        }
    }
}
