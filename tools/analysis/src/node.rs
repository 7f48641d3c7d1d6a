//! What the nodes' samples and Lustre's request counters come to. Both hold other jobs' work too.

use std::collections::BTreeMap;

use logfile::{Level, Meter, Profile, Readings, Resolution, Rpcs, Series};

/// All nodes' samples, added up.
#[derive(Default)]
pub struct NodeUse {
    /// How many nodes were sampled.
    pub hosts: u64,
    /// The nanoseconds that their samples stand for.
    pub covered: Series,
    /// Each meter, over all disks and servers.
    pub meters: BTreeMap<Meter, Series>,
    /// Each level. Its peak is that of one node.
    pub levels: BTreeMap<Level, Readings>,
    /// Each meter of a disk or a server, by mount: its total, and on how many nodes it was read.
    pub mounts: BTreeMap<Vec<u8>, BTreeMap<Meter, (u64, u64)>>,
}

impl NodeUse {
    /// None if the log has no samples.
    pub(super) fn of(profile: &Profile) -> Option<NodeUse> {
        let mut all = NodeUse::default();
        for node in profile.nodes.iter() {
            all.hosts += 1;
            all.covered.merge(&node.covered, Resolution::Job);
            for ((meter, mount), series) in node.meters {
                all.meters.entry(meter).or_default().merge(&series, Resolution::Job);
                if !mount.is_empty() {
                    let sum = all.mounts.entry(mount).or_default().entry(meter).or_default();
                    *sum = (sum.0.saturating_add(series.total()), sum.1 + 1);
                }
            }
            for (level, readings) in node.levels {
                let sum = all.levels.entry(level).or_default();
                sum.covered.merge(&readings.covered, Resolution::Job);
                sum.integral.merge(&readings.integral, Resolution::Job);
                sum.peak = sum.peak.max(readings.peak);
            }
        }
        (all.hosts > 0).then_some(all)
    }

    /// The mean number of a node's cores that were idle, if that could be read.
    pub fn idle_cores(&self) -> Option<f64> {
        let idle = self.total(Meter::CPU)?.saturating_sub(self.total(Meter::CPU_BUSY)?);
        Some(idle as f64 / self.covered.total().max(1) as f64)
    }

    /// How far a meter went, if it could be read.
    pub fn total(&self, meter: Meter) -> Option<u64> {
        self.meters.get(&meter).map(Series::total)
    }
}

/// Requests to Lustre's targets, added up.
#[derive(Clone, Copy, Default)]
pub struct Requests {
    /// How many.
    pub count: u64,
    /// The bytes of the reads and writes among them.
    pub bytes: u64,
    transfers: u64,
    /// Lustre only counts some kinds, and does not time them.
    timed: u64,
    time: u64,
}

impl Requests {
    fn add(&mut self, rpcs: &Rpcs) {
        let count_if = |is_one: bool| if is_one { rpcs.count } else { 0 };
        self.count = self.count.saturating_add(rpcs.count);
        self.bytes = self.bytes.saturating_add(rpcs.bytes);
        self.transfers = self.transfers.saturating_add(count_if(rpcs.bytes > 0));
        self.timed = self.timed.saturating_add(count_if(rpcs.time > 0));
        self.time = self.time.saturating_add(rpcs.time);
    }

    /// The mean bytes of a read or write.
    pub fn mean_size(&self) -> Option<u64> {
        self.bytes.checked_div(self.transfers)
    }

    /// The mean nanoseconds until a reply.
    pub fn mean_wait(&self) -> Option<u64> {
        self.time.checked_div(self.timed)
    }
}

/// The requests that the job's nodes sent.
#[derive(Default)]
pub struct RpcUse {
    /// All of them.
    pub all: Requests,
    /// Those of each kind.
    pub operations: BTreeMap<String, Requests>,
    /// Those to each target, the longest mean wait first.
    pub targets: Vec<(String, Requests)>,
}

impl RpcUse {
    /// None if the log has no requests.
    pub(super) fn of(profile: &Profile) -> Option<RpcUse> {
        let (mut rpcs, mut targets) = (RpcUse::default(), BTreeMap::<String, Requests>::new());
        for row in profile.rpcs.iter() {
            rpcs.all.add(&row);
            rpcs.operations.entry(row.operation.clone()).or_default().add(&row);
            targets.entry(row.target.clone()).or_default().add(&row);
        }
        rpcs.targets = targets.into_iter().collect();
        rpcs.targets.sort_by_key(|(_, requests)| std::cmp::Reverse(requests.mean_wait()));
        (rpcs.all.count > 0).then_some(rpcs)
    }
}
