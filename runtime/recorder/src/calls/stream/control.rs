//! Calls on a stream that move no data of their own: push-backs, flushes, seeks and closes.

use core::ffi::c_int;

use libc::FILE;
use logfile::{Counter, Direction, Layer, Operation};

use super::inline::{before_call, before_flush, closing, settle_finally, settle_shared};
use super::timed::spend;
use super::{Access, File};
use crate::calls::{Call, Outcome, open};
use crate::{descriptors, process};

/// Follows `real`, which pushes input back. `bytes` is asked how much its result stands for.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn push_back<R: Copy>(
    stream: *mut FILE,
    real: impl FnOnce() -> R,
    bytes: impl FnOnce(R) -> u64,
) -> R {
    // SAFETY: the caller's promise.
    let known = unsafe { File::of(stream) }
        .and_then(|(file, fd)| Some((file, before_call(file, fd, Access::Locking)?)));
    let result = real();
    if let Some((file, buffer)) = known {
        buffer.mark_anyhow(file);
        buffer.push_back(bytes(result));
    }
    result
}

/// Counts `real`, a flush.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn flush(stream: *mut FILE, access: Access, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let Some((file, fd)) = (unsafe { File::of(stream) }) else { return real() };
    before_call(file, fd, access);
    let is_writing = !file.is_wide() && file.unflushed() > 0;
    let call = Call::begin(fd, Layer::STDIO, Operation::SYNC);
    let result = real();
    descriptors::get(fd).inspect(|descriptor| descriptor.buffer.mark_anyhow(file));
    if let Some((call, span)) = call.map(|call| (call, call.span())) {
        call.finish(|shard, binding, bound| {
            bound
                .account
                .writer
                .add(if result == 0 { Counter::Flushes } else { Counter::FailedWrites }, 1);
            bound.account.writer.add(Counter::SyncTime, span.ticks());
            // Other writers may have moved the place where the bytes landed.
            if is_writing
                && bound.file.is_some_and(|open| open.is_shared())
                && let Some(flow) = binding.stream_flow(Direction::Write)
            {
                file.position(fd, false).inspect(|&end| flow.effort.reach(end));
            }
            spend(shard, binding, bound.account, Direction::Write, span, 0);
            is_writing.then(|| shard.add_load(bound.account, Direction::Write.into(), span, 0));
        });
    }
    result
}

/// Counts `real`, a seek. `target` is the new position, where the call's arguments tell it.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn seek(stream: *mut FILE, target: Option<u64>, real: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let Some((file, fd)) = (unsafe { File::of(stream) }) else { return real() };
    if before_call(file, fd, Access::Locking).is_some_and(|buffer| buffer.is_shared()) {
        settle_shared(file, fd, process::has_other_threads);
    }
    before_flush(file, fd);
    let call = Call::begin(fd, Layer::STDIO, Operation::METADATA);
    let result = real();
    descriptors::get(fd).inspect(|descriptor| descriptor.buffer.mark_anyhow(file));
    if let Some((call, span)) = call.map(|call| (call, call.span())) {
        call.finish(|shard, binding, bound| {
            if let Some(descriptor) = binding.descriptor().filter(|_| result == 0) {
                descriptor.buffer.sought(target.or_else(|| file.position(fd, bound.appends)));
            }
            bound
                .account
                .writer
                .add(if result == 0 { Counter::Seeks } else { Counter::FailedOther }, 1);
            shard.spend(bound.account, span);
        });
    }
    result
}

/// Counts `real`, which closes the stream. `announce` is first told of its descriptor.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn close<R: Outcome>(
    stream: *mut FILE,
    announce: impl FnOnce(c_int),
    real: impl FnOnce() -> R,
) -> R {
    // SAFETY: the caller's promise.
    let Some((_, fd)) = (unsafe { File::of(stream) }) else { return real() };
    // SAFETY: as above.
    unsafe { settle_finally(stream) };
    closing(fd);
    announce(fd);
    open::close(fd, Layer::STDIO, real)
}
