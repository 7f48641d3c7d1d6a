//! What a shard remembers of each descriptor, so that a call finds its counters by one index and
//! one comparison. A binding holds until its descriptor's tag changes.

use core::cell::Cell;
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;

use logfile::{Direction, Layer};
use segment::decode::POOL_BLOCK;
use segment::layout::{Flow, Node, Plain, StreamFlow, U64};
use segment::names::Place;
use segment::tally::Writer;
use segment::values::LastSlot;
use sys::hint::usually;
use sys::memory::{self};
use sys::{clock, thread};
use zerocopy::FromZeros;

use super::{Account, Busy};
use crate::descriptors::{Cursor, Descriptor, Learnt, OpenFile, Tag};

/// The descriptors that a shard's first table has room for.
const FIRST_SIZE: usize = 32;
/// Descriptors below this have bindings of their own. The others share as many again.
const UNSHARED: usize = 1 << 14;

/// A file as one shard counts it in one layer.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Its name.
    pub place: Place,
    /// Where its calls are counted.
    pub account: Account,
    /// Its block size, or zero.
    pub block: u32,
    /// Whether its close must look at it: its layout on Lustre may still change, or its inode is
    /// kept.
    pub wants_look: bool,
}

impl Entry {
    /// The entry of the file at `place`; none if its calls are not counted.
    pub fn of(shard: &Busy, place: Place, layer: Layer) -> Option<Entry> {
        Entry::at(shard, place, shard.names().node(place), layer)
    }

    /// The same, with the place's node at hand, if it has one.
    #[inline(always)]
    pub fn at(
        shard: &Busy,
        place: Place,
        node: Option<&'static Node>,
        layer: Layer,
    ) -> Option<Entry> {
        let block = node.map_or(0, |node| node.block_size());
        let wants_look = node.is_some_and(|node| node.wants_look());
        Some(Entry { place, account: shard.record_at(place, node, layer)?, block, wants_look })
    }
}

/// A shard's way from a descriptor to its counters.
#[derive(Clone, Copy)]
pub struct Bound {
    /// Where its calls are counted.
    pub account: Account,
    /// Its open file; none if the descriptor was closed during the call.
    pub file: Option<&'static OpenFile>,
    /// Whether writes go to the end. It is a copy, so that `pwrite` reads no shared cache line.
    pub appends: bool,
    /// What an aligned offset is a multiple of; never zero.
    pub block: u32,
    /// As in [`Entry`].
    pub wants_look: bool,
}

/// A binding's reads, or its writes.
#[derive(FromZeros)]
pub struct Way {
    /// The record's part for the direction, once that has its full size; or null.
    flow: Cell<*const ()>,
    /// Null until the first transfer.
    last: Cell<*const U64>,
    /// Where the last stride was counted.
    pub stride: LastSlot<'static>,
}

impl Way {
    /// The last byte that this shard's next `pread` or `pwrite` is compared with.
    #[inline(always)]
    pub fn last(&self) -> &U64 {
        // SAFETY: a way is handed out only once this is set, and the cell is in an open file or a
        // binding, neither of which is ever unmapped.
        unsafe { self.last.get().as_ref().unwrap_unchecked() }
    }
}

/// One descriptor in one layer. What the usual call reads comes first.
#[derive(FromZeros)]
#[repr(C)]
pub struct Binding {
    /// The descriptor again, if its calls are routine: the binding is whole and its alone, the file
    /// is counted, and, but for a stream's, ticks are cycles. The usual call tests only this word.
    routine: Cell<Option<&'static Descriptor>>,
    tag: Cell<u64>,
    /// The file's place; zero if its calls are not counted, and `bound` then means nothing.
    place: Cell<u64>,
    ways: [Way; 2],
    bound: Cell<MaybeUninit<Bound>>,
    /// None while the binding is empty or being changed.
    descriptor: Cell<Option<&'static Descriptor>>,
    fd: Cell<c_int>,
    own_cursor: Cursor,
}

impl Binding {
    /// The descriptor's tag when it was bound.
    #[inline(always)]
    pub fn tag(&self) -> Tag {
        Tag(self.tag.get())
    }

    /// The file; none if its calls are not counted.
    #[inline(always)]
    pub fn place(&self) -> Option<Place> {
        Place::from_bits(self.place.get())
    }

    /// The descriptor, unless this is a shard's spare binding.
    #[inline(always)]
    pub fn descriptor(&self) -> Option<&'static Descriptor> {
        self.descriptor.get()
    }

    /// This binding, if it is a routine one of `descriptor` and still holds.
    #[inline(always)]
    pub fn held_on(&'static self, descriptor: &'static Descriptor) -> Option<Held> {
        let is_its = usually(self.routine.get().is_some_and(|its| ptr::eq(its, descriptor)));
        Some(Held { binding: self, descriptor, tag: self.tag() })
            .filter(|held| is_its && held.stands())
    }

    /// The way to the file's counters; none if its calls are not counted.
    #[inline(always)]
    pub fn bound(&self) -> Option<&Bound> {
        // SAFETY: `fill` writes it before it sets a place. Only an update calls `fill`, before it
        // asks for this, and no other update of the shard runs meanwhile.
        (self.place.get() != 0).then(|| unsafe { (*self.bound.as_ptr()).assume_init_ref() })
    }

    /// A direction in the POSIX layer, if [`Binding::way`] has found its flow before.
    #[inline(always)]
    pub fn known_way(&self, direction: Direction) -> Option<(&Way, &'static Flow)> {
        Some((&self.ways[direction as usize], self.known_part(direction)?))
    }

    /// A direction in the POSIX layer, and its flow once that has its full size.
    #[inline]
    pub fn way(&self, shard: &Busy, direction: Direction) -> (&Way, Option<&'static Flow>) {
        let way = &self.ways[direction as usize];
        if way.last.get().is_null() {
            let me = ptr::from_ref(&**shard).addr();
            let file = self.bound().and_then(|bound| bound.file).filter(|it| it.claim_cursor(me));
            self.own_cursor[direction as usize].set(0);
            way.stride.clear();
            // A signal handler may jump out of this at any point.
            compiler_fence(SeqCst);
            way.last.set(&file.map_or(&self.own_cursor, |file| &file.cursor)[direction as usize]);
            compiler_fence(SeqCst);
        }
        (way, self.known_part(direction).or_else(|| self.find_part(direction, Writer::busy_flow)))
    }

    /// The record's part for a direction, in the STDIO layer.
    #[inline(always)]
    pub fn stream_flow(&self, direction: Direction) -> Option<&'static StreamFlow> {
        self.known_part(direction).or_else(|| self.find_part(direction, Writer::stream_flow))
    }

    /// The same, if it has been found before.
    #[inline(always)]
    pub fn known_stream_flow(&self, direction: Direction) -> Option<&'static StreamFlow> {
        self.known_part(direction)
    }

    #[inline(always)]
    fn known_part<T: Plain>(&self, direction: Direction) -> Option<&'static T> {
        // SAFETY: null, or what `find_part` got from a lasting segment. A binding is of one layer,
        // and so is always asked for the same type.
        unsafe { self.ways[direction as usize].flow.get().cast::<T>().as_ref() }
    }

    #[cold]
    fn find_part<T: Plain>(
        &self,
        direction: Direction,
        get: impl Fn(&Writer<'static>, Direction) -> Option<&'static T>,
    ) -> Option<&'static T> {
        let flow = get(&self.bound()?.account.writer, direction)?;
        self.ways[direction as usize].flow.set(ptr::from_ref(flow).cast());
        Some(flow)
    }

    #[inline(always)]
    fn fill(&self, entry: Option<Entry>, file: Option<&'static OpenFile>) {
        self.place.set(0);
        for way in &self.ways {
            way.flow.set(ptr::null());
            way.last.set(ptr::null());
        }
        let Some(Entry { place, account, block, wants_look }) = entry else { return };
        let appends = file.is_some_and(|file| file.appends.load(Relaxed));
        let block = if block == 0 { POOL_BLOCK } else { block };
        self.bound.set(MaybeUninit::new(Bound { account, file, appends, block, wants_look }));
        self.place.set(place.bits());
    }
}

/// A routine binding, as a call found it. Checking afterwards that it still stands is less work
/// than finding it again.
#[derive(Clone, Copy)]
pub struct Held {
    /// The binding.
    pub binding: &'static Binding,
    /// Its descriptor, for good.
    pub descriptor: &'static Descriptor,
    /// The descriptor's tag.
    pub tag: Tag,
}

impl Held {
    /// Whether the descriptor is still what it was.
    #[inline(always)]
    pub fn stands(&self) -> bool {
        usually(self.descriptor.tag() == self.tag)
    }

    /// The bits of the file's place.
    #[inline(always)]
    pub fn place(&self) -> u64 {
        self.binding.place.get()
    }

    /// A copy of the way to the file's counters.
    #[inline(always)]
    pub fn copy_bound(&self) -> Bound {
        // SAFETY: a routine binding has been filled, and each field stays valid if it is filled
        // anew.
        unsafe { self.binding.bound.get().assume_init() }
    }

    /// The way to the file's counters, for an update of the shard that has the binding.
    #[inline(always)]
    pub fn bound<'a>(&self, _: &'a Busy) -> &'a Bound {
        // SAFETY: a routine binding has been filled, and only another update could be filling it.
        unsafe { (*self.binding.bound.as_ptr()).assume_init_ref() }
    }
}

/// The stream that a thread last read, or last wrote. A buffered call is so short that the chain of
/// loads from the thread to its shard, table, binding and descriptor would be much of its cost.
pub struct LastStream {
    /// Its descriptor's number.
    pub fd: Cell<c_int>,
    /// Its descriptor.
    pub descriptor: Cell<Option<&'static Descriptor>>,
    /// Its binding, in the shard that the thread has now.
    pub binding: Cell<Option<&'static Binding>>,
}

impl LastStream {
    /// This thread's, for a direction.
    #[inline(always)]
    pub fn of(direction: Direction) -> &'static LastStream {
        const { assert!(size_of::<[LastStream; 2]>() == size_of::<[usize; 6]>()) };
        let room = thread::current().last_streams.get().cast::<[LastStream; 2]>();
        // SAFETY: the room serves nothing else, is of that size, and starts as zeros, which stand
        // for no stream. It is not `Sync`, so the reference stays on this thread.
        unsafe { &(*room)[direction as usize] }
    }

    /// Makes the next call look its stream up.
    pub fn forget(&self) {
        self.descriptor.set(None);
        self.binding.set(None);
    }
}

/// A shard's bindings.
#[repr(C)]
pub struct Bindings {
    /// For POSIX and for STDIO, at least `len` each. A table is left mapped when it is outgrown,
    /// since the code that a signal interrupted may be looking at it.
    tables: [Cell<*const Binding>; 2],
    len: Cell<usize>,
    spare: Binding,
}

impl Default for Bindings {
    fn default() -> Self {
        Bindings {
            tables: [const { Cell::new(ptr::dangling()) }; 2],
            len: Cell::new(0),
            spare: FromZeros::new_zeroed(),
        }
    }
}

#[inline(always)]
fn index(fd: c_int) -> usize {
    let fd = fd as u32 as usize;
    if usually(fd < UNSHARED) { fd } else { UNSHARED + fd % UNSHARED }
}

impl Bindings {
    #[inline(always)]
    fn start(&self, layer: Layer) -> &Cell<*const Binding> {
        &self.tables[usize::from(layer == Layer::STDIO)]
    }

    #[inline(always)]
    fn table(&self, layer: Layer) -> &'static [Binding] {
        // The length first: if a signal handler grows the table in between, it is still no more
        // than the new table has.
        let len = self.len.get();
        compiler_fence(SeqCst);
        // SAFETY: `grow` stores a lasting table before it stores that table's length.
        unsafe { core::slice::from_raw_parts(self.start(layer).get(), len) }
    }

    /// The binding of a descriptor, if it is routine and still holds.
    #[inline(always)]
    pub fn routine(&self, fd: c_int, layer: Layer) -> Option<Held> {
        let binding = self.table(layer).get(fd as u32 as usize)?;
        // The tag first: a signal handler that binds anew in between also changes the descriptor's.
        let tag = binding.tag();
        compiler_fence(SeqCst);
        Some(Held { binding, descriptor: binding.routine.get()?, tag }).filter(Held::stands)
    }

    /// Sends the next POSIX call on each descriptor the long way.
    pub fn forget_routines(&self) {
        self.table(Layer::POSIX).iter().for_each(|binding| binding.routine.set(None));
    }

    /// The binding of a descriptor, if it still holds.
    #[inline(always)]
    pub fn get(&self, fd: c_int, layer: Layer) -> Option<&'static Binding> {
        let binding = self.table(layer).get(index(fd))?;
        (binding.fd.get() == fd && binding.descriptor.get()?.tag() == binding.tag())
            .then_some(binding)
    }

    /// The account that the number `fd` had last, if that was for `place`. A file has a record for
    /// each thread that opened it, so this spares a search past those that others are writing.
    #[inline(always)]
    pub fn last_account(shard: &Busy, fd: c_int, layer: Layer, place: Place) -> Option<Account> {
        let binding = shard.bindings.table(layer).get(index(fd))?;
        // A signal handler that jumped out of `bind_to` has left it with no descriptor.
        let is_its = binding.place.get() == place.bits() && binding.descriptor.get().is_some();
        Some(binding.bound().filter(|_| is_its && !shard.names().has_moved_records())?.account)
    }

    /// Binds a descriptor that has `tag`, which is not unknown.
    pub fn bind(
        shard: &Busy,
        fd: c_int,
        layer: Layer,
        descriptor: &'static Descriptor,
        tag: Tag,
    ) -> Option<&'static Binding> {
        let file = tag.file();
        let name = file.and_then(OpenFile::name);
        // The open file's room may have been reused while its name was being read. This pairs with
        // the fence in `make_file`.
        sys::atomic::fence(core::sync::atomic::Ordering::Acquire);
        let name = name.filter(|_| descriptor.tag() == tag);
        let place = name.and_then(|(process, place)| shard.adopt(process, place));
        let mut entry = place.and_then(|place| Entry::of(shard, place, layer));
        entry.iter_mut().for_each(|entry| entry.wants_look |= descriptor.watched().is_some());
        Bindings::bind_to(shard, fd, layer, Learnt { descriptor, tag, file }, entry)
    }

    /// The same, for one whose file is known already.
    #[inline(always)]
    pub fn bind_to(
        shard: &Busy,
        fd: c_int,
        layer: Layer,
        Learnt { descriptor, tag, file }: Learnt,
        entry: Option<Entry>,
    ) -> Option<&'static Binding> {
        let (bindings, index) = (&shard.bindings, index(fd));
        let binding = bindings.table(layer).get(index).or_else(|| bindings.grow(index, layer))?;
        binding.routine.set(None);
        binding.descriptor.set(None);
        compiler_fence(SeqCst);
        binding.fill(entry, file);
        binding.fd.set(fd);
        binding.tag.set(tag.0);
        compiler_fence(SeqCst);
        binding.descriptor.set(Some(descriptor));
        let has_clock = layer == Layer::STDIO || clock::uses_cycles();
        if usually(entry.is_some() && index < UNSHARED && has_clock) {
            binding.routine.set(Some(descriptor));
        }
        Some(binding)
    }

    /// Binds a file that has no descriptor, for the length of one update.
    pub fn bind_spare(shard: &Busy, layer: Layer, place: Place) -> &'static Binding {
        let spare = &shard.shard().bindings.spare;
        spare.fill(Entry::of(shard, place, layer), None);
        spare
    }

    /// Makes the tables reach `index`, and returns the binding there.
    #[cold]
    fn grow(&self, index: usize, layer: Layer) -> Option<&'static Binding> {
        let size = (index + 1).next_power_of_two().max(FIRST_SIZE);
        let tables = memory::forever::<Binding>(2 * size)?.chunks(size);
        for (layer, table) in [Layer::POSIX, Layer::STDIO].into_iter().zip(tables) {
            let pairs = self.table(layer).iter().zip(table);
            for (old, new) in pairs.filter(|(old, _)| old.descriptor.get().is_some()) {
                // SAFETY: both are this shard's, and a binding may be copied bit by bit. Its cursor
                // may point into the old table, which stays mapped.
                unsafe { ptr::copy_nonoverlapping(old, ptr::from_ref(new).cast_mut(), 1) };
            }
            compiler_fence(SeqCst);
            self.start(layer).set(table.as_ptr());
        }
        compiler_fence(SeqCst);
        self.len.set(size);
        self.table(layer).get(index)
    }
}
