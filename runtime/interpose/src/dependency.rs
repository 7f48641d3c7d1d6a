//! Libraries that an object has taken a function from without being linked against them.
//!
//! When glibc binds such a function, it records that the caller depends on the library. That keeps
//! the library loaded, and orders their destructors. It does the same for whoever finds a function
//! by `dlsym(RTLD_DEFAULT, …)`, and knows that caller by the return address. So where this library
//! has done the binding, it makes such a look-up that returns through the caller's code.

use core::ffi::{c_char, c_int, c_void};
use core::ops::Range;
use core::ptr::{self, NonNull};

use crate::arch::{call_from, way_back};
use crate::chain::{self, LinkMap};
use crate::elf::{Name, Version};
use crate::loaded::Loaded;
use crate::next::find_in_libdl;
use crate::scope::Scope;

/// Whether `definer` plainly outlasts `caller` as it is.
pub fn is_given(caller: &LinkMap, definer: &LinkMap) -> bool {
    ptr::eq(caller, definer)
        || caller.object().needs(&definer.object())
        || chain::lasting().any(|map| ptr::eq(map, definer))
}

/// Has the loader record that `caller` depends on `definer`. If that cannot be had, the definer
/// stays loaded for good. It clears `dlerror`.
///
/// # Safety
/// The loader's lock must be held.
pub unsafe fn record(caller: &LinkMap, definer: &LinkMap) {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    // SAFETY: the caller's promise. It is that function, and the loader's names are C strings.
    unsafe {
        if !is_given(caller, definer)
            && look_up_as(caller, definer).is_none()
            && let Some(open) = find_in_libdl(const { Name::new(c"dlopen") })
        {
            let open = core::mem::transmute::<NonNull<c_void>, Open>(open);
            open(definer.path(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        }
    }
}

/// Looks up any function that `caller` would get from `definer`.
///
/// # Safety
/// As for [`record`].
unsafe fn look_up_as(caller: &LinkMap, definer: &LinkMap) -> Option<()> {
    let dlsym = find_in_libdl(const { Name::new(c"dlsym") })?.as_ptr().expose_provenance();
    let loaded = Loaded::of_map(caller)?;
    let (back, object) = (way_back_in(&loaded)?, definer.object());
    // SAFETY: nothing is unloaded meanwhile, names are C strings, and null is `RTLD_DEFAULT`.
    unsafe {
        let scope = Scope::of(caller)?;
        let name = object.defined_names().find(|&name| {
            let found = scope.find(Name::at(name), Version::Default);
            found.is_some_and(|it| ptr::eq(it.map, definer) && it.definition.is_function)
        })?;
        (call_from(0, name.expose_provenance(), dlsym, back.as_ptr(), back.len()) != 0)
            .then_some(())
    }
}

/// It is in `_init` if there is one, where an unwinder finds no table to be misled by.
fn way_back_in(loaded: &Loaded) -> Option<&[u8]> {
    const CODE: u32 = libc::PF_R | libc::PF_X;
    let search = |range: Range<usize>| {
        let start = ptr::with_exposed_provenance(range.start);
        // SAFETY: it is a readable part of the object.
        way_back(unsafe { core::slice::from_raw_parts(start, range.len()) })
    };
    loaded.segments(libc::PT_LOAD).filter(|(_, flags)| flags & CODE == CODE).find_map(|(all, _)| {
        let init = loaded.object.init().filter(|init| all.contains(init));
        init.and_then(|init| search(init..all.end)).or_else(|| search(all))
    })
}
