//! What was read of the node at one moment.

use std::collections::BTreeMap;

use logfile::{Level, Meter, Rpcs};

/// A Lustre device's requests, by their kind.
pub type Requests = BTreeMap<String, Rpcs>;

/// The counters and levels at one moment. Each disk, adapter and Lustre device is kept apart, so
/// that one which comes or goes does not pass for traffic.
#[derive(Clone, Default)]
pub struct Reading {
    /// By meter and mount, and then by the device.
    pub meters: BTreeMap<((Meter, Vec<u8>), String), u64>,
    pub levels: BTreeMap<Level, u64>,
    /// By target and device.
    pub rpcs: BTreeMap<(String, String), Requests>,
    /// The Lustre mounts whose counters could not be read.
    pub unread_lustre: Vec<Vec<u8>>,
}

impl Reading {
    pub fn add(&mut self, meter: Meter, amount: Option<u64>) {
        self.add_part(meter, b"", "", amount);
    }

    pub fn add_part(&mut self, meter: Meter, mount: &[u8], device: &str, amount: Option<u64>) {
        self.meters.extend(amount.map(|amount| (((meter, mount.into()), device.into()), amount)));
    }
}
