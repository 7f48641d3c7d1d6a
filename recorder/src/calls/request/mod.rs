//! Asynchronous I/O. A request is noted before it is submitted, since it may be collected before
//! the submitting call returns, and whoever takes the note out counts it, with what it completed.
//!
//! Its time runs from its submission until a hook learns of its end.

mod peek;
pub mod posix;

use core::ffi::c_int;

use logfile::{Counter, Direction, Layer};

use super::Call;
use super::transfer::Position;
use crate::{process, sys};

/// What a request asks for.
#[derive(Clone, Copy)]
enum Work {
    Transfer { direction: Direction, position: Position, aligned: bool },
    Sync(Counter),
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
        Request { call: file.started(), work, owner: this_process() }
    }

    /// Counts it: `result` is its bytes, or negative.
    fn completed(self, result: isize) {
        match self.work {
            _ if self.owner != this_process() => {}
            Work::Transfer { direction, position, aligned } => {
                self.call.transferred(direction, position, result, || aligned)
            }
            Work::Sync(counter) => self.call.synced(result < 0, counter),
        }
    }

    /// Owns up that its result will never be known.
    fn lost(self) {
        if self.owner == this_process() {
            process::count(Counter::LostCalls, 1);
        }
    }
}

fn this_process() -> u32 {
    process::running().map_or_else(sys::pid, |process| process.pid)
}

/// Counts what has completed without the job asking. To be called before the image may end.
pub(crate) fn settle_all() {
    if process::vfork_parent().is_none() {
        posix::settle(|_| true);
    }
}
