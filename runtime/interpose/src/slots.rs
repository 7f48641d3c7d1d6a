//! Reading and writing one object's slots, many of which the loader has made read-only.

use core::ffi::c_void;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use crate::elf::Slot;
use crate::loaded::Loaded;
use crate::plan::Plan;

/// Held while a page is writable, or another thread might protect it again too soon. A forked child
/// may find it held for good, so the wait for it has a bound.
static IS_UNSEALED: AtomicBool = AtomicBool::new(false);

impl Slot {
    /// What it holds, unless it is in a packed structure.
    ///
    /// # Safety
    /// Its object must be loaded.
    pub(crate) unsafe fn cell<'a>(self) -> Option<&'a AtomicPtr<c_void>> {
        let cell = ptr::with_exposed_provenance::<AtomicPtr<c_void>>(self.address);
        // SAFETY: the loader has written a word there.
        cell.is_aligned().then(|| unsafe { &*cell })
    }
}

/// The right to write an object's slots. Dropping it seals them again.
pub struct Writer<'a> {
    loaded: &'a Loaded,
    plan: &'a Plan,
    /// The pages that have been made writable.
    open: Option<Range<usize>>,
}

impl<'a> Writer<'a> {
    pub fn new(loaded: &'a Loaded, plan: &'a Plan) -> Self {
        Writer { loaded, plan, open: None }
    }

    /// Puts `new` in a slot that holds `old`, and tells whether it may be written at all.
    pub fn replace(&mut self, slot: Slot, old: *mut c_void, new: *mut c_void) -> bool {
        // SAFETY: the object is loaded.
        let cell = unsafe { slot.cell() }.filter(|_| self.open(slot.address, size_of::<usize>()));
        // Release: whoever calls the stand-in sees what was prepared for it.
        cell.map(|cell| cell.compare_exchange(old, new, Release, Relaxed)).is_some()
    }

    /// Makes `len` bytes of the object's data writable, and tells whether they are.
    pub fn open(&mut self, start: usize, len: usize) -> bool {
        let is_data = |(range, flags): (Range<usize>, u32)| {
            flags & libc::PF_W != 0 && range.contains(&start) && start + len <= range.end
        };
        if !self.loaded.segments(libc::PT_LOAD).any(is_data) {
            return false;
        }
        // SAFETY: it only reads the auxiliary vector.
        let page_of = |at: usize| at & !(unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize - 1);
        // The loader leaves the last, partial page writable.
        let sealed = self
            .loaded
            .segments(libc::PT_GNU_RELRO)
            .map(|(all, _)| page_of(all.start)..page_of(all.end));
        let Some(sealed) = sealed.last().filter(|sealed| sealed.contains(&start)) else {
            return true;
        };
        if self.open.is_none() {
            (self.plan.host.wait_for)(1000, &|| !IS_UNSEALED.swap(true, Acquire));
            if !self.protect(&sealed, true) {
                IS_UNSEALED.store(false, Release);
                return false;
            }
            self.open = Some(sealed);
        }
        true
    }

    fn protect(&self, pages: &Range<usize>, is_writable: bool) -> bool {
        let start = ptr::with_exposed_provenance_mut(pages.start);
        // SAFETY: the pages are the object's, and get back the protection that they had.
        unsafe { (self.plan.host.protect)(start, pages.len(), is_writable) }
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        if let Some(pages) = &self.open {
            self.protect(pages, false);
            IS_UNSEALED.store(false, Release);
        }
    }
}
