//! Closes.

use core::ffi::c_int;

use logfile::{CallKind, Counter, Layer, Operation};
use segment::layout::Node;
use segment::names::Place;
use sys::clock::{Span, Ticks};
use sys::hint::{rare, rarely};

use super::path::has_diverged;
use super::{Outcome, Routine, reuse};
use crate::descriptors::{self, Learnt};
use crate::process::{self, Process};
use crate::shard::{Account, Bound, Busy, Shard};

/// Counts `real`, which closes `fd` whether it succeeds or not.
#[inline(always)]
pub fn close<R: Outcome>(fd: c_int, layer: Layer, real: impl FnOnce() -> R) -> R {
    if rarely(fd == 2) {
        process::before_stderr_closes();
    }
    let Some((call, account)) = Routine::on(fd, layer).and_then(|call| call.closing(fd)) else {
        rare();
        let call = Closing::begin(fd, layer);
        let result = real();
        call.inspect(|call| _ = call.finish(Span::since(call.start), result.failed()));
        return result;
    };
    let call = call.begin(layer, Operation::CLOSE);
    let result = real();
    let span = call.span();
    if let Some(shard) = call.shard.resume() {
        shard.closed(account, span, result.failed());
        shard.returned(layer);
    } else if let Some(place) = Place::from_bits(call.place) {
        Closing { process: call.shard.process, place, layer, start: call.start }
            .finish(span, result.failed());
    }
    result
}

impl Routine {
    /// Forgets the descriptor, unless its file needs a last look, and returns where it is counted.
    /// The number is free for another thread's open as soon as the kernel has closed it.
    #[inline(always)]
    fn closing(self, fd: c_int) -> Option<(Routine, Account)> {
        let Bound { account, file, wants_look, .. } = self.held.copy_bound();
        if rarely(wants_look) {
            return None;
        }
        Learnt { descriptor: self.held.descriptor, tag: self.held.tag, file }.closing(fd);
        Some((self, account))
    }
}

/// A close of a descriptor that its thread has no routine binding to.
#[derive(Clone, Copy)]
struct Closing {
    process: &'static Process,
    place: Place,
    layer: Layer,
    start: Ticks,
}

impl Closing {
    /// Forgets the descriptor, and starts the call if it is counted.
    #[inline(never)]
    fn begin(fd: c_int, layer: Layer) -> Option<Closing> {
        // Children close what they inherited by the hundred. That is no reason to ask the kernel
        // what each was, or to make a segment.
        let name = descriptors::get(fd).and_then(|descriptor| descriptor.tag().file()?.name());
        let is_known = |_: &_| process::running().is_some() && !has_diverged();
        let call = name.filter(is_known).and_then(|(process, place)| {
            if process.arena.get(place.node()).is_some_and(Node::wants_look) {
                read_last_layout(fd, layer, process, place);
            }
            let is_temporary = reuse::closing(fd) && process::is_current(process);
            let renamed = is_temporary.then(|| Shard::update()?.follow_unseen_rename(fd, place));
            let place = renamed.flatten().unwrap_or(place);
            let shard = Shard::current()?;
            let noted = if core::ptr::eq(process, shard.process) { place.bits() } else { 0 };
            Some(Closing {
                process,
                place,
                layer,
                start: shard.note(layer, Operation::CLOSE, noted),
            })
        });
        descriptors::closing(fd);
        call
    }

    #[cold]
    #[inline(never)]
    fn finish(&self, span: Span, failed: bool) -> Option<()> {
        let shard = Shard::update()?;
        let place = shard.adopt(self.process, self.place);
        if let Some(account) = place.and_then(|place| shard.record(place, self.layer)) {
            shard.closed(account, span, failed);
        }
        shard.returned(self.layer);
        Some(())
    }
}

/// A composite layout has grown with its file.
#[cold]
#[inline(never)]
fn read_last_layout(fd: c_int, layer: Layer, process: &Process, place: Place) -> Option<()> {
    let shard = Shard::update()?;
    let place = shard.adopt(process, place)?;
    shard.read_layout(fd, place, shard.record(place, layer)?.writer)
}

impl Busy {
    #[inline(always)]
    fn closed(&self, account: Account, span: Span, failed: bool) {
        if rarely(failed) {
            account.writer.add(Counter::FailedOther, 1);
        }
        account.writer.closed(span);
        self.spend_on_mount(account, CallKind::CLOSE, span);
    }
}
