//! The calls whose transfers complete later: in batches, and on streams.

use core::ptr::with_exposed_provenance as pointer;

use aio::cufile::stream::{self, Arguments, Queue};
use aio::cufile::{End, Handle, Transfer, batch};
use interpose::Intercepted;
use logfile::{Counter, Direction, Operation};
use recorder::calls::handle::Effect;
use recorder::calls::transfer::is_aligned;
use sys::peek::peek;
use sys::registry::Registry;
use sys::{clock, errno, set_errno, thread};

use super::layouts::{self, Event, Parameters};
use super::{counting, is_counted, is_inside, lose, succeeded};
use crate::query;

/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
/// cuFile refuses a batch of over 256 unless it is configured otherwise.
const LARGEST_BATCH: usize = 1 << 16;

/// The flags of the registered streams.
static FLAGS: Registry<u32> = Registry::new();

pub fn submit(call: &Intercepted<'_>) -> usize {
    let [id, count, list, ..] = *call.words;
    let (id, start, mut noted) = (id as u64, clock::now(), 0);
    let count = if is_counted() { LARGEST_BATCH.min(count as u32 as usize) } else { 0 };
    // cuFile has not vouched for the list yet.
    let nth = |index| peek::<Parameters>(list.wrapping_add(index * size_of::<Parameters>()));
    for request in (0..count).map_while(nth) {
        let transfer = Transfer {
            direction: match request.opcode {
                layouts::WRITE => Direction::Write,
                _ => Direction::Read,
            },
            offset: request.file_offset,
            aligned: is_aligned(pointer::<u8>(request.buffer.wrapping_add(request.buffer_offset))),
        };
        if let Some(on) = Handle::find(request.handle) {
            batch::submitting(id, start, request.cookie, on, transfer, request.size);
            noted += 1;
        }
    }
    counting(call, Operation::METADATA, None, |result, _| {
        if succeeded(result) {
            (noted..count).for_each(|_| lose());
        } else {
            batch::refused(id, start);
        }
    })
}

pub unsafe fn collect(call: &Intercepted<'_>) -> usize {
    counting(call, Operation::SYNC, None, |result, _| {
        // SAFETY: the call has succeeded, and so has stored a number and as many events.
        let count = if succeeded(result) { unsafe { call.read::<u32>(2) } } else { 0 };
        for index in 0..count as usize {
            // SAFETY: as above.
            let event = unsafe { pointer::<Event>(call.words[3]).add(index).read_unaligned() };
            let end = match event.status {
                layouts::WAITING | layouts::PENDING => continue,
                layouts::COMPLETE => event.result.try_into().map_or(End::Failed, End::Moved),
                layouts::CANCELED => End::Canceled,
                _ => End::Failed,
            };
            batch::collected(call.words[0] as u64, event.cookie, end);
        }
    })
}

pub fn cancel(call: &Intercepted<'_>) -> usize {
    counting(call, Operation::SYNC, None, |result, _| {
        if succeeded(result) {
            batch::canceled(call.words[0] as u64);
        }
    })
}

pub fn destroy(call: &Intercepted<'_>) -> usize {
    // First, since another thread may be given the same handle before the call has returned.
    batch::give_up(call.words[0] as u64);
    counting(call, Operation::CLOSE, None, |_, _| {})
}

pub fn register_stream(call: &Intercepted<'_>, flags: u32) -> usize {
    counting(call, Operation::SETUP, None, |result, _| {
        if succeeded(result) {
            FLAGS.remove(call.words[0] as u64);
            if flags != 0 {
                FLAGS.insert(call.words[0] as u64, flags);
            }
        }
    })
}

/// A stream's handle, made to tell the default streams apart.
fn identify(stream: usize, per_thread: bool) -> usize {
    match stream {
        0 if !per_thread => LEGACY,
        0 | PER_THREAD => core::ptr::from_ref(thread::current()).addr(),
        other => other,
    }
}

pub fn enqueue(call: &Intercepted<'_>, direction: Direction) -> usize {
    let [id, buffer, size, offset, within, result_at, on, ..] = *call.words;
    let handle = Handle::find(id as u64);
    counting(call, direction.into(), handle.map(|handle| handle.file), |result, span| {
        match handle {
            None if succeeded(result) => lose(),
            None => {}
            Some(Handle { file, .. }) if !succeeded(result) => {
                file.count(span, Effect::Failed(Some(direction)));
            }
            Some(Handle { file, .. }) if query::is_capturing(on, || false) => {
                file.count(span, Effect::Other(&[Counter::CapturedTransfers]));
            }
            Some(handle) => {
                // The time to enqueue it is no time of the transfer's.
                handle.file.count(span, Effect::Other(&[]));
                let queue =
                    Queue { stream: identify(on, false), context: query::current_context() };
                let (inputs, fixed) = ([within, offset, size], FLAGS.get(on as u64).unwrap_or(0));
                let arguments = Arguments { buffer, inputs, fixed, result: result_at };
                stream::enqueued(handle, direction, queue, arguments);
            }
        }
    })
}

/// Makes `real`, a call of CUDA's whose success says that a stream, an event or a context has come
/// to its end, and counts the stream-ordered transfers that the job then knows to be done.
#[inline]
pub fn awaiting(call: &Intercepted<'_>, real: impl FnOnce() -> usize) -> usize {
    let start = (stream::any() && !is_inside()).then(clock::now);
    let result = real();
    if let Some(start) = start.filter(|_| succeeded(result)) {
        awaited(call, start);
    }
    result
}

#[cold]
fn awaited(call: &Intercepted<'_>, start: clock::Ticks) {
    let (name, saved) = (call.route.name.to_bytes(), errno());
    let what = name.strip_prefix(b"cuda").or(name.strip_prefix(b"cu")).unwrap_or(name);
    if what.starts_with(b"Event") {
        stream::give_up_all();
    } else if what.starts_with(b"Stream") {
        let stream = identify(call.words[0], name.ends_with(b"_ptsz"));
        // Each context has default streams of its own.
        let context = (call.words[0] <= PER_THREAD).then(query::current_context);
        stream::drained(start, |of| of.stream == stream && context.is_none_or(|c| c == of.context));
        if stream == LEGACY {
            // It waits for some other streams too.
            stream::give_up_all();
        }
    } else {
        let given = Some(call.words[0]).filter(|&given| name.ends_with(b"_v2") && given != 0);
        let context = given.unwrap_or_else(query::current_context);
        stream::drained(start, |of| of.context == context);
    }
    set_errno(saved);
}

/// To be called after a blocking copy, which may have waited for any stream.
#[inline(always)]
pub fn may_have_waited() {
    if stream::any() && !is_inside() {
        stream::give_up_all();
    }
}
