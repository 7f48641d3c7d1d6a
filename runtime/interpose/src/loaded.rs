//! All loaded objects, with their segments.
//!
//! glibc's `dl_iterate_phdr` holds a lock while it calls back, for which the job's own threads may
//! wait, and which a forked child may find held for good. So its link maps are read instead. Those
//! that came with the program stay; the others are read [`while_loaded`], and only as far as they
//! have been scanned, since a `dlopen` that fails removes what it has added at the end.
//!
//! musl holds no lock while it calls back, and unloads nothing.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use libc::{Elf64_Phdr, dl_phdr_info};

use crate::arch::relocation;
use crate::chain::{self, LinkMap, is_ours};
use crate::elf::{Definition, Name, Object, Version};
use crate::unloading::while_loaded;

/// The number of objects that came with the program, and of those that were relocated at the last
/// scan. Relaxed: a thread learns of an object by the job's own ordering, after its scan.
static FIRST: AtomicUsize = AtomicUsize::new(0);
static READY: AtomicUsize = AtomicUsize::new(usize::MAX);

/// A loaded object, with its segments.
#[derive(Clone, Copy)]
pub struct Loaded {
    /// Its tables.
    pub object: Object,
    /// The loader's own, which last as long as the object.
    headers: &'static [Elf64_Phdr],
    /// Empty for the program.
    path: *const c_char,
    /// Its link map, if this is glibc.
    pub(crate) map: Option<&'static LinkMap>,
    /// What tells it from the objects that have been in its place before.
    pub(crate) key: usize,
}

impl Loaded {
    /// The object of one of glibc's link maps, in any namespace. It must stay loaded while this is
    /// used.
    pub(crate) fn of_map(map: &LinkMap) -> Option<Loaded> {
        let (object, headers) = (map.object(), map.headers()?);
        // SAFETY: it lasts as long as the headers.
        let kept = unsafe { ptr::from_ref(map).as_ref() };
        Some(Loaded { object, headers, path: map.path(), map: kept, key: map.key() })
    }

    /// The addresses and flags of its segments of one type.
    pub(crate) fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> + use<> {
        segments(self.headers, self.object.base, kind)
    }

    /// Whether `address` is its own. The gaps between segments are not: other libraries are loaded
    /// into those of an old system's loader.
    pub fn has(&self, address: usize) -> bool {
        self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&address))
    }

    /// Its path; none for the program.
    pub fn path(&self) -> Option<&'static CStr> {
        // SAFETY: the loader's names are C strings, which last as long as the object.
        let path = unsafe { CStr::from_ptr(NonNull::new(self.path.cast_mut())?.as_ptr()) };
        (!path.is_empty()).then_some(path)
    }

    /// Where it defines `name`.
    pub fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        Some(self.object.find(Name::new(name), Version::Default)?.address)
    }

    /// Where it defines `name`, or else a library does that it was linked against.
    pub fn find_own(&self, name: &CStr) -> Option<NonNull<c_void>> {
        let needed = |other: Loaded| other.find(name).filter(|_| self.object.needs(&other.object));
        self.find(name).or_else(|| find_from(0, needed))
    }

    /// The variable that its own code means by `name`. A program may hold a copy that all use.
    pub fn variable(&self, name: &CStr) -> Option<NonNull<c_void>> {
        let mut slots = self.object.slots().filter(|slot| slot.kind == relocation::GLOB_DAT);
        let slot = slots.find(|&slot| self.object.name_of(slot) == Name::new(name));
        // SAFETY: the loader has written a word there.
        let bound = slot.and_then(|slot| unsafe { *ptr::with_exposed_provenance(slot.address) });
        bound.or_else(|| self.find_own(name))
    }
}

fn segments(
    headers: &[Elf64_Phdr],
    base: usize,
    kind: u32,
) -> impl Iterator<Item = (Range<usize>, u32)> {
    headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
        let start = base.wrapping_add(header.p_vaddr as usize);
        (start..start + header.p_memsz as usize, header.p_flags)
    })
}

/// What `dl_iterate_phdr` calls for each object.
pub type Step = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;

/// An object in the loader's list. Nothing of glibc's object itself has been read yet.
#[derive(Clone, Copy)]
enum Listed<'a> {
    Map(&'a LinkMap),
    Record(&'a dl_phdr_info),
}

impl Listed<'_> {
    fn key(self) -> usize {
        match self {
            Listed::Map(map) => map.key(),
            Listed::Record(info) => info.dlpi_phdr.addr(),
        }
    }

    fn loaded(self) -> Option<Loaded> {
        let info = match self {
            Listed::Map(map) => return Loaded::of_map(map),
            Listed::Record(info) => info,
        };
        // SAFETY: the loader gives a loaded object's program headers and their number.
        unsafe {
            let headers = core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let base = info.dlpi_addr as usize;
            let object =
                Object::new(base, segments(headers, base, libc::PT_DYNAMIC).next()?.0.start);
            Some(Loaded { object, headers, path: info.dlpi_name, map: None, key: self.key() })
        }
    }

    /// Its object, if that has `address`.
    fn at(self, address: usize) -> Option<Loaded> {
        let is_elsewhere = matches!(self, Listed::Map(map) if !map.may_have(address));
        (!is_elsewhere).then(|| self.loaded())?.filter(|loaded| loaded.has(address))
    }
}

/// Calls `visit` with the objects of the program's namespace at these `places`, while it returns
/// true. Tells whether it always did. None up to the last may be unloaded meanwhile.
fn each(places: Range<usize>, visit: &mut dyn FnMut(Listed<'_>) -> bool) -> bool {
    match chain::program().filter(|program| program.headers().is_some()) {
        // SAFETY: the caller's promise.
        Some(program) => unsafe { program.onwards() }
            .take(places.end)
            .skip(places.start)
            .all(|map| visit(Listed::Map(map))),
        None => each_record(places, visit),
    }
}

/// The same by `dl_iterate_phdr`.
#[inline(never)]
fn each_record(places: Range<usize>, visit: &mut dyn FnMut(Listed<'_>) -> bool) -> bool {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    type Iterate = unsafe extern "C" fn(Step, *mut c_void) -> c_int;
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer that it was given below.
        unsafe { (!(*visit.cast::<Visit<'_>>())(&*info)).into() }
    }
    let mut counted = 0..;
    let mut visit: Visit<'_> = &mut |info| {
        let listed = Listed::Record(info);
        listed.loaded().is_none()
            || !counted.next().is_some_and(|place| places.contains(&place))
            || visit(listed)
    };
    // A sanitizer's stand-in may not be ready to run.
    let real = chain::find_in_libc(const { Name::new(c"dl_iterate_phdr") });
    // SAFETY: it is that function. `step` takes the closure for what it is, during the call.
    real.is_none_or(|real| unsafe {
        core::mem::transmute::<NonNull<c_void>, Iterate>(real)(step, (&raw mut visit).cast()) == 0
    })
}

/// Calls `visit` with each object's key, while it returns true. The caller holds the loader's lock.
pub(crate) fn each_key(visit: &mut dyn FnMut(usize) -> bool) {
    each(0..usize::MAX, &mut |listed| visit(listed.key()));
}

/// Calls `visit` with each object but the first `skipped`, while it returns true, and tells whether
/// it always did. The caller holds the loader's lock.
pub(crate) fn each_from(skipped: usize, visit: &mut dyn FnMut(&Loaded) -> bool) -> bool {
    each(skipped..usize::MAX, &mut |listed| listed.loaded().is_none_or(|loaded| visit(&loaded)))
}

/// Notes how many objects are relocated.
pub(crate) fn note_count(count: usize) {
    if READY.swap(count, Relaxed) == usize::MAX {
        FIRST.store(count, Relaxed);
    }
}

/// Notes that the object at `place` has been unloaded. A constructor may have opened it before the
/// first scan.
pub(crate) fn note_unloading(place: usize) {
    FIRST.fetch_min(place, Relaxed);
}

/// Whether `address` is in an object that came with the program.
pub(crate) fn came_with_program(address: usize) -> bool {
    !each(0..FIRST.load(Relaxed), &mut |listed| listed.at(address).is_none())
}

/// The first thing that `visit` gives for an object at one of these `places`.
fn search<T>(places: Range<usize>, mut visit: impl FnMut(Listed<'_>) -> Option<T>) -> Option<T> {
    let mut found = None;
    search_until(places, &mut |listed| {
        found = visit(listed);
        found.is_none()
    });
    found
}

fn search_until(places: Range<usize>, visit: &mut dyn FnMut(Listed<'_>) -> bool) {
    let first = FIRST.load(Relaxed).max(places.start).min(places.end);
    if (first == places.start || each(places.start..first, visit)) && first < places.end {
        while_loaded(|| Some(each(first..places.end, visit)));
    }
}

/// Calls `visit` with each relocated object of the program's namespace but the first `skipped`,
/// until it gives something.
pub(crate) fn find_from<T>(
    skipped: usize,
    mut visit: impl FnMut(Loaded) -> Option<T>,
) -> Option<T> {
    search(skipped..READY.load(Relaxed), |listed| visit(listed.loaded()?))
}

/// The object of a link map, if that is still listed in the program's namespace.
pub(crate) fn with_map(map: *const LinkMap) -> Option<Loaded> {
    search(0..READY.load(Relaxed), |listed| {
        matches!(listed, Listed::Map(it) if ptr::eq(it, map)).then(|| listed.loaded())?
    })
}

/// The object of the program's namespace that has `address`.
///
/// # Safety
/// It must stay loaded while the result is used, as one does whose code is running. If there may be
/// none, the caller must hold the loader's lock.
pub unsafe fn object_at(address: usize) -> Option<Loaded> {
    search(0..usize::MAX, |listed| listed.at(address))
}

/// The path of the library that has `address`. Code that was made at run time has none.
///
/// # Safety
/// That library must stay loaded while the result is used.
pub unsafe fn path_of_code(address: usize) -> Option<&'static CStr> {
    search(0..READY.load(Relaxed), |listed| listed.at(address))?.path()
}

/// The first definition of `name` after the object that has `address`, other than this library's.
/// Unlike `RTLD_NEXT`, it also finds one in an object that was loaded with `RTLD_LOCAL`.
pub(crate) fn find_after(name: Name<'_>, address: usize) -> Option<(Object, Definition)> {
    let mut is_past = false;
    search(0..READY.load(Relaxed), |listed| {
        if !is_past {
            is_past = listed.at(address).is_some();
            return None;
        }
        let object = listed.loaded()?.object;
        let found = object.find(name, Version::Default)?;
        (!is_ours(found.address.addr().get())).then_some((object, found))
    })
}
