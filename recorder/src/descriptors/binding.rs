//! What a lane remembers of each descriptor, so that a call finds its counters by one index and one
//! comparison. A binding holds until its descriptor's tag changes.

use core::cell::Cell;
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::compiler_fence;

use logfile::{Direction, Layer};

use super::{Cursor, Descriptor, OpenFile, Tag};
use crate::lane::{Account, Busy};
use crate::segment::harvest::POOL_BLOCK;
use crate::segment::layout::{Flow, Plain, StreamFlow};
use crate::segment::names::Place;
use crate::segment::tally::Writer;
use crate::sys::memory::{self, Zeroed};

/// Two per descriptor: one for POSIX and one for STDIO.
const FIRST_SIZE: usize = 128;
/// Beyond this, descriptors share bindings.
const MAX_SIZE: usize = 1 << 16;

/// A lane's way from a descriptor to its counters.
#[derive(Clone, Copy)]
pub struct Bound {
    /// Where its calls are counted.
    pub account: Account,
    /// Its open file; none if the descriptor was closed during the call.
    pub file: Option<&'static OpenFile>,
    /// What this lane's `pread`s and `pwrite`s are compared with.
    pub cursor: &'static Cursor,
    /// Whether writes go to the end. It is a copy, so that `pwrite` reads no shared cache line.
    pub appends: bool,
    /// What an aligned offset is a multiple of; never zero.
    pub block: u64,
}

/// One descriptor in one layer.
pub struct Binding {
    /// None while the binding is empty or being changed.
    descriptor: Cell<Option<&'static Descriptor>>,
    fd: Cell<c_int>,
    tag: Cell<u64>,
    /// The file's place; zero if its calls are not counted, and `bound` then means nothing.
    place: Cell<u64>,
    bound: Cell<MaybeUninit<Bound>>,
    flows: [Cell<*const ()>; 2],
    own_cursor: Cursor,
}

// SAFETY: zeros are an empty binding.
unsafe impl Zeroed for Binding {}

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

    /// The descriptor, unless this is a lane's spare binding.
    #[inline(always)]
    pub fn descriptor(&self) -> Option<&'static Descriptor> {
        self.descriptor.get()
    }

    /// The way to the file's counters; none if its calls are not counted.
    #[inline(always)]
    pub fn bound(&self) -> Option<&Bound> {
        // SAFETY: `fill` writes it before it sets a place. Only an update calls `fill`, before it
        // asks for this, and no other update of the lane runs meanwhile.
        (self.place.get() != 0).then(|| unsafe { (*self.bound.as_ptr()).assume_init_ref() })
    }

    /// The record's part for a direction, in the POSIX layer, once that has its full size.
    #[inline(always)]
    pub fn flow(&self, direction: Direction) -> Option<&'static Flow> {
        self.part(direction, Writer::busy_flow)
    }

    /// The record's part for a direction, in the STDIO layer.
    #[inline(always)]
    pub fn stream_flow(&self, direction: Direction) -> Option<&'static StreamFlow> {
        self.part(direction, Writer::stream_flow)
    }

    #[inline(always)]
    fn part<T: Plain>(
        &self,
        direction: Direction,
        get: impl Fn(&Writer<'static>, Direction) -> Option<&'static T>,
    ) -> Option<&'static T> {
        #[cold]
        fn find<T: Plain>(
            binding: &Binding,
            direction: Direction,
            get: impl Fn(&Writer<'static>, Direction) -> Option<&'static T>,
        ) -> Option<&'static T> {
            let flow = get(&binding.bound()?.account.writer, direction)?;
            binding.flows[direction as usize].set(ptr::from_ref(flow).cast());
            Some(flow)
        }
        // SAFETY: null, or what `find` got from a lasting segment. A binding is of one layer, and
        // so is always asked for the same type.
        unsafe { self.flows[direction as usize].get().cast::<T>().as_ref() }
            .or_else(|| find(self, direction, get))
    }

    fn fill(
        &'static self,
        lane: &Busy,
        layer: Layer,
        place: Option<Place>,
        file: Option<&'static OpenFile>,
    ) {
        self.place.set(0);
        let Some((place, account)) =
            place.and_then(|place| Some((place, lane.record(place, layer)?)))
        else {
            return;
        };
        let me = ptr::from_ref(&**lane).addr();
        let is_mine = |file: &&OpenFile| {
            if file.first_user.load(Relaxed) == 0 {
                file.first_user.store(me, Relaxed);
            }
            file.first_user.load(Relaxed) == me
        };
        let cursor = file.filter(is_mine).map_or(&self.own_cursor, |file| &file.cursor);
        let block =
            lane.names().node(place).map(|node| node.block_size()).filter(|&block| block != 0);
        let appends = file.is_some_and(|file| file.appends.load(Relaxed));
        self.bound.set(MaybeUninit::new(Bound {
            account,
            file,
            cursor,
            appends,
            block: block.unwrap_or(POOL_BLOCK).into(),
        }));
        self.flows.iter().for_each(|flow| flow.set(ptr::null()));
        self.own_cursor.iter().for_each(|last| last.set(0));
        self.place.set(place.bits());
    }
}

/// A lane's bindings.
pub struct Bindings {
    /// At least `len` of them. A table is left mapped when it is outgrown, since the code that a
    /// signal interrupted may be looking at it.
    table: Cell<*const Binding>,
    len: Cell<usize>,
    spare: Binding,
}

impl Default for Bindings {
    fn default() -> Self {
        Bindings {
            table: Cell::new(ptr::dangling()),
            len: Cell::new(0),
            // SAFETY: zeros are an empty binding.
            spare: unsafe { core::mem::zeroed() },
        }
    }
}

#[inline(always)]
fn index(fd: c_int, layer: Layer) -> usize {
    (fd as u32 as usize) << 1 | usize::from(layer == Layer::STDIO)
}

impl Bindings {
    #[inline(always)]
    fn table(&self) -> &'static [Binding] {
        // The length first: if a signal handler grows the table in between, it is still no more
        // than the new table has.
        let len = self.len.get();
        compiler_fence(SeqCst);
        // SAFETY: `grow` stores a lasting table before it stores that table's length.
        unsafe { core::slice::from_raw_parts(self.table.get(), len) }
    }

    /// The binding of a descriptor, if it still holds.
    #[inline(always)]
    pub fn get(&self, fd: c_int, layer: Layer) -> Option<&'static Binding> {
        let binding = self.table().get(index(fd, layer) & (MAX_SIZE - 1))?;
        (binding.fd.get() == fd && binding.descriptor.get()?.tag() == binding.tag())
            .then_some(binding)
    }

    /// Binds a descriptor that has `tag`, which is not unknown.
    pub fn bind(
        lane: &Busy,
        fd: c_int,
        layer: Layer,
        descriptor: &'static Descriptor,
        tag: Tag,
    ) -> Option<&'static Binding> {
        let index = index(fd, layer) & (MAX_SIZE - 1);
        if index >= lane.bindings.table().len() {
            lane.bindings.grow((index + 1).next_power_of_two().max(FIRST_SIZE))?;
        }
        let binding = &lane.bindings.table()[index];
        binding.descriptor.set(None);
        compiler_fence(SeqCst);
        let file = tag.file();
        let name = file.and_then(OpenFile::name);
        // The open file's room may have been reused while its name was being read.
        crate::sys::atomic::fence(core::sync::atomic::Ordering::Acquire);
        let name = name.filter(|_| descriptor.tag() == tag);
        binding.fill(
            lane,
            layer,
            name.and_then(|(process, place)| lane.adopt(process, place)),
            file,
        );
        binding.fd.set(fd);
        binding.tag.set(tag.0);
        compiler_fence(SeqCst);
        binding.descriptor.set(Some(descriptor));
        Some(binding)
    }

    /// Binds a file that has no descriptor, for the length of one update.
    pub fn bind_spare(lane: &Busy, layer: Layer, place: Place) -> &'static Binding {
        let spare = &lane.lane().bindings.spare;
        spare.fill(lane, layer, Some(place), None);
        spare
    }

    #[cold]
    fn grow(&self, size: usize) -> Option<()> {
        let (old, new) = (self.table(), memory::forever::<Binding>(size)?);
        for (old, new) in old.iter().zip(new).filter(|(old, _)| old.descriptor.get().is_some()) {
            // SAFETY: both are this lane's, and a binding may be copied bit by bit. Its cursor may
            // point into the old table, which stays mapped.
            unsafe { ptr::copy_nonoverlapping(old, ptr::from_ref(new).cast_mut(), 1) };
        }
        self.table.set(new.as_ptr());
        compiler_fence(SeqCst);
        self.len.set(size);
        Some(())
    }
}
