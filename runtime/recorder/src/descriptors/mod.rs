//! The process's descriptors, and the open files that they refer to.
//!
//! The table mirrors the kernel's: `dup`s share one open file, and with it one position. It is
//! private memory, so a forked child inherits it as it does the kernel's. A descriptor that no hook
//! saw being made is unknown, and the kernel is asked about it at its first use.

mod buffer;
pub mod headroom;
mod stream;

use core::ffi::c_int;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;
use segment::layout::U64;
use segment::names::Place;
use sys::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use sys::hint::{rare, rarely, usually};
use sys::memory::Zeroed;
use sys::sparse::Sparse;
use sys::thread;

use crate::process::{self, Process, SHARES};
pub use buffer::{Access, Buffer, Since};
pub use stream::{File, assume_glibc, is_glibc};

static TABLE: Sparse<Descriptor> = Sparse::new();
/// The kernel gives out the lowest numbers. A file system in a preload may start at 2²⁹, so the
/// higher ones have bounds of their own: the lowest and the highest in use.
const DENSE: c_int = 1 << 20;
static HIGHEST: AtomicI32 = AtomicI32::new(-1);
static FAR: [AtomicI32; 2] = [AtomicI32::new(c_int::MAX), AtomicI32::new(-1)];

/// One descriptor number.
#[repr(C)]
pub struct Descriptor {
    /// The stream on this descriptor.
    pub buffer: CachePadded<Buffer>,
    /// A [`Tag`]. Every call reads it and few write it, so it has its cache line to itself.
    tag: AtomicU64,
    /// What tells its file from others, and the tag for which that holds.
    watched: [AtomicU64; 2],
    /// Room for an open file: usually this descriptor's, but one outlives the descriptor that it
    /// was opened as. There are never more open files than descriptors.
    room: CachePadded<OpenFile>,
}

// SAFETY: it consists of atomics, and zeros mean an unknown descriptor and a free room.
// `CachePadded` only aligns them, but keeps `FromZeros` from being derived.
unsafe impl Zeroed for Descriptor {}

/// What a descriptor is, below a serial number that changes whenever it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u64);

const UNKNOWN: u32 = 0;
const IGNORED: u32 = 1;
const FIRST_FILE: u32 = 2;
/// From here on a tag is of a connection, and has its peer's number. No room has so high an index.
const FIRST_PEER: u32 = 0xf000_0000;

impl Tag {
    /// Whether nothing is known of the descriptor.
    pub fn is_unknown(self) -> bool {
        self.0 as u32 == UNKNOWN
    }

    /// Its open file, if its calls are counted.
    #[inline]
    pub fn file(self) -> Option<&'static OpenFile> {
        Some(&TABLE.get((self.0 as u32).checked_sub(FIRST_FILE)? as usize)?.room)
    }

    /// The number of its peer, if it is a connection.
    #[inline]
    pub fn peer(self) -> Option<u32> {
        (self.0 as u32).checked_sub(FIRST_PEER)
    }

    fn succeeded_by(self, what: u32) -> Tag {
        Tag((self.0 >> 32).wrapping_add(1) << 32 | u64::from(what))
    }
}

/// The last byte read and the last byte written, which the next access is compared with.
pub type Cursor = [U64; 2];

/// What the kernel calls an open file description.
pub struct OpenFile {
    references: AtomicU32,
    /// The value of `SHARES` during which `position` is right.
    private_during: AtomicU32,
    /// The same for the position of its stream.
    stream_private_during: AtomicU32,
    /// Whether writes go to the end.
    pub appends: AtomicBool,
    process: AtomicPtr<Process>,
    place: AtomicU64,
    /// Where the next `read` or `write` goes.
    pub position: AtomicU64,
    /// The shard whose `pread`s and `pwrite`s use `cursor`. Other shards have their own.
    first_user: AtomicUsize,
    /// The last bytes accessed.
    pub cursor: Cursor,
}

/// How a file came to be open.
#[derive(Clone, Copy)]
pub struct Opened {
    /// The process whose segment names it.
    pub process: &'static Process,
    /// Its name.
    pub place: Place,
    /// Whether writes go to the end.
    pub appends: bool,
    /// Whether it was opened just now, and so is at offset zero and this process's alone.
    pub is_new: bool,
}

/// A descriptor, with the tag and the open file that it had at one moment.
#[derive(Clone, Copy)]
pub struct Learnt {
    /// The descriptor.
    pub descriptor: &'static Descriptor,
    /// Its tag.
    pub tag: Tag,
    /// That tag's open file.
    pub file: Option<&'static OpenFile>,
}

impl Learnt {
    /// As [`closing`], without the look-ups unless the descriptor has changed since.
    #[inline(always)]
    pub fn closing(self, fd: c_int) {
        let Learnt { descriptor, tag, file } = self;
        let next = tag.succeeded_by(UNKNOWN).0;
        if let Some(file) = file
            && usually(may_change())
            && usually(descriptor.tag.compare_exchange(tag.0, next, AcqRel, Acquire).is_ok())
        {
            file.end_runs();
            descriptor.buffer.reset();
            file.release();
        } else {
            rare();
            closing(fd);
        }
    }
}

impl OpenFile {
    /// Its name, and the process whose segment has that.
    #[inline]
    pub fn name(&self) -> Option<(&'static Process, Place)> {
        // SAFETY: null, or a leaked `Process`.
        let process = unsafe { self.process.load(Relaxed).as_ref() }?;
        Some((process, Place::from_bits(self.place.load(Relaxed))?))
    }

    /// Whether `position` is right. If not, the kernel has to be asked.
    #[inline(always)]
    pub fn knows_position(&self) -> bool {
        self.private_during.load(Relaxed) == SHARES.load(Relaxed)
    }

    /// Notes that the position moves unseen from now on.
    #[inline]
    pub fn lose_position(&self) {
        self.private_during.store(0, Relaxed);
        self.stream_private_during.store(0, Relaxed);
    }

    /// Notes that a stream moves the position from now on.
    pub fn hand_to_stream(&self) {
        self.stream_private_during.store(self.private_during.swap(0, Relaxed), Relaxed);
    }

    /// Whether anything but its one stream may have moved the position.
    pub fn is_shared(&self) -> bool {
        self.stream_private_during.load(Relaxed) != SHARES.load(Relaxed)
    }

    /// Whether the shard at address `shard` is the first to ask, and so uses `cursor`.
    #[inline]
    pub fn claim_cursor(&self, shard: usize) -> bool {
        if self.first_user.load(Relaxed) == 0 {
            self.first_user.store(shard, Relaxed);
        }
        self.first_user.load(Relaxed) == shard
    }

    #[inline(always)]
    fn end_runs(&self) {
        self.cursor.iter().for_each(|last| last.set(0));
    }

    /// Takes this room if it is free. Acquire pairs with `release`.
    #[inline(always)]
    fn take(&self) -> bool {
        self.references.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
    }

    #[inline(always)]
    fn release(&self) {
        self.references.fetch_sub(1, Release);
    }
}

/// A descriptor, if it was ever looked at.
#[inline]
pub fn get(fd: c_int) -> Option<&'static Descriptor> {
    TABLE.get(usize::try_from(fd).ok()?)
}

/// A descriptor, unless there is no memory for it.
#[inline(always)]
pub fn force(fd: c_int) -> Option<&'static Descriptor> {
    let descriptor = TABLE.force(usize::try_from(fd).ok()?)?;
    if rarely(HIGHEST.load(Relaxed) < fd) {
        widen_bounds(fd);
    }
    Some(descriptor)
}

#[cold]
#[inline(never)]
fn widen_bounds(fd: c_int) {
    if fd < DENSE {
        HIGHEST.fetch_max(fd, Relaxed);
    } else {
        FAR[0].fetch_min(fd, Relaxed);
        FAR[1].fetch_max(fd, Relaxed);
    }
}

/// The descriptors that were ever looked at, and their neighbours.
pub fn all() -> impl Iterator<Item = (c_int, &'static Descriptor)> {
    within(0, c_int::MAX)
}

fn within(first: c_int, last: c_int) -> impl Iterator<Item = (c_int, &'static Descriptor)> {
    // The table has either all or none of so many neighbours.
    const RUN: c_int = 64;
    let bounds = [(0, HIGHEST.load(Relaxed)), (FAR[0].load(Relaxed), FAR[1].load(Relaxed))];
    bounds.into_iter().flat_map(move |(lowest, highest)| {
        let (first, last) = (first.max(lowest), last.min(highest));
        let runs = (first / RUN..=last / RUN).map(|run| run * RUN).filter(|&fd| get(fd).is_some());
        runs.flat_map(move |fd| fd.max(first)..=last.min(fd + (RUN - 1)))
            .filter_map(|fd| Some((fd, get(fd)?)))
    })
}

/// Whether the table may be changed. A `vfork` child has the parent's, but descriptors of its own,
/// so from its first change on it asks the kernel about every one.
#[inline(always)]
pub fn may_change() -> bool {
    let in_child = process::vfork_parent().is_some();
    if in_child {
        thread::current().diverged.set(true);
    }
    !in_child
}

/// Whether a stream has used the descriptor, and so may have bytes to flush to it.
fn has_stream(fd: c_int) -> bool {
    fd <= 2 || get(fd).is_some_and(|descriptor| descriptor.buffer.is_in_use())
}

/// Notes that a descriptor is gone, or stands for something new.
#[inline]
pub fn forget(fd: c_int) {
    if may_change()
        && let Some(descriptor) = get(fd)
    {
        descriptor.replace(UNKNOWN);
    }
}

/// As [`forget`], for a close. As in Darshan, that ends the file's run of sequential accesses,
/// whichever of its descriptors it is.
#[inline(never)]
pub fn closing(fd: c_int) {
    if may_change()
        && let Some(descriptor) = get(fd)
    {
        descriptor.tag().file().inspect(|file| file.end_runs());
        descriptor.replace(UNKNOWN);
    }
}

/// As [`forget`], for all from `first` to `last`.
pub fn forget_range(first: u32, last: u32) {
    if may_change()
        && let Ok(first) = c_int::try_from(first)
    {
        let last = last.try_into().unwrap_or(c_int::MAX);
        within(first, last).for_each(|(_, descriptor)| descriptor.replace(UNKNOWN));
    }
}

/// As [`forget`], for those whose open file `is_stale`.
pub fn forget_where(is_stale: impl Fn(&OpenFile) -> bool) {
    let stale = all().filter(|(_, known)| known.tag().file().is_some_and(&is_stale));
    stale.for_each(|(fd, _)| forget(fd));
}

/// Notes a new descriptor: of a file, or of something whose calls are not counted.
#[inline(always)]
pub fn opened(fd: c_int, file: Option<Opened>) -> Option<Learnt> {
    let descriptor = may_change().then(|| force(fd))??;
    let mut tag = descriptor.tag();
    // The room is freed first, so that a number's files all use the same one.
    if rarely(!tag.is_unknown()) {
        descriptor.replace(UNKNOWN);
        tag = descriptor.tag();
    }
    descriptor.learn(fd, tag, file)
}

/// Notes that a socket leads to the peer with this number, and returns its tag.
pub fn connected(fd: c_int, peer: u32) -> Option<Tag> {
    let descriptor = may_change().then(|| force(fd))??;
    descriptor.replace(FIRST_PEER + peer);
    Some(descriptor.tag())
}

/// Notes that `new` is a copy of `old`.
pub fn duplicated(old: c_int, new: c_int) {
    if may_change()
        && let Some(descriptor) = force(new)
    {
        let tag = get(old).map_or(Tag(0), Descriptor::tag);
        // Acquire, as in `take`. A room that is free stays so.
        let share = |file: &OpenFile| {
            file.references.fetch_update(Acquire, Relaxed, |n| (n > 0).then(|| n + 1)).is_ok()
        };
        descriptor.replace(if tag.file().is_none_or(share) { tag.0 as u32 } else { UNKNOWN });
    }
}

/// Notes that `O_APPEND` was turned on or off.
pub fn set_appends(fd: c_int, appends: bool) {
    let Some(tag) = get(fd).map(Descriptor::tag).filter(|_| may_change()) else { return };
    if let Some(file) = tag.file().filter(|file| file.appends.swap(appends, Relaxed) != appends) {
        file.lose_position();
        // A new serial number on each of the file's descriptors ends the bindings to them.
        let renew =
            |old: u64| (old as u32 == tag.0 as u32).then(|| Tag(old).succeeded_by(old as u32).0);
        for (_, descriptor) in all() {
            let _ = descriptor.tag.fetch_update(AcqRel, Acquire, renew);
        }
    }
}

impl Descriptor {
    /// What it is now. Acquire pairs with every exchange of the tag, which publishes its open file.
    #[inline(always)]
    pub fn tag(&self) -> Tag {
        Tag(self.tag.load(Acquire))
    }

    /// Keeps `mark`, which tells its file from others, for as long as it has `tag`.
    pub fn watch(&self, tag: Tag, mark: u64) {
        self.watched[0].store(mark, Relaxed);
        // Pairs with the load in `watched`.
        self.watched[1].store(tag.0, Release);
    }

    /// The mark that it keeps.
    pub fn watched(&self) -> Option<u64> {
        let tag = self.tag();
        let holds = !tag.is_unknown() && self.watched[1].load(Acquire) == tag.0;
        holds.then(|| self.watched[0].load(Relaxed))
    }

    #[inline]
    fn replace(&self, what: u32) {
        let next = |old| Some(Tag(old).succeeded_by(what).0);
        // Acquire pairs with the exchange that published the file which is released here.
        let (Ok(old) | Err(old)) = self.tag.fetch_update(AcqRel, Acquire, next);
        if !Tag(old).is_unknown() {
            self.buffer.reset();
            Tag(old).file().inspect(|file| file.release());
        }
    }

    /// Says what an unknown descriptor is, unless it has changed since it had `tag`.
    #[inline(always)]
    pub fn learn(&'static self, fd: c_int, tag: Tag, opened: Option<Opened>) -> Option<Learnt> {
        let (what, file) = match opened.map(|opened| self.make_file(fd, opened)) {
            None => (IGNORED, None),
            Some(None) => (UNKNOWN, None),
            Some(Some((index, file))) => (FIRST_FILE + index, Some(file)),
        };
        let next = tag.succeeded_by(what);
        let exchange = || self.tag.compare_exchange(tag.0, next.0, AcqRel, Acquire).is_ok();
        if rarely(!tag.is_unknown()) || rarely(!exchange()) {
            file.inspect(|file| file.release());
            return None;
        }
        (what != UNKNOWN).then_some(Learnt { descriptor: self, tag: next, file })
    }

    /// Takes a room for an open file, its own if that is free, and returns it with its index.
    #[inline(always)]
    fn make_file(&'static self, fd: c_int, opened: Opened) -> Option<(u32, &'static OpenFile)> {
        let (index, file) =
            if usually(self.room.take()) { (fd as u32, &*self.room) } else { room_after(fd)? };
        // Pairs with the fence in `Bindings::bind`: whoever reads the new name sees the old tag
        // gone.
        sys::atomic::fence(Release);
        let known = opened.is_new && !opened.appends;
        file.private_during.store(if known { SHARES.load(Relaxed) } else { 0 }, Relaxed);
        file.stream_private_during.store(0, Relaxed);
        file.appends.store(opened.appends, Relaxed);
        file.process.store(ptr::from_ref(opened.process).cast_mut(), Relaxed);
        file.place.store(opened.place.bits(), Relaxed);
        file.position.store(0, Relaxed);
        file.first_user.store(0, Relaxed);
        file.end_runs();
        Some((index, file))
    }
}

/// Takes the first free room after that of `fd`.
#[cold]
#[inline(never)]
fn room_after(fd: c_int) -> Option<(u32, &'static OpenFile)> {
    (fd as u32 + 1..c_int::MAX as u32)
        .map_while(|index| Some((index, &*TABLE.force(index as usize)?.room)))
        .find(|(_, file)| file.take())
}

#[cfg(test)]
mod tests {
    use logfile::Layer;

    use super::*;
    use crate::fixture;

    /// Notes an open of `path` as `fd`, which no real descriptor has, and returns its place.
    fn open(fd: c_int, path: &str) -> Option<u64> {
        let crate::calls::handle::File { process, place, .. } = fixture::file(Layer::POSIX, path);
        opened(fd, Some(Opened { process, place, appends: false, is_new: true }));
        Some(place.bits())
    }

    fn file(fd: c_int) -> Option<&'static OpenFile> {
        get(fd)?.tag().file()
    }

    fn name(fd: c_int) -> Option<u64> {
        Some(file(fd)?.name()?.1.bits())
    }

    #[test]
    fn a_copy_keeps_its_file_and_position_when_the_original_number_is_reused() {
        let old = open(5000, "/none/old");
        duplicated(5000, 5001);
        file(5000).unwrap().position.store(77, Relaxed);
        let tag = get(5000).unwrap().tag();
        closing(5000);
        let new = open(5000, "/none/new");
        assert_eq!([5000, 5001].map(name), [new, old]);
        assert_eq!([5000, 5001].map(|fd| file(fd).unwrap().position.load(Relaxed)), [0, 77]);
        assert_ne!(get(5000).unwrap().tag(), tag);
    }

    #[test]
    fn a_range_is_forgotten_to_both_its_ends_and_no_further() {
        let numbers = [1 << 29, (1 << 29) + 1, (1 << 29) + 700, (1 << 29) + 701];
        let [place, ..] = numbers.map(|fd| open(fd, "/none/range"));
        forget_range(numbers[1] as u32, numbers[2] as u32);
        assert_eq!(numbers.map(name), [place, None, None, place]);
    }

    #[test]
    fn appending_changes_the_tag_of_each_of_a_files_descriptors() {
        open(6000, "/none/appended");
        duplicated(6000, 6001);
        open(6002, "/none/appended");
        let tags = || [6000, 6001, 6002].map(|fd| get(fd).unwrap().tag());
        let before = tags();
        set_appends(6001, true);
        assert_eq!([0, 1, 2].map(|nth| tags()[nth] != before[nth]), [true, true, false]);
        assert!(!file(6000).unwrap().knows_position());
    }
}
