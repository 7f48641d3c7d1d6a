//! Waiting for descriptors in `poll`, `select` and `epoll_wait`. A wait goes to the first of the
//! connections that it found ready and that has a claim to it, so that it counts once.
//!
//! A process that has made no connection pays one comparison, and so does a call that cannot block.

use core::ffi::{c_int, c_short};

use libc::{POLLERR, POLLHUP, POLLIN, POLLOUT, epoll_event, fd_set, pollfd};
use logfile::{Direction, Operation};
use sys::arch;
use sys::clock::{self, Span, Ticks};

use super::connection::{self, Connection};
use super::tokens;
use crate::shard::{Busy, Shard};
use sys::peek;

const PAGE: usize = 4096;
/// How far above a hook's frame an address is taken to be on the stack.
const STACK: usize = 16 * PAGE;

/// Counts `real`, a `poll` or `ppoll` of the `len` entries at `first`.
///
/// # Safety
/// `real` must hand those to the kernel.
#[inline(always)]
pub unsafe fn poll(
    first: *const pollfd,
    len: usize,
    may_block: bool,
    real: impl FnOnce() -> c_int,
) -> c_int {
    timed(may_block, (len == 1).then_some(first), real, |result, span| {
        // The kernel stores the events before it tells of a signal.
        let len = if result >= 0 || sys::errno() == libc::EINTR { len as u32 } else { 0 };
        // SAFETY: the kernel has just written to each of them.
        let all = (0..len).map(|nth| unsafe { first.add(nth as usize).read_unaligned() });
        let mut sockets = all.filter_map(|it| Some((Connection::on(it.fd)?, it))).peekable();
        let &(socket, entry) = sockets.peek()?;
        let shard = Shard::for_network()?;
        if len == 1 && entry.revents == 0 {
            return timed_out(&shard, socket, entry.events, span);
        }
        credit(&shard, sockets.map(|(it, entry)| (it, entry.revents)), span, len == 1)
    })
}

/// Counts `real`, a `select` or `pselect` of the descriptors below `limit` in the sets to read and
/// to write, of which either may be null.
///
/// # Safety
/// `real` must hand those to the kernel.
#[inline(always)]
pub unsafe fn select(
    limit: c_int,
    sets: [*const fd_set; 2],
    real: impl FnOnce() -> c_int,
) -> c_int {
    timed(limit > 0, None, real, |result, span| {
        // The kernel looks no further than its table, which may be shorter than the limit. No
        // descriptor lies beyond that, so the search ends when all that are ready have been found.
        let words =
            (0..(limit as usize).min(libc::FD_SETSIZE).div_ceil(64)).scan(result, |left, nth| {
                (*left > 0).then(|| {
                    // SAFETY: the call has succeeded, so the kernel has written these words of each
                    // set.
                    let word =
                        |set: *const fd_set| unsafe { set.cast::<u64>().add(nth).read_unaligned() };
                    let [read, write] = sets.map(|set| if set.is_null() { 0 } else { word(set) });
                    *left -= (read.count_ones() + write.count_ones()) as c_int;
                    (nth, read, write)
                })
            });
        let ready = words.flat_map(|(nth, read, write)| {
            let rests =
                core::iter::successors(Some(read | write), |&it| Some(it & it.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).filter_map(move |rest| {
                let bit = rest.trailing_zeros();
                let events = if read >> bit & 1 != 0 { POLLIN } else { POLLOUT };
                Some((Connection::on(64 * nth as c_int + bit as c_int)?, events))
            })
        });
        credit_any(ready, span, |last| last < limit)
    })
}

/// Counts `real`, a wait on the instance `epoll` that stores its events at `first`.
///
/// # Safety
/// `real` must hand that to the kernel.
#[inline(always)]
pub unsafe fn epoll_wait(
    epoll: c_int,
    first: *const epoll_event,
    may_block: bool,
    real: impl FnOnce() -> c_int,
) -> c_int {
    timed(may_block, None, real, |result, span| {
        // SAFETY: the kernel has just stored so many.
        let all = (0..result).map(|nth| unsafe { first.add(nth as usize).read_unaligned() });
        // epoll's events have poll's bits.
        let ready = all.filter_map(|it| Some((tokens::find(epoll, it.u64)?, it.events as c_short)));
        credit_any(ready, span, tokens::is_registered)
    })
}

/// Makes a wait, for the entry at `only` if it has just one, and lets `count` count it.
#[inline(always)]
fn timed(
    may_block: bool,
    only: Option<*const pollfd>,
    real: impl FnOnce() -> c_int,
    count: impl FnOnce(c_int, Span) -> Option<()>,
) -> c_int {
    if !connection::has_connected() || !may_block {
        return real();
    }
    let start = clock::now();
    note(only, start);
    let result = real();
    let span = Span::since(start);
    Shard::ready().inspect(|shard| shard.end_wait());
    count(result, span);
    result
}

/// Notes whom a wait is for, in case it never ends: the only socket that it polls, or else that of
/// the thread's last request, if that is outstanding.
#[inline]
fn note(only: Option<*const pollfd>, start: Ticks) -> Option<()> {
    let shard = Shard::ready()?;
    let last = shard.network.socket.get()?;
    let (connection, is_sending) = match only.and_then(|at| read_from_stack(shard, at)) {
        Some(entry) => {
            (Connection::on(entry.fd).filter(|it| it.is_ours())?, entry.events == POLLOUT)
        }
        None => (Connection::on(last).filter(|it| it.is_ours() && it.is_outstanding())?, false),
    };
    let operation = match is_sending {
        _ if connection.is_connecting() => Operation::CONNECT,
        true => Operation::WRITE,
        false => Operation::READ,
    };
    shard.enter().begin_wait(connection.peer, operation, start);
    Some(())
}

/// The entry at `at`, if that is on the thread's stack. The kernel has not vouched for it yet, so
/// it is asked once whether the page can be read; a stack stays mapped while it is in use.
#[inline]
fn read_from_stack(shard: &Shard, at: *const pollfd) -> Option<pollfd> {
    let (address, known) = (at.addr(), &shard.network.stack_page);
    let is_near = address.wrapping_sub(arch::stack_pointer()) < STACK;
    if !is_near || address % PAGE > PAGE - size_of::<pollfd>() {
        return None;
    }
    if known.get() != address / PAGE {
        known.set(peek::is_readable(address).then_some(address / PAGE)?);
    }
    // SAFETY: it lies within that page, and any bytes are a `pollfd`.
    Some(unsafe { at.read_unaligned() })
}

/// As [`credit`], for a wait of which only the descriptors that are `ready` are known. With none,
/// it is idle if it `may_cover` the socket of the thread's last request.
#[inline]
fn credit_any(
    ready: impl Iterator<Item = (Connection, c_short)>,
    span: Span,
    may_cover: impl FnOnce(c_int) -> bool,
) -> Option<()> {
    let mut ready = ready.peekable();
    let shard = match ready.peek() {
        Some(_) => Shard::for_network()?,
        None => Shard::ready().filter(|it| it.network.socket.get().is_some_and(may_cover))?.enter(),
    };
    credit(&shard, ready, span, false)
}

/// Gives a wait to one of the `sockets`, each of which has the events that were found on it.
#[inline]
fn credit(
    shard: &Busy,
    sockets: impl Iterator<Item = (Connection, c_short)>,
    span: Span,
    is_alone: bool,
) -> Option<()> {
    let mut is_credited = false;
    for (connection, events) in sockets.filter(|&(_, events)| events != 0) {
        let is_connecting = connection.is_connecting();
        if !is_credited {
            is_credited = offer(shard, connection, events, span, is_alone);
        }
        // `select` reports a failure as room to send, so the kernel is asked.
        if is_connecting {
            connection.settled();
            shard.count_connection(connection, span.end, connection.has_failed());
        }
    }
    (!is_credited).then(|| connection::idled(shard, span))
}

/// Gives a wait to a connection if it has a claim to that, and tells whether it has.
#[inline(never)]
fn offer(
    shard: &Busy,
    connection: Connection,
    events: c_short,
    span: Span,
    is_alone: bool,
) -> bool {
    let has_room = events & (POLLIN | POLLOUT | POLLHUP) == POLLOUT;
    let (direction, ticks) = if has_room || connection.is_connecting() && events & POLLERR != 0 {
        (Direction::Write, connection.waited_for_room(shard, span))
    } else {
        (Direction::Read, connection.waited_for_data(shard, span, 0, is_alone))
    };
    spend(shard, connection, direction, span.end, ticks);
    ticks > 0
}

/// Counts a wait for `events` on one connection alone, which has found none.
#[inline(never)]
fn timed_out(shard: &Busy, connection: Connection, events: c_short, span: Span) -> Option<()> {
    let (direction, ticks) = match events & POLLOUT {
        0 => (Direction::Read, connection.waited_in_vain(span)),
        _ => (Direction::Write, Some(span.ticks())),
    };
    match ticks {
        Some(ticks) => spend(shard, connection, direction, span.end, ticks),
        None => connection::idled(shard, span),
    }
    Some(())
}

fn spend(shard: &Busy, connection: Connection, direction: Direction, end: Ticks, ticks: u64) {
    match ticks {
        0 => {}
        _ if connection.is_connecting() => _ = shard.spend_on_peer(connection.peer, end, ticks),
        _ => _ = shard.spend_on_transfer(connection.peer, direction, (end, ticks), None),
    }
}
