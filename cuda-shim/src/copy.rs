//! What the driver's and the runtime's copies have in common: from two ends and a size to an event.

use interpose::Intercepted;
use logfile::{Activity, Layer, Operation};
use recorder::calls::device::{Event, Fate};
use recorder::calls::handle::Timed;
use recorder::clock::Span;
use recorder::sys::{errno, set_errno, thread};

use crate::layouts::{BatchOp, Operand};
use crate::query::{self, Memory};

/// Bits of the thread's `in_device`. Its upper half is the `Operation` of the runtime call.
const IN_DRIVER: u8 = 1;
const IN_RUNTIME: u8 = 2;
/// The runtime call in progress has been counted at the driver.
const REACHED_DRIVER: u8 = 4;

/// One end of a copy, as far as the call's name and arguments tell.
#[derive(Clone, Copy)]
pub enum End {
    /// Host memory at this address.
    Host(usize),
    /// Device memory at this address.
    Device(usize),
    /// An array or a symbol of the current device.
    OfDevice,
    /// Memory of the device with this number.
    OnDevice(usize),
    /// This address, wherever it is.
    Anywhere(usize),
    /// Not known: the call has refused the structure that would tell.
    Unread,
}

/// One copy.
#[derive(Clone, Copy)]
pub struct Copy {
    pub from: End,
    pub to: End,
    pub bytes: u64,
}

/// When a call's work is done.
#[derive(Clone, Copy)]
pub enum Order {
    /// Before it returns.
    Blocking,
    /// Later, on the stream in this argument.
    OnStream(usize),
    /// Later, on a stream whose place among the arguments is not known.
    Later,
}

/// The product of an extent's sides.
pub fn volume(extent: &[usize]) -> u64 {
    extent.iter().fold(1u64, |bytes, &side| bytes.saturating_mul(side as u64))
}

impl End {
    #[inline(always)]
    fn memory(self) -> (Option<bool>, Option<bool>, Option<u16>) {
        let (is_device, address) = match self {
            End::Host(address) => (Some(false), address),
            End::Device(address) => (Some(true), address),
            End::Anywhere(address) => (None, address),
            End::OfDevice => return (Some(true), None, None),
            End::OnDevice(number) => return (Some(true), None, (number as i32).try_into().ok()),
            End::Unread => return (None, None, None),
        };
        match query::memory_at(address) {
            Some(Memory::Host(pinned)) => {
                (is_device.or(Some(false)), Some(pinned).filter(|_| is_device != Some(true)), None)
            }
            Some(Memory::Device(number)) => (is_device.or(Some(true)), None, number),
            None => (is_device, None, None),
        }
    }
}

impl Copy {
    /// One whose description the call has refused.
    pub const UNREAD: Copy = Copy { from: End::Unread, to: End::Unread, bytes: 0 };

    /// One of a 3D batch.
    pub fn of_batch(op: &BatchOp) -> Copy {
        let array = [op.from, op.to].into_iter().find(|end| end.kind == Operand::ARRAY);
        let end = |end: Operand| {
            if end.kind == Operand::ARRAY { End::OfDevice } else { End::Anywhere(end.handle) }
        };
        let element = array.map_or(1, |array| query::element_size(array.handle));
        Copy {
            from: end(op.from),
            to: end(op.to),
            bytes: volume(&op.extent).saturating_mul(element),
        }
    }

    #[inline(always)]
    fn event(self, fate: Fate) -> Event {
        let (from_device, from_pinned, from_number) = self.from.memory();
        let (to_device, to_pinned, to_number) = self.to.memory();
        let (activity, pinned, number) = match from_device.zip(to_device) {
            Some((false, true)) => (Activity::HOST_TO_DEVICE, from_pinned, to_number),
            Some((true, false)) => (Activity::DEVICE_TO_HOST, to_pinned, from_number),
            Some((true, true)) => (Activity::DEVICE_TO_DEVICE, None, to_number),
            Some((false, false)) => (Activity::HOST_TO_HOST, None, None),
            None => (Activity::UNKNOWN_DIRECTION, None, None),
        };
        // Without its host, a copy between devices may be done after its call in any case.
        let fate = if fate == Fate::Done && activity == Activity::DEVICE_TO_DEVICE {
            Fate::Enqueued
        } else {
            fate
        };
        let device = query::device(number.or_else(query::current_device));
        Event { activity, device, bytes: self.bytes, pinned, fate }
    }
}

/// Makes the real call, and hands `describe` whether it succeeded and a way to count its events.
#[inline(always)]
fn counting(
    call: &Intercepted<'_>,
    layer: Layer,
    operation: Operation,
    describe: impl FnOnce(bool, &mut dyn FnMut(Event)),
) -> usize {
    let inside = &thread::current().in_device;
    let (before, bit) = (inside.get(), if layer == Layer::CUDA { IN_DRIVER } else { IN_RUNTIME });
    let is_outermost = before & (bit | IN_DRIVER) == 0 && !recorder::process::skips(layer);
    let Some(timed) = is_outermost.then(|| Timed::begin(layer, operation, None)).flatten() else {
        return call.real();
    };
    inside.set(if layer == Layer::CUDA { before | bit } else { bit | operation.0 << 4 });
    let result = call.real();
    let (mut span, saved) = (timed.stop(), errno());
    let in_drivers_place = layer == Layer::CUDA_RUNTIME && inside.get() & REACHED_DRIVER == 0;
    describe(result as u32 == 0, &mut |event| {
        event.count(layer, span);
        if in_drivers_place {
            event.count(Layer::CUDA, span);
        }
        // A batch's time goes to its first copy.
        span = Span { start: span.end, ..span };
    });
    // A runtime call may set a context up on its way, which does not make its copy counted.
    let reached = before & IN_RUNTIME != 0 && before >> 4 == operation.0;
    inside.set(if reached { before | REACHED_DRIVER } else { before });
    set_errno(saved);
    result
}

/// Counts a call that makes `count` copies. `nth` is asked for each once the call has succeeded, and
/// `failed` for what is known of one if it has not.
#[inline(always)]
pub fn copies(
    call: &Intercepted<'_>,
    layer: Layer,
    order: Order,
    count: usize,
    nth: impl Fn(usize) -> Copy,
    failed: impl FnOnce() -> Copy,
) -> usize {
    counting(call, layer, Operation::COPY, |succeeded, record| {
        let per_thread = || call.route.name.to_bytes().ends_with(b"_ptsz");
        let fate = match order {
            _ if !succeeded => return record(failed().event(Fate::Failed)),
            Order::Blocking => Fate::Done,
            Order::OnStream(at) if query::is_capturing(call.words[at], per_thread) => {
                Fate::Captured
            }
            Order::OnStream(_) | Order::Later => Fate::Enqueued,
        };
        (0..count).for_each(|index| record(nth(index).event(fate)));
    })
}

/// Counts a call whose arguments are the copy.
#[inline(never)]
pub fn plain(call: &Intercepted<'_>, layer: Layer, order: Order, copy: Copy) -> usize {
    copies(call, layer, order, 1, |_| copy, || copy)
}

/// Counts a call whose argument `at` points at `count` structures that describe a copy each.
///
/// # Safety
/// That must be so.
pub unsafe fn described<T>(
    call: &Intercepted<'_>,
    layer: Layer,
    order: Order,
    (at, count): (usize, usize),
    copy: fn(&T) -> Copy,
) -> usize {
    let list = core::ptr::with_exposed_provenance::<T>(call.words[at]);
    // SAFETY: the call has succeeded, and so has read them all.
    copies(
        call,
        layer,
        order,
        count,
        |index| copy(&unsafe { list.add(index).read_unaligned() }),
        || Copy::UNREAD,
    )
}

/// Counts a batch: targets, sources, sizes, and their number.
///
/// # Safety
/// Those must be its first arguments.
pub unsafe fn batch(call: &Intercepted<'_>, layer: Layer, order: Order) -> usize {
    // SAFETY: the call has succeeded, and so has read all three lists.
    let item = |list: usize, index| unsafe {
        core::ptr::with_exposed_provenance::<usize>(call.words[list]).add(index).read()
    };
    let nth = |index| Copy {
        to: End::Anywhere(item(0, index)),
        from: End::Anywhere(item(1, index)),
        bytes: item(2, index) as u64,
    };
    copies(call, layer, order, call.words[3], nth, || Copy::UNREAD)
}

/// Counts a wait for the device of this thread's context.
pub fn wait(call: &Intercepted<'_>, layer: Layer) -> usize {
    counting(call, layer, Operation::SYNC, |succeeded, record| {
        record(outcome(Activity::SYNCHRONIZE, query::current_device(), succeeded));
    })
}

/// Counts the start of the driver, or of a context on the device in argument `device_at`.
pub fn setup(call: &Intercepted<'_>, layer: Layer, device_at: Option<usize>) -> usize {
    counting(call, layer, Operation::SETUP, |succeeded, record| {
        // Many programs only try, on a machine that has no device.
        if succeeded {
            record(outcome(
                Activity::SETUP,
                device_at.and_then(|at| (call.words[at] as i32).try_into().ok()),
                true,
            ));
        }
    })
}

fn outcome(activity: Activity, number: Option<u16>, succeeded: bool) -> Event {
    Event::plain(activity, query::device(number), if succeeded { Fate::Done } else { Fate::Failed })
}
