//! 3FS's USRBIO interface, as `hf3fs_usrbio.h` declares it. Its reads and writes go through rings
//! in shared memory, and so pass no other hook.

use core::ffi::c_int;
use core::ptr::with_exposed_provenance as pointer;

use aio::deferred::{End, Transfer};
use aio::usrbio;
use interpose::{Intercepted, Table, routes};
use logfile::{Direction, Layer, Operation};
use recorder::calls::handle::{Effect, Timed};
use recorder::calls::transfer::is_aligned;
use recorder::process;
use sys::clock::Span;

const LAYER: Layer = Layer::USRBIO;

/// The routes of its functions.
pub static ROUTES: Table = routes! {
    "hf3fs_reg_fd" => register,
    "hf3fs_dereg_fd" => deregister,
    "hf3fs_prep_io"/8 => prepare,
    "hf3fs_wait_for_ios" => wait,
    "hf3fs_iordestroy" => destroy,
};

/// The start of a `struct hf3fs_ior`.
#[repr(C)]
struct Ring {
    iov: [usize; 39],
    /// It names the ring: the structure itself is the job's, and may be moved.
    handle: usize,
    mount_point: [u8; 256],
    for_read: u8,
}

/// A `struct hf3fs_cqe`.
#[repr(C)]
struct Completion {
    index: i32,
    reserved: i32,
    result: i64,
    userdata: usize,
}

/// Makes the real call, and then lets `count` have its result and its span.
fn timed(call: &Intercepted<'_>, operation: Operation, count: impl FnOnce(c_int, Span)) -> usize {
    let timed = (!process::skips(LAYER)).then(|| Timed::begin(LAYER, operation, None)).flatten();
    let result = call.real();
    if let Some(timed) = timed {
        count(result as c_int, timed.stop());
    }
    result
}

fn direction(is_read: u8) -> Direction {
    if is_read != 0 { Direction::Read } else { Direction::Write }
}

/// The handle and direction of the ring that a call names.
///
/// # Safety
/// The call's first argument must be a ring.
unsafe fn ring(call: &Intercepted<'_>) -> Option<(usize, Direction)> {
    // SAFETY: 3FS reads the structure unless the pointer is null.
    let ring = unsafe { pointer::<Ring>(call.words[0]).as_ref() }?;
    Some((ring.handle, direction(ring.for_read)))
}

fn register(call: &Intercepted<'_>) -> usize {
    timed(call, Operation::OPEN, |result, span| {
        // It returns the negative of its copy of the descriptor.
        let registered = || usrbio::register(call.words[0] as c_int, result.wrapping_neg());
        let file = (result <= 0).then(registered).flatten();
        file.map(|file| file.count(span, Effect::Opened(0, &[])));
    })
}

fn deregister(call: &Intercepted<'_>) -> usize {
    timed(call, Operation::CLOSE, |_, span| {
        usrbio::deregister(call.words[0] as c_int).map(|file| file.count(span, Effect::Closed));
    })
}

unsafe fn prepare(call: &Intercepted<'_>) -> usize {
    let [_, _, is_read, buffer, fd, offset, len, ..] = *call.words;
    let (direction, fd) = (direction(is_read as u8), fd as c_int);
    timed(call, direction.into(), |slot, span| {
        // SAFETY: the call has been made.
        if let Some((ring, _)) = unsafe { ring(call) }.filter(|_| slot >= 0) {
            let aligned = is_aligned(pointer::<u8>(buffer));
            let what = Transfer { direction, offset: offset as u64, aligned };
            usrbio::prepared(ring, slot, fd, what, len as u64, span.start);
        } else if slot != -libc::EAGAIN {
            // A full ring is no failure: the job collects some results and tries again.
            usrbio::file(fd).map(|file| file.count(span, Effect::Failed(Some(direction))));
        }
    })
}

unsafe fn wait(call: &Intercepted<'_>) -> usize {
    // SAFETY: the call is about to be made.
    let Some((ring, direction)) = (unsafe { ring(call) }) else { return call.real() };
    timed(call, direction.into(), |count, _| {
        for n in 0..count.max(0) as usize {
            // SAFETY: the call has filled in `count` of them.
            let Completion { index, result, .. } =
                unsafe { pointer::<Completion>(call.words[1]).add(n).read() };
            usrbio::collected(ring, index, result.try_into().map_or(End::Failed, End::Moved));
        }
    })
}

unsafe fn destroy(call: &Intercepted<'_>) -> usize {
    // SAFETY: the call is about to be made.
    if let Some((ring, _)) = unsafe { ring(call) } {
        usrbio::give_up(|other| other == ring);
    }
    call.real()
}
