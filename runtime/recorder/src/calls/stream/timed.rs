//! Reads and writes that may reach the kernel, or whose size is known only afterwards.

use core::ffi::c_int;

use libc::FILE;
use logfile::{Counter, Direction, Layer};
use sys::clock::Span;

use super::inline::before_call;
use super::{Access, Familiar, File, Moved, Transfer, count};
use crate::calls::{self, Call};
use crate::descriptors;
use crate::shard::{Account, Binding, Busy, Shard};

/// The usual size of a stream's buffer, and a bound in ticks below which no `fscanf` gets through
/// that many bytes and a system call.
const FULL_BUFFER: u64 = 4096;
const QUICK: u64 = 3000;

/// A transfer that has begun.
#[derive(Clone, Copy)]
struct Begun<'a> {
    file: &'a File,
    fd: c_int,
    direction: Direction,
    /// None if the descriptor is no file's.
    call: Option<Call>,
    /// What the buffer could serve.
    room: u64,
    had_failed: bool,
}

/// Counts `real`, as [`super::transfer`] does, and its time unless the buffer served it.
#[inline(always)]
pub(super) fn timed<R: Copy>(
    file: &File,
    fd: c_int,
    transfer: Transfer,
    familiar: Option<Familiar<'_>>,
    real: impl FnOnce() -> R,
    moved: impl FnOnce(R) -> u64,
) -> R {
    let begun = match familiar {
        Some(familiar) => {
            familiar.descriptor.buffer.unmark_if_mine();
            Begun::caught_up(file, fd, transfer.direction)
        }
        None => Begun::new(file, fd, transfer.direction, transfer.access),
    };
    if begun.call.is_none() && transfer.direction == Direction::Write {
        let bytes = Some(transfer.at_most).filter(|&bytes| bytes != u64::MAX).unwrap_or(0);
        calls::note_piping(bytes.saturating_add(file.unflushed()));
    }
    let result = real();
    let bytes = moved(result);
    // Most lines and formatted texts turn out to have been served. A trace still wants their times.
    let was_served = bytes <= begun.room && file.has_failed() == begun.had_failed;
    let shard = Shard::idle().filter(|shard| was_served && !shard.is_traced);
    match shard.zip(familiar) {
        Some((shard, familiar)) if familiar.count_served(bytes) => shard.returned(Layer::STDIO),
        _ => begun.finish(begun.span(), bytes != 0, bytes),
    }
    result
}

/// Counts `real`, whose result does not tell its bytes, as that of `fscanf` does not. `tell` gives
/// the stream's position.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn measured(
    stream: *mut FILE,
    direction: Direction,
    tell: impl Fn() -> i64,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let Some((file, fd)) = (unsafe { File::of(stream) }) else { return real() };
    let begun = Begun::new(file, fd, direction, Access::Locking);
    let tell = || {
        let saved = sys::errno();
        // libc asks the kernel, by a call that the program itself may never make.
        let may_seek =
            |from| sys::seccomp::allows(libc::SYS_lseek, [fd as usize, 0, from as usize]);
        let may_ask = may_seek(libc::SEEK_CUR) && may_seek(libc::SEEK_END);
        if !may_ask && begun.call.is_some() {
            sys::seccomp::note_blindness();
        }
        let position = begun.call.filter(|_| may_ask).and_then(|_| u64::try_from(tell()).ok());
        sys::set_errno(saved);
        position
    };
    let pointer = file.pointers()[direction as usize];
    let counted = descriptors::get(fd).filter(|_| begun.is_plain_read()).and_then(|descriptor| {
        descriptor.buffer.next_read().filter(|&next| Some(next) == descriptor.buffer.position())
    });
    let before = counted.or_else(tell);
    let filled = begun.room + pointer.saturating_sub(file.base(direction)) as u64;
    let result = real();
    let span = begun.span();
    let by_pointers = begun.moved_from(pointer);
    if let Some(before) =
        counted.filter(|_| descriptors::get(fd).is_some_and(|d| d.buffer.is_mine_anyhow()))
    {
        // Asking costs a system call. The pointers mislead only if the call went through a whole
        // buffer, which a quick one cannot have.
        let is_quick = filled >= FULL_BUFFER && span.is_some_and(|span| span.ticks() < QUICK);
        let asked = || tell()?.checked_sub(before);
        // Another process may have moved the descriptor meanwhile.
        let is_plausible = |&bytes: &u64| {
            bytes
                .checked_sub(by_pointers)
                .is_some_and(|more| !begun.is_shared() || more % FULL_BUFFER == 0)
        };
        let bytes = (!is_quick).then(asked).flatten().filter(is_plausible).unwrap_or(by_pointers);
        begun.finish(span, bytes != 0, bytes);
        return result;
    }
    match (before.zip(tell()), descriptors::get(fd)) {
        (Some((before, after)), Some(descriptor)) => {
            let has_company = descriptor.tag().file().is_some_and(|open| open.is_shared());
            let is_alone = direction == Direction::Read || !has_company;
            let bytes = descriptor.buffer.claim(before, after, is_alone);
            // Among threads, the position also moves around a call that itself got nothing.
            let is_call = after > before && (result >= 0 || descriptor.buffer.is_mine_anyhow());
            begun.finish(span, is_call, bytes);
        }
        // A pipe has no position. Its buffer tells, unless the call went through all of it.
        _ => begun.finish(span, by_pointers != 0, by_pointers),
    }
    result
}

/// The bytes of the read that has just returned and is not counted yet, by the kernel's position.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn last_read(stream: *mut FILE) -> Option<u64> {
    // SAFETY: the caller's promise.
    let (file, fd) = unsafe { File::of(stream) }?;
    let counted = descriptors::get(fd)?.buffer.next_read()?;
    file.position(fd, false)?.checked_sub(counted)
}

impl<'a> Begun<'a> {
    fn is_plain_read(&self) -> bool {
        self.call.is_some()
            && self.direction == Direction::Read
            && self.file.is_narrow()
            && !self.file.is_writing()
    }

    fn is_shared(&self) -> bool {
        descriptors::get(self.fd).and_then(|d| d.tag().file()).is_none_or(|open| open.is_shared())
    }

    /// The bytes by which the buffer's pointer has moved from `pointer`, through one refill at
    /// most.
    fn moved_from(&self, pointer: usize) -> u64 {
        let now = self.file.pointers()[self.direction as usize];
        let within = now.checked_sub(pointer).map(|bytes| bytes as u64);
        let refilled = self.room + now.saturating_sub(self.file.base(self.direction)) as u64;
        within.filter(|&bytes| bytes <= self.room).unwrap_or(refilled)
    }

    #[inline(never)]
    fn new(file: &'a File, fd: c_int, direction: Direction, access: Access) -> Begun<'a> {
        before_call(file, fd, access);
        Begun::caught_up(file, fd, direction)
    }

    #[inline(always)]
    fn caught_up(file: &'a File, fd: c_int, direction: Direction) -> Begun<'a> {
        let call = Call::begin(fd, Layer::STDIO, direction.into());
        // Wide characters have a buffer of their own, whose state glibc keeps to itself.
        let room = if file.is_wide() { 0 } else { file.room(direction) };
        Begun { file, fd, direction, call, room, had_failed: file.has_failed() }
    }

    #[inline(always)]
    fn span(&self) -> Option<Span> {
        self.call.map(|call| call.span())
    }

    #[inline(never)]
    fn finish(self, span: Option<Span>, is_call: bool, bytes: u64) {
        let Begun { file, fd, direction, .. } = self;
        descriptors::get(fd).inspect(|descriptor| descriptor.buffer.mark_anyhow(file));
        let Some((call, span)) = self.call.zip(span) else {
            return calls::count_other(direction, bytes);
        };
        let buffered = is_call && bytes <= self.room;
        call.finish(|shard, binding, bound| {
            if !self.had_failed && file.has_failed() {
                let failures = direction.pick(Counter::FailedReads, Counter::FailedWrites);
                bound.account.writer.add(failures, 1);
            }
            let buffer = binding.descriptor().map(|descriptor| &*descriptor.buffer);
            // Other processes may have moved the descriptor, or the end of the file.
            let unsure =
                !buffered && !file.is_wide() && bound.file.is_some_and(|open| open.is_shared());
            if let Some(buffer) = buffer.filter(|buffer| unsure && buffer.is_mine_anyhow()) {
                // A write that reached the kernel has left the descriptor at the file's true end.
                let now = file.position(fd, bound.appends && file.unflushed() >= bytes);
                let fresh = direction.pick(buffer.not_pushed_back(bytes), bytes);
                buffer.place_at(now.and_then(|now| now.checked_sub(fresh)));
            }
            let is_first =
                binding.stream_flow(direction).is_some_and(|flow| flow.effort.active[0].get() == 0);
            let moved = Moved { calls: is_call.into(), bytes, span: Some(span) };
            let Some(bytes) = count(shard, binding, buffer, direction, moved) else {
                return;
            };
            if is_first || !buffered {
                spend(shard, binding, bound.account, direction, span, bytes);
                shard.add_load(bound.account, direction.into(), span, bytes);
            } else {
                bound.account.chart_untimed(direction, bytes);
            }
        });
    }
}

/// Adds the time of a call that moved `bytes`.
pub(super) fn spend(
    shard: &Busy,
    binding: &Binding,
    account: Account,
    direction: Direction,
    span: Span,
    bytes: u64,
) {
    let ticks = binding.stream_flow(direction).map_or(0, |flow| flow.effort.spend(span));
    shard.chart(account, span, ticks, direction.into(), bytes);
}
