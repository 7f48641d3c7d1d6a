//! Transfers at an offset of a registered file, which may complete long after their call: cuFile's
//! and 3FS's.

use logfile::{Counter, Direction};
use recorder::calls::handle::{Access, Deposit, Effect, File};
use recorder::calls::request::this_process;
use sys::clock::{self, Span, Ticks};
use sys::registry::Registry;
use sys::thread;

/// By registration: a thread, a direction, and the last byte that it asked for. As with `pread`, a
/// transfer is compared with the one before it of the same thread.
static CURSORS: Registry<(usize, Direction, u64)> = Registry::new();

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

impl Transfer {
    /// Makes it this thread's latest on the registration `id`.
    pub(super) fn advance(self, id: u64, bytes: u64) -> Access {
        let (Transfer { direction, offset, aligned }, me) = (self, thread::current().address());
        let mut cursors = CURSORS.entries(id);
        let own = cursors.find(|cursor| (cursor.value.0, cursor.value.1) == (me, direction));
        let previous = own.and_then(|cursor| cursor.take()).map_or(0, |(.., last)| last);
        CURSORS.insert(id, (me, direction, offset.wrapping_add(bytes).wrapping_sub(1)));
        Access { direction, offset, previous, aligned }
    }
}

/// Notes that the registration `id` has ended.
pub(super) fn forget_cursors(id: u64) {
    CURSORS.entries(id).for_each(|cursor| _ = cursor.take());
}

/// Where a request waits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Carrier {
    Batch,
    Stream,
    Ring,
}

/// A transfer that completes after its call. It takes its place in the access pattern when it is
/// submitted, since the order of completion is chance, and is in the segment from then on.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub file: File,
    pub access: Access,
    pub size: u64,
    pub submitted: Ticks,
    carrier: Carrier,
    pending: [Option<Deposit>; 2],
    /// The process that made it. A forked child inherits the note, but not the request.
    pub owner: u32,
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
    pub fn new(file: File, access: Access, size: u64, carrier: Carrier) -> Request {
        let pending = [(Counter::PendingTransfers, 1), (Counter::PendingBytes, size)]
            .map(|(counter, amount)| file.deposit(counter, amount));
        let (submitted, owner) = (clock::now(), this_process());
        Request { file, access, size, carrier, submitted, pending, owner }
    }

    pub fn finish(self, end: End) {
        use Counter::*;
        if self.owner != this_process() {
            return;
        }
        self.pending.into_iter().flatten().for_each(Deposit::withdraw);
        // A stream's request waits for the work before it, and an unseen one ended at any time.
        let is_timed = self.carrier != Carrier::Stream && !matches!(end, End::Unseen);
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
        match self.carrier {
            Carrier::Batch => self.file.add(&[(BatchTransfers, 1)]),
            Carrier::Stream => self.file.add(&[(StreamTransfers, 1), (StreamBytes, bytes)]),
            Carrier::Ring => {}
        }
    }
}
