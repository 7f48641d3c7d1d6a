//! Standing in for a function in one library's calls alone. Nobody else's calls pay for it.

use core::ffi::{CStr, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Release;

use libc::{PROT_READ, PROT_WRITE};

use crate::lookup::{Loaded, object_at};

/// Makes the library that has `address` call what `stand_in` gives for the name of an import.
///
/// # Safety
/// The library must stay loaded, each stand-in must do what its function does, and no other thread
/// may be rebinding the same library.
pub unsafe fn rebind(
    address: usize,
    stand_in: impl Fn(&CStr) -> Option<NonNull<c_void>>,
) -> Option<()> {
    let Loaded { object, sealed, .. } = object_at(address)?;
    // SAFETY: it only reads the auxiliary vector.
    let page_size = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    // The loader leaves the last, partial page writable.
    let sealed = sealed.start & !(page_size - 1)..sealed.end & !(page_size - 1);
    // SAFETY: the caller's promise.
    for (name, slot) in unsafe { object.slots() } {
        let Some(function) = stand_in(name) else { continue };
        let at = slot.as_ptr().expose_provenance();
        let page = ptr::with_exposed_provenance_mut(at & !(page_size - 1));
        // SAFETY: the page is the library's, and gets back the protection that it had.
        let protect =
            |how| !sealed.contains(&at) || unsafe { libc::mprotect(page, page_size, how) } == 0;
        if protect(PROT_READ | PROT_WRITE) {
            // Release: whoever calls the stand-in sees what was prepared for it.
            slot.store(function.as_ptr(), Release);
            protect(PROT_READ);
        }
    }
    Some(())
}
