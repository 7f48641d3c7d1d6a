//! cuFile's stream-ordered transfers. Their offsets and results are in the job's memory, which is
//! the job's to free once it knows that they are done.
//!
//! So a result is read when a wait that covers its stream returns, before the job has it. After any
//! other wait that may have told the job as much, the request counts as requested. For the ways of
//! knowing that no hook sees, such as a callback, every read goes through the kernel and cannot
//! fault, and a result that does not fit its request is not believed.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use logfile::Direction;
use segment::tally::MEMORY_ALIGNMENT;
use sys::clock::Ticks;
use sys::peek::peek;
use sys::registry::{Entry, Registry};

use super::{Carrier, End, Handle, Request, Transfer};

/// A stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Queue {
    /// Its handle.
    pub stream: usize,
    /// The context of the thread that used it, or zero.
    pub context: usize,
}

/// The arguments of a call.
#[derive(Clone, Copy)]
pub struct Arguments {
    /// The buffer's address.
    pub buffer: usize,
    /// The addresses of the offset in the buffer, the offset in the file, and the size.
    pub inputs: [usize; 3],
    /// Which of those were read for good at the call, a bit for each.
    pub fixed: u32,
    /// The address of the result.
    pub result: usize,
}

#[derive(Clone, Copy)]
struct Note {
    request: Request,
    queue: Queue,
    arguments: Arguments,
    inputs: [u64; 3],
}

/// The requests in flight, by the address of their result.
static NOTES: Registry<Note> = Registry::new();
static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

/// Whether any request is in flight.
#[inline(always)]
pub fn any() -> bool {
    IN_FLIGHT.load(Relaxed) != 0
}

fn is_aligned(buffer: usize, offset: u64) -> bool {
    buffer.wrapping_add(offset as usize).is_multiple_of(MEMORY_ALIGNMENT)
}

/// Notes a request that a stream has accepted.
pub fn enqueued(handle: Handle, direction: Direction, queue: Queue, arguments: Arguments) {
    // Its result will take the place of that of an earlier request.
    NOTES.entries(arguments.result as u64).for_each(give_up);
    let inputs = arguments.inputs.map(|address| peek::<u64>(address).unwrap_or(0));
    let [within, offset, size] = inputs;
    let transfer = Transfer { direction, offset, aligned: is_aligned(arguments.buffer, within) };
    let request = handle.request(transfer, size, Carrier::Stream);
    IN_FLIGHT.fetch_add(1, Relaxed);
    if !NOTES.insert(arguments.result as u64, Note { request, queue, arguments, inputs }) {
        IN_FLIGHT.fetch_sub(1, Relaxed);
        request.finish(End::Unseen);
    }
}

/// Counts the requests on the streams that `is_drained`, by a wait that began at `start`.
pub fn drained(start: Ticks, is_drained: impl Fn(Queue) -> bool) {
    let is_done = |note: &Note| note.request.submitted <= start && is_drained(note.queue);
    for note in NOTES.all().filter(|entry| is_done(&entry.value)).filter_map(take) {
        let (request, end) = note.outcome().unwrap_or((note.request, End::Unseen));
        request.finish(end);
    }
}

/// Counts all requests as they were requested.
#[cold]
pub fn give_up_all() {
    NOTES.all().for_each(give_up);
}

fn take(entry: Entry<Note>) -> Option<Note> {
    entry.take().inspect(|_| _ = IN_FLIGHT.fetch_sub(1, Relaxed))
}

fn give_up(entry: Entry<Note>) {
    take(entry).inspect(|note| note.request.finish(End::Unseen));
}

impl Note {
    /// The request as it ran, and its end.
    fn outcome(self) -> Option<(Request, End)> {
        let Note { mut request, arguments, inputs, .. } = self;
        let input = |index: usize| match arguments.fixed >> index & 1 {
            0 => peek::<u64>(arguments.inputs[index]),
            _ => Some(inputs[index]),
        };
        let result = peek::<u64>(arguments.result)?;
        if (result as i64) < 0 {
            // An error is -1 or the negative of a small code.
            return i16::try_from(result as i64).is_ok().then_some((request, End::Failed));
        }
        let (within, offset, size) = (input(0)?, input(1)?, input(2)?);
        if offset != request.access.offset {
            // What came before it is not known, so it is taken to follow nothing.
            (request.access.offset, request.access.previous) = (offset, offset);
        }
        request.access.aligned = is_aligned(arguments.buffer, within);
        // The size at the call is the most that the request may come to ask for.
        (result <= size && size <= request.size).then_some((request, End::Moved(result)))
    }
}
