//! What a caller is to have in place of the function that the loader gave it.

use core::ffi::{CStr, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use crate::chain;
use crate::elf::{Name, Object, Version};
use crate::host::Host;
use crate::index::Index;
use crate::next::real_definition;
use crate::route::{Route, Table};

/// All that the library stands in for, besides its exports.
pub struct Plan {
    /// The libraries' routes.
    pub routes: &'static Index,
    /// Routes of the C library's functions, for callers that the exported hooks cannot serve: they
    /// have a C library of their own, or have gone past another preload which the hooks would call.
    pub direct: &'static Table,
    /// What the rest of the library does for it.
    pub host: &'static Host,
}

static PLAN: AtomicPtr<Plan> = AtomicPtr::new(ptr::null_mut());
/// A bit for each table that is in use. With none, nothing is redirected.
static IN_USE: AtomicU32 = AtomicU32::new(0);

/// What becomes of a caller's function.
#[derive(Clone, Copy)]
pub(crate) enum Choice {
    /// It is none of ours.
    Keep,
    /// This takes its place.
    Use(NonNull<c_void>),
    /// Its calls should be counted, but cannot be.
    Miss,
}

/// A function that the loader has given, or would give, to a caller.
pub(crate) struct Binding<'a> {
    pub name: Name<'a>,
    pub address: NonNull<c_void>,
    pub definer: &'a Object,
    pub caller: Option<&'a Object>,
    /// Whether the definer is in another namespace.
    pub is_foreign: bool,
}

impl Plan {
    /// Puts it into effect, with the tables that `is_wanted` by their places.
    pub fn adopt(&'static self, is_wanted: impl Fn(usize) -> bool) {
        let bits = (0..self.routes.tables.len()).map(|place| u32::from(is_wanted(place)) << place);
        IN_USE.store(bits.sum(), Relaxed);
        self.host.adopt();
        // Pairs with the load in `current`.
        PLAN.store(ptr::from_ref(self).cast_mut(), Release);
    }

    /// The one that is in effect.
    #[inline]
    pub fn current() -> Option<&'static Plan> {
        // SAFETY: null, or a static.
        unsafe { PLAN.load(Acquire).as_ref() }
    }

    /// Whether anything is redirected.
    pub(crate) fn is_active(&self) -> bool {
        IN_USE.load(Relaxed) != 0
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &'static Table> {
        let in_use = IN_USE.load(Relaxed);
        let all = self.routes.tables.iter().enumerate();
        all.filter(move |(place, _)| in_use >> place & 1 != 0).map(|(_, &table)| table)
    }

    /// The route of a name, and its table.
    #[inline(never)]
    pub(crate) fn route(&self, name: Name<'_>) -> Option<(&Table, &'static Route)> {
        self.route_of(name.to_c_str())
    }

    #[inline(always)]
    pub(crate) fn route_of(&self, name: &CStr) -> Option<(&Table, &'static Route)> {
        self.routes.find(name, IN_USE.load(Relaxed))
    }

    pub(crate) fn choose(&self, binding: &Binding<'_>) -> Choice {
        let Binding { name, address, definer, is_foreign, .. } = *binding;
        // Anything else is a variable, another tool's stand-in, or the program's own PLT entry.
        if !self.is_active() || !definer.has_function(name, address) {
            return Choice::Keep;
        }
        match self.route(name).filter(|(table, _)| (table.is_library)(definer)) {
            Some((_, route)) if !is_foreign => {
                route.try_wrap(address).map_or(Choice::Miss, Choice::Use)
            }
            _ if chain::is_part_of_libc(definer) => self.choose_for_libc(binding),
            Some(_) => Choice::Miss,
            None => Choice::Keep,
        }
    }

    /// For a caller that has been given the C library's function, and not the exported hook.
    fn choose_for_libc(&self, binding: &Binding<'_>) -> Choice {
        let Binding { name, address, definer, caller, is_foreign } = *binding;
        let direct = |wrap: &dyn Fn(&'static Route) -> Option<_>| {
            let route = self.direct.route(name);
            route.map_or(Choice::Keep, |route| wrap(route).map_or(Choice::Miss, Choice::Use))
        };
        if is_foreign {
            let errno = definer.find(const { Name::new(c"__errno_location") }, Version::Default);
            return direct(&|route| route.wrap_foreign(address, errno?.address));
        }
        let hook = chain::ours().find(name, Version::Default);
        match hook.zip(real_definition(name)) {
            Some((hook, (next, _))) if chain::is_part_of_libc(&next) => Choice::Use(hook.address),
            // Another preload is fetching its own real function, and its calls have been counted.
            Some(_) if caller.is_some_and(|caller| caller.defines(name)) => Choice::Keep,
            Some(_) => direct(&|route| route.try_wrap(address)),
            None => Choice::Keep,
        }
    }
}
