//! What the service and each user's helper tell each other, as lines of JSON.
//!
//! A user can make their helper say anything, so the service trusts nothing that it hears.

use serde::{Deserialize, Serialize};

/// From the service.
#[derive(Serialize, Deserialize)]
pub enum ToHelper {
    /// The name and the `stats` of each of Lustre's devices.
    Lustre(Vec<(String, String)>),
    /// What the kernel's probes saw of this user's processes.
    Kernel(Event),
}

/// From a helper. Any other line is a warning of its own.
#[derive(Serialize, Deserialize)]
pub enum ToService {
    WantsLustre,
    /// All series of this user's running jobs.
    Metrics(Vec<(Series, Value)>),
}

/// What the kernel's probes report. Events of different cores may overtake each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Forked {
        pid: u32,
        parent: u32,
    },
    Executed {
        pid: u32,
    },
    Ended {
        pid: u32,
    },
    /// Reads or writes on the file system with a device number, which is in the kernel's own form.
    Moved {
        pid: u32,
        device: u64,
        is_write: bool,
        calls: u64,
        bytes: u64,
        time: u64,
    },
    /// A second has passed. What was done before the last one has been reported.
    Tick,
    /// Some events are missing.
    Lost,
}

/// What a series of the metrics file measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    Processes,
    Bytes,
    CallDuration,
    StuckCalls,
    StuckTime,
    KernelCalls,
    KernelBytes,
    GpuSampled,
    GpuIdle,
    GpuLost,
}

/// A metric with its labels, but for the user.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series {
    pub metric: Metric,
    pub job: String,
    /// A mount point, which is empty if it is not known.
    pub mount: Option<Vec<u8>>,
    /// The number of a [`logfile::CallKind`].
    pub operation: Option<u8>,
}

/// A histogram's buckets end at 2 to these powers, in nanoseconds: from 16 µs to 17 s.
pub const BUCKET_POWERS: [usize; 7] = [14, 17, 20, 23, 26, 30, 34];

/// A count or nanoseconds. For a histogram that is the sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub amount: u64,
    /// The last has no end.
    pub buckets: [u64; BUCKET_POWERS.len() + 1],
}

impl Value {
    pub fn of(amount: u64) -> Value {
        Value { amount, ..Value::default() }
    }

    /// Combines two, number by number.
    pub fn with(self, other: Value, combine: fn(u64, u64) -> u64) -> Value {
        let buckets = std::array::from_fn(|at| combine(self.buckets[at], other.buckets[at]));
        Value { amount: combine(self.amount, other.amount), buckets }
    }
}

/// A message as its line.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
