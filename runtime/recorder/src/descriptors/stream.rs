//! The head of glibc's `FILE`. It is part of glibc's ABI, since the inlined `getc` and `putc` use
//! it.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicUsize};

use logfile::Direction;
use sys::attributes;
use sys::kernel::fs;

/// `_IO_IS_FILEBUF`: the stream has a descriptor field, which a memory stream leaves unset.
const HAS_DESCRIPTOR: c_int = 0x2000;
/// `_IO_ERR_SEEN`.
const HAS_FAILED: c_int = 0x20;
/// `_IO_EOF_SEEN`.
const IS_AT_END: c_int = 0x10;
/// `_IO_CURRENTLY_PUTTING`.
const IS_WRITING: c_int = 0x800;

static IS_GLIBC: AtomicBool = AtomicBool::new(false);

/// Says that streams are glibc's. Until then, and under another libc, their calls are not counted.
pub fn assume_glibc() {
    IS_GLIBC.store(true, Relaxed);
}

/// Whether streams are glibc's.
pub fn is_glibc() -> bool {
    IS_GLIBC.load(Relaxed)
}

/// `struct _IO_FILE`. The fields are read as atomics, since other threads may be using the stream.
#[repr(C)]
pub struct File {
    flags: AtomicI32,
    read_ptr: AtomicUsize,
    read_end: AtomicUsize,
    read_base: AtomicUsize,
    write_base: AtomicUsize,
    write_ptr: AtomicUsize,
    write_end: AtomicUsize,
    buffer: [AtomicUsize; 2],
    _backup_and_markers: [AtomicUsize; 4],
    chain: AtomicUsize,
    fileno: AtomicI32,
    _lock_and_more: [AtomicI32; 7],
    /// The descriptor's position, or -1 if glibc does not know it.
    offset: AtomicI64,
    _rest: [AtomicI32; 10],
    mode: AtomicI32,
}

const _: () =
    assert!(core::mem::offset_of!(File, fileno) == 112 && core::mem::offset_of!(File, mode) == 192);

impl File {
    /// A stream and its descriptor, if it has one.
    ///
    /// # Safety
    /// `stream` must be null or an open stream, and stay open for `'a`.
    #[inline(always)]
    pub unsafe fn of<'a>(stream: *mut libc::FILE) -> Option<(&'a File, c_int)> {
        // SAFETY: the caller's promise.
        let file = unsafe { File::presumed(stream) }?;
        Some((file, file.descriptor()?))
    }

    /// A stream, on the presumption that it is glibc's. Under another libc its fields are nonsense,
    /// but they match no marks, since only a stream with a [`File::descriptor`] gets those.
    ///
    /// # Safety
    /// As for [`File::of`].
    #[inline(always)]
    pub unsafe fn presumed<'a>(stream: *mut libc::FILE) -> Option<&'a File> {
        // SAFETY: the caller's promise. The layout is glibc's, and musl's streams are no smaller.
        unsafe { stream.cast::<File>().as_ref() }
    }

    /// Its descriptor, if it has one.
    #[inline(always)]
    pub fn descriptor(&self) -> Option<c_int> {
        let has_one = is_glibc() && self.flags.load(Relaxed) & HAS_DESCRIPTOR != 0;
        has_one.then(|| self.fileno()).filter(|&fd| fd >= 0)
    }

    /// The field that holds its descriptor, if it has one.
    #[inline(always)]
    pub fn fileno(&self) -> c_int {
        self.fileno.load(Relaxed)
    }

    /// The stream after `stream` in libc's list.
    ///
    /// # Safety
    /// `stream` must be an open stream of glibc's.
    pub unsafe fn next(stream: *mut libc::FILE) -> *mut libc::FILE {
        // SAFETY: the caller's promise.
        core::ptr::with_exposed_provenance_mut(
            unsafe { &*stream.cast::<File>() }.chain.load(Relaxed),
        )
    }

    /// Where in the buffer the next byte is read, and where the next is written.
    #[inline(always)]
    pub fn pointers(&self) -> [usize; 2] {
        [self.read_ptr.load(Relaxed), self.write_ptr.load(Relaxed)]
    }

    /// The start of the bytes in the buffer for a direction.
    pub fn base(&self, direction: Direction) -> usize {
        direction.pick(&self.read_base, &self.write_base).load(Relaxed)
    }

    /// Whether `marks`, which some stream's [`File::pointers`] once were, are this one's.
    pub fn owns(&self, marks: [usize; 2]) -> bool {
        let buffer = self.buffer[0].load(Relaxed)..=self.buffer[1].load(Relaxed);
        marks.iter().any(|mark| *mark != 0 && buffer.contains(mark))
    }

    /// How many bytes can be moved without a system call.
    #[inline(always)]
    pub fn room(&self, direction: Direction) -> u64 {
        let (next, end) = self.window(direction);
        end.saturating_sub(next) as u64
    }

    /// Whether this many can.
    #[inline(always)]
    pub fn has_room(&self, direction: Direction, bytes: u64) -> bool {
        let (next, end) = self.window(direction);
        // Only writing can be past the end: glibc puts that at the start of a line-buffered stream.
        (direction == Direction::Read || next <= end) && bytes <= end.wrapping_sub(next) as u64
    }

    #[inline(always)]
    fn window(&self, direction: Direction) -> (usize, usize) {
        let (next, end) =
            direction.pick((&self.read_ptr, &self.read_end), (&self.write_ptr, &self.write_end));
        (next.load(Relaxed), end.load(Relaxed))
    }

    /// How far the stream's position is from its descriptor's.
    pub fn lead(&self) -> i64 {
        let [read, write] = self.pointers();
        let writing = write > self.base(Direction::Write);
        (if writing { write } else { read }).wrapping_sub(self.read_end.load(Relaxed)) as i64
    }

    /// The stream's position, by the kernel's word on `fd` and what is in the buffer. If it
    /// `appends`, unflushed bytes are taken to go to the end of the file as this node knows it.
    pub fn position(&self, fd: c_int, appends: bool) -> Option<u64> {
        if appends && self.unflushed() > 0 {
            return Some(attributes::size(fd)? + self.unflushed());
        }
        let lead = if self.is_wide() { 0 } else { self.lead() };
        fs::tell(sys::borrow(fd)?).ok()?.checked_add_signed(lead)
    }

    /// The same with no system call, where glibc knows it. It takes nothing else to move the
    /// descriptor.
    pub fn known_position(&self) -> Option<u64> {
        u64::try_from(self.offset.load(Relaxed)).ok()?.checked_add_signed(self.lead())
    }

    /// Whether a read has met the end of the file.
    pub fn is_at_end(&self) -> bool {
        self.flags.load(Relaxed) & IS_AT_END != 0
    }

    /// Whether its last transfer was a write.
    pub fn is_writing(&self) -> bool {
        self.flags.load(Relaxed) & IS_WRITING != 0
    }

    /// The bytes written to the stream that are still in its buffer.
    pub fn unflushed(&self) -> u64 {
        self.pointers()[1].saturating_sub(self.base(Direction::Write)) as u64
    }

    /// Whether it holds wide characters, which have a buffer of their own.
    pub fn is_wide(&self) -> bool {
        self.mode.load(Relaxed) > 0
    }

    /// Whether it holds bytes. A new stream is neither that nor wide.
    pub fn is_narrow(&self) -> bool {
        self.mode.load(Relaxed) < 0
    }

    /// Whether a call on it has failed.
    pub fn has_failed(&self) -> bool {
        self.flags.load(Relaxed) & HAS_FAILED != 0
    }
}
