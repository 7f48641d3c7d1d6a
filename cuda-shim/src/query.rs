//! What the library asks the driver. No query synchronises or changes anything, and each may be
//! missing or refused: the answer is then unknown.

use core::ffi::{CStr, c_int, c_void};
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use interpose::Real;
use recorder::calls::device::{Device, UNKNOWN_DEVICE};

use crate::layouts::{ArrayDescriptor, memory};

/// `CU_POINTER_ATTRIBUTE_MEMORY_TYPE` and `CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL`.
static ATTRIBUTES: [c_int; 2] = [2, 9];
/// `CU_STREAM_LEGACY`, which cannot be captured, and `CU_STREAM_PER_THREAD`.
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

/// A function of the driver that may be missing.
struct Query(Real);

impl Query {
    const fn new(name: &'static CStr) -> Query {
        Query(Real::new(name))
    }

    /// Calls it, and tells whether it answered.
    #[inline(always)]
    unsafe fn ask(&'static self, [a, b, c, d]: [usize; 4]) -> bool {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
        let Some(address) = self.0.get() else { return false };
        // SAFETY: the caller passes what the function of this name expects.
        unsafe { core::mem::transmute::<NonNull<c_void>, Function>(address)(a, b, c, d) == 0 }
    }
}

fn out<T>(value: &mut T) -> usize {
    core::ptr::from_mut(value).expose_provenance()
}

/// What an address is.
#[derive(Clone, Copy)]
pub enum Memory {
    /// Host memory, and whether it is pinned.
    Host(bool),
    /// A device's memory, or managed memory, and the device's number.
    Device(Option<u16>),
}

/// What the driver knows of an address.
#[inline(always)]
pub fn memory_at(address: usize) -> Option<Memory> {
    static QUERY: Query = Query::new(c"cuPointerGetAttributes");
    let mut found = [0, u32::MAX];
    let mut answers = found.each_mut().map(out);
    let attributes = ATTRIBUTES.as_ptr().expose_provenance();
    // SAFETY: two attributes, and a place for each. Any address may be asked about.
    unsafe { QUERY.ask([2, attributes, out(&mut answers), address]) }.then(|| match found[0] {
        // The driver has never heard of pageable memory.
        0 => Memory::Host(false),
        memory::HOST => Memory::Host(true),
        // With the bound as a branch, the checks of the number further on fall away.
        _ if found[1] < u32::from(UNKNOWN_DEVICE) => Memory::Device(Some(found[1] as u16)),
        _ => Memory::Device(None),
    })
}

/// Whether an address is in managed memory.
#[cold]
pub fn is_managed(address: usize) -> bool {
    static QUERY: Query = Query::new(c"cuPointerGetAttributes");
    /// `CU_POINTER_ATTRIBUTE_IS_MANAGED`.
    const IS_MANAGED: c_int = 8;
    let mut answer = 0u32;
    // SAFETY: one attribute, and a place for it. Any address may be asked about.
    unsafe { QUERY.ask([1, out(&mut { IS_MANAGED }), out(&mut out(&mut answer)), address]) };
    answer != 0
}

/// The device of this thread's context.
#[inline(never)]
pub fn current_device() -> Option<u16> {
    static QUERY: Query = Query::new(c"cuCtxGetDevice");
    let mut device: c_int = -1;
    // SAFETY: it stores one integer.
    unsafe { QUERY.ask([out(&mut device), 0, 0, 0]) }.then(|| device.try_into().ok())?
}

/// The device of a context, or of this thread's if that is null.
pub fn device_of(context: usize) -> Option<u16> {
    static QUERY: Query = Query::new(c"cuCtxGetDevice_v2");
    let mut device: c_int = -1;
    // SAFETY: the context has just been accepted, and the call stores one integer.
    unsafe { QUERY.ask([out(&mut device), context, 0, 0]) }.then(|| device.try_into().ok())?
}

/// This thread's context, or zero.
pub fn current_context() -> usize {
    static QUERY: Query = Query::new(c"cuCtxGetCurrent");
    let mut context = 0usize;
    // SAFETY: it stores one pointer.
    unsafe { QUERY.ask([out(&mut context), 0, 0, 0]) };
    context
}

/// The device with this number. Its UUID is asked for once.
#[inline(always)]
pub fn device(number: Option<u16>) -> Device {
    static KNOWN: [(AtomicBool, [AtomicU64; 2]); 64] =
        [const { (AtomicBool::new(false), [AtomicU64::new(0), AtomicU64::new(0)]) }; 64];
    #[cold]
    fn learn(number: u16, (asked, halves): &(AtomicBool, [AtomicU64; 2])) {
        // The first version gives the whole GPU's UUID for a slice of it, which is what NVML
        // samples.
        static QUERIES: [Query; 2] =
            [Query::new(c"cuDeviceGetUuid"), Query::new(c"cuDeviceGetUuid_v2")];
        let mut uuid = [[0u8; 8]; 2];
        // SAFETY: it stores 16 bytes.
        if QUERIES.iter().any(|query| unsafe { query.ask([out(&mut uuid), number.into(), 0, 0]) }) {
            halves
                .iter()
                .zip(uuid)
                .for_each(|(half, bytes)| half.store(u64::from_be_bytes(bytes), Relaxed));
        }
        // Pairs with the load below, which so sees both halves.
        asked.store(true, Release);
    }
    let uuid = number.and_then(|number| {
        let known = KNOWN.get(usize::from(number))?;
        if !known.0.load(Acquire) {
            learn(number, known);
        }
        Some([0, 1].map(|half| known.1[half].load(Relaxed)))
    });
    Device { number, uuid: uuid.unwrap_or_default() }
}

/// Whether work on `stream` goes into a graph. `per_thread` says what the null stream is.
#[inline(always)]
pub fn is_capturing(stream: usize, per_thread: impl FnOnce() -> bool) -> bool {
    static QUERY: Query = Query::new(c"cuStreamIsCapturing");
    let stream = match stream {
        0 if per_thread() => PER_THREAD_STREAM,
        0 | LEGACY_STREAM => return false,
        other => other,
    };
    let mut status: c_int = 0;
    // SAFETY: the stream has just been accepted, and the call stores one integer.
    unsafe { QUERY.ask([stream, out(&mut status), 0, 0]) && status != 0 }
}

/// The bytes of an element of an array that a copy has accepted; 1 if that is not known.
pub fn element_size(array: usize) -> u64 {
    static QUERY: Query = Query::new(c"cuArray3DGetDescriptor_v2");
    let mut descriptor = ArrayDescriptor::default();
    // SAFETY: it fills in a descriptor. The runtime's arrays are the driver's.
    unsafe { QUERY.ask([out(&mut descriptor), array, 0, 0]) };
    let channel = match descriptor.format {
        0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => 1,
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2,
        0x03 | 0x0a | 0x20 => 4,
        // Four channels in one word.
        0x50 => return 4,
        _ => return 1,
    };
    channel * u64::from(descriptor.channels.max(1))
}
