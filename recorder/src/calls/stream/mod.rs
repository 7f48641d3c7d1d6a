//! Calls on C streams: the STDIO layer. glibc's streams reach the kernel without passing any hook,
//! so their bytes are counted here and not in the POSIX layer. A call that its buffer serves is
//! counted but not timed.

mod buffer;
mod control;
mod file;
mod inline;
mod timed;

pub use buffer::{Access, Buffer};
pub use control::{close, flush, push_back, seek};
pub use file::{File, assume_glibc, is_glibc};
pub use inline::{inherited, locked, settle, settle_finally, unlocking};
use libc::FILE;
use logfile::{Direction, Layer};
use timed::timed;
pub use timed::{last_read, measured};

use super::Call;
use crate::clock::Span;
use crate::descriptors::{Binding, Descriptor, LastStream};
use crate::lane::{Account, Busy, Lane};
use crate::segment::layout::StreamFlow;
use crate::sys::hint::{rare, usually};
use crate::sys::thread;

/// A stream's read or write.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// The stream.
    pub stream: *mut FILE,
    /// Which way.
    pub direction: Direction,
    /// Whether it takes the stream's lock.
    pub access: Access,
    /// The most bytes that it can move; `u64::MAX` where that is not known.
    pub at_most: u64,
}

/// Counts `real`. `moved` is asked for the bytes that its result stands for.
///
/// # Safety
/// The stream must be null or open.
#[inline(always)]
pub unsafe fn transfer<R: Copy>(
    transfer: Transfer,
    real: impl FnOnce() -> R,
    moved: impl FnOnce(R) -> u64,
) -> R {
    let Transfer { stream, direction, access, at_most } = transfer;
    // SAFETY: the caller's promise.
    let Some(file) = (unsafe { File::presumed(stream) }) else { return real() };
    let last = &thread::current().last_streams[direction as usize];
    let known = usually(file.has_room(direction, at_most)).then(|| {
        let is_as_left = |known: &&Descriptor| {
            usually(file.fileno() == last.fd.get()) && usually(known.buffer.is_as_left(file))
        };
        let known = last.descriptor.get().filter(is_as_left);
        known
            .inspect(|known| known.buffer.unmark(direction))
            .or_else(|| last.turn_to(file, direction, access))
    });
    let Some(descriptor) = known.flatten() else {
        rare();
        // SAFETY: the caller's promise.
        let Some((file, fd)) = (unsafe { File::of(stream) }) else { return real() };
        return timed(file, fd, transfer, real, moved);
    };
    let result = real();
    let (bytes, buffer) = (moved(result), &*descriptor.buffer);
    if usually(bytes != 0)
        && buffer.is_plainly_mine()
        && let Some(lane) = Lane::idle().and_then(Lane::resume)
        && let Some(held) = last.binding.get().and_then(|binding| binding.held_on(descriptor))
        && let Some(flow) = held.binding.known_stream_flow(direction)
        && let Some(end) = buffer.step(file, bytes)
    {
        let account = &held.bound(&lane).account;
        account.chart_untimed(direction, bytes);
        add(&lane, account, flow, direction, Moved::untimed(1, bytes), Some(end));
    } else {
        count_unusual(file, direction, bytes);
    }
    result
}

impl LastStream {
    /// Makes `file` the last stream, if its calls are routine and it needs no catching up.
    #[cold]
    #[inline(never)]
    fn turn_to(
        &self,
        file: &File,
        direction: Direction,
        access: Access,
    ) -> Option<&'static Descriptor> {
        let held = Lane::ready()?.bindings.routine(file.descriptor()?, Layer::STDIO)?;
        let buffer = &held.descriptor.buffer;
        let is_as_left = buffer.is_as_left(file);
        if is_as_left {
            buffer.unmark(direction);
        }
        (is_as_left || access == Access::Locking && buffer.is_shared()).then(|| {
            self.fd.set(file.fileno());
            self.binding.set(Some(held.binding));
            self.descriptor.set(Some(held.descriptor));
            held.descriptor
        })
    }
}

/// Counts a call that its buffer served, on a stream that threads share, whose position is not
/// known, that has bytes pushed back, or that a signal handler has changed meanwhile.
#[cold]
#[inline(never)]
fn count_unusual(file: &File, direction: Direction, bytes: u64) -> Option<()> {
    thread::current().last_streams[direction as usize].forget();
    Call::on(file.descriptor()?, Layer::STDIO)?.finish(|lane, binding, bound| {
        let Some(buffer) = binding.descriptor().map(|descriptor| &*descriptor.buffer) else {
            return;
        };
        buffer.mark(file);
        let moved = Moved::untimed(u64::from(bytes != 0), bytes);
        count(lane, binding, Some(buffer), direction, moved)
            .inspect(|&bytes| bound.account.chart_untimed(direction, bytes));
    })
}

/// What went through a stream: one call, or a run of inlined ones, which a trace has as one event.
#[derive(Clone, Copy)]
struct Moved {
    calls: u64,
    bytes: u64,
    span: Option<Span>,
}

impl Moved {
    #[inline(always)]
    fn untimed(calls: u64, bytes: u64) -> Moved {
        Moved { calls, bytes, span: None }
    }
}

/// Counts calls and their bytes, and returns those of the bytes that were not counted before.
#[inline(always)]
fn count(
    lane: &Busy,
    binding: &Binding,
    buffer: Option<&Buffer>,
    direction: Direction,
    moved: Moved,
) -> Option<u64> {
    let bytes = buffer
        .filter(|_| direction == Direction::Read)
        .map_or(moved.bytes, |buffer| buffer.newly_read(moved.bytes));
    let end = buffer.and_then(|buffer| buffer.advance(bytes));
    let (account, flow) = (&binding.bound()?.account, binding.stream_flow(direction)?);
    add(lane, account, flow, direction, Moved { bytes, ..moved }, end);
    Some(bytes)
}

/// Adds calls and their bytes, which reach up to `end`, to the file's record.
#[inline(always)]
fn add(
    lane: &Busy,
    account: &Account,
    flow: &StreamFlow,
    direction: Direction,
    Moved { calls, bytes, span }: Moved,
    end: Option<u64>,
) {
    flow.calls.add(calls);
    flow.bytes.add(bytes);
    if let Some(end) = end.filter(|_| bytes != 0) {
        flow.effort.reach(end);
    }
    if calls | bytes != 0 {
        lane.trace(account, direction, end.map(|end| end.wrapping_sub(bytes)), bytes, span);
    }
}
