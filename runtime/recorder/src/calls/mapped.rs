//! Calls that map files, unmap and sync them. The segment's table of mappings does the rest.

use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use logfile::{Counter, Kind, Layer, NANOS_PER_SECOND, Operation};
use segment::layout::mappings::mark;
use segment::layout::rule;
pub use segment::mapped::Request;
use segment::mapped::Table;
use segment::names::Place;
use sys::attributes;
use sys::kernel::mm;

use super::handle::{Effect, File, Timed};
use super::path::Facts;
use super::{Call, Outcome};
use crate::process::{self, Process};
use crate::shard::{Busy, Shard};

/// A forked child that inherits fewer mapped bytes makes no segment for their sake.
const NOTABLE: u64 = 1 << 20;

/// Looking at the page cache around advice takes one part in so many of the time, once the first
/// 20 ms are spent.
const LOOK_SHARE: u64 = 100;
const LOOKS_ON_CREDIT: u64 = 2 * NANOS_PER_SECOND;

/// Searches for the mapping that advice is on may pass over so many mappings, and so many more for
/// each call. A loader may give advice for each sample, on any of thousands of files.
const SEARCH_CREDIT: u64 = 1 << 24;
const SEARCH_PER_CALL: u64 = 256;

/// How many they may still pass over. Relaxed, as the next is: either is only an estimate.
static SEARCHES_LEFT: AtomicU64 = AtomicU64::new(SEARCH_CREDIT);
/// The start of the mapping that was last found by an address.
static LAST_FOUND: AtomicU64 = AtomicU64::new(0);
/// When the looks so far will have taken no more than their share.
static LOOKS_PAID: AtomicU64 = AtomicU64::new(0);
/// The segment whose table has this process's mappings. It may be a parent's, or a retired one.
static KEEPER: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());
/// When this process last forked, or was forked.
static FORKED: AtomicU64 = AtomicU64::new(0);

fn keeper() -> Option<(&'static Process, Table<'static>)> {
    // SAFETY: null, or a leaked `Process`. Acquire pairs with the exchange in `mappings`.
    let process = unsafe { KEEPER.load(Acquire).as_ref() }?;
    Some((process, Table::of(&process.arena)?))
}

/// An update, and this process's own table, if any file may be mapped.
#[inline]
fn in_use() -> Option<(Busy, Table<'static>)> {
    let (process, table) = keeper()?;
    (table.is_in_use() && process::is_current(process)
        || process::running().is_some_and(|it| !ptr::eq(it, process)))
    .then_some(())?;
    let shard = Shard::update()?;
    let table = shard.mappings()?;
    Some((shard, table))
}

impl Busy {
    /// This segment's table. A new one takes over the mappings of the table before.
    fn mappings(&self) -> Option<Table<'static>> {
        let table = Table::make(self.arena())?;
        let before = KEEPER.swap(ptr::from_ref(self.process).cast_mut(), AcqRel);
        // SAFETY: null, or a leaked `Process`.
        let before = unsafe { before.as_ref() }.filter(|&it| !ptr::eq(it, self.process));
        if let Some((before, theirs)) = before.and_then(|it| Some((it, Table::of(&it.arena)?))) {
            // A parent goes on changing its table.
            let is_parent = before.pid != self.process.pid;
            let moment = if is_parent { FORKED.load(Relaxed) } else { sys::time::monotonic() };
            for (mapping, file) in theirs.live_at(moment) {
                let place =
                    Place::from_bits(file.place.get()).and_then(|it| self.adopt(before, it));
                if let Some((place, account)) =
                    place.and_then(|it| Some((it, self.record(it, Layer::MMAP)?)))
                {
                    table.inherit(account.writer, place, mapping, file);
                }
            }
        }
        Some(table)
    }
}

/// Counts `real`, which maps `len` bytes of `fd` from `offset`, and returns the address.
pub fn map<T>(
    fd: c_int,
    (offset, len): (u64, usize),
    (access, flags): (c_int, c_int),
    real: impl FnOnce() -> *mut T,
) -> *mut T {
    let call = Call::begin(fd, Layer::POSIX, Operation::METADATA);
    let address = real();
    let Some(call) = call else { return address };
    call.returned(address.failed(), &[(Counter::Mmaps, 1), (Counter::BytesMapped, len as u64)]);
    // Code is not data.
    if !address.failed() && access & libc::PROT_EXEC == 0 {
        let is_writable = access & libc::PROT_WRITE != 0 && flags & libc::MAP_SHARED != 0;
        note(call, Request { start: address.addr() as u64, len: len as u64, offset, is_writable });
    }
    address
}

#[inline(never)]
fn note(call: Call, request: Request) {
    call.started().finish(|shard, binding, _| {
        let names = shard.names();
        // What lies in `/dev/shm` is memory.
        let is_data = |&place: &Place| {
            names.rules(place) & rule::EXCLUDED == 0
                && names.lineage(place).all(|node| node.flags.get() & rule::SHARED_MEMORY == 0)
        };
        let add = |place| {
            let writer = shard.record(place, Layer::MMAP)?.writer;
            let mut file = attributes::of(call.fd()).ok()?;
            // A block device tells no size.
            file.size = file.size.filter(|_| Facts::from(&file).kind() == Kind::FILE.0);
            writer.add(Counter::Mmaps, 1);
            shard.mappings()?.add(writer, place, request, &file)
        };
        binding.place().filter(is_data).and_then(add);
    });
}

/// To be called before `len` bytes from `address` are unmapped.
#[inline]
pub fn unmapping(address: usize, len: usize) {
    if let Some((_shard, table)) = in_use() {
        let whole = len.checked_next_multiple_of(mm::page_size()).unwrap_or(0);
        table.remove(address as u64, whole as u64);
    }
}

/// Counts `real`, a sync of the mapping at `address`.
pub fn sync<R: Outcome>(address: usize, real: impl FnOnce() -> R) -> R {
    let effect =
        |failed| if failed { Effect::Failed(None) } else { Effect::Synced(Counter::Msyncs) };
    on_mapping(address, (Layer::MMAP, Operation::SYNC), real, effect)
}

/// Counts `real`, which gives advice on the memory at `address`, if that is a mapped file's.
pub fn advise_at<R: Outcome>(address: usize, real: impl FnOnce() -> R) -> R {
    let effect =
        |failed| Effect::Advised(if failed { Counter::FailedOther } else { Counter::Advice });
    on_mapping(address, (Layer::POSIX, Operation::METADATA), real, effect)
}

fn on_mapping<R: Outcome>(
    address: usize,
    (layer, operation): (Layer, Operation),
    real: impl FnOnce() -> R,
    effect: impl FnOnce(bool) -> Effect<'static>,
) -> R {
    let file = in_use().and_then(|(shard, table)| {
        let is_sync = operation == Operation::SYNC;
        SEARCHES_LEFT.fetch_add(SEARCH_PER_CALL, Relaxed);
        let may_search = |mappings: u32| {
            let pay = |left: u64| left.checked_sub(mappings.into());
            is_sync || SEARCHES_LEFT.fetch_update(Relaxed, Relaxed, pay).is_ok()
        };
        let (start, file) = table.file_at(address as u64, LAST_FOUND.load(Relaxed), may_search)?;
        LAST_FOUND.store(start, Relaxed);
        is_sync.then(|| file.marks.0.fetch_or(mark::SYNCED, Relaxed));
        Some(File { layer, process: shard.process, place: Place::from_bits(file.place.get())? })
    });
    let timed = file.and_then(|file| Timed::begin(layer, operation, Some(file)));
    let result = real();
    file.zip(timed).and_then(|(file, timed)| file.count(timed.stop(), effect(result.failed())));
    result
}

/// Follows `real`, which gives `advice` on `fd`. Pages that it drops from the cache may be fetched again.
pub fn advise<R>(fd: c_int, advice: c_int, real: impl FnOnce() -> R) -> R {
    let look = || {
        let (shard, table) = (advice == libc::POSIX_FADV_DONTNEED).then(in_use)??;
        let (place, start) = (shard.place_of_descriptor(fd)?, sys::time::monotonic());
        let paid = LOOKS_PAID.load(Relaxed).max(start);
        (paid - start < LOOKS_ON_CREDIT).then(|| table.look_at(place))?;
        LOOKS_PAID.store(paid + (sys::time::monotonic() - start) * LOOK_SHARE, Relaxed);
        Some(())
    };
    look();
    let result = real();
    look();
    result
}

/// To be called before a fork.
pub fn forking() {
    if keeper().is_some() {
        // What this process has inherited itself must not pass for what its parent has mapped since.
        drop(in_use());
        FORKED.store(sys::time::monotonic(), Relaxed);
    }
}

/// To be called in a forked child. A loader's worker may fault on inherited mappings for all its
/// life and make no call on a file, so it gets its segment now.
pub fn forked() {
    let Some((_, theirs)) = keeper() else { return };
    let stored = theirs.live_at(FORKED.load(Relaxed)).map(|(mapping, _)| mapping.stored.get());
    let shard = (stored.fold(0, u64::saturating_add) >= NOTABLE).then(Shard::update).flatten();
    if shard.is_none_or(|shard| shard.mappings().is_none()) {
        KEEPER.store(ptr::null_mut(), Relaxed);
    }
}
