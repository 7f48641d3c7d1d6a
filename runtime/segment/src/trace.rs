//! Traces in a segment: the encoding of events, and the shard's end of it.
//!
//! An event is a byte of flags and a few varints, each a step from the event before in its block,
//! so a usual one takes about eight bytes. A block decodes alone, and belongs to one thread.

use core::cell::Cell;
use core::num::NonZeroU64;
use core::sync::atomic::Ordering::{Release, SeqCst};
use core::sync::atomic::compiler_fence;

use logfile::{Layer, Metric};
use sys::clock::{Span, Ticks};
use sys::hint::rarely;
use sys::ids;

use super::arena::Arena;
use super::layout::{Ref, TraceBlock, U8};
use super::names::Place;

const METRIC: u8 = 31;
const HAS_SUBJECT: u8 = 32;
const HAS_OFFSET: u8 = 64;
const HAS_TIMES: u8 = 128;
/// Room for any event: the flags, the layer and five varints.
pub const EVENT_ROOM: usize = 64;
/// A thread's blocks double from the one size to the other, so that a brief thread takes little.
const BLOCK_SIZES: (usize, usize) = (256, 8 << 10);

/// What an event is about: a file or a device, in a layer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject(NonZeroU64);

/// A [`Subject`] within its layer.
pub enum Target {
    /// A file.
    File(Place),
    /// A device, with its number if that is known.
    Device(Option<u16>),
}

impl Subject {
    const NO_DEVICE: u64 = 1 << 16;

    #[inline(always)]
    fn new(layer: Layer, target: u64) -> Subject {
        Subject(NonZeroU64::MIN | u64::from(layer.0) << 1 | target << 9)
    }

    /// A file. All files that are pooled in one folder are one subject.
    pub fn file(layer: Layer, place: Place) -> Subject {
        Subject::new(layer, Place::at(place.node()).down(place.below().min(1)).bits())
    }

    /// A device.
    #[inline(always)]
    pub fn device(layer: Layer, number: Option<u16>) -> Subject {
        Subject::new(layer, number.map_or(Subject::NO_DEVICE, u64::from))
    }

    /// Its layer.
    pub fn layer(self) -> Layer {
        Layer((self.0.get() >> 1) as u8)
    }

    /// Its file or device; none in a damaged segment.
    pub fn target(self) -> Option<Target> {
        let bits = self.0.get() >> 9;
        if self.layer().is_of_devices() {
            Some(Target::Device(bits.try_into().ok()))
        } else {
            Place::from_bits(bits).map(Target::File)
        }
    }
}

/// One call, with its times still in ticks.
#[derive(Clone, Copy)]
pub struct Step {
    /// What it was on.
    pub subject: Subject,
    /// What its bytes count as.
    pub metric: Metric,
    /// Where it began.
    pub offset: Option<u64>,
    /// Its bytes.
    pub length: u64,
    /// None for a call that was not timed.
    pub span: Option<Span>,
}

/// What the next event is written against.
#[derive(Clone, Copy, Default)]
pub struct Coder {
    subject: Option<Subject>,
    offset: u64,
    /// The end of the last timed event.
    pub time: Ticks,
}

impl Coder {
    /// Encodes an event, and returns its number of bytes.
    #[inline(always)]
    pub fn put(&mut self, step: Step, out: &[U8; EVENT_ROOM]) -> usize {
        let (mut flags, mut len) = (step.metric.0 & METRIC, 1);
        let mut put = |mut value: u64| {
            while value >= 0x80 {
                out[len % EVENT_ROOM].set(value as u8 | 0x80);
                (value, len) = (value >> 7, len + 1);
            }
            out[len % EVENT_ROOM].set(value as u8);
            len += 1;
        };
        if rarely(self.subject != Some(step.subject)) {
            flags |= HAS_SUBJECT;
            self.subject = Some(step.subject);
            put(step.subject.0.get());
        }
        put(step.length);
        if let Some(offset) = step.offset {
            flags |= HAS_OFFSET;
            put(zigzag(offset.wrapping_sub(self.offset)));
            self.offset = offset.wrapping_add(step.length);
        }
        if let Some(span) = step.span {
            flags |= HAS_TIMES;
            put(zigzag(span.start.0.wrapping_sub(self.time.0)));
            put(span.ticks());
            self.time = span.end;
        }
        out[0].set(flags);
        len
    }

    /// Decodes the next event, unless the bytes end or are damaged.
    pub fn take(&mut self, input: &mut &[u8]) -> Option<Step> {
        let flags = *input.split_off_first()?;
        let mut take = || {
            let (value, rest) = postcard::take_from_bytes::<u64>(input).ok()?;
            *input = rest;
            Some(value)
        };
        if flags & HAS_SUBJECT != 0 {
            self.subject = NonZeroU64::new(take()?).map(Subject);
        }
        let (subject, metric, length) = (self.subject?, Metric(flags & METRIC), take()?);
        let mut step = Step { subject, metric, offset: None, length, span: None };
        if flags & HAS_OFFSET != 0 {
            let offset = self.offset.wrapping_add(unzigzag(take()?));
            (step.offset, self.offset) = (Some(offset), offset.wrapping_add(length));
        }
        if flags & HAS_TIMES != 0 {
            let start = Ticks(self.time.0.wrapping_add(unzigzag(take()?)));
            self.time = Ticks(start.0.saturating_add(take()?));
            step.span = Some(Span { start, end: self.time });
        }
        Some(step)
    }
}

#[inline(always)]
fn zigzag(step: u64) -> u64 {
    step << 1 ^ (step as i64 >> 63) as u64
}

fn unzigzag(value: u64) -> u64 {
    value >> 1 ^ (value & 1).wrapping_neg()
}

/// A shard's position in its thread's trace.
#[derive(Default)]
pub struct Tracer {
    /// None while an event is being written: if a signal handler jumps out of that, `coder` cannot
    /// be trusted, and the next event starts a new block.
    block: Cell<Option<&'static TraceBlock>>,
    bytes: Cell<&'static [U8]>,
    coder: Cell<Coder>,
}

impl Tracer {
    /// Appends an event, and tells whether there was room.
    #[inline(always)]
    pub fn append(&self, arena: &'static Arena, step: Step) -> Option<()> {
        let room = |block: &'static TraceBlock| {
            Some((block, self.bytes.get().get(block.used.get() as usize..)?.first_chunk()?))
        };
        let (block, out) = self.block.take().and_then(room).or_else(|| room(self.renew(arena)?))?;
        compiler_fence(SeqCst);
        let mut coder = self.coder.get();
        let len = coder.put(step, out) as u32;
        self.coder.set(coder);
        // Release pairs with the load of a reader, which may be another process.
        block.used.0.store(block.used.get() + len, Release);
        compiler_fence(SeqCst);
        self.block.set(Some(block));
        Some(())
    }

    /// Makes the next event start a block, since it is another thread's.
    pub fn hand_over(&self) {
        self.block.set(None);
        self.bytes.set(&[]);
    }

    #[cold]
    #[inline(never)]
    fn renew(&self, arena: &'static Arena) -> Option<&'static TraceBlock> {
        let head = size_of::<TraceBlock>();
        let size = (2 * (head + self.bytes.get().len())).clamp(BLOCK_SIZES.0, BLOCK_SIZES.1);
        let at: Ref<TraceBlock> = arena.take_for_trace(size)?;
        let block = arena.get(at)?;
        self.bytes.set(&arena.slice(at.cast::<U8>(), size)?[head..]);
        self.coder.set(Coder::default());
        block.thread.set(ids::tid());
        block.start.set(sys::clock::now().0);
        arena.header().traces.push(at, &block.next);
        Some(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_events_fit_their_room_and_come_back_as_they_were() {
        let far = Place::at(Ref::new(u32::MAX).unwrap()).down(9);
        let subjects = [Subject::file(Layer::MPIIO, far), Subject::device(Layer::CUDA, None)];
        let values = [0, 1, 127, 128, 1 << 32, 1 << 63, u64::MAX];
        let (mut writer, mut reader) = (Coder::default(), Coder::default());
        for (n, (a, b)) in values.iter().flat_map(|&a| values.map(|b| (a, b))).enumerate() {
            let span = Span { start: Ticks(a.min(b)), end: Ticks(a.max(b)) };
            let step = Step {
                subject: subjects[n / 2 % 2],
                metric: Metric::KNOWN[n % Metric::KNOWN.len()],
                offset: (n % 5 != 0).then_some(a),
                length: b,
                span: (n % 3 != 0).then_some(span),
            };
            let out: [U8; EVENT_ROOM] = core::array::from_fn(|_| U8::default());
            let len = writer.put(step, &out);
            let mut input = &out.each_ref().map(U8::get)[..len];
            let parts = |s: Step| (s.metric, s.offset, s.length, s.span.map(|s| (s.start, s.end)));
            let back = reader.take(&mut input).unwrap();
            assert_eq!(parts(back), parts(step));
            assert!(back.subject == step.subject && input.is_empty());
        }
    }
}
