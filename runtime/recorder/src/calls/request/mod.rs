//! Asynchronous I/O. A request is noted before it is submitted, since it may be collected before
//! the submitting call returns, and whoever takes the note out counts it, with what it completed.
//!
//! Its time runs from its submission until a hook learns of its end.

mod crowd;
#[cfg(test)]
mod layouts;
pub mod linux;
mod notes;
pub mod peek;
pub mod posix;
mod queues;
pub mod uring;

use core::ffi::c_int;

use logfile::{Counter, Direction, Kind, Layer};
use segment::layout::flag;

use super::Call;
use super::transfer::{Position, is_aligned};
use crate::{calls, process};

/// The most buffers that the kernel takes in one vector.
const MAX_VECTOR: usize = 1024;

/// What a request asks for.
#[derive(Clone, Copy)]
enum Work {
    Transfer { direction: Direction, position: Position, aligned: bool },
    Sync(Counter),
    Metadata(Counter),
    Open { mode: u16 },
    Close,
}

/// The memory of a transfer.
#[derive(Clone, Copy)]
struct Buffers {
    len: u64,
    aligned: bool,
}

impl Buffers {
    fn one(address: u64, len: u64) -> Buffers {
        Buffers { len, aligned: is_aligned(address as *const u8) }
    }

    /// Those of an array of `iovec`s, which the kernel has not vouched for yet.
    fn vector(address: u64, count: u64) -> Buffers {
        let vector = peek::Reader::default().array::<[u64; 2]>(address as usize);
        let each = vector.take(MAX_VECTOR.min(count as usize));
        each.fold(Buffers::one(0, 0), |all, [base, len]| Buffers {
            len: all.len.saturating_add(len),
            aligned: all.aligned && is_aligned(base as *const u8),
        })
    }

    /// Their transfer at `offset`, where -1 is the open file's position, with `RWF_` flags.
    fn transfer(self, direction: Direction, offset: i64, flags: u32) -> Work {
        let appends = direction == Direction::Write && flags & libc::RWF_APPEND as u32 != 0;
        let position = match (offset, appends) {
            (-1, false) => Position::Current,
            (-1, true) => Position::Moved,
            (_, false) => Position::At(offset),
            (_, true) => Position::End,
        };
        Work::Transfer { direction, position, aligned: self.aligned }
    }
}

/// A request in flight, on a file whose calls are counted.
#[derive(Clone, Copy)]
struct Request {
    call: Call,
    work: Work,
    /// The process that made it. A forked child inherits the note, but not the request.
    owner: u32,
}

impl Request {
    fn on(fd: c_int, work: Work) -> Option<Request> {
        Some(Request::of(Call::on(fd, Layer::POSIX)?, work))
    }

    fn of(file: Call, work: Work) -> Request {
        process::running().inspect(|process| process.flag(flag::REQUESTS));
        Request { call: file.started(), work, owner: this_process() }
    }

    /// The same for requests that would add to the same counters.
    fn likeness(&self) -> (u64, u64) {
        let work = match self.work {
            Work::Transfer { direction: Direction::Read, .. } => 1,
            Work::Transfer { .. } => 2,
            Work::Sync(_) => 3,
            Work::Metadata(_) => 4,
            Work::Open { .. } => 5,
            Work::Close => 6,
        };
        (self.call.place().bits(), work)
    }

    /// Counts it: `result` is its bytes, or a negated error number.
    fn completed(self, result: isize) {
        match self.work {
            _ if self.owner != this_process() => {}
            Work::Transfer { direction, position, aligned } => {
                self.call.transferred(direction, position, result, || aligned)
            }
            Work::Sync(counter) => self.call.synced(result < 0, counter),
            Work::Metadata(counter) => self.call.returned(result < 0, &[(counter, 1)]),
            Work::Open { .. } if matches!(-result as c_int, libc::ENOENT | libc::ENOTDIR) => {
                let time = (Counter::FailedLookupTime, self.call.span().ticks());
                self.call.returned(false, &[(Counter::FailedLookups, 1), time]);
            }
            Work::Open { .. } | Work::Close if result < 0 => self.call.returned(true, &[]),
            Work::Open { mode } => self.opened(mode),
            Work::Close => {
                let span = self.call.span();
                self.call.finish(|shard, _, bound| {
                    bound.account.writer.closed(span);
                    shard.spend(bound.account, span);
                });
            }
        }
    }

    fn opened(self, mode: u16) {
        let span = self.call.span();
        self.call.finish(|shard, binding, bound| {
            let node = binding.place().and_then(|place| shard.names().node(place));
            if let Some(node) = node.filter(|node| node.kind.get() == Kind::MISSING.0) {
                node.kind.set(Kind::FILE.0);
            }
            bound.account.writer.add(Counter::Opens, 1);
            bound.account.writer.opened(span, mode);
            shard.spend(bound.account, span);
        });
    }

    /// Owns up that its result will never be known.
    fn lost(self) {
        if self.owner == this_process() {
            calls::count(Counter::LostCalls, 1);
        }
    }
}

fn this_process() -> u32 {
    process::running().map_or_else(sys::pid, |process| process.pid)
}

/// Counts what has completed without the job asking. To be called before the image may end.
pub(crate) fn settle_all() {
    if process::vfork_parent().is_none() {
        super::cufile::settle_all();
        super::usrbio::give_up(|_| true);
        posix::settle_all();
        linux::settle_all();
        uring::settle_all();
    }
}
