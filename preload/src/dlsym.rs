//! `dlsym`, by which programs find CUDA and OpenCL more often than by linking, and probe for them.
//!
//! Its answer depends on who calls it. So every name that does not start like one of ours jumps
//! straight to the real function, which then sees the true caller. For the others, a function that
//! has a route comes back wrapped, and a name that only this library defines is not found.

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Route, find_after, find_first, find_next, hook, is_after_us, is_ours, path_at};
use libc::{RTLD_DEFAULT, RTLD_LAZY, RTLD_NEXT, RTLD_NOLOAD};
use logfile::Layer;
use recorder::process;

type Address = Option<NonNull<c_void>>;

/// The functions that have routes, by layer.
const TABLES: &[(Layer, &[&Route])] = &[
    (Layer::CUDA, cuda_shim::DRIVER),
    (Layer::CUDA_RUNTIME, cuda_shim::RUNTIME),
    (Layer::CUFILE, cuda_shim::CUFILE),
    (Layer::CUFILE, cuda_shim::CUFILE_TRANSFERS),
    (Layer::OPENCL, crate::opencl::COMMANDS),
    (Layer::OPENCL, crate::opencl::MAKERS),
    (Layer::HDF5, crate::hdf5::ROUTES),
    (Layer::USRBIO, crate::usrbio::ROUTES),
    (Layer::USRBIO, crate::usrbio::REGISTRATION),
];

/// How the names start that this library exports and libc does not define.
const PREFIXES: [&[u8]; 8] = [b"cu", b"cl", b"H5", b"hf3fs_", b"MPI_", b"PMPI_", b"io_", b"__io_"];

/// Relaxed: the address is all that is published, and any that is stored there will do.
static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

// musl has no `dlvsym`. Before glibc 2.34 both are in libdl, which a program need not have.
interpose::weak! {
    fn dlvsym = dlvsym: unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> Address;
    fn dlerror = dlerror: unsafe extern "C" fn() -> *mut c_char;
}

/// The real `dlsym`. Sanitizers call `dlsym` before any constructor, when their own stand-ins for
/// libc's functions cannot run yet, so under glibc this calls none of those.
extern "C" fn real_dlsym() -> *mut c_void {
    /// For a program without libdl that refers weakly to `dlsym`, and so has found this library's.
    extern "C" fn find_nothing(_: *mut c_void, _: *const c_char) -> Address {
        None
    }
    if REAL.load(Relaxed).is_null() {
        // SAFETY: both are C strings.
        let versioned = dlvsym().and_then(|find| unsafe {
            find(RTLD_NEXT, c"dlsym".as_ptr(), crate::arch::FIRST_GLIBC.as_ptr())
        });
        let Some(real) = versioned.or_else(|| find_next(c"dlsym")) else {
            return find_nothing as *mut c_void;
        };
        REAL.store(real.as_ptr(), Relaxed);
    }
    REAL.load(Relaxed)
}

/// From now on the next `dlsym` is the real one, even if it is another preloaded library's.
pub fn start() {
    interpose::set_directory(route_of);
    if let Some(next) = find_next(c"dlsym") {
        REAL.store(next.as_ptr(), Relaxed);
    }
}

/// Asks the real `dlsym`, as this library.
///
/// # Safety
/// The handle must be one that `dlsym` takes.
unsafe fn ask(handle: *mut c_void, name: &CStr) -> Address {
    // SAFETY: it is `dlsym`, and the handle is the caller's or a special one.
    let found = unsafe {
        core::mem::transmute::<
            *mut c_void,
            unsafe extern "C" fn(*mut c_void, *const c_char) -> Address,
        >(real_dlsym())(handle, name.as_ptr())
    };
    // As a tail call, it would see this function's caller, which may be the job.
    core::hint::black_box(found)
}

/// The function that is to answer a look-up of `name`.
///
/// # Safety
/// As for `dlsym`, and so for the functions that it returns.
unsafe extern "C" fn choose(
    handle: *mut c_void,
    name: *const c_char,
    caller: usize,
) -> *mut c_void {
    let starts_with = |prefix: &&[u8]| {
        // SAFETY: `dlsym` takes a C string. No prefix has a NUL, so no byte past its end is read.
        (0..).zip(*prefix).all(|(at, &byte)| unsafe { *name.cast::<u8>().add(at) } == byte)
    };
    // libc has `close` and `cuserid`, which a sanitizer looks up before `strlen` may be called.
    if !PREFIXES.iter().any(starts_with) || [&b"clo"[..], b"cle", b"cus"].iter().any(starts_with) {
        return real_dlsym();
    }
    // SAFETY: as above.
    let name = unsafe { CStr::from_ptr(name) };
    // MPI's and libaio's hooks find the real functions by themselves, wherever those are.
    let is_only_ours =
        || !matches!(name.to_bytes(), [b'c' | b'H' | b'h', ..]) && is_only_ours(handle, name);
    if route_of(name).is_some() {
        if needs_answer(handle, name, caller) { answer as *mut c_void } else { real_dlsym() }
    } else if is_only_ours() {
        not_found as *mut c_void
    } else {
        real_dlsym()
    }
}

/// Whether [`answer`] can tell what the real `dlsym` would find, and has anything to change in that.
fn needs_answer(handle: *mut c_void, name: &CStr, caller: usize) -> bool {
    if handle != RTLD_DEFAULT && handle != RTLD_NEXT {
        return true;
    }
    // SAFETY: the handle is a special one.
    let ask = |handle| unsafe { ask(handle, name) };
    if handle == RTLD_NEXT && is_after_us(caller) {
        // Our exports are not in its way. Unless the first global definition is the next after it,
        // it stands in for the function, or is a plugin, whose order only the loader knows.
        return ask(RTLD_NEXT).is_some_and(|first| Some(first) == find_after(name, caller));
    }
    // What nothing defines, the real one fails to find in its own words.
    ask(RTLD_DEFAULT).is_some() || find_first(name).is_some()
}

fn is_only_ours(handle: *mut c_void, name: &CStr) -> bool {
    // SAFETY: the handle is the caller's, or a special one.
    let first = unsafe { ask(if handle == RTLD_NEXT { RTLD_DEFAULT } else { handle }, name) };
    first.is_some_and(|first| is_ours(first.addr().get())) && find_next(name).is_none()
}

/// Fails, and leaves `dlerror` something to say.
unsafe extern "C" fn not_found(_: *mut c_void, name: *const c_char) -> Address {
    // SAFETY: `dlsym` takes a C string, and libc is never unloaded. Whatever this finds is not the
    // caller's to have.
    unsafe {
        let name = CStr::from_ptr(name);
        ask(RTLD_NEXT, name);
        // Older glibc gives a reason only for a look-up in a library, and the caller may take the
        // lack of one for success. Asking for the reason clears it.
        let is_explained = dlerror().is_none_or(|take| !take().is_null());
        let libc =
            || interpose::dlopen().map(|open| open(c"libc.so.6".as_ptr(), RTLD_LAZY | RTLD_NOLOAD));
        ask(if is_explained { RTLD_NEXT } else { libc()? }, name);
    }
    None
}

fn layer_and_route(name: &CStr) -> Option<(Layer, &'static Route)> {
    TABLES.iter().find_map(|&(layer, routes)| {
        routes.iter().find(|route| route.name == name).map(|&route| (layer, route))
    })
}

fn route_of(name: &CStr) -> Option<&'static Route> {
    layer_and_route(name).map(|(_, route)| route)
}

/// `address`, which stands for the function `name`, by way of its route if it has one.
fn wrapped(name: &CStr, address: NonNull<c_void>) -> NonNull<c_void> {
    match layer_and_route(name) {
        Some((layer, route)) if process::is_recording() && !process::skips(layer) => {
            route.wrap(address)
        }
        _ => address,
    }
}

/// Looks up a function that has a route, as if this library did not export it.
unsafe extern "C" fn answer(handle: *mut c_void, text: *const c_char, caller: usize) -> Address {
    // SAFETY: `dlsym` takes a C string and a valid handle.
    unsafe {
        let name = CStr::from_ptr(text);
        let real = if handle == RTLD_NEXT {
            // Of the definitions after this library, only the loader knows which are global.
            find_after(name, caller)
                .filter(|&next| !is_after_us(next.addr().get()))
                .or_else(|| ask(RTLD_NEXT, name))
        } else {
            match ask(handle, name) {
                Some(theirs) if !is_ours(theirs.addr().get()) => Some(theirs),
                None if handle != RTLD_DEFAULT => return None,
                _ => ask(RTLD_NEXT, name)
                    .or_else(|| (handle == RTLD_DEFAULT).then(|| among_own(name, caller))?),
            }
        };
        let Some(real) = real else { return not_found(handle, text) };
        // A look-up that failed on the way must not leave its error behind.
        dlerror().map(|take| take());
        Some(wrapped(name, real))
    }
}

/// A look-up in the calling library and what it depends on, which may all be local.
///
/// # Safety
/// `caller` must be an address in code that is running.
unsafe fn among_own(name: &CStr, caller: usize) -> Address {
    // Only glibc looks there.
    dlvsym()?;
    // SAFETY: the path is the loader's own, and the handle is closed after its one use.
    unsafe {
        let library =
            NonNull::new(interpose::dlopen()?(path_at(caller)?.as_ptr(), RTLD_LAZY | RTLD_NOLOAD))?;
        let found = ask(library.as_ptr(), name);
        libc::dlclose(library.as_ptr());
        found.filter(|found| !is_ours(found.addr().get()))
    }
}

hook! {
    fn dlclose(library: *mut c_void) -> c_int {
        let result = real(library);
        interpose::Callers::forget_unloaded();
        result
    }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> Address {
    naked_asm!(interpose::asm_detour!(), sym choose)
}
