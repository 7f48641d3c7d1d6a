//! What a rank did with an accelerator: its copies in each direction, and its waits.

use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::{Index, IndexMut};

use crate::table::Row;
use crate::units::open_set;
use crate::wire::{self, Context};
use crate::{Error, Layer, Metric, Rank, Resolution, SIZE_BUCKET_LIMITS, Series};

open_set! {
    /// What a device record is of.
    Activity {
        /// Copies to the device.
        HOST_TO_DEVICE = 0 "host_to_device",
        /// Copies from it.
        DEVICE_TO_HOST = 1 "device_to_host",
        /// Copies within it, or to it from another.
        DEVICE_TO_DEVICE = 2 "device_to_device",
        /// Copies that the driver made from host memory to host memory.
        HOST_TO_HOST = 3 "host_to_host",
        /// Copies whose ends the driver would not tell.
        UNKNOWN_DIRECTION = 4 "unknown_direction",
        /// Calls that wait for the device.
        SYNCHRONIZE = 5 "synchronize",
        /// Calls that start the driver or make a context.
        SETUP = 6 "setup",
    }
}

impl Activity {
    /// The metric of its bytes in a timeline, if it is a kind of copy.
    pub fn metric(self) -> Option<Metric> {
        (self <= Activity::UNKNOWN_DIRECTION).then(|| Metric(Metric::HOST_TO_DEVICE.0 + self.0))
    }
}

open_set! {
    /// A counter of a device record. All of them add up. Those that end in `time` are nanoseconds.
    Figure {
        /// Calls that succeeded; each copy of a batch counts as one.
        CALLS = 0 "calls",
        /// Their bytes.
        BYTES = 1 "bytes",
        /// Time in all calls.
        TIME = 2 "time",
        /// Copies whose call may return before they are done.
        ASYNC_CALLS = 3 "async_calls",
        /// Their bytes.
        ASYNC_BYTES = 4 "async_bytes",
        /// The time of their calls. It is the time to enqueue them, and says nothing of bandwidth.
        ASYNC_TIME = 5 "async_time",
        /// Copies whose host memory is pinned.
        PINNED_CALLS = 6 "pinned_calls",
        /// Their bytes.
        PINNED_BYTES = 7 "pinned_bytes",
        /// Copies whose host memory is pageable. Of those in neither count, it is not known.
        PAGEABLE_CALLS = 8 "pageable_calls",
        /// Their bytes.
        PAGEABLE_BYTES = 9 "pageable_bytes",
        /// Calls that failed.
        FAILURES = 10 "failures",
        /// The time of those, and of the captured ones.
        FRUITLESS_TIME = 11 "fruitless_time",
        /// Copies that were captured into a graph. They did not run then, and are in no other
        /// count.
        CAPTURED_CALLS = 12 "captured_calls",
        /// Their bytes.
        CAPTURED_BYTES = 13 "captured_bytes",
    }
}

impl Figure {
    /// How many there are, with the histogram's.
    pub const COUNT: usize = Figure::FIRST_BUCKET + SIZE_BUCKET_LIMITS.len() + 1;
    const FIRST_BUCKET: usize = 14;

    /// The count of copies in a bucket of [`size_bucket`](crate::size_bucket).
    #[inline]
    pub fn bucket(bucket: usize) -> Figure {
        Figure((Figure::FIRST_BUCKET + bucket) as u8)
    }

    /// Whether it is a duration.
    pub fn is_duration(self) -> bool {
        matches!(self, Figure::TIME | Figure::ASYNC_TIME | Figure::FRUITLESS_TIME)
    }
}

/// A value for each [`Figure`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures(pub [u64; Figure::COUNT]);

impl Figures {
    /// Adds `other`.
    pub fn merge(&mut self, other: &Figures) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(ours, theirs)| *ours = ours.saturating_add(theirs));
    }

    /// The copies per size bucket.
    pub fn histogram(&self) -> &[u64] {
        &self.0[Figure::FIRST_BUCKET..]
    }
}

impl Index<Figure> for Figures {
    type Output = u64;

    fn index(&self, figure: Figure) -> &u64 {
        &self.0[usize::from(figure.0)]
    }
}

impl IndexMut<Figure> for Figures {
    fn index_mut(&mut self, figure: Figure) -> &mut u64 {
        &mut self.0[usize::from(figure.0)]
    }
}

/// One activity of one rank on one device. These records are never merged across ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceRecord {
    /// The rank.
    pub rank: Rank,
    /// The interface.
    pub layer: Layer,
    /// The device's number in the rank's processes, if that is known.
    pub device: Option<u16>,
    /// The activity.
    pub activity: Activity,
    /// How NVML knows a CUDA device: `GPU-` and its UUID, or else what `CUDA_VISIBLE_DEVICES` calls
    /// it, or else its number. Empty if that is not known.
    pub identity: String,
    /// The counts.
    pub figures: Figures,
    /// The bytes over time, each in the bin in which its call returned.
    pub bytes: Series,
}

impl DeviceRecord {
    /// Adds more of the same.
    pub fn merge(&mut self, other: &DeviceRecord) {
        if other.identity > self.identity {
            self.identity.clone_from(&other.identity);
        }
        self.figures.merge(&other.figures);
        self.bytes.merge(&other.bytes, Resolution::Rank);
    }
}

impl Row for DeviceRecord {
    fn order(&self, other: &Self) -> Ordering {
        let key = |record: &Self| (record.rank, record.layer, record.device, record.activity);
        key(self).cmp(&key(other))
    }

    fn put(&self, out: &mut Vec<u8>, _: &mut Context) {
        let DeviceRecord { rank, layer, device, activity, identity, figures, bytes } = self;
        wire::put_value(out, &(rank, layer, device, activity, identity, &figures.0[..], bytes));
    }

    fn take(input: &mut &[u8], _: &mut Context) -> Result<Self, Error> {
        let (rank, layer, device, activity, identity, values, bytes): (
            _,
            _,
            _,
            _,
            _,
            Vec<u64>,
            Series,
        ) = wire::take_value(input)?;
        // Figures of later releases are passed over.
        let figures = Figures(core::array::from_fn(|at| values.get(at).copied().unwrap_or(0)));
        let record = DeviceRecord { rank, layer, device, activity, identity, figures, bytes };
        if record.bytes.is_sound() { Ok(record) } else { Err(wire::MALFORMED) }
    }
}
