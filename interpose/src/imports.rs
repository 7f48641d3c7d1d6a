//! Standing in for a function in one library's calls alone. Nobody else's calls pay for it.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Release;

use libc::{Elf64_Sym, PROT_READ, PROT_WRITE};

use crate::arch::IMPORTS;
use crate::elf::{DT_STRTAB, DT_SYMTAB, Object};
use crate::lookup::{Loaded, object_at};

/// The tags of the address and the size of each table of relocations: `DT_JMPREL` and `DT_RELA`.
const TABLES: [(usize, usize); 2] = [(23, 2), (7, 8)];

/// The name of each function or variable that an object imports, and the slot that has its address.
///
/// # Safety
/// The object must stay loaded.
pub(crate) unsafe fn slots<'a>(
    object: Object,
) -> impl Iterator<Item = (&'a CStr, &'a AtomicPtr<c_void>)> {
    // SAFETY: the loader has used these same tables, and has written to each slot that they name.
    unsafe {
        let tables = object.table::<Elf64_Sym>(DT_SYMTAB).zip(object.table::<c_char>(DT_STRTAB));
        let relocations = TABLES.into_iter().filter_map(move |(start, size)| {
            let count = object.entries(size).next()? / size_of::<[usize; 3]>();
            Some(core::slice::from_raw_parts(object.table::<[usize; 3]>(start)?, count))
        });
        relocations.flatten().filter_map(move |&[offset, info, _]| {
            let (symbols, strings) = tables.filter(|_| IMPORTS.contains(&(info as u32)))?;
            let name = CStr::from_ptr(strings.add((*symbols.add(info >> 32)).st_name as usize));
            Some((
                name,
                AtomicPtr::from_ptr(ptr::with_exposed_provenance_mut(object.base + offset)),
            ))
        })
    }
}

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
    for (name, slot) in unsafe { slots(object) } {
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
