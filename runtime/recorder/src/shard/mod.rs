//! A shard is one set of counters. It has one holder at a time, so
//! counting needs no atomic instruction and shares no cache line.
//!
//! A thread takes a shard at its first call, and the shard passes to a new thread when that one has
//! ended. A signal handler that interrupts an update counts in a second shard, nested in the first.

mod binding;
mod in_flight;
#[cfg(test)]
mod lines;
mod marks;
mod network;
mod spent;
mod timing;
mod tracing;
mod workers;

use core::cell::Cell;
use core::ops::Deref;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use logfile::{Direction, Layer, Operation};
use segment::arena::{Arena, Slab};
use segment::last_folder::LastFolder;
use segment::layout::{DeviceTally, LoadTally, METRICS, Node, Note, ShardLog, U64};
use segment::loads::{MountFinder, Rate};
use segment::names::{Names, Place};
use segment::tally::{Writer, lose};
use segment::trace::{Subject, Tracer};
use sys::atomic::compiler_fence;
use sys::clock::Ticks;
use sys::hint::{rarely, usually};
use sys::slot::Slot;
use sys::{arch, ids, memory, signal_stack, thread};

use crate::process::{self, Process};
pub use binding::{Binding, Bindings, Bound, Entry, Held, LastStream, Way};
pub use in_flight::calls_in_flight;

const MAX_NESTING: usize = 8;
pub(crate) const RECENT_DEVICES: usize = 32;
/// Room for a path that the kernel returns.
const SCRATCH: usize = 4096 + 32;

/// A shard. Only its holder touches the cells. What every call reads shares one cache line with the
/// end of the slot.
#[repr(C)]
pub struct Shard {
    /// A nested shard's has no holder, and goes with the outer one.
    slot: Slot,
    pub(crate) process: &'static Process,
    pub(crate) log: &'static ShardLog,
    /// The ticks that lie in the time bin of `log`.
    window: Cell<(Ticks, Ticks)>,
    pub(crate) bindings: Bindings,
    /// The clock's rate, as it was known when the window last moved.
    rate: Cell<Rate>,
    /// Whether the job is traced.
    pub(crate) is_traced: bool,
    tracer: Tracer,
    /// Records of accelerators that were used lately, by a hash of their key.
    pub(crate) recent_devices: [Cell<Option<&'static DeviceTally>>; RECENT_DEVICES],
    id: u32,
    slab: Slab,
    pub(crate) last_folder: LastFolder,
    mounts: MountFinder<'static>,
    nested: Cell<Option<&'static Shard>>,
    scratch: *mut [u8; SCRATCH],
    work: workers::Work,
    given_up: in_flight::GivenUp,
    pub(crate) network: network::Network,
}

/// A shard in which an update is in progress. It is never held across a real call.
pub struct Busy(&'static Shard);

impl Deref for Busy {
    type Target = Shard;

    #[inline(always)]
    fn deref(&self) -> &Shard {
        self.0
    }
}

impl Drop for Busy {
    #[inline(always)]
    fn drop(&mut self) {
        // Release pairs with `others_busy`: whoever sees the shard idle sees its counts too.
        self.0.slot.busy.store(0, core::sync::atomic::Ordering::Release);
    }
}

impl Shard {
    /// The shard that begins with `slot`, which must be from a thread's state or a process's slot table.
    #[inline(always)]
    fn at(slot: NonNull<Slot>) -> &'static Shard {
        // SAFETY: only this module puts slots there, each by a pointer to a whole, lasting shard.
        unsafe { slot.cast().as_ref() }
    }

    /// This thread's shard, if it has one and may use it just now. This is the hot path's check.
    #[inline(always)]
    pub fn ready() -> Option<&'static Shard> {
        Shard::idle().filter(|shard| shard.is_current())
    }

    /// The same, but it may be of a segment that is no longer this process's.
    #[inline(always)]
    pub fn idle() -> Option<&'static Shard> {
        let thread = thread::current();
        let shard = thread.shard.get().map(Shard::at)?;
        (usually(shard.slot.busy.load(Relaxed) == 0) && usually(!thread.muted.get()))
            .then_some(shard)
    }

    /// Whether its segment is where this process counts.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        usually(process::is_current(self.process))
    }

    /// A shard for this thread, made if need be; none if calls are not being counted.
    #[inline(always)]
    pub fn current() -> Option<&'static Shard> {
        Shard::ready().or_else(Shard::acquire)
    }

    /// Starts an update in this thread's shard. The segment is checked once the shard is busy, so a
    /// thread that retires it is seen here, or waits for this update. A fence would make that
    /// certain; without one, an update that begins in the same instant may be missed.
    #[inline(always)]
    pub fn update() -> Option<Busy> {
        let thread = thread::current();
        let idle = thread
            .shard
            .get()
            .map(Shard::at)
            .filter(|shard| shard.slot.busy.load(Relaxed) == 0 && !thread.muted.get());
        let shard = idle.or_else(Shard::acquire)?.enter();
        if process::is_current(shard.process) { Some(shard) } else { Shard::renew(shard) }
    }

    /// Starts an update after a real call, in the shard that was [`Shard::idle`] before it. A signal
    /// handler that ran meanwhile has ended its own updates, but it may have forked.
    #[inline(always)]
    pub fn resume(&'static self) -> Option<Busy> {
        #[cold]
        #[inline(never)]
        fn give_up(shard: Busy) {
            drop(shard);
        }
        let shard = self.enter();
        if !self.is_current() {
            give_up(shard);
            return None;
        }
        Some(shard)
    }

    /// Starts an update.
    #[inline(always)]
    pub fn enter(&'static self) -> Busy {
        self.slot.busy.store(arch::stack_pointer(), Relaxed);
        // Orders the flag before the update, as this thread's signal handlers see them.
        compiler_fence(SeqCst);
        Busy(self)
    }

    #[cold]
    #[inline(never)]
    fn acquire() -> Option<&'static Shard> {
        let process = process::current()?;
        let thread = thread::current();
        // A `vfork` child keeps its shard from the hot path, which knows nothing of `vfork`.
        let vfork = process::vfork_parent();
        let own = if vfork.is_some() { &thread.parked } else { &thread.shard };
        let mut shard =
            match own.get().map(Shard::at).filter(|shard| ptr::eq(shard.process, process)) {
                Some(shard) => shard,
                None => {
                    let tid = vfork.map_or_else(ids::tid, |(_, tid)| tid);
                    let shard =
                        Shard::inherit(process, tid).or_else(|| Shard::make(process, tid))?;
                    Direction::BOTH.map(LastStream::of).iter().for_each(|last| last.forget());
                    compiler_fence(SeqCst);
                    own.set(Some(NonNull::from(shard).cast()));
                    shard
                }
            };
        for _ in 0..MAX_NESTING {
            if !shard.is_interrupted() {
                return Some(shard);
            }
            let nested = shard.nested.get().or_else(|| Shard::make(process, 0))?;
            nested.log.thread.set(shard.log.thread.get());
            shard.nested.set(Some(nested));
            shard = nested;
        }
        lose(&process.arena)
    }

    /// Whether the caller is a signal handler that interrupted an update of this shard. An update
    /// that is not a signal frame above the caller was left by `longjmp`, and is over.
    fn is_interrupted(&self) -> bool {
        let update = self.slot.busy.load(Relaxed);
        update != 0
            && (arch::stack_pointer() + arch::SIGNAL_FRAME <= update || signal_stack::is_in_use())
    }

    /// Takes over the shard of a thread that has ended.
    fn inherit(process: &'static Process, tid: u32) -> Option<&'static Shard> {
        let shard = Shard::at(process.shards.inherit(process.pid, tid)?);
        shard.take_back_resumed();
        shard.leave_phases();
        shard.log.notes.iter().for_each(Note::clear);
        shard.log.peers_since.set(0);
        shard.log.thread.set(tid);
        let nested = core::iter::successors(Some(shard), |shard| shard.nested.get());
        nested.for_each(|shard| shard.tracer.hand_over());
        Some(shard)
    }

    fn make(process: &'static Process, tid: u32) -> Option<&'static Shard> {
        let arena = &process.arena;
        let at = arena.take::<ShardLog>(size_of::<ShardLog>()).or_else(|| lose(arena))?;
        let log = arena.get(at)?;
        let memory =
            memory::map(size_of::<Shard>() + SCRATCH).or_else(|| lose(arena))?.cast::<Shard>();
        // SAFETY: the mapping is new, has room for a shard and its scratch, and is never unmapped.
        let shard = unsafe {
            memory.write(Shard {
                slot: Slot::new(tid, thread::current().address()),
                process,
                log,
                bindings: Bindings::default(),
                window: Cell::default(),
                is_traced: process::is_traced(),
                tracer: Tracer::default(),
                recent_devices: Default::default(),
                id: process.shards.next_number(),
                slab: Slab::default(),
                last_folder: LastFolder::default(),
                mounts: MountFinder::default(),
                rate: Cell::default(),
                nested: Cell::new(None),
                scratch: memory.add(1).cast().as_ptr(),
                work: workers::Work::default(),
                given_up: Default::default(),
                network: Default::default(),
            });
            memory.as_ref()
        };
        Names { arena, slab: &shard.slab }.plant_mounts();
        log.thread.set(tid);
        log.number.set(shard.id);
        arena.header().shards.push(at, &log.next);
        // SAFETY: the slot is the shard's first field.
        unsafe { process.shards.add(memory.cast()) };
        Some(shard)
    }

    /// Notes a call that is about to start, so that it can be named if it never returns.
    #[inline(always)]
    pub fn note(&self, layer: Layer, operation: Operation, place: u64) -> Ticks {
        self.note_by(layer, operation, place, sys::clock::now)
    }

    /// The same, by the clock `now`.
    #[inline(always)]
    pub fn note_by(
        &self,
        layer: Layer,
        operation: Operation,
        place: u64,
        now: impl FnOnce() -> Ticks,
    ) -> Ticks {
        let note = self.log.note(layer);
        note.describe(place, operation);
        let start = now();
        note.start.set(start.0);
        if in_flight::LAYERS.contains(&layer) {
            note.depth.add(1);
        }
        start
    }

    /// Takes the note back.
    #[inline(always)]
    pub fn returned(&self, layer: Layer) {
        let note = self.log.note(layer);
        if in_flight::LAYERS.contains(&layer) {
            note.depth.add(u32::MAX);
        }
        note.start.set(0);
    }
}

impl Busy {
    /// The shard itself, for use after this update.
    #[inline(always)]
    pub fn shard(&self) -> &'static Shard {
        self.0
    }

    /// The segment.
    #[inline(always)]
    pub fn arena(&self) -> &'static Arena {
        &self.0.process.arena
    }

    /// Where this shard's new objects go.
    #[inline(always)]
    pub fn slab(&self) -> &'static Slab {
        &self.0.slab
    }

    /// The tree of names.
    #[inline(always)]
    pub fn names(&self) -> Names<'static> {
        Names { arena: self.arena(), slab: self.slab() }
    }

    /// This shard's record of a place.
    pub fn record(&self, place: Place, layer: Layer) -> Option<Account> {
        if process::skips(layer) {
            return None;
        }
        let writer =
            Writer::find(self.names(), self.id, place, layer).or_else(|| lose(self.arena()))?;
        let node = self.arena().get(place.node())?;
        Some(self.account(writer, (place, node), layer, node.is_excluded()))
    }

    /// The same, for a place whose node is at hand, if it has one.
    #[inline(always)]
    pub fn record_at(
        &self,
        place: Place,
        node: Option<&'static Node>,
        layer: Layer,
    ) -> Option<Account> {
        match node.filter(|node| !node.is_excluded() && !process::skips(layer)) {
            Some(node) => {
                let writer = Writer::find_at(self.names(), self.id, (place, node), layer);
                Some(self.account(
                    writer.or_else(|| lose(self.arena()))?,
                    (place, node),
                    layer,
                    false,
                ))
            }
            None => self.record(place, layer),
        }
    }

    /// This shard's record of a node that is not excluded, if it has one already.
    #[inline(always)]
    pub fn known_record(&self, place: Place, node: &'static Node, layer: Layer) -> Option<Account> {
        Some(self.account(
            Writer::known(self.names(), self.id, node, layer)?,
            (place, node),
            layer,
            false,
        ))
    }

    #[inline(always)]
    fn account(
        &self,
        writer: Writer<'static>,
        at: (Place, &Node),
        layer: Layer,
        excluded: bool,
    ) -> Account {
        let rows = &self.0.log.amounts;
        let amounts = &rows[if excluded { rows.len() - 1 } else { layer.0.into() }];
        let subject = (rarely(self.is_traced) && !excluded).then(|| Subject::file(layer, at.0));
        let load = in_flight::LAYERS
            .contains(&layer)
            .then(|| self.mounts.find(self.names(), self.log, at));
        Account { writer, amounts, load: load.flatten(), subject }
    }

    /// The place here of `place` in the segment of `process`, which may be a parent.
    #[inline]
    pub fn adopt(&self, process: &Process, place: Place) -> Option<Place> {
        if ptr::eq(process, self.process) {
            Some(place)
        } else {
            self.names().adopt(&process.arena, place)
        }
    }

    /// Lends `work` the shard's buffer. The job's stack may be too small for one.
    pub fn with_scratch<T>(&self, work: impl FnOnce(&mut [u8]) -> T) -> T {
        // SAFETY: the buffer is this shard's, the shard is busy, and no `work` comes back here.
        work(unsafe { &mut *self.scratch })
    }
}

/// Where a shard counts the calls on one file in one layer.
#[derive(Clone, Copy)]
pub struct Account {
    /// Its record.
    pub writer: Writer<'static>,
    /// Its row of the shard's current time bin.
    pub amounts: &'static [U64; METRICS],
    /// The shard's sums for its mount, in a layer whose calls are the kernel's.
    pub load: Option<&'static LoadTally>,
    /// What its calls are traced as, if they are.
    pub subject: Option<Subject>,
}
