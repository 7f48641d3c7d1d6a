//! Following one ring, behind a cursor of our own on each of its queues.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize};

use recorder::calls::request::Request;
use sys::attributes;

use super::abi::*;
use super::files::Slots;
use super::memory::{Bases, Shape, View};
use super::operation::{Decoder, Operation, Sequel};
use super::verdict::Verdict;
use crate::notes::{Note, Notes, precedes};
use crate::queues::Held;

/// A request that reports only failure is taken to have succeeded once at least this many, and more
/// than the completion queue holds, have been submitted after it.
const SILENCE: u32 = 1024;

/// Counts the job's `close`s since its first ring.
pub static CLOSES: AtomicU32 = AtomicU32::new(0);
static NOTES: Notes<Extra> = Notes::new();

#[derive(Clone, Copy)]
struct Extra {
    sequel: Sequel,
    /// The tag and serial of the request that it is linked to, if that is a silent one.
    after_silent: Option<(u64, u32)>,
    /// The same of the request that is linked to it.
    next: Option<(u64, u32)>,
    /// Whether that one runs even if this one fails.
    is_hard: bool,
}

#[derive(Default)]
pub struct Ring {
    /// None if it cannot be followed.
    pub shape: Option<Shape>,
    pub bases: [AtomicUsize; 3],
    /// Its descriptor, if that is still what `inode` says.
    pub fd: AtomicI32,
    pub inode: Option<(u64, u64)>,
    /// Whether it can be entered without a descriptor.
    pub is_registered: AtomicBool,
    /// Whether it belongs to a liburing before 2.0.
    pub has_old_struct: AtomicBool,
    /// Set once it has ended, for a holder who stayed too long to be waited for.
    pub is_gone: AtomicBool,
    pub verdict: Verdict,
    /// How many submission entries have been read.
    pub submitted: AtomicU32,
    /// How many completions have been read.
    pub completed: AtomicU32,
    /// `CLOSES` when no submission was unread.
    pub closes: AtomicU32,
    /// How many silent requests have been read.
    silent: AtomicU32,
}

/// What tells one ring's descriptor from another's, since Linux 5.12.
pub fn inode(fd: c_int) -> Option<(u64, u64)> {
    attributes::identity(fd)
}

impl Ring {
    pub fn new(fd: c_int, shape: Option<Shape>, bases: Bases) -> Ring {
        let (bases, closes) = (bases.map(AtomicUsize::new), CLOSES.load(Relaxed).into());
        Ring { shape, bases, fd: fd.into(), inode: inode(fd), closes, ..Ring::default() }
    }

    pub fn bases(&self) -> Bases {
        self.bases.each_ref().map(|base| base.load(Relaxed))
    }

    /// Its memory, if the job still has that mapped.
    pub fn probe(&self) -> Option<View<'_>> {
        View::probing(self.shape.as_ref()?, self.bases(), &self.is_gone)
    }

    /// Its memory, whatever the job has done with its own mappings.
    pub fn last_view(&self) -> Option<View<'_>> {
        let fd = Some(self.fd.load(Relaxed)).filter(|&fd| inode(fd) == self.inode);
        fd.and_then(|fd| View::mapping(self.shape.as_ref()?, fd)).or_else(|| self.probe())
    }
}

impl Held<Ring> {
    pub fn slots(&self) -> Slots {
        Slots(self.id)
    }

    /// Moves the cursor up to `end`, and returns where it was if that is before.
    fn advance(&self, end: u32) -> Option<u32> {
        self.submitted.fetch_update(AcqRel, Acquire, |at| precedes(at, end).then_some(end)).ok()
    }

    /// Passes over the entries that the kernel has taken unread.
    fn skip_missed(&self, view: &View<'_>) {
        if self.advance(view.sq_head()).is_some() {
            self.verdict.convict();
        }
    }

    /// Reads the entries up to `end`, which the kernel is about to take. `slot` says where each is.
    pub fn submit(&self, view: &View<'_>, end: u32, slot: impl Fn(u32) -> u32) {
        self.skip_missed(view);
        if end.wrapping_sub(view.sq_head()) <= view.shape.sq_entries
            && let Some(start) = self.advance(end)
        {
            let decoder = Decoder { slots: self.slots(), is_late: false, trusts_descriptors: true };
            self.read(view, start, end, slot, decoder);
        }
    }

    /// Reads what a polling kernel thread may have taken with no call from the job. The entries are
    /// still there if the job uses its slots in turn, and has not gone round.
    fn catch_up(&self, view: &View<'_>) {
        let (closes, end) = (CLOSES.load(Relaxed), view.sq_tail());
        let trusts_descriptors = self.closes.swap(closes, Relaxed) == closes;
        let Some(start) = self.advance(end) else { return };
        let count = end.wrapping_sub(start);
        let in_turn = |at| view.slot(at) == view.slot_in_turn(at);
        if count <= view.shape.sq_entries && (0..count).all(|n| in_turn(start.wrapping_add(n))) {
            let decoder = Decoder { slots: self.slots(), is_late: true, trusts_descriptors };
            self.read(view, start, end, |at| view.slot(at), decoder);
        } else {
            self.verdict.convict();
        }
    }

    fn read(
        &self,
        view: &View<'_>,
        start: u32,
        end: u32,
        slot: impl Fn(u32) -> u32,
        decoder: Decoder,
    ) {
        let (mut serial, mut after_silent) = (start, None);
        while precedes(serial, end) {
            let Some(sqe) = view.sqe(slot(serial)) else {
                serial = serial.wrapping_add(1);
                continue;
            };
            let is_double =
                view.shape.has(SETUP_SQE_MIXED) && matches!(sqe.opcode, NOP128 | URING_CMD128);
            let following = serial.wrapping_add(1 + u32::from(is_double));
            let is_linked = sqe.flags & (IO_LINK | IO_HARDLINK) != 0 && precedes(following, end);
            let next = is_linked.then(|| view.sqe(slot(following))).flatten();
            let Operation { request, full, sequel } = decoder.decode(&sqe);
            let (tag, silent) = (sqe.user_data, sqe.flags & CQE_SKIP_SUCCESS != 0);
            let extra = Extra {
                sequel,
                // A timeout runs beside the request that it is linked to, not after it.
                after_silent: after_silent.filter(|_| sqe.opcode != LINK_TIMEOUT),
                next: next.map(|next| (next.user_data, following)),
                is_hard: sqe.flags & IO_HARDLINK != 0,
            };
            if !NOTES.add(Note { queue: self.id, tag, serial, full, silent, request, extra }) {
                self.verdict.convict();
            }
            let silence = SILENCE.max(view.shape.cq_entries);
            if silent && self.silent.fetch_add(1, Relaxed) % silence == silence - 1 {
                self.presume_success(serial.wrapping_sub(silence));
            }
            after_silent = (silent && is_linked).then_some((tag, serial));
            serial = following;
        }
    }

    /// Counts the completions that are new. The job may have consumed them, but they stay in the
    /// ring until the kernel comes round again.
    pub fn collect(&self, view: &View<'_>) {
        // The tail comes first, so that each completion before it has its note.
        let (end, entries) = (view.cq_tail(), view.shape.cq_entries);
        if view.shape.has(SETUP_SQPOLL) && view.has_entries() {
            self.catch_up(view);
        }
        let mut lapped = false;
        // A cursor's loads pair with its exchanges, so the ring is seen no older than it.
        while let Some(at) = Some(self.completed.load(Acquire)).filter(|&at| precedes(at, end)) {
            let Some(cqe) = view.cqe(at) else { break };
            // The entry before the tail, which tells whether the kernel has overwritten it.
            core::sync::atomic::fence(Acquire);
            let oldest = view.cq_tail().wrapping_sub(entries);
            let is_double = view.shape.has(SETUP_CQE_MIXED) && cqe.flags & CQE_F_32 != 0;
            let is_gone = precedes(at, oldest);
            let next = if is_gone { oldest } else { at.wrapping_add(1 + u32::from(is_double)) };
            if self.completed.compare_exchange(at, next, AcqRel, Relaxed).is_ok() {
                lapped |= is_gone;
                if !is_gone && cqe.flags & CQE_F_SKIP == 0 {
                    self.complete(cqe);
                }
            }
        }
        // A note whose completion was overwritten would be taken for a later request's.
        if lapped && self.discard() {
            self.verdict.convict();
        }
    }

    fn complete(&self, Cqe { user_data, res, flags }: Cqe) {
        let is_last = flags & CQE_F_MORE == 0;
        let Some((note, sure)) = NOTES.claim(self.id, user_data, res.into(), is_last) else {
            // It may be the failure of a request that was presumed to have succeeded.
            if res < 0 && self.silent.load(Relaxed) > SILENCE {
                self.verdict.convict();
            }
            return;
        };
        if !sure {
            self.verdict.convict();
        }
        self.conclude_silent(note.extra.after_silent);
        self.count(&note, res);
        // When a silent request fails, those linked to it are cancelled without a word.
        let mut next = note.extra.next.filter(|_| note.silent && is_last && !note.extra.is_hard);
        while let Some(note) = next.and_then(|(tag, serial)| NOTES.take(self.id, tag, serial)) {
            self.count(&note, -libc::ECANCELED);
            next = note.extra.next;
        }
    }

    /// Counts the run of silent requests that ends with `last`. They have succeeded, since the one
    /// that is linked to them has completed and they have not spoken.
    fn conclude_silent(&self, last: Option<(u64, u32)>) {
        let find = |link: Option<(u64, u32)>| NOTES.get(self.id, link?.0, link?.1);
        let run = core::iter::successors(find(last), |entry| find(entry.note().extra.after_silent));
        let mut next = run.last();
        while let Some(note) = next.and_then(|entry| entry.take()) {
            self.count_success(&note);
            next = find(note.extra.next.filter(|_| last != Some((note.tag, note.serial))));
        }
    }

    fn count(&self, note: &Note<Extra>, result: i32) {
        note.request.inspect(|request| request.completed(result as isize));
        if !note.extra.sequel.follow(self.slots(), result) {
            self.verdict.convict();
        }
    }

    fn count_success(&self, note: &Note<Extra>) {
        match note.full {
            Some(full) => self.count(note, full.min(i32::MAX as u64) as i32),
            None if Self::matters(note) => self.verdict.convict(),
            None => {}
        }
    }

    /// Counts the silent requests before `end` as having succeeded, in a time that is not known.
    fn presume_success(&self, end: u32) {
        let old = NOTES
            .of(self.id)
            .filter(|entry| entry.note().silent && precedes(entry.note().serial, end));
        for note in old.filter_map(|entry| entry.take()) {
            let request = note.request.map(Request::restarted);
            self.count_success(&Note { request, ..note });
        }
    }

    fn matters(note: &Note<Extra>) -> bool {
        note.request.is_some() || matches!(note.extra.sequel, Sequel::Unnamed)
    }

    /// Drops all notes, and tells whether any was of a file.
    pub fn discard(&self) -> bool {
        let notes = NOTES.of(self.id).filter_map(|entry| entry.take());
        notes.filter(Self::matters).count() != 0
    }

    /// Counts what can be counted, and judges the ring as if it ended now.
    pub fn settle(&self, view: Option<View<'_>>) {
        let mut taken = self.submitted.load(Acquire);
        if let Some(view) = &view {
            self.collect(view);
            self.skip_missed(view);
            taken = view.sq_head();
        }
        self.presume_success(taken);
        let is_owed = |note: &Note<Extra>| Self::matters(note) && precedes(note.serial, taken);
        if NOTES.of(self.id).any(|entry| is_owed(entry.note())) {
            self.verdict.suspect();
        } else if view.is_some() {
            self.verdict.clear();
        }
    }
}
