//! Calls on C streams: the STDIO layer. glibc's streams reach the kernel without passing any hook,
//! so their bytes are counted here and not in the POSIX layer. A call that its buffer serves is
//! counted but not timed.

mod buffer;
mod file;

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

pub use buffer::{Access, Buffer};
pub use file::{File, assume_glibc, is_glibc};
use libc::FILE;
use logfile::{Counter, Direction, Layer, Metric, Operation};
use rustix::fs::{self, SeekFrom};

use super::{Call, Outcome, open};
use crate::clock::Span;
use crate::descriptors::{self, Binding, Bound};
use crate::lane::{Busy, Lane};
use crate::{process, sys};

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
    match lane.as_ref().and_then(|lane| lane.bindings.get(fd, Layer::STDIO)) {
        Some(binding) => _ = count_buffered(binding, file, direction, bytes),
        None => {
            drop(lane);
            count_late(fd, file, direction, bytes);
        }
    }
    result
}

/// Counts `real`, whose result does not tell its bytes, as that of `fscanf` does not. `tell` gives
/// the stream's position.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn measured<R: Copy>(
    stream: *mut FILE,
    direction: Direction,
    tell: impl Fn() -> i64,
    real: impl FnOnce() -> R,
) -> R {
    // SAFETY: the caller's promise.
    let Some((file, fd)) = (unsafe { File::of(stream) }) else { return real() };
    let tell = || {
        let saved = sys::errno();
        let position = Call::on(fd, Layer::STDIO).and_then(|_| u64::try_from(tell()).ok());
        sys::set_errno(saved);
        position
    };
    let (before, pointer, room) =
        (tell(), file.pointers()[direction as usize], file.room(direction));
    let moved = |_| match (before.zip(tell()), descriptors::get(fd)) {
        (Some((before, after)), Some(descriptor)) => descriptor.buffer.unclaimed(before, after),
        // A pipe has no position. Its buffer tells, unless the call went through all of it.
        _ => {
            let now = file.pointers()[direction as usize];
            let within =
                now.checked_sub(pointer).map(|bytes| bytes as u64).filter(|&bytes| bytes <= room);
            within.unwrap_or(room + now.saturating_sub(file.base(direction)) as u64)
        }
    };
    timed(
        file,
        fd,
        Transfer { stream, direction, access: Access::Locking, at_most: u64::MAX },
        real,
        moved,
    )
}

#[inline(always)]
fn count_buffered(binding: &Binding, file: &File, direction: Direction, bytes: u64) -> Option<()> {
    let buffer = &*binding.descriptor()?.buffer;
    buffer.mark(file);
    let bytes = count(binding, Some(buffer), direction, u64::from(bytes != 0), bytes)?;
    binding.bound()?.account.amounts[usize::from(Metric::from(direction).0)].add(bytes);
    Some(())
}

#[cold]
#[inline(never)]
fn count_late(fd: c_int, file: &File, direction: Direction, bytes: u64) -> Option<()> {
    Call::on(fd, Layer::STDIO)?
        .finish(|_, binding, _| _ = count_buffered(binding, file, direction, bytes))
}

/// Counts calls and their bytes, and returns those of the bytes that were not counted before.
#[inline(always)]
fn count(
    binding: &Binding,
    buffer: Option<&Buffer>,
    direction: Direction,
    calls: u64,
    bytes: u64,
) -> Option<u64> {
    let flow = binding.stream_flow(direction)?;
    let bytes = buffer
        .filter(|_| direction == Direction::Read)
        .map_or(bytes, |buffer| buffer.newly_read(bytes));
    flow.calls.add(calls);
    flow.bytes.add(bytes);
    if let Some(end) = buffer.and_then(|buffer| buffer.advance(bytes)).filter(|_| bytes != 0) {
        flow.effort.reach(end);
    }
    Some(bytes)
}

#[inline(never)]
fn timed<R: Copy>(
    file: &File,
    fd: c_int,
    transfer: Transfer,
    real: impl FnOnce() -> R,
    moved: impl FnOnce(R) -> u64,
) -> R {
    let direction = transfer.direction;
    let call = begin(file, fd, transfer.access, direction.into());
    let (room, had_failed) = (file.room(direction), file.has_failed());
    let result = real();
    let span = call.map(|call| call.span());
    let bytes = moved(result);
    match call.zip(span) {
        Some((call, span)) => {
            let failed = !had_failed && file.has_failed();
            // The size of a line or of formatted text is known only now.
            let buffered = bytes != 0 && bytes <= room;
            finish_transfer(call, file, direction, bytes, failed, (!buffered).then_some(span));
        }
        None => {
            descriptors::get(fd).inspect(|descriptor| descriptor.buffer.mark(file));
            process::count_other(direction, bytes);
        }
    }
    result
}

#[inline(never)]
fn finish_transfer(
    call: Call,
    file: &File,
    direction: Direction,
    bytes: u64,
    failed: bool,
    span: Option<Span>,
) {
    call.finish(|lane, binding, bound| {
        if failed {
            bound
                .account
                .writer
                .add(direction.pick(Counter::FailedReads, Counter::FailedWrites), 1);
        }
        let buffer = binding.descriptor().map(|descriptor| &*descriptor.buffer);
        if let Some(buffer) = buffer {
            buffer.mark(file);
            // Other processes may have moved the descriptor, or the end of the file.
            let unsure = span.is_some()
                && !file.is_wide()
                && !buffer.is_shared()
                && bound.file.is_some_and(|open| open.is_shared());
            if unsure {
                buffer.place_at(
                    position(call.fd(), file, bound.appends).and_then(|at| at.checked_sub(bytes)),
                );
            }
        }
        let is_first =
            binding.stream_flow(direction).is_some_and(|flow| flow.effort.active[0].get() == 0);
        let Some(bytes) = count(binding, buffer, direction, u64::from(bytes != 0), bytes) else {
            return;
        };
        match span.or_else(|| is_first.then(|| call.span())) {
            Some(span) => spend(lane, binding, bound, direction, span, bytes),
            None => bound.account.amounts[usize::from(Metric::from(direction).0)].add(bytes),
        }
    });
}

fn spend(
    lane: &Busy,
    binding: &Binding,
    bound: &Bound,
    direction: Direction,
    span: Span,
    bytes: u64,
) {
    let ticks = binding.stream_flow(direction).map_or(0, |flow| flow.effort.spend(span));
    lane.chart(bound.account, span, ticks, direction.into(), bytes);
}

/// The stream's position, by the kernel's word and what is in the buffer.
fn position(fd: c_int, file: &File, appends: bool) -> Option<u64> {
    let fd = sys::borrow(fd)?;
    if appends && file.unflushed() > 0 {
        return Some(fs::fstat(fd).ok()?.st_size as u64 + file.unflushed());
    }
    fs::seek(fd, SeekFrom::Current(0)).ok()?.checked_add_signed(if file.is_wide() {
        0
    } else {
        file.lead()
    })
}

/// Counts what was read and written inline since the last hook, and returns the stream's state.
#[inline(never)]
fn catch_up(file: &File, fd: c_int, access: Access) -> Option<&'static Buffer> {
    let call = Call::on(fd, Layer::STDIO);
    let descriptor = descriptors::get(fd).filter(|_| process::is_recording())?;
    let buffer = &*descriptor.buffer;
    if buffer.is_as_left(file) {
        return Some(buffer);
    }
    if !buffer.is_in_use()
        && let Some(open) = descriptor.tag().file()
    {
        // A stream that starts with its file starts at zero, and needs no system call to tell.
        let known = open.knows_position().then(|| open.position.load(Relaxed));
        buffer.place_at(known.or_else(|| position(fd, file, open.appends.load(Relaxed))));
        open.hand_to_stream();
    }
    for (direction, bytes) in Direction::BOTH
        .into_iter()
        .zip(buffer.catch_up(file, access))
        .filter(|&(_, bytes)| bytes != 0)
    {
        let Some(call) = call else {
            process::count_other(direction, bytes);
            continue;
        };
        call.finish(|_, binding, bound| {
            let bytes = count(binding, Some(buffer), direction, bytes, bytes).unwrap_or(0);
            bound.account.amounts[usize::from(Metric::from(direction).0)].add(bytes);
        });
    }
    Some(buffer)
}

fn begin(file: &File, fd: c_int, access: Access, operation: Operation) -> Option<Call> {
    catch_up(file, fd, access);
    Call::begin(fd, Layer::STDIO, operation)
}

/// Counts what was read and written inline. For a stream that libc is about to flush by itself, it
/// is to be called before that, and again after.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn settle(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    if let Some((file, fd)) = unsafe { File::of(stream) }
        && descriptors::get(fd).is_some_and(|descriptor| descriptor.buffer.is_mine())
    {
        catch_up(file, fd, Access::Exclusive);
    }
}

/// As [`settle`], at a stream's end, whichever thread used it last.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn settle_finally(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    if let Some((file, fd)) = unsafe { File::of(stream) }
        && descriptors::get(fd).is_some_and(|d| {
            d.buffer.is_in_use() && !d.buffer.is_shared() && d.buffer.has_moved(file)
        })
    {
        catch_up(file, fd, Access::Exclusive);
    }
}

/// To be called once `flockfile` has returned, and before `funlockfile`.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn held(stream: *mut FILE, held: bool) {
    // SAFETY: the caller's promise.
    if let Some((file, fd)) = unsafe { File::of(stream) }
        && let Some(buffer) = catch_up(file, fd, Access::Exclusive)
    {
        buffer.hold(held);
    }
}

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
        .and_then(|(file, fd)| Some((file, catch_up(file, fd, Access::Locking)?)));
    let result = real();
    if let Some((file, buffer)) = known {
        buffer.mark(file);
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
    let call = begin(file, fd, access, Operation::SYNC);
    let result = real();
    descriptors::get(fd).inspect(|descriptor| descriptor.buffer.mark(file));
    if let Some((call, span)) = call.map(|call| (call, call.span())) {
        call.finish(|lane, binding, bound| {
            bound
                .account
                .writer
                .add(if result == 0 { Counter::Flushes } else { Counter::FailedWrites }, 1);
            bound.account.writer.add(Counter::SyncTime, span.ticks());
            spend(lane, binding, bound, Direction::Write, span, 0);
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
    let call = begin(file, fd, Access::Locking, Operation::METADATA);
    let result = real();
    descriptors::get(fd).inspect(|descriptor| descriptor.buffer.mark(file));
    if let Some((call, span)) = call.map(|call| (call, call.span())) {
        call.finish(|lane, binding, bound| {
            if let Some(descriptor) = binding.descriptor().filter(|_| result == 0) {
                descriptor.buffer.sought(target.or_else(|| position(fd, file, bound.appends)));
            }
            bound
                .account
                .writer
                .add(if result == 0 { Counter::Seeks } else { Counter::FailedOther }, 1);
            lane.spend(bound.account, span);
        });
    }
    result
}

/// Counts `real`, which closes the stream.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn close<R: Outcome>(stream: *mut FILE, real: impl FnOnce() -> R) -> R {
    // SAFETY: the caller's promise.
    let Some((_, fd)) = (unsafe { File::of(stream) }) else { return real() };
    // SAFETY: as above.
    unsafe { settle_finally(stream) };
    open::close(fd, Layer::STDIO, real)
}
