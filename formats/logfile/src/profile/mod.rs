//! A profile: the data of a thread, a process, a node or a whole job, and the one merge that joins
//! any two of them.

mod following;
mod masking;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::convert::Infallible;
use core::mem::take;

use secrets::Secrets;

use self::masking::Screen;
use crate::container::{self, Block, Tag};
use crate::{
    Allowance, Counter, Counters, DeviceRecord, Error, Gap, GpuSamples, Job, Kind, Layer, Layout,
    Loads, Losses, NameSet, NodeSamples, Owner, Part, RECORD_BUDGET, Rank, RankPhases, RankProfile,
    Record, Renames, Resolution, Rpcs, Selections, TRACE_BUDGET, Table, TableBuilder, ThreadTimes,
    Timeline, Trace, WallTime, budget, compare_paths, rank, rename, trace, wire,
};

const JOB: Tag = *b"JOB ";
const PARTS: Tag = *b"PART";
const LOADS: Tag = *b"MNTS";
const LOSSES: Tag = *b"LOSS";
const TIMELINE: Tag = *b"TIME";
const RENAMES: Tag = *b"MOVE";
const FOLDED: Tag = *b"FOLD";
pub(crate) const RANKS: Tag = *b"RANK";
pub(crate) const RECORDS: Tag = *b"FILE";
pub(crate) const DEVICES: Tag = *b"DEVS";
pub(crate) const GPUS: Tag = *b"GPUS";
pub(crate) const NODES: Tag = *b"NODE";
pub(crate) const THREADS: Tag = *b"THRD";
pub(crate) const RPCS: Tag = *b"RPCS";
pub(crate) const PHASES: Tag = *b"PHAS";
pub(crate) const LAYOUTS: Tag = *b"LOVS";
pub(crate) const SELECTIONS: Tag = *b"H5SL";
pub(crate) const TRACES: Tag = *b"TRCE";
const NO_JOB: Error = Error::Damaged("it has no job section");

/// What a log holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// The job.
    pub job: Job,
    /// The deliveries that it is made of.
    pub parts: BTreeSet<Part>,
    /// What kills left behind.
    pub losses: Losses,
    /// The I/O of all ranks over time.
    pub timeline: Timeline,
    /// Their calls on each file system.
    pub loads: Loads,
    /// The ranks that were heard from, in order.
    pub ranks: Table<RankProfile>,
    /// The records, by name, then layer, then rank.
    pub records: Table<Record>,
    /// The files that were folded into pools, where all that is added of them must go too.
    pub folded: NameSet,
    /// The names that it changed.
    pub renames: Renames,
    /// What each rank did with its accelerators.
    pub devices: Table<DeviceRecord>,
    /// The samples of its GPUs.
    pub gpus: Table<GpuSamples>,
    /// The samples of its nodes.
    pub nodes: Table<NodeSamples>,
    /// What each rank's threads spent their time on.
    pub threads: Table<ThreadTimes>,
    /// The requests that its nodes sent to Lustre's targets.
    pub rpcs: Table<Rpcs>,
    /// The phases of its ranks, and the lines of its code at which they were seen.
    pub phases: Table<RankPhases>,
    /// The layouts of its files on Lustre, by name.
    pub layouts: Table<Layout>,
    /// The shapes in which its arrays were read and written, by name.
    pub selections: Table<Selections>,
    /// Its single calls, if it was traced, by name, then layer, then rank.
    pub traces: Table<Trace>,
    /// Whether its reader saw data beside its log that it could not add. No log holds this.
    pub has_more_beside: bool,
    /// The profiles that a reader has added up to this one, if its job has several logs. No log
    /// holds this.
    pub steps: Vec<Profile>,
    /// The secrets that its job was known to have, for text that is added later. No log holds this.
    pub secrets: Secrets,
}

/// Joins two records that are equal in their table's order, in a job of `world` ranks.
fn combine_records(ours: &mut Record, theirs: &Record, world: u32) {
    match ours.owner {
        Owner::Rank(_) => ours.add_counts(theirs),
        Owner::Many(_) => ours.add_ranks(theirs, world),
    }
}

fn merge_records(ours: Table<Record>, theirs: Table<Record>, world: u32) -> Table<Record> {
    let by_name = |a: &Record, b: &Record| compare_paths(&a.name, &b.name);
    ours.splice(theirs, by_name, |ours, theirs| {
        let records = ours.interleave(theirs, |ours, theirs| combine_records(ours, theirs, world));
        budget::gather(records, world)
    })
}

impl Profile {
    /// Adds `other`. The result does not depend on the order of merging, as long as the records
    /// stay within their budget and each file's common values within theirs.
    pub fn merge(&mut self, other: Profile) {
        self.merge_within(other, RECORD_BUDGET);
    }

    /// As [`Profile::merge`], leaving at most `budget` records.
    pub fn merge_within(&mut self, mut other: Profile, budget: usize) {
        self.job.merge(other.job);
        self.secrets.extend(other.secrets.digests().iter().copied());
        self.parts.append(&mut other.parts);
        self.losses.merge(other.losses);
        self.timeline.merge(&other.timeline, Resolution::Job);
        self.loads.merge(&other.loads);
        self.renames.merge(other.renames);
        self.ranks.merge(other.ranks, RankProfile::merge);
        self.devices.merge(other.devices, DeviceRecord::merge);
        self.gpus.merge(other.gpus, GpuSamples::merge);
        self.nodes.merge(other.nodes, NodeSamples::merge);
        self.threads.merge(other.threads, ThreadTimes::merge);
        self.rpcs.merge(other.rpcs, Rpcs::merge);
        self.phases.merge(other.phases, RankPhases::merge);
        self.layouts.merge(other.layouts, Layout::merge);
        self.selections.merge(other.selections, Selections::merge);
        self.traces.merge(other.traces, Trace::merge);
        self.fit_traces(TRACE_BUDGET);
        let world = self.job.ranks;
        let ours = budget::follow(take(&mut self.records), &other.records, &other.folded, world);
        let theirs = budget::follow(other.records, &ours, &self.folded, world);
        self.folded.merge(other.folded);
        let records = merge_records(ours, theirs, world);
        self.records = budget::fit(records, budget, &mut self.folded, world);
        budget::prune(&mut self.layouts, |layout| &layout.name, &self.records, budget);
        budget::prune(&mut self.selections, |shapes| &shapes.name, &self.records, budget);
    }

    /// Leaves at most `budget` bytes of traces, and counts the events that go as dropped.
    pub fn fit_traces(&mut self, budget: u64) {
        let dropped = trace::fit(&mut self.traces, budget);
        self.count_dropped(&dropped);
    }

    /// Leaves the traces that `keeps` accepts, and counts the events of the others as dropped.
    pub fn retain_traces(&mut self, keeps: impl Fn(&Trace) -> bool) {
        let mut dropped = BTreeMap::new();
        trace::retain(&mut self.traces, keeps, &mut dropped);
        self.count_dropped(&dropped);
    }

    fn count_dropped(&mut self, dropped: &BTreeMap<Rank, u64>) {
        if !dropped.is_empty() {
            let charged = take(&mut self.ranks).into_rows().map(|mut rank| {
                let events = dropped.get(&rank.rank).copied().unwrap_or(0);
                rank.totals.entry(Layer::PROCESS).or_default().add(Counter::DroppedEvents, events);
                rank
            });
            self.ranks = charged.collect();
        }
    }

    /// Folds the records that `folds` picks into the pools of their folders. It must pick all of a
    /// file's records, or none.
    pub fn fold_records(&mut self, folds: impl FnMut(&Record) -> bool) {
        self.records =
            budget::fold(take(&mut self.records), folds, &mut self.folded, self.job.ranks);
        budget::prune(&mut self.layouts, |layout| &layout.name, &self.records, 0);
        budget::prune(&mut self.selections, |shapes| &shapes.name, &self.records, 0);
    }

    /// Brings the ranks' rows to the precision that a job of so many ranks keeps.
    pub fn fit_ranks(&mut self) {
        let world = self.job.ranks;
        if world >= rank::MANY {
            let (threads, span) = (take(&mut self.threads).into_rows(), self.job.run_time());
            self.threads = threads.map(|of| of.coarsened(world, span)).collect();
            self.ranks = take(&mut self.ranks).into_rows().map(|of| of.coarsened(world)).collect();
            self.phases =
                take(&mut self.phases).into_rows().map(|of| of.coarsened(world)).collect();
        }
    }

    /// Takes note that its processes lived `until` then, and so stayed in the phases that they had
    /// not ended.
    pub fn prolong(&mut self, until: WallTime) {
        self.job.end = self.job.end.max(until);
        let prolonged = take(&mut self.phases).into_rows().map(|mut rank| {
            for phase in rank.phases.values_mut() {
                if let Some(since) = phase.open_since.take() {
                    phase.extend(since, until);
                }
            }
            rank
        });
        self.phases = prolonged.collect();
    }

    /// Takes out all that is not in a table. The job stays too.
    pub fn take_head(&mut self) -> Profile {
        let (job, parts) = (self.job.clone(), take(&mut self.parts));
        let (losses, timeline) = (take(&mut self.losses), take(&mut self.timeline));
        Profile {
            job,
            parts,
            losses,
            timeline,
            loads: take(&mut self.loads),
            renames: take(&mut self.renames),
            folded: take(&mut self.folded),
            secrets: self.secrets.clone(),
            ..Profile::default()
        }
    }

    /// Merges many profiles pairwise, so that each record is rewritten only a few times.
    pub fn merge_all(profiles: impl IntoIterator<Item = Profile>) -> Option<Profile> {
        let mut stack: Vec<(u32, Profile)> = Vec::new();
        for mut profile in profiles {
            let mut height = 0;
            while let Some((_, equal)) = stack.pop_if(|(other, _)| *other == height) {
                profile.merge(equal);
                height += 1;
            }
            stack.push((height, profile));
        }
        stack.into_iter().rev().map(|(_, profile)| profile).reduce(|mut all, profile| {
            all.merge(profile);
            all
        })
    }

    /// Leaves one record for each file that every rank used. This is the last step before a log
    /// is written, since what a rank adds afterwards cannot enter the spread.
    pub fn settle(&mut self) {
        let world = self.job.ranks;
        if world > 1 {
            self.records = budget::merge_ranks(take(&mut self.records), world, world);
        }
        self.fit_ranks();
        if rank::is_dense(world) {
            let mut dense = TableBuilder::dense();
            take(&mut self.ranks).into_rows().for_each(|row| dense.push(&row));
            self.ranks = dense.finish();
        }
    }

    /// All ranks' totals merged, per layer.
    pub fn totals(&self) -> BTreeMap<Layer, Counters> {
        let mut totals = BTreeMap::<Layer, Counters>::new();
        for (layer, counters) in self.ranks.iter().flat_map(|rank| rank.totals) {
            totals.entry(layer).or_default().merge(&counters);
        }
        totals
    }

    /// The job's ranks that the log has nothing of, as inclusive ranges.
    pub fn missing_ranks(&self) -> Vec<(u32, u32)> {
        self.missing_among(self.ranks.iter().map(|rank| rank.rank))
    }

    /// The same, for a caller that has read the ranks already, and so knows those `heard` from.
    pub fn missing_among(&self, heard: impl Iterator<Item = crate::Rank>) -> Vec<(u32, u32)> {
        let mut missing = Vec::new();
        let mut next = 0;
        let heard = heard.map(|rank| rank.0.min(self.job.ranks));
        for rank in heard.chain([self.job.ranks]) {
            if rank > next {
                missing.push((next, rank - 1));
            }
            next = rank.saturating_add(1);
        }
        missing
    }

    /// How many ranks those are.
    pub fn missing_rank_count(&self) -> usize {
        self.missing_ranks().iter().map(|(first, last)| (last - first) as usize + 1).sum()
    }

    /// The nodes on which processes were still running when they were last heard from.
    pub fn pending_hosts(&self) -> BTreeSet<&str> {
        let ids: BTreeSet<u64> = self.parts.iter().map(|part| part.id).collect();
        let pending = |part: &&Part| part.followed_by.is_some_and(|id| !ids.contains(&id));
        self.parts.iter().filter(pending).map(|part| part.host.as_str()).collect()
    }

    /// Whether every rank ran to its end, and all the calls of its processes are here.
    pub fn is_complete(&self) -> bool {
        let process = self.totals().remove(&Layer::PROCESS).unwrap_or_default();
        self.is_complete_given(&process, &self.missing_ranks())
    }

    /// The same, given the totals of the `process` layer and the `missing` ranks.
    pub fn is_complete_given(&self, process: &Counters, missing: &[(u32, u32)]) -> bool {
        !Losses::cut_short(process)
            && process[Counter::IncompleteSources] == 0
            && process[Counter::LostCalls] == 0
            && process[Counter::PartialModules] == 0
            && Gap::among(process).next().is_none()
            && missing.is_empty()
            && !self.has_more_beside
            && self.pending_hosts().is_empty()
            && self.steps.iter().all(Profile::is_complete)
    }

    /// The bytes, read and written, that the kernel counted and no hook did, where that is much:
    /// a mebibyte and a fifth of the kernel's count. Less is the loader's and libc's own I/O.
    /// What the loader reads for each program, and what a stream reads ahead and then drops at a
    /// seek or a close, is allowed for, since it grows with the job.
    pub fn unseen_bytes(&self) -> (u64, u64) {
        self.unseen_given(self.totals())
    }

    /// The same, given its [`Profile::totals`].
    pub fn unseen_given(&self, mut totals: BTreeMap<Layer, Counters>) -> (u64, u64) {
        let process = totals.remove(&Layer::PROCESS).unwrap_or_default();
        let mut seen = totals.remove(&Layer::POSIX).unwrap_or_default();
        let mut streams = totals.remove(&Layer::STDIO).unwrap_or_default();
        for record in self.records.iter().take_while(|record| record.kind == Kind::EXCLUDED) {
            match record.layer {
                Layer::POSIX => seen.merge(&record.counters),
                Layer::STDIO => streams.merge(&record.counters),
                _ => {}
            }
        }
        seen.merge(&streams);
        // Each is at most about a stream's buffer.
        let hidden_reads = streams[Counter::Opens]
            .saturating_add(streams[Counter::Seeks])
            .saturating_add(process[Counter::Processes]);
        let unseen = |kernel: Counter, other: Counter, files: Counter| {
            let allowed = if files == Counter::BytesRead { hidden_reads } else { 0 };
            let gap = process[kernel].saturating_sub(process[other]).saturating_sub(seen[files]);
            let excess = gap.saturating_sub(allowed.saturating_mul(8 << 10));
            if excess >= (process[kernel] / 5).max(1 << 20) { gap } else { 0 }
        };
        (
            unseen(Counter::KernelBytesRead, Counter::OtherBytesRead, Counter::BytesRead),
            unseen(Counter::KernelBytesWritten, Counter::OtherBytesWritten, Counter::BytesWritten),
        )
    }

    /// Hands the bytes of its log to `sink`, piece by piece, with `extra` sections at the end.
    pub fn write<E>(
        &self,
        extra: &[(Tag, &Block)],
        sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let values = [
            // Whoever writes a log has only just added the mounts.
            Some((JOB, Block::of(&self.job.with_mounts_masked(&self.secrets)))),
            Some((PARTS, Block::of(&self.parts))),
            (!self.loads.0.is_empty()).then(|| (LOADS, Block::of(&self.loads))),
            Some((LOSSES, Block::of(&self.losses))),
            Some((TIMELINE, Block::of(&self.timeline))),
            (!self.folded.is_empty()).then(|| (FOLDED, Block::of(&self.folded))),
            (!self.renames.all.is_empty()).then(|| (RENAMES, Block::of(&self.renames.all))),
        ];
        let sections: Vec<(Tag, &Block)> = (values.iter().flatten())
            .map(|(tag, block)| (*tag, block))
            .chain(self.ranks.sections(RANKS))
            .chain(self.records.sections(RECORDS))
            .chain(self.devices.sections(DEVICES))
            .chain(self.gpus.sections(GPUS))
            .chain(self.nodes.sections(NODES))
            .chain(self.threads.sections(THREADS))
            .chain(self.rpcs.sections(RPCS))
            .chain(self.phases.sections(PHASES))
            .chain(self.layouts.sections(LAYOUTS))
            .chain(self.selections.sections(SELECTIONS))
            .chain(self.traces.sections(TRACES))
            .chain(extra.iter().copied())
            .collect();
        container::write_as(self.version(), &sections, sink)
    }

    /// The format version of its log: the lowest that will do, so that older releases read most.
    pub fn version(&self) -> u32 {
        if self.job.ranks < rank::MANY { 1 } else { container::VERSION }
    }

    /// The bytes of its log.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let Ok(()) = self.write::<Infallible>(&[], |piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        });
        bytes
    }

    /// Reads a log, and checks all of it. Sections of later releases are passed over.
    pub fn from_bytes(file: &[u8]) -> Result<Profile, Error> {
        Profile::read(file, None, Allowance::UNLIMITED)
    }

    /// The same with its secrets masked. Its writer may have had fewer rules, or known fewer values.
    pub fn from_bytes_masked(file: &[u8], secrets: &Secrets) -> Result<Profile, Error> {
        Profile::read(file, Some(secrets), Allowance::UNLIMITED)
    }

    /// The same for a whole log that anyone may have made, as it is to be shown: each written file
    /// has its final name. The log is refused if it passes its [`Allowance`].
    pub fn from_untrusted(file: &[u8]) -> Result<Profile, Error> {
        let allowance = Allowance::for_file(file.len());
        let mut profile = Profile::read(file, Some(&Secrets::default()), allowance)?;
        profile.follow_renames();
        Ok(profile)
    }

    fn read(
        file: &[u8],
        secrets: Option<&Secrets>,
        mut allowance: Allowance,
    ) -> Result<Profile, Error> {
        let mut profile = Profile::default();
        let (mut job, mut tables) = (None, BTreeMap::<Tag, Vec<Block>>::new());
        for section in container::read(file)? {
            match section? {
                (JOB, block) => job = Some(allowance.job(&block)?),
                (PARTS, block) => profile.parts = allowance.value(&block)?,
                (LOADS, block) => profile.loads = allowance.loads(&block)?,
                (LOSSES, block) => profile.losses = allowance.value(&block)?,
                (TIMELINE, block) => profile.timeline = allowance.value(&block)?,
                (RENAMES, block) => {
                    profile.renames = allowance.value::<rename::Stored>(&block)?.into()
                }
                (FOLDED, block) => profile.folded = allowance.value(&block)?,
                (tag, block) => tables.entry(tag).or_default().push(block),
            }
        }
        if !profile.timeline.is_sound() {
            return Err(wire::MALFORMED);
        }
        profile.job = job.ok_or(NO_JOB)?;
        if let Some(secrets) = secrets {
            profile.secrets.clone_from(secrets);
            profile.mask_head();
        }
        let mut screen =
            Screen { secrets: secrets.and(Some(&profile.secrets)), has_found: false, allowance };
        let mut blocks = |tag| tables.remove(&tag).unwrap_or_default();
        profile.ranks = Table::from_blocks(blocks(RANKS), &mut screen.allowance)?;
        profile.records = screen.table(blocks(RECORDS))?;
        profile.devices = Table::from_blocks(blocks(DEVICES), &mut screen.allowance)?;
        profile.gpus = Table::from_blocks(blocks(GPUS), &mut screen.allowance)?;
        profile.nodes = Table::from_blocks(blocks(NODES), &mut screen.allowance)?;
        profile.threads = Table::from_blocks(blocks(THREADS), &mut screen.allowance)?;
        profile.rpcs = Table::from_blocks(blocks(RPCS), &mut screen.allowance)?;
        profile.phases = Table::from_blocks(blocks(PHASES), &mut screen.allowance)?;
        profile.layouts = screen.table(blocks(LAYOUTS))?;
        profile.selections = screen.table(blocks(SELECTIONS))?;
        profile.traces = screen.table(blocks(TRACES))?;
        if screen.has_found {
            profile.mask_tables();
        }
        if secrets.is_some() {
            profile.mask_phases();
        }
        Ok(profile)
    }

    /// Reads only a log's parts, which follow its job.
    pub fn parts_from_bytes(file: &[u8]) -> Result<BTreeSet<Part>, Error> {
        container::early_section(file, &[PARTS])?.1.value()
    }

    /// Reads only a log's calls on file systems, which follow its parts. The log's first bytes are
    /// enough, if they reach the end of its third section.
    pub fn loads_from_bytes(file: &[u8]) -> Result<Loads, Error> {
        let mut loads = match container::early_section(file, &[LOADS, LOSSES])? {
            (LOADS, block) => Allowance::for_file(block.packed_size() as usize).loads(&block)?,
            _ => Loads::default(),
        };
        loads.mask(&Secrets::default());
        Ok(loads)
    }

    /// Reads only a log's job, which is quick however large the log. The log's first bytes are
    /// enough, if they reach the end of its first section.
    pub fn job_from_bytes(file: &[u8]) -> Result<Job, Error> {
        match container::first_section(file)? {
            (JOB, block) => Allowance::for_file(0).job(&block),
            _ => Err(NO_JOB),
        }
    }
}
