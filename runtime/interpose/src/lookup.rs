//! What a call of `dlsym` or `dlvsym` is to give: the loader's own answer, or a stand-in for it.

use core::ffi::{c_char, c_void};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use libc::{RTLD_DEFAULT, RTLD_NEXT};

use crate::chain::{self, LinkMap, is_ours};
use crate::elf::{Name, Object, Version};
use crate::loaded::{self, object_at, while_loaded};
use crate::next::real_definition;
use crate::plan::{Binding, Choice, Plan};
use crate::route::Initial;
use crate::scan::{definer, foreign_maps, has_apart, is_lacked};
use crate::scope::Scope;
use crate::stub;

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

/// Whether a name may be one that is stood in for. Nearly all others are ruled out by their first three
/// bytes, in a table that the first call fills.
///
/// # Safety
/// `text` must be a C string.
#[inline(always)]
pub unsafe fn may_be_ours(plan: &Plan, text: *const c_char) -> bool {
    /// A bit is set for each [`Initial`] that none of the names has. Relaxed: a clear bit is never wrong.
    static RULED_OUT: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
    static IS_FILLED: AtomicBool = AtomicBool::new(false);
    #[cold]
    fn fill(plan: &Plan) {
        let (ours, mut words) = (chain::ours(), [u64::MAX; 64]);
        let routes = plan.tables().flat_map(|table| table.routes).map(|route| route.name.as_ptr());
        // SAFETY: names are C strings.
        for initial in ours.defined_names().chain(routes).map(|name| unsafe { Initial::of(name) }) {
            words[initial.word()] &= !initial.bit();
        }
        RULED_OUT.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        IS_FILLED.store(true, Relaxed);
    }
    // SAFETY: the caller's promise.
    let initial = unsafe { Initial::of(text) };
    let is_likely = RULED_OUT[initial.word()].load(Relaxed) & initial.bit() == 0;
    if is_likely && !IS_FILLED.load(Relaxed) {
        fill(plan);
    }
    is_likely
}

impl Lookup<'_> {
    /// Decides on it. `ask` makes the same look-up with a handle, as this library.
    ///
    /// # Safety
    /// The handle must be one that `dlsym` takes, and the caller's code must be running.
    pub unsafe fn answer(&self, plan: &Plan, ask: impl Fn(*mut c_void) -> Address) -> Answer {
        let route = plan.route(self.name).map(|(_, route)| route);
        if route.is_none() && (!chain::ours().defines(self.name) || self.leads_to_hook()) {
            return Answer::Real;
        }
        // SAFETY: the caller's promise.
        let caller = || unsafe { object_at(self.caller) }.map(|loaded| loaded.object);
        let found = match self.handle {
            RTLD_DEFAULT => self.find_default(caller().as_ref(), ask),
            RTLD_NEXT => caller().and_then(|caller| self.find_next(&caller)),
            handle => ask(handle),
        };
        let Some(address) = found else { return Answer::Real };
        if let Some(stub) = route.and_then(|route| route.stub_of(address)) {
            return Answer::Found(stub);
        }
        let caller = caller();
        let patches = caller.is_some_and(|caller| self.is_for_patching(&caller));
        if is_ours(address.addr().get()) && route.is_none() {
            // Each of several libraries may define a name that the C library lacks.
            let own = caller.filter(|_| is_lacked(self.name)).and_then(|caller| {
                Lookup::in_scope(&caller, |_, scope| {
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
        let choice = while_loaded(|_| {
            // SAFETY: glibc's handles are link maps, and nothing is unloaded meanwhile.
            let (definer, is_foreign) = unsafe {
                let foreign = self.map().filter(|map| foreign_maps(map).is_some());
                (&definer(foreign, self.name, address).filter(|_| !patches)?, foreign.is_some())
            };
            let (name, caller) = (self.name, caller.as_ref());
            Some(plan.choose(&Binding { name, address, definer, caller, is_foreign }))
        });
        match choice {
            Some(Choice::Use(stand_in)) => return Answer::Found(stand_in),
            Some(Choice::Miss) => (plan.admit_gap)(),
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

    /// Whether the loader's answer for an exported name is plainly the right one. That is told
    /// without a lock, which a forked child may find held for good.
    fn leads_to_hook(&self) -> bool {
        let is_global = self.handle == RTLD_DEFAULT && !has_apart()
            || self.is_special() && chain::lasting().any(|map| map.has_code_at(self.caller));
        is_global
            && self.version.is_none()
            && self.name != MMAP
            && chain::next_lasting(self.name).is_some_and(|(_, real)| real.is_function)
    }

    /// UCX, Open MPI and libfabric overwrite the code of the `mmap` that they find, to hear of
    /// `malloc`'s mappings too. That must be the C library's.
    fn is_for_patching(&self, caller: &Object) -> bool {
        self.name == MMAP
            && self.is_special()
            && caller.imports(const { Name::new(c"mprotect") })
            && !caller.defines(MMAP)
    }

    /// What `find` makes of the scope of `caller`, which is running.
    fn in_scope<T>(caller: &Object, find: impl FnOnce(&LinkMap, Scope<'_>) -> T) -> Option<T> {
        chain::is_glibc().then_some(())?;
        // SAFETY: nothing is unloaded meanwhile.
        while_loaded(|_| unsafe {
            let map = chain::map_of(caller)?;
            Some(find(map, Scope::of(map)?))
        })
    }

    fn find_default(
        &self,
        caller: Option<&Object>,
        ask: impl Fn(*mut c_void) -> Address,
    ) -> Address {
        let own = caller.and_then(|caller| {
            Lookup::in_scope(caller, |_, scope| {
                let found = scope.find(self.name, self.version());
                (scope.is_apart(), found.map(|found| found.definition.address))
            })
        });
        match own {
            Some((true, own)) => own,
            // Another preload may stand in for `dlsym`, so the global objects are left to the real one.
            _ => ask(RTLD_DEFAULT).or(own.and_then(|(_, own)| own)),
        }
    }

    fn find_next(&self, caller: &Object) -> Address {
        let next = Lookup::in_scope(caller, |map, it| it.find_next(map, self.name, self.version()));
        // musl goes through the global objects in the order of their loading.
        let in_order = || {
            let is_global = chain::lasting().any(|map| map.is_of(caller));
            let (object, next) =
                loaded::find_after(self.name, self.caller).filter(|_| is_global)?;
            chain::lasting().any(|map| map.is_of(&object)).then_some(next)
        };
        Some(next.unwrap_or_else(in_order)?.address)
    }
}

const MMAP: Name<'static> = Name::new(c"mmap");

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
