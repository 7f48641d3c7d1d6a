//! Slots that the loader binds at their first call. What is loaded until then may change its
//! answer, so each gets a stub that does the loader's work at that call, and then redirects the
//! slot.
//!
//! A first call can neither take the loader's lock nor clear `dlerror`. So the [`dependency`] that
//! it makes is recorded later, before anything that could tell: `dlopen`, `dlclose` and the
//! destructors at exit.

use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use crate::arch::{asm_bind, keeping_vectors, relocation, stubs};
use crate::chain::LinkMap;
use crate::dependency;
use crate::elf::Slot;
use crate::host::Host;
use crate::loaded::object_at;
use crate::plan::{Binding, Choice, Plan};
use crate::scope::Scope;
use crate::unloading::{is_ending, while_loaded};

const STUBS: usize = 4096;

stubs!(code_of, iolens_lazy_stubs, STUBS, enter);

/// A slot that has, or had, a stub. All fields are stored before the slot is, whose release and
/// its caller's load order them. Only glibc binds lazily, and its lock keeps two writers apart.
struct Waiting {
    /// The slot's address; zero if the stub is free.
    slot: AtomicUsize,
    symbol: AtomicUsize,
    map: AtomicPtr<LinkMap>,
    /// What the slot held: the way to the loader.
    entry: AtomicPtr<c_void>,
    /// The function that it was bound to, until the dependency is recorded; otherwise zero.
    unrecorded: AtomicUsize,
}

// SAFETY: it consists of atomics.
static WAITING: [Waiting; STUBS] = unsafe { core::mem::zeroed() };
/// The number of stubs from the first that covers all in use.
static USED: AtomicUsize = AtomicUsize::new(0);
/// No stub before this one is free.
static FIRST_FREE: AtomicUsize = AtomicUsize::new(0);

/// Whether any dependency is unrecorded. Its store releases that.
static HAS_UNRECORDED: AtomicBool = AtomicBool::new(false);
/// Whether an exit handler is due to record them.
static HAS_HANDLER: AtomicBool = AtomicBool::new(false);

impl Waiting {
    fn slot(&self) -> Slot {
        let (address, symbol) = (self.slot.load(Relaxed), self.symbol.load(Relaxed));
        Slot { address, kind: relocation::JUMP_SLOT, addend: 0, symbol }
    }

    /// # Safety
    /// The stub must be in use, and its object loaded.
    unsafe fn map(&self) -> &LinkMap {
        // SAFETY: the caller's promise.
        unsafe { &*self.map.load(Relaxed) }
    }
}

/// A stub for a slot that holds `entry`; none once they have run out.
pub fn stub_for(map: &LinkMap, slot: Slot, entry: *mut c_void) -> Option<NonNull<c_void>> {
    let is_free = |it: &Waiting| it.slot.load(Relaxed) == 0;
    let number = (FIRST_FREE.load(Relaxed)..STUBS).find(|&at| is_free(&WAITING[at]))?;
    FIRST_FREE.store(number + 1, Relaxed);
    USED.fetch_max(number + 1, Relaxed);
    let waiting = &WAITING[number];
    waiting.slot.store(slot.address, Relaxed);
    waiting.symbol.store(slot.symbol, Relaxed);
    waiting.map.store(ptr::from_ref(map).cast_mut(), Relaxed);
    waiting.entry.store(entry, Relaxed);
    NonNull::new(code_of(number))
}

fn in_use() -> impl Iterator<Item = (usize, &'static Waiting)> {
    WAITING.iter().take(USED.load(Relaxed)).enumerate()
}

/// Frees the stubs of the slots whose address `is_gone`.
pub fn free_where(is_gone: impl Fn(usize) -> bool) {
    for (number, waiting) in in_use() {
        if Some(waiting.slot.load(Relaxed)).is_some_and(|slot| slot != 0 && is_gone(slot)) {
            waiting.slot.store(0, Relaxed);
            waiting.unrecorded.store(0, Relaxed);
            FIRST_FREE.fetch_min(number, Relaxed);
        }
    }
}

/// Records the dependencies that first calls have made.
pub fn record_dependencies(host: &Host) {
    // SAFETY: the lock is held, and the stubs of unloaded objects are free.
    let record = |waiting: &Waiting| unsafe {
        let address = Some(waiting.unrecorded.swap(0, Relaxed)).filter(|&it| it != 0)?;
        object_at(address)?.map.map(|definer| dependency::record(waiting.map(), definer))
    };
    if HAS_UNRECORDED.load(Relaxed) {
        host.locked(|| {
            HAS_UNRECORDED.swap(false, Acquire);
            in_use().for_each(|(_, waiting)| _ = record(waiting));
        });
    }
}

extern "C" fn at_exit() {
    HAS_HANDLER.store(false, Relaxed);
    // The destructors have begun if the handler was registered too early, or by one of them.
    Host::current().filter(|_| !is_ending()).map(record_dependencies);
}

/// To be called from the program's own `_init`. An exit handler that was registered before that
/// runs only after the destructors.
pub fn renew_handler(host: &Host) {
    if HAS_HANDLER.load(Relaxed) {
        (host.at_exit)(at_exit);
    }
}

/// Passes on a call that came with its stub's number. The function may be an unrelated one of the
/// same name, so every register is kept.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    asm_bind!(choose)
}

extern "C" fn choose(number: usize) -> *mut c_void {
    let waiting = &WAITING[number % STUBS];
    // What nothing defines, the loader fails to find in its own words. It also binds what cannot
    // be looked up now.
    keeping_vectors(|| bind(number, waiting)).map_or(waiting.entry.load(Relaxed), NonNull::as_ptr)
}

#[inline(never)]
fn bind(number: usize, waiting: &Waiting) -> Option<NonNull<c_void>> {
    // SAFETY: the object's code has made this call.
    let (map, slot, plan) = (unsafe { waiting.map() }, waiting.slot(), Plan::current()?);
    let caller = map.object();
    let name = caller.name_of(slot);
    let (address, choice) = while_loaded(|| {
        // SAFETY: nothing is unloaded meanwhile.
        let scope = unsafe { Scope::of(map) }?;
        let found = scope.find(name, caller.version_of(slot))?;
        let (address, definer) = (found.definition.address, &found.object);
        if !dependency::is_given(map, found.map) {
            waiting.unrecorded.store(address.addr().get(), Relaxed);
            HAS_UNRECORDED.store(true, Release);
        }
        let binding = Binding { name, address, definer, caller: Some(&caller), is_foreign: false };
        Some((address, plan.choose(&binding)))
    })?;
    if HAS_UNRECORDED.load(Relaxed) && !HAS_HANDLER.swap(true, Relaxed) {
        (plan.host.at_exit)(at_exit);
    }
    let target = match choice {
        Choice::Use(stand_in) => stand_in,
        Choice::Keep => address,
        Choice::Miss => {
            (plan.host.admit_gap)();
            address
        }
    };
    // SAFETY: the object is loaded, and a slot that is bound lazily stays writable.
    let _ = unsafe { slot.cell() }?.compare_exchange(
        code_of(number),
        target.as_ptr(),
        Release,
        Relaxed,
    );
    Some(target)
}
