//! All loaded objects, with their segments.
//!
//! glibc's `dl_iterate_phdr` holds a lock while it calls back, for which the job's own threads may
//! wait, and which a forked child may find held for good. So its link maps are read instead. Those
//! that came with the program stay; the others are read [`while_loaded`], and only as far as they
//! have been scanned, since a `dlopen` that fails removes what it has added at the end. The
//! modules that glibc unloads by itself are stepped over by [`steady`].
//!
//! musl holds no lock while it calls back, and unloads nothing.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::{Elf64_Phdr, dl_phdr_info};

use crate::arch::relocation;
use crate::chain::{self, LinkMap, is_ours};
use crate::elf::{Definition, Name, Object, Version};
use crate::steady;
use crate::unloading::while_loaded;

/// The number of objects that came with the program, and of those that were relocated at the last
/// scan. A thread learns of an object by the job's own ordering, after its scan. The second
/// releases the [`steady`] copy.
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
        self.find(name).or_else(|| find(needed))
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

/// Calls `visit` with the objects at these `places`, while it returns true, and tells whether it
/// always did. The caller holds the loader's lock.
pub(crate) fn each_in(places: Range<usize>, visit: &mut dyn FnMut(&Loaded) -> bool) -> bool {
    each(places, &mut |listed| listed.loaded().is_none_or(|loaded| visit(&loaded)))
}

/// Notes how many objects are relocated: all up to the end of those that are `new`. The caller
/// holds the loader's lock.
pub(crate) fn note_relocated(new: Range<usize>) {
    if READY.load(Relaxed) == usize::MAX {
        FIRST.store(new.end, Relaxed);
    }
    if let Some(program) = chain::program().filter(|program| program.headers().is_some()) {
        // SAFETY: nothing is unloaded meanwhile.
        let maps = || unsafe { program.onwards() }.take(new.end);
        // Only a constructor can have loaded one before the first scan, and none comes before libc.
        let mut later = maps().enumerate().skip(new.start.max(chain::lasting().count()));
        let module = later.find(|(_, map)| steady::is_module(map));
        module.inspect(|&(place, _)| note_unloading(place));
        if module.is_some() || steady::is_kept() {
            steady::copy(maps());
        }
    }
    READY.store(new.end, Release);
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

/// The first thing that `visit` gives for a relocated object, or else for a later one if it
/// `is_anywhere`.
fn search<T>(is_anywhere: bool, mut visit: impl FnMut(Listed<'_>) -> Option<T>) -> Option<T> {
    let mut found = None;
    search_until(is_anywhere, &mut |listed| {
        found = visit(listed);
        found.is_none()
    });
    found
}

fn search_until(is_anywhere: bool, visit: &mut dyn FnMut(Listed<'_>) -> bool) {
    let end = || if is_anywhere { usize::MAX } else { READY.load(Acquire) };
    let first = FIRST.load(Relaxed).min(end());
    if (first == 0 || each(0..first, visit)) && first < end() {
        while_loaded(|| {
            let end = end();
            if !steady::is_kept() {
                return Some(each(first..end, visit));
            }
            // SAFETY: `dlclose` unloads nothing meanwhile.
            let is_absent =
                unsafe { steady::maps() }.skip(first).all(|map| visit(Listed::Map(map)));
            Some(is_absent && is_anywhere && each(first..end, visit))
        });
    }
}

/// Calls `visit` with each relocated object of the program's namespace, until it gives something.
pub(crate) fn find<T>(mut visit: impl FnMut(Loaded) -> Option<T>) -> Option<T> {
    search(false, |listed| visit(listed.loaded()?))
}

/// The object of the program's namespace that has `address`.
///
/// # Safety
/// It must stay loaded while the result is used, as one does whose code is running. If there may be
/// none, the caller must hold the loader's lock.
pub unsafe fn object_at(address: usize) -> Option<Loaded> {
    search(true, |listed| listed.at(address))
}

/// The first definition of `name` after the object that has `address`, other than this library's.
/// Unlike `RTLD_NEXT`, it also finds one in an object that was loaded with `RTLD_LOCAL`.
pub(crate) fn find_after(name: Name<'_>, address: usize) -> Option<(Object, Definition)> {
    let mut is_past = false;
    search(false, |listed| {
        if !is_past {
            is_past = listed.at(address).is_some();
            return None;
        }
        let object = listed.loaded()?.object;
        let found = object.find(name, Version::Default)?;
        (!is_ours(found.address.addr().get())).then_some((object, found))
    })
}
