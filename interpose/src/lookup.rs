//! Looking a name up across the loaded objects, in the loader's order.

use core::ffi::{CStr, c_int, c_void};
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

/// Calls `visit` with each loaded object, or each after this one, until it returns true.
fn each_object(after_this: bool, mut visit: impl FnMut(Object, &dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer that it was given below.
        unsafe { (*visit.cast::<Visit<'_>>())(&*info).into() }
    }
    let mut skipping = after_this;
    let mut visit: Visit<'_> = &mut |info| {
        // SAFETY: the loader gives the object's program headers and their number.
        let headers =
            unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let base = info.dlpi_addr as usize;
        if skipping {
            let here = (&raw const LISTED).addr().wrapping_sub(base) as u64;
            skipping = !headers
                .iter()
                .any(|h| h.p_type == libc::PT_LOAD && here.wrapping_sub(h.p_vaddr) < h.p_memsz);
            return false;
        }
        let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC);
        dynamic.is_some_and(|header| {
            visit(Object { base, dynamic: base + header.p_vaddr as usize }, info)
        })
    };
    // SAFETY: `step` takes `visit` for what it is, and only during this call.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

fn listed() -> impl Iterator<Item = Object> {
    // Threads that race here store the same list. Acquire pairs with the release below.
    if LISTED.load(Acquire) == 0 {
        let mut count = 0;
        each_object(true, |object, _| {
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
    listed().find_map(|object| unsafe { object.find(name) }).or_else(|| search(name, true))
}

/// The first definition of `name`. For data that is the one in use: a program may hold its own copy
/// of a library's variable.
pub fn find_first(name: &CStr) -> Option<NonNull<c_void>> {
    search(name, false)
}

/// Searches the loaded objects, and keeps the one that has the name from being unloaded.
fn search(name: &CStr, after_this: bool) -> Option<NonNull<c_void>> {
    let mut found = None;
    each_object(after_this, |object, info| {
        // SAFETY: the object is loaded while it is visited.
        found = unsafe { object.find(name) }.map(|address| (address, info.dlpi_name));
        found.is_some()
    });
    let (address, path) = found?;
    // SAFETY: the path is the loader's own, of an object that the caller is about to use.
    unsafe {
        let errno = *libc::__errno_location();
        if !path.is_null() && *path != 0 {
            libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        }
        *libc::__errno_location() = errno;
    }
    Some(address)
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
