//! A dump beside one log: the job's own entries, and the other jobs on the targets that it used.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use logfile::{Job, Profile, WallTime};

use super::dump::{Dump, Entry, Kind, Overlap, Target, Usage};
use super::ids::{self, Found};
use super::ours::{self, Call, Ours, Served};
use crate::{Analysis, TargetLoad};

/// The servers' view of one job.
pub struct Comparison<'a> {
    /// The ids that were taken for the job's. Without any, it was not found.
    pub ids: Vec<&'a [u8]>,
    /// What the log counted.
    pub ours: Ours,
    /// What the servers counted for the job.
    pub theirs: Usage,
    /// Its requests that move no data, by the kind of target and Lustre's name.
    pub operations: BTreeMap<(Kind, &'a str), u64>,
    /// The targets that have an entry of the job or a stripe of its files, by name.
    pub targets: Vec<SharedTarget>,
    /// The mount that each file system was taken for.
    pub mounts: BTreeMap<&'a [u8], Vec<u8>>,
    /// Why the job was not found, if it was not.
    pub absence: Option<String>,
    /// What else the reader must know, in sentences that are escaped for a terminal.
    pub remarks: Vec<String>,
    pub(super) dump: &'a Dump,
    pub(super) job: Job,
    is_ours: Vec<bool>,
}

/// A target that the job used.
#[derive(Clone)]
pub struct SharedTarget {
    /// `scratch-OST000e`.
    pub label: String,
    /// What it holds.
    pub kind: Kind,
    /// Its number in its file system.
    pub index: Option<u32>,
    /// What the log says of it.
    pub ours: Option<TargetLoad>,
    /// What it did for the job, if it has an entry.
    pub theirs: Option<Usage>,
    /// What it did for the others, but for those known to lie before or after the job.
    pub others: Usage,
    position: usize,
}

/// Another job, over some of the shared targets.
pub struct Neighbour<'a> {
    /// Its id, or the number that its ids start with.
    pub id: &'a [u8],
    /// On how many of the targets it has an entry.
    pub targets: u64,
    /// What they did for it.
    pub usage: Usage,
    /// How its requests lie to the job's run.
    pub overlap: Overlap,
}

/// One entry of a shared target.
pub struct Row<'a> {
    /// The id as the server has it.
    pub id: &'a [u8],
    /// Whether that is the job's.
    pub is_ours: bool,
    /// Its figures.
    pub usage: Usage,
    /// Its first and its last request.
    pub span: [Option<WallTime>; 2],
    /// How they lie to the job's run.
    pub overlap: Overlap,
}

impl<'a> Comparison<'a> {
    /// The figures of both sides, with no remark but on how the job was found.
    pub(super) fn of(
        dump: &'a Dump,
        ids: &[Vec<u8>],
        profile: &Profile,
        analysis: &Analysis,
    ) -> Self {
        let Found { is_ours, remark } = super::ids::find(&dump.ids, &profile.job, ids);
        let own_usage = |target: &Target| {
            let mut entries = own(target, &is_ours).peekable();
            entries.peek()?;
            Some(entries.map(|entry| entry.usage(target.kind)).sum::<Usage>())
        };
        let (mut served, mut operations) = (Served::new(), BTreeMap::new());
        for target in &dump.targets {
            for &(counter, count) in own(target, &is_ours).flat_map(|entry| &entry.operations) {
                let key = (target.kind, &*dump.counters[usize::from(counter)]);
                let all: &mut u64 = operations.entry(key).or_default();
                *all = all.saturating_add(count);
            }
            if let Some(name) = &target.name {
                let usage = own_usage(target).filter(|_| name.kind == Kind::Object);
                let loads = served.entry(&name.file_system).or_default();
                loads.extend(usage.map(|usage| (name.index, usage.moved())));
            }
        }
        let mounts = ours::pair(&served, analysis);
        let shared = |(position, target): (usize, &Target)| {
            let name = target.name.as_ref();
            let ours = name.filter(|name| name.kind == Kind::Object).and_then(|name| {
                let key = (mounts.get(&name.file_system[..])?, name.index);
                let of = &analysis.targets;
                let at = of.binary_search_by(|of| (&of.target.mount, of.target.index).cmp(&key));
                at.ok().map(|at| of[at].clone())
            });
            let theirs = own_usage(target);
            let is_rival = |(id, entry): &(&usize, &Entry)| {
                !is_ours[**id] && !entry.overlap(&profile.job).is_apart()
            };
            let rivals = target.entries.iter().filter(is_rival);
            (ours.is_some() || theirs.is_some()).then(|| SharedTarget {
                label: target.label(position),
                kind: target.kind,
                index: name.map(|name| name.index),
                ours,
                theirs,
                others: rivals.map(|(_, entry)| entry.usage(target.kind)).sum(),
                position,
            })
        };
        let mut targets: Vec<_> = dump.targets.iter().enumerate().filter_map(shared).collect();
        targets.sort_by_key(|of| &dump.targets[of.position].name);

        // The log's side narrows to some mounts only if all of the servers' side lies on them.
        let mount_of = |of: &SharedTarget| {
            let name = dump.targets[of.position].name.as_ref()?;
            mounts.get(&name.file_system[..]).map(Vec::as_slice)
        };
        let compared: Option<BTreeSet<_>> = targets.iter().map(mount_of).collect();
        let ours = Ours::of(profile, &compared.unwrap_or_default());
        let ids = dump.ids.iter().zip(&is_ours).filter(|(_, is_ours)| **is_ours);
        let mut ids: Vec<_> = ids.map(|(id, _)| &id[..]).collect();
        ids.sort_unstable();
        let (absence, doubt) = if ids.is_empty() { (remark, None) } else { (None, remark) };
        Comparison {
            ids,
            ours,
            theirs: targets.iter().filter_map(|of| of.theirs).sum(),
            operations,
            targets,
            mounts,
            absence,
            remarks: Vec::from_iter(doubt),
            dump,
            job: profile.job.clone(),
            is_ours,
        }
    }

    /// The servers' count of one kind of call, if the dump has a target that would count it.
    pub fn requests(&self, call: &Call) -> Option<u64> {
        let count = |name: &&str| self.operations.get(&(Kind::Metadata, *name)).copied();
        let all = call.requests.iter().filter_map(count).fold(0, u64::saturating_add);
        self.has(Kind::Metadata).then_some(all)
    }

    /// Whether the dump has any target of that kind.
    pub fn has(&self, kind: Kind) -> bool {
        self.dump.targets.iter().any(|target| target.kind == kind)
    }

    /// All the entries of a target.
    pub fn rows(&self, target: &SharedTarget) -> impl Iterator<Item = Row<'a>> {
        let (dump, target) = (self.dump, &self.dump.targets[target.position]);
        target.entries.iter().map(move |(&id, entry)| Row {
            id: &dump.ids[id],
            is_ours: self.is_ours[id],
            usage: entry.usage(target.kind),
            span: entry.span(),
            overlap: entry.overlap(&self.job),
        })
    }

    /// The other jobs that may have loaded these targets during the job, the heaviest first.
    pub fn neighbours<'t>(
        &self,
        targets: impl IntoIterator<Item = &'t SharedTarget>,
    ) -> Vec<Neighbour<'a>> {
        let mut jobs: BTreeMap<&[u8], (Neighbour<'a>, Option<usize>)> = BTreeMap::new();
        for target in targets {
            let is_rival =
                |row: &Row| !row.is_ours && !row.overlap.is_apart() && row.usage.weight() > 0;
            for Row { id, usage, overlap, .. } in self.rows(target).filter(is_rival) {
                let new = Neighbour { id, targets: 0, usage: Usage::default(), overlap };
                let (job, last_target) = jobs.entry(ids::job_part(id)).or_insert((new, None));
                if job.id != id {
                    job.id = ids::job_part(id);
                }
                job.targets +=
                    u64::from(last_target.replace(target.position) != Some(target.position));
                job.usage += usage;
                job.overlap = job.overlap.and(overlap);
            }
        }
        let mut jobs: Vec<_> = jobs.into_values().map(|(job, _)| job).collect();
        jobs.sort_by_key(|job| Reverse(job.usage.weight()));
        jobs
    }

    /// The shared targets, those with the most load from others first.
    pub fn busiest(&self) -> Vec<&SharedTarget> {
        let mut targets: Vec<_> = self.targets.iter().collect();
        targets.sort_by_key(|of| Reverse((of.others.weight(), of.theirs.map(|it| it.weight()))));
        targets
    }
}

fn own<'a>(target: &'a Target, is_ours: &[bool]) -> impl Iterator<Item = &'a Entry> {
    target.entries.iter().filter(|(id, _)| is_ours[**id]).map(|(_, entry)| entry)
}
