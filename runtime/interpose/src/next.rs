//! The function that a name would stand for without this library.

use core::ffi::{CStr, c_void};
use core::iter::successors;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use crate::elf::{Definition, Name, Object, Version};
use crate::loaded::Loaded;
use crate::{chain, loaded};

/// The next definition of `name` after this library's own, in any loaded object.
pub(crate) fn definition(name: Name<'_>) -> Option<(Object, Definition)> {
    chain::next_lasting(name).or_else(|| loaded::find_after(name, chain::ours().dynamic))
}

/// Its address.
pub fn find_next(name: &CStr) -> Option<NonNull<c_void>> {
    Some(definition(Name::new(name))?.1.address)
}

/// The C library's own function for the loader, whoever else stands in for it. Before glibc 2.34 it
/// lies in `libdl`.
pub fn find_in_libdl(name: Name<'_>) -> Option<NonNull<c_void>> {
    let in_part = |Loaded { object, .. }| {
        Some(object.find(name, Version::Default).filter(|_| object.is_named(LIBDL))?.address)
    };
    chain::find_in_libc(name).or_else(|| loaded::find(in_part))
}

const LIBDL: Name<'static> = Name::new(c"libdl.so.2");

/// What an exported name stands in for, and whether that may be kept, because its object stays
/// loaded.
#[inline(never)]
pub fn find_real_to_keep(name: &CStr) -> Option<(NonNull<c_void>, bool)> {
    let (object, found) = real_definition(Name::new(name))?;
    let stays = chain::lasting().any(|map| map.is_of(&object)) || object.is_named(LIBDL);
    Some((found.address, stays))
}

/// musl 1.2.4 and later has no `open64` and kin. Its loader binds such a name to the plain one,
/// but only if nothing defines it, and this library does.
pub(crate) fn real_definition(name: Name<'_>) -> Option<(Object, Definition)> {
    definition(name).or_else(|| {
        let text = Some(name.to_bytes()).filter(|_| !chain::is_glibc())?;
        let at = text.windows(2).position(|pair| pair == b"64")?;
        let mut plain = [0; 32];
        let letters = text.iter().take(at).chain(text.iter().skip(at + 2));
        plain.iter_mut().zip(letters).for_each(|(to, from)| *to = *from);
        definition(Name::new(CStr::from_bytes_until_nul(&plain).ok()?))
    })
}

/// Whether a library between this one and libc defines one of `functions` and imports `name`.
pub fn is_relayed(functions: &[&CStr], name: &CStr) -> bool {
    let defines = |object: Object| functions.iter().any(|it| object.defines(Name::new(it)));
    chain::after_us().any(|object| object.imports(Name::new(name)) && defines(object))
}

/// A function of a library that may come and go. It is looked up at its first use, and again once
/// any library has been unloaded.
pub struct Real {
    name: &'static CStr,
    /// Relaxed: the address is all that is published, and every look-up gives the same one.
    address: AtomicPtr<c_void>,
    misses: AtomicU32,
    is_listed: AtomicBool,
    /// The next in the list that starts at [`IN_USE`].
    next: AtomicPtr<Real>,
}

/// Each [`Real`] that has been looked up.
static IN_USE: AtomicPtr<Real> = AtomicPtr::new(ptr::null_mut());

impl Real {
    /// The function with this name.
    pub const fn new(name: &'static CStr) -> Real {
        Real {
            name,
            address: AtomicPtr::new(ptr::null_mut()),
            misses: AtomicU32::new(0),
            is_listed: AtomicBool::new(false),
            next: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Its address, if any loaded object defines it.
    #[inline(always)]
    pub fn get(&'static self) -> Option<NonNull<c_void>> {
        NonNull::new(self.address.load(Relaxed)).or_else(|| self.find())
    }

    /// Its library may be loaded later, but looking for it is slow: ever more rarely, then.
    #[cold]
    #[inline(never)]
    fn find(&'static self) -> Option<NonNull<c_void>> {
        let misses = self.misses.load(Relaxed);
        let is_due = misses & misses.wrapping_sub(1) == 0;
        let found = is_due.then(|| find_real_to_keep(self.name)).flatten();
        if !found.is_some_and(|(_, stays)| stays) && !self.is_listed.swap(true, Relaxed) {
            // Release pairs with the loads in `forget_all`.
            let _ = IN_USE.fetch_update(Release, Relaxed, |first| {
                self.next.store(first, Relaxed);
                Some(ptr::from_ref(self).cast_mut())
            });
        }
        let found = found.map(|(address, _)| address);
        match found {
            Some(address) => self.address.store(address.as_ptr(), Relaxed),
            None => self.misses.store(misses.wrapping_add(1), Relaxed),
        }
        found
    }

    pub(crate) fn forget_all() {
        // SAFETY: the list holds statics alone.
        let at = |link: &AtomicPtr<Real>| unsafe { link.load(Acquire).as_ref() };
        for real in successors(at(&IN_USE), |real| at(&real.next)) {
            real.address.store(ptr::null_mut(), Relaxed);
            real.misses.store(0, Relaxed);
        }
    }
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
