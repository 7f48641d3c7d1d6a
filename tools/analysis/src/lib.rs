//! The figures that every view of a job shares, gathered in one streaming pass over each of a
//! profile's tables. Memory grows with ranks and targets, by a few words each, and not with files.

#![forbid(unsafe_code)]

mod blind;
mod cache;
pub mod calls;
mod files;
pub mod findings;
mod folders;
mod gpu;
mod idle;
pub mod job_stats;
mod layers;
mod mapped;
mod metadata;
mod mounts;
mod network;
mod node;
pub mod phases;
mod ranks;
mod stalls;
mod striping;
mod targets;
pub mod time;
mod top;
mod transfers;

use std::collections::{BTreeMap, BTreeSet};

use logfile::{Counter, Counters, Kind, Layer, Mount, Nanos, Profile, Rank, Record, Rule};

pub use cache::{Cache, has_kernel_totals};
pub use files::{Cost, File, files};
pub use folders::{Folder, Folders};
pub use gpu::{GpuOfRank, GpuUse};
pub use idle::{Idle, regroup};
pub use layers::{LayerUse, always_listed, is_approximate};
pub use mapped::{Certainty, Mapped, MappedFile};
pub use metadata::{calls_on_names, metadata_calls, name_calls};
pub use mounts::{MountUse, Mounts};
pub use network::{Peer, bytes_per_round_trip, latency};
pub use node::{NodeUse, Requests, RpcUse};
pub use ranks::{Balance, RankUse};
pub use stalls::{Stall, stalled_time, stalls};
pub use striping::deal;
pub use targets::{Flow, Target, TargetLoad};
pub use top::Top;
pub use transfers::{Transfers, bandwidth};

/// How many of the costliest files, arrays and folders are kept.
pub const COSTLIEST: usize = 20;

/// What a job did, and where its time went.
#[derive(Default)]
pub struct Analysis {
    /// The job's run time.
    pub run_time: Nanos,
    /// Each layer, with the [`always_listed`] ones among them. Never add them up.
    pub layers: BTreeMap<Layer, LayerUse>,
    /// The excluded files' counters, which are in nothing else here.
    pub excluded: BTreeMap<Layer, Counters>,
    /// The counters of all processes.
    pub processes: Counters,
    /// The nodes.
    pub hosts: BTreeSet<String>,
    /// Every rank that was heard from, in order.
    pub ranks: Vec<RankUse>,
    /// The others, as [`Profile::missing_ranks`] has them.
    pub missing: Vec<(u32, u32)>,
    /// As [`Profile::is_complete`] says.
    pub is_complete: bool,
    /// The files with the most time, the costliest first.
    pub files: Vec<File>,
    /// The same for the arrays within files, whose time holds some of their files'.
    pub arrays: Vec<File>,
    /// The same for folders, each with all that lies below it.
    pub folders: Vec<Folder>,
    /// The same for peers on the network.
    pub peers: Vec<Peer>,
    /// The files that it mapped.
    pub mapped: Mapped,
    /// The load on each Lustre target that holds a file of the job, in the targets' order.
    pub targets: Vec<TargetLoad>,
    /// Copies to, from and within devices.
    pub transfers: Transfers,
    /// What the GPUs' samples say, if there are any.
    pub gpu: Option<GpuUse>,
    /// What the nodes' samples say, if there are any.
    pub node: Option<NodeUse>,
    /// The nodes' requests to Lustre, if there were any.
    pub rpcs: Option<RpcUse>,
    /// How much of the reading came from the page cache, if that is known.
    pub cache: Option<Cache>,
    /// Its phases and lines.
    pub phases: phases::Phases,
    /// Whether it imported Python modules.
    pub has_imports: bool,
    /// The file systems that hold its files.
    pub mounts: BTreeMap<Mount, MountUse>,
    /// What lies on none of those, as Darshan's `<STDOUT>` does.
    pub elsewhere: MountUse,
    /// The bytes, read and written, that passed no hook, as [`Profile::unseen_bytes`] has them.
    pub unseen: (u64, u64),
    /// The folders with pooled files.
    pub pooled: BTreeSet<Vec<u8>>,
    /// The calls in pools that hold only failures, which the bound on failed look-ups makes.
    pub pooled_failures: u64,
    /// How many records have approximate sizes or strides.
    pub approximate: u64,
}

impl Analysis {
    /// Analyses a profile.
    pub fn of(profile: &Profile) -> Analysis {
        let mut analysis = Analysis {
            run_time: profile.job.run_time(),
            layers: always_listed().map(|layer| (layer, LayerUse::default())).collect(),
            transfers: Transfers::of(profile),
            gpu: GpuUse::of(profile),
            node: NodeUse::of(profile),
            rpcs: RpcUse::of(profile),
            phases: phases::Phases::of(profile),
            ..Analysis::default()
        };
        analysis.has_imports = analysis.phases.imports.is_some();
        time::ranks(profile).for_each(|rank| analysis.add_rank(rank));
        analysis.missing = profile.missing_among(analysis.ranks.iter().map(|of| of.rank));
        analysis.is_complete = profile.is_complete_given(&analysis.processes, &analysis.missing);
        let totals = analysis.layers.iter().map(|(&layer, of)| (layer, of.totals.clone()));
        let totals = totals.chain([(Layer::PROCESS, analysis.processes.clone())]);
        analysis.unseen = profile.unseen_given(totals.collect());

        let (mut costliest, mut arrays) = (Top::new(COSTLIEST), Top::new(COSTLIEST));
        let mut folders = Folders::new(COSTLIEST);
        let mut mapped = mapped::Tally::new(COSTLIEST);
        let mut targets = targets::Targets::new(profile);
        let (mounts, mut by_mount) = (Mounts::of(&profile.job), BTreeMap::<_, MountUse>::new());
        let mut peers = Top::new(COSTLIEST);
        for file in files::files_and_peers(profile) {
            analysis.add_file(&file);
            if let Some(Record { counters, .. }) = file.layer(Layer::NETWORK) {
                peers.offer((counters.io_time(), counters.bytes()), || file.into());
                continue;
            }
            let cost = file.cost();
            let weight = (cost.time(), cost.bytes());
            match file.kind {
                Kind::EXCLUDED => {}
                kind if kind.is_array() => arrays.offer(weight, || file),
                _ => {
                    folders.add(&file, cost);
                    targets.add(&file);
                    mapped.add(&file);
                    match mounts.holding(&file.name) {
                        Some(mount) => {
                            by_mount.entry(mount).or_default().add(&mount.fs_type, &file)
                        }
                        None => analysis.elsewhere.add("", &file),
                    }
                    costliest.offer(weight, || file);
                }
            }
        }
        (analysis.files, analysis.arrays) = (costliest.finish(), arrays.finish());
        (analysis.folders, analysis.targets) = (folders.finish(), targets.finish());
        analysis.peers = peers.finish();
        analysis.mounts = by_mount.into_iter().map(|(mount, of)| (mount.clone(), of)).collect();
        analysis.mapped = mapped.finish();
        analysis.cache = Cache::of(profile, &analysis);
        analysis
    }

    /// The layers that the job used.
    pub fn used_layers(&self) -> impl Iterator<Item = (Layer, &LayerUse)> {
        self.layers.iter().map(|(&layer, of)| (layer, of)).filter(|(_, of)| of.spread.is_some())
    }

    /// Those of them that are of file calls.
    pub fn used_file_layers(&self) -> impl Iterator<Item = (Layer, &LayerUse)> {
        self.used_layers().filter(|(layer, _)| layer.is_of_file_calls())
    }

    /// All ranks' time and bytes, with what passed through several layers counted once.
    pub fn cost(&self) -> Cost {
        let times = self.ranks.iter().fold(Cost::default(), |all, rank| all + rank.cost);
        // A collective call's bytes pass POSIX on another rank, so the ranks' own do not add up.
        let Cost { bytes_read, bytes_written, calls, .. } =
            Cost::of(self.layers.iter().map(|(&layer, of)| (layer, &of.totals)));
        Cost { bytes_read, bytes_written, calls, ..times }
    }

    /// The layers whose bytes those are, if the job used layers that differ on them by over a
    /// hundredth.
    pub fn layers_of_bytes(&self) -> Option<Vec<Layer>> {
        let counted = layers::counted(self.used_file_layers());
        let bytes = |layer: Layer| self.layers[&layer].totals.bytes();
        let differs = |(layer, of): (Layer, &LayerUse)| {
            let own = of.totals.bytes();
            let mut rivals = counted.iter().filter(|rival| rival.base() == layer.base());
            own > 0 && rivals.any(|&rival| bytes(rival) - own > own / 100)
        };
        let differ = self.used_file_layers().any(differs);
        let least = self.cost().bytes() / 100;
        differ.then(|| counted.into_iter().filter(|&layer| bytes(layer) > least).collect())
    }

    /// The counters of the calls that reached the kernel: POSIX's and the streams' together.
    pub fn lowest_totals(&self) -> Counters {
        let mut totals = Counters::default();
        let layers = Layer::reaching_kernel().filter_map(|of| self.layers.get(&of));
        layers.for_each(|layer| totals.merge(&layer.totals));
        totals
    }

    /// The fastest, the median and the slowest rank; none if the log has no rank.
    pub fn balance(&self) -> Option<Balance> {
        Balance::of(&self.ranks, |rank| rank.waited)
    }

    /// The wall-clock time that the slowest rank waited for storage.
    pub fn waited(&self) -> Nanos {
        self.ranks.iter().map(|rank| rank.waited).max().unwrap_or(0)
    }

    /// The most time that a rank's threads spent in calls together, if that is so far beyond the run
    /// time that a log without accounts cannot tell how long the job waited.
    pub fn time_of_mixed_threads(&self) -> Option<Nanos> {
        let most = self.ranks.iter().map(|rank| rank.cost.time()).max()?;
        (most / 2 > self.run_time && self.time().is_none()).then_some(most)
    }

    /// Says what libraries such as HDF5 did in their calls besides waiting for storage, if that is a
    /// twentieth of the run or more.
    pub fn library_time(&self) -> Option<String> {
        let tell = |at: usize, alone: &str, among_many: &str| {
            let rank = self.ranks.iter().max_by_key(|rank| rank.beside_storage()[at])?;
            let time = Some(rank.beside_storage()[at]).filter(|&it| it > self.run_time / 20)?;
            let words = if self.ranks.len() > 1 { among_many } else { alone };
            let layer = rank.libraries.layers?[at];
            let work = if layer == Layer::MPIIO { "pack" } else { "compress" };
            let words = words.replace("{layer}", &text::title(layer)).replace("{work}", work);
            Some(words.replace("{time}", &text::duration(time)))
        };
        let computing = tell(
            0,
            "{layer} itself computed for {time} in its calls, for example to {work} data.",
            "{layer} itself computed for up to {time} on a rank, for example to {work} data.",
        );
        let peers = "In {layer}'s collective calls, a rank waited up to {time} for other ranks and \
                     their data.";
        computing.into_iter().chain(tell(1, peers, peers)).reduce(|all, more| all + " " + &more)
    }

    /// The rank that lost most, and its account; none for a log that has no accounts.
    pub fn time(&self) -> Option<(Rank, time::Account)> {
        let accounts = self.ranks.iter().rev().filter_map(|of| Some((of.rank, of.time?)));
        accounts.max_by_key(|(_, account)| account.losses() + account.unobserved)
    }

    /// Whether a file is one that Python's imports read, or met in their search.
    pub fn is_of_imports(&self, file: &File) -> bool {
        self.has_imports && phases::is_of_imports(file)
    }

    fn add_rank(&mut self, rank: time::RankTime) {
        self.ranks.push(RankUse::of(&rank, self.run_time));
        let mut rank = rank.rank;
        self.hosts.append(&mut rank.hosts);
        for (&layer, totals) in &rank.totals {
            if layer == Layer::PROCESS {
                self.processes.merge(totals);
            } else if totals.nonzero().next().is_some() {
                self.layers.entry(layer).or_default().add_rank(&rank, totals);
            }
        }
    }

    fn add_file(&mut self, file: &File) {
        self.has_imports |= phases::shows_imports(file);
        for record in file.layers.iter().chain(&file.mapped) {
            if file.kind == Kind::EXCLUDED {
                self.excluded.entry(record.layer).or_default().merge(&record.counters);
                continue;
            }
            self.layers.entry(record.layer).or_default().add_file(record);
            self.approximate += u64::from(is_approximate(record));
            if record.kind == Kind::POOL && record.layer != Layer::NETWORK {
                match only_failures(&record.counters) {
                    Some(calls) => {
                        self.pooled_failures = self.pooled_failures.saturating_add(calls)
                    }
                    None => drop(self.pooled.insert(file.name.clone())),
                }
            }
        }
    }
}

/// The number of calls, if all of them failed.
fn only_failures(counters: &Counters) -> Option<u64> {
    const FAILURES: [Counter; 4] =
        [Counter::FailedLookups, Counter::FailedReads, Counter::FailedWrites, Counter::FailedOther];
    let mut counts = counters.nonzero().filter(|(counter, _)| counter.rule() == Rule::Sum);
    counts.try_fold(0u64, |calls, (counter, count)| {
        FAILURES.contains(&counter).then(|| calls.saturating_add(count))
    })
}
