//! What the driver's and the runtime's copies have in common: from two ends and a size to an event.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Intercepted, Words};
use logfile::{Activity, Layer, Operation};
use recorder::calls::device::{Device, Event, Fate, Started};
use recorder::clock::{Span, Ticks};
use recorder::sys::thread;

use crate::cufile;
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

#[inline(always)]
fn numbered(number: Option<u16>) -> Device {
    Device { number, ..Device::default() }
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

    /// Its event, on this thread's device if its ends name none.
    fn event(self, fate: Fate) -> Event {
        let event = self.event_by_ends(fate);
        Event { device: numbered(event.device.number.or_else(query::current_device)), ..event }
    }

    #[inline(always)]
    fn event_by_ends(self, fate: Fate) -> Event {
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
        Event { activity, device: numbered(number), bytes: self.bytes, pinned, fate }
    }
}

/// A call that has returned, and whose events are still to be counted.
#[derive(Clone, Copy)]
struct Returned {
    layer: Layer,
    succeeded: bool,
    started: Started,
    span: Span,
    /// Whether it is a runtime call that was not seen to reach the driver.
    in_drivers_place: bool,
}

impl Returned {
    /// Counts an event whose device has only its number so far.
    #[inline(never)]
    fn count(self, event: Event) {
        let event = Event { device: query::device(event.device.number), ..event };
        event.count(self.layer, self.span);
        if self.in_drivers_place {
            event.count(Layer::CUDA, self.span);
        }
    }

    #[inline(never)]
    fn count_copy(self, copy: Copy, fate: Fate) {
        self.count(copy.event(fate));
    }

    /// What becomes of the copies of a call that has succeeded.
    #[inline(always)]
    fn fate(call: &Intercepted<'_>, order: Order) -> Fate {
        let per_thread = || call.route.name.to_bytes().ends_with(b"_ptsz");
        match order {
            Order::Blocking => {
                cufile::may_have_waited();
                Fate::Done
            }
            Order::OnStream(at) if query::is_capturing(call.words[at], per_thread) => {
                Fate::Captured
            }
            Order::OnStream(_) | Order::Later => Fate::Enqueued,
        }
    }
}

/// Whether the user has not asked to skip the layer. That never changes once it is known.
#[inline(always)]
fn is_wanted(layer: Layer) -> bool {
    static WANTED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];
    #[cold]
    #[inline(never)]
    fn learn(layer: Layer, wanted: &AtomicBool) -> bool {
        let is_skipped = recorder::process::skips(layer);
        if !is_skipped {
            wanted.store(true, Relaxed);
        }
        !is_skipped
    }
    let wanted = &WANTED[usize::from(layer != Layer::CUDA)];
    wanted.load(Relaxed) || learn(layer, wanted)
}

/// Makes the `real` call, and then lets `describe` count it, unless an outer hook will.
#[inline(always)]
fn counting(
    layer: Layer,
    operation: Operation,
    real: impl FnOnce() -> usize,
    describe: impl FnOnce(Returned),
) -> usize {
    let thread = thread::current();
    let inside = &thread.in_device;
    let (before, bit) = (inside.get(), if layer == Layer::CUDA { IN_DRIVER } else { IN_RUNTIME });
    let is_outermost = before & (bit | IN_DRIVER) == 0 && is_wanted(layer);
    let Some(started) = is_outermost.then(|| Started::now(layer, operation)).flatten() else {
        return real();
    };
    inside.set(if layer == Layer::CUDA { before | bit } else { bit | operation.0 << 4 });
    let result = real();
    let (span, errno) = (started.stop(), thread.errno());
    let saved = errno.get();
    let in_drivers_place = layer == Layer::CUDA_RUNTIME && inside.get() & REACHED_DRIVER == 0;
    describe(Returned { layer, succeeded: result as u32 == 0, started, span, in_drivers_place });
    // A runtime call may set a context up on its way, which does not make its copy counted.
    let reached = before & IN_RUNTIME != 0 && before >> 4 == operation.0;
    inside.set(if reached { before | REACHED_DRIVER } else { before });
    errno.set(saved);
    result
}

/// Counts a call that makes `count` copies. `nth` is asked for each once the call has succeeded, and
/// `failed` is what is known of one if it has not.
fn copies(
    call: &Intercepted<'_>,
    layer: Layer,
    order: Order,
    (count, nth): (usize, &dyn Fn(usize) -> Copy),
    failed: Copy,
) -> usize {
    let describe = |mut returned: Returned| {
        if !returned.succeeded {
            return returned.count_copy(failed, Fate::Failed);
        }
        let fate = Returned::fate(call, order);
        for index in 0..count {
            returned.count_copy(nth(index), fate);
            // A batch's time goes to its first copy.
            returned.span.start = returned.span.end;
        }
    };
    counting(layer, Operation::COPY, || call.real(), describe)
}

/// Counts a call whose arguments are the copy.
pub fn plain(call: &Intercepted<'_>, layer: Layer, order: Order, copy: Copy) -> usize {
    copies(call, layer, order, (1, &|_| copy), copy)
}

/// As [`plain`], for the driver's commonest copies: each gets code of its own, in which all that
/// its name says is constant.
///
/// # Safety
/// The function must have at most four arguments.
#[inline(always)]
pub unsafe fn common(call: &Intercepted<'_>, order: Order, copy: impl Fn(&Words) -> Copy) -> usize {
    counting(
        Layer::CUDA,
        Operation::COPY,
        // SAFETY: the caller's promise.
        || unsafe { call.real_in_registers() },
        #[inline(always)]
        |returned| match returned.succeeded.then(|| Returned::fate(call, order)) {
            Some(fate @ (Fate::Done | Fate::Enqueued)) => {
                let event = copy(call.words).event_by_ends(fate);
                let Event { activity, device, bytes, pinned, fate } = event;
                let Span { start, end } = returned.span;
                if device.number.is_none() {
                    count_first(activity, query::current_device(), bytes, pinned, fate, start, end);
                } else if event.count_again(returned.started, returned.span).is_none() {
                    count_first(activity, device.number, bytes, pinned, fate, start, end);
                }
            }
            other => {
                let Span { start, end } = returned.span;
                count_fruitless(copy(call.words), other.unwrap_or(Fate::Failed), start, end);
            }
        },
    )
}

/// The rare paths of [`common`] take their arguments one by one, so that its usual path need not
/// keep them in memory.
#[cold]
#[inline(never)]
fn count_first(
    activity: Activity,
    number: Option<u16>,
    bytes: u64,
    pinned: Option<bool>,
    fate: Fate,
    start: Ticks,
    end: Ticks,
) {
    let event = Event { activity, device: query::device(number), bytes, pinned, fate };
    event.count(Layer::CUDA, Span { start, end });
}

#[cold]
#[inline(never)]
fn count_fruitless(copy: Copy, fate: Fate, start: Ticks, end: Ticks) {
    let Event { activity, device, bytes, pinned, fate } = copy.event(fate);
    count_first(activity, device.number, bytes, pinned, fate, start, end);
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
    let nth = |index| copy(&unsafe { list.add(index).read_unaligned() });
    copies(call, layer, order, (count, &nth), Copy::UNREAD)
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
    copies(call, layer, order, (call.words[3], &nth), Copy::UNREAD)
}

/// Counts a wait for the device of the context in argument `context_at`, or of this thread's.
pub fn wait(call: &Intercepted<'_>, layer: Layer, context_at: Option<usize>) -> usize {
    let describe = |returned: Returned| {
        let number = match context_at {
            Some(at) if returned.succeeded => query::device_of(call.words[at]),
            _ => query::current_device(),
        };
        let fate = if returned.succeeded { Fate::Done } else { Fate::Failed };
        returned.count(Event::plain(Activity::SYNCHRONIZE, numbered(number), fate));
    };
    cufile::awaiting(call, || counting(layer, Operation::SYNC, || call.real(), describe))
}

/// Counts the start of the driver, or of a context on the device in argument `device_at`.
pub fn setup(call: &Intercepted<'_>, layer: Layer, device_at: Option<usize>) -> usize {
    let describe = |returned: Returned| {
        // Many programs only try, on a machine that has no device.
        if returned.succeeded {
            let number = device_at.and_then(|at| (call.words[at] as i32).try_into().ok());
            returned.count(Event::plain(Activity::SETUP, numbered(number), Fate::Done));
        }
    };
    counting(layer, Operation::SETUP, || call.real(), describe)
}
