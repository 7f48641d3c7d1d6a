//! The code of the libraries that the host asks to know by a return address. It is noted as they
//! are scanned, so telling it takes no lock, and reads nothing of the loader's.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::loaded::Loaded;

/// A segment. The start is stored first, and claims the entry; the end completes it.
struct Code {
    start: AtomicUsize,
    end: AtomicUsize,
}

// SAFETY: it consists of atomics.
static MARKED: [Code; 1024] = unsafe { core::mem::zeroed() };
/// The number of entries from the first that covers all in use.
static USED: AtomicUsize = AtomicUsize::new(0);

fn in_use() -> impl Iterator<Item = &'static Code> {
    MARKED.iter().take(USED.load(Relaxed))
}

/// Whether `address` is in the code of such a library.
pub fn is_marked(address: usize) -> bool {
    in_use().any(|code| address < code.end.load(Acquire) && code.start.load(Relaxed) <= address)
}

/// Notes a library's code, and tells whether there was room for that.
pub(crate) fn mark(library: &Loaded) -> bool {
    let mut segments = library.segments(libc::PT_LOAD).filter(|(_, flags)| flags & libc::PF_X != 0);
    segments.all(|(range, _)| {
        let claim = |it: &Code| it.start.compare_exchange(0, range.start, Relaxed, Relaxed).is_ok();
        let complete = |number: usize| {
            MARKED[number].end.store(range.end, Release);
            USED.fetch_max(number + 1, Relaxed);
        };
        is_marked(range.start) || MARKED.iter().position(claim).map(complete).is_some()
    })
}

/// Forgets the code whose address `is_gone`.
pub(crate) fn free_where(is_gone: impl Fn(usize) -> bool) {
    for code in in_use().filter(|it| it.end.load(Relaxed) != 0 && is_gone(it.start.load(Relaxed))) {
        code.end.store(0, Relaxed);
        code.start.store(0, Release);
    }
}
