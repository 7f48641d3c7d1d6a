//! Reads and writes that a stream's buffer serves. They take a few nanoseconds, so they are not
//! timed, and the usual one finds all that it needs in its thread's own state.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use logfile::{Direction, Layer};
use sys::hint::usually;

use super::{Access, File, Moved, add, count};
use crate::calls::{self, Call};
use crate::descriptors::{self, Descriptor};
use crate::process;
use crate::shard::{LastStream, Shard};

/// A call on a counted stream that has no inlined calls to catch up with.
#[derive(Clone, Copy)]
pub(super) struct Familiar<'a> {
    file: &'a File,
    direction: Direction,
    /// The stream's descriptor.
    pub descriptor: &'static Descriptor,
}

impl<'a> Familiar<'a> {
    /// Begins the call, if it is such a one.
    #[inline(always)]
    pub fn find(file: &'a File, direction: Direction, access: Access) -> Option<Self> {
        let last = LastStream::of(direction);
        let is_as_left = |known: &&Descriptor| {
            usually(file.fileno() == last.fd.get()) && usually(known.buffer.is_as_left(file))
        };
        let known = last.descriptor.get().filter(is_as_left);
        let known = known.inspect(|known| known.buffer.unmark(direction));
        let descriptor = known.or_else(|| turn_to(file, direction, access))?;
        Some(Familiar { file, direction, descriptor })
    }

    /// Counts it, if it is as usual in every other way too, and tells whether it did.
    #[inline(always)]
    pub fn count_served(self, bytes: u64) -> bool {
        let Familiar { file, direction, descriptor } = self;
        let binding = &LastStream::of(direction).binding;
        if usually(bytes != 0)
            && descriptor.buffer.is_plainly_mine()
            && let Some(shard) = Shard::idle().and_then(Shard::resume)
            && let Some(held) = binding.get().and_then(|binding| binding.held_on(descriptor))
            && let Some(flow) = held.binding.known_stream_flow(direction)
            && let Some(end) = descriptor.buffer.step(file, bytes)
        {
            let account = &held.bound(&shard).account;
            account.chart_untimed(direction, bytes);
            add(&shard, account, flow, direction, Moved::untimed(1, bytes), Some(end));
            return true;
        }
        false
    }
}

/// Makes `file` the thread's last stream, if it is familiar.
#[cold]
#[inline(never)]
fn turn_to(file: &File, direction: Direction, access: Access) -> Option<&'static Descriptor> {
    let shard = Shard::ready()?;
    let held = shard.bindings.routine(file.descriptor()?, Layer::STDIO)?;
    let (buffer, last) = (&held.descriptor.buffer, LastStream::of(direction));
    if buffer.is_as_left(file) {
        buffer.unmark(direction);
    } else if !(access == Access::Locking && buffer.is_shared()) {
        return None;
    }
    last.fd.set(file.fileno());
    last.binding.set(Some(held.binding));
    last.descriptor.set(Some(held.descriptor));
    // A signal handler may have forked meanwhile, and given this thread a shard in the child.
    compiler_fence(SeqCst);
    if !shard.is_current() {
        last.forget();
    }
    Some(held.descriptor)
}

/// Counts a served call on a stream that threads share, whose position is not known, that has bytes
/// pushed back, or whose descriptor is no longer the file's that the thread last used.
#[cold]
#[inline(never)]
pub(super) fn count_unusual(file: &File, direction: Direction, bytes: u64) -> Option<()> {
    LastStream::of(direction).forget();
    let fd = file.descriptor()?;
    descriptors::get(fd).inspect(|descriptor| descriptor.buffer.mark(file));
    // Its bytes are in the buffer by now, and an exit will flush them.
    process::note_late_call();
    let Some(call) = Call::on(fd, Layer::STDIO) else {
        calls::count_other(direction, bytes);
        return None;
    };
    call.finish(|shard, binding, bound| {
        let buffer = binding.descriptor().map(|descriptor| &*descriptor.buffer);
        let moved = Moved::untimed(u64::from(bytes != 0), bytes);
        count(shard, binding, buffer, direction, moved)
            .inspect(|&bytes| bound.account.chart_untimed(direction, bytes));
    })
}
