//! One loaded object's dynamic tables: what it defines, and what it imports.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;

use libc::Elf64_Sym;

use crate::arch::{IMPORTS, capabilities};

const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_VERDEF: usize = 0x6fff_fffc;
const STT_GNU_IFUNC: u8 = 10;
/// In a version index: not the default version.
const HIDDEN: u16 = 0x8000;

/// The tags of the address and the size of each table of relocations: `DT_JMPREL` and `DT_RELA`.
const RELOCATIONS: [(usize, usize); 2] = [(23, 2), (7, 8)];

/// A loaded object.
#[derive(Clone, Copy, PartialEq)]
pub struct Object {
    /// What is added to its addresses.
    pub base: usize,
    /// The address of its dynamic section.
    pub dynamic: usize,
}

impl Object {
    /// The values of the dynamic section's entries that have this tag.
    unsafe fn entries(self, wanted: usize) -> impl Iterator<Item = usize> {
        let first: *const [usize; 2] = ptr::with_exposed_provenance(self.dynamic);
        // SAFETY: the section is a run of pairs that ends with a tag of zero.
        let all =
            (0..).map(move |index| unsafe { *first.add(index) }).take_while(|&[tag, _]| tag != 0);
        all.filter(move |&[tag, _]| tag == wanted).map(|[_, value]| value)
    }

    /// The address of a table that the dynamic section names.
    unsafe fn table<T>(self, tag: usize) -> Option<*const T> {
        // SAFETY: the object is loaded.
        let at = unsafe { self.entries(tag) }.next()?;
        // glibc has relocated the entries, unless they are read-only; musl has not.
        Some(ptr::with_exposed_provenance(if at < self.base { self.base + at } else { at }))
    }

    unsafe fn names<'a>(self, tag: usize) -> impl Iterator<Item = &'a CStr> {
        // SAFETY: the object is loaded, and these entries are offsets into its string table.
        unsafe {
            self.entries(tag).filter_map(move |at| {
                Some(CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(at)))
            })
        }
    }

    /// Whether this object was linked against `library`.
    ///
    /// # Safety
    /// Both must be loaded.
    pub unsafe fn needs(self, library: Object) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            library.names(DT_SONAME).any(|own| self.names(DT_NEEDED).any(|needed| needed == own))
        }
    }

    /// Whether this object was linked against a file with the last name in `path`.
    ///
    /// # Safety
    /// It must be loaded.
    pub unsafe fn needs_file(self, path: &CStr) -> bool {
        fn last(path: &CStr) -> Option<&[u8]> {
            path.to_bytes().rsplit(|&byte| byte == b'/').next()
        }
        // SAFETY: the caller's promise.
        unsafe { self.names(DT_NEEDED) }.any(|needed| last(needed) == last(path))
    }

    /// Whether it gives its definitions versions.
    ///
    /// # Safety
    /// It must be loaded.
    pub unsafe fn has_versions(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.entries(DT_VERDEF) }.next().is_some()
    }

    /// Where the object defines `name`: in its default version, or else in any.
    ///
    /// # Safety
    /// The object must be loaded.
    pub unsafe fn find(self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the loader has used these same tables, and every index comes from them.
        unsafe {
            let (symbols, strings) =
                (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<c_char>(DT_STRTAB)?);
            let versions = self.table::<u16>(DT_VERSYM);
            let mut best = None;
            self.candidates(name.to_bytes(), &mut |index| {
                let symbol = &*symbols.add(index);
                let is_default =
                    || versions.is_none_or(|versions| *versions.add(index) & HIDDEN == 0);
                if symbol.st_shndx != 0
                    && CStr::from_ptr(strings.add(symbol.st_name as usize)) == name
                    && (best.is_none() || is_default())
                {
                    best = Some(symbol);
                }
            });
            let address: *mut c_void =
                ptr::with_exposed_provenance_mut(self.base + best?.st_value as usize);
            if best?.st_info & 0xf != STT_GNU_IFUNC {
                return NonNull::new(address);
            }
            type Resolver = extern "C" fn(u64) -> Option<NonNull<c_void>>;
            core::mem::transmute::<*mut c_void, Resolver>(address)(capabilities())
        }
    }

    /// Whether the object takes `name` from another.
    ///
    /// # Safety
    /// The object must be loaded.
    pub unsafe fn imports(self, name: &CStr) -> bool {
        // SAFETY: the second word of either hash table is a number of symbols that covers the
        // undefined ones: all symbols, or those before the first that is hashed.
        unsafe {
            let hash = self.table::<u32>(DT_HASH).or_else(|| self.table(DT_GNU_HASH));
            let tables = self.table::<Elf64_Sym>(DT_SYMTAB).zip(self.table::<c_char>(DT_STRTAB));
            hash.zip(tables).is_some_and(|(hash, (symbols, strings))| {
                core::slice::from_raw_parts(symbols, *hash.add(1) as usize).iter().any(|symbol| {
                    symbol.st_shndx == 0
                        && CStr::from_ptr(strings.add(symbol.st_name as usize)) == name
                })
            })
        }
    }

    /// The name of each function or variable that it imports, and the slot that has its address.
    ///
    /// # Safety
    /// It must stay loaded.
    pub unsafe fn slots<'a>(self) -> impl Iterator<Item = (&'a CStr, &'a AtomicPtr<c_void>)> {
        // SAFETY: the loader has used these same tables, and has written to each slot that they name.
        unsafe {
            let tables = self.table::<Elf64_Sym>(DT_SYMTAB).zip(self.table::<c_char>(DT_STRTAB));
            let relocations = RELOCATIONS.into_iter().filter_map(move |(start, size)| {
                let count = self.entries(size).next()? / size_of::<[usize; 3]>();
                Some(core::slice::from_raw_parts(self.table::<[usize; 3]>(start)?, count))
            });
            relocations.flatten().filter_map(move |&[offset, info, _]| {
                let (symbols, strings) = tables.filter(|_| IMPORTS.contains(&(info as u32)))?;
                let name = CStr::from_ptr(strings.add((*symbols.add(info >> 32)).st_name as usize));
                Some((
                    name,
                    AtomicPtr::from_ptr(ptr::with_exposed_provenance_mut(self.base + offset)),
                ))
            })
        }
    }

    /// Calls `visit` with the index of each symbol in the name's hash bucket.
    unsafe fn candidates(self, name: &[u8], visit: &mut dyn FnMut(usize)) {
        // SAFETY: both tables are walked as the ELF ABI lays them out.
        unsafe {
            if let Some(table) = self.table::<u32>(DT_GNU_HASH).filter(|&table| *table != 0) {
                let hash = name
                    .iter()
                    .fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
                let [count, first, filter_words] =
                    (*table.cast::<[u32; 3]>()).map(|word| word as usize);
                let buckets = table.add(4 + 2 * filter_words);
                let start = *buckets.add(hash as usize % count) as usize;
                for index in (start..).take_while(|_| start >= first && start != 0) {
                    let link = *buckets.add(count + index - first);
                    if link | 1 == hash | 1 {
                        visit(index);
                    }
                    if link & 1 != 0 {
                        break;
                    }
                }
            } else if let Some(table) = self.table::<u32>(DT_HASH).filter(|&table| *table != 0) {
                let hash = name.iter().fold(0u32, |hash, &byte| {
                    let hash = (hash << 4).wrapping_add(byte.into());
                    (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
                });
                let mut index = *table.add(2 + (hash % *table) as usize) as usize;
                while index != 0 {
                    visit(index);
                    index = *table.add(2 + *table as usize + index) as usize;
                }
            }
        }
    }
}
