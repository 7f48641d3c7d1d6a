//! libaio. Its functions return a negated error number, and some builds call `syscall` in turn.

use core::ffi::{c_int, c_long};

use interpose::hook;
use recorder::calls::request::linux::{collect, created, destroying, reap, submit};

hook! {
    fn io_setup | io_queue_init (events: c_int, place: usize) -> c_int {
        let result = real(events, place);
        if result == 0 {
            created(place);
        }
        result
    }

    fn io_destroy | io_queue_release (context: usize) -> c_int {
        destroying(context);
        real(context)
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
}
