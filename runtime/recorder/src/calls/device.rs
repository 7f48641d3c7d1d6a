//! Copies to, from and within accelerators, and waits for them.

use logfile::{Activity, Figure, Layer, Operation, size_bucket};
use segment::device;
use segment::layout::DeviceTally;
use segment::tally::lose;
use segment::trace::Subject;
use sys::clock::{Span, Ticks};

use crate::shard::{Busy, RECENT_DEVICES, Shard};
pub use segment::device::UNKNOWN_DEVICE;

/// A call to an accelerator that is under way. It finds its shard only once, as a copy must be cheap.
#[derive(Clone, Copy)]
pub struct Started {
    shard: &'static Shard,
    layer: Layer,
    start: Ticks,
}

impl Started {
    /// Starts the clock; none if calls are not being counted.
    #[inline(always)]
    pub fn now(layer: Layer, operation: Operation) -> Option<Started> {
        let shard = Shard::current()?;
        Some(Started { shard, layer, start: shard.note(layer, operation, 0) })
    }

    /// Stops it.
    #[inline(always)]
    pub fn stop(self) -> Span {
        let span = Span::since(self.start);
        self.shard.returned(self.layer);
        span
    }
}

/// An accelerator, as far as it is known.
#[derive(Clone, Copy, Debug, Default)]
pub struct Device {
    /// Its number in this process.
    pub number: Option<u16>,
    /// Its UUID, or zeros.
    pub uuid: [u64; 2],
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It returned when its work was done.
    Done,
    /// It may have returned before.
    Enqueued,
    /// It added a copy to a graph, which runs unseen, any number of times.
    Captured,
    /// It failed.
    Failed,
}

/// One copy, wait or set-up.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// What it was.
    pub activity: Activity,
    /// Where. For a copy between two devices, the target.
    pub device: Device,
    /// A copy's bytes.
    pub bytes: u64,
    /// Whether a copy's host memory is pinned, if it has any and that is known.
    pub pinned: Option<bool>,
    /// How it ended.
    pub fate: Fate,
}

impl Event {
    /// A wait or a set-up, or a copy of which nothing more is known.
    pub fn plain(activity: Activity, device: Device, fate: Fate) -> Event {
        Event { activity, device, bytes: 0, pinned: None, fate }
    }

    /// Counts it, with the time of `span`. The caller has asked its driver all that it will: nothing
    /// may be called while a shard is being updated.
    pub fn count(&self, layer: Layer, span: Span) -> Option<()> {
        let shard = Shard::update()?;
        if self.activity == Activity::SETUP {
            crate::process::take_lead();
        }
        let key = device::key(layer, self.device.number, self.activity);
        let tally =
            device::find(shard.arena(), shard.slab(), &shard.log.devices, key, self.device.uuid);
        let tally = tally.or_else(|| lose(shard.arena()))?;
        shard.recent_devices[self.slot(layer)].set(Some(tally));
        self.add_to(&shard, layer, tally, span);
        Some(())
    }

    /// As [`Event::count`], if the shard of `call` has lately counted the like. The UUID is then not
    /// needed.
    #[inline(always)]
    pub fn count_again(&self, call: Started, span: Span) -> Option<()> {
        let Started { shard, layer, .. } = call;
        let shard = Some(shard).filter(|shard| crate::process::is_current(shard.process))?;
        let key = device::key(layer, self.device.number, self.activity);
        let tally =
            shard.recent_devices[self.slot(layer)].get().filter(|tally| tally.key.get() == key)?;
        self.add_to(&shard.enter(), layer, tally, span);
        Some(())
    }

    #[inline(always)]
    fn slot(&self, layer: Layer) -> usize {
        let number = usize::from(self.device.number.unwrap_or(0));
        (number * 7 + usize::from(self.activity.0) + usize::from(layer.0) * 16) % RECENT_DEVICES
    }

    #[inline(always)]
    fn add_to(&self, shard: &Busy, layer: Layer, tally: &DeviceTally, span: Span) {
        let add = |figure: Figure, amount| tally.figures[usize::from(figure.0)].add(amount);
        let copy = |calls, bytes| {
            add(calls, 1);
            add(bytes, self.bytes);
        };
        add(Figure::TIME, span.ticks());
        match self.fate {
            Fate::Failed => add(Figure::FAILURES, 1),
            Fate::Captured => copy(Figure::CAPTURED_CALLS, Figure::CAPTURED_BYTES),
            Fate::Done | Fate::Enqueued => copy(Figure::CALLS, Figure::BYTES),
        }
        let ran = matches!(self.fate, Fate::Done | Fate::Enqueued);
        if !ran {
            add(Figure::FRUITLESS_TIME, span.ticks());
        } else if let Some(metric) = self.activity.metric() {
            // The runtime's layer is a second view of the driver's copies.
            if shard.is_traced && layer != Layer::CUDA_RUNTIME {
                let subject = Subject::device(layer, self.device.number);
                shard.trace_call(subject, metric, None, self.bytes, Some(span));
            }
            add(Figure::bucket(size_bucket(self.bytes)), 1);
            if self.fate == Fate::Enqueued {
                copy(Figure::ASYNC_CALLS, Figure::ASYNC_BYTES);
                add(Figure::ASYNC_TIME, span.ticks());
            }
            match self.pinned {
                Some(true) => copy(Figure::PINNED_CALLS, Figure::PINNED_BYTES),
                Some(false) => copy(Figure::PAGEABLE_CALLS, Figure::PAGEABLE_BYTES),
                None => {}
            }
        }
        shard.chart_copy(tally, span, if ran { self.bytes } else { 0 });
    }
}
