//! What the library asks OpenCL, about objects that a call has just accepted. No query waits or
//! changes anything, and each may be missing or refused: the answer is then unknown.

use core::ffi::{CStr, c_void};
use core::mem::transmute;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Intercepted, find_next};
use recorder::calls::device::Device;
use sys::registry::Registry;

use super::memory::Memory;

const CL_DEVICE_TYPE_ALL: usize = 0xffff_ffff;
const CL_DEVICE_PLATFORM: usize = 0x1031;
const CL_DEVICE_UUID_KHR: usize = 0x106a;
const CL_CONTEXT_DEVICES: usize = 0x1081;
const CL_QUEUE_CONTEXT: usize = 0x1090;
const CL_QUEUE_DEVICE: usize = 0x1091;
const CL_EVENT_COMMAND_QUEUE: usize = 0x11d0;
const CL_MEM_ALLOC_TYPE_INTEL: usize = 0x419a;
const CL_MEM_TYPE_UNKNOWN_INTEL: usize = 0x4196;
const CL_MEM_TYPE_HOST_INTEL: usize = 0x4197;
const CL_MEM_TYPE_DEVICE_INTEL: usize = 0x4198;
const CL_MEM_TYPE_SHARED_INTEL: usize = 0x4199;

const MOST_DEVICES: usize = 64;

/// The functions that are asked.
#[derive(Clone, Copy)]
enum Query {
    Queue,
    Event,
    Context,
    Device,
    Devices,
    Extension,
}

const NAMES: [&CStr; 6] = [
    c"clGetCommandQueueInfo",
    c"clGetEventInfo",
    c"clGetContextInfo",
    c"clGetDeviceInfo",
    c"clGetDeviceIDs",
    c"clGetExtensionFunctionAddressForPlatform",
];

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// What is known of a device.
#[derive(Clone, Copy)]
struct Known {
    device: Device,
    /// Its platform's `clGetMemAllocInfoINTEL`.
    describe_memory: Option<Function>,
}

/// The functions that go with the one that was called: its own library's, or else the loader's.
fn function(call: &Intercepted<'_>, query: Query) -> Option<Function> {
    let learn = |library: interpose::Loaded| {
        Some(NAMES.map(|name| {
            let found = library.find(name).or_else(|| find_next(name))?;
            // SAFETY: a C function ignores further arguments.
            Some(unsafe { transmute::<NonNull<c_void>, Function>(found) })
        }))
    };
    // SAFETY: this is all that OpenCL's handlers ask for.
    unsafe { call.library(learn) }?[query as usize]
}

fn out<T>(value: &mut T) -> usize {
    ptr::from_mut(value).expose_provenance()
}

/// A property of an object. `T` consists of integers.
fn info<T: Default>(call: &Intercepted<'_>, query: Query, of: usize, name: usize) -> Option<T> {
    let (ask, mut value) = (function(call, query).filter(|_| of != 0)?, T::default());
    // SAFETY: the object is valid, and the function stores no more than it has room for.
    (unsafe { ask(of, name, size_of::<T>(), out(&mut value), 0, 0) } as u32 == 0).then_some(value)
}

fn known(call: &Intercepted<'_>, id: usize) -> Known {
    static DEVICES: Registry<Known> = Registry::new();
    DEVICES.get(id as u64).unwrap_or_else(|| {
        let known = learn(call, id);
        DEVICES.insert(id as u64, known);
        known
    })
}

/// A device's number is its place in its platform's list, or the next free one if a device of
/// another platform has that.
#[cold]
fn learn(call: &Intercepted<'_>, id: usize) -> Known {
    // Relaxed: each word stands alone.
    static NUMBERED: [AtomicUsize; MOST_DEVICES] = [const { AtomicUsize::new(0) }; MOST_DEVICES];
    let platform = info::<usize>(call, Query::Device, id, CL_DEVICE_PLATFORM);
    let ask = |query| function(call, query).zip(platform);
    let mut listed = [0usize; MOST_DEVICES];
    if let Some((list, platform)) = ask(Query::Devices) {
        // SAFETY: it stores no more devices than it has room for.
        unsafe { list(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, out(&mut listed), 0, 0) };
    }
    let claim = |&number: &usize| {
        let holder = NUMBERED[number].compare_exchange(0, id, Relaxed, Relaxed);
        holder.is_ok() || holder == Err(id)
    };
    let first = listed.iter().position(|&other| other == id).unwrap_or(0);
    let number = (first..MOST_DEVICES).find(claim).map(|number| number as u16);
    let uuid = info::<[[u8; 8]; 2]>(call, Query::Device, id, CL_DEVICE_UUID_KHR);
    let describe_memory = ask(Query::Extension).and_then(|(find, platform)| {
        let name = c"clGetMemAllocInfoINTEL".as_ptr().expose_provenance();
        // SAFETY: it returns null or the function of that name.
        unsafe { transmute::<usize, Option<Function>>(find(platform, name, 0, 0, 0, 0)) }
    });
    let uuid = uuid.unwrap_or_default().map(u64::from_be_bytes);
    Known { device: Device { number, uuid }, describe_memory }
}

fn device(call: &Intercepted<'_>, id: Option<usize>) -> Device {
    id.filter(|&id| id != 0).map(|id| known(call, id).device).unwrap_or_default()
}

pub fn device_of_queue(call: &Intercepted<'_>, queue: usize) -> Device {
    device(call, info(call, Query::Queue, queue, CL_QUEUE_DEVICE))
}

/// A user's event has no queue, and so no device.
pub fn device_of_event(call: &Intercepted<'_>, event: usize) -> Device {
    device_of_queue(call, info(call, Query::Event, event, CL_EVENT_COMMAND_QUEUE).unwrap_or(0))
}

/// Unknown for a context of several devices, whose list does not fit.
pub fn device_of_context(call: &Intercepted<'_>, context: usize) -> Device {
    device(call, info(call, Query::Context, context, CL_CONTEXT_DEVICES))
}

/// What the USM extension knows of an address, in the context of `queue`.
pub fn memory_at(call: &Intercepted<'_>, queue: usize, address: usize) -> Option<Memory> {
    let ask = known(call, info(call, Query::Queue, queue, CL_QUEUE_DEVICE)?).describe_memory?;
    let (context, mut kind) = (info(call, Query::Queue, queue, CL_QUEUE_CONTEXT)?, 0u32);
    // SAFETY: any address may be asked about, and the answer is a `cl_uint`.
    let status = unsafe { ask(context, address, CL_MEM_ALLOC_TYPE_INTEL, 4, out(&mut kind), 0) };
    match kind as usize {
        _ if status as u32 != 0 => None,
        CL_MEM_TYPE_UNKNOWN_INTEL => Some(Memory::Pageable),
        CL_MEM_TYPE_HOST_INTEL => Some(Memory::Pinned),
        CL_MEM_TYPE_DEVICE_INTEL => Some(Memory::Device),
        CL_MEM_TYPE_SHARED_INTEL => Some(Memory::Shared),
        _ => None,
    }
}
