//! Standing in for functions that programs find at run time as often as by linking, as they do
//! CUDA's. Such a function has a [`Route`]: one handler, reached through its exported name, or
//! through a stub that is handed out in place of the address that a look-up found.
//!
//! All these functions take at most 14 integers or pointers and return one, so a handler sees the
//! arguments as words, and passes all of them on whatever the function's version takes.

use core::arch::global_asm;
use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::arch::asm_enter;
use crate::callers::Callers;
use crate::imports::rebind;
use crate::lookup::{self, Choice, is_ours};

/// A call's arguments. Those that the function does not take mean nothing, and nor do the upper
/// bits of an `int`.
pub type Words = [usize; 14];

const STUBS: usize = 1024;
const STUB_SIZE: usize = 16;

/// One function.
pub struct Route {
    /// Its name.
    pub name: &'static CStr,
    /// What it means. It must make the real call once, and return that call's result.
    pub handler: unsafe fn(&Intercepted<'_>) -> usize,
    /// What its exported name returns if there is no real function.
    pub failure: usize,
    /// The real function for each object that calls it.
    pub callers: &'static Callers,
}

/// A call on its way to the real function.
pub struct Intercepted<'a> {
    /// Its arguments.
    pub words: &'a Words,
    /// Its route.
    pub route: &'static Route,
    /// The real function.
    pub address: NonNull<c_void>,
}

impl Intercepted<'_> {
    /// Makes the real call.
    #[inline(always)]
    pub fn real(&self) -> usize {
        // SAFETY: these are the arguments that the job gave this function.
        unsafe { self.real_with(self.words) }
    }

    /// Makes the real call of a function that has at most four arguments, which is cheaper.
    ///
    /// # Safety
    /// It must have no more.
    #[inline(always)]
    pub unsafe fn real_in_registers(&self) -> usize {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;
        let [a, b, c, d, ..] = *self.words;
        // SAFETY: these are all the arguments that the job gave this function.
        unsafe { core::mem::transmute::<NonNull<c_void>, Function>(self.address)(a, b, c, d) }
    }

    /// Calls the real function with other arguments.
    ///
    /// # Safety
    /// They must be valid for it.
    #[inline(always)]
    pub unsafe fn real_with(&self, words: &Words) -> usize {
        type W = usize;
        type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> W;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = *words;
        // SAFETY: a C function ignores the arguments beyond its own; the rest is the caller's promise.
        unsafe {
            core::mem::transmute::<NonNull<c_void>, Function>(self.address)(
                a, b, c, d, e, f, g, h, i, j, k, l, m, n,
            )
        }
    }

    /// The `T` that argument `index` points at.
    ///
    /// # Safety
    /// The real function must have accepted it as a pointer to a `T`, or be sure to read it.
    #[inline]
    pub unsafe fn read<T>(&self, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { ptr::with_exposed_provenance::<T>(self.words[index]).read_unaligned() }
    }
}

/// What each stub stands for. The address is stored first, and claims the slot.
static SLOTS: [(AtomicPtr<c_void>, AtomicPtr<Route>); STUBS] =
    [const { (AtomicPtr::new(ptr::null_mut()), AtomicPtr::new(ptr::null_mut())) }; STUBS];

impl Route {
    /// A function that does what the one at `address` does, by way of the handler. Once the stubs
    /// have run out, it is that function itself.
    pub fn wrap(&'static self, address: NonNull<c_void>) -> NonNull<c_void> {
        if is_ours(address.addr().get()) {
            return address;
        }
        let me = ptr::from_ref(self).cast_mut();
        let is_mine = |(real, route): &(AtomicPtr<c_void>, AtomicPtr<Route>)| {
            let claimed = real.load(Relaxed).is_null()
                && real
                    .compare_exchange(ptr::null_mut(), address.as_ptr(), AcqRel, Relaxed)
                    .is_ok();
            if claimed {
                // Pairs with the loads here and in `dispatch`.
                route.store(me, Release);
            }
            route.load(Acquire) == me && real.load(Relaxed) == address.as_ptr()
        };
        let stub = |index| (iolens_stubs as *mut c_void).wrapping_byte_add(index * STUB_SIZE);
        SLOTS
            .iter()
            .position(is_mine)
            .and_then(|index| NonNull::new(stub(index)))
            .unwrap_or(address)
    }

    /// The function that code at `caller` would have been linked to.
    fn linked_from(&self, caller: usize) -> Option<NonNull<c_void>> {
        self.callers.find(caller).or_else(|| {
            let Choice { address, range, is_first } = lookup::find_for_caller(self.name, caller)?;
            self.callers.keep(range, address);
            if !is_first {
                tie(caller, address);
            }
            Some(address)
        })
    }
}

/// Finds the route of a name.
pub type Directory = fn(&CStr) -> Option<&'static Route>;

static DIRECTORY: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());

/// Makes all routes known, which those of one library need in order to be tied together.
pub fn set_directory(directory: Directory) {
    DIRECTORY.store(directory as *mut (), Relaxed);
}

/// Points the imports of the object at `caller` straight at the stubs of the library that has
/// `function`. A tail call has another object's return address, and would go to the first library.
#[cold]
fn tie(caller: usize, function: NonNull<c_void>) {
    // Taking it keeps two threads from changing one page's protection at once.
    let taken = DIRECTORY.swap(ptr::null_mut(), Acquire);
    // SAFETY: it is null or a `Directory`.
    let Some(directory) = (unsafe { core::mem::transmute::<*mut (), Option<Directory>>(taken) })
    else {
        return;
    };
    let library = function.addr().get();
    // SAFETY: the caller is running, the library stays loaded, and a stub does what its function does.
    unsafe { rebind(caller, |name| Some(directory(name)?.wrap(lookup::find_in(name, library)?))) };
    DIRECTORY.store(taken, Release);
}

/// Gathers the arguments of a call that came with its gate.
#[doc(hidden)]
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    asm_enter!(dispatch, ROOM)
}

/// A place in [`enter`]'s frame. With the call described there, its handler is reached by a jump.
type Room<'a> = MaybeUninit<Intercepted<'a>>;
const ROOM: usize = size_of::<Room<'_>>().next_multiple_of(16);

/// `gate` is a stub's number, or the address of the route of an exported name.
extern "C" fn dispatch<'a>(
    gate: usize,
    words: &'a Words,
    caller: usize,
    room: &mut Room<'a>,
) -> usize {
    let (route, address) = match SLOTS.get(gate) {
        Some((address, route)) => {
            (route.load(Acquire).cast_const(), NonNull::new(address.load(Relaxed)))
        }
        None => (ptr::with_exposed_provenance(gate), None),
    };
    // SAFETY: a stub is handed out only once its slot has a route, and routes are statics.
    let route: &'static Route = unsafe { &*route };
    match address.or_else(|| route.callers.find_first(caller)) {
        // SAFETY: the job has called the function that the handler is for.
        Some(address) => unsafe {
            (route.handler)(room.write(Intercepted { words, route, address }))
        },
        None => dispatch_by_caller(route, words, caller),
    }
}

#[inline(never)]
fn dispatch_by_caller(route: &'static Route, words: &Words, caller: usize) -> usize {
    let Some(address) = route.linked_from(caller) else { return route.failure };
    // SAFETY: the job has called the function that the handler is for.
    unsafe { (route.handler)(&Intercepted { words, route, address }) }
}

unsafe extern "C" {
    fn iolens_stubs();
}

global_asm!(
    ".pushsection .text.iolens_stubs,\"ax\",@progbits",
    ".balign {size}",
    ".globl iolens_stubs",
    ".hidden iolens_stubs",
    "iolens_stubs:",
    ".cfi_startproc",
    ".set iolens_stub, 0",
    ".rept {count}",
    crate::asm_stub!(),
    ".balign {size}",
    ".set iolens_stub, iolens_stub + 1",
    ".endr",
    ".cfi_endproc",
    ".popsection",
    size = const STUB_SIZE,
    count = const STUBS,
    enter = sym enter,
);

/// A table of routes: `routes! { FAILURE; "name" "other_name" => handler, … }`.
///
/// Each name is exported, unless the row starts with `unexported`: a program that refers weakly to
/// a name, to learn whether it has the library, must not find it here.
#[macro_export]
macro_rules! routes {
    ($failure:expr; $($($unexported:ident)? $($name:literal)+ => $handler:expr,)*) => {
        $crate::routes!(@rows $failure; $([$($unexported)?] [$($name)+] $handler,)*)
    };
    (@rows $failure:expr; $($how:tt [$($name:literal)+] $handler:expr,)*) => {
        &[$($({
            static CALLERS: $crate::Callers = $crate::Callers::new();
            static ROUTE: $crate::Route = $crate::Route {
                name: $crate::c_name(concat!($name, "\0")),
                // SAFETY: a handler is called only for the function that its row names.
                #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
                handler: unsafe { $handler },
                failure: $failure,
                callers: &CALLERS,
            };
            $crate::routes!(@export $how $name);
            &ROUTE
        },)+)*]
    };
    (@export [unexported] $name:literal) => {};
    (@export [] $name:literal) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $name)]
        unsafe extern "C" fn exported() {
            ::core::arch::naked_asm!($crate::asm_gate!(), sym ROUTE, sym $crate::enter)
        }
    };
}
