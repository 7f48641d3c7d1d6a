//! Private memory, straight from the kernel. All of it is safe in a signal handler.

use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use zerocopy::FromZeros;

use super::arch::LARGEST_PAGE;
use super::atomic::AtomicPtr;
use super::kernel::io::Errno;
use super::thread;
use crate::kernel::mm::{self, MapFlags, ProtFlags};

/// Reading and writing.
pub const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A type of which all zeros is a value. Derive `FromZeros` for it, unless a field's type is
/// another crate's and lacks that.
///
/// # Safety
/// That must be so.
pub unsafe trait Zeroed {}

// SAFETY: that is what `FromZeros` says.
unsafe impl<T: FromZeros> Zeroed for T {}

/// Maps `len` bytes of zeros.
pub fn map(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: the kernel chooses an address that nothing uses.
    let address =
        unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
    #[cfg(feature = "models")]
    super::model::memory::mapped(address.ok()?.cast(), len);
    let address = match address {
        Err(Errno::NOSYS) => take_from_reserve(len),
        address => NonNull::new(address.ok()?.cast()),
    };
    address.inspect(|address| note_needed(address.addr().get(), len))
}

/// The grain at which the library's memory is told from the job's.
pub const GRAIN: usize = 1 << 20;
/// A bit for each grain that has ever had memory that the library needs. Distant grains share one.
static NEEDED: [AtomicU64; 256] = [const { AtomicU64::new(0) }; _];

fn bit_of(grain: usize) -> (&'static AtomicU64, u64) {
    (&NEEDED[grain / 64 % NEEDED.len()], 1 << (grain % 64))
}

/// Notes that the library needs the `len` bytes at `start`.
pub fn note_needed(start: usize, len: usize) {
    for (word, bit) in (start / GRAIN..=(start + len) / GRAIN).map(bit_of) {
        word.fetch_or(bit, Relaxed);
    }
}

/// Whether it may need the grain of `address`. The kernel's list of mappings cannot tell, since it
/// merges neighbours.
pub fn may_be_needed(address: usize) -> bool {
    let (word, bit) = bit_of(address / GRAIN);
    word.load(Relaxed) & bit != 0
}

/// Zeros that are mapped until this is dropped.
pub struct Mapping(NonNull<u8>, usize);

impl Mapping {
    /// One of `len` bytes.
    pub fn new(len: usize) -> Option<Mapping> {
        Some(Mapping(map(len)?, len))
    }

    /// Its address.
    pub fn start(&self) -> *mut u8 {
        self.0.as_ptr()
    }

    /// Makes `mapping` what this thread's `vfork` child leaves behind if its `exec` succeeds, and
    /// unmaps what was left before.
    pub fn set_left_by_guest(mapping: Option<Mapping>) {
        let parts = mapping.map(ManuallyDrop::new).map(|mapping| (mapping.0, mapping.1));
        drop(thread::current().left_by_guest.replace(parts).map(|(at, len)| Mapping(at, len)));
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is its own.
        unsafe { unmap(self.start(), self.1) };
    }
}

/// The start of the reserve, which is aligned to a page, with the number of units that are left
/// in its low bits.
static RESERVE: core::sync::atomic::AtomicUsize = core::sync::atomic::AtomicUsize::new(0);
const UNITS_LEFT: usize = 4095;
/// Whole pages, since what is handed out may be unmapped.
const UNIT: usize = (16usize << 10).next_multiple_of(LARGEST_PAGE);

/// Maps up to `len` bytes for [`map`] to hand out once a filter forbids mapping more. They take no
/// memory until then.
pub fn keep_in_reserve(len: usize) {
    let (units, flags) = ((len / UNIT).min(UNITS_LEFT), MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel chooses an address that nothing uses.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), units * UNIT, READ_WRITE, flags) };
    let _ = start.map(|start| RESERVE.store(start.expose_provenance() | units, Relaxed));
}

#[cold]
fn take_from_reserve(len: usize) -> Option<NonNull<u8>> {
    let units = len.div_ceil(UNIT);
    let take = |reserve: usize| (reserve & UNITS_LEFT >= units).then(|| reserve - units);
    let left = RESERVE.fetch_update(Relaxed, Relaxed, take).ok()? - units;
    NonNull::new(ptr::with_exposed_provenance_mut(
        (left & !UNITS_LEFT) + (left & UNITS_LEFT) * UNIT,
    ))
}

/// Unmaps `len` bytes.
///
/// # Safety
/// Nothing may use them afterwards.
pub unsafe fn unmap(address: *mut u8, len: usize) {
    #[cfg(feature = "models")]
    super::model::memory::unmapped(address, len);
    // SAFETY: the caller's promise.
    let _ = unsafe { mm::munmap(address.cast(), len) };
}

/// Puts private zeros in the place of a mapping.
///
/// # Safety
/// The range must be the library's own, and zeros must be valid for all who still use it.
pub unsafe fn blank(address: *mut u8, len: usize) {
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: the caller's promise.
    let _ = unsafe { mm::mmap_anonymous(address.cast(), len, READ_WRITE, flags) };
}

/// Moves a mapping elsewhere, and leaves zeros in its place for good. Returns where it is now.
///
/// # Safety
/// Zeros must be valid for all who still use the range.
pub unsafe fn swap_for_zeros(address: *mut u8, len: usize) -> Option<NonNull<u8>> {
    let place = map(len)?;
    // SAFETY: the new place is ours. The old one is asked for again, but not taken from anyone who
    // was quicker.
    unsafe {
        mm::mremap_to(address.cast(), len, place.as_ptr().cast()).ok()?;
        let _ = mm::mmap_anonymous(address.cast(), len, ProtFlags::READ, MapFlags::PRIVATE);
    }
    Some(place)
}

/// Maps `count` zeroed values that are never freed.
pub fn forever<T: Zeroed>(count: usize) -> Option<&'static [T]> {
    const { assert!(align_of::<T>() <= 4096) };
    let address = map(size_of::<T>().checked_mul(count)?)?;
    // SAFETY: the mapping is new, large enough, page-aligned and zeroed.
    Some(unsafe { core::slice::from_raw_parts(address.as_ptr().cast(), count) })
}

/// A zeroed `T` that is mapped at its first use and never freed.
#[derive(FromZeros)]
pub struct Lazy<T>(AtomicPtr<T>);

impl<T: Zeroed + Sync> Lazy<T> {
    /// One that is not mapped yet.
    pub const fn new() -> Self {
        Lazy(AtomicPtr::new(ptr::null_mut()))
    }

    /// The value, if it is mapped.
    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // Acquire pairs with the exchange in `make`.
        // SAFETY: null, or the lasting mapping that `make` published.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The value, unless there is no memory for it.
    #[inline]
    pub fn force(&self) -> Option<&'static T> {
        self.get().or_else(|| self.make())
    }

    #[cold]
    fn make(&self) -> Option<&'static T> {
        const { assert!(align_of::<T>() <= 4096) };
        let fresh = map(size_of::<T>())?.as_ptr();
        if self.0.compare_exchange(ptr::null_mut(), fresh.cast(), AcqRel, Acquire).is_err() {
            // SAFETY: another thread was quicker, and nobody has seen this mapping.
            unsafe { unmap(fresh, size_of::<T>()) };
        }
        self.get()
    }
}

impl<T: Zeroed + Sync> Default for Lazy<T> {
    fn default() -> Self {
        Self::new()
    }
}
