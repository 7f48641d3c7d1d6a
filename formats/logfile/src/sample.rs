//! What the per-node helper read from a GPU while a job ran.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::table::Row;
use crate::units::open_set;
use crate::wire::{self, Context};
use crate::{Error, NANOS_PER_SECOND, Rank, Resolution, Series, WallTime, bin_width};

open_set! {
    /// What is read from a device.
    Gauge {
        /// Nanoseconds a second in which a kernel ran.
        UTILIZATION = 0 "utilization",
        /// Bytes of memory in use.
        MEMORY = 1 "memory",
        /// Bytes a second that it received over PCIe.
        PCIE_RECEIVED = 2 "pcie_received",
        /// Bytes a second that it sent.
        PCIE_SENT = 3 "pcie_sent",
    }
}

/// A gauge over time. Means do not merge, so it keeps the two sums whose quotient is the mean.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readings {
    /// The nanoseconds that readings stand for.
    pub covered: Series,
    /// Each reading times the seconds that it stands for.
    pub integral: Series,
    /// The highest reading.
    pub peak: u64,
}

impl Readings {
    /// Adds a reading that stands for a few seconds at most.
    pub fn add(&mut self, from: WallTime, until: WallTime, value: u64) {
        let width = bin_width(0);
        for bin in from.0 / width..until.0.div_ceil(width) {
            let time = until.0.min((bin + 1) * width).saturating_sub(from.0.max(bin * width));
            let amount = u128::from(value) * u128::from(time) / u128::from(NANOS_PER_SECOND);
            self.covered.add(0, bin, time, Resolution::Rank);
            self.integral.add(0, bin, amount as u64, Resolution::Rank);
        }
        self.peak = self.peak.max(value);
    }

    /// The mean over time, if any time is covered.
    pub fn mean(&self) -> Option<f64> {
        let seconds = self.covered.total() as f64 / NANOS_PER_SECOND as f64;
        (seconds > 0.0).then(|| self.integral.total() as f64 / seconds)
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.covered.is_sound() && self.integral.is_sound()
    }

    pub(crate) fn merge(&mut self, other: &Readings) {
        self.covered.merge(&other.covered, Resolution::Rank);
        self.integral.merge(&other.integral, Resolution::Rank);
        self.peak = self.peak.max(other.peak);
    }
}

/// The samples of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSamples {
    /// Its node.
    pub host: String,
    /// Its number in NVML.
    pub index: u32,
    /// `GPU-` and its UUID; empty if NVML would not tell.
    pub uuid: String,
    /// The ranks that were seen to copy with it or wait for it.
    pub users: BTreeSet<Rank>,
    /// The ranks that were given it, or made a context on it.
    pub holders: BTreeSet<Rank>,
    /// The gauges that it answered for.
    pub gauges: BTreeMap<Gauge, Readings>,
}

impl GpuSamples {
    /// Adds more of the same GPU.
    pub fn merge(&mut self, other: &GpuSamples) {
        self.users.extend(&other.users);
        self.holders.extend(&other.holders);
        for (&gauge, readings) in &other.gauges {
            self.gauges.entry(gauge).or_default().merge(readings);
        }
    }
}

impl Row for GpuSamples {
    fn order(&self, other: &Self) -> Ordering {
        (&self.host, self.index, &self.uuid).cmp(&(&other.host, other.index, &other.uuid))
    }

    fn put(&self, out: &mut Vec<u8>, _: &mut Context) {
        wire::put_value(out, self);
    }

    fn take(input: &mut &[u8], _: &mut Context) -> Result<Self, Error> {
        let row: GpuSamples = wire::take_value(input)?;
        if row.gauges.values().all(Readings::is_sound) { Ok(row) } else { Err(wire::MALFORMED) }
    }
}
