//! A segment's memory: chunks of growing size, each mapped and reserved when it is first needed.
//!
//! The file is given its full length, sparse, when it is made. Growing then needs no descriptor,
//! which the job could close, replace or have run out of. When the spool has no more room, further
//! chunks are private memory.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use job::JobState;
use sys::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use sys::hint::usually;
use sys::kernel::fd::BorrowedFd;
use sys::kernel::fs;
use sys::kernel::io::Errno;
use sys::kernel::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use sys::{arch, gate, memory};

use super::layout::{Header, Link, Plain, Ref, Text, U8, flag};

const CHUNKS: usize = 256;
/// A multiple of the kernel's page, whichever size that has.
const PAGE: usize = arch::LARGEST_PAGE;
const SMALLEST_PAGE: usize = 4096;
const FIRST_CHUNK: usize = (16usize << 10).next_multiple_of(PAGE);
/// As far as the offset in a [`Ref`] reaches.
const LARGEST_CHUNK: usize = 128 << 20;
/// The fewest chunks that leave some for files, beside those that [`Arena::room`] keeps back.
const LEAST_REACH: usize = 20;
/// Blocks start on a cache line, so that no two shards write to one. Processors fetch lines of 64
/// bytes in pairs, or have longer ones.
pub const LINE: usize = 128;

/// Sizes double every 16 chunks, so at most a sixteenth of a large segment lies unused.
const fn chunk_size(index: usize) -> usize {
    let most = (LARGEST_CHUNK / FIRST_CHUNK).ilog2() as usize;
    FIRST_CHUNK << if index / 16 < most { index / 16 } else { most }
}

/// Each chunk's size. Following a link checks its bounds, and a load is quicker than the formula.
static CHUNK_SIZES: [u32; CHUNKS] = {
    let (mut sizes, mut index) = ([0; CHUNKS], 0);
    while index < CHUNKS {
        sizes[index] = chunk_size(index) as u32;
        index += 1;
    }
    sizes
};

/// The length of the first `count` chunks.
pub fn extent(count: usize) -> u64 {
    (0..count.min(CHUNKS)).map(|index| chunk_size(index) as u64).sum()
}

/// The chunks of one segment.
pub struct Arena {
    chunks: [AtomicPtr<u8>; CHUNKS],
    /// The chunk in use, above the offset of its first free byte.
    cursor: AtomicU64,
    /// Null, or a mapping of the file as far as `reach`, for a process that cannot make more.
    ahead: AtomicPtr<u8>,
    /// How many chunks it can have.
    reach: AtomicUsize,
    /// How many of those in `ahead` the kernel has backed already.
    backed: AtomicUsize,
    /// The length of the file; zero for a segment in private memory.
    file_len: u64,
    /// What the job has taken on this node, and may take.
    job: Option<&'static JobState>,
    /// The whole of a reader's mapping.
    view: Option<(usize, usize)>,
}

impl Arena {
    fn empty(file_len: u64, job: Option<&'static JobState>) -> Arena {
        let chunks = [const { AtomicPtr::new(ptr::null_mut()) }; CHUNKS];
        let cursor = AtomicU64::new(size_of::<Header>().next_multiple_of(LINE) as u64);
        let (ahead, reach, backed) =
            (AtomicPtr::default(), AtomicUsize::new(CHUNKS), AtomicUsize::new(0));
        Arena { chunks, cursor, ahead, reach, backed, file_len, job, view: None }
    }

    /// A new segment in `file`, which has `len` bytes and is charged to `job`.
    pub fn shared(file: BorrowedFd<'_>, len: u64, job: &'static JobState) -> Option<Arena> {
        let (flags, access) = (MapFlags::SHARED, memory::READ_WRITE);
        // SAFETY: the kernel chooses the address.
        let first = unsafe { mm::mmap(ptr::null_mut(), FIRST_CHUNK, access, flags, file, 0) };
        let first = reserve(first.ok()?.cast(), FIRST_CHUNK)?;
        let arena = Arena::empty(len, Some(job));
        arena.chunks[0].store(first.as_ptr(), Relaxed);
        arena.header().shared_chunks.store(1, Relaxed);
        job.charge(FIRST_CHUNK as u64);
        Some(arena)
    }

    /// A new segment in private memory, which keeps to `job`'s budget.
    pub fn private(job: &'static JobState) -> Option<Arena> {
        let arena = Arena::empty(0, Some(job));
        arena.chunks[0].store(memory::map(FIRST_CHUNK)?.as_ptr(), Relaxed);
        arena.header().flags.store(flag::SPILLED, Relaxed);
        Some(arena)
    }

    /// Another process's segment, for reading, of which `count` chunks lie in the file.
    pub fn view(file: BorrowedFd<'_>, count: usize) -> Option<Arena> {
        Arena::view_with(file, count, ProtFlags::READ)
    }

    /// The same, for an onlooker that adds to what is there. It can make no new object.
    pub fn writable_view(file: BorrowedFd<'_>, count: usize) -> Option<Arena> {
        Arena::view_with(file, count, memory::READ_WRITE)
    }

    fn view_with(file: BorrowedFd<'_>, count: usize, access: ProtFlags) -> Option<Arena> {
        let len = extent(count);
        if count == 0 || count > CHUNKS || len > fs::fstat(file).ok()?.st_size as u64 {
            return None;
        }
        let (len, flags) = (len as usize, MapFlags::SHARED);
        // SAFETY: the kernel chooses the address.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, access, flags, file, 0) }.ok()?;
        let mut arena = Arena::empty(0, None);
        arena.view = Some((base.expose_provenance(), len));
        for (index, chunk) in arena.chunks[..count].iter().enumerate() {
            chunk.store(base.cast::<u8>().wrapping_add(extent(index) as usize), Relaxed);
        }
        Some(arena)
    }

    /// Maps about `len` more bytes of its `file` for later chunks, and if `backs` takes their memory.
    pub fn map_ahead(&self, file: BorrowedFd<'_>, len: usize, backs: bool) -> Option<()> {
        let wanted = (len as u64 + 2 * self.size()).max(extent(LEAST_REACH)).min(self.file_len);
        let reach = (LEAST_REACH..=CHUNKS).take_while(|&count| extent(count) <= wanted).last()?;
        let (len, access) = (extent(reach) as usize, memory::READ_WRITE);
        // SAFETY: the kernel chooses the address.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, 0) };
        let start = start.ok()?.cast();
        if backs {
            reserve(start, len)?;
        }
        // A second filter finds an earlier mapping, whose reach must not be taken for this one's.
        self.reach.fetch_min(reach, Relaxed);
        self.backed.fetch_max(if backs { reach } else { 0 }, Relaxed);
        // Pairs with the load in `take_ahead`.
        self.ahead.store(start, Release);
        Some(())
    }

    /// This unused segment, for the first of the processes that share it to ask.
    pub fn claim(&self) -> Option<Arena> {
        self.header().pid.0.compare_exchange(0, u32::MAX, Relaxed, Relaxed).ok()?;
        let own = Arena::empty(self.file_len, self.job);
        own.chunks[0].store(self.chunks[0].load(Relaxed), Relaxed);
        own.ahead.store(self.ahead.load(Relaxed), Relaxed);
        own.reach.store(self.reach.load(Relaxed), Relaxed);
        own.backed.store(self.backed.load(Relaxed), Relaxed);
        Some(own)
    }

    /// The header.
    #[inline]
    pub fn header(&self) -> &Header {
        // SAFETY: every arena has its first chunk, and any bytes are a `Header`.
        unsafe { &*self.chunks[0].load(Relaxed).cast() }
    }

    /// The address of `at` and the bytes from there to its chunk's end, if those are at least `len`.
    /// A reader trusts no link.
    #[inline(always)]
    fn locate<T>(&self, at: Ref<T>, len: usize) -> Option<(NonNull<u8>, usize)> {
        let (index, offset) = ((at.0.get() >> 24) as usize, (at.0.get() & 0xff_ffff) as usize * 8);
        // Acquire pairs with the exchange in `map_chunk`.
        let (chunk, size) =
            (NonNull::new(self.chunks[index].load(Acquire))?, CHUNK_SIZES[index] as usize);
        // SAFETY: the offset lies inside the chunk.
        usually(offset.saturating_add(len) <= size)
            .then(|| (unsafe { chunk.add(offset) }, size - offset))
    }

    /// `count` objects from `at`, if they lie inside a chunk.
    #[inline(always)]
    pub fn slice<T: Plain>(&self, at: Ref<T>, count: usize) -> Option<&[T]> {
        let (start, _) = self.locate(at, count * size_of::<T>())?;
        // SAFETY: the objects lie inside a chunk that stays mapped as long as `self`, at a multiple
        // of 8 bytes, and any bytes are a `Plain` value.
        Some(unsafe { core::slice::from_raw_parts(start.cast().as_ptr(), count) })
    }

    /// The object at `at`.
    #[inline(always)]
    pub fn get<T: Plain>(&self, at: Ref<T>) -> Option<&T> {
        self.slice(at, 1)?.first()
    }

    /// The object that `link` points at.
    #[inline(always)]
    pub fn follow<T: Plain>(&self, link: &Link<T>) -> Option<&T> {
        self.get(link.get()?)
    }

    /// The object at `at`, and the bytes after it, which do not change once that is published. `len`
    /// tells their number.
    #[inline(always)]
    pub fn with_bytes<T: Plain>(
        &self,
        at: Ref<T>,
        len: impl FnOnce(&T) -> usize,
    ) -> Option<(&T, &[u8])> {
        let (start, room) = self.locate(at, size_of::<T>())?;
        // SAFETY: as in `slice`.
        let object: &T = unsafe { start.cast().as_ref() };
        let len = Some(len(object)).filter(|&len| len <= room - size_of::<T>())?;
        // SAFETY: they lie in the same chunk, and nothing writes them any more.
        Some((object, unsafe {
            core::slice::from_raw_parts(start.add(size_of::<T>()).as_ptr(), len)
        }))
    }

    /// The `len` bytes after the object at `at`, likewise.
    pub fn bytes_after<T>(&self, at: Ref<T>, len: usize) -> Option<&[u8]> {
        let (start, _) = self.locate(at, size_of::<T>().saturating_add(len))?;
        // SAFETY: as in `with_bytes`.
        Some(unsafe { core::slice::from_raw_parts(start.add(size_of::<T>()).as_ptr(), len) })
    }

    /// The bytes of the text at `at`.
    pub fn text(&self, at: Ref<Text>) -> Option<&[u8]> {
        Some(self.with_bytes(at, |text| text.len.get() as usize)?.1)
    }

    /// Whether it has grown to `count` chunks.
    #[inline]
    pub fn has_chunks(&self, count: usize) -> bool {
        !self.chunks[count - 1].load(Relaxed).is_null()
    }

    /// What the job's processes on this node share; none for a reader.
    pub fn job(&self) -> Option<&'static JobState> {
        self.job
    }

    /// Whether the job has room for more names, and for more folders. The last quarter of its
    /// budget is for what keeps the totals exact.
    #[inline]
    pub fn room(&self) -> Room {
        let (used, budget) = self.job.map_or((0, 0), JobState::usage);
        // A budget may be larger than a segment can grow, whose last chunks are kept back alike.
        let reach = self.reach.load(Relaxed);
        let is_short_of =
            |count: usize| self.chunks[(reach - count) % CHUNKS].load(Relaxed).is_null();
        Room {
            files: used <= budget / 4 * 3 && is_short_of(16),
            folders: used <= budget / 8 * 7 && is_short_of(8),
        }
    }

    /// Takes `len` bytes for a trace, if the job's traces are within their share of its budget.
    pub fn take_for_trace<T>(&self, len: usize) -> Option<Ref<T>> {
        (self.room().files && self.job?.grant_trace(len as u64)).then(|| self.take(len))?
    }

    /// Takes `len` zeroed bytes, on cache lines of their own.
    pub fn take<T>(&self, len: usize) -> Option<Ref<T>> {
        let len = len.next_multiple_of(LINE);
        let mut cursor = self.cursor.load(Relaxed);
        loop {
            let (mut index, mut offset) = ((cursor >> 32) as usize, cursor as u32 as usize);
            while offset + len > chunk_size(index) {
                (index, offset) = (index + 1, 0);
                self.map_chunk(index)?;
            }
            let next = (index as u64) << 32 | (offset + len) as u64;
            // Pairs with itself: whoever finds the cursor in a chunk sees that chunk mapped.
            match self.cursor.compare_exchange(cursor, next, AcqRel, Acquire) {
                Ok(_) => return Ref::new((index << 24 | (offset / 8)) as u32),
                Err(current) => cursor = current,
            }
        }
    }

    /// Makes sure of a chunk. Threads that race here map the same bytes, and one mapping is kept.
    #[cold]
    fn map_chunk(&self, index: usize) -> Option<()> {
        let slot = self.chunks.get(index)?;
        if !slot.load(Acquire).is_null() {
            return Some(());
        }
        let (header, size) = (self.header(), chunk_size(index));
        let has_file =
            header.flags.load(Acquire) & flag::SPILLED == 0 && extent(index + 1) <= self.file_len;
        let ahead = has_file.then(|| self.take_ahead(index)).flatten();
        let shared = ahead.or_else(|| has_file.then(|| self.map_from_file(index))?);
        let chunk = shared.or_else(|| memory::map(size))?.as_ptr();
        // A reader must know of the chunk before any link can point into it. These pair with the
        // loads of both words, and the exchange with those of the chunk.
        if shared.is_some() {
            header.shared_chunks.fetch_max(index as u32 + 1, AcqRel);
        } else {
            header.flags.fetch_or(flag::SPILLED, AcqRel);
        }
        if slot.compare_exchange(ptr::null_mut(), chunk, AcqRel, Acquire).is_err() {
            // SAFETY: nobody has seen a mapping that is new.
            ahead.is_none().then(|| unsafe { memory::unmap(chunk, size) });
        } else if let Some(job) = self.job {
            job.charge(size as u64);
        }
        Some(())
    }

    fn take_ahead(&self, index: usize) -> Option<NonNull<u8>> {
        let start = NonNull::new(self.ahead.load(Acquire))?.as_ptr();
        let chunk = start.wrapping_add(extent(index) as usize);
        let is_backed = || index < self.backed.load(Relaxed) || back(chunk, chunk_size(index));
        NonNull::new(chunk).filter(|_| index < self.reach.load(Relaxed) && is_backed())
    }

    fn map_from_file(&self, index: usize) -> Option<NonNull<u8>> {
        let last_page =
            self.chunks[index - 1].load(Acquire).wrapping_add(chunk_size(index - 1) - PAGE);
        let size = chunk_size(index);
        // SAFETY: with an old size of zero, `mremap` makes a second mapping of the file from that
        // page on and leaves the first alone. The second copy of that page is not needed.
        unsafe {
            let again = mm::mremap(last_page.cast(), 0, PAGE + size, MremapFlags::MAYMOVE).ok()?;
            memory::unmap(again.cast(), PAGE);
            reserve(again.cast::<u8>().add(PAGE), size)
        }
    }

    /// Takes the file's pages out of this process's resident set, where they would stand twice
    /// while the file is read. Their contents stay. A few megabytes are not worth the time.
    pub fn release_pages(&self) {
        let count = self.header().shared_chunks.load(Acquire) as usize;
        let count = if extent(count) < 4 << 20 { 0 } else { count };
        let is_shared = self.header().flags.load(Acquire) & flag::SPILLED == 0;
        for (index, chunk) in
            self.chunks.iter().enumerate().take(count).skip(1).filter(|_| is_shared)
        {
            let chunk = chunk.load(Acquire);
            // SAFETY: the chunk is a shared mapping, which this advice does not change; or null.
            let _ = (!chunk.is_null()).then(|| unsafe {
                mm::madvise(chunk.cast(), chunk_size(index), Advice::LinuxDontNeed)
            });
        }
    }

    /// The bytes of all its chunks.
    pub fn size(&self) -> u64 {
        extent(self.chunks.iter().take_while(|chunk| !chunk.load(Relaxed).is_null()).count())
    }
}

/// What a job's budget still allows.
#[derive(Clone, Copy)]
pub struct Room {
    /// New files may have records of their own.
    pub files: bool,
    /// New folders may have pools of their own.
    pub folders: bool,
}

/// Has the kernel back a shared mapping. On a full file system these calls fail where a store would
/// raise `SIGBUS`.
fn back(start: *mut u8, len: usize) -> bool {
    // SAFETY: the range is a mapping of ours, and populating it changes no byte.
    match unsafe { mm::madvise(start.cast(), len, Advice::LinuxPopulateWrite) } {
        Ok(()) => true,
        Err(Errno::INVAL | Errno::NOSYS) => {
            (0..len).step_by(SMALLEST_PAGE).all(|at| touch(start.wrapping_add(at)))
        }
        Err(_) => false,
    }
}

/// The same for a new mapping, which is unmapped if that fails.
fn reserve(start: *mut u8, len: usize) -> Option<NonNull<u8>> {
    let reserved = back(start, len);
    if !reserved {
        // SAFETY: nobody has seen this mapping.
        unsafe { memory::unmap(start, len) };
    }
    NonNull::new(start).filter(|_| reserved)
}

/// Before Linux 5.14: has the kernel add zero to the page's first word, atomically, since a racing
/// thread may be using the page already.
fn touch(page: *mut u8) -> bool {
    let operation = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0) as usize;
    let wake_op = (libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize;
    let arguments = [page.addr(), wake_op, 0, 0, page.addr(), operation];
    // SAFETY: no thread waits on the word, and its value stays.
    unsafe { gate::syscall(libc::SYS_futex, arguments) >= 0 }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if let Some((base, len)) = self.view {
            // SAFETY: every reference into a view borrows from the arena.
            unsafe { memory::unmap(ptr::with_exposed_provenance_mut(base), len) };
        }
    }
}

/// A shard's own run of bytes, so that its records share no cache line with another shard's.
#[derive(Default)]
pub struct Slab {
    /// The next free place above the units of 8 bytes that are left: one word, so that it is whole
    /// even if a signal handler jumps out of an update.
    free: core::cell::Cell<u64>,
}

impl Slab {
    const SIZE: usize = 2048;

    /// A zeroed `T` with `extra` bytes after it.
    #[inline(always)]
    pub fn take<'a, T: Plain>(&self, arena: &'a Arena, extra: usize) -> Option<(Ref<T>, &'a T)> {
        let units = (size_of::<T>() + extra).div_ceil(8) as u64;
        let at = if units as usize * 8 > Self::SIZE / 4 {
            arena.take(units as usize * 8)?
        } else {
            let mut free = self.free.get();
            if (free as u32 as u64) < units {
                free =
                    u64::from(arena.take::<T>(Self::SIZE)?.0.get()) << 32 | (Self::SIZE / 8) as u64;
            }
            self.free.set(free + (units << 32) - units);
            Ref::new((free >> 32) as u32)?
        };
        Some((at, arena.get(at)?))
    }

    /// A text of `len` bytes, which `write` hands over one by one.
    pub fn text(
        &self,
        arena: &Arena,
        len: usize,
        write: impl FnOnce(&mut dyn FnMut(u8)),
    ) -> Option<Ref<Text>> {
        let (at, text) = self.take::<Text>(arena, len)?;
        let cells = arena.slice(at.cast::<U8>(), size_of::<Text>() + len)?;
        let mut cells = cells[size_of::<Text>()..].iter();
        write(&mut |byte| _ = cells.next().map(|cell| cell.set(byte)));
        text.len.set(len as u32);
        Some(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn touching_a_page_keeps_its_bytes_and_fails_where_a_store_would_fault() {
        let page = memory::map(PAGE).unwrap().as_ptr();
        // SAFETY: the page is this test's own.
        unsafe {
            page.write(7);
            assert!(touch(page));
            assert_eq!(page.read(), 7);
            let read_only = [page.addr(), PAGE, libc::PROT_READ as usize];
            assert_eq!(gate::syscall(libc::SYS_mprotect, read_only), 0);
        }
        assert!(!touch(page));
    }
}
