//! Calls on files that have begun and are not counted yet, when something comes between: an exit, a
//! jump out of a signal handler, or a fork in one.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Counter, Gap, Layer, Operation};
use segment::arena::Slab;
use segment::layout::{Note, rule};
use segment::names::{Names, Place};
use sys::clock::{Anchor, Ticks};
use sys::{ids, thread};

use super::{Busy, Shard};
use crate::process::end::InFlight;
use crate::process::{self, Process};

/// The layers whose real calls run none of the job's code, unless a signal comes.
pub(super) const LAYERS: [Layer; 2] = [Layer::POSIX, Layer::STDIO];

/// A call that moves no data and has lasted so many nanoseconds is taken to be waiting.
const WAITING: u128 = 1_000_000;

/// For each of those layers, whether the log was told of the calls that the shard's latest jump
/// left. A jump's target is not known, so one that stays inside a handler shows only by their
/// return.
pub(super) type GivenUp = [AtomicBool; 2];

/// Whether a call that began at `start` is waiting, as for a lock or for a FIFO's other end, and so
/// has had no effect.
fn is_waiting(start: Ticks, operation: Operation) -> bool {
    let has_lasted = |context: &process::Context| {
        let (first, now) = (context.first_anchor, Anchor::now());
        let since = |earlier: u64, later: u64| u128::from(later.saturating_sub(earlier));
        since(start.0, now.ticks.0) * since(first.wall.0, now.wall.0)
            > WAITING * since(first.ticks.0, now.ticks.0)
    };
    matches!(operation, Operation::OPEN | Operation::METADATA)
        && process::context().is_some_and(has_lasted)
}

/// The calls that the living threads of `process` are in.
pub fn calls_in_flight(process: &Process) -> InFlight {
    let mut found = InFlight::default();
    for (holder, slot) in process.shards.held() {
        let (shown, hidden) = Shard::at(slot).calls_on_files(&LAYERS);
        found.resumed += Shard::at(slot).resumed().count() as u64;
        if (shown.is_some() || hidden > 0) && !ids::has_ended(process.pid, holder) {
            found.of_others |= shown.is_some() && holder != ids::tid();
            let is_transfer = matches!(shown, Some(Operation::READ | Operation::WRITE));
            found.uncounted += hidden + u64::from(is_transfer);
        }
    }
    found
}

impl Shard {
    /// What its holder is doing, unless that is nothing or is done to an excluded file; and the
    /// number of its earlier calls that have not returned.
    fn calls_on_files(&self, layers: &[Layer]) -> (Option<Operation>, u64) {
        let names = Names { arena: &self.process.arena, slab: &Slab::default() };
        let is_excluded = |place| names.rules(place) & rule::EXCLUDED != 0;
        let (mut shown, mut hidden) = (None, 0);
        for note in layers.iter().map(|&layer| self.log.note(layer)) {
            let (before, call) = (note.unreturned(), note.call());
            // The holder may be running, and between two calls at the second look.
            hidden += before.min(note.unreturned()).saturating_sub(call.is_some().into());
            let call = call.filter(|call| !Place::from_bits(call.1).is_some_and(is_excluded));
            shown = shown.or(call.map(|call| call.2));
        }
        (shown, hidden)
    }

    /// The notes of calls that were given up and have returned after all, each with its flag.
    fn resumed(&self) -> impl Iterator<Item = (&Note, &AtomicBool)> {
        let notes = LAYERS.into_iter().map(|layer| self.log.note(layer)).zip(&self.given_up);
        notes.filter(|(note, is_told)| is_told.load(Relaxed) && (note.depth.get() as i32) < 0)
    }

    /// Tells the log of those, for a shard that passes to a new thread.
    pub(super) fn take_back_resumed(&self) {
        self.process.add(&Slab::default(), Counter::ResumedCalls, self.resumed().count() as u64);
        self.given_up.iter().for_each(|is_told| is_told.store(false, Relaxed));
    }

    /// Gives up the calls that this thread is in, and tells the log if they may have taken effect.
    #[inline]
    pub fn abandon_calls() {
        let shard = thread::current().shard.get().map(Shard::at).filter(|shard| shard.is_current());
        shard.inspect(|shard| shard.log.note(Layer::NETWORK).clear());
        let is_clear = |note: &Note| note.depth.get() == 0 && note.start.get() == 0;
        if let Some(shard) = shard.filter(|it| !LAYERS.iter().all(|&at| is_clear(it.log.note(at))))
        {
            shard.give_up();
        }
    }

    #[cold]
    fn give_up(&self) {
        for (layer, is_told) in LAYERS.into_iter().zip(&self.given_up) {
            let note = self.log.note(layer);
            let call = note.call();
            let has_resumed = (note.depth.get() as i32) < i32::from(call.is_some());
            if has_resumed && is_told.swap(false, Relaxed) {
                self.process.add(&Slab::default(), Counter::ResumedCalls, 1);
            }
            if call.is_some() || note.unreturned() > 0 {
                let (shown, hidden) = self.calls_on_files(&[layer]);
                let is_at_work = call.is_some_and(|(start, _, it)| !is_waiting(start, it));
                is_told.store(hidden > 0 || shown.is_some() && is_at_work, Relaxed);
                if is_told.load(Relaxed) {
                    process::admit_gap(Gap::AbandonedCall);
                }
            }
            note.clear();
        }
    }

    /// Goes on with an update whose `shard` is no longer current.
    #[cold]
    #[inline(never)]
    pub(super) fn renew(mut shard: Busy) -> Option<Busy> {
        while !shard.is_current() && !process::end::is_draining(shard.process) {
            drop(shard);
            process::note_late_call();
            shard = Shard::acquire()?.enter();
        }
        Some(shard)
    }

    /// Whether a call that began in the segment of `origin` is returning in a child that a signal
    /// handler forked meanwhile. The parent counts it. The child has made it too only if the signal
    /// came before the system call, which cannot be told, and so the log is made to say that.
    #[cold]
    pub fn is_parents_call(origin: &Process) -> bool {
        let is_child =
            !process::is_current(origin) && origin.pid != sys::pid() && !process::is_guest();
        if is_child {
            process::admit_gap(Gap::AbandonedCall);
        }
        is_child
    }
}
