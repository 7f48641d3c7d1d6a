//! `dlsym` and `dlvsym`, by which programs find CUDA more often than by linking, and languages such
//! as Julia find every C function.
//!
//! Their answer depends on who calls them. So a look-up whose answer stays as it is jumps to the
//! real function, which then sees the true caller.

use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::{self, NonNull};

use interpose::{Answer, Lookup, Name, Plan, Real, detour, may_be_ours, real};
use libc::{RTLD_LAZY, RTLD_NEXT, RTLD_NOLOAD};
use sys::keeping_errno;

use super::loader::{catch_up, may_be_behind};
use super::{onwards, start_under_musl};

type Address = Option<NonNull<c_void>>;
type Find = unsafe extern "C" fn(*mut c_void, usize, usize) -> Address;

real! {
    fn take_error = dlerror() -> *mut c_char;
    fn open = dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
}

detour! {
    dlsym => plain,
    dlvsym => versioned,
}

unsafe extern "C" fn plain(arguments: &mut [usize; 3], caller: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"dlsym");
    // SAFETY: these are the arguments of that function.
    unsafe { choose(onwards(&REAL), arguments, false, caller) }
}

unsafe extern "C" fn versioned(arguments: &mut [usize; 3], caller: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"dlvsym");
    // SAFETY: these are the arguments of that function.
    unsafe { choose(onwards(&REAL), arguments, true, caller) }
}

/// The function that is to answer a look-up, with the arguments that it is to have.
///
/// # Safety
/// The arguments must be valid for `real`.
#[inline(always)]
unsafe fn choose(
    real: *mut c_void,
    arguments: &mut [usize; 3],
    has_version: bool,
    caller: usize,
) -> *mut c_void {
    let name = ptr::with_exposed_provenance::<c_char>(arguments[1]);
    // SAFETY: the caller's promise.
    unsafe {
        let is_plain = |plan| !may_be_behind() && !name.is_null() && !may_be_ours(plan, name);
        if Plan::current().is_some_and(is_plain) {
            real
        } else {
            decide(real, arguments, has_version, caller)
        }
    }
}

/// # Safety
/// As for [`choose`].
#[inline(never)]
unsafe fn decide(
    real: *mut c_void,
    arguments: &mut [usize; 3],
    has_version: bool,
    caller: usize,
) -> *mut c_void {
    extern "C" fn give(answer: usize) -> usize {
        answer
    }
    // Sanitizers look libc's functions up before any constructor, when nothing else can run yet.
    start_under_musl();
    let [handle, name, version] = *arguments;
    let Some(plan) = Plan::current().filter(|_| name != 0) else { return real };
    // SAFETY: the caller's promise.
    let answer = keeping_errno(|| unsafe {
        let text = |at| Name::at(ptr::with_exposed_provenance(at));
        let lookup = Lookup {
            handle: ptr::with_exposed_provenance_mut(handle),
            name: text(name),
            version: (has_version && version != 0).then(|| text(version)),
            caller,
        };
        if may_be_behind() {
            catch_up(lookup.map());
        }
        let find = core::mem::transmute::<*mut c_void, Find>(real);
        // This is no tail call, so the real function takes this library for its caller.
        let is_cleared = Cell::new(false);
        let ask = |handle| {
            let found = find(handle, name, version);
            is_cleared.set(found.is_some());
            found
        };
        match lookup.answer(plan, ask) {
            Answer::Real => None,
            Answer::Found(address) => {
                // A look-up that succeeds leaves no error behind.
                (!is_cleared.get()).then(|| take_error());
                Some(address.as_ptr().expose_provenance())
            }
            Answer::Missing => {
                leave_error(ask);
                Some(0)
            }
        }
    });
    let Some(answer) = answer else { return real };
    arguments[0] = answer;
    give as *mut c_void
}

/// Gives `dlerror` something to say of a name that nothing after this library defines.
fn leave_error(ask: impl Fn(*mut c_void) -> Address) {
    ask(RTLD_NEXT);
    // SAFETY: the name is a C string, and libc is never unloaded.
    unsafe {
        // Older glibc gives a reason only for a look-up in a library, and the caller may take the
        // lack of one for success. Asking for the reason clears it.
        let is_explained = !take_error().is_null();
        ask(if is_explained {
            RTLD_NEXT
        } else {
            open(c"libc.so.6".as_ptr(), RTLD_LAZY | RTLD_NOLOAD)
        });
    }
}
