//! Making and counting a copy, a wait or a set-up, of the driver's or of the runtime's.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use interpose::{Intercepted, Words};
use logfile::{Activity, Layer, Operation};
use recorder::calls::device::{Event, Fate, Started};
use sys::clock::{Span, Ticks};
use sys::thread;

use crate::ends::{Copy, End, Way, numbered};
use crate::{cufile, query};

/// Bits of the thread's `in_device`. Its upper half is the `Operation` of the runtime call.
const IN_DRIVER: u8 = 1;
const IN_RUNTIME: u8 = 2;
/// The runtime call in progress has been counted at the driver.
const REACHED_DRIVER: u8 = 4;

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

/// A call that has returned, and whose events are still to be counted.
#[derive(Clone, Copy)]
struct Returned {
    layer: Layer,
    succeeded: bool,
    started: Started,
    span: Span,
    /// Whether it is a runtime call that was not seen to reach the driver.
    in_drivers_place: bool,
    /// Whether a runtime call has made it.
    is_in_runtime: bool,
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
    let (succeeded, is_in_runtime) = (result as u32 == 0, before & IN_RUNTIME != 0);
    describe(Returned { layer, succeeded, started, span, in_drivers_place, is_in_runtime });
    // A runtime call may set a context up on its way, which does not make its copy counted.
    let reached = is_in_runtime && before >> 4 == operation.0;
    inside.set(if reached { before | REACHED_DRIVER } else { before });
    errno.set(saved);
    result
}

/// Counts a call that makes `count` copies. `nth` is asked for each once the call has succeeded,
/// and `failed` is what is known of one if it has not.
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
/// The function must have at most six arguments.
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
                let copy = copy(call.words);
                let way = copy.way(fate);
                if returned.is_in_runtime {
                    thread::current().copy_ends.set(way.noted());
                }
                let event = way.event(copy.bytes, fate);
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

/// As [`plain`], for the runtime's commonest copies. The runtime hands each to one of the driver's
/// [`common`] ones, whose hook has then asked the driver all that there is to ask.
#[inline(always)]
pub fn relayed(call: &Intercepted<'_>, order: Order, copy: impl Fn(&Words) -> Copy) -> usize {
    let note = &thread::current().copy_ends;
    note.set(Way::NOT_NOTED);
    let describe = |returned: Returned| {
        let copy = copy(call.words);
        if !returned.succeeded {
            return returned.count_copy(copy, Fate::Failed);
        }
        let Some(way) = Way::of_note(note.get()) else {
            return returned.count_copy(copy, Returned::fate(call, order));
        };
        // A captured copy leaves no note.
        let fate = if matches!(order, Order::Blocking) { Fate::Done } else { Fate::Enqueued };
        let event = way.event(copy.bytes, fate);
        if event.count_again(returned.started, returned.span).is_none() {
            returned.count(event);
        }
    };
    counting(Layer::CUDA_RUNTIME, Operation::COPY, || call.real(), describe)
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
    // SAFETY: a wait has at most one argument.
    let real = || unsafe { call.real_in_registers() };
    cufile::awaiting(call, || counting(layer, Operation::SYNC, real, describe))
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
