//! Looking a name up across the loaded objects, in the loader's order.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::dl_phdr_info;

use crate::elf::Object;

const CAPACITY: usize = 256;

/// The objects after this one, up to libc. They were loaded with the program and so are never
/// unloaded, and with them listed here, finding one of libc's functions takes no lock.
static NEXT: [[AtomicUsize; 2]; CAPACITY] =
    [const { [const { AtomicUsize::new(0) }; 2] }; CAPACITY];
/// One more than the length of the list, once that is made.
static LISTED: AtomicUsize = AtomicUsize::new(0);

/// A loaded object, as the loader describes it.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub object: Object,
    /// What the loader made read-only once it had relocated it.
    pub sealed: Range<usize>,
    /// The loader's own, which last as long as the object.
    headers: &'static [libc::Elf64_Phdr],
    /// Empty for the program.
    path: *const c_char,
}

impl Loaded {
    /// Its segment that has `address`. The gaps between segments are not its own: other libraries
    /// are loaded into those of an old system's loader.
    fn segment_at(&self, address: usize) -> Option<Range<usize>> {
        of_type(self.headers, self.object.base, libc::PT_LOAD).find(|one| one.contains(&address))
    }

    fn has(&self, address: usize) -> bool {
        self.segment_at(address).is_some()
    }
}

fn of_type(
    headers: &[libc::Elf64_Phdr],
    base: usize,
    kind: u32,
) -> impl Iterator<Item = Range<usize>> {
    let range = move |h: &libc::Elf64_Phdr| {
        base + h.p_vaddr as usize..base + (h.p_vaddr + h.p_memsz) as usize
    };
    headers.iter().filter(move |header| header.p_type == kind).map(range)
}

/// Calls `visit` with each loaded object until it returns true. With `after`, it starts after the
/// one that has this address.
fn each_object(mut after: Option<usize>, mut visit: impl FnMut(Loaded) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer that it was given below.
        unsafe { (*visit.cast::<Visit<'_>>())(&*info).into() }
    }
    let mut visit: Visit<'_> = &mut |info| {
        // SAFETY: the loader gives the object's program headers and their number.
        let headers =
            unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let base = info.dlpi_addr as usize;
        let of_type = |kind| of_type(headers, base, kind);
        if let Some(address) = after {
            after = after.filter(|_| !of_type(libc::PT_LOAD).any(|one| one.contains(&address)));
            return false;
        }
        let object =
            of_type(libc::PT_DYNAMIC).next().map(|dynamic| Object { base, dynamic: dynamic.start });
        let sealed = of_type(libc::PT_GNU_RELRO).next().unwrap_or(0..0);
        object.is_some_and(|object| visit(Loaded { object, sealed, headers, path: info.dlpi_name }))
    };
    // SAFETY: `step` takes `visit` for what it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

fn here() -> usize {
    (&raw const LISTED).addr()
}

/// Whether an address lies in this library.
pub fn is_ours(address: usize) -> bool {
    unsafe extern "C" {
        // The linker's marks of this object's first and last code.
        static __ehdr_start: u8;
        static _etext: u8;
    }
    ((&raw const __ehdr_start).addr()..(&raw const _etext).addr()).contains(&address)
}

/// Whether an address lies in an object that was loaded after this library.
pub fn is_after_us(address: usize) -> bool {
    let mut found = false;
    each_object(Some(here()), |loaded| {
        found = loaded.has(address);
        found
    });
    found
}

pub(crate) fn object_at(address: usize) -> Option<Loaded> {
    let mut found = None;
    each_object(None, |loaded| {
        found = Some(loaded).filter(|loaded| loaded.has(address));
        found.is_some()
    });
    found
}

/// A bit for each of up to 64 addresses that lies in a loaded object.
pub(crate) fn still_loaded(addresses: impl Iterator<Item = usize> + Clone) -> u64 {
    let mut found = 0;
    each_object(None, |loaded| {
        for (bit, address) in addresses.clone().enumerate() {
            found |= u64::from(found >> bit & 1 == 0 && loaded.has(address)) << bit;
        }
        false
    });
    found
}

/// The loader's name of the library that has this address; none for the program.
pub fn path_at(address: usize) -> Option<NonNull<c_char>> {
    // SAFETY: the loader's names are C strings.
    NonNull::new(object_at(address)?.path.cast_mut()).filter(|path| unsafe { path.read() } != 0)
}

fn listed() -> impl Iterator<Item = Object> {
    // Threads that race here store the same list. Acquire pairs with the release below.
    if LISTED.load(Acquire) == 0 {
        let mut count = 0;
        each_object(Some(here()), |Loaded { object, .. }| {
            NEXT[count][0].store(object.base, Relaxed);
            NEXT[count][1].store(object.dynamic, Relaxed);
            count += 1;
            // SAFETY: the object is loaded while it is visited.
            count == CAPACITY
                || unsafe {
                    object.find(c"__libc_start_main").and(object.find(c"__errno_location"))
                }
                .is_some()
        });
        LISTED.store(count + 1, Release);
    }
    let object = |[base, dynamic]: &[AtomicUsize; 2]| Object {
        base: base.load(Relaxed),
        dynamic: dynamic.load(Relaxed),
    };
    NEXT.iter().take(LISTED.load(Acquire) - 1).map(object)
}

/// The next definition of `name` after this library's own. Unlike `RTLD_NEXT`, it also finds one in
/// an object that was loaded with `RTLD_LOCAL`, as Python loads its modules' libraries.
pub fn find_next(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the listed objects are never unloaded.
    listed().find_map(|object| unsafe { object.find(name) }).or_else(|| find_after(name, here()))
}

/// The first definition of `name`. For data that is the one in use: a program may hold its own copy
/// of a library's variable.
pub fn find_first(name: &CStr) -> Option<NonNull<c_void>> {
    search(name, None, |_| true).map(pin)
}

/// The first definition of `name`, other than this library's, after the object that has `address`.
pub fn find_after(name: &CStr, address: usize) -> Option<NonNull<c_void>> {
    search(name, Some(address), |_| true).map(pin)
}

/// The definition of `name` in the object that has `address`, unless that is this library.
///
/// # Safety
/// That object must stay loaded.
pub unsafe fn find_in(name: &CStr, address: usize) -> Option<NonNull<c_void>> {
    // SAFETY: the caller's promise.
    unsafe { object_at(address)?.object.find(name) }.filter(|found| !is_ours(found.addr().get()))
}

/// Whether `name` is defined by the object that has `address`, which must stay loaded, or by one
/// that this was linked against.
pub fn comes_with(name: &CStr, address: usize) -> bool {
    let Some(Loaded { object: user, .. }) = object_at(address) else { return false };
    // SAFETY: each object is loaded while it is visited.
    search(name, None, |other| other.object == user || unsafe { user.needs(other.object) })
        .is_some()
}

/// The function that the loader would have given some code.
pub(crate) struct Choice {
    pub address: NonNull<c_void>,
    /// The addresses of the code for which that holds.
    pub range: Range<usize>,
    /// Whether it is the first of its name, which code that has no library of its own gets too.
    pub is_first: bool,
}

/// As [`find_next`], but of several releases of the library that defines `name`, the one that the
/// loader would have given the code at `caller`.
pub(crate) fn find_for_caller(name: &CStr, caller: usize) -> Option<Choice> {
    let first = search(name, Some(here()), |_| true)?;
    let user = object_at(caller);
    let has_rival = || search(name, Some(here()), |other| other.object != first.1.object).is_some();
    let chosen = user.as_ref().filter(|_| has_rival()).and_then(|user| among_rivals(name, user));
    let is_first = chosen.as_ref().is_none_or(|chosen| chosen.0 == first.0);
    // Code that was made at run time is in no object.
    let around = caller & !0xf_ffff..(caller | 0xf_ffff) + 1;
    let range = user.and_then(|user| user.segment_at(caller)).unwrap_or(around);
    Some(Choice { address: pin(chosen.unwrap_or(first)), range, is_first })
}

fn among_rivals(name: &CStr, user: &Loaded) -> Option<(NonNull<c_void>, Loaded)> {
    let find = |wanted: &dyn Fn(&Loaded) -> bool| search(name, Some(here()), wanted);
    // SAFETY: the caller's object is running.
    let imports = || unsafe { user.object.slots() };
    // Else this is a tail call, from an object that was not tied to its own, and so has the first.
    imports().find(|(import, _)| *import == name)?;
    // The loader has bound the library's other names, which start as this one does.
    let is_bound = |other: &Loaded| {
        let is_kin = |import: &CStr| import.to_bytes().get(..2) == name.to_bytes().get(..2);
        let mut kin = imports().filter(|slot| is_kin(slot.0));
        other.object != user.object && kin.any(|(_, slot)| other.has(slot.load(Relaxed).addr()))
    };
    find(&is_bound).or_else(|| {
        // SAFETY: each object is loaded while it is visited.
        let is_linked =
            |to: &Loaded| to.object == user.object || unsafe { user.object.needs(to.object) };
        let (own, global) = (find(&is_linked), global(name));
        // A global definition comes before the caller's own, unless versions part them.
        // SAFETY: both define what the caller is calling.
        let are_parted = |(_, a): &(_, Loaded), (_, b): &(_, Loaded)| unsafe {
            a.object.has_versions() && b.object.has_versions()
        };
        let is_later = |global: NonNull<c_void>| {
            search(name, Some(user.object.dynamic), |other| other.has(global.addr().get()))
                .is_some()
                && !listed().any(|object| object == user.object)
        };
        match (own, global) {
            (Some(own), Some(global)) if are_parted(&own, &global) || is_later(global.0) => {
                Some(own)
            }
            (own, global) => global.or(own),
        }
    })
}

/// The definition of `name` that the loader offers to every object.
fn global(name: &CStr) -> Option<(NonNull<c_void>, Loaded)> {
    crate::real! {
        fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
        fn dlerror() -> *mut c_char;
    }
    // SAFETY: the name is a C string. The error of a look-up that failed is taken back.
    let found = unsafe { (dlsym(libc::RTLD_NEXT, name.as_ptr()), dlerror()).0 };
    NonNull::new(found).zip(object_at(found.addr()))
}

/// Of the unrelated definitions of `name`, the one that the code at `caller` means, and the addresses
/// for which that answer holds. This library's own calls come from one that defines all `marks`,
/// which has left its last call to the function.
pub(crate) fn find_bound(
    name: &CStr,
    caller: usize,
    marks: &[&CStr],
) -> Option<(NonNull<c_void>, Range<usize>)> {
    let first = search(name, Some(here()), |_| true)?;
    let Some(user) = object_at(caller) else {
        // Code that was made at run time.
        return Some((pin(first), caller & !0xfff..(caller | 0xfff) + 1));
    };
    // SAFETY: each object is loaded while it is visited, and the caller's is running.
    let is_meant = |other: &Loaded| unsafe {
        if is_ours(caller) {
            return marks.iter().all(|mark| other.object.find(mark).is_some());
        }
        other.object == user.object
            || user.object.needs(other.object)
            || !other.path.is_null() && user.object.needs_file(CStr::from_ptr(other.path))
    };
    // What came with the program and has no versions, the loader gives to everyone.
    // SAFETY: the listed objects are never unloaded.
    let is_for_all = listed().any(|one| one == first.1.object && unsafe { !one.has_versions() });
    let meant = if is_for_all { None } else { search(name, Some(here()), is_meant) };
    Some((pin(meant.unwrap_or(first)), user.segment_at(caller)?))
}

/// Whether the object that has `address`, which must stay loaded, defines all these names.
pub(crate) fn defines_all(address: usize, names: &[&CStr]) -> bool {
    // SAFETY: the object is loaded.
    let defines = |object: Object| names.iter().all(|name| unsafe { object.find(name) }.is_some());
    object_at(address).is_some_and(|loaded| defines(loaded.object))
}

/// Whether the object with the next definition of `function` takes `name` from another, so that its
/// calls of `name` pass this library's hook.
pub fn next_imports(function: &CStr, name: &CStr) -> bool {
    // SAFETY: the object defines what the caller is about to call.
    let imports = |(_, loaded): (_, Loaded)| unsafe { loaded.object.imports(name) };
    search(function, Some(here()), |_| true).is_some_and(imports)
}

/// Whether a library between this one and libc defines one of `functions` and imports `name`.
pub fn is_relayed(functions: &[&CStr], name: &CStr) -> bool {
    // SAFETY: the listed objects are never unloaded.
    listed().any(|object| unsafe {
        object.imports(name) && functions.iter().any(|function| object.find(function).is_some())
    })
}

fn search(
    name: &CStr,
    after: Option<usize>,
    wanted: impl Fn(&Loaded) -> bool,
) -> Option<(NonNull<c_void>, Loaded)> {
    let mut found = None;
    each_object(after, |loaded| {
        // SAFETY: the object is loaded while it is visited.
        let address = unsafe { loaded.object.find(name) };
        let fits = |_: &_| !loaded.has(here()) && wanted(&loaded);
        found = address.filter(fits).map(|address| (address, loaded));
        found.is_some()
    });
    found
}

/// Keeps the object that has this address from being unloaded.
pub fn keep_loaded(address: NonNull<c_void>) {
    object_at(address.addr().get()).map(|loaded| pin((address, loaded)));
}

/// Keeps the object that has the definition from being unloaded, since the address will be kept.
/// This cannot wait for the job's next `dlclose`: a destructor may make that call at exit, when
/// `dlopen` would run the constructors again.
fn pin((address, Loaded { path, object, .. }): (NonNull<c_void>, Loaded)) -> NonNull<c_void> {
    // These stay anyway, and `dlopen` would drop the job's pending `dlerror`.
    if listed().any(|lasting| lasting == object) {
        return address;
    }
    // SAFETY: the path is the loader's own, of an object that the caller is about to use.
    unsafe {
        let errno = *libc::__errno_location();
        if let Some(dlopen) = crate::dlopen().filter(|_| !path.is_null() && *path != 0) {
            dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        }
        *libc::__errno_location() = errno;
    }
    address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_where_the_loader_finds_them() {
        // A plain function, one chosen for the processor, and two that have an older version.
        for name in [c"pread", c"strlen", c"posix_spawn", c"lio_listio"] {
            // SAFETY: the name is a C string.
            let expected = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
            assert_eq!(find_next(name), NonNull::new(expected), "{name:?}");
        }
        assert_eq!(find_next(c"no_such_function"), None);
    }
}
