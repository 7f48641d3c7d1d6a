//! Seeing cuFile fall back to POSIX.
//!
//! It does so on the job's threads and its own, on the job's descriptors and its own, while the job
//! may be reading the same file. What sets its calls apart is only that libcufile makes them. So
//! its imports, and nobody else's, are bound to the functions here, which pass each call on.

use core::ffi::{CStr, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use aio::cufile::Handle;
use interpose::{Intercepted, Loaded, Name};
use logfile::Counter;
use sys::peek::peek;
use sys::registry::Registry;

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> isize;

const IMPORTS: [(&CStr, Function); 9] = [
    (c"syscall", syscall),
    (c"pread", transfer::<1>),
    (c"pread64", transfer::<2>),
    (c"preadv", transfer::<3>),
    (c"preadv64", transfer::<4>),
    (c"pwrite", transfer::<5>),
    (c"pwrite64", transfer::<6>),
    (c"pwritev", transfer::<7>),
    (c"pwritev64", transfer::<8>),
];

/// What each of those names was bound to.
static NEXT: [AtomicPtr<c_void>; IMPORTS.len()] =
    [const { AtomicPtr::new(ptr::null_mut()) }; IMPORTS.len()];
/// The files of cuFile's Linux AIO requests in flight, by the address of their control block.
static IN_FLIGHT: Registry<Handle> = Registry::new();

/// Starts to watch the libcufile that a call goes to.
pub fn watch(call: &Intercepted<'_>) {
    let learn = |library: Loaded| {
        let name =
            library.path().and_then(|path| path.to_bytes().rsplit(|&byte| byte == b'/').next());
        // Where cuFile is linked into something larger, not all of that object's calls are
        // cuFile's.
        if name.is_some_and(|name| name.starts_with(b"libcufile")) {
            // SAFETY: the stand-ins pass their calls on.
            unsafe { interpose::stand_in_within(&library, stand_in) };
        }
        Some(())
    };
    // SAFETY: this is all that the route's handler asks for.
    unsafe { call.library(learn) };
}

fn stand_in(name: Name<'_>, present: NonNull<c_void>) -> Option<NonNull<c_void>> {
    let index = IMPORTS.iter().position(|&(import, _)| Name::new(import) == name)?;
    let stand_in = NonNull::new(IMPORTS[index].1 as *mut c_void).filter(|&it| it != present)?;
    NEXT[index].store(present.as_ptr(), Relaxed);
    Some(stand_in)
}

unsafe fn pass_on(index: usize, [a, b, c, d, e, f, g]: [usize; 7]) -> isize {
    // SAFETY: it is set before its stand-in is bound, and ignores the arguments beyond its own.
    unsafe {
        core::mem::transmute::<*mut c_void, Function>(NEXT[index].load(Relaxed))(
            a, b, c, d, e, f, g,
        )
    }
}

fn count(handle: Option<Handle>, bytes: i64) {
    if let Some(handle) = handle.filter(|_| bytes > 0) {
        handle.file.add(&[(Counter::FallbackBytes, bytes as u64)]);
    }
}

unsafe extern "C" fn transfer<const INDEX: usize>(
    fd: usize,
    buffer: usize,
    len: usize,
    offset: usize,
    _: usize,
    _: usize,
    _: usize,
) -> isize {
    // SAFETY: these are cuFile's arguments.
    let result = unsafe { pass_on(INDEX, [fd, buffer, len, offset, 0, 0, 0]) };
    count(Handle::beneath(fd as c_int), result as i64);
    result
}

/// cuFile reaches Linux AIO through `syscall`.
unsafe extern "C" fn syscall(
    number: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> isize {
    let block = |index: usize| peek::<u64>(c.wrapping_add(index * 8));
    if number as i64 == libc::SYS_io_submit {
        for block in (0..b).map_while(block) {
            // A refused request has left its note.
            IN_FLIGHT.remove(block);
            // The descriptor is the upper half of an `iocb`'s third word.
            let fd = peek::<[u64; 3]>(block as usize).map(|[_, _, word]| (word >> 32) as c_int);
            fd.and_then(Handle::beneath).map(|handle| IN_FLIGHT.insert(block, handle));
        }
    }
    // SAFETY: these are cuFile's arguments.
    let result = unsafe { pass_on(0, [number, a, b, c, d, e, f]) };
    if number as i64 == libc::SYS_io_getevents {
        for index in 0..result.max(0) as usize {
            // SAFETY: the kernel has stored as many `io_event`s.
            let [_, block, bytes, _] =
                unsafe { ptr::with_exposed_provenance::<[u64; 4]>(d).add(index).read_unaligned() };
            count(IN_FLIGHT.remove(block), bytes as i64);
        }
    }
    result
}
