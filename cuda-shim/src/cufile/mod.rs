//! cuFile's functions. Those that return a `CUfileError_t` have its status in the lower half.

mod fallback;
mod layouts;
mod queued;

use core::ffi::c_int;
use core::ptr::with_exposed_provenance as pointer;

use aio::cufile::{Handle, Transfer};
use interpose::{Intercepted, Table, routes};
use logfile::Direction::{self, Read, Write};
use logfile::{Counter, Layer, Operation};
use recorder::calls::handle::{Effect, File, Timed};
use recorder::calls::transfer::is_aligned;
use recorder::{calls, process};
use sys::clock::Span;
use sys::peek::peek;
use sys::{arch, keeping_errno, thread};

use self::layouts::{Description, OPAQUE_FD, Part};
pub use queued::{awaiting, may_have_waited};

const LAYER: Layer = Layer::CUFILE;

/// The routes of cuFile's functions.
pub static CUFILE: Table = routes! {
    "cuFileDriverOpen" "cuFileDriverClose" "cuFileDriverClose_v2" => driver,
    "cuFileHandleRegister" => register_handle,
    "cuFileHandleDeregister" => deregister_handle,
    "cuFileBufRegister" => |call| register_buffer(call, Some(call.words[1] as u64)),
    "cuFileBufDeregister" => |call| register_buffer(call, None),
    "cuFileBatchIOSubmit" => queued::submit,
    "cuFileBatchIOGetStatus" => queued::collect,
    "cuFileBatchIOCancel" => queued::cancel,
    "cuFileBatchIODestroy" => queued::destroy,
    "cuFileReadAsync"/7 => |call| queued::enqueue(call, Read),
    "cuFileWriteAsync"/7 => |call| queued::enqueue(call, Write),
    "cuFileStreamRegister" => |call| queued::register_stream(call, call.words[1] as u32),
    "cuFileStreamDeregister" => |call| queued::register_stream(call, 0),
    "cuFileRead" => |call| plain(call, Read),
    "cuFileWrite" => |call| plain(call, Write),
    "cuFileReadv" => |call| vectored(call, Read),
    "cuFileWritev" => |call| vectored(call, Write),
};

/// Whether cuFile is the caller. It lets C++ exceptions out, so a hook that is not well above this
/// one on the stack has been left.
#[inline]
fn is_inside() -> bool {
    // Between two hooks lie at least the arguments that one passes on and the other gathers.
    const FRAMES: usize = 192;
    arch::stack_pointer() + FRAMES < thread::current().in_cufile.get()
}

/// Whether the call that is about to be made is to be counted.
fn is_counted() -> bool {
    !is_inside() && process::is_recording() && !process::skips(LAYER)
}

/// Makes the real call, and hands its result and its time to `count`.
fn counting(
    call: &Intercepted<'_>,
    operation: Operation,
    file: Option<File>,
    count: impl FnOnce(usize, Span),
) -> usize {
    let Some(timed) = is_counted().then(|| Timed::begin(LAYER, operation, file)).flatten() else {
        return call.real();
    };
    let inside = &thread::current().in_cufile;
    inside.set(arch::stack_pointer());
    let result = call.real();
    let span = timed.stop();
    keeping_errno(|| count(result, span));
    inside.set(0);
    result
}

fn succeeded(result: usize) -> bool {
    result as u32 == 0
}

/// Owns up to a transfer on a handle that is no descriptor's, and so has no name.
fn lose() {
    calls::count(Counter::LostCalls, 1);
}

fn driver(call: &Intercepted<'_>) -> usize {
    counting(call, Operation::SETUP, None, |result, span| {
        // Many programs only try, on a machine that has no device.
        if succeeded(result) {
            calls::count(Counter::DriverTime, span.ticks());
        }
    })
}

unsafe fn register_handle(call: &Intercepted<'_>) -> usize {
    let description = is_counted().then(|| peek::<Description>(call.words[1])).flatten();
    let fd = description.filter(|of| of.kind == OPAQUE_FD).map(|of| of.handle as c_int);
    let file = fd.and_then(|fd| File::of_descriptor(LAYER, fd));
    counting(call, Operation::OPEN, file, |result, span| {
        if !succeeded(result) {
            file.and_then(|file| file.count(span, Effect::Failed(None)));
            return;
        }
        // SAFETY: the call has stored a handle there.
        let id = unsafe { call.read(0) };
        match file.zip(fd) {
            Some((file, fd)) => {
                fallback::watch(call);
                Handle::register(id, file, fd);
                file.count(span, Effect::Opened(0, &[]));
            }
            None => _ = Handle::forget(id),
        }
    })
}

fn deregister_handle(call: &Intercepted<'_>) -> usize {
    // First, since another thread may be given the same handle before the call has returned.
    let file = Handle::forget(call.words[0] as u64).map(|handle| handle.file);
    counting(call, Operation::CLOSE, file, |_, span| {
        file.and_then(|file| file.count(span, Effect::Closed));
    })
}

/// Counts the registration of a buffer of `length` bytes, or with none its deregistration.
fn register_buffer(call: &Intercepted<'_>, length: Option<u64>) -> usize {
    counting(call, Operation::SETUP, None, |result, span| {
        calls::count(Counter::RegistrationTime, span.ticks());
        match length {
            Some(length) if succeeded(result) => {
                calls::count(Counter::BufferRegistrations, 1);
                calls::count(Counter::BytesRegistered, length);
            }
            Some(_) => calls::count(Counter::FailedRegistrations, 1),
            None => {}
        }
    })
}

/// Counts a transfer whose handle and offset are its first and fourth arguments. `on_success` tells
/// whether its memory is aligned.
fn transfer(
    call: &Intercepted<'_>,
    direction: Direction,
    on_success: impl FnOnce(File) -> bool,
) -> usize {
    let handle = Handle::find(call.words[0] as u64);
    counting(call, direction.into(), handle.map(|handle| handle.file), |result, span| {
        let (result, offset) = (result as isize, call.words[3] as u64);
        match handle {
            Some(handle) => {
                let aligned = result < 0 || on_success(handle.file);
                handle.transferred(span, Transfer { direction, offset, aligned }, result);
            }
            None if result >= 0 => lose(),
            None => {}
        }
    })
}

fn plain(call: &Intercepted<'_>, direction: Direction) -> usize {
    let memory = pointer::<u8>(call.words[1].wrapping_add(call.words[4]));
    transfer(call, direction, |_| is_aligned(memory))
}

unsafe fn vectored(call: &Intercepted<'_>, direction: Direction) -> usize {
    transfer(call, direction, |file| {
        file.add(&[(Counter::VectoredTransfers, 1)]);
        // SAFETY: the call has succeeded, and so has read all the parts.
        let part = |index| unsafe { pointer::<Part>(call.words[1]).add(index).read_unaligned() };
        (0..call.words[2]).all(|index| is_aligned(pointer::<u8>(part(index).base)))
    })
}
