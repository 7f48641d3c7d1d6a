//! OpenCL's copies, waits and set-up. No OpenCL is linked.

mod copy;
mod memory;
mod query;

use core::ffi::c_void;
use core::ptr::{NonNull, with_exposed_provenance as pointer, with_exposed_provenance_mut};

use interpose::{Intercepted, Name, Table, routes};
use logfile::{Activity, Layer, Operation};
use recorder::calls::device::{Device, Event, Fate};
use recorder::calls::handle::Timed;
use recorder::process;
use sys::peek::peek;
use sys::{keeping_errno, thread};

use self::copy::Size::{Bytes, Region};
use self::copy::{between_buffers, between_pointers, map_buffer, map_svm, unmap, with_host};
use self::memory::Memory;

const LAYER: Layer = Layer::OPENCL;
/// This layer's bit of the thread's `in_device`.
const INSIDE: u8 = 8;
/// `CL_MEM_SVM_FINE_GRAIN_BUFFER`.
const FINE_GRAIN: usize = 1 << 10;

/// The routes of OpenCL's functions.
pub static ROUTES: Table = routes! {
    "clEnqueueReadBuffer"/9 => |call| with_host(call, Activity::DEVICE_TO_HOST, Bytes(4), 5),
    "clEnqueueWriteBuffer"/9 => |call| with_host(call, Activity::HOST_TO_DEVICE, Bytes(4), 5),
    "clEnqueueReadBufferRect"/14 => |call| with_host(call, Activity::DEVICE_TO_HOST, Region(5), 10),
    "clEnqueueWriteBufferRect"/14
        => |call| with_host(call, Activity::HOST_TO_DEVICE, Region(5), 10),
    "clEnqueueCopyBuffer"/9 => |call| between_buffers(call, Bytes(5)),
    "clEnqueueCopyBufferRect"/13 => |call| between_buffers(call, Region(5)),
    "clEnqueueUnmapMemObject" => |call| unmap(call, call.words[1], call.words[2]),
    "clEnqueueSVMMemcpy"/8 => between_pointers,
    "clEnqueueSVMMap"/8 => map_svm,
    "clEnqueueSVMUnmap" => |call| unmap(call, 0, call.words[1]),
    "clSVMFree" => free,
    "clEnqueueSVMFree"/8 => free_later,
    "clFinish" => |call| wait(call, || query::device_of_queue(call, call.words[0])),
    "clWaitForEvents" => |call| wait(call, || query::device_of_event(call, call.read(1))),
    "clEnqueueMemcpyINTEL"/8 => between_pointers,
    "clMemFreeINTEL" "clMemBlockingFreeINTEL" => free,
    "clCreateContext" "clCreateContextFromType" => create_context,
    "clEnqueueMapBuffer"/10 => map_buffer,
    "clSVMAlloc" => |call| {
        allocate(call, 2, if call.words[1] & FINE_GRAIN == 0 { Memory::Device } else { Memory::Shared })
    },
    "clGetExtensionFunctionAddress" => |call| look_up(call, 0),
    "clGetExtensionFunctionAddressForPlatform" => |call| look_up(call, 1),
    "clHostMemAllocINTEL" => |call| allocate(call, 2, Memory::Pinned),
    "clDeviceMemAllocINTEL" => |call| allocate(call, 3, Memory::Device),
    "clSharedMemAllocINTEL" => |call| allocate(call, 3, Memory::Shared),
};

/// Hands the real call to `counted`, unless it is one that the ICD loader or an implementation
/// makes on behalf of another.
#[inline]
fn once(call: &Intercepted<'_>, counted: impl FnOnce() -> usize) -> usize {
    let thread = thread::current();
    let before = thread.in_device.get();
    if before & INSIDE != 0 {
        return call.real();
    }
    thread.in_device.set(before | INSIDE);
    let is_counted = process::is_recording() && !process::skips(LAYER);
    let result = if is_counted { counted() } else { call.real() };
    thread.in_device.set(before);
    result
}

/// Makes the real call, and counts the event that `describe` makes of its result.
#[inline]
fn counting(
    call: &Intercepted<'_>,
    operation: Operation,
    describe: impl FnOnce(usize) -> Option<Event>,
) -> usize {
    once(call, || {
        let Some(timed) = Timed::begin(LAYER, operation, None) else { return call.real() };
        let result = call.real();
        let span = timed.stop();
        keeping_errno(|| describe(result).and_then(|event| event.count(LAYER, span)));
        result
    })
}

fn succeeded(status: usize) -> bool {
    status as u32 == 0
}

/// A call that failed. Its handles may be none, so nothing is asked about them.
fn failure(activity: Activity) -> Event {
    Event::plain(activity, Device::default(), Fate::Failed)
}

/// Counts a wait. `device` is asked once it has succeeded.
fn wait(call: &Intercepted<'_>, device: impl FnOnce() -> Device) -> usize {
    counting(call, Operation::SYNC, |status| {
        let done = || Event::plain(Activity::SYNCHRONIZE, device(), Fate::Done);
        Some(if succeeded(status) { done() } else { failure(Activity::SYNCHRONIZE) })
    })
}

fn create_context(call: &Intercepted<'_>) -> usize {
    counting(call, Operation::SETUP, |context| {
        let device = || query::device_of_context(call, context);
        // Many programs only try, on a machine that has no device.
        (context != 0).then(|| Event::plain(Activity::SETUP, device(), Fate::Done))
    })
}

fn allocate(call: &Intercepted<'_>, size_at: usize, kind: Memory) -> usize {
    once(call, || {
        let address = call.real();
        if address != 0 {
            memory::allocated(address, call.words[size_at], kind);
        }
        address
    })
}

fn free(call: &Intercepted<'_>) -> usize {
    once(call, || {
        // First, since another thread may be given the address before the call has returned.
        memory::freed(call.words[1]);
        call.real()
    })
}

fn free_later(call: &Intercepted<'_>) -> usize {
    once(call, || {
        let nth = |index: usize| peek(call.words[2].wrapping_add(index * size_of::<usize>()));
        let addresses = (0..call.words[1] as u32 as usize).map_while(nth);
        addresses.for_each(memory::freed);
        call.real()
    })
}

/// Hands out a wrapped function in place of one that has a route.
///
/// # Safety
/// Argument `name_at` must be the function's name.
unsafe fn look_up(call: &Intercepted<'_>, name_at: usize) -> usize {
    once(call, || {
        let found = NonNull::new(with_exposed_provenance_mut::<c_void>(call.real()));
        found.map_or(0, |found| {
            // SAFETY: a function was found by this name, so it is a C string.
            let route = ROUTES.route(unsafe { Name::at(pointer(call.words[name_at])) });
            let route = route.filter(|_| process::is_recording() && !process::skips(LAYER));
            route.map_or(found, |route| route.wrap(found)).as_ptr().expose_provenance()
        })
    })
}
