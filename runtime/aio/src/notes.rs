//! The requests in flight in the kernel's queues, and which of them a completion belongs to.
//!
//! A completion carries only the tag that the job gave its request, and tags need not differ. So
//! every request is noted, counted or not, and among equal tags the result decides.
//!
//! A tag's first few notes are kept by the tag. The rest are its crowd, and are kept by their
//! serials. A completion tries the front of the crowd, and reads all of it only if that does not
//! settle it.

use core::sync::atomic::Ordering::Relaxed;

use recorder::calls::request::Request;
use sys::registry::{Entry, Registry};

use super::crowd::Crowd;

/// How many notes are kept by one tag.
const FEW: usize = 4;
/// How many serials from a crowd's front are tried.
const REACH: u32 = 256;
const CROWDS: usize = 1024;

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

pub struct Notes<X> {
    by_tag: Registry<Note<X>>,
    by_serial: Registry<Note<X>>,
    crowds: [Crowd; CROWDS],
}

/// A copy of a note, by which it can be taken out.
#[derive(Clone, Copy)]
pub struct Found<'a, X: 'static> {
    entry: Entry<Note<X>>,
    crowd: Option<&'a Crowd>,
}

impl<X: Copy> Found<'_, X> {
    pub fn note(&self) -> &Note<X> {
        &self.entry.value
    }

    /// Takes it out, unless that has been done since it was copied.
    pub fn take(self) -> Option<Note<X>> {
        let note = self.entry.take()?;
        self.crowd.inspect(|crowd| crowd.leave());
        Some(note)
    }
}

/// Whether `a` comes before `b`, in numbers that wrap.
pub fn precedes(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) < 0
}

fn key(queue: u64, tag: u64) -> u64 {
    queue.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ tag
}

fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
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

    fn likeness(&self) -> (u64, u64) {
        self.request.as_ref().map_or((0, 0), Request::likeness)
    }

    /// A hash of all that decides whether a completion is taken for its.
    fn kind(&self) -> u64 {
        let (place, work) = self.likeness();
        let flags = work << 2 | u64::from(self.silent) << 1 | u64::from(self.full.is_some());
        [self.queue, self.tag, self.full.unwrap_or(0), place, flags].into_iter().fold(!0, mix)
    }
}

/// The best note for a result so far, and whether choosing it is sure to give the right counts.
struct Choice<'a, X: 'static> {
    result: i64,
    best: Option<Found<'a, X>>,
    sure: bool,
}

impl<'a, X: Copy> Choice<'a, X> {
    fn consider(&mut self, found: Found<'a, X>) {
        if let Some(best) = &self.best {
            let (note, best) = (found.note(), best.note());
            let (new, old) = (note.misfit(self.result), best.misfit(self.result));
            // Requests that ask for the same and get it may be confused without harm.
            self.sure = new < old
                || self.sure && (new > old || new == 0 || note.likeness() == best.likeness());
            if new > old || new == old && !precedes(note.serial, best.serial) {
                return;
            }
        }
        self.best = Some(found);
    }

    fn is_exact(&self) -> bool {
        self.best.as_ref().is_some_and(|best| best.note().misfit(self.result) == 0)
    }
}

impl<X: Copy + Send + 'static> Notes<X> {
    pub const fn new() -> Self {
        let crowds = [const { Crowd::new() }; CROWDS];
        Notes { by_tag: Registry::new(), by_serial: Registry::new(), crowds }
    }

    /// Adds a note, and tells whether there was memory for it.
    pub fn add(&self, note: Note<X>) -> bool {
        if self.few(note.queue, note.tag).nth(FEW - 1).is_none() {
            return self.by_tag.insert(key(note.queue, note.tag), note);
        }
        let crowd = self.crowd(note.queue, note.tag);
        crowd.join(note.kind(), note.serial);
        let added = self.by_serial.insert(key(note.queue, note.serial.into()), note);
        if !added {
            crowd.leave();
        }
        added
    }

    /// A queue's notes, in no order.
    pub fn of(&self, queue: u64) -> impl Iterator<Item = Found<'_, X>> {
        let few = self.by_tag.all().map(|entry| Found { entry, crowd: None });
        let members = self.by_serial.all().map(|entry| self.member(entry));
        few.chain(members).filter(move |found| found.note().queue == queue)
    }

    fn crowd(&self, queue: u64, tag: u64) -> &Crowd {
        &self.crowds[mix(0, key(queue, tag)) as usize % CROWDS]
    }

    fn member(&self, entry: Entry<Note<X>>) -> Found<'_, X> {
        Found { entry, crowd: Some(self.crowd(entry.value.queue, entry.value.tag)) }
    }

    fn few(&self, queue: u64, tag: u64) -> impl Iterator<Item = Found<'_, X>> {
        let entries = self.by_tag.entries(key(queue, tag));
        entries
            .filter(move |entry| entry.value.queue == queue)
            .map(|entry| Found { entry, crowd: None })
    }

    fn member_at(&self, queue: u64, tag: u64, serial: u32) -> Option<Found<'_, X>> {
        let mut entries = self.by_serial.entries(key(queue, serial.into()));
        let entry = entries.find(|entry| (entry.value.queue, entry.value.tag) == (queue, tag))?;
        Some(self.member(entry))
    }

    /// One particular note.
    pub fn get(&self, queue: u64, tag: u64, serial: u32) -> Option<Found<'_, X>> {
        let found = self.few(queue, tag).find(|found| found.note().serial == serial);
        found.or_else(|| self.member_at(queue, tag, serial))
    }

    /// Takes one particular note out.
    pub fn take(&self, queue: u64, tag: u64, serial: u32) -> Option<Note<X>> {
        self.get(queue, tag, serial)?.take()
    }

    /// Offers `choice` as many members of a tag's crowd as can change what is counted.
    fn search_crowd<'a>(&'a self, queue: u64, tag: u64, choice: &mut Choice<'a, X>) {
        let crowd = self.crowd(queue, tag);
        let Some(is_uniform) = crowd.is_uniform() else { return };
        let front = crowd.front.load(Relaxed);
        let mut near = (0..REACH)
            .filter_map(|step| self.member_at(queue, tag, front.wrapping_add(step)))
            .peekable();
        let first = near.peek().map(|first| first.note().serial);
        first.inspect(|&serial| crowd.front.store(serial, Relaxed));
        if let Some(found) = near.find(|one| is_uniform || one.note().misfit(choice.result) == 0) {
            return choice.consider(found);
        }
        if first.is_some() && choice.is_exact() {
            return;
        }
        let all = self.by_serial.all();
        all.filter(|entry| (entry.value.queue, entry.value.tag) == (queue, tag))
            .for_each(|entry| choice.consider(self.member(entry)));
        // The front passes over a request that stays in flight while the later ones go by.
        if let Some(best) = choice.best.as_ref().filter(|best| best.crowd.is_some()) {
            crowd.front.store(best.note().serial, Relaxed);
        }
    }

    /// A note that a completion fits best, as a rule the oldest, taken out if it is the request's
    /// `last`, and whether that choice is sure to give the right counts.
    pub fn claim(&self, queue: u64, tag: u64, result: i64, last: bool) -> Option<(Note<X>, bool)> {
        loop {
            let mut choice = Choice { result, best: None, sure: true };
            self.few(queue, tag).for_each(|found| choice.consider(found));
            self.search_crowd(queue, tag, &mut choice);
            let best = choice.best?;
            if !last || best.take().is_some() {
                return Some((*best.note(), choice.sure));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn note(tag: u64, serial: u32, full: u64) -> Note<()> {
        Note { queue: 7, tag, serial, full: Some(full), silent: false, request: None, extra: () }
    }

    fn claimed(notes: &Notes<()>, tag: u64, result: i64) -> Option<u32> {
        notes.claim(7, tag, result, true).map(|(note, _)| note.serial)
    }

    #[test]
    fn a_tag_for_each_batch_is_claimed_in_order_and_takes_bounded_room() {
        static NOTES: Notes<()> = Notes::new();
        for batch in 0..1500u32 {
            let serials = || (0..128).map(|index| (batch * 128 + index).wrapping_sub(1000));
            serials().for_each(|serial| assert!(NOTES.add(note(batch.into(), serial, 64))));
            // Every other batch falls short.
            let result = 64 - i64::from(batch % 2);
            serials().for_each(|at| assert_eq!(claimed(&NOTES, batch.into(), result), Some(at)));
        }
        assert_eq!(NOTES.of(7).count(), 0);
        assert!(NOTES.crowds.iter().all(|crowd| crowd.is_uniform().is_none()));
        assert!(NOTES.by_tag.room() + NOTES.by_serial.room() < 8192);
    }

    #[test]
    fn a_mixed_crowd_gives_each_result_its_own_note_in_any_order() {
        static NOTES: Notes<()> = Notes::new();
        (0..1000).for_each(|serial| assert!(NOTES.add(note(0, serial, serial.into()))));
        assert!(NOTES.take(7, 1, 500).is_none());
        assert_eq!(NOTES.take(7, 0, 500).map(|note| note.serial), Some(500));
        for serial in (0..1000).map(|index| index * 387 % 1000).filter(|&serial| serial != 500) {
            assert_eq!(claimed(&NOTES, 0, serial.into()), Some(serial));
        }
        assert_eq!(claimed(&NOTES, 0, 0), None);
    }
}
