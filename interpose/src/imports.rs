//! Standing in for a function in one library's calls alone. Nobody else's calls pay for it.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Release;

use libc::{Elf64_Sym, PROT_READ, PROT_WRITE};

use crate::arch::IMPORTS;
use crate::elf::{DT_STRTAB, DT_SYMTAB};
use crate::lookup::{Loaded, object_at};

/// The tags of the address and the size of each table of relocations: `DT_JMPREL` and `DT_RELA`.
const TABLES: [(usize, usize); 2] = [(23, 2), (7, 8)];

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
    // SAFETY: the loader has used these same tables, and has written to each slot that they name.
    unsafe {
        let (symbols, strings) =
            (object.table::<Elf64_Sym>(DT_SYMTAB)?, object.table::<c_char>(DT_STRTAB)?);
        let relocations = TABLES.into_iter().filter_map(|(start, size)| {
            let count = object.entries(size).next()? / size_of::<[usize; 3]>();
            Some(core::slice::from_raw_parts(object.table::<[usize; 3]>(start)?, count))
        });
        for &[offset, info, _] in relocations.flatten() {
            let name = || CStr::from_ptr(strings.add((*symbols.add(info >> 32)).st_name as usize));
            let Some(function) = IMPORTS.contains(&(info as u32)).then(name).and_then(&stand_in)
            else {
                continue;
            };
            let slot = object.base + offset;
            let page = ptr::with_exposed_provenance_mut(slot & !(page_size - 1));
            let protect =
                |how| !sealed.contains(&slot) || libc::mprotect(page, page_size, how) == 0;
            if protect(PROT_READ | PROT_WRITE) {
                // Release: whoever calls the stand-in sees what was prepared for it.
                AtomicPtr::from_ptr(ptr::with_exposed_provenance_mut(slot))
                    .store(function.as_ptr(), Release);
                protect(PROT_READ);
            }
        }
    }
    Some(())
}
