//! Each file system in slots of time: its load, and whether it was slow for everybody.
//!
//! Every job that used it in a slot is a probe. The table is read day by day, and a slot is judged
//! and dropped once no later log can reach it.

use std::collections::BTreeMap;

use anyhow::Result;
use base::threads;
use rustc_hash::{FxHashMap, FxHashSet};
use views::export::Group;

use crate::baseline::{Baselines, median};
use crate::logs::{Load, Logs, latencies};
use crate::names::{Name, hashes};
use crate::tables::{Micros, SECOND, Tables};

const WIDEST: Micros = (views::export::SLOT / 1000) as Micros;
/// The logs of less than a day get narrower slots, so that there are so many.
const FEWEST: Micros = 144;
/// No row is spread over more slots, whatever its log claims.
const MOST_OF_ROW: i64 = 10_000;

/// A probe is slow at this many times its usual latency, and so many seconds more.
const SLOW: f32 = 2.5;
/// The factors for which it is counted how often single probes reach them.
pub const LEVELS: [f32; 3] = [SLOW, 2.0 * SLOW, 4.0 * SLOW];
/// From this many on it starts no incident, but prolongs one.
const RAISED: f32 = 1.7;
const LEAST_EXTRA: f32 = 100e-6;
/// Calls that usually take less come from a cache. That they were fast says little of the servers.
const CACHED: f32 = 20e-6;
const CACHED_WEIGHT: f32 = 0.25;
/// A row that is wider would dilute a short incident. It counts only where there are few others.
const WIDE: Micros = 3600 * SECOND;
/// A slot is slow if so many jobs were, and this share of its users.
const LEAST_JOBS: usize = 3;
const LEAST_SHARE: f32 = 0.6;

/// What one log saw of one class of calls.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Sign {
    #[default]
    Nothing,
    Cached,
    Usual,
    Raised,
    Slow,
}

/// One log in one slot.
#[derive(Clone, Copy)]
pub struct Probe {
    pub log: u32,
    user: Name,
    is_wide: bool,
    pub signs: [Sign; 3],
    /// Each class's latency over its usual one.
    pub factors: [f32; 3],
    /// Its bytes, and its metadata calls.
    pub load: [f32; 2],
}

impl Probe {
    /// Whether it was slow by at least this factor. Nothing if it cannot tell.
    pub fn reaches(&self, class: usize, level: f32) -> Option<bool> {
        let sign = self.signs[class];
        (sign > Sign::Cached).then_some(sign == Sign::Slow && self.factors[class] >= level)
    }
}

/// A slot in which a file system was slow, or nearly so.
pub struct SlowSlot {
    /// The median factor of each class whose latency was raised, and whether it was slow.
    pub factors: [Option<f32>; 3],
    pub is_slow: [bool; 3],
    pub probes: Vec<Probe>,
}

/// One file system's slots, by their numbers.
#[derive(Default)]
pub struct History {
    /// The bytes and the metadata calls.
    pub load: BTreeMap<i64, [f64; 2]>,
    pub slow: BTreeMap<i64, SlowSlot>,
    /// The slots that had enough probes to tell.
    pub judged: Vec<i64>,
    /// For each class and level, how many probes outside slow slots reached it, and of how many.
    pub background: [[[u64; 2]; LEVELS.len()]; 3],
}

pub struct Slots {
    pub width: Micros,
    pub mounts: FxHashMap<Name, History>,
}

type Key = (i64, Name);

struct Judge<'a> {
    logs: &'a Logs,
    baselines: Baselines,
    width: Micros,
}

impl Judge<'_> {
    fn probes(&self, group: &Group<'_>) -> Result<FxHashMap<Key, Vec<Probe>>> {
        let (mounts, loads, latencies) =
            (hashes(group, "mount")?, Load::column(group)?, latencies(group)?);
        let (starts, widths) = (group.integers("start_time")?, group.floats("width_s")?);
        let mut probes = FxHashMap::<Key, Vec<Probe>>::default();
        for rows in
            self.logs.rows_of(group)?.chunk_by(|a, b| a.1 == b.1 && mounts[a.0] == mounts[b.0])
        {
            let (place, mount) = (rows[0].1, mounts[rows[0].0]);
            let log = self.logs.at(place);
            let usual = self.baselines.usual(log, mount, rows.iter().map(|it| latencies[it.0].0));
            for &(at, _) in rows {
                let start = starts[at].clamp(log.start, log.end);
                let end = start
                    .saturating_add((widths[at].max(0.0) * SECOND as f64) as Micros)
                    .min(log.end);
                // A sliver in the next slot is not worth a probe.
                let [first, after] = [start, end].map(|it| (it + self.width / 2) / self.width);
                let first = if first < after { first } else { start.midpoint(end) / self.width };
                let count = (after - first).clamp(1, MOST_OF_ROW);
                let load = [loads[at].bytes(), loads[at].metadata_calls]
                    .map(|it| it as f32 / count as f32);
                let is_wide = end - start > WIDE;
                let mut probe = Probe {
                    log: place,
                    user: log.user,
                    is_wide,
                    signs: <_>::default(),
                    factors: [0.0; 3],
                    load,
                };
                for (class, (own, usual)) in latencies[at].0.into_iter().zip(usual).enumerate() {
                    if own > 0.0 && usual > 0.0 {
                        probe.factors[class] = own / usual;
                        probe.signs[class] = match own >= usual + LEAST_EXTRA {
                            true if own >= usual * SLOW => Sign::Slow,
                            true if own >= usual * RAISED => Sign::Raised,
                            _ if usual < CACHED => Sign::Cached,
                            _ => Sign::Usual,
                        };
                    }
                }
                (first..first + count)
                    .for_each(|slot| probes.entry((slot, mount)).or_default().push(probe));
            }
        }
        Ok(probes)
    }

    /// The median factor of the probes, if a class of calls had this sign for everybody. Each user
    /// has one vote, since the jobs of one often share a fault of their own.
    fn factor(&self, mount: Name, probes: &[Probe], class: usize, least: Sign) -> Option<f32> {
        if probes.iter().filter(|it| it.signs[class] >= least).count() < LEAST_JOBS {
            return None;
        }
        let telling = || probes.iter().filter(|it| it.signs[class] != Sign::Nothing);
        let has_narrow = telling().filter(|it| !it.is_wide).count() >= LEAST_JOBS;
        let voting = || telling().filter(|it| !(has_narrow && it.is_wide));
        let mut users = FxHashMap::<Name, [f32; 2]>::default();
        for probe in voting() {
            let [slow, all] = users.entry(probe.user).or_default();
            *all += if probe.signs[class] == Sign::Cached { CACHED_WEIGHT } else { 1.0 };
            *slow += f32::from(probe.signs[class] >= least);
        }
        let slow_users = users.values().filter(|[slow, all]| 2.0 * slow >= *all).count();
        let votes: f32 = users.values().map(|[_, all]| all.min(1.0)).sum();
        let slow_votes: f32 = users.values().map(|[slow, all]| slow / all.max(1.0)).sum();
        if slow_users < self.least_users(mount) || slow_votes < LEAST_SHARE * votes {
            return None;
        }
        let slow = || voting().filter(|it| it.signs[class] >= least);
        let jobs: FxHashSet<_> = slow().map(|it| self.logs.at(it.log).job).collect();
        let mut factors: Vec<_> = slow().map(|it| it.factors[class]).collect();
        median(&mut factors).filter(|_| jobs.len() >= LEAST_JOBS)
    }

    /// How many users it takes to speak for everybody.
    fn least_users(&self, mount: Name) -> usize {
        match self.baselines.users.get(&mount) {
            None | Some(..=1) => 1,
            Some(..=4) => 2,
            Some(_) => 3,
        }
    }

    /// Whether there were so many probes that slowness would have shown.
    fn could_tell(&self, mount: Name, probes: &[Probe]) -> bool {
        let (mut users, mut jobs, least) = (Vec::new(), Vec::new(), self.least_users(mount));
        probes.iter().filter(|it| it.signs != [Sign::Nothing; 3]).any(|probe| {
            let log = self.logs.at(probe.log);
            for (names, name, most) in
                [(&mut users, log.user, least), (&mut jobs, log.job, LEAST_JOBS)]
            {
                if names.len() < most && !names.contains(&name) {
                    names.push(name);
                }
            }
            users.len() == least && jobs.len() == LEAST_JOBS
        })
    }

    fn settle(&self, slots: BTreeMap<Key, Vec<Probe>>, mounts: &mut FxHashMap<Name, History>) {
        let judged = threads::map(slots, |((slot, mount), probes)| {
            let load =
                [0, 1].map(|it| probes.iter().map(|probe| f64::from(probe.load[it])).sum::<f64>());
            let factors = [0, 1, 2].map(|class| self.factor(mount, &probes, class, Sign::Raised));
            let is_slow = [0, 1, 2].map(|class| {
                factors[class].is_some() && self.factor(mount, &probes, class, Sign::Slow).is_some()
            });
            let background = [0, 1, 2].map(|class| {
                LEVELS.map(|level| {
                    let probes = probes.iter().filter(|_| !is_slow[class]);
                    let signs = probes.filter_map(|it| it.reaches(class, level));
                    signs.fold([0, 0], |[slow, all], it| [slow + u64::from(it), all + 1])
                })
            });
            let could_tell = self.could_tell(mount, &probes);
            let slow = (factors != [None; 3]).then_some(SlowSlot { factors, is_slow, probes });
            (slot, mount, load, could_tell, background, slow)
        });
        for (slot, mount, load, could_tell, background, slow) in judged {
            let history = mounts.entry(mount).or_default();
            let sum = history.load.entry(slot).or_default();
            *sum = [sum[0] + load[0], sum[1] + load[1]];
            let sums = history.background.as_flattened_mut().as_flattened_mut().iter_mut();
            sums.zip(background.as_flattened().as_flattened()).for_each(|(sum, it)| *sum += it);
            history.judged.extend(could_tell.then_some(slot));
            history.slow.extend(slow.map(|slow| (slot, slow)));
        }
    }
}

impl Slots {
    pub fn of(tables: &Tables, logs: &Logs) -> Result<Slots> {
        let first = logs.all.iter().map(|log| log.start).min().unwrap_or(0);
        let last = logs.all.iter().map(|log| log.end).max().unwrap_or(0);
        let width = ((last - first) / FEWEST / SECOND * SECOND).clamp(SECOND, WIDEST);
        let judge = Judge { logs, baselines: Baselines::of(logs), width };
        let (mut open, mut mounts) = (BTreeMap::<Key, Vec<Probe>>::new(), FxHashMap::default());
        let take = |earliest: Micros, probes: FxHashMap<Key, Vec<Probe>>| {
            let later = open.split_off(&(earliest / width, Name(0)));
            judge.settle(std::mem::replace(&mut open, later), &mut mounts);
            probes
                .into_iter()
                .for_each(|(key, probes)| open.entry(key).or_default().extend(probes));
        };
        tables.scan("mount_load", |group| judge.probes(group), take)?;
        judge.settle(open, &mut mounts);
        Ok(Slots { width, mounts })
    }
}
