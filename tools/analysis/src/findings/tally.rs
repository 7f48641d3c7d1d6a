//! From a rule's claims on files' times, which are summed over ranks and threads, to seconds of the
//! wall clock.

use std::collections::BTreeMap;

use logfile::{Counter, Direction, Kind, Layer, Nanos, Rank, Record};

use crate::{Analysis, COSTLIEST, Cost, File, Folder, Folders, RankUse, Top};

/// How many files and folders a finding names.
const NAMED: usize = 3;

/// The parts of a file's time. Two claims on one part are taken to be on the same calls.
#[derive(Clone, Copy)]
pub enum Part {
    Read,
    Write,
    Sync,
    Meta,
}

impl From<Direction> for Part {
    fn from(way: Direction) -> Part {
        way.pick(Part::Read, Part::Write)
    }
}

/// The time that one file would save if a rule's fault were mended.
#[derive(Clone, Copy)]
pub struct Claim {
    /// The layer whose time it is.
    pub layer: Layer,
    /// The calls at fault.
    pub calls: u64,
    /// Their bytes.
    pub bytes: u64,
    /// Whether the file system may well absorb the fault, so that it is worth no warning.
    pub is_mild: bool,
    times: [f64; 4],
}

impl Claim {
    /// A claim on no time yet.
    pub fn on(record: &Record, calls: u64, bytes: u64) -> Claim {
        Claim { layer: record.layer, calls, bytes, is_mild: false, times: [0.0; 4] }
    }

    /// The claim with `nanos` more of a part.
    pub fn with(mut self, part: impl Into<Part>, nanos: f64) -> Claim {
        self.times[part.into() as usize] += nanos.max(0.0);
        self
    }

    pub fn mild_if(self, is_mild: bool) -> Claim {
        Claim { is_mild, ..self }
    }

    /// Both claims, which are on one layer, as one.
    pub fn join(self, other: Claim) -> Claim {
        Claim {
            layer: self.layer,
            calls: self.calls.saturating_add(other.calls),
            bytes: self.bytes.saturating_add(other.bytes),
            is_mild: if self.time() >= other.time() { self.is_mild } else { other.is_mild },
            times: std::array::from_fn(|part| self.times[part] + other.times[part]),
        }
    }

    pub fn time(&self) -> f64 {
        self.times.iter().sum()
    }

    /// Whether a part has a tenth of its time or more.
    pub fn has(&self, part: Part) -> bool {
        self.times[part as usize] >= self.time() / 10.0
    }

    fn shared_with(&self, other: &Claim) -> f64 {
        self.times.iter().zip(other.times).map(|(ours, theirs)| ours.min(theirs)).sum()
    }
}

/// What a rule's claims come to.
#[derive(Default)]
pub struct Stake {
    /// How many files, and the calls and bytes of their claims.
    pub files: u64,
    pub calls: u64,
    pub bytes: u64,
    /// The claims' time, summed over ranks and threads.
    pub time: f64,
    /// The part of it that is mild.
    pub mild: f64,
    /// The part of it that each earlier rule claims too, by the rule's place.
    pub shared: BTreeMap<usize, f64>,
    /// The wall-clock time of the rank that loses most, and that rank.
    pub wall: Nanos,
    pub rank: Rank,
    /// The files and the folders with the largest claims.
    pub worst: Vec<(File, Claim)>,
    pub folders: Vec<Folder>,
    /// The time that falls on every rank, and what falls on single ranks besides: each that of
    /// the lead thread, and that of workers.
    each: [f64; 2],
    by_rank: BTreeMap<Rank, [f64; 2]>,
}

impl Stake {
    /// The wall-clock time that a rank loses. It waits for as much of its workers' time here as in all
    /// its I/O.
    pub fn loss(&self, rank: &RankUse) -> Nanos {
        let own = self.by_rank.get(&rank.rank).unwrap_or(&[0.0; 2]);
        let [lead, workers] = [0, 1].map(|role| self.each[role] + own[role]);
        let lost = |time: f64, (all, waited): (Nanos, Nanos)| {
            (time / all.max(1) as f64).min(1.0) * waited as f64
        };
        let (spent, waited) = rank.of_workers;
        let of_lead = (rank.cost.time().saturating_sub(spent), rank.in_calls - waited);
        (lost(lead, of_lead) + lost(workers, rank.of_workers)).round() as Nanos
    }

    /// The mean of that over the ranks.
    pub fn mean_loss(&self, analysis: &Analysis) -> Nanos {
        let all: f64 = analysis.ranks.iter().map(|rank| self.loss(rank) as f64).sum();
        (all / analysis.ranks.len().max(1) as f64) as Nanos
    }

    /// Shares out a claim among the file's ranks as their time in its layer is.
    fn charge(&mut self, file: &File, claim: &Claim, world: u32) {
        let Some(record) = file.layer(claim.layer) else { return };
        let mut merged = record.counters.io_time();
        let scale = claim.time() / merged.max(1) as f64;
        let of_workers =
            (record.counters[Counter::WorkersTime] as f64 / merged.max(1) as f64).min(1.0);
        let add = |[lead, workers]: &mut [f64; 2], time: f64| {
            *lead += scale * time * (1.0 - of_workers);
            *workers += scale * time * of_workers;
        };
        for &(_, rank, time) in file.times.iter().filter(|(layer, ..)| *layer == claim.layer) {
            add(self.by_rank.entry(rank).or_default(), time as f64);
            merged = merged.saturating_sub(time);
        }
        if merged > 0 {
            // Of merged ranks only the slowest is known, and the others get equal parts.
            let slowest = record.spread().slowest;
            let mean = merged as f64 / f64::from(world.max(1));
            let most = (slowest.time.min(merged) as f64).max(mean);
            let other = (merged as f64 - most) / f64::from(world.max(2) - 1);
            add(&mut self.each, other);
            add(self.by_rank.entry(slowest.rank).or_default(), most - other);
        }
    }
}

/// A [`Stake`] in the making.
pub struct Tally {
    stake: Stake,
    worst: Top<(File, Claim)>,
    folders: Folders,
}

impl Default for Tally {
    fn default() -> Self {
        Tally { stake: Stake::default(), worst: Top::new(NAMED), folders: Folders::new(COSTLIEST) }
    }
}

impl Tally {
    pub fn finish(self, analysis: &Analysis) -> Stake {
        let mut stake = self.stake;
        // Most rules claim nothing, and then any rank loses as little as the first.
        let ranks = analysis.ranks.iter().take(if stake.files == 0 { 1 } else { usize::MAX });
        let losses = ranks.rev().map(|of| (stake.loss(of), of.rank));
        (stake.wall, stake.rank) = losses.max_by_key(|&(loss, _)| loss).unwrap_or_default();
        Stake { worst: self.worst.finish(), folders: telling(self.folders.finish()), ..stake }
    }
}

/// The first few folders. One within another is of note only if it has most of that one's time;
/// else it is any one of many alike.
fn telling(costliest: Vec<Folder>) -> Vec<Folder> {
    let is_one_of_many = |inner: &Folder| {
        costliest.iter().any(|outer| {
            inner.name.strip_prefix(&outer.name[..]).is_some_and(|rest| rest.starts_with(b"/"))
                && inner.cost.time() < outer.cost.time() / 3 * 2
        })
    };
    costliest.iter().filter(|of| !is_one_of_many(of)).take(NAMED).cloned().collect()
}

/// Enters each rule's claim on a file in that rule's tally.
pub fn enter(tallies: &mut [Tally], claims: &[Option<Claim>], file: &File, world: u32) {
    let made =
        || claims.iter().enumerate().filter_map(|(place, claim)| Some((place, claim.as_ref()?)));
    for (place, claim) in made() {
        let Tally { stake, worst, folders } = &mut tallies[place];
        // In whole nanoseconds, as the folders have it, so that one that holds all has 100%.
        let time = claim.time().floor();
        stake.files = stake.files.saturating_add(match file.kind {
            Kind::POOL => file.most(Counter::Opens).max(1),
            _ => 1,
        });
        stake.calls = stake.calls.saturating_add(claim.calls);
        stake.bytes = stake.bytes.saturating_add(claim.bytes);
        stake.time += time;
        stake.mild += if claim.is_mild { time } else { 0.0 };
        stake.charge(file, claim, world);
        for (earlier, other) in made().take_while(|&(earlier, _)| earlier < place) {
            *stake.shared.entry(earlier).or_default() += claim.shared_with(other);
        }
        worst.offer((time as u64, claim.calls), || (file.clone(), *claim));
        folders.add(file, Cost { meta_time: time as u64, calls: claim.calls, ..Cost::default() });
    }
}
