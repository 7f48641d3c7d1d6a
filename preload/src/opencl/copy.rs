//! The commands that move data. Each has its queue as its first argument.
//!
//! A map counts as a copy to the host, and the end of a map for writing as a copy back. A device
//! that shares the host's memory may need neither.

use interpose::Intercepted;
use logfile::{Activity, Operation};
use recorder::calls::device::{Event, Fate};
use sys::registry::Registry;

use super::memory::{self, Memory};
use super::{counting, failure, query, succeeded};

/// `CL_MAP_READ` and `CL_MAP_WRITE_INVALIDATE_REGION`.
const MAP_READ: usize = 1;
const MAP_INVALIDATE: usize = 4;

/// By address: the buffer (zero for SVM), and the bytes that go back at the end of the map.
static MAPS: Registry<(usize, Option<u64>)> = Registry::new();

/// Which argument gives a copy's size.
#[derive(Clone, Copy)]
pub enum Size {
    /// It is the bytes.
    Bytes(usize),
    /// It points at the bytes in a row, the rows and the slices.
    Region(usize),
}

impl Size {
    /// # Safety
    /// The call must have succeeded.
    unsafe fn of(self, call: &Intercepted<'_>) -> u64 {
        match self {
            Size::Bytes(at) => call.words[at] as u64,
            Size::Region(at) => {
                // SAFETY: the call has read the region.
                unsafe { call.read::<[u64; 3]>(at) }.into_iter().fold(1, u64::saturating_mul)
            }
        }
    }
}

/// A command that was accepted. `blocking` is a `cl_bool`.
fn command(call: &Intercepted<'_>, activity: Activity, bytes: u64, blocking: usize) -> Event {
    let fate = if blocking as u32 != 0 { Fate::Done } else { Fate::Enqueued };
    Event { bytes, ..Event::plain(activity, query::device_of_queue(call, call.words[0]), fate) }
}

/// Counts a read or write of a buffer, whose host memory is argument `host_at`.
///
/// # Safety
/// `size` must be right for the function.
pub unsafe fn with_host(
    call: &Intercepted<'_>,
    way: Activity,
    size: Size,
    host_at: usize,
) -> usize {
    counting(call, Operation::COPY, |status| {
        if !succeeded(status) {
            return Some(failure(way));
        }
        let pinned = memory::at(call.words[host_at]).and_then(Memory::is_pinned);
        // SAFETY: the call has succeeded.
        Some(Event { pinned, ..command(call, way, unsafe { size.of(call) }, call.words[2]) })
    })
}

/// Counts a copy from buffer to buffer.
///
/// # Safety
/// `size` must be right for the function.
pub unsafe fn between_buffers(call: &Intercepted<'_>, size: Size) -> usize {
    const WAY: Activity = Activity::DEVICE_TO_DEVICE;
    counting(call, Operation::COPY, |status| {
        // SAFETY: it is called only if the call has succeeded.
        let accepted = || command(call, WAY, unsafe { size.of(call) }, 0);
        Some(if succeeded(status) { accepted() } else { failure(WAY) })
    })
}

/// Counts a copy of SVM or USM.
pub fn between_pointers(call: &Intercepted<'_>) -> usize {
    let [queue, blocking, to, from, bytes, ..] = *call.words;
    // Before the call: once a copy is under way, another thread may see its end and free both.
    let tracked = [from, to].map(memory::at);
    counting(call, Operation::COPY, |status| {
        let ask = |address| succeeded(status).then(|| query::memory_at(call, queue, address))?;
        let ends = [tracked[0].or_else(|| ask(from)), tracked[1].or_else(|| ask(to))];
        // If one end's allocation was seen, so would the other's have been.
        let is_device = ends.map(|end| end.is_some_and(Memory::is_device));
        let (way, host) = match is_device {
            _ if ends == [None; 2] => (Activity::UNKNOWN_DIRECTION, None),
            [false, true] => (Activity::HOST_TO_DEVICE, ends[0]),
            [true, false] => (Activity::DEVICE_TO_HOST, ends[1]),
            [true, true] => (Activity::DEVICE_TO_DEVICE, None),
            [false, false] => (Activity::HOST_TO_HOST, None),
        };
        let pinned = host.and_then(Memory::is_pinned);
        let accepted = || Event { pinned, ..command(call, way, bytes as u64, blocking) };
        Some(if succeeded(status) { accepted() } else { failure(way) })
    })
}

/// Notes a map of `address`, and tells what it did. With `flags` of none, nothing is copied.
fn mapped(
    call: &Intercepted<'_>,
    (buffer, address): (usize, usize),
    flags: Option<usize>,
    bytes: u64,
    blocking: usize,
) -> Option<Event> {
    MAPS.insert(address as u64, (buffer, flags.filter(|&flags| flags != MAP_READ).map(|_| bytes)));
    if flags.is_some_and(|flags| flags & MAP_INVALIDATE == 0) {
        return Some(command(call, Activity::DEVICE_TO_HOST, bytes, blocking));
    }
    (blocking as u32 != 0).then(|| command(call, Activity::SYNCHRONIZE, 0, blocking))
}

pub fn map_buffer(call: &Intercepted<'_>) -> usize {
    let [_, buffer, blocking, flags, _, bytes, ..] = *call.words;
    counting(call, Operation::COPY, |address| match address {
        0 => Some(failure(Activity::DEVICE_TO_HOST)),
        _ => mapped(call, (buffer, address), Some(flags), bytes as u64, blocking),
    })
}

pub fn map_svm(call: &Intercepted<'_>) -> usize {
    let [_, blocking, flags, address, bytes, ..] = *call.words;
    counting(call, Operation::COPY, |status| {
        if !succeeded(status) {
            return Some(failure(Activity::DEVICE_TO_HOST));
        }
        // Fine-grained memory is the host's to use at any time.
        let flags = (memory::at(address) != Some(Memory::Shared)).then_some(flags);
        mapped(call, (0, address), flags, bytes as u64, blocking)
    })
}

pub fn unmap(call: &Intercepted<'_>, buffer: usize, address: usize) -> usize {
    counting(call, Operation::COPY, |status| {
        if !succeeded(status) {
            return Some(failure(Activity::HOST_TO_DEVICE));
        }
        let mut maps = MAPS.entries(address as u64).filter(|map| map.value.0 == buffer);
        let (_, written) = maps.find_map(|map| map.take())?;
        Some(command(call, Activity::HOST_TO_DEVICE, written?, 0))
    })
}
