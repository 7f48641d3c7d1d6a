//! AddressSanitizer's library stops the program unless `dl_iterate_phdr` lists it first, lest an
//! earlier one take `malloc` from it. This library takes nothing, and passes each call on. So that
//! one caller is shown it last.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{LinkMap, Name, Real, Step, detour, is_ours, real};
use libc::dl_phdr_info;

use super::onwards;

real! {
    fn iterate = dl_iterate_phdr(step: Step, data: *mut c_void) -> c_int;
}

// The real function lists its caller's namespace.
detour! {
    dl_iterate_phdr => choose,
}

extern "C" fn choose(&mut [step, ..]: &mut [usize; 3], _: usize) -> *mut c_void {
    static REAL: Real = Real::new(c"dl_iterate_phdr");
    if sanitizer().is_some_and(|map| map.has_code_at(step)) {
        with_ours_last as *mut c_void
    } else {
        onwards(&REAL)
    }
}

fn sanitizer() -> Option<&'static LinkMap> {
    // Relaxed: every search gives the same. It is dangling until one has been made.
    static FOUND: AtomicPtr<LinkMap> = AtomicPtr::new(ptr::dangling_mut());
    if FOUND.load(Relaxed) == ptr::dangling_mut() {
        let is_it = |map: &&LinkMap| map.object().defines(const { Name::new(c"__asan_init") });
        let found = interpose::lasting().skip(1).find(is_it);
        FOUND.store(found.map_or(ptr::null(), ptr::from_ref).cast_mut(), Relaxed);
    }
    // SAFETY: null, or the link map of a library that came with the program.
    unsafe { FOUND.load(Relaxed).as_ref() }
}

unsafe extern "C" fn with_ours_last(step: Step, data: *mut c_void) -> c_int {
    type Pass = (Step, *mut c_void, bool);
    unsafe extern "C" fn filtered(
        info: *mut dl_phdr_info,
        size: usize,
        pass: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and the pointer that it was given below.
        unsafe {
            let (step, data, wants_ours) = *pass.cast::<Pass>();
            if is_ours((*info).dlpi_addr as usize) == wants_ours {
                step(info, size, data)
            } else {
                0
            }
        }
    }
    // SAFETY: `filtered` takes the pointer for what it is, and only during the call.
    let pass = |wants_ours| unsafe {
        iterate(filtered, ptr::from_mut::<Pass>(&mut (step, data, wants_ours)).cast())
    };
    match pass(false) {
        0 => pass(true),
        stopped => stopped,
    }
}
