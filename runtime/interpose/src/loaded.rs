//! All loaded objects, with their segments, as `dl_iterate_phdr` gives them.
//!
//! glibc unloads nothing while that call is in progress, and musl never does. Its lock is not the
//! one that `dlopen` holds over constructors, so a thread that one of those waits for may take it.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use libc::{Elf64_Ehdr, Elf64_Phdr, dl_phdr_info};

use crate::arch::relocation;
use crate::chain::{self, LinkMap, is_ours};
use crate::elf::{Definition, Name, Object, Version};
use crate::fork::apart_from_forks;

/// A loaded object, with its segments.
#[derive(Clone, Copy)]
pub struct Loaded {
    /// Its tables.
    pub object: Object,
    /// The loader's own, which last as long as the object.
    headers: &'static [Elf64_Phdr],
    /// Empty for the program.
    path: *const c_char,
}

/// How many objects the process has loaded and unloaded in its life.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    /// Those loaded, in any namespace.
    pub loads: usize,
    /// It changes whenever one is unloaded.
    pub unloads: usize,
}

impl Loaded {
    /// The object of a link map in another namespace, which `dl_iterate_phdr` does not visit.
    pub(crate) fn of_map(map: &LinkMap) -> Option<Loaded> {
        let object = map.object();
        let header: *const Elf64_Ehdr = ptr::with_exposed_provenance(object.base);
        // SAFETY: a library's header lies at its base, unless it was linked for a fixed address.
        // The kernel says whether anything is there, and the check below whether it is this one.
        let headers = unsafe {
            (libc::mincore(header.cast_mut().cast(), 1, &mut 0) == 0).then_some(())?;
            let header = header.as_ref().filter(|header| header.e_ident.starts_with(b"\x7fELF"))?;
            let first = ptr::with_exposed_provenance(object.base + header.e_phoff as usize);
            (header.e_phoff as usize == size_of::<Elf64_Ehdr>()).then_some(())?;
            core::slice::from_raw_parts(first, header.e_phnum.into())
        };
        let loaded = Loaded { object, headers, path: map.path() };
        loaded
            .segments(libc::PT_DYNAMIC)
            .any(|(at, _)| at.start == object.dynamic)
            .then_some(loaded)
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

/// Calls `visit` with the record of each object until it returns true.
fn iterate(visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    type Iterate = unsafe extern "C" fn(Step, *mut c_void) -> c_int;
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer that it was given below.
        unsafe { (*visit.cast::<Visit<'_>>())(&*info).into() }
    }
    // Relaxed: the address is all that is published, and every search gives the same one.
    static ITERATE: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let known = NonNull::new(ITERATE.load(Relaxed));
    // A sanitizer's stand-in may not be ready to run.
    if let Some(real) =
        known.or_else(|| chain::find_in_libc(const { Name::new(c"dl_iterate_phdr") }))
    {
        ITERATE.store(real.as_ptr(), Relaxed);
        apart_from_forks(|note_held| {
            let mut noting: Visit<'_> = &mut |info| {
                note_held(true);
                let is_done = visit(info);
                note_held(false);
                is_done
            };
            // SAFETY: it is that function. `step` takes the closure for what it is, during the call.
            unsafe {
                core::mem::transmute::<NonNull<c_void>, Iterate>(real)(
                    step,
                    (&raw mut noting).cast(),
                )
            };
        });
    }
}

/// Runs `work` while no object can be unloaded.
pub(crate) fn while_loaded<T>(work: impl FnOnce(Changes) -> Option<T>) -> Option<T> {
    let (mut work, mut result) = (Some(work), None);
    iterate(&mut |info| {
        // musl counts calls of `dlopen`, not objects.
        let loads = if chain::is_glibc() { info.dlpi_adds as usize } else { count() };
        let changes = Changes { loads, unloads: info.dlpi_subs as usize };
        result = work.take().and_then(|work| work(changes));
        true
    });
    result
}

/// The number of objects in the program's namespace.
pub(crate) fn count() -> usize {
    let mut count = 0;
    iterate(&mut |_| {
        count += 1;
        false
    });
    count
}

/// Calls `visit` with each object that `is_wanted`, by its record, until that gives something.
fn search<T>(
    mut is_wanted: impl FnMut(&[Elf64_Phdr], usize) -> bool,
    mut visit: impl FnMut(Loaded) -> Option<T>,
) -> Option<T> {
    let mut found = None;
    iterate(&mut |info| {
        // SAFETY: the loader gives the object's program headers and their number.
        let headers =
            unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let base = info.dlpi_addr as usize;
        if is_wanted(headers, base)
            && let Some((dynamic, _)) = segments(headers, base, libc::PT_DYNAMIC).next()
        {
            // SAFETY: the object is loaded while it is visited.
            let object = unsafe { Object::new(base, dynamic.start) };
            found = visit(Loaded { object, headers, path: info.dlpi_name });
        }
        found.is_some()
    });
    found
}

/// Calls `visit` with each object of the program's namespace but the first `skipped`, until it
/// gives something.
pub(crate) fn find_from<T>(skipped: usize, visit: impl FnMut(Loaded) -> Option<T>) -> Option<T> {
    let mut places = 0..;
    search(|_, _| places.next().is_some_and(|place| place >= skipped), visit)
}

fn holds(headers: &[Elf64_Phdr], base: usize, address: usize) -> bool {
    segments(headers, base, libc::PT_LOAD).any(|(range, _)| range.contains(&address))
}

/// The object of the program's namespace that has `address`.
///
/// # Safety
/// It must stay loaded while the result is used, as one does whose code is running.
pub unsafe fn object_at(address: usize) -> Option<Loaded> {
    search(|headers, base| holds(headers, base, address), Some)
}

/// The first definition of `name` after the object that has `address`, other than this library's.
/// Unlike `RTLD_NEXT`, it also finds one in an object that was loaded with `RTLD_LOCAL`.
pub(crate) fn find_after(name: Name<'_>, address: usize) -> Option<(Object, Definition)> {
    let mut is_past = false;
    search(
        |headers, base| {
            let was_past = is_past;
            is_past |= holds(headers, base, address);
            was_past
        },
        |Loaded { object, .. }| {
            let found = object.find(name, Version::Default)?;
            (!is_ours(found.address.addr().get())).then_some((object, found))
        },
    )
}
