//! When the loaded objects are scanned, and what is forgotten as they are unloaded.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::chain::{self, LinkMap};
use crate::fork::HAS_OPENED;
use crate::loaded::{self, Changes, Loaded, object_at, while_loaded};
use crate::next::Real;
use crate::plan::Plan;
use crate::scan::{Occasion, foreign_maps, note_namesakes, redirect};
use crate::{lazy, stub};

/// How often a scan gives way to other threads' loading. Their constructors' turn covers the rest.
const ATTEMPTS: u32 = 16;

/// The loader's count of loads at the last scan before constructors, and at the last of any kind. One
/// of the second kind may be made from within the loader, and so see objects too soon.
static SCANNED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// Its count of unloads when stubs were last freed.
static SWEPT: AtomicUsize = AtomicUsize::new(0);
/// Set once destructors have begun to run at exit.
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// To be called before `dlopen`.
pub fn opening() {
    redirect_new(Occasion::Using);
    HAS_OPENED.store(true, Relaxed);
}

/// Redirects the objects that have been loaded since the last time.
pub fn redirect_new(occasion: Occasion) {
    let may_be_new = occasion == Occasion::Loading || HAS_OPENED.load(Relaxed);
    let Some(plan) = Plan::current().filter(|_| may_be_new) else { return };
    let scanned = &SCANNED[usize::from(occasion != Occasion::Loading)..];
    let is_missing = when_relocated(&scanned[0], |changes| {
        sweep(changes);
        let new = changes.loads.wrapping_sub(scanned[0].load(Relaxed));
        let mut is_missing = false;
        let old = loaded::count().saturating_sub(new);
        // The program's own libraries are all global, in the order in which the hooks look.
        if new != changes.loads {
            loaded::find_from(old, |loaded| note_namesakes(&loaded.object).then_some(()));
        }
        loaded::find_from(old, |loaded| {
            // SAFETY: nothing is unloaded meanwhile.
            let map = chain::is_glibc().then(|| unsafe { chain::map_of(&loaded.object) }).flatten();
            is_missing |= !redirect(plan, &loaded, map, false, occasion);
            None::<()>
        });
        // Release: a thread that finds nothing new sees the slots as they now are.
        scanned.iter().for_each(|count| count.store(changes.loads, Release));
        is_missing
    });
    if is_missing == Some(true) {
        (plan.admit_gap)();
    }
}

/// Redirects the objects in the namespace of `handle`, if `dlmopen` has made that.
///
/// # Safety
/// `handle` must be one that glibc's loader has given, and still open.
pub unsafe fn redirect_namespace(handle: &LinkMap) {
    /// The last handle whose namespace was scanned, and the count of loads by then.
    static LAST: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let Some(plan) = Plan::current().filter(|plan| plan.is_active()) else { return };
    if LAST[0].swap(ptr::from_ref(handle).addr(), Relaxed) != ptr::from_ref(handle).addr() {
        LAST[1].store(0, Relaxed);
    }
    let is_missing = when_relocated(&LAST[1], |changes| {
        LAST[1].store(changes.loads, Release);
        // SAFETY: nothing is unloaded meanwhile.
        let maps = unsafe { foreign_maps(handle) }.into_iter().flatten();
        let redirect = |map| {
            Loaded::of_map(map)
                .is_some_and(|it| redirect(plan, &it, Some(map), true, Occasion::Using))
        };
        maps.filter(|map| !redirect(map)).count() > 0
    });
    if is_missing == Some(true) {
        (plan.admit_gap)();
    }
}

/// Runs `scan` while all objects are relocated and none is unloaded, unless the count of loads is
/// still `seen`.
fn when_relocated<T>(seen: &AtomicUsize, scan: impl Fn(Changes) -> T) -> Option<T> {
    static DLADDR: Real = Real::new(c"dladdr");
    for _ in 0..ATTEMPTS {
        let loads = while_loaded(|now| Some(now.loads)).filter(|&now| now != seen.load(Acquire))?;
        // glibc lists an object before it is relocated. This call waits for the loader's lock, as the
        // `dlopen` or `dlsym` that led here does too, and changes nothing.
        if HAS_OPENED.load(Relaxed)
            && let Some(dladdr) = DLADDR.get()
        {
            type Function = unsafe extern "C" fn(usize, *mut [usize; 4]) -> c_int;
            // SAFETY: any address may be asked about, and the answer has four words.
            unsafe { core::mem::transmute::<NonNull<c_void>, Function>(dladdr)(0, &mut [0; 4]) };
        }
        if let Some(result) = while_loaded(|now| (now.loads == loads).then(|| scan(now))) {
            return Some(result);
        }
    }
    None
}

/// The real `dlopen`, with the flags that load nothing, and the real `dlclose`.
pub struct Loader {
    /// It gives a handle to the loaded library with this path.
    pub reopen: unsafe fn(*const c_char) -> *mut c_void,
    /// It closes a handle.
    pub close: unsafe fn(*mut c_void) -> c_int,
}

/// To be called when destructors begin to run at exit. Nothing is unloaded from then on, and opening
/// a library again would run its constructors again.
pub fn ending() {
    IS_ENDING.store(true, Relaxed);
}

/// Closes `handle`, and forgets what that has unloaded.
///
/// # Safety
/// As for `dlclose`.
pub unsafe fn closing(loader: &Loader, handle: *mut c_void) -> c_int {
    // SAFETY: the caller's promise. The other handles are this library's own, for the loader's paths.
    unsafe {
        if Plan::current().is_none() || IS_ENDING.load(Relaxed) {
            return (loader.close)(handle);
        }
        let close = |handle| {
            lazy::keep_lenders(|path| (loader.reopen)(path));
            let result = (loader.close)(handle);
            while_loaded(|changes| {
                sweep(changes);
                None::<()>
            });
            result
        };
        let result = close(handle);
        while result == 0
            && let Some(spare) = lazy::take_spare_handle()
        {
            close(spare.as_ptr());
        }
        result
    }
}

fn sweep(changes: Changes) {
    if SWEPT.swap(changes.unloads, Relaxed) != changes.unloads {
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
        Real::forget_all();
    }
}
