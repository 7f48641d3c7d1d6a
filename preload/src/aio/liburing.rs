//! liburing, and the functions that only liburing-ffi exports. Where several share a hook, it
//! passes on as many words as the longest takes.

use core::ffi::{c_int, c_uint};

use aio::uring::library::{
    Library, created, ending, registered, registering, resizing, submitting, unregistering,
    waiting, waiting_until,
};
use aio::uring::{self, enter, register};
use interpose::{Table, typed_routes};

type Ring = *const Library;

/// The routes of its functions.
pub static ROUTES: Table = typed_routes! {
    |call, real|

    fn io_uring_queue_init | io_uring_queue_init_params | io_uring_queue_init_mem
        (entries: c_uint, ring: Ring, a: usize, b: usize, c: usize) -> c_int
    {
        created(ring, real(entries, ring, a, b, c))
    }

    fn io_uring_queue_exit(ring: Ring) -> c_int {
        ending(ring);
        real(ring)
    }

    fn io_uring_resize_rings(ring: Ring, params: usize) -> c_int {
        resizing(ring, || real(ring, params))
    }

    fn io_uring_submit | io_uring_submit_and_wait | io_uring_submit_and_get_events
        | io_uring_submit_and_wait_min_timeout | io_uring_submit_and_wait_reg
        (ring: Ring, a: usize, b: usize, c: usize, d: usize, e: usize) -> c_int
    {
        submitting(ring, || real(ring, a, b, c, d, e))
    }

    fn __io_uring_get_cqe | __io_uring_sqring_wait | io_uring_get_events | io_uring_peek_batch_cqe
        | io_uring_wait_cqes_min_timeout
        | io_uring_wait_cqe | io_uring_wait_cqe_nr | io_uring_peek_cqe | io_uring_sqring_wait
        | io_uring_cqe_seen | io_uring_cq_advance
        (ring: Ring, a: usize, b: usize, c: usize, d: usize, e: usize) -> c_int
    {
        waiting(ring, || real(ring, a, b, c, d, e))
    }

    fn io_uring_submit_and_wait_timeout(ring: Ring, cqe: usize, count: c_uint, timeout: usize, mask: usize) -> c_int {
        waiting_until(ring, timeout, true, || real(ring, cqe, count, timeout, mask))
    }

    fn io_uring_wait_cqes(ring: Ring, cqe: usize, count: c_uint, timeout: usize, mask: usize) -> c_int {
        waiting_until(ring, timeout, false, || real(ring, cqe, count, timeout, mask))
    }

    fn io_uring_wait_cqe_timeout(ring: Ring, cqe: usize, timeout: usize) -> c_int {
        waiting_until(ring, timeout, false, || real(ring, cqe, timeout))
    }

    fn io_uring_register_files(ring: Ring, files: usize, count: c_uint) -> c_int {
        registering(ring, (0, files, Some(count)), || real(ring, files, count))
    }

    fn io_uring_register_files_tags(ring: Ring, files: usize, tags: usize, count: c_uint) -> c_int {
        registering(ring, (0, files, Some(count)), || real(ring, files, tags, count))
    }

    fn io_uring_register_files_update | io_uring_register_files_update_tag
        (ring: Ring, first: c_uint, files: usize, a: usize, b: usize) -> c_int
    {
        registering(ring, (first, files, None), || real(ring, first, files, a, b))
    }

    fn io_uring_unregister_files(ring: Ring) -> c_int {
        unregistering(ring, || real(ring))
    }

    fn io_uring_register_ring_fd(ring: Ring) -> c_int {
        registered(ring, real(ring))
    }

    fn io_uring_setup(entries: c_uint, params: usize) -> c_int {
        let result = real(entries, params);
        if result >= 0 {
            uring::created(result, params);
        }
        result
    }

    fn io_uring_enter | io_uring_enter2 (
        fd: c_int, count: c_uint, least: c_uint, flags: c_uint, argument: usize, size: usize,
    ) -> c_int {
        enter(fd, count, flags, || real(fd, count, least, flags, argument, size).into()) as c_int
    }

    fn io_uring_register(fd: c_int, opcode: c_uint, argument: usize, count: c_uint) -> c_int {
        register(fd, opcode, argument, count, || real(fd, opcode, argument, count).into()) as c_int
    }
};
