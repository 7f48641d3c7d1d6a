//! Sending and receiving.

use core::ffi::c_int;

use logfile::{Counter, Direction};
use sys::clock::{self, Span, Ticks};

use super::connection::{self, Connection};
use crate::shard::{Busy, Shard};

/// A call that sends or receives on a connection.
#[derive(Clone, Copy)]
pub struct Exchange {
    connection: Connection,
    start: Ticks,
}

/// Counts `real`, which sends or receives with these `flags`. `bytes` is asked what a result that
/// is not negative stands for.
#[inline(always)]
pub fn transfer(
    fd: c_int,
    direction: Direction,
    flags: c_int,
    real: impl FnOnce() -> isize,
    bytes: impl FnOnce(isize) -> isize,
) -> isize {
    let is_counted = connection::has_connected() && flags & libc::MSG_ERRQUEUE == 0;
    let Some(call) = is_counted.then(|| Exchange::begin(fd, direction)).flatten() else {
        return real();
    };
    let result = real();
    let (span, moved) = (call.span(), if result < 0 { result } else { bytes(result) });
    call.count(direction, moved, span, flags & libc::MSG_PEEK != 0);
    result
}

impl Exchange {
    /// Starts one, if `fd` is a connection.
    #[inline(never)]
    pub fn begin(fd: c_int, direction: Direction) -> Option<Exchange> {
        let (connection, shard) = (Connection::on(fd)?, Shard::for_network()?);
        let start = clock::now();
        if direction == Direction::Write {
            connection.sending(&shard, start);
        }
        // A thread that only listens on a connection is not stuck.
        if direction == Direction::Write || connection.is_outstanding() || connection.is_ours() {
            shard.begin_wait(connection.peer, direction.into(), start);
        }
        Some(Exchange { connection, start })
    }

    /// The time since it began.
    #[inline]
    pub fn span(&self) -> Span {
        Span::since(self.start)
    }

    /// Counts it, now that it has returned `result` after `span`. One that `only_looks` leaves the
    /// bytes for a later call.
    #[inline(never)]
    pub fn count(self, direction: Direction, result: isize, span: Span, only_looks: bool) {
        let outcome = u64::try_from(result).map_err(|_| sys::errno());
        let (Exchange { connection, .. }, Some(shard)) = (self, Shard::for_network()) else {
            return;
        };
        shard.end_wait();
        let is_unready = matches!(outcome, Err(libc::EAGAIN | libc::EINTR));
        let was_connecting = connection.is_connecting() && !is_unready;
        let (ticks, round_trip) = match (direction, outcome) {
            (Direction::Write, _) => {
                outcome.inspect(|&bytes| connection.sent(&shard, span.start, bytes)).ok();
                (span.ticks(), None)
            }
            (Direction::Read, _) if is_unready => (in_vain(&shard, connection, span), None),
            (Direction::Read, _) => {
                let bytes = outcome.unwrap_or(0);
                let ticks = connection.waited_for_data(&shard, span, bytes, true);
                (ticks, connection.received(span.end).filter(|_| bytes > 0))
            }
        };
        if was_connecting {
            connection.settled();
            shard.count_connection(connection, span.end, outcome.is_err());
        }
        let moved = outcome.ok().filter(|_| !only_looks);
        let account = shard.spend_on_transfer(connection.peer, direction, (span.end, ticks), moved);
        let Some(account) = account else { return };
        if let Some(ticks) = round_trip {
            account.writer.add(Counter::RoundTrips, 1);
            account.writer.add(Counter::RoundTripTime, ticks);
        }
        if outcome.is_err() && !is_unready && !was_connecting {
            account.writer.add(direction.pick(Counter::FailedReads, Counter::FailedWrites), 1);
        }
    }
}

/// The ticks that count of a receive that found nothing.
fn in_vain(shard: &Busy, connection: Connection, span: Span) -> u64 {
    connection.waited_in_vain(span).unwrap_or_else(|| {
        connection::idled(shard, span);
        0
    })
}
