//! Other processes on the job's nodes that kept its storage busy while it waited for that.

use std::collections::BTreeMap;

use logfile::{
    Counter, Counters, Direction, Layer, Meter, Metric, NANOS_PER_SECOND, Nanos, NodeSamples,
    Profile, Rank, RankProfile, Resolution, Series, bin_width,
};
use text::{bytes, duration, percent, seconds, to_unicode};

use super::draft::{Draft, name};
use super::model::Side;
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Part, Stake};
use crate::{Analysis, File, has_kernel_totals, metadata_calls, regroup};

const MIB: f64 = (1 << 20) as f64;
/// The meters of each kind of storage, and the bytes a second from which it is taken to be wholly
/// busy. A disk tells that itself.
const STORAGE: [([Meter; 2], Option<f64>); 3] = [
    ([Meter::DISK_READ, Meter::DISK_WRITTEN], None),
    ([Meter::NFS_READ, Meter::NFS_WRITTEN], Some(100.0 * MIB)),
    ([Meter::LUSTRE_READ, Meter::LUSTRE_WRITTEN], Some(1024.0 * MIB)),
];
/// Others move at least this many bytes a second, on storage that is at least this busy.
const LEAST_RATE: f64 = 10.0 * MIB;
const LEAST_BUSY: f64 = 0.5;
/// Readings are spread evenly between each other, so narrower bins would tell no more.
const NARROWEST: Nanos = bin_width(3);

/// What the job's own calls may cost storage: each byte twice, as with a journal or copies on
/// write, and so many bytes for a sync, for a metadata call, and for read-ahead after a jump.
const AMPLIFIED: f64 = 2.0;
const SYNC: f64 = 0.25 * MIB;
const METADATA: f64 = MIB / 32.0;
const READ_AHEAD: f64 = MIB;
/// The nanoseconds that a call and a byte take in the page cache.
const CACHED_CALL: f64 = 5000.0;
const CACHED_BYTE: f64 = 0.5;

/// What the job's ranks did on one node, on all file systems together.
#[derive(Default)]
struct Own {
    ranks: Vec<Rank>,
    calls: Counters,
    processes: Counters,
    /// The bytes read, the bytes written, and the time in calls.
    series: [Series; 3],
}

impl Own {
    fn add(&mut self, rank: &RankProfile) {
        self.ranks.push(rank.rank);
        rank.totals.get(&Layer::PROCESS).into_iter().for_each(|of| self.processes.merge(of));
        for layer in Layer::reaching_kernel() {
            rank.totals.get(&layer).into_iter().for_each(|of| self.calls.merge(of));
            let metrics = [Metric::BYTES_READ, Metric::BYTES_WRITTEN, Metric::BUSY];
            for (sum, metric) in self.series.iter_mut().zip(metrics) {
                let series = rank.timeline.get(layer, metric);
                series.into_iter().for_each(|series| sum.merge(series, Resolution::Rank));
            }
        }
    }

    fn has_kernel_totals(&self) -> bool {
        let [read, written] = [Counter::BytesRead, Counter::BytesWritten].map(|c| self.calls[c]);
        has_kernel_totals(&self.processes, read, written)
    }

    /// The most bytes that it can have caused. Only for disks does the kernel count them all.
    fn allowance(&self, way: Direction, is_disk: bool) -> f64 {
        use Counter::*;
        let of = |counter| self.calls[counter] as f64;
        let counted = self.processes[way.pick(StorageBytesRead, StorageBytesWritten)] as f64;
        let data = if is_disk && self.has_kernel_totals() {
            AMPLIFIED * counted
        } else {
            let jumps =
                of(way.pick(Reads, Writes)) - of(way.pick(ConsecutiveReads, ConsecutiveWrites));
            let asked = of(way.pick(BytesRead, BytesWritten)) + of(BytesMapped);
            let unhooked = self.processes[way.pick(KernelBytesRead, KernelBytesWritten)] as f64;
            AMPLIFIED * counted.max(asked).max(unhooked)
                + jumps.max(0.0) * way.pick(READ_AHEAD, METADATA)
        };
        data + METADATA * metadata_calls(&self.calls) as f64
            + way.pick(0.0, SYNC) * (of(Fsyncs) + of(Fdatasyncs))
    }

    /// The traffic in each bin that cannot be its own. Writes reach storage late, so an allowance
    /// that is not used up is kept; and the total is no more than the whole allowance leaves.
    fn others(
        &self,
        traffic: &Series,
        way: Direction,
        is_disk: bool,
        width: Nanos,
    ) -> Vec<(u64, f64)> {
        let (own, whole) = (&self.series[way as usize], self.allowance(way, is_disk));
        let (mut own_bins, own_bytes) = (own.bins().peekable(), own.total() as f64);
        let mut left = if own_bytes > 0.0 { 0.0 } else { whole };
        let beyond = |(start, moved): (u64, u64)| {
            let horizon = start.saturating_add(width.saturating_mul(2));
            while let Some((_, bytes)) = own_bins.next_if(|(at, _)| at.0 < horizon) {
                left += whole * bytes as f64 / own_bytes.max(1.0);
            }
            let explained = left.min(moved as f64);
            left -= explained;
            (start, moved as f64 - explained)
        };
        let bins: Vec<_> = regroup(traffic, width).into_iter().map(beyond).collect();
        let sum: f64 = bins.iter().map(|(_, bytes)| bytes).sum();
        let scale = ((traffic.total() as f64 - whole) / sum.max(1.0)).clamp(0.0, 1.0);
        bins.into_iter().map(|(start, bytes)| (start, bytes * scale)).collect()
    }
}

/// One mount of one node on which others got in the job's way.
struct Crowd {
    host: String,
    mount: Vec<u8>,
    /// The share of the job's waiting there that is owed to them.
    share: f64,
    /// Their bytes, and the sampled time in which they kept the storage busy.
    bytes: f64,
    time: Nanos,
    /// Whether the kernel's totals say what the job fetched, and that was next to nothing.
    reads_were_cached: bool,
    /// Whether a call may as well have waited for a core.
    lacked_cores: bool,
    /// Whether the job may have done I/O that the log lacks.
    is_unsure: bool,
}

impl Crowd {
    fn of(node: &NodeSamples, own: &Own, mount: &[u8]) -> Option<Crowd> {
        let meter = |meter| node.meters.get(&(meter, mount.to_vec()));
        let (meters, full_rate) =
            STORAGE.into_iter().find(|(of, _)| of.iter().any(|&of| meter(of).is_some()))?;
        let all = node.meters.values().chain(&own.series).chain([&node.covered]);
        let width = all.map(Series::width).fold(NARROWEST, Nanos::max);
        let (mut traffic, mut others) = (BTreeMap::<u64, f64>::new(), BTreeMap::<u64, f64>::new());
        for way in Direction::BOTH {
            let Some(series) = meter(meters[way as usize]) else { continue };
            for (start, bytes) in regroup(series, width) {
                *traffic.entry(start).or_default() += bytes as f64;
            }
            for (start, bytes) in own.others(series, way, full_rate.is_none(), width) {
                *others.entry(start).or_default() += bytes;
            }
        }
        let busy = meter(Meter::DISK_BUSY).map(|series| regroup(series, width)).unwrap_or_default();
        let (waits, covered) = (regroup(&own.series[2], width), regroup(&node.covered, width));
        let (mut owed, mut bytes, mut time) = (0.0, 0.0, 0u64);
        for (start, theirs) in others {
            let (Some(&sampled @ 1..), Some(&waited @ 1..)) =
                (covered.get(&start), waits.get(&start))
            else {
                continue;
            };
            let busy = match full_rate {
                None => busy.get(&start).map_or(0.0, |&busy| busy as f64 / sampled as f64),
                Some(rate) => traffic[&start] / seconds(sampled) / rate,
            };
            if busy >= LEAST_BUSY && theirs >= LEAST_RATE * seconds(sampled) {
                owed += waited as f64 * busy.min(1.0) * theirs / traffic[&start];
                (bytes, time) = (bytes + theirs, time.saturating_add(sampled));
            }
        }
        let fetched = match full_rate {
            None => own.has_kernel_totals().then(|| own.processes[Counter::StorageBytesRead]),
            Some(_) => meter(meters[0]).map(Series::total),
        };
        let for_cores =
            node.meters.get(&(Meter::CPU_PRESSURE, Vec::new())).map_or(0, Series::total);
        (owed > 0.0 && time >= NANOS_PER_SECOND / 2).then(|| Crowd {
            host: node.host.clone(),
            mount: mount.into(),
            share: owed / own.series[2].total() as f64,
            bytes,
            time,
            reads_were_cached: fetched
                .is_some_and(|bytes| bytes <= own.calls[Counter::BytesRead] / 20),
            lacked_cores: for_cores > node.covered.total() / 2,
            is_unsure: !own.has_kernel_totals(),
        })
    }
}

/// Where others got in the job's way.
#[derive(Default)]
pub struct Crowds {
    all: Vec<Crowd>,
    /// The places in `all` of those that each rank met.
    met: BTreeMap<Rank, Vec<usize>>,
}

impl Crowds {
    pub fn of(profile: &Profile, analysis: &Analysis) -> Crowds {
        let (mut crowds, mut hosts) = (Crowds::default(), BTreeMap::<String, Own>::new());
        if analysis.node.is_none() {
            return crowds;
        }
        for rank in profile.ranks.iter() {
            rank.hosts.iter().for_each(|host| hosts.entry(host.clone()).or_default().add(&rank));
        }
        for node in profile.nodes.iter() {
            let Some(own) = hosts.get(&node.host) else { continue };
            for crowd in analysis.mounts.keys().filter_map(|of| Crowd::of(&node, own, &of.path)) {
                for &rank in &own.ranks {
                    crowds.met.entry(rank).or_default().push(crowds.all.len());
                }
                crowds.all.push(crowd);
            }
        }
        crowds
    }
}

/// The crowd that the file's slowest rank met on its file system.
fn crowd<'a>(job: &'a Job, file: &File, layer: Layer) -> Option<&'a Crowd> {
    let met = job.crowds.met.get(&file.layer(layer)?.spread().slowest.rank)?;
    let mount = job.mounts.holding(&file.name)?;
    met.iter().map(|&at| &job.crowds.all[at]).find(|crowd| crowd.mount == mount.path)
}

pub const NOISY_NEIGHBOUR: Rule =
    Rule { code: "noisy-neighbour", claim: crowded_out, conclude: noisy_neighbour };

/// The others' share of the time that the file's calls took beyond that of the page cache.
fn crowded_out(job: &Job, file: &File) -> Option<Claim> {
    let claim = |layer| {
        let (record, crowd) = (file.layer(layer)?, crowd(job, file, layer)?);
        let syncs = if layer == Layer::POSIX { record.counters[Counter::SyncTime] } else { 0 };
        let in_syncs = crowd.share * syncs as f64;
        let calls =
            record.counters[Counter::Reads].saturating_add(record.counters[Counter::Writes]);
        let mut claim =
            Claim::on(record, calls, record.counters.bytes()).with(Part::Sync, in_syncs);
        for side in Direction::BOTH.into_iter().filter_map(|way| Side::of(record, way)) {
            if side.way == Direction::Write || !crowd.reads_were_cached {
                let cached = CACHED_CALL * side.calls as f64 + CACHED_BYTE * side.bytes as f64;
                claim = claim.with(side.way, crowd.share * (side.time - cached));
            }
        }
        let is_mild = crowd.is_unsure || crowd.lacked_cores && in_syncs < claim.time() / 2.0;
        (claim.time() > 0.0).then(|| claim.mild_if(is_mild))
    };
    super::model::costliest(Layer::reaching_kernel().filter_map(claim))
}

const ADVICE: &str = "Ask for whole nodes (Slurm's --exclusive), or put these files on storage that \
    the others do not use. `iolens top` and `iotop` show who they are. An earlier step's writes \
    count too while they drain: end that step with `sync`.";

fn noisy_neighbour(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (file, claim) = stake.worst.first()?;
    let worst = crowd(job, file, claim.layer)?;
    let sentence = format!(
        "Other processes on {} moved at least {} on {} in {} while the job waited for that \
         storage, which cost it about {}.",
        name(worst.host.as_bytes()),
        bytes(worst.bytes as u64),
        name(&worst.mount),
        duration(worst.time),
        duration(stake.wall),
    );
    let mut hosts: Vec<_> = job.crowds.all.iter().map(|crowd| &crowd.host).collect();
    hosts.dedup();
    let elsewhere = format!("Others were in the way on {} of the job's nodes.", hosts.len());
    let share = format!(
        "They had {} of that storage while the job was in its calls.",
        percent(worst.share, 1.0)
    );
    let draft = Draft::of(stake, sentence, ADVICE)
        .figure("host", worst.host.clone())
        .figure("mount", to_unicode(&worst.mount))
        .figure("others_bytes", worst.bytes as u64)
        .figure("others_share", worst.share)
        .figure("hosts", hosts.len())
        .lines([share].into_iter().chain((hosts.len() > 1).then_some(elsewhere)));
    Some(draft.files(stake, |_, claim| format!("{} lost", duration(claim.time() as Nanos))))
}
