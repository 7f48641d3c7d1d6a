//! The objects in which glibc looks for an object's imports, in its order.
//!
//! A slot that is bound lazily has no answer to read until its first call, and `dlsym` would wait
//! for a lock that the first caller's parent may hold. So the loader's own lists are read. They lie
//! in the private part of a link map, which has had this shape since glibc 2.3:
//!
//! ```text
//! struct r_scope_elem *l_scope_mem[4];
//! size_t l_scope_max;
//! struct r_scope_elem **l_scope;      // l_scope_mem, until that is too short
//! ```
//!
//! Its place differs between releases, and is found by that shape in the program's link map.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use crate::chain::{self, LinkMap, WORDS};
use crate::elf::{Definition, Name, Object, Version};

/// A `struct r_scope_elem`: the global objects, or those that one `dlopen` asked for.
#[repr(C)]
struct List {
    maps: AtomicPtr<AtomicPtr<LinkMap>>,
    len: AtomicU32,
}

/// An object's lists.
#[derive(Clone, Copy)]
pub struct Scope<'a>(&'a AtomicPtr<AtomicPtr<List>>);

/// A definition, and where it was found.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub map: &'a LinkMap,
    pub object: Object,
    pub definition: Definition,
    /// Whether it is in the first list, so that nothing loaded later can come before it.
    pub is_first: bool,
}

/// The number of words before `l_scope`.
fn place() -> Option<usize> {
    const SHORT: usize = 4;
    // Relaxed: every search gives the same.
    static PLACE: AtomicUsize = AtomicUsize::new(0);
    if PLACE.load(Relaxed) == 0 {
        let map = chain::program().filter(|_| chain::is_glibc())?;
        let words = ptr::from_ref(map).cast::<usize>();
        let points_back = |at: usize| map.word(at) == words.wrapping_add(at - 1 - SHORT).addr();
        let found = (SHORT + 1..WORDS).find(|&at| map.word(at - 1) == SHORT && points_back(at))?;
        PLACE.store(found, Relaxed);
    }
    Some(PLACE.load(Relaxed))
}

/// What `read` takes from an array that another thread's `dlopen` may replace, and then free.
///
/// # Safety
/// That must be null, or point at something that lasts for `'a`.
unsafe fn entry<'a, T>(
    array: &AtomicPtr<AtomicPtr<T>>,
    read: impl Fn(*const AtomicPtr<T>) -> *mut T,
) -> Option<&'a T> {
    loop {
        // Acquire keeps the loads in their order.
        let start = array.load(Acquire);
        let value = read(start);
        if array.load(Acquire) == start {
            // SAFETY: the caller's promise. What was read from a replaced array is not used.
            return unsafe { value.as_ref() };
        }
    }
}

impl<'a> Scope<'a> {
    /// The scope of an object, if the loader is one whose lists can be read.
    ///
    /// # Safety
    /// No object may be unloaded while it is used.
    pub unsafe fn of(map: &'a LinkMap) -> Option<Scope<'a>> {
        let word = ptr::with_exposed_provenance::<usize>(ptr::from_ref(map).expose_provenance());
        // SAFETY: all link maps have one layout.
        let lists = unsafe { &*word.add(place()?).cast::<AtomicPtr<AtomicPtr<List>>>() };
        // The loader's own object may have none.
        (!lists.load(Relaxed).is_null()).then_some(Scope(lists))
    }

    fn lists(self) -> impl Iterator<Item = &'a List> {
        // SAFETY: the array ends with a null, and a list lies in a loaded object's link map.
        (0..).map_while(move |index| unsafe {
            entry(self.0, |start| {
                let lists = (0..).map(|at| (*start.add(at)).load(Acquire));
                lists.take_while(|list| !list.is_null()).nth(index).unwrap_or_default()
            })
        })
    }

    fn is_global(list: &List) -> bool {
        // SAFETY: the program is never unloaded, and its first list is the global one.
        let global = chain::program().and_then(|map| unsafe { Scope::of(map) }?.lists().next());
        global.is_some_and(|global| ptr::eq(global, list))
    }

    /// Whether anything comes before the global objects, and so before this library.
    pub fn is_apart(self) -> bool {
        self.lists().next().is_some_and(|first| !Scope::is_global(first))
    }

    /// The definition that the loader would bind an import to.
    pub fn find(self, name: Name<'_>, version: Version<'_>) -> Option<Found<'a>> {
        self.find_among(name, version, |_| true)
    }

    /// The same, if this library were not loaded.
    pub fn find_other(self, name: Name<'_>, version: Version<'_>) -> Option<Found<'a>> {
        self.find_among(name, version, |map| !chain::is_our_map(map))
    }

    fn find_among(
        self,
        name: Name<'_>,
        version: Version<'_>,
        is_wanted: fn(&LinkMap) -> bool,
    ) -> Option<Found<'a>> {
        self.lists().enumerate().find_map(|(place, list)| {
            let (map, definition) =
                define(list.maps().filter(|map| is_wanted(map)), name, version)?;
            Some(Found { map, object: map.object(), definition, is_first: place == 0 })
        })
    }

    /// The definition that `RTLD_NEXT` means to the object of `map`, whose scope this is: the next
    /// in the list with which it was loaded.
    pub fn find_next(
        self,
        map: &LinkMap,
        name: Name<'_>,
        version: Version<'_>,
    ) -> Option<Definition> {
        // A library that was linked with `-Bsymbolic` has a list of itself first.
        let is_own = |list: &&List| !Scope::is_global(list) && list.len.load(Acquire) > 1;
        let list = self.lists().find(is_own).or_else(|| self.lists().last())?;
        let later = list.maps().skip_while(|&other| !ptr::eq(other, map)).skip(1);
        Some(define(later, name, version)?.1)
    }
}

impl List {
    fn maps(&self) -> impl Iterator<Item = &LinkMap> {
        // The loader raises the length once the entry is there.
        let len = self.len.load(Acquire) as usize;
        // SAFETY: the array has so many entries, and no object is being unloaded.
        (0..len)
            .filter_map(|at| unsafe { entry(&self.maps, |start| (*start.add(at)).load(Acquire)) })
    }
}

fn define<'a>(
    maps: impl Iterator<Item = &'a LinkMap>,
    name: Name<'_>,
    version: Version<'_>,
) -> Option<(&'a LinkMap, Definition)> {
    maps.filter(|map| map.has_tables())
        .find_map(|map| Some((map, map.object().find(name, version)?)))
}
