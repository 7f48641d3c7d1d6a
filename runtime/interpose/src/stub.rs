//! The stubs that stand for real functions. There is one for each route and function, so two
//! pointers to a function stay equal. Nothing here locks or allocates.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU16, AtomicUsize};

use crate::arch::{IN_REGISTERS, STUB_SIZE, asm_enter, stubs};
use crate::chain::is_ours;
use crate::route::{Intercepted, Route, Words};

const STUBS: usize = 2048;

stubs!(code_of, iolens_stubs, STUBS, enter);

/// What a stub stands for. The address is stored first, and claims it; the route completes it.
struct Target {
    address: AtomicPtr<c_void>,
    route: AtomicPtr<Route>,
    note: AtomicPtr<()>,
    /// Whether the function is in another namespace, where its unloading is not seen.
    is_foreign: AtomicBool,
}

// SAFETY: it consists of atomics.
static TARGETS: [Target; STUBS] = unsafe { core::mem::zeroed() };
/// The number of stubs from the first that covers all in use.
static USED: AtomicUsize = AtomicUsize::new(0);

/// By a hash of a function's address, the number of the stub that was last found for it.
static HINTED_TARGETS: [AtomicU16; STUBS] = [const { AtomicU16::new(0) }; STUBS];

fn in_use() -> impl Iterator<Item = (usize, &'static Target)> {
    TARGETS.iter().take(USED.load(Relaxed)).enumerate()
}

impl Route {
    /// A function that does what the one at `address` does, by way of the handler. Once the stubs
    /// have run out, it is that function itself, and the gap is admitted.
    pub fn wrap(&'static self, address: NonNull<c_void>) -> NonNull<c_void> {
        self.try_wrap(address).unwrap_or_else(|| {
            crate::Plan::current().inspect(|plan| (plan.host.admit_gap)());
            address
        })
    }

    /// The same, but none once the stubs have run out.
    pub(crate) fn try_wrap(&'static self, address: NonNull<c_void>) -> Option<NonNull<c_void>> {
        if is_ours(address.addr().get()) {
            return Some(address);
        }
        NonNull::new(code_of(self.number_for(address)?))
    }

    /// The same, for a function of another namespace. `note` is its `__errno_location`.
    pub(crate) fn wrap_foreign(
        &'static self,
        address: NonNull<c_void>,
        note: NonNull<c_void>,
    ) -> Option<NonNull<c_void>> {
        let number = self.number_for(address)?;
        TARGETS[number].is_foreign.store(true, Relaxed);
        TARGETS[number].note.store(note.as_ptr().cast(), Release);
        NonNull::new(code_of(number))
    }

    /// The stub that it already has for the function at `address`.
    #[inline(always)]
    pub(crate) fn stub_of(&self, address: NonNull<c_void>) -> Option<NonNull<c_void>> {
        NonNull::new(code_of(self.number_of(address)?))
    }

    #[inline(always)]
    fn number_of(&self, address: NonNull<c_void>) -> Option<usize> {
        let is_mine = |target: &Target| {
            ptr::eq(target.route.load(Acquire), self)
                && target.address.load(Relaxed) == address.as_ptr()
        };
        let hint =
            &HINTED_TARGETS[(address.addr().get() / 16 + ptr::from_ref(self).addr() / 8) % STUBS];
        let hinted = usize::from(hint.load(Relaxed)) % STUBS;
        if is_mine(&TARGETS[hinted]) {
            return Some(hinted);
        }
        let (number, _) = in_use().find(|(_, target)| is_mine(target))?;
        hint.store(number as u16, Relaxed);
        Some(number)
    }

    fn number_for(&'static self, address: NonNull<c_void>) -> Option<usize> {
        let claim = |Target { address: claimed, .. }: &Target| {
            // Acquire pairs with the release in `free_where`.
            claimed.load(Relaxed).is_null()
                && claimed
                    .compare_exchange(ptr::null_mut(), address.as_ptr(), Acquire, Relaxed)
                    .is_ok()
        };
        // A short process has no stubs yet, and need not map the hints.
        (USED.load(Relaxed) != 0).then(|| self.number_of(address)).flatten().or_else(|| {
            let number = TARGETS.iter().position(claim)?;
            USED.fetch_max(number + 1, Relaxed);
            // Pairs with the loads in `number_of` and `dispatch`.
            TARGETS[number].route.store(ptr::from_ref(self).cast_mut(), Release);
            Some(number)
        })
    }
}

/// The function that the stub at `address` stands for.
pub(crate) fn unwrap(address: usize) -> Option<NonNull<c_void>> {
    let target = TARGETS.get(address.wrapping_sub(code_of(0).addr()) / STUB_SIZE)?;
    NonNull::new(target.address.load(Relaxed))
}

/// Frees the stubs of the functions whose address `is_gone`.
pub(crate) fn free_where(is_gone: impl Fn(usize) -> bool) {
    for (_, target) in in_use() {
        let is_whole = !target.route.load(Acquire).is_null();
        if is_whole
            && !target.is_foreign.load(Relaxed)
            && is_gone(target.address.load(Relaxed).addr())
        {
            target.route.store(ptr::null_mut(), Relaxed);
            target.note.store(ptr::null_mut(), Relaxed);
            target.address.store(ptr::null_mut(), Release);
        }
    }
}

/// Gathers the arguments of a call that came with its stub's number.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    asm_enter!(dispatch, ROOM)
}

/// A place in [`enter`]'s frame. With the call described there, its handler is reached by a jump.
type Room<'a> = MaybeUninit<Intercepted<'a>>;
const ROOM: usize = size_of::<Room<'_>>().next_multiple_of(16);

extern "C" fn dispatch<'a>(
    number: usize,
    words: &'a mut Words,
    room: &mut Room<'a>,
    further: *const usize,
) -> usize {
    let Target { address, route, note, .. } = &TARGETS[number % STUBS];
    // SAFETY: a stub is handed out only once it has an address and a route, which is a static, and
    // keeps them while its function is loaded. The job has called that function, with as many
    // arguments as its route says.
    unsafe {
        let (route, address) =
            (&*route.load(Acquire), NonNull::new_unchecked(address.load(Relaxed)));
        for at in IN_REGISTERS..route.arguments.min(words.len()) {
            // Volatile, or the compiler would call `memcpy`.
            words[at] = further.add(at - IN_REGISTERS).read_volatile();
        }
        (route.handler)(room.write(Intercepted { words, route, address, note }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Table, routes};

    static TABLE: Table = routes! {
        "labs" => |call| call.real() + 1000,
        "llabs" => |call| call.real() + 2000,
    };

    #[test]
    fn a_function_keeps_its_stub_until_it_is_gone() {
        let real = crate::find_next(c"labs").unwrap();
        let [one, other] = [0, 1].map(|row| TABLE.routes[row].wrap(real));
        // SAFETY: the stubs stand for `labs`.
        let call = |stub| unsafe {
            core::mem::transmute::<NonNull<c_void>, extern "C" fn(isize) -> isize>(stub)(-7)
        };
        assert_eq!([call(one), call(other)], [1007, 2007]);
        assert_eq!(TABLE.routes[0].wrap(real), one);
        assert_eq!([one, real].map(|at| unwrap(at.addr().get())), [Some(real), None]);

        // No function lies in the first pages.
        for gone in 1..4 * STUBS {
            let address = NonNull::new(ptr::without_provenance_mut(gone)).unwrap();
            assert!(TABLE.routes[0].try_wrap(address).is_some());
            free_where(|at| at == gone);
        }
        assert_eq!([call(one), call(other)], [1007, 2007]);
    }
}
