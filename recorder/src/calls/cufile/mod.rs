//! cuFile's handles, and what is counted on them.

pub mod batch;
pub mod stream;

use alloc::collections::BTreeMap;
use core::ffi::c_int;

use logfile::{Counter, Counters, Direction, Layer};

use super::handle::{Access, Deposit, Effect, File};
use crate::clock::{self, Scale, Span};
use crate::process;
use crate::sys::registry::Registry;
use crate::sys::{self, thread};

/// The registered files by handle.
static HANDLES: Registry<Handle> = Registry::new();
/// The same by inode, since cuFile opens a file again for descriptors of its own.
static INODES: Registry<Handle> = Registry::new();
/// By handle: a thread, a direction, and the last byte that it asked for. As with `pread`, a
/// transfer is compared with the one before it of the same thread.
static CURSORS: Registry<(usize, Direction, u64)> = Registry::new();

/// A registered file.
#[derive(Clone, Copy)]
pub struct Handle {
    id: u64,
    /// Its file system and its number there.
    inode: (u64, u64),
    /// Where its calls are counted.
    pub file: File,
}

/// A read or a write as the job asks for it.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// Which of the two.
    pub direction: Direction,
    /// Where in the file.
    pub offset: u64,
    /// Whether its memory is aligned.
    pub aligned: bool,
}

fn inode_of(fd: c_int) -> Option<(u64, u64)> {
    rustix::fs::fstat(sys::borrow(fd)?).ok().map(|stat| (stat.st_dev, stat.st_ino))
}

impl Handle {
    /// Notes that `id` stands for `file`, which is open as `fd`.
    pub fn register(id: u64, file: File, fd: c_int) {
        // Closing the driver ends all handles, and their numbers come round again.
        Handle::forget(id);
        let handle = Handle { id, inode: inode_of(fd).unwrap_or_default(), file };
        HANDLES.insert(id, handle);
        INODES.insert(handle.inode.1, handle);
    }

    /// Notes that `id` stands for nothing any more.
    pub fn forget(id: u64) -> Option<Handle> {
        let handle = HANDLES.remove(id)?;
        INODES.entries(handle.inode.1).find(|entry| entry.value.id == id).map(|own| own.take());
        CURSORS.entries(id).for_each(|cursor| _ = cursor.take());
        Some(handle)
    }

    /// The file that `id` stands for.
    pub fn find(id: u64) -> Option<Handle> {
        HANDLES.get(id)
    }

    /// The registered file that a descriptor is open on.
    pub fn beneath(fd: c_int) -> Option<Handle> {
        let inode = inode_of(fd)?;
        INODES.entries(inode.1).map(|entry| entry.value).find(|handle| handle.inode == inode)
    }

    /// Counts a transfer that has returned with `result` bytes, or failed if that is negative.
    pub fn transferred(self, span: Span, transfer: Transfer, result: isize) {
        match u64::try_from(result) {
            Ok(bytes) => self.file.accessed(span, self.advance(transfer, bytes), bytes),
            Err(_) => _ = self.file.count(span, Effect::Failed(Some(transfer.direction))),
        }
    }

    /// Makes a transfer this thread's latest.
    fn advance(self, Transfer { direction, offset, aligned }: Transfer, bytes: u64) -> Access {
        let me = thread::current().address();
        let mut cursors = CURSORS.entries(self.id);
        let own = cursors.find(|cursor| (cursor.value.0, cursor.value.1) == (me, direction));
        let previous = own.and_then(|cursor| cursor.take()).map_or(0, |(.., last)| last);
        CURSORS.insert(self.id, (me, direction, offset.wrapping_add(bytes).wrapping_sub(1)));
        Access { direction, offset, previous, aligned }
    }
}

/// A transfer that completes after its call. It takes its place in the access pattern when it is
/// submitted, since the order of completion is chance, and is in the segment from then on.
#[derive(Clone, Copy)]
struct Request {
    file: File,
    access: Access,
    size: u64,
    /// Whether it is in a batch; if not, it is on a stream.
    in_batch: bool,
    submitted: clock::Ticks,
    pending: [Option<Deposit>; 2],
    /// The process that made it. A forked child inherits the note, but not the request.
    owner: u32,
}

/// How a request ended.
#[derive(Clone, Copy)]
pub enum End {
    /// It moved these bytes.
    Moved(u64),
    /// It failed.
    Failed,
    /// It was canceled.
    Canceled,
    /// That will never be known.
    Unseen,
}

impl Request {
    fn new(handle: Handle, transfer: Transfer, size: u64, in_batch: bool) -> Request {
        let Handle { file, .. } = handle;
        let pending = [(Counter::PendingTransfers, 1), (Counter::PendingBytes, size)]
            .map(|(counter, amount)| file.deposit(counter, amount));
        let (access, submitted) = (handle.advance(transfer, size), clock::now());
        Request { file, access, size, in_batch, submitted, pending, owner: this_process() }
    }

    fn finish(self, end: End) {
        use Counter::*;
        if self.owner != this_process() {
            return;
        }
        self.pending.into_iter().flatten().for_each(Deposit::withdraw);
        // A stream's request waits for the work before it, and an unseen one ended at any time.
        let is_timed = self.in_batch && !matches!(end, End::Unseen);
        let span = Span::since(self.submitted);
        let span = if is_timed { span } else { Span { start: span.end, ..span } };
        let bytes = match end {
            End::Moved(bytes) => bytes,
            End::Unseen => {
                self.file.add(&[(UnconfirmedTransfers, 1), (UnconfirmedBytes, self.size)]);
                self.size
            }
            End::Canceled => return self.file.add(&[(CanceledTransfers, 1)]),
            End::Failed => {
                self.file.count(span, Effect::Failed(Some(self.access.direction)));
                return;
            }
        };
        self.file.accessed(span, self.access, bytes);
        if self.in_batch {
            self.file.add(&[(BatchTransfers, 1)]);
        } else {
            self.file.add(&[(StreamTransfers, 1), (StreamBytes, bytes)]);
        }
    }
}

fn this_process() -> u32 {
    process::running().map_or_else(sys::pid, |process| process.pid)
}

/// Counts what is still in flight as it was requested. To be called before the image may end.
pub(super) fn settle_all() {
    batch::give_up_all();
    stream::give_up_all();
}

/// Moves the counters that are cuFile's but no file's from a process's own to the layer's totals.
pub(crate) fn claim_counters(
    process: &mut Counters,
    scale: &Scale,
    totals: &mut BTreeMap<Layer, Counters>,
) {
    use Counter::*;
    for counter in
        [BufferRegistrations, BytesRegistered, FailedRegistrations, RegistrationTime, DriverTime]
    {
        if let value @ 1.. = core::mem::take(&mut process[counter]) {
            let value =
                if counter.rule().is_duration() { scale.nanos(value).max(1) } else { value };
            totals.entry(Layer::CUFILE).or_default().add(counter, value);
        }
    }
}
