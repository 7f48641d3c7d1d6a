//! `dlsym` and `dlvsym`, by which programs find CUDA more often than by linking, and languages such
//! as Julia find every C function.
//!
//! Their answer depends on who calls them. So a look-up whose answer stays as it is jumps to the
//! real function, which then sees the true caller.

use core::cell::Cell;
use core::ffi::{c_char, c_int, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use interpose::{
    Answer, Lookup, Name, Plan, Real, catch_up, detour, is_behind, may_be_ours, quick_answer, real,
};
use libc::{RTLD_LAZY, RTLD_NEXT, RTLD_NOLOAD};
use sys::keeping_errno;

use super::lock::with_loader_lock;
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

static DLSYM: Real = Real::new(c"dlsym");
static DLVSYM: Real = Real::new(c"dlvsym");
/// The real `dlsym`, once a look-up has been answered. Its store releases the tables that this has
/// filled.
static READY: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// The function that is to answer a look-up, with the arguments that it is to have. For a name that
/// is plainly none of ours, this needs no frame.
unsafe extern "C" fn plain(arguments: &mut [usize; 3], caller: usize) -> *mut c_void {
    let (real, name) = (READY.load(Acquire), ptr::with_exposed_provenance::<c_char>(arguments[1]));
    // SAFETY: these are the arguments of that function.
    unsafe {
        if is_behind() || real.is_null() || name.is_null() {
            decide(arguments, caller, &DLSYM)
        } else if may_be_ours(name) {
            likely(arguments, caller, real)
        } else {
            real
        }
    }
}

unsafe extern "C" fn versioned(arguments: &mut [usize; 3], caller: usize) -> *mut c_void {
    // SAFETY: these are the arguments of that function.
    unsafe { decide(arguments, caller, &DLVSYM) }
}

/// Has the look-up return `answer`.
fn give(arguments: &mut [usize; 3], answer: usize) -> *mut c_void {
    extern "C" fn first(answer: usize) -> usize {
        answer
    }
    arguments[0] = answer;
    first as *mut c_void
}

/// # Safety
/// The arguments must be valid for `real`, which is `dlsym`.
#[inline(never)]
unsafe extern "C" fn likely(
    arguments: &mut [usize; 3],
    caller: usize,
    real: *mut c_void,
) -> *mut c_void {
    let (handle, name) = (ptr::with_exposed_provenance_mut(arguments[0]), arguments[1]);
    // SAFETY: the caller's promise.
    unsafe {
        let ask = || core::mem::transmute::<*mut c_void, Find>(real)(handle, name, 0);
        match quick_answer(handle, ptr::with_exposed_provenance(name), caller, ask) {
            Some(Answer::Found(stub)) => give(arguments, stub.as_ptr().expose_provenance()),
            Some(_) => real,
            None => decide(arguments, caller, &DLSYM),
        }
    }
}

/// # Safety
/// The arguments must be valid for `function`.
#[inline(never)]
unsafe extern "C" fn decide(
    arguments: &mut [usize; 3],
    caller: usize,
    function: &'static Real,
) -> *mut c_void {
    let (real, has_version) = (onwards(function), ptr::eq(function, &DLVSYM));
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
        catch_up(plan, lookup.map());
        let find = core::mem::transmute::<*mut c_void, Find>(real);
        // This is no tail call, so the real function takes this library for its caller.
        let is_cleared = Cell::new(false);
        let ask = |handle| {
            let found = find(handle, name, version);
            is_cleared.set(found.is_some());
            found
        };
        // Before glibc 2.34, the text of an error that is left under the lock is never freed.
        let ask_quietly = |handle| {
            let found = ask(handle);
            (found.is_none() && interpose::is_glibc()).then(|| with_loader_lock(&mut || {}));
            found
        };
        match lookup.answer(plan, ask_quietly) {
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
    if !has_version {
        READY.store(real, Release);
    }
    answer.map_or(real, |answer| give(arguments, answer))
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
