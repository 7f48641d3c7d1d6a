//! The calls by which a signal handler can leave without returning.

use core::ffi::{c_int, c_void};

use interpose::hook;
use recorder::calls::jumping;

hook! {
    fn siglongjmp | longjmp | _longjmp | __longjmp_chk (target: *mut c_void, value: c_int) {
        jumping();
        real(target, value)
    }

    fn setcontext(target: *const c_void) -> c_int {
        jumping();
        real(target)
    }

    fn pthread_exit(result: *mut c_void) {
        jumping();
        real(result)
    }
}
