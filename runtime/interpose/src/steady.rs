//! The objects that only `dlclose` unloads.
//!
//! glibc unloads its modules of `iconv` by itself, which passes no hook, so nothing keeps that
//! apart from a thread that reads the list of objects. Once such a module has been seen, readers go
//! by a copy of the list that leaves the modules out.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::chain::LinkMap;
use crate::elf::Name;

/// The link maps. While there are readers, the copy only grows, and entries change only their flag.
static MAPS: [AtomicPtr<LinkMap>; 1 << 14] = [const { AtomicPtr::new(ptr::null_mut()) }; 1 << 14];
/// In an entry: a module comes right before it in the loader's list.
const AFTER_MODULE: usize = 1;
/// The number of entries, which its store releases; zero until there is a copy.
static LEN: AtomicUsize = AtomicUsize::new(0);

/// Whether it is a module of `iconv`, or one of the libraries of tables that lie beside those.
pub fn is_module(map: &LinkMap) -> bool {
    // SAFETY: the loader's names are C strings.
    let path = unsafe { map.path().as_ref().map(|path| CStr::from_ptr(path)) }.unwrap_or_default();
    let folder = path.to_bytes().rsplit(|&byte| byte == b'/').nth(1);
    folder == Some(b"gconv") || map.object().defines(const { Name::new(c"gconv") })
}

/// Whether readers must go by the copy.
pub fn is_kept() -> bool {
    LEN.load(Acquire) != 0
}

/// Makes the copy anew. The caller holds the loader's lock.
pub fn copy<'a>(maps: impl Iterator<Item = &'a LinkMap>) {
    let (mut len, mut flag) = (0, 0);
    for map in maps {
        if len != 0 && is_module(map) {
            flag = AFTER_MODULE;
        } else if let Some(entry) = MAPS.get(len) {
            entry.store(ptr::from_ref(map).cast_mut().map_addr(|at| at | flag), Relaxed);
            (len, flag) = (len + 1, 0);
        }
    }
    LEN.store(len, Release);
}

/// The link maps of the copy, from the program's on. One that the loader no longer lists after the
/// one before it is left out: a `dlclose` at exit, or one that passed no hook, has unloaded it.
///
/// # Safety
/// `dlclose` may unload none of them while they are used.
pub unsafe fn maps() -> impl Iterator<Item = &'static LinkMap> {
    let mut last = None::<&LinkMap>;
    MAPS.iter().take(LEN.load(Acquire)).filter_map(move |entry| {
        let entry = entry.load(Relaxed);
        let map = entry.map_addr(|at| at & !AFTER_MODULE);
        let follows = |last: &LinkMap| last.link().load(Relaxed) == map.addr();
        (entry != map || last.is_none_or(follows)).then_some(())?;
        // SAFETY: the caller's promise.
        last = unsafe { map.as_ref() };
        last
    })
}
