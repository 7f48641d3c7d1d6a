//! Counting an asynchronous request. Its time runs from its submission until a hook learns of its
//! end. The crate `aio` keeps it meanwhile.

use core::ffi::c_int;

use logfile::{CallKind, Counter, Direction, Kind, Layer};
use segment::layout::{EXAMINED, SPECIAL, flag, rule};
use segment::names::Grow;
use sys::{attributes, peek};

use super::Call;
use super::path::{Facts, Seen};
use super::transfer::Position;
use crate::shard::Shard;
use crate::{calls, process};

/// What a request asks for.
#[derive(Clone, Copy)]
pub enum Work {
    /// A read or a write.
    Transfer {
        /// Which of the two.
        direction: Direction,
        /// Where in the file.
        position: Position,
        /// Whether its memory is aligned.
        aligned: bool,
    },
    /// A sync, which counts in this counter.
    Sync(Counter),
    /// Any other call that moves no data, which counts in this counter.
    Metadata(Counter),
    /// An open.
    Open {
        /// The mode of a file that it makes.
        mode: u16,
    },
    /// A close.
    Close,
}

/// What a request is on.
#[derive(Clone, Copy)]
pub enum Target {
    /// A file whose calls are counted.
    File(Call),
    /// A socket or the like, or nothing.
    Other,
    /// There is no telling.
    Unknown,
}

impl Target {
    /// What `fd` is open on.
    pub fn of_descriptor(fd: c_int) -> Target {
        Call::on(fd, Layer::POSIX).map_or(Target::Other, Target::File)
    }

    /// What an open of the path at `address` will give.
    pub fn of_path(folder: c_int, address: u64) -> Target {
        let find = || {
            // SAFETY: the job keeps a path until it is submitted.
            let path = unsafe { peek::path(address as usize) }.filter(|path| !path.is_empty())?;
            let shard = Shard::current()?.enter();
            let place = shard.place_of(folder, path.to_bytes(), Grow::IfRoom, Seen::Nothing)?;
            let place = shard.names().links().target(place).unwrap_or(place);
            let (rules, node) = (shard.names().rules(place), shard.names().node(place));
            if rules & rule::ALIAS != 0 {
                return None;
            }
            let kind = match node {
                _ if rules & rule::EXCLUDED != 0 => None,
                Some(node) if node.block.get() & EXAMINED != 0 => Some(node.kind.get()),
                _ => examine(folder, path).map(|facts| {
                    node.inspect(|node| facts.note_in(node));
                    facts.kind()
                }),
            };
            let file = Call::detached(&shard, Layer::POSIX, place);
            Some(if kind == Some(SPECIAL) { Target::Other } else { Target::File(file) })
        };
        find().unwrap_or(Target::Unknown)
    }
}

fn examine(folder: c_int, path: &core::ffi::CStr) -> Option<Facts> {
    attributes::behind(folder, path).ok().as_ref().map(Facts::from)
}

/// A request in flight, on a file whose calls are counted.
#[derive(Clone, Copy)]
pub struct Request {
    call: Call,
    work: Work,
    /// The process that made it. A forked child inherits the note, but not the request.
    owner: u32,
}

impl Request {
    /// One that starts now on `fd`, if its calls are counted.
    pub fn on(fd: c_int, work: Work) -> Option<Request> {
        Some(Request::of(Call::on(fd, Layer::POSIX)?, work))
    }

    /// One that starts now on `file`.
    pub fn of(file: Call, work: Work) -> Request {
        process::running().inspect(|process| process.flag(flag::REQUESTS));
        Request { call: file.started(), work, owner: this_process() }
    }

    /// The same request, as if it had been submitted now.
    pub fn restarted(self) -> Request {
        Request { call: self.call.started(), ..self }
    }

    /// The same for requests that would add to the same counters.
    pub fn likeness(&self) -> (u64, u64) {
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
    pub fn completed(self, result: isize) {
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
            Work::Open { .. } if result < 0 => self.call.returned(true, &[(Counter::Opens, 1)]),
            Work::Close if result < 0 => self.call.returned(true, &[]),
            Work::Open { mode } => self.opened(mode),
            Work::Close => {
                let span = self.call.span();
                self.call.finish(|shard, _, bound| {
                    bound.account.writer.closed(span);
                    shard.spend_on_mount(bound.account, CallKind::CLOSE, span);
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
            shard.spend_on_mount(bound.account, CallKind::OPEN, span);
        });
    }

    /// Owns up that its result will never be known.
    pub fn lost(self) {
        if self.owner == this_process() {
            calls::count(Counter::LostCalls, 1);
        }
    }
}

/// The id of the process that owns the requests which are made now.
pub fn this_process() -> u32 {
    process::running().map_or_else(sys::pid, |process| process.pid)
}
