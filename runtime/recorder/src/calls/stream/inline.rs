//! Bytes that the inlined `getc` and `putc` move without a call. Each counts as a call of one byte.

use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;

use libc::FILE;
use logfile::{Direction, Gap, Layer};
use segment::arena::Slab;
use segment::layout::rule;
use segment::names::Names;

use super::{Access, Buffer, File, Moved, count};
use crate::calls::{self, Call};
use crate::descriptors::{self, Descriptor, OpenFile, Since};
use crate::process;

/// Counts what was read and written inline since the last hook, and returns the stream's state.
#[inline(never)]
pub(super) fn catch_up(file: &File, fd: c_int, access: Access) -> Option<&'static Buffer> {
    let call = Call::on(fd, Layer::STDIO);
    let descriptor = descriptors::get(fd).filter(|_| process::is_recording())?;
    let buffer = &*descriptor.buffer;
    if buffer.is_as_left(file) {
        return Some(buffer);
    }
    let open = descriptor.tag().file();
    // Before any other thread's call can begin to move the stream.
    let start = open.filter(|_| buffer.is_new()).and_then(|open| first_position(file, fd, open));
    match buffer.catch_up(file, access) {
        Since::First(moved) => {
            buffer.start_at(start.and_then(|start| start.checked_sub(moved[0] + moved[1])));
            open.inspect(|open| open.hand_to_stream());
            count_inline(call, buffer, moved);
        }
        Since::Marked(moved) => count_inline(call, buffer, moved),
        Since::Unmarked => match unaccounted(file, fd, descriptor) {
            Some(moved) => count_inline(call, buffer, moved),
            None => admit_if_inlined(call, buffer),
        },
        Since::Displaced => _ = call.inspect(|_| process::admit_gap(Gap::UnsettledStream)),
    }
    Some(buffer)
}

/// As [`catch_up`], before a call that moves the pointers and then marks them.
pub(super) fn before_call(file: &File, fd: c_int, access: Access) -> Option<&'static Buffer> {
    if access == Access::Exclusive {
        // The inlined calls make such a one whenever the buffer is used up.
        descriptors::get(fd)
            .filter(|it| it.buffer.is_shared())
            .inspect(|it| it.buffer.note_inlined());
    }
    catch_up(file, fd, access).inspect(|buffer| buffer.unmark_if_mine())
}

fn first_position(file: &File, fd: c_int, open: &OpenFile) -> Option<u64> {
    // A stream that starts with its file needs no system call to tell.
    if open.knows_position() {
        open.position.load(Relaxed).checked_add_signed(file.lead())
    } else {
        file.position(fd, open.appends.load(Relaxed))
    }
}

/// How far the stream has got beyond the bytes counted. That is all that is left to go by after
/// threads have shared it. It is none if something else may have moved it too.
fn unaccounted(file: &File, fd: c_int, descriptor: &Descriptor) -> Option<[u64; 2]> {
    let is_alone = descriptor.tag().file().is_some_and(|open| !open.is_shared());
    let counted = descriptor.buffer.position().filter(|_| is_alone && !file.is_wide())?;
    let bytes = file.known_position().or_else(|| file.position(fd, false))?.saturating_sub(counted);
    // A short `fread` and a failed call move the stream by more than they report.
    let is_sure = bytes == 0 || !(file.has_failed() || file.is_at_end());
    is_sure.then_some(if file.is_writing() { [0, bytes] } else { [bytes, 0] })
}

/// For a stream whose inlined calls cannot be counted, in case it has had any.
fn admit_if_inlined(call: Option<Call>, buffer: &Buffer) {
    if call.is_some() && buffer.take_inlined() {
        process::admit_gap(Gap::UnsettledStream);
    }
}

/// For a stream that threads share, when its position is about to be lost. `may_be_busy` tells
/// whether another thread can be in a call, whose bytes must not pass for inlined ones.
pub(super) fn settle_shared(file: &File, fd: c_int, may_be_busy: impl FnOnce() -> bool) {
    let Some(descriptor) = descriptors::get(fd).filter(|it| it.buffer.is_shared()) else { return };
    match unaccounted(file, fd, descriptor) {
        None => admit_if_inlined(Call::on(fd, Layer::STDIO), &descriptor.buffer),
        Some([0, 0]) => {}
        Some(_) if !may_be_busy() => _ = catch_up(file, fd, Access::Exclusive),
        Some(_) if unaccounted(file, fd, descriptor) == Some([0, 0]) => {}
        Some(_) => process::admit_gap(Gap::UnsettledStream),
    }
}

fn count_inline(call: Option<Call>, buffer: &Buffer, moved: [u64; 2]) {
    for (direction, bytes) in Direction::BOTH.into_iter().zip(moved).filter(|pair| pair.1 != 0) {
        buffer.note_inlined();
        let Some(call) = call else {
            calls::count_other(direction, bytes);
            continue;
        };
        declare(call, buffer);
        call.finish(|shard, binding, bound| {
            let moved = Moved::untimed(bytes, bytes);
            let bytes = count(shard, binding, Some(buffer), direction, moved).unwrap_or(0);
            bound.account.chart_untimed(direction, bytes);
        });
    }
}

/// Tells the segment that a kill would lose this stream's latest bytes.
fn declare(call: Call, buffer: &Buffer) {
    let Some(process) = process::running() else { return };
    let (names, segment) =
        (Names { arena: &process.arena, slab: &Slab::default() }, ptr::from_ref(process).addr());
    if buffer.declared_in.load(Relaxed) != segment
        && names.rules(call.place()) & rule::EXCLUDED == 0
        && buffer.declared_in.swap(segment, Relaxed) != segment
    {
        process.arena.header().inlined_streams.fetch_add(1, Relaxed);
    }
}

/// Takes that back for a stream that is being closed.
pub(super) fn closing(fd: c_int) -> Option<()> {
    let declared_in = &descriptors::get(fd)?.buffer.declared_in;
    let process = process::running().filter(|_| declared_in.load(Relaxed) != 0)?;
    if declared_in.swap(0, Relaxed) == ptr::from_ref(process).addr() {
        process.arena.header().inlined_streams.fetch_sub(1, Relaxed);
    }
    Some(())
}

/// To be called after a call that only the inlined `getc` and `putc` make.
///
/// # Safety
/// The stream must be null or open.
#[inline(always)]
pub unsafe fn inlining(stream: *mut FILE, direction: Direction) {
    #[inline(never)]
    fn declare_on(fd: c_int, buffer: &Buffer) {
        Call::on(fd, Layer::STDIO).inspect(|&call| declare(call, buffer));
    }
    // SAFETY: the caller's promise.
    if unsafe { File::presumed(stream) }.is_some_and(|file| file.room(direction) > 0)
        // SAFETY: as above.
        && let Some((_, fd, buffer)) = unsafe { known(stream) }
    {
        declare_on(fd, buffer);
    }
}

/// Notes where the unflushed bytes are about to land, if other writers may have moved that.
pub(super) fn before_flush(file: &File, fd: c_int) -> Option<()> {
    let open = descriptors::get(fd)?.tag().file().filter(|open| open.is_shared())?;
    if file.is_wide() || file.unflushed() == 0 {
        return None;
    }
    let end = file.position(fd, open.appends.load(Relaxed))?;
    Call::on(fd, Layer::STDIO)?.finish(|_, binding, _| {
        binding.stream_flow(Direction::Write).inspect(|flow| flow.effort.reach(end));
    })
}

/// A stream that a hook has seen before.
unsafe fn known<'a>(stream: *mut FILE) -> Option<(&'a File, c_int, &'static Buffer)> {
    // SAFETY: the caller passes null or an open stream.
    let (file, fd) = unsafe { File::of(stream) }?;
    let buffer = &*descriptors::get(fd)?.buffer;
    buffer.is_in_use().then_some((file, fd, buffer))
}

/// Counts what was read and written inline. For a stream that libc is about to flush by itself, it
/// is to be called before that, and again after.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn settle(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    if let Some((file, fd, buffer)) = unsafe { known(stream) }
        && (buffer.is_mine_anyhow() || file.unflushed() > 0)
    {
        catch_up(file, fd, Access::Locking);
        before_flush(file, fd);
    }
}

/// As [`settle`], at a stream's end, whichever thread used it last.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn settle_finally(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    if let Some((file, fd, buffer)) = unsafe { known(stream) } {
        if buffer.is_shared() || buffer.has_moved(file) {
            catch_up(file, fd, Access::Exclusive);
        }
        before_flush(file, fd);
    }
}

/// As [`settle_finally`], when the image ends. Other threads may be in calls on the stream, whose
/// bytes have moved it but are not counted yet, and must not pass for inlined ones.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn settle_at_exit(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    let Some((file, fd, buffer)) = (unsafe { known(stream) }) else { return };
    if buffer.is_shared() {
        settle_shared(file, fd, || !process::outlives_other_threads());
    } else if !(buffer.is_mine_anyhow() || buffer.is_new()) {
        count_inline(Call::on(fd, Layer::STDIO), buffer, buffer.reap(file));
    } else if buffer.has_moved(file) {
        catch_up(file, fd, Access::Locking);
    }
    before_flush(file, fd);
}

/// For a forked child. All that moved the stream before the fork is the parent's to count, such as
/// a call that another thread was in the middle of.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn inherited(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    unsafe { known(stream) }.inspect(|(file, _, buffer)| buffer.pass_over(file));
}

/// To be called once `flockfile` has returned.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn locked(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    if let Some((file, fd)) = unsafe { File::of(stream) } {
        catch_up(file, fd, Access::Locking).inspect(|buffer| buffer.hold(file));
    }
}

/// To be called before `funlockfile`.
///
/// # Safety
/// The stream must be null or open.
pub unsafe fn unlocking(stream: *mut FILE) {
    // SAFETY: the caller's promise.
    if let Some((file, fd)) = unsafe { File::of(stream) } {
        catch_up(file, fd, Access::Locking).inspect(|buffer| buffer.release(file));
    }
}
