//! The functions that are stood in for without being exported. Each has a [`Route`]: a handler,
//! reached through a stub that takes the real function's place wherever a caller was given that.
//!
//! All these functions take at most 14 integers or pointers and return one, so a handler sees the
//! arguments as words. Only as many are taken from the caller's stack as the route says, since that
//! stack may end right above them.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::elf::{Name, Object};
use crate::loaded::{Loaded, object_at};
use crate::unloading::if_all_seen;

/// A call's arguments. Those that the function does not take mean nothing, and nor do the upper
/// bits of an `int`.
pub type Words = [usize; 14];

/// One function.
pub struct Route {
    /// Its name.
    pub name: Name<'static>,
    /// The number of its arguments. Up to six, it need not be exact.
    pub arguments: usize,
    /// What it means. It must make the real call once, and return that call's result.
    pub handler: unsafe fn(&Intercepted<'_>) -> usize,
}

/// The routes of one library's functions.
pub struct Table {
    /// The routes.
    pub routes: &'static [Route],
    /// Whether an object that defines one of the names is that library.
    pub(crate) is_library: fn(&Object) -> bool,
    /// Further names, with the [`Initial`] that they share.
    pub(crate) family: Option<(Initial, Family)>,
}

/// Gives the route of a name that it knows by its spelling.
type Family = fn(Name<'_>) -> Option<&'static Route>;

/// A hash of a name's first three bytes. It rules out nearly all of a program's names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Initial(u32);

impl Initial {
    /// # Safety
    /// `text` must be a C string.
    #[inline(always)]
    pub const unsafe fn of(text: *const c_char) -> Initial {
        let (mut sum, mut at) = (0, 0);
        // SAFETY: no byte past the NUL is read.
        while at < 3 && unsafe { *text.add(at) } != 0 {
            // SAFETY: as above.
            sum = sum * 16 + unsafe { *text.add(at) } as u8 as u32;
            at += 1;
        }
        Initial(sum)
    }

    /// Its place among [`INITIALS`].
    #[inline(always)]
    pub const fn place(self) -> usize {
        self.0 as usize % INITIALS
    }
}

/// The number of values that an [`Initial`] has.
pub(crate) const INITIALS: usize = 4096;

/// A set of [`Initial`]s.
pub(crate) struct Initials([u64; INITIALS / 64]);

impl Initials {
    pub const NONE: Initials = Initials([0; _]);

    pub const fn add(&mut self, initial: Initial) {
        self.0[initial.place() / 64] |= 1 << (initial.place() % 64);
    }

    /// The place of each.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(at, &word)| {
            let rests =
                core::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests
                .take_while(|&rest| rest != 0)
                .map(move |rest| 64 * at + rest.trailing_zeros() as usize)
        })
    }

    #[inline(always)]
    pub fn has(&self, initial: Initial) -> bool {
        self.0[initial.place() / 64] >> (initial.place() % 64) & 1 != 0
    }
}

impl Table {
    /// The table of these routes, whatever object defines their functions.
    pub const fn new(routes: &'static [Route]) -> Table {
        Table { routes, is_library: |_| true, family: None }
    }

    /// The same, for the objects that `is_library` alone. Others may have unrelated functions of
    /// these names, or be tools whose calls then reach the library.
    pub const fn only_in(self, is_library: fn(&Object) -> bool) -> Table {
        Table { is_library, ..self }
    }

    /// The same, with the further names that `family` knows. Each row costs every process two
    /// relocations, and these names cost none. They must start with the same three bytes as the
    /// first row's name, and only a library that defines a row's name may define them.
    pub const fn with_family(self, family: Family) -> Table {
        // SAFETY: a name is a C string.
        let initial = unsafe { Initial::of(self.routes[0].name.as_ptr()) };
        Table { family: Some((initial, family)), ..self }
    }

    /// The route of a name.
    pub fn route(&self, name: Name<'_>) -> Option<&'static Route> {
        let row = self.routes.iter().find(|route| route.name == name);
        row.or_else(|| self.route_in_family(name.to_c_str()))
    }

    #[inline]
    pub(crate) fn route_in_family(&self, name: &CStr) -> Option<&'static Route> {
        // SAFETY: it is a C string.
        let initial = unsafe { Initial::of(name.as_ptr()) };
        self.family.filter(|&(shared, _)| shared == initial)?.1(Name::new(name))
    }
}

impl Object {
    /// Whether it defines all these names.
    pub fn defines_all(&self, names: &[&CStr]) -> bool {
        names.iter().all(|name| self.defines(Name::new(name)))
    }
}

/// A call on its way to the real function.
pub struct Intercepted<'a> {
    /// Its arguments.
    pub words: &'a Words,
    /// Its route.
    pub route: &'static Route,
    /// The real function.
    pub address: NonNull<c_void>,
    /// What is known of that function's library.
    pub(crate) note: &'static AtomicPtr<()>,
}

impl Intercepted<'_> {
    /// Makes the real call.
    #[inline(always)]
    pub fn real(&self) -> usize {
        // SAFETY: these are the arguments that the job gave this function.
        unsafe { self.real_with(self.words) }
    }

    /// Makes the real call of a function that has at most six arguments. That is cheaper.
    ///
    /// # Safety
    /// It must have no more.
    #[inline(always)]
    pub unsafe fn real_in_registers(&self) -> usize {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        let [a, b, c, d, e, f, ..] = *self.words;
        // SAFETY: these are all the arguments that the job gave this function.
        unsafe { core::mem::transmute::<NonNull<c_void>, Function>(self.address)(a, b, c, d, e, f) }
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
        // SAFETY: a C function ignores the arguments beyond its own; the rest is the caller's
        // promise.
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

    /// What `learn` says of the real function's library. It is asked at the first call, and again
    /// if the library has been loaded anew, or it had no answer, or there was no memory for that.
    ///
    /// # Safety
    /// A route's handler must always ask for the same type.
    #[inline(always)]
    pub unsafe fn library<T: Sync>(
        &self,
        learn: impl FnOnce(Loaded) -> Option<T>,
    ) -> Option<&'static T> {
        #[cold]
        fn first<T>(
            call: &Intercepted<'_>,
            learn: impl FnOnce(Loaded) -> Option<T>,
        ) -> Option<&'static T> {
            // SAFETY: the job is calling into that object.
            let learnt = if_all_seen(|| learn(unsafe { object_at(call.address.addr().get()) }?))?;
            let mut home = Vec::new();
            home.try_reserve_exact(1).ok()?;
            home.push(learnt);
            let learnt = home.leak().first()?;
            // Pairs with the load below.
            call.note.store(ptr::from_ref(learnt).cast_mut().cast(), Release);
            Some(learnt)
        }
        // SAFETY: it is null or was stored above, as this type by the caller's promise.
        unsafe { self.note.load(Acquire).cast::<T>().as_ref() }.or_else(|| first(self, learn))
    }

    /// For a route of [`Plan::direct`](crate::Plan::direct): this thread's `errno` in the C library
    /// of another namespace, if the function is that one's.
    ///
    /// # Safety
    /// The handler must not use [`Intercepted::library`].
    pub unsafe fn foreign_errno(&self) -> Option<*mut c_int> {
        type Location = Option<unsafe extern "C" fn() -> *mut c_int>;
        // SAFETY: it is null, or that library's `__errno_location`.
        unsafe { Some(core::mem::transmute::<*mut (), Location>(self.note.load(Acquire))?()) }
    }
}

/// A table of routes: `routes! { "name" "other_name"/7 => handler, … }`. A function that takes more
/// than six arguments must have their number after its name, or it is not given the others.
#[macro_export]
macro_rules! routes {
    ($($($name:literal $(/ $arguments:literal)?)+ => $handler:expr,)*) => {
        $crate::Table::new(&[$($($crate::route!($name, $handler $(, $arguments)?),)+)*])
    };
}

/// One route, with the number of its arguments if that is above six. The name is a literal, or a
/// `concat!` of some.
#[macro_export]
macro_rules! route {
    ($name:expr, $handler:expr) => {
        $crate::route!($name, $handler, 6)
    };
    ($name:expr, $handler:expr, $arguments:expr) => {
        $crate::Route {
            name: $crate::Name::new($crate::c_name(concat!($name, "\0"))),
            arguments: $arguments,
            // SAFETY: a handler is called only for the function that its row names.
            #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
            handler: unsafe { $handler },
        }
    };
}

/// A table of routes whose handlers are written as in [`hook!`](crate::hook):
/// `typed_routes! { |call, real| fn name | other_name (…) -> … { … } … }`.
#[macro_export]
macro_rules! typed_routes {
    (|$call:ident, $real:ident| $(fn $($name:ident)|+ ($($parameters:tt)*) -> $result:ty $body:block)*) => {
        $crate::typed_routes!(@rows $([$($name)+] {$call $real ($($parameters)*) $result, $body})*)
    };
    (@rows $([$($name:ident)+] $rest:tt)*) => {
        $crate::Table::new(&[$($(
            $crate::route!(
                stringify!($name),
                $crate::typed_routes!(@handler $rest),
                $crate::typed_routes!(@count $rest)
            ),
        )+)*])
    };
    (@count {$call:ident $real:ident ($($argument:ident: $type:ty),* $(,)?) $($rest:tt)*}) => {
        <[&str]>::len(&[$(stringify!($argument)),*])
    };
    (@handler {$call:ident $real:ident ($($argument:ident: $type:ty),* $(,)?) $result:ty, $body:block}) => {
        |$call| {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            let [$($argument,)* ..] = *$call.words;
            $(let $argument = $argument as $type;)*
            let $real = ::core::mem::transmute::<::core::ptr::NonNull<_>, Function>($call.address);
            let result: $result = $body;
            result as usize
        }
    };
}
