//! Reads and writes of the POSIX layer. This is the hot path.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Counter, Direction, Layer};
use segment::layout::{Flow, U64};
use segment::tally::{MEMORY_ALIGNMENT, Pattern, Writer};
use segment::values::LastSlot;
use sys::attributes;
use sys::clock::Span;
use sys::hint::{rare, usually};
use sys::kernel::fs;
use sys::kernel::io::Errno;

use super::call::Known;
use super::fileless::BULK;
use super::network::Exchange;
use super::{Call, Routine, foreign};
use crate::calls;
use crate::descriptors::OpenFile;
use crate::shard::{Account, Bound, Busy, Way};

/// Where in the file a transfer goes.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    /// At the open file's position, which moves on.
    Current,
    /// Just before where the position is now: for a write that was told to append.
    Moved,
    /// At this offset. The position stays.
    At(i64),
    /// At the end. The position stays.
    End,
}

/// Whether a buffer counts as aligned.
#[inline(always)]
pub fn is_aligned<T>(buffer: *const T) -> bool {
    buffer.addr().is_multiple_of(MEMORY_ALIGNMENT)
}

/// Counts `real`, a read or write that returns its bytes or -1. `aligned` is asked only once the
/// call has succeeded, and so has vouched for its pointers.
#[inline(always)]
pub fn transfer(
    fd: c_int,
    direction: Direction,
    position: Position,
    aligned: impl FnOnce() -> bool,
    real: impl FnOnce() -> isize,
) -> isize {
    transfer_of(0, fd, direction, position, aligned, real)
}

/// The same for a `write` of `len` bytes.
#[inline(always)]
pub fn write(
    fd: c_int,
    len: usize,
    aligned: impl FnOnce() -> bool,
    real: impl FnOnce() -> isize,
) -> isize {
    transfer_of(len, fd, Direction::Write, Position::Current, aligned, real)
}

/// `piped` is how many bytes it writes if `fd` is a pipe, or zero if that is not known.
#[inline(always)]
fn transfer_of(
    piped: usize,
    fd: c_int,
    direction: Direction,
    position: Position,
    aligned: impl FnOnce() -> bool,
    real: impl FnOnce() -> isize,
) -> isize {
    let Some(call) = Routine::on(fd, Layer::POSIX) else {
        rare();
        let call = begin_unusual(fd, direction, piped);
        let result = real();
        match call {
            Unusual::Counted(call) => call.transferred(direction, position, result, aligned),
            Unusual::Other => calls::count_other(direction, result.max(0) as u64),
            Unusual::Socket(call) => count_socket(call, direction, result, call.span()),
            Unusual::Stranger if result > 0 => foreign::stranger_moved_bytes(),
            _ => {}
        }
        return result;
    };
    let call = call.begin(Layer::POSIX, direction.into());
    let result = real();
    let span = call.span();
    if usually(result >= 0)
        && let Some(shard) = call.resume()
        && let Some(way) = call.held.binding.known_way(direction)
    {
        let done = Done { fd, direction, position, bytes: result as u64, span };
        done.count(&shard, call.held.bound(&shard), way, aligned);
        shard.returned(Layer::POSIX);
    } else {
        count_unusual(call, (fd, direction, position), result, result < 0 || aligned(), span);
    }
    result
}

/// What a transfer that is not routine is on.
#[repr(u8)]
enum Unusual {
    Counted(Call),
    /// A connection to a peer.
    Socket(Exchange),
    /// A pipe or the like.
    Other,
    /// A number that neither a hook nor the kernel knows.
    Stranger,
}

#[cold]
#[inline(never)]
fn begin_unusual(fd: c_int, direction: Direction, piped: usize) -> Unusual {
    match Call::known(fd, Layer::POSIX) {
        Some((shard, binding)) if binding.place().is_none() && binding.tag().peer().is_none() => {
            shard.log.is_piping.set((piped as u64 >= BULK).into());
            Unusual::Other
        }
        known => begin_any(fd, direction, piped, known),
    }
}

/// Apart from [`begin_unusual`], which thus saves no registers for a pipe.
#[inline(never)]
fn begin_any(fd: c_int, direction: Direction, piped: usize, known: Known) -> Unusual {
    if let Some(call) = Exchange::begin(fd, direction) {
        calls::note_piping(piped as u64);
        return Unusual::Socket(call);
    }
    match Call::begin_with(known, fd, Layer::POSIX, direction.into()) {
        Some(call) => Unusual::Counted(call),
        None if foreign::is_stranger(fd) => Unusual::Stranger,
        None => {
            calls::note_piping(piped as u64);
            Unusual::Other
        }
    }
}

/// The kernel's totals have what `read` and `write` move on a socket, though not what `recv` and
/// `send` do.
#[cold]
#[inline(never)]
fn count_socket(call: Exchange, direction: Direction, result: isize, span: Span) {
    call.count(direction, result, span, false);
    calls::count_other(direction, result.max(0) as u64);
}

/// Counts `real`, which moves bytes from one descriptor to another inside the kernel, as a read of
/// the one and a write of the other. `positions` is asked with the bytes moved once it has
/// succeeded. If both are files or connections, each is charged half of the time.
pub fn copy(
    [from, to]: [c_int; 2],
    positions: impl FnOnce(i64) -> [Position; 2],
    real: impl FnOnce() -> isize,
) -> isize {
    let sink = Call::on(to, Layer::POSIX);
    let source = Call::begin(from, Layer::POSIX, Direction::Read.into());
    let sink = match source {
        Some(source) => sink.map(|sink| sink.along_with(source)),
        None => sink.and_then(|_| Call::begin(to, Layer::POSIX, Direction::Write.into())),
    };
    let sockets = [Exchange::begin(from, Direction::Read), Exchange::begin(to, Direction::Write)];
    let result = real();
    let [file, socket] =
        [source.or(sink).map(|it| it.span()), sockets[0].or(sockets[1]).map(|it| it.span())];
    let positions = if result < 0 { [Position::Current; 2] } else { positions(result as i64) };
    let is_shared = [source, sink].iter().flatten().count() + sockets.iter().flatten().count() > 1;
    let ends = [source, sink].into_iter().zip(sockets).zip(positions);
    for (direction, ((call, exchange), position)) in Direction::BOTH.into_iter().zip(ends) {
        let span = file.or(socket).map(|mut span| {
            let middle = sys::clock::Ticks(span.start.0 + span.ticks() / 2);
            if is_shared {
                *direction.pick(&mut span.end, &mut span.start) = middle;
            }
            span
        });
        match (call, exchange, span) {
            (Some(call), _, Some(span)) => call.count(direction, position, result, true, span),
            (_, Some(call), Some(span)) => count_socket(call, direction, result, span),
            _ if result > 0 => calls::count_other(direction, result as u64),
            _ => {}
        }
    }
    result
}

/// Counts a routine call that has failed, is its binding's first, or saw its descriptor change.
#[cold]
#[inline(never)]
fn count_unusual(
    call: Routine,
    (fd, direction, position): (c_int, Direction, Position),
    result: isize,
    aligned: bool,
    span: Span,
) {
    if let Some(call) = call.into_call(fd, Layer::POSIX) {
        call.count(direction, position, result, aligned, span);
    }
}

impl Call {
    /// Counts a read or write that has just completed with `result` bytes, or failed if negative.
    #[inline(always)]
    pub fn transferred(
        self,
        direction: Direction,
        position: Position,
        result: isize,
        aligned: impl FnOnce() -> bool,
    ) {
        let span = self.span();
        self.count(direction, position, result, result < 0 || aligned(), span);
    }

    #[inline(never)]
    fn count(
        self,
        direction: Direction,
        position: Position,
        result: isize,
        aligned: bool,
        span: Span,
    ) {
        let fd = self.fd();
        self.finish(|shard, binding, bound| {
            let Ok(bytes) = u64::try_from(result) else {
                return failed(shard, bound.account, direction, span);
            };
            let (way, flow) = binding.way(shard, direction);
            let done = Done { fd, direction, position, bytes, span };
            let count = |flow: &Flow| done.count(shard, bound, (way, flow), || aligned);
            match flow {
                Some(flow) => count(flow),
                None => bound.account.writer.count_early(direction, count),
            }
        });
    }
}

/// A read or write that has returned.
#[derive(Clone, Copy)]
struct Done {
    fd: c_int,
    direction: Direction,
    position: Position,
    bytes: u64,
    span: Span,
}

impl Done {
    #[inline(always)]
    fn count(
        self,
        shard: &Busy,
        bound: &Bound,
        (way, flow): (&Way, &Flow),
        aligned: impl FnOnce() -> bool,
    ) {
        let Done { fd, direction, position, bytes, span } = self;
        let writer = &bound.account.writer;
        if !aligned() {
            writer.rare_pattern(flow, direction, Pattern::MemoryUnaligned);
        }
        let ticks = writer.transferred(flow, direction, bytes, span);
        shard.chart(bound.account, span, ticks, direction.into(), bytes);
        shard.add_load(bound.account, direction.into(), span, bytes);
        let located = locate(fd, bound, way, direction, position, bytes);
        if let Some((offset, last)) = located {
            let before = Before { last, stride: &way.stride };
            follow(writer, flow, direction, before, bound.block, offset, bytes);
        }
        shard.trace(&bound.account, direction, located.map(|at| at.0), bytes, Some(span));
    }
}

#[cold]
#[inline(never)]
pub(super) fn failed(shard: &Busy, account: Account, direction: Direction, span: Span) {
    use Counter::*;
    let (calls, time) = direction.pick((FailedReads, ReadTime), (FailedWrites, WriteTime));
    account.writer.add(calls, 1);
    account.writer.add(time, span.ticks());
    shard.chart_time(account, span);
    shard.add_load(account, direction.into(), span, 0);
}

/// The offset at which a transfer began, and the last byte of the one to compare it with.
#[inline(always)]
fn locate<'a>(
    fd: c_int,
    bound: &Bound,
    way: &'a Way,
    direction: Direction,
    position: Position,
    bytes: u64,
) -> Option<(u64, &'a U64)> {
    // On Linux, `O_APPEND` overrides the offset of a `pwrite`.
    let appends = direction == Direction::Write && bound.appends;
    match position {
        Position::At(offset) if usually(!appends) => Some((offset as u64, way.last())),
        Position::At(_) | Position::End => {
            bound.file.and_then(|_| Some((from_end(fd, bytes)?, way.last())))
        }
        Position::Current | Position::Moved => {
            let file = bound.file?;
            let offset = match position {
                Position::Current if usually(file.knows_position()) => {
                    file.position.fetch_add(bytes, Relaxed)
                }
                _ => from_kernel(fd, file, bytes)?,
            };
            Some((offset, &file.cursor[direction as usize]))
        }
    }
}

#[cold]
#[inline(never)]
fn from_kernel(fd: c_int, file: &OpenFile, bytes: u64) -> Option<u64> {
    file.lose_position();
    match fs::tell_quickly(fd) {
        Some(position) => position.checked_sub(bytes),
        None => from_anywhere(fd, file, bytes),
    }
}

/// The same, under a filter, or where the position may not be the kernel's.
#[cold]
#[inline(never)]
fn from_anywhere(fd: c_int, file: &OpenFile, bytes: u64) -> Option<u64> {
    match fs::tell(sys::borrow(fd)?) {
        Ok(0) if bytes > 0 => foreign::offset(fd, file, bytes),
        Err(Errno::BADF) => foreign::offset(fd, file, bytes),
        position => position.ok()?.checked_sub(bytes),
    }
}

#[cold]
#[inline(never)]
fn from_end(fd: c_int, bytes: u64) -> Option<u64> {
    attributes::size(fd)?.checked_sub(bytes)
}

/// What is remembered of the transfer before.
pub(super) struct Before<'a, 'b> {
    /// Its last byte.
    pub last: &'b U64,
    /// Where its stride was counted.
    pub stride: &'b LastSlot<'a>,
}

/// Compares a transfer with the one before it. The rules are Darshan's, down to taking byte 0 as
/// the last one before there was any.
#[inline(always)]
pub(super) fn follow<'a>(
    writer: &Writer<'a>,
    flow: &Flow,
    direction: Direction,
    before: Before<'a, '_>,
    block: u32,
    offset: u64,
    bytes: u64,
) {
    let (previous, end) = (before.last.get() as i64, offset.wrapping_add(bytes));
    before.last.set(end.wrapping_sub(1));
    if bytes != 0 {
        flow.effort.reach(end);
    }
    #[cold]
    #[inline(never)]
    fn rest(offset: u64, block: u32) -> u64 {
        offset.checked_rem(block.into()).unwrap_or(0)
    }
    let mask = block.wrapping_sub(1);
    if 0 != if block & mask == 0 { offset & u64::from(mask) } else { rest(offset, block) } {
        writer.pattern(flow, direction, Pattern::FileUnaligned);
    }
    if usually(offset as i64 > previous) {
        match (offset as i64).wrapping_sub(previous).wrapping_sub(1) {
            0 => writer.pattern(flow, direction, Pattern::Consecutive),
            gap if usually(previous != 0) => {
                writer.stride(flow, direction, gap as u64, before.stride)
            }
            _ => writer.rare_pattern(flow, direction, Pattern::Sequential),
        }
    }
}
