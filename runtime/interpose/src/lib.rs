//! Standing in for C functions.
//!
//! The C library's functions are exported, by the [`hook!`] macro. All others have a [`Route`]: the
//! loader binds each caller as it would without this library, and the caller's slots are then
//! redirected to stubs. So the real function is always the one that the caller would have had.
//!
//! Functions are found by reading the loaded objects' symbol tables, not by `dlsym`, which may call
//! `malloc`, waits for other threads' constructors, and frees the string that the job's last
//! `dlerror` returned.

#![no_std]

extern crate alloc;

mod arch;
mod chain;
mod dependency;
mod elf;
mod host;
mod index;
mod lazy;
mod loaded;
mod lookup;
mod marked;
mod next;
mod plan;
mod redirect;
mod route;
mod scan;
mod scope;
mod slots;
mod steady;
mod stub;
mod unloading;

use core::ffi::CStr;
use core::ptr;

pub use chain::{LinkMap, find_in_libc, is_glibc, is_ours, lasting, own_path};
pub use elf::{Name, Object};
pub use host::Host;
pub use index::Index;
pub use loaded::{Loaded, Step, object_at};
pub use lookup::{Answer, Lookup, may_be_ours, original, quick_answer};
pub use marked::is_marked;
pub use next::{Real, find_in_libdl, find_next, find_real_to_keep, is_relayed};
pub use plan::Plan;
pub use redirect::{announced, catch_up, closing, ending, is_behind, opening, redirect_new};
pub use route::{Intercepted, Route, Table, Words};
pub use scan::{Occasion, stand_in_within};
pub use unloading::in_child;

#[doc(hidden)]
pub const fn c_name(name: &'static str) -> &'static CStr {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no NUL") };
    name
}

/// What a hook returns if there is no real function. Without this library, the loader would have
/// stopped the program for calling it.
pub trait Absent {
    /// The type's value for failure.
    const FAILURE: Self;
}

macro_rules! absent {
    ($($type:ty = $failure:expr),*) => {$(
        impl Absent for $type {
            const FAILURE: Self = $failure;
        }
    )*};
}

absent!(() = (), i32 = -1, i64 = -1, isize = -1, u32 = u32::MAX, usize = 0);

impl<T> Absent for *mut T {
    const FAILURE: Self = ptr::null_mut();
}

/// Fails a call that has no real function.
#[cold]
pub fn absent<T: Absent>() -> T {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    T::FAILURE
}

/// Declares Rust functions that call the real C functions of the given names.
///
/// `fn name(…)` calls `name`, and `fn name = other(…)` calls `other`.
#[macro_export]
macro_rules! real {
    ($($visibility:vis fn $name:ident $(= $symbol:ident)? ($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        #[allow(non_snake_case, clippy::too_many_arguments)]
        $visibility unsafe fn $name($($argument: $type),*) $(-> $result)? {
            use ::core::mem::transmute;
            use ::core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
            type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
            // It leads to `find` until the real function is known, so a call tests nothing.
            static TARGET: AtomicPtr<()> = AtomicPtr::new(find as *mut ());

            #[cold]
            unsafe extern "C" fn find($($argument: $type),*) $(-> $result)? {
                const NAMES: &[&str] = &[$(concat!(stringify!($symbol), "\0"),)? concat!(stringify!($name), "\0")];
                let Some((address, stays)) = $crate::find_real_to_keep(const { $crate::c_name(NAMES[0]) }) else {
                    return $crate::absent();
                };
                if stays {
                    // Relaxed: the address is all that is published, and every lookup gives the
                    // same one.
                    TARGET.store(address.as_ptr().cast(), Relaxed);
                }
                // SAFETY: the function of this name has this signature, and the caller passes what
                // it expects.
                unsafe { transmute::<*mut (), Function>(address.as_ptr().cast())($($argument),*) }
            }
            // SAFETY: as in `find`, which has this signature too.
            unsafe { transmute::<*mut (), Function>(TARGET.load(Relaxed))($($argument),*) }
        }
    )*};
}

/// Declares functions that give a C name's address, if the loader found one:
/// `fn f = name: Pointer;`. That is how the library uses what only some libcs have.
#[macro_export]
macro_rules! weak {
    ($($(#[$meta:meta])* $visibility:vis fn $function:ident = $name:ident: $pointer:ty;)*) => {$(
        $(#[$meta])*
        #[unsafe(naked)]
        $visibility extern "C" fn $function() -> Option<$pointer> {
            ::core::arch::naked_asm!($crate::asm_weak!(stringify!($name)))
        }
    )*};
}

/// Exports functions that stand in for the C library's functions of the same names. A function
/// whose versions differ in meaning needs a route instead.
///
/// ```text
/// hook! {
///     fn pread | pread64 (fd: c_int, buf: *mut c_void, len: size_t, offset: off_t) -> ssize_t {
///         count(fd, || real(fd, buf, len, offset))
///     }
/// }
/// ```
///
/// In the body, `real` is the function that this spelling stands in for. The body is unsafe code:
/// it may rely on what the C function's contract asks of its caller, except that the kernel answers
/// a bad pointer with `EFAULT`, so a hook reads through a pointer only where libc would, or once
/// the real call has accepted it.
///
/// A variadic function whose further arguments are integers or pointers is declared with the most
/// that it takes. The Linux ABIs pass those like any others.
#[macro_export]
macro_rules! hook {
    ($(fn $($name:ident)|+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        $crate::hook!(@spellings [$($name)+] {($($parameters)*) [$($result)?] $body});
    )*};
    (@spellings [$($name:ident)+] $rest:tt) => {$(
        $crate::hook!(@one $name $rest);
    )+};
    (@one $name:ident {($($argument:ident: $type:ty),* $(,)?) [$($result:ty)?] $body:block}) => {
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            $crate::real! { fn real = $name($($argument: $type),*) $(-> $result)?; }
            // SAFETY: the caller keeps the C function's contract, as the macro's doc says.
            unsafe { $body }
        }
    };
}

/// Exports names that jump to a function with their registers and stack untouched:
/// `name => target`. That is how a variadic function reaches C, where its arguments can be
/// gathered.
#[macro_export]
macro_rules! jump {
    ($($name:ident => $target:ident,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            unsafe extern "C" {
                fn $target();
            }
            ::core::arch::naked_asm!($crate::asm_jump!(), sym $target)
        }
    )*};
}

/// Exports names whose calls go, with their caller's return address, to the function that `choose`
/// returns: `name => choose`. That is given the first three arguments, which it may
/// change, and the return address.
#[macro_export]
macro_rules! detour {
    ($($name:ident => $choose:path,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            const _: unsafe extern "C" fn(&mut [usize; 3], usize) -> *mut ::core::ffi::c_void = $choose;
            ::core::arch::naked_asm!($crate::asm_detour!(), sym $choose)
        }
    )*};
}
