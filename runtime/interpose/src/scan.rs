//! Going through one object's slots, once the loader has relocated it.
//!
//! A slot is redirected if it leads to a function that has a route, or past the exported hooks to
//! the C library. A slot that one of the exports has captured is given back what it would have had,
//! if that is a variable, nothing, or a function that the C library lacks.

use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::relocation::{ABSOLUTE, COPY, GLOB_DAT, INDIRECT, JUMP_SLOT};
use crate::chain::{self, LinkMap, is_ours};
use crate::elf::{Name, Object, Slot, Version};
use crate::lazy;
use crate::loaded::{Loaded, object_at};
use crate::next::real_definition;
use crate::plan::{Binding, Choice, Plan};
use crate::route::Initial;
use crate::scope::Scope;
use crate::slots::Writer;
use crate::unloading::while_loaded;

/// With more slots than this, asking an object for each route is quicker than reading their names.
const MANY_SLOTS: usize = 1024;
/// The weak import by which an object tells of itself.
const ANNOUNCEMENT: Name<'static> = Name::new(c"__gmon_start__");

/// When the new objects are gone through.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// Before their constructors have run.
    Loading,
    /// After those, but before the program has asked for one of their functions.
    Using,
    /// At the end of the process.
    Ending,
}

/// Set once an object looks among its own libraries first.
static HAS_APART: AtomicBool = AtomicBool::new(false);

/// Whether any object that has been seen was loaded with `RTLD_DEEPBIND`, or the like.
pub(crate) fn has_apart() -> bool {
    HAS_APART.load(Relaxed)
}

/// Set once a library that was loaded later defines an exported name that the C library lacks.
static HAS_NAMESAKES: AtomicBool = AtomicBool::new(false);

/// Notes whether a new object defines such a name, and tells whether any has.
pub(crate) fn note_namesakes(object: &Object) -> bool {
    let ours = chain::ours();
    // SAFETY: names are C strings.
    let mut exported = ours.defined_names().map(|text| unsafe { Name::at(text) });
    let is_one = !chain::is_part_of_libc(object)
        && exported.any(|name| object.defines(name) && is_lacked(name));
    HAS_NAMESAKES.fetch_or(is_one, Relaxed) || is_one
}

/// Whether an exported name is one that nothing defines which is sure to stay loaded.
pub(crate) fn is_lacked(name: Name<'_>) -> bool {
    chain::is_glibc() && stands_in(name) && chain::next_lasting(name).is_none()
}

/// Whether an object that has not announced itself has run another function in place of the usual `_init`.
fn has_other_init(object: &Object) -> bool {
    let mut before_us = chain::lasting().take_while(|map| !chain::is_our_map(map));
    chain::is_glibc()
        && object.init().is_some()
        && !before_us.any(|map| map.object().defines(ANNOUNCEMENT))
}

/// Whether the loader has written all of an object's slots. glibc lists it before that.
pub(crate) fn is_relocated(loaded: &Loaded) -> bool {
    let object = &loaded.object;
    let is_unwritten = |slot: Slot| {
        // The object's own code may have changed any other.
        let is_loaders = matches!(slot.kind, GLOB_DAT | JUMP_SLOT | INDIRECT)
            || slot.kind == ABSOLUTE
                && loaded.segments(libc::PT_GNU_RELRO).any(|(all, _)| all.contains(&slot.address));
        // SAFETY: the object is loaded.
        let cell = is_loaders.then(|| unsafe { slot.cell() }).flatten();
        cell.map(|cell| cell.load(Relaxed).addr()).is_some_and(|held| match held {
            0 => !object.is_weak(slot),
            // The linker has left an address of the object's there, without its base.
            _ => !loaded.has(held) && loaded.has(object.base.wrapping_add(held)),
        })
    };
    !chain::is_glibc() || !object.all_slots().any(is_unwritten)
}

/// The link maps in the namespace of `map`, unless that is the program's.
///
/// # Safety
/// Nothing may be unloaded while they are used.
pub(crate) unsafe fn foreign_maps(map: &LinkMap) -> Option<impl Iterator<Item = &LinkMap>> {
    // SAFETY: the caller's promise.
    unsafe {
        let first = map.first();
        (!ptr::eq(first, chain::program()?)).then(|| first.onwards())
    }
}

/// One object's redirection.
struct Scan<'a> {
    plan: &'a Plan,
    loaded: &'a Loaded,
    map: Option<&'a LinkMap>,
    scope: Option<Scope<'a>>,
    is_foreign: bool,
    writer: Writer<'a>,
    is_changed: bool,
    is_missing: bool,
}

/// Redirects an object, and tells whether all its calls are seen. Nothing may be unloaded meanwhile.
pub(crate) fn redirect(plan: &Plan, loaded: &Loaded, is_foreign: bool, occasion: Occasion) -> bool {
    let (object, map, ours) = (&loaded.object, loaded.map, chain::ours());
    let is_libc = if is_foreign { chain::is_part_of_libc(object) } else { chain::is_libc(object) };
    if is_libc || object.dynamic == ours.dynamic {
        return true;
    }
    // SAFETY: the caller's promise.
    let scope = map.and_then(|map| unsafe { Scope::of(map) });
    let is_apart = plan.is_active() && scope.map_or(map.is_some(), Scope::is_apart);
    if is_apart {
        HAS_APART.store(true, Relaxed);
    }
    // A library calls its own functions through slots too, and so may have a library linked into it.
    let mut routes = plan.tables().flat_map(|table| table.routes);
    let has_own = object.slot_count() < MANY_SLOTS || routes.any(|it| object.defines(it.name));
    let is_program =
        loaded.path().is_none() || chain::program().is_some_and(|map| map.is_of(object));
    let named = if has_own || is_program { usize::MAX } else { object.imported_symbols() };

    let has_namesakes = !is_foreign && HAS_NAMESAKES.load(Relaxed);
    let writer = Writer::new(loaded, plan);
    let mut scan =
        Scan { plan, loaded, map, scope, is_foreign, writer, is_changed: false, is_missing: false };
    for slot in object.slots() {
        if slot.kind == COPY {
            scan.copy_again(slot, &ours);
        }
        // SAFETY: the object is loaded.
        let cell =
            matches!(slot.kind, ABSOLUTE | GLOB_DAT | JUMP_SLOT).then(|| unsafe { slot.cell() });
        let Some(held) = cell.flatten().map(|cell| cell.load(Relaxed)) else { continue };
        if has_namesakes && scan.bind_namesake(slot, held, &ours) {
            continue;
        }
        if is_ours(held.addr().wrapping_add_signed(-slot.addend)) {
            scan.give_back(slot, held, &ours);
        } else if slot.symbol < named && slot.addend == 0 && !held.is_null() {
            // SAFETY: a name is a C string.
            let is_likely = plan.routes.initials.has(unsafe { Initial::of(object.text_of(slot)) });
            let has_route = is_likely && plan.route(object.name_of(slot)).is_some();
            if has_route || is_apart && ours.defines(object.name_of(slot)) {
                scan.follow(slot, held, has_route);
            }
        }
    }
    let is_late = match occasion {
        Occasion::Loading => false,
        Occasion::Using => {
            scan.is_changed && (object.has_constructors() || !is_foreign && has_other_init(object))
        }
        Occasion::Ending => scan.is_changed,
    };
    !(scan.is_missing || is_late)
}

/// Whether an export of this name is there in the place of the C library's.
fn stands_in(name: Name<'_>) -> bool {
    name != ANNOUNCEMENT && !name.is_of_iolens()
}

impl Scan<'_> {
    /// For a slot that leads to this library. A weak import of a function that this C library lacks
    /// must be null, and a variable that is named like a hook must be itself.
    fn give_back(&mut self, slot: Slot, held: *mut c_void, ours: &Object) {
        let object = &self.loaded.object;
        let may_be_variable = slot.kind != JUMP_SLOT && !object.is_for_function(slot);
        let name = (may_be_variable || object.is_weak(slot)).then(|| object.name_of(slot));
        let Some(name) = name.filter(|&name| stands_in(name) && ours.defines(name)) else {
            return;
        };
        let own = match real_definition(name) {
            Some((_, definition)) if !definition.is_function => definition.address.as_ptr(),
            None if object.is_weak(slot) => ptr::null_mut(),
            _ => return,
        };
        self.writer.replace(slot, held, own.wrapping_byte_offset(slot.addend));
    }

    /// Gives a slot of an exported name that the C library lacks its own definition, or none if it is
    /// weak, and tells whether it has. Each of several libraries may have one.
    fn bind_namesake(&mut self, slot: Slot, held: *mut c_void, ours: &Object) -> bool {
        let object = &self.loaded.object;
        let is_lazy = slot.kind == JUMP_SLOT && self.loaded.has(held.addr());
        let name = (is_lazy || is_ours(held.addr())).then(|| object.name_of(slot));
        let name = name.filter(|&name| slot.addend == 0 && ours.defines(name) && is_lacked(name));
        let Some((name, scope)) = name.zip(self.scope) else { return false };
        let own = match scope.find_other(name, object.version_of(slot)) {
            Some(found) if !chain::is_part_of_libc(&found.object) => {
                found.definition.address.as_ptr()
            }
            None if object.is_weak(slot) => ptr::null_mut(),
            _ => return false,
        };
        self.writer.replace(slot, held, own)
    }

    /// For the program's copy of a library's variable, which the loader may have filled from a hook.
    fn copy_again(&mut self, slot: Slot, ours: &Object) {
        let (name, len) = (self.loaded.object.name_of(slot), self.loaded.object.size_of(slot));
        let Some(hook) = ours.find(name, Version::Default) else { return };
        let copy = ptr::with_exposed_provenance_mut::<u8>(slot.address);
        // SAFETY: the copy has `len` bytes, and no hook is shorter than a jump.
        let start = |at: *const u8| unsafe { core::slice::from_raw_parts(at, len.min(4)) };
        if start(copy) == start(hook.address.as_ptr().cast())
            && let Some((_, variable)) = real_definition(name).filter(|(_, it)| !it.is_function)
            && self.writer.open(slot.address, len)
        {
            // SAFETY: both are that variable, and no code has changed it yet.
            unsafe { copy.copy_from(variable.address.as_ptr().cast(), len) };
        }
    }

    /// For a slot whose function is stood in for.
    fn follow(&mut self, slot: Slot, held: *mut c_void, has_route: bool) {
        let object = &self.loaded.object;
        let name = object.name_of(slot);
        let Some(bound) = NonNull::new(held) else { return };
        let is_lazy = slot.kind == JUMP_SLOT
            && self.loaded.has(held.addr())
            && !object.has_function(name, bound);
        let choose = |address, definer: &Object| {
            let is_foreign = self.is_foreign;
            self.plan.choose(&Binding { name, address, definer, caller: Some(object), is_foreign })
        };
        let choice = if !is_lazy {
            self.definer(name, bound).map_or(Choice::Keep, |definer| choose(bound, &definer))
        } else if let Some((map, scope)) = self.map.zip(self.scope) {
            let is_lasting = |definer| chain::lasting().any(|map| map.is_of(definer));
            match &scope.find(name, object.version_of(slot)) {
                // Nothing that is loaded or unloaded later changes this answer.
                Some(found)
                    if !has_route
                        || self.is_foreign
                        || found.is_first && is_lasting(&found.object) =>
                {
                    choose(found.definition.address, &found.object)
                }
                _ if has_route && !self.is_foreign => {
                    lazy::stub_for(map, slot, held).map_or(Choice::Miss, Choice::Use)
                }
                _ => Choice::Keep,
            }
        } else {
            if has_route { Choice::Miss } else { Choice::Keep }
        };
        match choice {
            Choice::Keep => {}
            Choice::Use(new) if self.writer.replace(slot, held, new.as_ptr()) => {
                self.is_changed = true
            }
            _ => self.is_missing = true,
        }
    }

    fn definer(&self, name: Name<'_>, address: NonNull<c_void>) -> Option<Object> {
        // SAFETY: nothing is unloaded during a scan.
        unsafe { definer(self.map.filter(|_| self.is_foreign), name, address) }
    }
}

/// The object that has the function at `address`: in the namespace of `foreign`, or in the program's.
///
/// # Safety
/// Nothing may be unloaded while it is used.
pub(crate) unsafe fn definer(
    foreign: Option<&LinkMap>,
    name: Name<'_>,
    address: NonNull<c_void>,
) -> Option<Object> {
    // SAFETY: the caller's promise.
    unsafe {
        match foreign {
            Some(map) => {
                foreign_maps(map)?.map(LinkMap::object).find(|it| it.has_function(name, address))
            }
            None => Some(object_at(address.addr().get())?.object),
        }
    }
}

/// Makes one library call what `stand_in` gives for an import's name and its present function.
/// Nobody else's calls pay for that.
///
/// # Safety
/// Each stand-in must do what its function does.
pub unsafe fn stand_in_within(
    library: &Loaded,
    stand_in: impl Fn(Name<'_>, NonNull<c_void>) -> Option<NonNull<c_void>>,
) -> Option<()> {
    let object = &library.object;
    while_loaded(|| {
        let mut writer = Writer::new(library, Plan::current()?);
        for slot in object.slots().filter(|slot| matches!(slot.kind, GLOB_DAT | JUMP_SLOT)) {
            let name = object.name_of(slot);
            // SAFETY: the library is loaded, and nothing is unloaded meanwhile.
            let (held, unbound) = unsafe {
                let scope = || Scope::of(library.map?);
                let find = move || Some(scope()?.find(name, Version::Default)?.definition.address);
                (slot.cell()?.load(Relaxed), find)
            };
            let present = if library.has(held.addr()) { unbound() } else { NonNull::new(held) };
            if let Some(new) = present.and_then(|present| stand_in(name, present)) {
                writer.replace(slot, held, new.as_ptr());
            }
        }
        Some(())
    })
}
