//! Calls on C streams: the STDIO layer. glibc's streams reach the kernel without passing any hook,
//! so their bytes are counted here and not in the POSIX layer. A call that its buffer serves is
//! counted but not timed.

mod control;
mod inline;
mod served;
mod timed;

use libc::FILE;
use logfile::Direction;
use segment::layout::StreamFlow;
use sys::clock::Span;
use sys::hint::{rare, usually};

pub use crate::descriptors::{Access, Buffer, File, assume_glibc, is_glibc};
use crate::shard::{Account, Binding, Busy};
pub use control::{close, flush, push_back, seek};
pub use inline::{inherited, inlining, locked, settle, settle_at_exit, settle_finally, unlocking};
use served::Familiar;
use timed::timed;
pub use timed::{last_read, measured};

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
    let familiar = Familiar::find(file, direction, access);
    if let Some(familiar) = familiar.filter(|_| usually(file.has_room(direction, at_most))) {
        let result = real();
        let bytes = moved(result);
        if !familiar.count_served(bytes) {
            served::count_unusual(file, direction, bytes);
        }
        return result;
    }
    rare();
    // SAFETY: the caller's promise.
    let Some((file, fd)) = (unsafe { File::of(stream) }) else { return real() };
    timed(file, fd, transfer, familiar, real, moved)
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
    shard: &Busy,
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
    add(shard, account, flow, direction, Moved { bytes, ..moved }, end);
    Some(bytes)
}

/// Adds calls and their bytes, which reach up to `end`, to the file's record.
#[inline(always)]
fn add(
    shard: &Busy,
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
        shard.trace(account, direction, end.map(|end| end.wrapping_sub(bytes)), bytes, span);
    }
}
