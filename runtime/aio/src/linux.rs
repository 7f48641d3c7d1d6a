//! Linux AIO, through libaio or `syscall`.
//!
//! A context is the address of the ring in which the kernel posts its completions. They are read
//! from there, behind a cursor of our own, so it makes no difference who reaps them or how. Where
//! there is no such ring (gVisor), they are read from what `io_getevents` returns.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64};

use logfile::Counter;
use logfile::Direction::{Read, Write};
use recorder::calls::request::{Request, Work};
use recorder::{calls, process};
use sys::peek::{self, Reader};
use sys::{memory, thread};
use zerocopy::FromBytes;

use super::buffers::Buffers;
use super::notes::{Note, Notes};
use super::queues::{Held, Queues};

pub(super) const PREAD: u16 = 0;
pub(super) const PWRITE: u16 = 1;
pub(super) const FSYNC: u16 = 2;
pub(super) const FDSYNC: u16 = 3;
pub(super) const PREADV: u16 = 7;
pub(super) const PWRITEV: u16 = 8;

const RING_MAGIC: u32 = 0xa10a_10a1;

/// A `struct iocb`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub(super) struct Block {
    pub data: u64,
    key: u32,
    pub flags: u32,
    pub opcode: u16,
    priority: i16,
    pub fd: i32,
    pub buffer: u64,
    pub len: u64,
    pub offset: i64,
    rest: [u64; 2],
}

/// A `struct io_event`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub(super) struct Event {
    pub data: u64,
    pub block: u64,
    pub result: i64,
    second_result: i64,
}

/// The kernel's `struct aio_ring`, which the events follow. No header has it, but libaio and fio
/// rely on it too.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
struct Header {
    id: u32,
    entries: u32,
    head: u32,
    tail: u32,
    magic: u32,
    compatible_features: u32,
    incompatible_features: u32,
    len: u32,
}

struct Context {
    address: usize,
    /// The size of its ring; zero if that cannot be read.
    entries: u64,
    /// How many events have been read from the ring.
    cursor: AtomicU64,
    submitted: AtomicU32,
}

static CONTEXTS: Queues<Context> = Queues::new();
static NOTES: Notes<()> = Notes::new();

/// The kernel copies a block, so programs reuse one for many requests that differ in their data.
fn tag(block: u64, data: u64) -> u64 {
    block ^ data.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

fn ring_at(address: usize) -> Option<Header> {
    Reader::wary().get::<Header>(address).filter(|ring| {
        (ring.magic, ring.incompatible_features, ring.len as usize)
            == (RING_MAGIC, 0, size_of::<Header>())
    })
}

fn adopt(address: usize) -> Option<Held<Context>> {
    let (entries, tail) = ring_at(address).map_or((0, 0), |ring| (ring.entries, ring.tail));
    let (entries, cursor) = (entries.into(), AtomicU64::new(tail.into()));
    CONTEXTS.add(address as u64, Context { address, entries, cursor, submitted: 0.into() })
}

impl Held<Context> {
    fn note(&self, serial: u32, address: u64, block: Block) {
        let transfer = |direction, buffers: Buffers| {
            // Here -1 is a bad offset like any other, and the request fails.
            Some((buffers.transfer(direction, block.offset.max(0), block.flags), buffers.len))
        };
        let asked = match block.opcode {
            PREAD => transfer(Read, Buffers::one(block.buffer, block.len)),
            PWRITE => transfer(Write, Buffers::one(block.buffer, block.len)),
            PREADV => transfer(Read, Buffers::vector(block.buffer, block.len)),
            PWRITEV => transfer(Write, Buffers::vector(block.buffer, block.len)),
            FSYNC => Some((Work::Sync(Counter::Fsyncs), 0)),
            FDSYNC => Some((Work::Sync(Counter::Fdatasyncs), 0)),
            _ => None,
        };
        let request = asked.and_then(|(work, _)| Request::on(block.fd, work));
        let (queue, tag, full) = (self.id, tag(address, block.data), asked.map(|(_, len)| len));
        if !NOTES.add(Note { queue, tag, serial, full, silent: false, request, extra: () }) {
            request.inspect(|request| request.lost());
        }
    }

    fn completed(&self, event: Event) {
        match NOTES.claim(self.id, tag(event.block, event.data), event.result, true) {
            Some((Note { request: Some(request), .. }, true)) => {
                request.completed(event.result as isize)
            }
            Some((_, false)) => calls::count(Counter::LostCalls, 1),
            _ => {}
        }
    }

    /// Counts the events that are new in the ring. Every submission does this first, and the kernel
    /// takes no more requests than the ring holds, so the ring does not lap the cursor.
    fn scan(&self) {
        let ring = self.address as *mut Header;
        loop {
            // Pairs with the exchange below, so the tail that is read next is not behind it.
            let cursor = self.cursor.load(Acquire);
            let Some(index) = cursor.checked_rem(self.entries) else { return };
            // SAFETY: the ring, or zeros in its place, is mapped while the context is held, and has
            // that many events. The kernel writes an event before it moves the tail.
            let event = unsafe {
                let tail = u64::from(AtomicU32::from_ptr(&raw mut (*ring).tail).load(Acquire));
                if tail == index || tail >= self.entries {
                    return;
                }
                ring.add(1).cast::<Event>().add(index as usize).read_volatile()
            };
            if self.cursor.compare_exchange(cursor, cursor + 1, AcqRel, Relaxed).is_ok() {
                self.completed(event);
            }
        }
    }

    /// Gives up on what is still in flight: the kernel will finish it, and tell nobody.
    fn abandon(&self) {
        NOTES.of(self.id).filter_map(|entry| entry.take()?.request).for_each(Request::lost);
    }

    /// The last look, at a context that may have been destroyed unseen.
    fn settle(&self) {
        if ring_at(self.address).is_some_and(|ring| u64::from(ring.entries) == self.entries) {
            self.scan();
        }
        self.abandon();
    }
}

/// Whether the caller is the inner of two hooks that one call passes: libaio's, then `syscall`.
fn is_forwarded(argument: usize) -> bool {
    let forwarded = &thread::current().forwarded;
    argument != 0 && forwarded.get() == argument && forwarded.replace(0) != 0
}

fn forwarding(argument: usize, real: impl FnOnce() -> i64) -> i64 {
    let forwarded = &thread::current().forwarded;
    // This may be a signal handler that came between another call's two hooks.
    let interrupted = forwarded.replace(argument);
    let result = real();
    forwarded.set(interrupted);
    result
}

/// To be called once the kernel has stored a new context at `place`.
pub fn created(place: usize) {
    if let Some(address) = peek::read::<u64>(place).filter(|_| process::is_recording()) {
        if let Some(stale) = CONTEXTS.find(address) {
            CONTEXTS.retire(&stale);
            stale.abandon();
        }
        adopt(address as usize);
    }
}

/// To be called before a context is destroyed. It returns the id to destroy it by.
pub fn destroying(id: usize) -> usize {
    let Some(context) = CONTEXTS.find(id as u64) else { return id };
    let is_alone = CONTEXTS.retire(&context);
    context.settle();
    let len = size_of::<Header>() + context.entries as usize * size_of::<Event>();
    if is_alone || context.entries == 0 || ring_at(id).is_none() {
        return id;
    }
    // SAFETY: the job is giving the ring up, and a late holder takes zeros for an empty one. The
    // kernel follows a ring that moves, and then knows the context by its new address.
    unsafe { memory::swap_for_zeros(id as *mut u8, len) }.map_or(id, |moved| moved.addr().get())
}

/// The blocks of a list with their addresses, as far as the kernel will be able to read them.
fn blocks(list: usize, range: core::ops::Range<usize>) -> impl Iterator<Item = (u64, Block)> {
    let first = list.wrapping_add(range.start * size_of::<u64>());
    let (addresses, mut reader) = (Reader::default().array::<u64>(first), Reader::default());
    addresses.take(range.len()).map_while(move |at| Some((at, reader.get(at as usize)?)))
}

/// Follows `real`, an `io_submit`, which returns how many blocks it took, or an error.
pub fn submit(context: usize, count: i64, list: usize, real: impl FnOnce() -> i64) -> i64 {
    if is_forwarded(list) || !process::is_recording() {
        return real();
    }
    let Some(held) = CONTEXTS.find(context as u64).or_else(|| adopt(context)) else {
        calls::count(Counter::LostCalls, count.max(0) as u64);
        return real();
    };
    held.scan();
    let count = count.clamp(0, i32::MAX.into()) as usize;
    let (queue, first) = (held.id, held.submitted.fetch_add(count as u32, Relaxed));
    let serial = |index: usize| first.wrapping_add(index as u32);
    for (index, (address, block)) in blocks(list, 0..count).enumerate() {
        held.note(serial(index), address, block);
    }
    drop(held);

    let result = forwarding(list, real);
    // An error is about the first block, and a full queue is no failure of its file.
    let error = if result == -1 { sys::errno().into() } else { -result };
    let failed = result < 0 && error != libc::EAGAIN.into();
    let taken = result.max(0) as usize;
    for (index, (address, block)) in (taken..).zip(blocks(list, taken..count)) {
        let note = NOTES.take(queue, tag(address, block.data), serial(index));
        if let Some(request) = note.and_then(|note| note.request).filter(|_| failed && index == 0) {
            request.completed(-1);
        }
    }
    collect(context);
    result
}

/// Counts what has completed in a context's ring.
pub fn collect(context: usize) {
    CONTEXTS.find(context as u64).inspect(|context| context.scan());
}

/// Follows `real`, which stores events at `events` and returns how many, or an error.
pub fn reap(context: usize, events: usize, real: impl FnOnce() -> i64) -> i64 {
    if is_forwarded(events) {
        return real();
    }
    // What has completed is counted now, since the job may be killed while it waits.
    collect(context);
    let result = forwarding(events, real);
    match CONTEXTS.find(context as u64) {
        Some(context) if context.entries == 0 => {
            let events = Reader::default().array(events).take(result.max(0) as usize);
            events.for_each(|event| context.completed(event));
        }
        Some(context) => context.scan(),
        None => {}
    }
    result
}

pub(super) fn settle_all() {
    CONTEXTS.all().for_each(|context| context.settle());
}
