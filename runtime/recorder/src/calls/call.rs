//! One call on a descriptor, from just before the real call to its place in the counters.

use core::ffi::c_int;

use logfile::{Layer, Operation};
use segment::names::Place;
use segment::tally::lose;
use sys::clock::{self, Span, Ticks};

use super::{path, reuse};
use crate::descriptors::{self, Tag};
use crate::process::{self, Process};
use crate::shard::{Binding, Bindings, Bound, Busy, Held, Shard};

/// The tag of a call that has a file but no descriptor of the table's.
const DETACHED: Tag = Tag(0);

/// A thread's shard and its binding of a descriptor, if it has both.
pub(super) type Known = Option<(&'static Shard, &'static Binding)>;

/// A call on a file whose calls are counted. It holds nothing, so it may be dropped, kept, or
/// finished on another thread; and it stays with its file if the descriptor is closed meanwhile.
#[derive(Clone, Copy)]
pub struct Call {
    fd: c_int,
    layer: Layer,
    tag: Tag,
    process: &'static Process,
    place: Place,
    start: Ticks,
    /// Whether its shard has a note of it.
    noted: bool,
}

impl Call {
    /// The file of `fd`, if its calls are counted. The clock has not started.
    #[inline(always)]
    pub fn on(fd: c_int, layer: Layer) -> Option<Call> {
        Some(Call::find(Call::known(fd, layer), fd, layer)?.1)
    }

    /// Starts a call that the thread will wait for, and notes it in case it never returns.
    #[inline(always)]
    pub fn begin(fd: c_int, layer: Layer, operation: Operation) -> Option<Call> {
        Call::begin_with(Call::known(fd, layer), fd, layer, operation)
    }

    /// The same, with the answer of [`Call::known`] at hand.
    #[inline(always)]
    pub(super) fn begin_with(
        known: Known,
        fd: c_int,
        layer: Layer,
        operation: Operation,
    ) -> Option<Call> {
        let (shard, call) = Call::find(known, fd, layer)?;
        Some(Call { start: shard.note(layer, operation, call.place.bits()), noted: true, ..call })
    }

    /// The same file, for a request that starts now and completes later.
    pub fn started(self) -> Call {
        Call { start: clock::now(), noted: false, ..self }
    }

    /// The same file, for the other end of a call that began with `first`.
    pub fn along_with(self, first: Call) -> Call {
        Call { start: first.start, noted: false, ..self }
    }

    /// A file that has a name but no descriptor. The clock has not started.
    pub(super) fn detached(shard: &Shard, layer: Layer, place: Place) -> Call {
        let (process, start) = (shard.process, Ticks(0));
        Call { fd: -1, layer, tag: DETACHED, process, place, start, noted: false }
    }

    /// The file's name.
    pub(super) fn place(&self) -> Place {
        self.place
    }

    /// The descriptor that the call was made on.
    #[inline(always)]
    pub fn fd(&self) -> c_int {
        self.fd
    }

    /// What this thread remembers of `fd`.
    #[inline(always)]
    pub(super) fn known(fd: c_int, layer: Layer) -> Known {
        Shard::ready().and_then(|shard| Some((shard, shard.bindings.get(fd, layer)?)))
    }

    #[inline(always)]
    fn find(known: Known, fd: c_int, layer: Layer) -> Option<(&'static Shard, Call)> {
        let (shard, tag, place) = match known {
            Some((shard, binding)) => (shard, binding.tag(), binding.place()?),
            None => look_up(fd, layer)?,
        };
        Some((
            shard,
            Call { fd, layer, tag, process: shard.process, place, start: Ticks(0), noted: false },
        ))
    }

    /// The time since it began.
    #[inline(always)]
    pub fn span(&self) -> Span {
        Span::since(self.start)
    }

    /// Lets `count` update the file's counters. All is looked up anew: during the real call a
    /// signal handler may have rebound the descriptor or forked, or another thread closed it.
    #[inline(always)]
    pub(super) fn finish(self, count: impl FnOnce(&Busy, &'static Binding, &Bound)) -> Option<()> {
        let shard = Shard::update()?;
        let binding = match shard.bindings.get(self.fd, self.layer) {
            Some(binding) if binding.tag() == self.tag => Some(binding),
            _ if self.noted
                && !core::ptr::eq(shard.process, self.process)
                && Shard::is_parents_call(self.process) =>
            {
                None
            }
            _ => rebind(&shard, self.fd, self.layer, self.tag, self.process, self.place),
        };
        if let Some((binding, bound)) =
            binding.and_then(|binding| Some((binding, binding.bound()?)))
        {
            count(&shard, binding, bound);
        }
        if self.noted {
            shard.returned(self.layer);
        }
        Some(())
    }
}

/// The usual call: on a counted file that its thread has opened or used before. It stays on that
/// thread, and so can keep what it found in registers, where a [`Call`] looks everything up twice.
#[derive(Clone, Copy)]
pub(super) struct Routine {
    /// The thread's shard.
    pub shard: &'static Shard,
    /// The descriptor's binding.
    pub held: Held,
    /// When it began.
    pub start: Ticks,
    /// The bits of the file's place.
    pub place: u64,
}

impl Routine {
    /// The call on `fd`, if it is a usual one. The clock has not started.
    #[inline(always)]
    pub fn on(fd: c_int, layer: Layer) -> Option<Routine> {
        let shard = Shard::ready().filter(|_| layer != Layer::STDIO || clock::uses_cycles())?;
        let held = shard.bindings.routine(fd, layer)?;
        Some(Routine { shard, held, start: Ticks(0), place: held.place() })
    }

    /// Starts it, as [`Call::begin`] does.
    #[inline(always)]
    pub fn begin(self, layer: Layer, operation: Operation) -> Routine {
        Routine { start: self.shard.note_by(layer, operation, self.place, clock::cycles), ..self }
    }

    /// The time since it began.
    #[inline(always)]
    pub fn span(&self) -> Span {
        Span::between(self.start, clock::cycles())
    }

    /// The update that counts it, unless something has changed during the real call.
    #[inline(always)]
    pub fn resume(&self) -> Option<Busy> {
        let shard = self.shard.resume()?;
        if !self.held.stands() {
            return None;
        }
        Some(shard)
    }

    /// The same call, for when something has.
    #[inline(always)]
    pub fn into_call(self, fd: c_int, layer: Layer) -> Option<Call> {
        let (process, place) = (self.shard.process, Place::from_bits(self.place)?);
        Some(Call { fd, layer, tag: self.held.tag, process, place, start: self.start, noted: true })
    }
}

/// Whether this thread is inside the real call of one of a layer's hooks.
pub fn is_in_call(layer: Layer) -> bool {
    Shard::ready().is_some_and(|shard| shard.log.note(layer).start.get() != 0)
}

#[cold]
#[inline(never)]
fn look_up(fd: c_int, layer: Layer) -> Option<(&'static Shard, Tag, Place)> {
    if fd < 0 || !process::is_recording() {
        return None;
    }
    if path::has_diverged() {
        let (opened, _) = path::identify(fd)?;
        return Some((Shard::current()?, DETACHED, opened?.place));
    }
    // A number that was never open, such as a bad one, must not take memory.
    let known = descriptors::get(fd);
    let tag = known.map_or(Tag(0), |descriptor| descriptor.tag());
    let descriptor = match known {
        Some(descriptor) if !tag.is_unknown() => descriptor,
        _ => {
            let (opened, mark) = path::identify(fd)?;
            let descriptor = descriptors::force(fd).or_else(|| lose(&opened?.process.arena))?;
            if let Some(learnt) = descriptor.learn(fd, tag, opened) {
                reuse::watch(learnt, mark, false, false);
            }
            descriptor
        }
    };
    let tag = Some(descriptor.tag()).filter(|tag| !tag.is_unknown())?;
    // A pipe is no reason to make a segment.
    let shard = if tag.file().is_some() { Shard::current() } else { Shard::ready() }?;
    Some((shard, tag, Bindings::bind(&shard.enter(), fd, layer, descriptor, tag)?.place()?))
}

#[cold]
#[inline(never)]
fn rebind(
    shard: &Busy,
    fd: c_int,
    layer: Layer,
    tag: Tag,
    process: &Process,
    place: Place,
) -> Option<&'static Binding> {
    let unchanged =
        descriptors::get(fd).filter(|descriptor| tag != DETACHED && descriptor.tag() == tag);
    let bound = unchanged.and_then(|descriptor| Bindings::bind(shard, fd, layer, descriptor, tag));
    bound
        .filter(|binding| binding.place().is_some())
        .or_else(|| Some(Bindings::bind_spare(shard, layer, shard.adopt(process, place)?)))
}
