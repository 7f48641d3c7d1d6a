//! Calls on files that have begun and are not counted yet, when something comes between: an exit, a
//! jump out of a signal handler, or a fork in one.

use logfile::{Gap, Layer, Operation};

use super::{Busy, Lane};
use crate::process::end::InFlight;
use crate::process::{self, Process};
use crate::segment::arena::Slab;
use crate::segment::layout::rule;
use crate::segment::names::{Names, Place};
use crate::sys::{self, thread};

/// The layers whose real calls run none of the job's code, unless a signal comes.
const LAYERS: [Layer; 2] = [Layer::POSIX, Layer::STDIO];

/// The calls that the living threads of `process` are in.
pub fn calls_in_flight(process: &Process) -> InFlight {
    let mut found = InFlight::default();
    for (holder, seat) in process.lanes.held() {
        let (shown, hidden) = Lane::at(seat).calls_on_files();
        if (shown.is_some() || hidden > 0) && !thread::has_ended(process.pid, holder) {
            found.of_others |= shown.is_some() && holder != thread::id();
            let is_transfer = matches!(shown, Some(Operation::READ | Operation::WRITE));
            found.uncounted += hidden + u64::from(is_transfer);
        }
    }
    found
}

impl Lane {
    /// What its holder is doing, unless that is nothing or is done to an excluded file; and the
    /// number of its earlier calls that have not returned.
    fn calls_on_files(&self) -> (Option<Operation>, u64) {
        let names = Names { arena: &self.process.arena, slab: &Slab::default() };
        let is_excluded = |place| names.rules(place) & rule::EXCLUDED != 0;
        let (mut shown, mut hidden) = (None, 0);
        for note in LAYERS.map(|layer| self.log.note(layer)) {
            let (before, call) = (note.unreturned(), note.call());
            // The holder may be running, and between two calls at the second look.
            hidden += before.min(note.unreturned()).saturating_sub(call.is_some().into());
            let call = call.filter(|call| !Place::from_bits(call.1).is_some_and(is_excluded));
            shown = shown.or(call.map(|call| call.2));
        }
        (shown, hidden)
    }

    /// Gives up the calls that this thread is in, and tells whether any was on a file that counts.
    #[inline]
    pub fn abandon_calls() -> bool {
        let lane = thread::current().lane.get().map(Lane::at).filter(|lane| lane.is_current());
        let is_in_call = |lane: &&Lane| LAYERS.iter().any(|&it| lane.log.note(it).unreturned() > 0);
        let Some(lane) = lane.filter(is_in_call) else { return false };
        let calls = lane.calls_on_files();
        LAYERS.iter().for_each(|&layer| lane.log.note(layer).clear());
        calls != (None, 0)
    }

    /// Goes on with an update whose `lane` is no longer current.
    #[cold]
    #[inline(never)]
    pub(super) fn renew(mut lane: Busy) -> Option<Busy> {
        while !lane.is_current() && !process::end::is_draining(lane.process) {
            drop(lane);
            process::end::note_late_call();
            lane = Lane::acquire()?.enter();
        }
        Some(lane)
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
