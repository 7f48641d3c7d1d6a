//! libaio. Its functions return a negated error number, and some builds call `syscall` in turn.
//! Other libraries have an `io_setup` or an `io_submit` of their own, and those are left alone.

use core::ffi::{CStr, c_int, c_long};

use aio::linux::{collect, created, destroying, reap, submit};
use interpose::{Table, typed_routes};

const MARKS: &[&CStr] = &[c"io_queue_init", c"io_queue_run", c"io_submit", c"io_getevents"];

/// The routes of its functions.
pub static ROUTES: Table = FUNCTIONS.only_in(|object| object.defines_all(MARKS));

const FUNCTIONS: Table = typed_routes! {
    |call, real|

    fn io_setup | io_queue_init (events: c_int, place: usize) -> c_int {
        let result = real(events, place);
        if result == 0 {
            created(place);
        }
        result
    }

    fn io_destroy | io_queue_release (context: usize) -> c_int {
        real(destroying(context))
    }

    fn io_submit(context: usize, count: c_long, list: usize) -> c_int {
        submit(context, count, list, || real(context, count, list).into()) as c_int
    }

    fn io_getevents | io_pgetevents (
        context: usize, least: c_long, most: c_long, events: usize, timeout: usize, mask: usize,
    ) -> c_int {
        reap(context, events, || real(context, least, most, events, timeout, mask).into()) as c_int
    }

    // A cancelled request's event arrives like any other.
    fn io_cancel | io_queue_run | io_queue_wait (context: usize, a: usize, b: usize) -> c_int {
        let result = real(context, a, b);
        collect(context);
        result
    }
};
