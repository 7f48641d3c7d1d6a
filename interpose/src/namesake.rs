//! Standing in for a library's functions whose names are so plain that unrelated libraries use them
//! too. The exported name first finds out which function its caller means. A call of a namesake
//! jumps there with its registers and stack untouched, and only the library's own reach the hook.

use core::ffi::{CStr, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::arch::{asm_sort_out, keeping_vectors};
use crate::callers::Callers;
use crate::lookup::{defines_all, find_bound};

/// A function that may have namesakes. See [`hook_library!`](crate::hook_library).
pub struct Contested {
    name: &'static CStr,
    /// The names that, all together, only the library defines.
    marks: &'static [&'static CStr],
    hook: fn() -> *mut c_void,
    real: AtomicPtr<c_void>,
    callers: Callers,
}

impl Contested {
    #[doc(hidden)]
    pub const fn new(
        name: &'static CStr,
        marks: &'static [&'static CStr],
        hook: fn() -> *mut c_void,
    ) -> Self {
        let (real, callers) = (AtomicPtr::new(ptr::null_mut()), Callers::new());
        Contested { name, marks, hook, real, callers }
    }

    /// The library's function, once a call has been found to mean it.
    #[inline]
    pub fn real(&self) -> Option<NonNull<c_void>> {
        // Pairs with the store in `resolve`.
        NonNull::new(self.real.load(Acquire))
    }

    #[cold]
    #[inline(never)]
    fn resolve(&'static self, caller: usize) -> Option<NonNull<c_void>> {
        keeping_vectors(|| {
            let (mut target, range) = find_bound(self.name, caller, self.marks)?;
            if defines_all(target.addr().get(), self.marks) {
                self.real.store(target.as_ptr(), Release);
                target = NonNull::new((self.hook)())?;
            }
            self.callers.keep(range, target);
            Some(target)
        })
    }
}

/// Passes on a call that came with its [`Contested`] as its gate.
#[doc(hidden)]
#[unsafe(naked)]
pub unsafe extern "C" fn sort_out() {
    asm_sort_out!(choose)
}

/// Where a call from `caller` is to go. With no function of that name, the hook fails it.
extern "C" fn choose(function: &'static Contested, caller: usize) -> *mut c_void {
    let target = function.callers.find(caller).or_else(|| function.resolve(caller));
    target.map_or_else(function.hook, NonNull::as_ptr)
}

/// As [`hook!`](crate::hook), for the functions of one library alone: `hook_library! { MARKS; … }`.
/// The library is the object that defines all the names in `MARKS`.
#[macro_export]
macro_rules! hook_library {
    ($marks:expr; $(fn $($name:ident)|+ ($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        $crate::hook_library!(@spellings [$($name)+] {$marks, ($($parameters)*) $result, $body});
    )*};
    (@spellings [$($name:ident)+] $rest:tt) => {$(
        $crate::hook_library!(@one $name $rest);
    )+};
    (@one $name:ident {$marks:expr, ($($argument:ident: $type:ty),* $(,)?) $result:ty, $body:block}) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            static FUNCTION: $crate::Contested = $crate::Contested::new(
                $crate::c_name(concat!(stringify!($name), "\0")),
                $marks,
                || hook as *mut ::core::ffi::c_void,
            );

            unsafe fn real($($argument: $type),*) -> $result {
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                // SAFETY: the library's function of this name has this signature.
                FUNCTION.real().map_or_else($crate::absent, |address| unsafe {
                    ::core::mem::transmute::<::core::ptr::NonNull<::core::ffi::c_void>, Function>(address)($($argument),*)
                })
            }

            #[allow(clippy::macro_metavars_in_unsafe)]
            unsafe extern "C" fn hook($($argument: $type),*) -> $result {
                // SAFETY: the caller keeps the C function's contract.
                unsafe { $body }
            }

            ::core::arch::naked_asm!($crate::asm_gate!(), sym FUNCTION, sym $crate::sort_out)
        }
    };
}
