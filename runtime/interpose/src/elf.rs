//! One loaded object's dynamic tables: what it defines, and where it keeps what it imports.
//!
//! Finding a definition calls nothing in libc. A sanitizer looks functions up before its own
//! stand-ins for `strlen` and `memcmp` can run.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{self, NonNull};

use libc::{Elf64_Rela, Elf64_Sym};

use crate::arch::capabilities;

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_INIT: usize = 12;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_INIT_ARRAYSZ: usize = 27;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const DT_VERDEF: usize = 0x6fff_fffc;
const DT_VERNEED: usize = 0x6fff_fffe;

const STB_LOCAL: u8 = 0;
const STB_WEAK: u8 = 2;
const STT_NOTYPE: u8 = 0;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
/// In a version index: not the default version.
const HIDDEN: u16 = 0x8000;
/// The index of an object's oldest version. The lower ones mean that a symbol has none.
const OLDEST: u16 = 2;

/// A symbol's name, with its hash.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    text: &'a [u8],
    hash: u32,
}

impl<'a> Name<'a> {
    /// The name with this text.
    pub const fn new(text: &'a CStr) -> Name<'a> {
        // SAFETY: it is a C string.
        unsafe { Name::at(text.as_ptr()) }
    }

    /// Whether it is of iolens's own interface, and so stands in for nothing.
    pub fn is_of_iolens(self) -> bool {
        self.text.starts_with(b"iolens_")
    }

    /// The name at an address.
    ///
    /// # Safety
    /// It must be a C string that lasts for `'a`.
    pub const unsafe fn at(text: *const c_char) -> Name<'a> {
        let (text, mut len, mut hash) = (text.cast::<u8>(), 0, 5381u32);
        // SAFETY: no byte past the NUL is read.
        unsafe {
            while *text.add(len) != 0 {
                hash = hash.wrapping_mul(33).wrapping_add(*text.add(len) as u32);
                len += 1;
            }
            Name { text: core::slice::from_raw_parts(text, len), hash }
        }
    }

    /// Its text, without the NUL.
    pub const fn to_bytes(self) -> &'a [u8] {
        self.text
    }

    /// Its text, with the NUL.
    pub(crate) const fn to_c_str(self) -> &'a CStr {
        // SAFETY: the text is that of a C string.
        unsafe {
            let bytes = core::slice::from_raw_parts(self.text.as_ptr(), self.text.len() + 1);
            CStr::from_bytes_with_nul_unchecked(bytes)
        }
    }

    /// Its text as a C string.
    pub const fn as_ptr(self) -> *const c_char {
        self.text.as_ptr().cast()
    }

    /// # Safety
    /// `other` must be a C string.
    unsafe fn is_at(self, other: *const c_char) -> bool {
        // SAFETY: the comparison ends at the first NUL of either.
        let byte = |text: *const c_char, at| unsafe { *text.add(at) };
        (0..=self.text.len()).all(|at| byte(self.as_ptr(), at) == byte(other, at))
    }
}

impl PartialEq for Name<'_> {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: a name is a C string.
        self.hash == other.hash && unsafe { self.is_at(other.as_ptr()) }
    }
}

/// Which of a name's versions is meant.
#[derive(Clone, Copy)]
pub enum Version<'a> {
    /// That of a look-up by `dlsym`.
    Default,
    /// That of an import which names none.
    Oldest,
    /// This one, or a definition that has none.
    Named(Name<'a>),
    /// That of a look-up by `dlvsym`: this one, unless the object has no versions at all.
    Exact(Name<'a>),
}

/// Where a name is defined.
#[derive(Clone, Copy)]
pub struct Definition {
    /// The function's or the variable's address.
    pub address: NonNull<c_void>,
    /// Which of the two it is.
    pub is_function: bool,
}

/// A place where the loader puts a symbol's address.
#[derive(Clone, Copy)]
pub struct Slot {
    /// Its own address.
    pub address: usize,
    /// The type of its relocation.
    pub kind: u32,
    /// What is added to the symbol's address.
    pub addend: isize,
    /// The symbol's index.
    pub symbol: usize,
}

/// A loaded object. It must stay loaded for as long as this is used.
#[derive(Clone, Copy)]
pub struct Object {
    /// What is added to its addresses.
    pub base: usize,
    /// The address of its dynamic section.
    pub dynamic: usize,
    symbols: *const Elf64_Sym,
    strings: *const c_char,
    gnu_hash: *const u32,
    versions: *const u16,
}

impl Object {
    /// The object with this base and dynamic section.
    ///
    /// # Safety
    /// They must be a loaded object's, which stays loaded while the result is used.
    pub unsafe fn new(base: usize, dynamic: usize) -> Object {
        let (symbols, strings, gnu_hash, versions) = Default::default();
        let mut object = Object { base, dynamic, symbols, strings, gnu_hash, versions };
        for [tag, value] in object.entries() {
            match tag {
                DT_SYMTAB => object.symbols = object.pointer(value),
                DT_STRTAB => object.strings = object.pointer(value),
                DT_GNU_HASH => object.gnu_hash = object.pointer(value),
                DT_VERSYM => object.versions = object.pointer(value),
                _ => {}
            }
        }
        object
    }

    fn entries(&self) -> impl Iterator<Item = [usize; 2]> + use<> {
        let first: *const [usize; 2] = ptr::with_exposed_provenance(self.dynamic);
        // SAFETY: the section is a run of pairs that ends with a tag of zero.
        (0..).map(move |index| unsafe { *first.add(index) }).take_while(|&[tag, _]| tag != 0)
    }

    fn entry(&self, wanted: usize) -> Option<usize> {
        self.entries().find(|&[tag, _]| tag == wanted).map(|[_, value]| value)
    }

    /// The table that an entry leads to. glibc has relocated the entries, unless they are read-only;
    /// musl has not. The base does not tell which, since an object may lie below the address that it
    /// was linked for, as old kernels' vDSO does.
    fn pointer<T>(&self, at: usize) -> *const T {
        let moved = self.base.wrapping_add(at);
        let is_relocated = if self.base < self.dynamic.wrapping_sub(self.base).min(1 << 32) {
            // A large program under Valgrind is moved by less than its size, so that both addresses
            // lie in it. Its symbols come early, and so are above its base only if relocated.
            self.entry(DT_SYMTAB) >= Some(self.base)
        } else {
            at.abs_diff(self.dynamic) < moved.abs_diff(self.dynamic)
        };
        ptr::with_exposed_provenance(if is_relocated { at } else { moved })
    }

    /// The same for the tables of versions, whose entries no loader relocates.
    fn unrelocated<T>(&self, tag: usize) -> Option<*const T> {
        Some(ptr::with_exposed_provenance(self.base.wrapping_add(self.entry(tag)?)))
    }

    fn string(&self, at: u32) -> *const c_char {
        self.strings.wrapping_add(at as usize)
    }

    fn symbol(&self, index: usize) -> &Elf64_Sym {
        // SAFETY: every index comes from tables that the loader has used.
        unsafe { &*self.symbols.add(index) }
    }

    /// Whether that is the name by which it is linked.
    pub fn is_named(&self, name: Name<'_>) -> bool {
        // SAFETY: the entry is an offset into the string table.
        self.entry(DT_SONAME).is_some_and(|at| unsafe { name.is_at(self.string(at as u32)) })
    }

    /// Whether it was linked against `library`.
    pub fn needs(&self, library: &Object) -> bool {
        let mut needed = self.entries().filter(|&[tag, _]| tag == DT_NEEDED);
        // SAFETY: the entry is an offset into the string table.
        needed.any(|[_, at]| library.is_named(unsafe { Name::at(self.string(at as u32)) }))
    }

    /// Whether it has constructors, besides the one that the compiler gives to every library.
    pub fn has_constructors(&self) -> bool {
        let given = usize::from(self.imports(const { Name::new(c"__cxa_finalize") }));
        self.entry(DT_INIT_ARRAYSZ).is_some_and(|size| size / size_of::<usize>() > given)
    }

    /// The address of its `_init`, or of another function in its place.
    pub fn init(&self) -> Option<usize> {
        Some(self.base.wrapping_add(self.entry(DT_INIT)?))
    }

    /// Whether it defines `name`, in any version.
    pub fn defines(&self, name: Name<'_>) -> bool {
        let mut found = false;
        self.each_named(name, &mut |_| found = true);
        found
    }

    /// Where it defines `name`.
    pub fn find(&self, name: Name<'_>, wanted: Version<'_>) -> Option<Definition> {
        let (mut exact, mut default) = (None, None);
        self.each_named(name, &mut |index| {
            let version = self.version_index(index);
            let (number, is_default) = (version & !HIDDEN, version & HIDDEN == 0);
            let is_exact = match wanted {
                Version::Default => is_default,
                Version::Oldest => number <= OLDEST,
                Version::Named(_) if number < OLDEST => is_default,
                Version::Exact(_) if number < OLDEST => self.versions.is_null(),
                Version::Named(wanted) | Version::Exact(wanted) => {
                    self.defined_version(number) == Some(wanted)
                }
            };
            exact = exact.or(is_exact.then_some(index));
            default = default.or(is_default.then_some(index));
        });
        let symbol = self.symbol(exact.or(default.filter(|_| matches!(wanted, Version::Oldest)))?);
        let at = ptr::with_exposed_provenance_mut(self.base.wrapping_add(symbol.st_value as usize));
        let (mut address, kind) = (NonNull::new(at)?, symbol.st_info & 0xf);
        if kind == STT_GNU_IFUNC {
            type Resolver = extern "C" fn(u64) -> Option<NonNull<c_void>>;
            // SAFETY: such a symbol is a function that chooses the real one.
            let resolve = unsafe { core::mem::transmute::<NonNull<c_void>, Resolver>(address) };
            address = resolve(capabilities())?;
        }
        // Functions that were written in assembly often have no type.
        Some(Definition {
            address,
            is_function: matches!(kind, STT_NOTYPE | STT_FUNC | STT_GNU_IFUNC),
        })
    }

    /// Whether it has a function of this name at this address, in any version.
    pub fn has_function(&self, name: Name<'_>, address: NonNull<c_void>) -> bool {
        let is_there = |version| {
            self.find(name, version).is_some_and(|it| it.is_function && it.address == address)
        };
        let mut found = false;
        self.each_named(name, &mut |index| {
            let version = self.defined_version(self.version_index(index) & !HIDDEN);
            found |= is_there(version.map_or(Version::Default, Version::Named));
        });
        found
    }

    fn version_index(&self, symbol: usize) -> u16 {
        // SAFETY: the table has an entry for each symbol.
        if self.versions.is_null() { 0 } else { unsafe { *self.versions.add(symbol) } }
    }

    /// The records of a list of versions. Each has the offset of the next in its last word.
    fn records<const WORDS: usize>(
        first: *const [u32; WORDS],
    ) -> impl Iterator<Item = (*const [u32; WORDS], [u32; WORDS])> {
        // SAFETY: the loader has walked the same list.
        let read = |at: *const [u32; WORDS]| (at, unsafe { *at });
        core::iter::successors(Some(read(first)), move |&(at, words)| {
            (words[WORDS - 1] != 0).then(|| read(at.wrapping_byte_add(words[WORDS - 1] as usize)))
        })
    }

    /// The name of one of its own versions, from the `Elf64_Verdef`s.
    fn defined_version(&self, number: u16) -> Option<Name<'_>> {
        let mut all = Object::records::<5>(self.unrelocated(DT_VERDEF)?);
        let (at, [.., names, _]) = all.find(|(_, words)| words[1] as u16 == number)?;
        // SAFETY: an `Elf64_Verdaux` starts with an offset into the string table.
        (number >= OLDEST)
            .then(|| unsafe { Name::at(self.string(*at.byte_add(names as usize).cast::<u32>())) })
    }

    /// The name of a version that it imports, from the `Elf64_Verneed`s and their `Elf64_Vernaux`.
    fn needed_version(&self, number: u16) -> Option<Name<'_>> {
        let libraries = Object::records::<4>(self.unrelocated(DT_VERNEED)?);
        let mut all = libraries
            .flat_map(|(at, [.., first, _])| Object::records(at.wrapping_byte_add(first as usize)));
        let (_, [.., name, _]) =
            all.find(|(_, words)| (words[1] >> 16) as u16 & !HIDDEN == number)?;
        // SAFETY: it is an offset into the string table.
        Some(unsafe { Name::at(self.string(name)) })
    }

    /// The text of the name that a slot is for.
    pub fn text_of(&self, slot: Slot) -> *const c_char {
        self.string(self.symbol(slot.symbol).st_name)
    }

    /// The name that a slot is for.
    pub fn name_of(&self, slot: Slot) -> Name<'_> {
        // SAFETY: it lies in the string table.
        unsafe { Name::at(self.text_of(slot)) }
    }

    /// The version that a slot asks for.
    pub fn version_of(&self, slot: Slot) -> Version<'_> {
        let number = self.version_index(slot.symbol) & !HIDDEN;
        let named = self.needed_version(number).or_else(|| self.defined_version(number));
        named.map_or(Version::Oldest, Version::Named)
    }

    /// Whether a slot stays null if nothing defines its name.
    pub fn is_weak(&self, slot: Slot) -> bool {
        self.symbol(slot.symbol).st_info >> 4 == STB_WEAK
    }

    /// Whether a slot is known to be for a function.
    pub fn is_for_function(&self, slot: Slot) -> bool {
        self.symbol(slot.symbol).st_info & 0xf == STT_FUNC
    }

    /// The size of a slot's variable.
    pub fn size_of(&self, slot: Slot) -> usize {
        self.symbol(slot.symbol).st_size as usize
    }

    /// The number of symbols from the first that covers all which it does not define.
    pub fn imported_symbols(&self) -> usize {
        // SAFETY: the second word of either hash table is such a number.
        self.hash_table().map_or(0, |table| unsafe { *table.add(1) } as usize)
    }

    /// The text of each name in its hash table, which has all that it defines.
    pub fn defined_names(&self) -> impl Iterator<Item = *const c_char> {
        self.defined_symbols().map(|symbol| self.string(symbol.st_name))
    }

    /// The names that it defines at `address`.
    pub fn names_at(&self, address: NonNull<c_void>) -> impl Iterator<Item = Name<'_>> {
        let offset = address.addr().get().wrapping_sub(self.base) as u64;
        let there = self.defined_symbols().filter(move |symbol| symbol.st_value == offset);
        // SAFETY: a symbol's name is a C string in the object's table.
        there.map(|symbol| unsafe { Name::at(self.string(symbol.st_name)) })
    }

    fn defined_symbols(&self) -> impl Iterator<Item = &Elf64_Sym> {
        let first = if self.gnu_hash.is_null() { 1 } else { self.imported_symbols() };
        // SAFETY: the GNU table's last chain ends at the last symbol, whose link is odd.
        let end = unsafe { self.gnu_hash.cast::<[u32; 4]>().as_ref() }.map_or(
            self.imported_symbols(),
            |&[count, _, filter_words, _]| unsafe {
                let buckets = core::slice::from_raw_parts(
                    self.gnu_hash.add(4 + 2 * filter_words as usize),
                    count as usize,
                );
                let (links, last) =
                    (buckets.as_ptr_range().end, buckets.iter().max().map_or(0, |&at| at as usize));
                let ends_chain = |&index: &usize| *links.add(index - first) & 1 != 0;
                if last < first {
                    first
                } else {
                    (last..).find(ends_chain).map_or(first, |index| index + 1)
                }
            },
        );
        (first..end).map(|index| self.symbol(index))
    }

    fn hash_table(&self) -> Option<*const u32> {
        let old = || Some(self.pointer(self.entry(DT_HASH)?));
        Some(self.gnu_hash).filter(|table| !table.is_null()).or_else(old)
    }

    /// Whether it takes `name` from another object.
    pub fn imports(&self, name: Name<'_>) -> bool {
        (1..self.imported_symbols()).map(|index| self.symbol(index)).any(|symbol| {
            // SAFETY: a symbol's name lies in the string table.
            symbol.st_shndx == 0 && unsafe { name.is_at(self.string(symbol.st_name)) }
        })
    }

    /// Its two tables of relocations, less those at the start which name no symbol.
    fn relocations(&self) -> [&[Elf64_Rela]; 2] {
        let table = |start, size| {
            let count = self.entry(size)? / size_of::<Elf64_Rela>();
            // SAFETY: the loader has used the same table.
            Some(unsafe { core::slice::from_raw_parts(self.pointer(self.entry(start)?), count) })
        };
        let unnamed = self.entry(DT_RELACOUNT).unwrap_or(0);
        let data = table(DT_RELA, DT_RELASZ).and_then(|all| all.get(unnamed..));
        [data, table(DT_JMPREL, DT_PLTRELSZ)].map(Option::unwrap_or_default)
    }

    /// About how many slots it has.
    pub fn slot_count(&self) -> usize {
        self.relocations().iter().map(|table| table.len()).sum()
    }

    /// Its slots.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.all_slots().filter(|slot| slot.symbol != 0)
    }

    /// Those, and the ones for its own indirect functions, which name no symbol.
    pub fn all_slots(&self) -> impl Iterator<Item = Slot> {
        let slot = |relocation: &Elf64_Rela| Slot {
            address: self.base.wrapping_add(relocation.r_offset as usize),
            kind: relocation.r_info as u32,
            addend: relocation.r_addend as isize,
            symbol: (relocation.r_info >> 32) as usize,
        };
        self.relocations().into_iter().flatten().map(slot)
    }

    /// Calls `visit` with the index of each of its definitions of `name`.
    fn each_named(&self, name: Name<'_>, visit: &mut dyn FnMut(usize)) {
        let mut consider = |index| {
            let symbol = self.symbol(index);
            let is_offered = symbol.st_shndx != 0 && symbol.st_info >> 4 != STB_LOCAL;
            // SAFETY: a symbol's name lies in the string table.
            if is_offered && unsafe { name.is_at(self.string(symbol.st_name)) } {
                visit(index);
            }
        };
        // SAFETY: both kinds of table are walked as the ELF ABI lays them out.
        unsafe {
            let Some(table) = self.hash_table().filter(|&table| *table != 0) else { return };
            if self.gnu_hash.is_null() {
                let hash = name.text.iter().fold(0u32, |hash, &byte| {
                    let hash = (hash << 4).wrapping_add(byte.into());
                    (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
                });
                let mut index = *table.add(2 + (hash % *table) as usize) as usize;
                while index != 0 {
                    consider(index);
                    index = *table.add(2 + *table as usize + index) as usize;
                }
                return;
            }
            let ([count, first, filter_words, shift], hash) =
                (*table.cast::<[u32; 4]>(), name.hash);
            let word = *table.add(4).cast::<u64>().add(((hash / 64) & (filter_words - 1)) as usize);
            if word >> (hash % 64) & word >> (hash.wrapping_shr(shift) % 64) & 1 == 0 {
                return;
            }
            let buckets = table.add(4 + 2 * filter_words as usize);
            let start = *buckets.add((hash % count) as usize);
            for index in (start..).take_while(|_| start >= first && start != 0) {
                let link = *buckets.add((count + index - first) as usize);
                if link | 1 == hash | 1 {
                    consider(index as usize);
                }
                if link & 1 != 0 {
                    break;
                }
            }
        }
    }
}
