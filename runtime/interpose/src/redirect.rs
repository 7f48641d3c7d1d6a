//! When the loaded objects are scanned, and what is forgotten as they are unloaded.
//!
//! Under glibc all of this happens under the loader's lock, which orders it. Under musl, two
//! threads that scan at once write the same.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use crate::chain::{self, LinkMap};
use crate::loaded::{self, Loaded, object_at};
use crate::next::Real;
use crate::plan::Plan;
use crate::scan::{Occasion, foreign_maps, is_relocated, note_namesakes, redirect};
use crate::unloading::{is_ending, note_ending, without_readers};
use crate::{lazy, marked, stub};

/// The keys of the objects that have been scanned, in the loader's order, and their number. Those
/// that do not fit are scanned each time. The first are apart, so that a short process maps no
/// more.
static FIRST_KEYS: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];
static LATER_KEYS: [AtomicUsize; 1 << 14] = [const { AtomicUsize::new(0) }; 1 << 14];
static SCANNED: AtomicUsize = AtomicUsize::new(0);

/// A word of the loader's that changes as objects come and go, and its value at the last scan.
static WATCHED: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::from_ref(&UNEQUAL).cast_mut());
static SEEN: AtomicUsize = AtomicUsize::new(0);
/// What is watched while every look-up must ask for a scan.
static UNEQUAL: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Set once the process has called `dlopen` or `dlmopen`, and once it has called the second.
static HAS_OPENED: AtomicBool = AtomicBool::new(false);
static HAS_NAMESPACES: AtomicBool = AtomicBool::new(false);

/// Whether there may be objects that have not been scanned, as there are until the library has
/// started.
#[inline(always)]
pub fn is_behind() -> bool {
    // SAFETY: it is a static, or a word of the loader's that is never freed.
    unsafe { &*WATCHED.load(Acquire) }.load(Relaxed) != SEEN.load(Acquire)
}

/// Redirects the objects that have been loaded since the last time.
pub fn redirect_new(occasion: Occasion) {
    let Some(plan) = Plan::current().filter(|_| is_behind()) else { return };
    if HAS_OPENED.load(Relaxed) {
        plan.host.locked(|| scan(plan, occasion));
    } else if occasion == Occasion::Loading {
        scan(plan, occasion);
    }
}

/// To be called from the `_init` that has `address`.
pub fn announced(address: usize) {
    let Some(plan) = Plan::current() else { return };
    if chain::program().is_some_and(|map| map.has_code_at(address)) {
        lazy::renew_handler(plan.host);
    }
    if !is_behind() {
        return;
    }
    // Any other `_init` runs under the loader's lock. Taking that again would clear `dlerror`,
    // which may itself be loading a module of `iconv`.
    if loaded::came_with_program(address) {
        redirect_new(Occasion::Loading);
    } else {
        scan(plan, Occasion::Loading);
    }
}

/// To be called before `dlopen`, or before `dlmopen` if it `is_for_namespace`.
pub fn opening(is_for_namespace: bool) {
    redirect_new(Occasion::Using);
    HAS_OPENED.store(true, Relaxed);
    Plan::current().filter(|_| !is_ending()).inspect(|plan| lazy::record_dependencies(plan.host));
    if is_for_namespace {
        HAS_NAMESPACES.store(true, Relaxed);
        Plan::current().map(|plan| plan.host.locked(|| scan(plan, Occasion::Using)));
    }
}

/// To be called before a look-up in the library of `handle`, or in none.
///
/// # Safety
/// `handle` must be one that glibc's loader has given, and still open.
pub unsafe fn catch_up(plan: &Plan, handle: Option<&LinkMap>) {
    redirect_new(Occasion::Using);
    if let Some(handle) = handle.filter(|_| HAS_NAMESPACES.load(Relaxed) && plan.is_active()) {
        // SAFETY: the caller's promise.
        plan.host.locked(|| unsafe { scan_namespace(plan, handle) });
    }
}

fn key(place: usize) -> Option<&'static AtomicUsize> {
    FIRST_KEYS.get(place).or_else(|| LATER_KEYS.get(place - FIRST_KEYS.len()))
}

/// Forgets the objects that are gone, and returns the number of those that are left.
fn prune() -> usize {
    let (known, mut next, mut kept, mut unmoved) = (SCANNED.load(Relaxed), 0, 0, 0);
    loaded::each_key(&mut |listed| {
        let is_it = |&place: &usize| key(place).is_some_and(|key| key.load(Relaxed) == listed);
        let found = (next..known).find(is_it).inspect(|&place| {
            key(kept).inspect(|key| key.store(listed, Relaxed));
            unmoved += usize::from(place == kept);
            (next, kept) = (place + 1, kept + 1);
        });
        found.is_some()
    });
    if kept != known {
        SCANNED.store(kept, Relaxed);
        loaded::note_unloading(unmoved);
        loaded::note_relocated(kept..kept);
        sweep();
    }
    kept
}

#[inline(never)]
fn scan(plan: &Plan, occasion: Occasion) {
    // The job's `free` may have led here from within `dlclose`.
    if chain::is_unmapping() {
        return;
    }
    let old = prune();
    // So may its `malloc`, or the resolver of an indirect function, from within `dlopen`.
    let mut count = old;
    let is_whole = loaded::each_in(old..usize::MAX, &mut |loaded| {
        let is_ready = occasion != Occasion::Using || is_relocated(loaded);
        count += usize::from(is_ready);
        is_ready
    });
    loaded::note_relocated(old..count);
    // The program's own libraries are all global, in the order in which the hooks look.
    if old != 0 {
        loaded::each_in(old..count, &mut |loaded| !note_namesakes(&loaded.object));
    }
    let (mut place, mut is_missing, mut last) = (old, false, None);
    loaded::each_in(old..count, &mut |loaded| {
        is_missing |= !redirect(plan, loaded, false, occasion);
        if plan.is_active() && loaded.path().is_some_and(plan.host.marks) {
            is_missing |= !marked::mark(loaded);
        }
        key(place).inspect(|key| key.store(loaded.key, Relaxed));
        (place, last) = (place + 1, Some(loaded.object));
        true
    });
    SCANNED.store(place.min(FIRST_KEYS.len() + LATER_KEYS.len()), Relaxed);
    let watched = if chain::is_glibc() {
        let is_all = is_whole && !HAS_NAMESPACES.load(Relaxed);
        Some(chain::count_of_objects().filter(|_| is_all).map_or((&UNEQUAL, 0), |it| (it, place)))
    } else {
        // SAFETY: musl unloads nothing.
        last.and_then(|last| Some((unsafe { chain::map_of(&last) }?.link(), 0)))
    };
    if let Some((word, value)) = watched {
        // Release: a thread that is not behind sees the slots as they now are.
        SEEN.store(value, Release);
        WATCHED.store(ptr::from_ref(word).cast_mut(), Release);
    }
    if is_missing {
        (plan.host.admit_gap)();
    }
}

/// Redirects the objects in the namespace of `handle`, if `dlmopen` has made that.
///
/// # Safety
/// As for [`catch_up`].
unsafe fn scan_namespace(plan: &Plan, handle: &LinkMap) {
    // SAFETY: nothing is unloaded meanwhile.
    let maps = || unsafe { foreign_maps(handle) }.into_iter().flatten();
    let sum = maps().fold(0, |sum: usize, map| sum.rotate_left(7) ^ map.key());
    if sum != 0 && LAST_NAMESPACE.swap(sum, Relaxed) != sum {
        let redirect = |map: &LinkMap| match Loaded::of_map(map) {
            Some(loaded) => redirect(plan, &loaded, true, Occasion::Using),
            // The loader stands in for itself, and is one of the program's objects.
            // SAFETY: as above.
            None => unsafe { chain::map_of(&map.object()) }.is_some(),
        };
        if maps().filter(|map| !redirect(map)).count() > 0 {
            (plan.host.admit_gap)();
        }
    }
}

/// A hash of the objects in the namespace that was scanned last, unless anything has been closed
/// since.
static LAST_NAMESPACE: AtomicUsize = AtomicUsize::new(0);

/// To be called when destructors begin to run at exit. Their order is settled by then, and
/// opening a library again would run its constructors again.
pub fn ending() {
    redirect_new(Occasion::Ending);
    note_ending();
}

/// Closes `handle` by the real `dlclose`, and forgets what that has unloaded.
///
/// # Safety
/// As for `dlclose`.
pub unsafe fn closing(close: unsafe fn(*mut c_void) -> c_int, handle: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    let close = |it| unsafe { close(it) };
    let is_closed = |plan: &'static Plan| {
        without_readers(plan.host, || {
            scan(plan, Occasion::Using);
            lazy::record_dependencies(plan.host);
            let is_closed = close(handle) == 0;
            LAST_NAMESPACE.store(0, Relaxed);
            scan(plan, Occasion::Using);
            is_closed
        })
    };
    match Plan::current().filter(|_| chain::is_glibc() && !is_ending()) {
        Some(plan) if plan.host.locked(|| is_closed(plan)) == Some(true) => 0,
        // A call that has failed is made again, which leaves its reason for `dlerror`.
        _ => close(handle),
    }
}

fn sweep() {
    // Neighbouring stubs are mostly of one object.
    let last = core::cell::Cell::new(None::<Loaded>);
    let is_gone = |address| {
        let known = last.get().filter(|last| last.has(address));
        // SAFETY: nothing is unloaded meanwhile.
        last.set(known.or_else(|| unsafe { object_at(address) }));
        last.get().is_none()
    };
    stub::free_where(is_gone);
    lazy::free_where(is_gone);
    marked::free_where(is_gone);
    Real::forget_all();
}
