//! What a call of `dlsym` or `dlvsym` is to give: the loader's own answer, or a stand-in for it.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8};

use libc::{RTLD_DEFAULT, RTLD_NEXT};

use crate::chain::{self, LinkMap, is_ours};
use crate::elf::{Name, Object, Version};
use crate::loaded::{self, Loaded, object_at};
use crate::next::real_definition;
use crate::plan::{Binding, Choice, Plan};
use crate::route::{INITIALS, Initial, Route};
use crate::scan::{definer, foreign_maps, has_apart, is_lacked};
use crate::scope::Scope;
use crate::{dependency, stub};

type Address = Option<NonNull<c_void>>;

/// A call of `dlsym` or `dlvsym`.
pub struct Lookup<'a> {
    /// A library's handle, or a special one.
    pub handle: *mut c_void,
    /// The name.
    pub name: Name<'a>,
    /// The version, for `dlvsym`.
    pub version: Option<Name<'a>>,
    /// The return address.
    pub caller: usize,
}

/// What is to be done with a look-up.
pub enum Answer {
    /// It is left to the loader.
    Real,
    /// It gives this.
    Found(NonNull<c_void>),
    /// It fails, though the loader would find one of this library's exports.
    Missing,
}

/// For each [`Initial`], which kinds of name have it.
static KINDS: [AtomicU8; INITIALS] = [const { AtomicU8::new(0) }; INITIALS];
const EXPORTED: u8 = 1;
const ROUTED: u8 = 2;
/// libc's own `strlen`, once that table is filled. Another preload may be looking up its stand-in's.
static STRLEN: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

#[cold]
fn fill(plan: &Plan) {
    let routed = &plan.routes.initials;
    routed.places().for_each(|place| _ = KINDS[place].fetch_or(ROUTED, Relaxed));
    // SAFETY: names are C strings.
    for initial in chain::ours().defined_names().map(|name| unsafe { Initial::of(name) }) {
        KINDS[initial.place()].store(EXPORTED | (u8::from(routed.has(initial)) * ROUTED), Relaxed);
    }
    let strlen = chain::find_in_libc(const { Name::new(c"strlen") });
    // Pairs with the loads in `quick_answer` and `answer`.
    STRLEN.store(strlen.map_or(ptr::null_mut(), NonNull::as_ptr), Release);
}

/// Whether a name may be one that is stood in for. Nearly all others are ruled out by their first three
/// bytes, in a table that the first [`Lookup::answer`] fills. That must have returned.
///
/// # Safety
/// `text` must be a C string.
#[inline(always)]
pub unsafe fn may_be_ours(text: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    KINDS[unsafe { Initial::of(text) }.place()].load(Relaxed) != 0
}

/// The answer to a look-up that takes no lock and no search of the objects: the name is none of ours, or
/// its function has a stub already. `ask` makes the look-up as this library.
///
/// # Safety
/// `text` must be a C string.
#[inline(always)]
pub unsafe fn quick_answer(
    handle: *mut c_void,
    text: *const c_char,
    caller: usize,
    ask: impl FnOnce() -> Address,
) -> Option<Answer> {
    type Strlen = Option<unsafe extern "C" fn(*const c_char) -> usize>;
    // SAFETY: it is null or that function, and the rest is the caller's promise.
    let name = unsafe {
        let strlen = core::mem::transmute::<*mut c_void, Strlen>(STRLEN.load(Acquire))?;
        CStr::from_bytes_with_nul_unchecked(core::slice::from_raw_parts(
            text.cast(),
            strlen(text) + 1,
        ))
    };
    let Some((_, route)) = Plan::current()?.route_of(name) else {
        // SAFETY: the caller's promise.
        let kinds = KINDS[unsafe { Initial::of(text) }.place()].load(Relaxed);
        return (kinds & EXPORTED == 0).then_some(Answer::Real);
    };
    // The program and this library have the same objects in their scope.
    let is_programs = || chain::program().is_some_and(|map| map.has_code_at(caller));
    if handle == RTLD_NEXT || handle == RTLD_DEFAULT && !is_programs() {
        return None;
    }
    ask().map_or(Some(Answer::Real), |address| route.stub_of(address).map(Answer::Found))
}

impl Lookup<'_> {
    /// Decides on it. `ask` makes the same look-up with a handle, as this library.
    ///
    /// # Safety
    /// The handle must be one that `dlsym` takes, and the caller's code must be running.
    pub unsafe fn answer(&self, plan: &Plan, ask: impl Fn(*mut c_void) -> Address) -> Answer {
        if STRLEN.load(Acquire).is_null() {
            fill(plan);
        }
        let route = plan.route(self.name).map(|(_, route)| route);
        let is_hook = || chain::ours().defines(self.name) && !self.name.is_of_iolens();
        if route.is_none() && (!is_hook() || self.leads_to_hook()) {
            return Answer::Real;
        }
        // SAFETY: the caller's promise. Nothing is unloaded under the lock.
        let locked = plan.host.locked(|| unsafe {
            let caller = object_at(self.caller);
            let answer = self.decide(plan, route, caller.as_ref(), ask);
            if let Answer::Found(address) = answer {
                self.record_dependency(caller, address);
            }
            answer
        });
        locked.unwrap_or(Answer::Real)
    }

    /// A caller depends on the library in which it has found a function by `RTLD_DEFAULT`.
    ///
    /// # Safety
    /// The loader's lock must be held.
    unsafe fn record_dependency(
        &self,
        caller: Option<Loaded>,
        given: NonNull<c_void>,
    ) -> Option<()> {
        let caller = caller.filter(|_| self.handle == RTLD_DEFAULT)?.map?;
        let address = stub::unwrap(given.addr().get()).unwrap_or(given).addr().get();
        // SAFETY: the caller's promise.
        unsafe { object_at(address)?.map.map(|definer| dependency::record(caller, definer)) }
    }

    /// # Safety
    /// As for [`Lookup::answer`], and the loader's lock must be held.
    unsafe fn decide(
        &self,
        plan: &Plan,
        route: Option<&Route>,
        caller: Option<&Loaded>,
        ask: impl Fn(*mut c_void) -> Address,
    ) -> Answer {
        let found = match self.handle {
            RTLD_DEFAULT => self.find_default(caller, ask),
            RTLD_NEXT => caller.and_then(|caller| self.find_next(caller)),
            handle => ask(handle),
        };
        let Some(address) = found else { return Answer::Real };
        if let Some(stub) = route.and_then(|route| route.stub_of(address)) {
            return Answer::Found(stub);
        }
        let patches = caller.is_some_and(|caller| self.is_for_patching(&caller.object));
        if is_ours(address.addr().get()) && route.is_none() {
            // Each of several libraries may define a name that the C library lacks.
            let own = caller.filter(|_| is_lacked(self.name)).and_then(|caller| {
                Lookup::in_scope(caller, |_, scope| {
                    let found = scope.find_other(self.name, self.version());
                    found.map(|found| (found.object, found.definition))
                })
            });
            let is_its_own = |definer| own.is_some() && !chain::is_part_of_libc(definer);
            return match &own.unwrap_or_else(|| real_definition(self.name)) {
                Some((definer, real)) if is_its_own(definer) => Answer::Found(real.address),
                Some((_, real)) if patches || !real.is_function => Answer::Found(real.address),
                Some(_) => Answer::Real,
                None => Answer::Missing,
            };
        }
        // SAFETY: glibc's handles are link maps, and nothing is unloaded meanwhile.
        let (definer, is_foreign) = unsafe {
            let foreign = self.map().filter(|map| foreign_maps(map).is_some());
            (definer(foreign, self.name, address).filter(|_| !patches), foreign.is_some())
        };
        let (name, caller) = (self.name, caller.map(|caller| &caller.object));
        let choose = |definer| plan.choose(&Binding { name, address, definer, caller, is_foreign });
        match definer.as_ref().map(choose) {
            Some(Choice::Use(stand_in)) => return Answer::Found(stand_in),
            Some(Choice::Miss) => (plan.host.admit_gap)(),
            Some(Choice::Keep) | None => {}
        }
        Answer::Real
    }

    fn is_special(&self) -> bool {
        [RTLD_DEFAULT, RTLD_NEXT].contains(&self.handle)
    }

    /// The link map that its handle stands for.
    ///
    /// # Safety
    /// The handle must be one that `dlsym` takes.
    pub unsafe fn map(&self) -> Option<&LinkMap> {
        // SAFETY: the caller's promise.
        (chain::is_glibc() && !self.is_special()).then(|| unsafe { &*self.handle.cast() })
    }

    fn version(&self) -> Version<'_> {
        self.version.map_or(Version::Default, Version::Exact)
    }

    /// Whether the loader's answer for an exported name is plainly the right one.
    fn leads_to_hook(&self) -> bool {
        let is_global = self.handle == RTLD_DEFAULT && !has_apart()
            || self.is_special() && chain::lasting().any(|map| map.has_code_at(self.caller));
        is_global
            && self.version.is_none()
            && !PATCHED.contains(&self.name)
            && chain::next_lasting(self.name).is_some_and(|(_, real)| real.is_function)
    }

    /// UCX, Open MPI and libfabric overwrite the code of the `mmap` and `munmap` that they find, to
    /// hear of `malloc`'s mappings too. Those must be the C library's.
    fn is_for_patching(&self, caller: &Object) -> bool {
        PATCHED.contains(&self.name)
            && self.is_special()
            && caller.imports(const { Name::new(c"mprotect") })
            && !caller.defines(self.name)
    }

    /// What `find` makes of the scope of `caller`.
    fn in_scope<T>(caller: &Loaded, find: impl FnOnce(&LinkMap, Scope<'_>) -> T) -> Option<T> {
        // SAFETY: look-ups are decided under the loader's lock.
        Some(find(caller.map?, unsafe { Scope::of(caller.map?) }?))
    }

    fn find_default(
        &self,
        caller: Option<&Loaded>,
        ask: impl Fn(*mut c_void) -> Address,
    ) -> Address {
        let own = caller.and_then(|caller| {
            Lookup::in_scope(caller, |_, scope| {
                let found = scope.find(self.name, self.version());
                (scope.is_apart(), found.map(|found| found.definition.address))
            })
        });
        // glibc would keep whatever this library finds by `RTLD_DEFAULT` loaded for good, as it does for
        // the program. The program's handle stands for the same objects, and keeps none.
        let may_leave = own.is_some() && !loaded::came_with_program(self.caller);
        let program = chain::program().filter(|_| may_leave);
        let global = program.map_or(RTLD_DEFAULT, |map| ptr::from_ref(map).cast_mut().cast());
        match own {
            Some((true, own)) => own,
            // Another preload may stand in for `dlsym`, so the global objects are left to the real one.
            _ => ask(global).or(own.and_then(|(_, own)| own)),
        }
    }

    fn find_next(&self, caller: &Loaded) -> Address {
        let next = Lookup::in_scope(caller, |map, it| it.find_next(map, self.name, self.version()));
        // musl goes through the global objects in the order of their loading.
        let in_order = || {
            let is_global = chain::lasting().any(|map| map.is_of(&caller.object));
            let (object, next) =
                loaded::find_after(self.name, self.caller).filter(|_| is_global)?;
            chain::lasting().any(|map| map.is_of(&object)).then_some(next)
        };
        Some(next.unwrap_or_else(in_order)?.address)
    }
}

const PATCHED: [Name<'static>; 2] = [Name::new(c"mmap"), Name::new(c"munmap")];

/// The function that a stub or an exported hook stands in for. `name_at` gives the name of the export
/// that starts at an address.
pub fn original<'a>(
    address: *const c_void,
    name_at: impl FnOnce(*const c_void) -> Option<Name<'a>>,
) -> *const c_void {
    let real = || {
        let exported = || Some(real_definition(name_at(address)?)?.1.address);
        is_ours(address.addr()).then(|| stub::unwrap(address.addr()).or_else(exported))?
    };
    real().map_or(address, |real| real.as_ptr())
}
