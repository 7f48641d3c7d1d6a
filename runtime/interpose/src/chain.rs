//! The loader's list of objects, as debuggers read it, and the C library's functions in it.
//!
//! The objects up to libc came with the program and are never unloaded, so that part is read
//! without a lock.

use core::ffi::{CStr, c_char, c_void};
use core::iter::successors;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use libc::{Elf64_Ehdr, Elf64_Phdr};

use crate::elf::{Definition, Name, Object, Version};

/// The public start of the loader's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    base: usize,
    path: *const c_char,
    dynamic: usize,
    next: AtomicPtr<LinkMap>,
    previous: AtomicPtr<LinkMap>,
}

/// A `struct r_debug`.
#[repr(C)]
struct Debug {
    version: i32,
    first: Option<&'static LinkMap>,
    breakpoint: usize,
    state: AtomicU32,
    loaders_base: usize,
}

crate::weak! {
    fn glibcs_list = _r_debug: &'static Debug;
    fn musls_list = _dl_debug_addr: &'static &'static Debug;
}

unsafe extern "C" {
    // The linker's marks in this library.
    static __ehdr_start: Elf64_Ehdr;
    static _etext: u8;
    static _DYNAMIC: u8;
}

/// No release of glibc has a link map of fewer words.
pub const WORDS: usize = 132;

/// The number of words before `l_phdr` in glibc's link maps. That is private, but has always been
/// followed by `l_entry` and `l_phnum`, and this library knows its own.
fn place_of_headers() -> Option<usize> {
    // Relaxed: every search gives the same.
    static PLACE: AtomicUsize = AtomicUsize::new(0);
    if PLACE.load(Relaxed) == 0 {
        let map = lasting().find(|map| is_our_map(map)).filter(|_| is_glibc())?;
        // SAFETY: the linker has put the file's header there.
        let Elf64_Ehdr { e_phoff, e_phnum, .. } = unsafe { __ehdr_start };
        let first = (&raw const __ehdr_start).addr() + e_phoff as usize;
        let is_it = |&at: &usize| map.word(at) == first && map.word(at + 2) as u16 == e_phnum;
        PLACE.store((0..WORDS - 2).find(is_it)?, Relaxed);
    }
    Some(PLACE.load(Relaxed))
}

impl LinkMap {
    /// One of the first [`WORDS`] of a link map of glibc's.
    pub(crate) fn word(&self, at: usize) -> usize {
        let words = ptr::with_exposed_provenance::<usize>(ptr::from_ref(self).expose_provenance());
        // SAFETY: the word lies within the link map.
        unsafe { words.add(at.min(WORDS - 1)).read_volatile() }
    }

    /// Its object's program headers, which last as long as the object, if this is glibc.
    pub(crate) fn headers(&self) -> Option<&'static [Elf64_Phdr]> {
        let place = place_of_headers()?;
        let first = NonNull::new(ptr::with_exposed_provenance_mut(self.word(place)))?;
        // SAFETY: these are what `dl_iterate_phdr` would give.
        Some(unsafe {
            core::slice::from_raw_parts(first.as_ptr(), (self.word(place + 2) as u16).into())
        })
    }

    /// What tells it from the link maps that have been at its address before.
    pub(crate) fn key(&self) -> usize {
        ptr::from_ref(self).addr().rotate_left(32) ^ self.dynamic
    }

    /// The word that is zero while it is the last.
    pub(crate) fn link(&self) -> &AtomicUsize {
        // SAFETY: both types are one atomic word.
        unsafe { &*ptr::from_ref(&self.next).cast() }
    }

    /// Whether its object may have `address`. The object itself is not read.
    pub(crate) fn may_have(&self, address: usize) -> bool {
        // The base of one that lies below the address that it was linked for has wrapped around.
        address >= self.base || self.dynamic < self.base
    }

    /// Its object.
    pub fn object(&self) -> Object {
        // SAFETY: a link map lasts as long as its object.
        unsafe { Object::new(self.base, self.dynamic) }
    }

    /// Whether it has an object. The loader's stand-in for itself in another namespace may not.
    pub fn has_tables(&self) -> bool {
        self.dynamic != 0
    }

    /// Its object's path; empty for the program.
    pub fn path(&self) -> *const c_char {
        self.path
    }

    /// It and those after it in its namespace.
    ///
    /// # Safety
    /// None of those that are visited may be unloaded meanwhile.
    pub unsafe fn onwards(&self) -> impl Iterator<Item = &LinkMap> {
        // SAFETY: the caller's promise.
        let all = successors(Some(self), |map| unsafe { map.next.load(Relaxed).as_ref() });
        all.filter(|map| map.has_tables())
    }

    /// The first of its namespace.
    ///
    /// # Safety
    /// None before it may be unloaded meanwhile.
    pub unsafe fn first(&self) -> &LinkMap {
        // SAFETY: the caller's promise.
        let back = successors(Some(self), |map| unsafe { map.previous.load(Relaxed).as_ref() });
        back.last().unwrap_or(self)
    }

    /// Whether that is an address in its code, which linkers put before the dynamic section.
    pub fn has_code_at(&self, address: usize) -> bool {
        // One that lies below the address that it was linked for has a negative base.
        (self.base as isize) >= 0 && (self.base..self.dynamic).contains(&address)
    }

    /// Whether it is the link map of that object.
    pub fn is_of(&self, object: &Object) -> bool {
        self.dynamic == object.dynamic
    }
}

/// Whether the C library is glibc.
pub fn is_glibc() -> bool {
    glibcs_list().is_some()
}

/// Whether glibc is unmapping objects that are still listed. A forked child may find it so for
/// good.
pub fn is_unmapping() -> bool {
    const RT_DELETE: u32 = 2;
    glibcs_list().is_some_and(|list| list.state.load(Relaxed) == RT_DELETE)
}

/// glibc's count of the objects in the program's namespace. It is private, but has always been the
/// second word of `_rtld_global`, after the program's link map. The caller holds the loader's lock,
/// and must allow for a word that never equals the count.
pub fn count_of_objects() -> Option<&'static AtomicUsize> {
    // Relaxed: every search gives the same.
    static COUNT: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: nothing is unloaded meanwhile, and the variable has many words and is never freed.
    unsafe {
        COUNT.load(Relaxed).as_ref().or_else(|| {
            let (base, program) = (glibcs_list()?.loaders_base, program()?);
            let loader = program.onwards().find(|map| map.base == base)?.object();
            let all = loader.find(const { Name::new(c"_rtld_global") }, Version::Default)?;
            let [first, count] = all.address.cast::<[AtomicUsize; 2]>().as_ref();
            (first.load(Relaxed) == ptr::from_ref(program).addr()).then_some(())?;
            COUNT.store(ptr::from_ref(count).cast_mut(), Relaxed);
            Some(count)
        })
    }
}

/// The program's link map.
pub fn program() -> Option<&'static LinkMap> {
    glibcs_list().or_else(|| musls_list().copied())?.first
}

/// The link map of an object of the program's namespace.
///
/// # Safety
/// No object may be unloaded meanwhile, and that one not while the result is used.
pub unsafe fn map_of(object: &Object) -> Option<&'static LinkMap> {
    // SAFETY: the caller's promise.
    unsafe { program()?.onwards() }.find(|map| map.is_of(object))
}

/// This library.
pub fn ours() -> Object {
    // SAFETY: it is never unloaded, and its file's header lies at its base.
    unsafe { Object::new((&raw const __ehdr_start).addr(), (&raw const _DYNAMIC).addr()) }
}

/// Whether an address lies in this library's code.
#[inline]
pub fn is_ours(address: usize) -> bool {
    ((&raw const __ehdr_start).addr()..(&raw const _etext).addr()).contains(&address)
}

/// The path by which this library was loaded; none if its code is linked into the program.
pub fn own_path() -> Option<&'static CStr> {
    let map = lasting().skip(1).find(|map| is_our_map(map))?;
    // SAFETY: the loader's names are C strings.
    Some(unsafe { CStr::from_ptr(map.path) })
}

pub fn is_our_map(map: &LinkMap) -> bool {
    map.dynamic == (&raw const _DYNAMIC).addr()
}

/// Whether an object is the C library. Before glibc 2.34 some of its functions lie in others.
pub fn is_part_of_libc(object: &Object) -> bool {
    const PARTS: [&CStr; 4] = [c"libpthread.so.0", c"libdl.so.2", c"librt.so.1", c"libutil.so.1"];
    is_libc(object) || PARTS.iter().any(|part| object.is_named(Name::new(part)))
}

/// Whether an object is a C library, of any namespace.
pub fn is_libc(object: &Object) -> bool {
    const MARKS: [Name<'_>; 2] = [Name::new(c"__libc_start_main"), Name::new(c"__errno_location")];
    MARKS.iter().all(|&mark| object.defines(mark))
}

/// The link map of the C library.
pub fn libc() -> Option<&'static LinkMap> {
    // Relaxed: every search gives the same one, which the loader wrote before any thread began.
    static LIBC: AtomicPtr<LinkMap> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: it came with the program, as did all before it.
    unsafe {
        LIBC.load(Relaxed).as_ref().or_else(|| {
            let found = program()?.onwards().find(|map| is_libc(&map.object()))?;
            LIBC.store(ptr::from_ref(found).cast_mut(), Relaxed);
            Some(found)
        })
    }
}

/// The program, and the libraries after it up to libc.
pub fn lasting() -> impl Iterator<Item = &'static LinkMap> {
    let last = libc().map_or(ptr::null(), ptr::from_ref);
    successors(program().filter(|_| !last.is_null()), move |&map| {
        // SAFETY: these are never unloaded, and the walk ends at libc.
        unsafe { map.next.load(Relaxed).as_ref() }.filter(|_| !ptr::eq(map, last))
    })
}

/// The libraries after this one, up to libc: other preloads, and those that the program names.
pub fn after_us() -> impl Iterator<Item = Object> {
    lasting().skip_while(|map| !is_our_map(map)).skip(1).map(LinkMap::object)
}

/// The definition of `name` that follows this library's among the lasting objects.
pub fn next_lasting(name: Name<'_>) -> Option<(Object, Definition)> {
    after_us().find_map(|object| Some((object, object.find(name, Version::Default)?)))
}

/// The C library's own function, whoever else stands in for it.
pub fn find_in_libc(name: Name<'_>) -> Option<NonNull<c_void>> {
    Some(libc()?.object().find(name, Version::Default)?.address)
}
