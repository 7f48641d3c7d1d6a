//! What a submission entry asks for, and what its completion then means.

use core::ffi::c_int;

use logfile::Counter;
use logfile::Direction::{Read, Write};
use recorder::calls::open::forget;
use recorder::calls::request::{Request, Target, Work};
use sys::peek;

use super::abi::*;
use super::files::Slots;
use crate::buffers::Buffers;

/// What else a request's completion means, beside a count on its file.
#[derive(Clone, Copy)]
pub enum Sequel {
    None,
    /// It is on a file that cannot be named.
    Unnamed,
    /// Its bytes came from this file.
    Source(Request),
    /// Its result is a new descriptor.
    Descriptor,
    /// Its result is the slot that now has this.
    AnySlot(Target),
    /// If it failed, this slot does not have what it was expected to.
    Slot(u32),
    /// This descriptor is closed.
    Closed(c_int),
}

/// A request, as read from its entry.
pub struct Operation {
    pub request: Option<Request>,
    /// Its result if it does all that it was asked, where that can be foreseen.
    pub full: Option<u64>,
    pub sequel: Sequel,
}

/// Reads a ring's entries, in their order.
#[derive(Clone, Copy)]
pub struct Decoder {
    pub slots: Slots,
    /// Whether the kernel has taken the entries already, so that what they point at may be gone.
    pub is_late: bool,
    /// Whether descriptors are sure to mean what they meant when the entries were written.
    pub trusts_descriptors: bool,
}

fn request(target: Target, work: Work) -> Option<Request> {
    if let Target::File(file) = target { Some(Request::of(file, work)) } else { None }
}

impl Operation {
    fn on(target: Target, work: Work, full: u64) -> Operation {
        let sequel = if matches!(target, Target::Unknown) { Sequel::Unnamed } else { Sequel::None };
        Operation { request: request(target, work), full: Some(full), sequel }
    }

    const UNCOUNTED: Operation = Operation { request: None, full: None, sequel: Sequel::None };
}

impl Decoder {
    fn target(self, fd: c_int, is_slot: bool) -> Target {
        match is_slot {
            true => self.slots.get(fd as u32),
            false if self.trusts_descriptors => Target::of_descriptor(fd),
            false => Target::Unknown,
        }
    }

    /// What an entry asks for. Its effect on descriptors and slots is followed at once, since the
    /// next entry may be linked to it.
    pub fn decode(self, sqe: &Sqe) -> Operation {
        let target = || self.target(sqe.fd, sqe.flags & FIXED_FILE != 0);
        let transfer = |direction, buffers: Buffers| {
            let work = buffers.transfer(direction, sqe.off as i64, sqe.rw_flags);
            Operation::on(target(), work, buffers.len)
        };
        let one = || Buffers::one(sqe.addr, sqe.len.into());
        let vector = |direction| match self.is_late {
            true => Operation { full: None, ..transfer(direction, Buffers::one(0, 0)) },
            false => transfer(direction, Buffers::vector(sqe.addr, sqe.len.into())),
        };
        let plain = |work| Operation::on(target(), work, 0);
        match sqe.opcode {
            READ | READ_FIXED => transfer(Read, one()),
            WRITE | WRITE_FIXED => transfer(Write, one()),
            READV | READV_FIXED => vector(Read),
            WRITEV | WRITEV_FIXED => vector(Write),
            SPLICE => self.splice(sqe, target()),
            FSYNC if sqe.rw_flags & FSYNC_DATASYNC == 0 => plain(Work::Sync(Counter::Fsyncs)),
            FSYNC | SYNC_FILE_RANGE => plain(Work::Sync(Counter::Fdatasyncs)),
            FALLOCATE | FTRUNCATE => plain(Work::Metadata(Counter::Truncates)),
            FADVISE => plain(Work::Metadata(Counter::Advice)),
            OPENAT => self.open(sqe, [sqe.rw_flags.into(), sqe.len.into(), 0]),
            OPENAT2 => self.open(sqe, peek::read(sqe.off as usize).unwrap_or_default()),
            ACCEPT | SOCKET => self.install(sqe.file_index, Target::Other),
            FIXED_FD_INSTALL => self.install(0, Target::Unknown),
            CLOSE => self.close(sqe),
            FILES_UPDATE => {
                match sqe.off as u32 {
                    FILE_INDEX_ALLOC => {}
                    _ if self.is_late => self.slots.clear(),
                    first => self.slots.update(first, sqe.addr, sqe.len),
                }
                Operation::UNCOUNTED
            }
            NOP => Operation { full: Some(0), ..Operation::UNCOUNTED },
            _ => Operation::UNCOUNTED,
        }
    }

    fn splice(self, sqe: &Sqe, sink: Target) -> Operation {
        let source = self.target(sqe.file_index as c_int, sqe.rw_flags & SPLICE_F_FD_IN_FIXED != 0);
        let buffers = Buffers::one(0, sqe.len.into());
        let read = buffers.transfer(Read, sqe.addr as i64, 0);
        let write = Operation::on(sink, buffers.transfer(Write, sqe.off as i64, 0), buffers.len);
        match (source, request(source, read)) {
            (Target::Unknown, _) => Operation { sequel: Sequel::Unnamed, ..write },
            (_, None) => write,
            (_, Some(read)) if write.request.is_some() => {
                Operation { sequel: Sequel::Source(read), ..write }
            }
            (_, request) => Operation { request, ..write },
        }
    }

    /// The array is a `struct open_how`.
    fn open(self, sqe: &Sqe, [flags, mode, resolve]: [u64; 3]) -> Operation {
        let flags = flags as c_int;
        let is_named = flags & libc::O_TMPFILE != libc::O_TMPFILE
            && resolve & libc::RESOLVE_IN_ROOT == 0
            && !self.is_late;
        let target = if is_named { Target::of_path(sqe.fd, sqe.addr) } else { Target::Unknown };
        let mode = if flags & libc::O_CREAT != 0 { mode as u16 } else { 0 };
        Operation {
            request: request(target, Work::Open { mode }),
            ..self.install(sqe.file_index, target)
        }
    }

    /// A request that makes a descriptor or, given an index, fills the slot before that.
    fn install(self, index: u32, target: Target) -> Operation {
        let (sequel, full) = match index {
            0 => (Sequel::Descriptor, None),
            FILE_INDEX_ALLOC => (Sequel::AnySlot(target), None),
            _ => {
                self.slots.set(index - 1, target);
                (Sequel::Slot(index - 1), Some(0))
            }
        };
        Operation { request: None, full, sequel }
    }

    fn close(self, sqe: &Sqe) -> Operation {
        let (target, sequel) = match sqe.file_index.checked_sub(1) {
            Some(slot) => {
                let target = self.slots.get(slot);
                self.slots.set(slot, Target::Unknown);
                (target, Sequel::None)
            }
            None => {
                let target = self.target(sqe.fd, false);
                forget(sqe.fd);
                (target, Sequel::Closed(sqe.fd))
            }
        };
        Operation { request: request(target, Work::Close), full: Some(0), sequel }
    }
}

impl Sequel {
    /// Follows a completion, and tells whether all that it did has been counted.
    pub fn follow(self, slots: Slots, result: i32) -> bool {
        match (self, u32::try_from(result)) {
            (Sequel::Unnamed, Ok(_)) => return false,
            (Sequel::Source(request), _) => request.completed(result as isize),
            (Sequel::Descriptor, Ok(_)) => forget(result),
            (Sequel::AnySlot(target), Ok(slot)) => slots.set(slot, target),
            (Sequel::Slot(slot), Err(_)) => slots.set(slot, Target::Unknown),
            // A hook may have asked the kernel about it again while the request waited its turn.
            (Sequel::Closed(fd), Ok(_)) => forget(fd),
            _ => {}
        }
        true
    }
}
