//! Which function a name means to each piece of code that calls it. A process may hold two CUDA
//! runtimes, each loaded for its own users. Nothing here locks or allocates.

use core::ffi::c_void;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::lookup::still_loaded;

const ENTRIES: usize = 16;
/// No two objects share a page.
const PAGE_BITS: u32 = 12;
/// The bits for a number of pages, which leave room for an address of 52 bits.
const COUNT_BITS: u32 = 24;

/// A run of pages in one word, so that no reader sees half of one run and half of another: the
/// first page above their number. Zero holds nothing.
#[derive(Clone, Copy)]
struct Pages(usize);

impl Pages {
    fn of(range: Range<usize>) -> Option<Pages> {
        let first = range.start >> PAGE_BITS;
        let count = range.end.div_ceil(1 << PAGE_BITS).checked_sub(first)?;
        (count >> COUNT_BITS == 0 && first >> (usize::BITS - COUNT_BITS) == 0)
            .then_some(Pages(first << COUNT_BITS | count))
    }

    #[inline(always)]
    fn holds(self, address: usize) -> bool {
        let page = (address >> PAGE_BITS).wrapping_sub(self.0 >> COUNT_BITS);
        page < self.0 & ((1 << COUNT_BITS) - 1)
    }
}

/// The function never changes once it is set. The pages come and go with the code that they hold.
struct Entry {
    pages: AtomicUsize,
    function: AtomicPtr<c_void>,
    /// An address within the code itself, which need not fill its first page.
    start: AtomicUsize,
}

impl Entry {
    #[inline(always)]
    fn find(&self, caller: usize) -> Option<NonNull<c_void>> {
        // Acquire pairs with the exchange of the pages in `keep`.
        let holds = Pages(self.pages.load(Acquire)).holds(caller);
        NonNull::new(holds.then(|| self.function.load(Relaxed))?)
    }
}

/// One name's functions, by caller.
pub struct Callers {
    entries: [Entry; ENTRIES],
    /// The next in the list that starts at [`IN_USE`].
    next: AtomicPtr<Callers>,
}

/// All [`Callers`] that have had an entry.
static IN_USE: AtomicPtr<Callers> = AtomicPtr::new(ptr::null_mut());

impl Callers {
    /// None yet.
    pub const fn new() -> Self {
        const fn unused() -> Entry {
            let (pages, start) = (AtomicUsize::new(0), AtomicUsize::new(0));
            Entry { pages, function: AtomicPtr::new(ptr::null_mut()), start }
        }
        Callers { entries: [const { unused() }; ENTRIES], next: AtomicPtr::new(ptr::null_mut()) }
    }

    /// The function that was kept for code at `caller`.
    #[inline]
    pub(crate) fn find(&self, caller: usize) -> Option<NonNull<c_void>> {
        self.entries.iter().find_map(|entry| entry.find(caller))
    }

    /// The same, if it is in the first entry. Most functions have one caller.
    #[inline(always)]
    pub(crate) fn find_first(&self, caller: usize) -> Option<NonNull<c_void>> {
        self.entries[0].find(caller)
    }

    /// Keeps the function for the code in `range`, if there is room.
    pub(crate) fn keep(&'static self, range: Range<usize>, found: NonNull<c_void>) {
        let (start, found) = (range.start, found.as_ptr());
        let Some(Pages(pages)) = Pages::of(range) else { return };
        for (index, entry) in self.entries.iter().enumerate() {
            match entry.function.compare_exchange(ptr::null_mut(), found, Relaxed, Relaxed) {
                Ok(_) if index == 0 => self.enlist(),
                Err(other) if other != found => continue,
                _ => {}
            }
            if entry.pages.compare_exchange(0, pages, Release, Relaxed).is_ok() {
                // Whoever still sees the start before this one at worst drops the entry.
                return entry.start.store(start, Relaxed);
            }
        }
    }

    fn enlist(&'static self) {
        // Release pairs with the loads in `forget_unloaded`.
        let _ = IN_USE.fetch_update(Release, Relaxed, |first| {
            self.next.store(first, Relaxed);
            Some(ptr::from_ref(self).cast_mut())
        });
    }

    /// Drops what was kept for code that is gone, since other code may be loaded in its place.
    pub fn forget_unloaded() {
        // SAFETY: the list holds statics alone.
        let at = |link: &AtomicPtr<Callers>| unsafe { link.load(Acquire).as_ref() };
        let all = core::iter::successors(at(&IN_USE), |callers| at(&callers.next));
        let entries = all.flat_map(|callers| &callers.entries);
        let mut used = entries.filter(|entry| entry.pages.load(Relaxed) != 0).peekable();
        // Each walk of the loader's list takes its lock, and so serves many entries.
        while let Some(&first) = used.peek() {
            let mut batch = [first; u64::BITS as usize];
            let count = batch.iter_mut().zip(&mut used).map(|(to, entry)| *to = entry).count();
            let batch = batch.iter().take(count);
            let loaded = still_loaded(batch.clone().map(|entry| entry.start.load(Relaxed)));
            for (_, entry) in batch.enumerate().filter(|(bit, _)| loaded >> bit & 1 == 0) {
                entry.pages.store(0, Relaxed);
            }
        }
    }
}

impl Default for Callers {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_that_is_gone_makes_room_and_loaded_code_keeps_its_function() {
        static ALL: [Callers; 50] = [const { Callers::new() }; 50];
        let function = |number: usize| NonNull::new(ptr::without_provenance_mut(number)).unwrap();
        let loaded = (&raw const ALL).addr();
        ALL.iter().for_each(|callers| callers.keep(loaded..loaded + 1, function(1)));
        // No object is loaded in the first pages.
        for gone in (1..4 * ENTRIES).map(|page| page << PAGE_BITS) {
            for callers in &ALL {
                callers.keep(gone..gone + 4096, function(2));
                let found = [gone - 1, gone, gone + 4095, gone + 4096].map(|at| callers.find(at));
                assert_eq!(found, [None, Some(function(2)), Some(function(2)), None]);
            }
            Callers::forget_unloaded();
            for callers in &ALL {
                assert_eq!([gone, loaded].map(|at| callers.find(at)), [None, Some(function(1))]);
            }
        }
    }
}
