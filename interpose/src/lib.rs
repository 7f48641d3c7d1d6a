//! Standing in for C functions: the [`hook!`] macro, and the way to the functions stood in for.
//!
//! Real functions are found by reading the loaded objects' symbol tables, not by `dlsym`, which may
//! call `malloc`, takes a lock that a `fork` can leave held, and frees the string that the job's
//! last `dlerror` returned.

#![no_std]

mod arch;
mod callers;
mod elf;
mod imports;
mod lookup;
mod namesake;
mod route;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

pub use callers::Callers;
pub use imports::rebind;
pub use lookup::{
    comes_with, find_after, find_first, find_in, find_next, is_after_us, is_ours, is_relayed,
    keep_loaded, next_imports, path_at,
};
pub use namesake::{Contested, sort_out};
pub use route::{Intercepted, Route, Words, enter, set_directory};

#[doc(hidden)]
pub const fn c_name(name: &'static str) -> &'static CStr {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no NUL") };
    name
}

/// The function that a name would stand for without this library. It is looked up at first use.
pub struct Real {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Real {
    /// The function with this name, which must end in a NUL.
    pub const fn new(name: &'static str) -> Real {
        Real { name: c_name(name), address: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Its address, if any loaded object defines it.
    #[inline(always)]
    pub fn get(&self) -> Option<NonNull<c_void>> {
        // Relaxed: the address is all that is published, and every lookup gives the same one.
        NonNull::new(self.address.load(Relaxed)).or_else(|| self.find())
    }

    #[cold]
    #[inline(never)]
    fn find(&self) -> Option<NonNull<c_void>> {
        find_real(self.name).inspect(|address| self.address.store(address.as_ptr(), Relaxed))
    }
}

/// The function that `name` would stand for without this library, if any loaded object defines it.
#[inline(never)]
pub fn find_real(name: &CStr) -> Option<NonNull<c_void>> {
    find_next(name).or_else(|| find_plain(name.to_bytes()))
}

/// musl 1.2.4 and later has no `open64` and kin. Its loader binds such a name to the plain one,
/// but only if nothing defines it, and this library does.
fn find_plain(name: &[u8]) -> Option<NonNull<c_void>> {
    let at = name.windows(2).position(|pair| pair == b"64")?;
    let mut plain = [0; 32];
    let letters = name.iter().take(at).chain(name.iter().skip(at + 2));
    plain.iter_mut().zip(letters).for_each(|(to, from)| *to = *from);
    find_next(CStr::from_bytes_until_nul(&plain).ok()?)
}

/// What a hook returns if there is no real function. A program gets there only by probing for a
/// name that this library exports, and such programs are ready for `ENOSYS`.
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
                let Some(address) = $crate::find_real(const { $crate::c_name(NAMES[0]) }) else {
                    return $crate::absent();
                };
                // Relaxed: the address is all that is published, and every lookup gives the same one.
                TARGET.store(address.as_ptr().cast(), Relaxed);
                // SAFETY: the function of this name has this signature, and the caller passes what
                // it expects.
                unsafe { transmute::<*mut (), Function>(address.as_ptr().cast())($($argument),*) }
            }
            // SAFETY: as in `find`, which has this signature too.
            unsafe { transmute::<*mut (), Function>(TARGET.load(Relaxed))($($argument),*) }
        }
    )*};
}

/// Declares functions that give a C name's address, if the loader found one: `fn f = name: Pointer;`.
/// That is how the library uses what only some libcs have.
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

weak! {
    /// Before glibc 2.34 it is in libdl, which only the programs that load libraries have.
    pub fn dlopen = dlopen: unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
}

/// Exports functions that stand in for the C functions of the same names.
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
/// a bad pointer with `EFAULT`, so a hook reads through a pointer only where libc would, or once the
/// real call has accepted it.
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

/// Exports names that jump to a function with their registers and stack untouched: `name => target`.
/// That is how a variadic function reaches C, where its arguments can be gathered.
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
