//! POSIX AIO. libc keeps a request's status in its control block, and it is read from there:
//! glibc's `aio_error` takes a lock.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, fence};

use logfile::{Counter, Direction};
use recorder::calls::request::{Request, Work};
use recorder::calls::transfer::{Position, is_aligned};
use sys::peek::peek;
use sys::registry::{Entry, Registry};
use zerocopy::FromBytes;

/// A `struct aiocb`, as both glibc and musl lay it out.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Block {
    pub(super) fd: c_int,
    pub(super) opcode: c_int,
    priority: c_int,
    pub(super) buffer: usize,
    pub(super) len: usize,
    notification: [u64; 10],
    pub(super) error: c_int,
    pub(super) result: isize,
    pub(super) offset: i64,
}

/// What a control block is submitted for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// `aio_read` or `aio_write`.
    Transfer(Direction),
    /// `aio_fsync`, with its first argument.
    Sync(c_int),
}

/// Which requests libc's own threads carry out by hooked calls, and so are counted there. Before
/// glibc 2.34 they ran in librt, which calls `fsync` and, in early versions, `pread` by name.
#[derive(Clone, Copy)]
pub struct Hooked {
    /// Reads.
    pub reads: bool,
    /// Syncs.
    pub syncs: bool,
}

#[derive(Clone, Copy)]
struct Pending {
    request: Request,
    /// Whether another hook counts it, once libc has accepted it.
    is_hooked: bool,
    is_sync: bool,
    /// The number of the call that submitted it.
    submission: u64,
    /// Tells the control block from whatever may have taken its place since.
    fingerprint: (c_int, usize, usize, i64),
}

static PENDING: Registry<Pending> = Registry::new();

/// The numbers of the submitting calls that have not returned. Until then, a block may still have
/// the status that it had before.
static SUBMITTING: Registry<()> = Registry::new();

/// Runs `submit` with a new number, which is in [`SUBMITTING`] meanwhile.
fn submitting(submit: impl FnOnce(u64) -> c_int) -> c_int {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let submission = CALLS.fetch_add(1, Relaxed);
    SUBMITTING.insert(submission, ());
    let result = submit(submission);
    SUBMITTING.remove(submission);
    result
}

impl Pending {
    fn is_being_submitted(&self) -> bool {
        let found = SUBMITTING.get(self.submission).is_some();
        // Pairs with the removal in `submitting`: the status that libc stored is seen after this.
        fence(Acquire);
        found
    }

    /// Counts it, or owns up that its result is not known.
    fn ended(self, result: Option<isize>) {
        match result {
            _ if self.is_hooked => {}
            Some(result) => self.request.completed(result),
            None => self.request.lost(),
        }
    }
}

impl Block {
    fn fingerprint(&self) -> (c_int, usize, usize, i64) {
        (self.fd, self.buffer, self.len, self.offset)
    }

    /// The bytes moved or -1, once the request has ended.
    ///
    /// # Safety
    /// `block` must be readable.
    unsafe fn outcome(block: *const Block) -> Option<isize> {
        // SAFETY: the caller's promise. libc's thread stores the result before the error.
        unsafe {
            // musl marks a request that someone waits for in the top bit.
            let error = (&raw const (*block).error).read_volatile() & c_int::MAX;
            fence(Acquire);
            // The fence pairs with libc's store of the status, which follows that of the result.
            match error {
                libc::EINPROGRESS => None,
                0 => Some((&raw const (*block).result).read_volatile()),
                _ => Some(-1),
            }
        }
    }
}

/// Notes a request that is about to be submitted.
///
/// # Safety
/// `block` must be readable, as libc needs it to be.
unsafe fn note(block: *const Block, purpose: Purpose, hooked: Hooked, submission: u64) {
    // SAFETY: the caller's promise.
    let given = unsafe { block.read() };
    // A request that nobody asked about has left its status, unless the block was cleared since.
    if let Some(earlier) = PENDING.remove(block as u64) {
        let (_, _, len, _) = earlier.fingerprint;
        earlier.ended(match (given.error, given.result) {
            (0, 0) if earlier.is_sync || len == 0 => Some(0),
            (0, bytes) => (1..=len).contains(&(bytes as usize)).then_some(bytes),
            (_, result) => (result == -1).then_some(-1),
        });
    }
    let work = match purpose {
        Purpose::Transfer(direction) => Work::Transfer {
            direction,
            position: Position::At(given.offset),
            aligned: is_aligned(given.buffer as *const u8),
        },
        Purpose::Sync(libc::O_DSYNC) => Work::Sync(Counter::Fdatasyncs),
        Purpose::Sync(_) => Work::Sync(Counter::Fsyncs),
    };
    let (is_sync, is_hooked) = match purpose {
        Purpose::Transfer(direction) => (false, hooked.reads && direction == Direction::Read),
        Purpose::Sync(_) => (true, hooked.syncs),
    };
    if let Some(request) = Request::on(given.fd, work) {
        let pending =
            Pending { request, is_hooked, is_sync, submission, fingerprint: given.fingerprint() };
        if !PENDING.insert(block as u64, pending) {
            pending.ended(None);
        }
    }
}

/// Follows `real`, which submits one request.
///
/// # Safety
/// `real` must be given the block.
pub unsafe fn submit(
    block: *const Block,
    purpose: Purpose,
    hooked: Hooked,
    real: impl FnOnce() -> c_int,
) -> c_int {
    // libc refuses any other sync before it looks at the block.
    if matches!(purpose, Purpose::Sync(how) if how != libc::O_SYNC && how != libc::O_DSYNC) {
        return real();
    }
    submitting(|submission| {
        // SAFETY: libc is about to read it.
        unsafe { note(block, purpose, hooked, submission) };
        let result = real();
        if result != 0 {
            PENDING.remove(block as u64).inspect(|pending| pending.request.completed(-1));
        }
        result
    })
}

/// Follows `real`, a `lio_listio`.
///
/// # Safety
/// `real` must be given the mode and the list.
pub unsafe fn submit_list(
    mode: c_int,
    list: *const *const Block,
    count: c_int,
    hooked: Hooked,
    real: impl FnOnce() -> c_int,
) -> c_int {
    if mode != libc::LIO_WAIT && mode != libc::LIO_NOWAIT {
        return real();
    }
    // SAFETY: libc reads the list and its blocks, and they are still the caller's after a call that
    // waited or failed.
    submitting(|submission| unsafe {
        for block in blocks(list, count) {
            match (*block).opcode {
                libc::LIO_READ => {
                    note(block, Purpose::Transfer(Direction::Read), hooked, submission)
                }
                libc::LIO_WRITE => {
                    note(block, Purpose::Transfer(Direction::Write), hooked, submission)
                }
                _ => {}
            }
        }
        let result = real();
        if mode == libc::LIO_WAIT || result != 0 {
            collect_list(list, count);
        }
        result
    })
}

unsafe fn blocks(list: *const *const Block, count: c_int) -> impl Iterator<Item = *const Block> {
    // SAFETY: the caller vouches for the list.
    let block = move |index| unsafe { list.add(index as usize).read() };
    (0..count).map(block).filter(|block| !block.is_null())
}

/// Counts a block's request, if it has ended and has not been counted.
///
/// # Safety
/// The job must just have handed the block to libc.
pub unsafe fn collect(block: *const Block) {
    // The entry is copied first: if it can still be taken, the status was this request's.
    if let Some(entry) = PENDING.entries(block as u64).next()
        // SAFETY: the caller's promise.
        && let Some(result) = unsafe { Block::outcome(block) }
        && let Some(pending) = entry.take()
    {
        // Programs wait for a sync in place of the writes before it.
        if pending.is_sync {
            settle(|fd| fd == pending.fingerprint.0);
        }
        pending.ended(Some(result));
    }
}

/// As [`collect`], for each block of a list.
///
/// # Safety
/// The job must just have handed the list to libc.
pub unsafe fn collect_list(list: *const *const Block, count: c_int) {
    // SAFETY: the caller's promise.
    unsafe { blocks(list, count).for_each(|block| collect(block)) }
}

/// Counts the ended requests of the descriptors that are `wanted`. Their blocks may be gone.
pub fn settle(wanted: impl Fn(c_int) -> bool) {
    let entries = PENDING.all().filter(|entry| wanted(entry.value.fingerprint.0));
    entries.filter(|entry| !entry.value.is_being_submitted()).for_each(settle_one);
}

/// Counts all ended requests, and gives up on those whose status may be an earlier one's.
pub(super) fn settle_all() {
    PENDING.all().for_each(settle_one);
}

fn settle_one(entry: Entry<Pending>) {
    let is_current = !entry.value.is_being_submitted();
    let read = || peek::<Block>(entry.key as usize);
    // A copy is made in no certain order, so only a second one is sure to have the result.
    let block = match read() {
        Some(block) if block.error & c_int::MAX == libc::EINPROGRESS => return,
        _ => read().filter(|block| is_current && block.fingerprint() == entry.value.fingerprint),
    };
    // SAFETY: the copy is readable.
    let outcome = block.and_then(|block| unsafe { Block::outcome(&block) });
    entry.take().inspect(|pending| pending.ended(outcome));
}
