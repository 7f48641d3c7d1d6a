//! The bytes and the time of each Lustre target: exact for a file whose every call was traced, and
//! else with the file's bytes taken to lie evenly between its start and the highest offset used.

use std::collections::BTreeMap;
use std::iter::Peekable;

use logfile::{Counter, Direction, Layout, Metric, Mount, Profile, Trace, compare_paths};

use super::{File, deal};

/// From this mean size of a call on, a file's time tells more of its targets than of its calls.
const BULK_CALL: u64 = 256 << 10;

/// An object storage target.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// Where its file system is mounted; empty if the log does not say.
    pub mount: Vec<u8>,
    /// Its number in that file system.
    pub index: u32,
}

impl Target {
    /// The mount point that the targets of the file `name` go by.
    pub fn mount_of<'a>(profile: &'a Profile, name: &[u8]) -> &'a [u8] {
        let holds = |mount: &&Mount| {
            let rest = name.strip_prefix(&mount.path[..]);
            mount.fs_type == "lustre" && rest.is_some_and(|rest| rest.starts_with(b"/"))
        };
        profile.job.mounts.iter().rfind(holds).map_or(&[], |mount| &mount.path)
    }
}

/// Bytes, and the time that ranks spent on them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flow {
    /// The bytes.
    pub bytes: f64,
    /// The nanoseconds, summed over ranks and threads.
    pub time: f64,
}

impl Flow {
    fn add(&mut self, other: Flow) {
        self.bytes += other.bytes;
        self.time += other.time;
    }
}

/// What the job asked of one target.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TargetLoad {
    /// The target.
    pub target: Target,
    /// How many files moved bytes through it.
    pub files: u64,
    /// Reads and writes, by [`Direction`].
    pub flows: [Flow; 2],
    /// The part of those in files with large calls, by which targets' speeds can be compared.
    pub bulk: [Flow; 2],
    /// How many measurements are behind `bulk`: a file's direction is one, and so is a traced call.
    pub samples: u64,
    /// Whether some of its load comes from files without a whole trace.
    pub is_estimate: bool,
}

impl TargetLoad {
    /// Bytes read and written.
    pub fn bytes(&self) -> u64 {
        (self.flows[0].bytes + self.flows[1].bytes).round() as u64
    }

    /// Nanoseconds in reads and writes, summed over ranks and threads.
    pub fn time(&self) -> u64 {
        (self.flows[0].time + self.flows[1].time).round() as u64
    }
}

/// One file's flows and number of measurements, by target and direction.
type Shares = BTreeMap<u32, [(Flow, u64); 2]>;

/// Adds up files, which come in a log's order.
pub(super) struct Targets<'a> {
    profile: &'a Profile,
    traces: Peekable<Box<dyn Iterator<Item = Trace> + 'a>>,
    loads: BTreeMap<(&'a [u8], u32), TargetLoad>,
}

impl<'a> Targets<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let traces: Box<dyn Iterator<Item = Trace>> = Box::new(profile.traces.iter());
        Targets { profile, traces: traces.peekable(), loads: BTreeMap::new() }
    }

    pub fn add(&mut self, file: &File) {
        let Some(layout) = &file.layout else { return };
        let (mount, cost) = (Target::mount_of(self.profile, &file.name), file.lowest_cost());
        let (traced, bytes) = self.traced(file, layout);
        let is_estimate = bytes != cost.bytes();
        let is_bulk = cost.bytes() / cost.calls.max(1) >= BULK_CALL;
        for (index, ways) in if is_estimate { estimated(file, layout) } else { traced } {
            let load = self.loads.entry((mount, index)).or_default();
            load.files += 1;
            load.is_estimate |= is_estimate;
            for (way, (flow, samples)) in ways.into_iter().enumerate() {
                load.flows[way].add(flow);
                if is_bulk {
                    load.bulk[way].add(flow);
                    load.samples += samples;
                }
            }
        }
    }

    pub fn finish(self) -> Vec<TargetLoad> {
        let named = |((mount, index), load): ((&[u8], u32), TargetLoad)| TargetLoad {
            target: Target { mount: mount.into(), index },
            ..load
        };
        self.loads.into_iter().map(named).collect()
    }

    /// The shares of the file's traced calls, and their bytes.
    fn traced(&mut self, file: &File, layout: &Layout) -> (Shares, u64) {
        let (mut shares, mut bytes) = (Shares::new(), 0u64);
        while let Some(trace) =
            self.traces.next_if(|of| compare_paths(&of.name, &file.name).is_le())
        {
            if trace.name != file.name || !trace.layer.reaches_kernel() {
                continue;
            }
            for event in &trace.events {
                let way =
                    Direction::BOTH.into_iter().find(|&way| Metric::from(way) == event.metric);
                let (Some(way), Some(offset)) = (way, event.offset) else { continue };
                bytes = bytes.saturating_add(event.length);
                deal(layout, way, offset..offset.saturating_add(event.length), |target, bytes| {
                    let (flow, samples) = &mut shares.entry(target).or_default()[way as usize];
                    flow.add(Flow {
                        bytes,
                        time: event.duration as f64 * bytes / event.length as f64,
                    });
                    *samples += 1;
                });
            }
        }
        (shares, bytes)
    }
}

fn estimated(file: &File, layout: &Layout) -> Shares {
    let mut shares = Shares::new();
    for way in Direction::BOTH {
        let (bytes, time) = file.lowest_cost().moved(way);
        file.deal(layout, way, |target, share| {
            let (flow, samples) = &mut shares.entry(target).or_default()[way as usize];
            flow.add(Flow { bytes: bytes as f64 * share, time: time as f64 * share });
            *samples = 1;
        });
    }
    shares
}

impl File {
    /// Hands `take` each target with its estimated share of the file's reads or writes.
    pub fn deal(&self, layout: &Layout, way: Direction, mut take: impl FnMut(u32, f64)) {
        let (bytes, _) = self.lowest_cost().moved(way);
        let extent = match self.most(way.pick(Counter::ReadExtent, Counter::WriteExtent)) {
            0 => bytes,
            extent => extent,
        };
        if bytes > 0 {
            deal(layout, way, 0..extent, |target, held| take(target, held / extent as f64));
        }
    }
}
