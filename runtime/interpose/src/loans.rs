//! Libraries that an object has taken a function from without being linked against them.
//!
//! When the loader binds such a function, it keeps the lender loaded for as long as the borrower
//! is. Where this library has done the binding, it holds a handle to the lender instead.

use core::ffi::{c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::chain::{self, LinkMap};
use crate::loaded::{self, Loaded};
use crate::scope::Scope;

/// Relaxed: loans are made by readers or under the loader's lock, and settled apart from both.
struct Loan {
    /// Null if the entry is free.
    borrower: AtomicPtr<LinkMap>,
    lender: AtomicPtr<LinkMap>,
    /// The handle that keeps the lender loaded, once anything has been closed.
    handle: AtomicPtr<c_void>,
}

// SAFETY: it consists of atomics.
static LOANS: [Loan; 2048] = unsafe { core::mem::zeroed() };
/// The number of entries from the first that covers all in use.
static USED: AtomicUsize = AtomicUsize::new(0);

fn in_use() -> impl Iterator<Item = &'static Loan> {
    LOANS.iter().take(USED.load(Relaxed)).filter(|loan| !loan.borrower.load(Relaxed).is_null())
}

/// Notes that `borrower` is given a function of `lender`'s, and tells whether there was room for
/// that. Nothing may be unloaded meanwhile.
pub fn note(borrower: &LinkMap, lender: &LinkMap) -> bool {
    let is_kept = ptr::eq(borrower, lender)
        || borrower.object().needs(&lender.object())
        || chain::lasting().any(|map| ptr::eq(map, lender));
    let [borrower, lender] = [borrower, lender].map(|map| ptr::from_ref(map).cast_mut());
    let is_it =
        |it: &Loan| (it.borrower.load(Relaxed), it.lender.load(Relaxed)) == (borrower, lender);
    if is_kept || in_use().any(is_it) {
        return true;
    }
    let claim = |it: &Loan| {
        it.borrower.compare_exchange(ptr::null_mut(), borrower, Relaxed, Relaxed).is_ok()
    };
    let number = LOANS.iter().position(claim).inspect(|&number| {
        LOANS[number].lender.store(lender, Relaxed);
        USED.fetch_max(number + 1, Relaxed);
    });
    number.is_some()
}

/// Takes a handle, by `open`, to each lender that needs one. Returns a handle that is no longer
/// needed. The caller holds the loader's lock, and keeps readers out.
pub fn settle(open: impl Fn(*const c_char) -> *mut c_void) -> Option<NonNull<c_void>> {
    let mut spare = None;
    for loan in in_use() {
        let lender = loaded::with_map(loan.lender.load(Relaxed));
        let both = loaded::with_map(loan.borrower.load(Relaxed)).zip(lender);
        // A handle that was taken while its library's destructors were due has not kept it.
        let handle = lender.and(NonNull::new(loan.handle.load(Relaxed)));
        match both.filter(|(borrower, lender)| !goes_with(borrower, lender)) {
            Some(_) if handle.is_some() => {}
            Some((_, lender)) => {
                lender.path().inspect(|path| loan.handle.store(open(path.as_ptr()), Relaxed));
            }
            // It is for the next round.
            None if handle.is_some() && spare.is_some() => {}
            None => {
                spare = spare.or(handle);
                loan.handle.store(ptr::null_mut(), Relaxed);
                if both.is_none() {
                    loan.lender.store(ptr::null_mut(), Relaxed);
                    loan.borrower.store(ptr::null_mut(), Relaxed);
                }
            }
        }
    }
    spare
}

/// Whether the lender needs the borrower, and nothing that could outlast the lender does. A handle
/// would keep both loaded for ever.
fn goes_with(borrower: &Loaded, lender: &Loaded) -> bool {
    // SAFETY: nothing is unloaded meanwhile.
    let scope = |it: &Loaded| unsafe { Scope::of(it.map?) };
    let Some(map) = lender.map else { return false };
    let is_tied = |it: &Loaded| scope(it).is_some_and(|scope| scope.is_always_with(map));
    let uses_borrower = |other: &Loaded| {
        // SAFETY: the object is loaded.
        let mut cells = other.object.slots().filter_map(|slot| unsafe { slot.cell() });
        cells.any(|cell| borrower.has(cell.load(Relaxed).addr()))
    };
    let is_needed = lender.object.needs(&borrower.object)
        || scope(borrower).is_some_and(|scope| scope.is_opened_with(map));
    is_needed
        && is_tied(borrower)
        && !borrower.object.is_never_unloaded()
        && loaded::find_from(0, |it| (!is_tied(&it) && uses_borrower(&it)).then_some(())).is_none()
}
