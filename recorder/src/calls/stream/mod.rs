//! Calls on C streams: the STDIO layer. glibc's streams reach the kernel without passing any hook,
//! so their bytes are counted here and not in the POSIX layer. A call that its buffer serves is
//! counted but not timed.

mod buffer;
mod control;
mod file;
mod inline;
mod timed;

use core::ffi::c_int;

pub use buffer::{Access, Buffer};
pub use control::{close, flush, push_back, seek};
pub use file::{File, assume_glibc, is_glibc};
pub use inline::{inherited, locked, settle, settle_finally, unlocking};
use libc::FILE;
use logfile::{Direction, Layer, Metric};
use timed::timed;
pub use timed::{last_read, measured};

use super::Call;
use crate::clock::Span;
use crate::descriptors::Binding;
use crate::lane::{Busy, Lane};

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
    let Some((file, fd)) = (unsafe { File::of(stream) }) else { return real() };
    let binding = Lane::ready().and_then(|lane| lane.bindings.get(fd, Layer::STDIO));
    let is_routine = |buffer: &Buffer| {
        buffer.is_as_left(file) || (access == Access::Locking && buffer.is_shared())
    };
    let buffer = binding
        .filter(|binding| binding.place().is_some())
        .and_then(Binding::descriptor)
        .map(|d| &*d.buffer);
    if at_most > file.room(direction) || !buffer.is_some_and(is_routine) {
        return timed(file, fd, transfer, real, moved);
    }
    let result = real();
    let bytes = moved(result);
    // Only a signal handler can have changed anything meanwhile.
    let lane = Lane::ready().map(Lane::enter);
    match lane.as_ref().and_then(|lane| Some((lane, lane.bindings.get(fd, Layer::STDIO)?))) {
        Some((lane, binding)) => _ = count_buffered(lane, binding, file, direction, bytes),
        None => {
            drop(lane);
            count_late(fd, file, direction, bytes);
        }
    }
    result
}

#[inline(always)]
fn count_buffered(
    lane: &Busy,
    binding: &Binding,
    file: &File,
    direction: Direction,
    bytes: u64,
) -> Option<()> {
    let buffer = &*binding.descriptor()?.buffer;
    buffer.mark(file);
    let bytes = count(
        lane,
        binding,
        Some(buffer),
        direction,
        Moved::untimed(u64::from(bytes != 0), bytes),
    )?;
    binding.bound()?.account.amounts[usize::from(Metric::from(direction).0)].add(bytes);
    Some(())
}

#[cold]
#[inline(never)]
fn count_late(fd: c_int, file: &File, direction: Direction, bytes: u64) -> Option<()> {
    Call::on(fd, Layer::STDIO)?
        .finish(|lane, binding, _| _ = count_buffered(lane, binding, file, direction, bytes))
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
    Moved { calls, bytes, span }: Moved,
) -> Option<u64> {
    let flow = binding.stream_flow(direction)?;
    let bytes = buffer
        .filter(|_| direction == Direction::Read)
        .map_or(bytes, |buffer| buffer.newly_read(bytes));
    flow.calls.add(calls);
    flow.bytes.add(bytes);
    let end = buffer.and_then(|buffer| buffer.advance(bytes));
    if let Some(end) = end.filter(|_| bytes != 0) {
        flow.effort.reach(end);
    }
    if calls | bytes != 0 {
        let offset = end.and_then(|end| end.checked_sub(bytes));
        lane.trace(&binding.bound()?.account, direction, offset, bytes, span);
    }
    Some(bytes)
}
