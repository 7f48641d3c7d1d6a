//! What a copy is between: from its two ends, as a call names them, to its direction, its device
//! and its host memory.

use logfile::Activity;
use recorder::calls::device::{Device, Event, Fate};

use crate::known;
use crate::layouts::{BatchOp, Operand};
use crate::query::{self, Memory};

/// One end of a copy, as far as the call's name and arguments tell. An address decides, where the
/// driver describes it: JAX hands pinned host memory to `cuMemcpyDtoDAsync`.
#[derive(Clone, Copy)]
pub enum End {
    /// This address, which the call takes for the host's.
    Host(usize),
    /// This address, which the call takes for a device's.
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

/// What the driver makes of a copy's ends.
#[derive(Clone, Copy)]
pub struct Way {
    pub activity: Activity,
    /// Whether its host memory is pinned.
    pub pinned: Option<bool>,
    /// Its device, if its ends name one.
    pub number: Option<u16>,
}

/// The product of an extent's sides.
pub fn volume(extent: &[usize]) -> u64 {
    extent.iter().fold(1u64, |bytes, &side| bytes.saturating_mul(side as u64))
}

#[inline(always)]
pub fn numbered(number: Option<u16>) -> Device {
    Device { number, ..Device::default() }
}

/// Whether an end is a device's, whether it is pinned, and its device's number.
type Place = (Option<bool>, Option<bool>, Option<u16>);

impl End {
    #[inline(always)]
    fn memory(self, has_failed: bool) -> Place {
        let (named, address) = match self {
            End::Host(address) => (Some(false), address),
            End::Device(address) => (Some(true), address),
            End::Anywhere(address) => (None, address),
            End::OfDevice => return (Some(true), None, None),
            End::OnDevice(number) => return (Some(true), None, (number as i32).try_into().ok()),
            End::Unread => return (None, None, None),
        };
        ask(named, address, has_failed)
    }
}

/// Where the driver has an address. `named` is whether its call takes it for a device's.
#[inline(always)]
fn ask(named: Option<bool>, address: usize, has_failed: bool) -> Place {
    match known::memory_at(address, named == Some(true)) {
        // The driver takes a bad address for pageable memory.
        Some(Memory::Host(false)) if has_failed && named == Some(true) => (named, None, None),
        Some(Memory::Host(pinned)) => (Some(false), Some(pinned), None),
        // Managed memory is wherever it was last used, so the call's word stands.
        Some(Memory::Device(_)) if named == Some(false) && query::is_managed(address) => {
            (named, None, None)
        }
        Some(Memory::Device(number)) => (Some(true), None, number),
        None => (named, None, None),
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
    pub fn event(self, fate: Fate) -> Event {
        let way = self.way(fate);
        Way { number: way.number.or_else(query::current_device), ..way }.event(self.bytes, fate)
    }

    #[inline(always)]
    pub fn way(self, fate: Fate) -> Way {
        let (from_device, from_pinned, from_number) = self.from.memory(fate == Fate::Failed);
        let (to_device, to_pinned, to_number) = self.to.memory(fate == Fate::Failed);
        let (activity, pinned, number) = match from_device.zip(to_device) {
            Some((false, true)) => (Activity::HOST_TO_DEVICE, from_pinned, to_number),
            Some((true, false)) => (Activity::DEVICE_TO_HOST, to_pinned, from_number),
            Some((true, true)) => (Activity::DEVICE_TO_DEVICE, None, to_number),
            Some((false, false)) => (Activity::HOST_TO_HOST, None, None),
            None => (Activity::UNKNOWN_DIRECTION, None, None),
        };
        Way { activity, pinned, number }
    }
}

impl Way {
    /// What stands for none in a thread's `copy_ends`.
    pub const NOT_NOTED: [u8; 4] = [0; 4];

    /// It as a thread's `copy_ends`, if its device is known.
    #[inline(always)]
    pub fn noted(self) -> [u8; 4] {
        let memory = self.pinned.map_or(1, |pinned| 2 + u8::from(pinned));
        let with = |[low, high]: [u8; 2]| [memory, self.activity.0, low, high];
        self.number.map_or(Way::NOT_NOTED, |number| with(number.to_le_bytes()))
    }

    /// The reverse of [`Way::noted`].
    #[inline(always)]
    pub fn of_note([memory, activity, low, high]: [u8; 4]) -> Option<Way> {
        (memory != 0).then(|| Way {
            activity: Activity(activity),
            pinned: (memory > 1).then_some(memory == 3),
            number: Some(u16::from_le_bytes([low, high])),
        })
    }

    /// The event of a copy this way.
    #[inline(always)]
    pub fn event(self, bytes: u64, fate: Fate) -> Event {
        let Way { activity, pinned, number } = self;
        // Without its host, a copy between devices may be done after its call in any case.
        let fate = if fate == Fate::Done && activity == Activity::DEVICE_TO_DEVICE {
            Fate::Enqueued
        } else {
            fate
        };
        Event { activity, device: numbered(number), bytes, pinned, fate }
    }
}
