//! The stretches in which a file system was slow for everybody, and who loaded it then.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::baseline::median;
use crate::logs::{Logs, METADATA};
use crate::names::Name;
use crate::slots::{History, LEVELS, Sign, Slots, SlowSlot};
use crate::tables::{Micros, SECOND};

/// So many slots may lie between two slow ones of one incident.
const GAP: i64 = 2;
/// A slow slot is an incident if chance would give fewer like it than this, in all of a mount's slots.
const BY_CHANCE: f64 = 0.1;
/// How many loaders are named for each measure.
const LOADERS: usize = 3;
/// The first loader is a suspect if the load was so many times the usual and above that of this share
/// of the other slots, and if it made the next share of it.
const RAISED: f64 = 2.0;
const RARE: f64 = 0.95;
const SUSPECT_SHARE: f64 = 1.0 / 3.0;

/// One user's runs of one program, during an incident.
#[derive(Clone, Default)]
pub struct Loader {
    /// The log that made most of the load.
    pub log: u32,
    pub jobs: usize,
    /// The bytes and the metadata calls, and their shares of all.
    pub load: [f64; 2],
    pub shares: [f64; 2],
}

pub struct Incident {
    pub mount: Name,
    pub start: Micros,
    pub end: Micros,
    /// For each class of calls that was slow, how many times the usual latency it had.
    pub factors: [Option<f32>; 3],
    /// How many found it slow.
    pub jobs: usize,
    pub users: usize,
    /// The bytes and the metadata calls of each second, then and usually.
    pub rates: [f64; 2],
    pub usual_rates: [f64; 2],
    /// Which of those two could explain it. The loaders are in the order of that.
    pub measure: usize,
    pub loaders: Vec<Loader>,
    /// Whether that load was unusual.
    is_raised: bool,
}

impl Incident {
    /// The loader that stands out, if the load was unusual.
    pub fn suspect(&self) -> Option<&Loader> {
        self.loaders.first().filter(|it| self.is_raised && it.shares[self.measure] >= SUSPECT_SHARE)
    }
}

fn loaders(
    logs: &Logs,
    slots: &[(&i64, &SlowSlot)],
    total: [f64; 2],
    measure: usize,
) -> Vec<Loader> {
    let mut by_log = FxHashMap::<u32, [f64; 2]>::default();
    for probe in slots.iter().flat_map(|(_, slot)| &slot.probes) {
        let sum = by_log.entry(probe.log).or_default();
        *sum = [0, 1].map(|it| sum[it] + f64::from(probe.load[it]));
    }
    let mut by_log: Vec<_> = by_log.into_iter().collect();
    by_log.sort_by(|a, b| b.1[measure].total_cmp(&a.1[measure]).then(a.0.cmp(&b.0)));
    let mut all = FxHashMap::<_, (Loader, FxHashSet<Name>)>::default();
    for (place, load) in by_log {
        let (log, first) = (logs.at(place), Loader { log: place, ..Loader::default() });
        let (loader, jobs) = all.entry((log.user, log.program)).or_insert((first, <_>::default()));
        jobs.insert(log.job);
        (loader.jobs, loader.load) = (jobs.len(), [0, 1].map(|it| loader.load[it] + load[it]));
        loader.shares = [0, 1].map(|it| loader.load[it] / total[it].max(f64::MIN_POSITIVE));
    }
    let (mut all, mut named) = (Vec::from_iter(all.into_values().map(|it| it.0)), Vec::new());
    for by in [measure, 1 - measure] {
        all.sort_by(|a, b| b.load[by].total_cmp(&a.load[by]).then(a.log.cmp(&b.log)));
        named.extend(all.drain(..all.iter().take(LOADERS).filter(|it| it.load[by] > 0.0).count()));
    }
    named
}

/// Single jobs are slow for reasons of their own, and now and then a few are so at once. This goes
/// by how often that is on this file system, so a noisy one needs more of them.
fn is_beyond_chance(logs: &Logs, history: &History, slot: &SlowSlot) -> bool {
    let is_rare = |class: usize, level: usize| {
        let mut jobs = FxHashMap::<Name, bool>::default();
        for probe in &slot.probes {
            if let Some(is_slow) = probe.reaches(class, LEVELS[level]) {
                *jobs.entry(logs.at(probe.log).job).or_default() |= is_slow;
            }
        }
        let (all, slow) = (jobs.len(), jobs.values().filter(|&&it| it).count());
        let [often, among] = history.background[class][level].map(|it| it as f64);
        let each = (often + 0.1) / (among + 1.0);
        // The logarithm of a bound on the chance that so many of all are slow.
        let chance: f64 =
            (0..slow).map(|at| (each * (all - at) as f64 / (at + 1) as f64).ln()).sum();
        chance < (BY_CHANCE / history.judged.len().max(1) as f64).ln()
    };
    (0..3).any(|class| slot.is_slow[class] && (0..LEVELS.len()).any(|level| is_rare(class, level)))
}

fn of_mount(logs: &Logs, mount: Name, history: &History, width: Micros) -> Vec<Incident> {
    let seconds = width as f64 / SECOND as f64;
    let calm = [0, 1].map(|it| {
        let calm = history.load.iter().filter(|(slot, _)| !history.slow.contains_key(slot));
        let mut rates: Vec<_> = calm.map(|(_, load)| load[it] / seconds).collect();
        rates.sort_unstable_by(f64::total_cmp);
        [0.5, RARE]
            .map(|share| rates.get((share * rates.len() as f64) as usize).copied().unwrap_or(0.0))
    });
    let usual_rates = calm.map(|[usual, _]| usual);
    let incident = |slots: &[(&i64, &SlowSlot)]| {
        let factors = [0, 1, 2].map(|class| {
            let mut all: Vec<_> = slots.iter().filter_map(|(_, it)| it.factors[class]).collect();
            median(&mut all).filter(|_| slots.iter().any(|(_, it)| it.is_slow[class]))
        });
        let total =
            [0, 1].map(|it| slots.iter().map(|(slot, _)| history.load[slot][it]).sum::<f64>());
        let rates = total.map(|total| total / seconds / slots.len() as f64);
        let measure = match (factors[..METADATA] != [None; 2], factors[METADATA].is_some()) {
            (true, true) => {
                usize::from(rates[1] * usual_rates[0].max(1.0) > rates[0] * usual_rates[1].max(1.0))
            }
            (_, is_metadata) => usize::from(is_metadata),
        };
        let probes = || slots.iter().flat_map(|(_, slot)| &slot.probes);
        let slow =
            || probes().filter(|it| it.signs.contains(&Sign::Slow)).map(|it| logs.at(it.log));
        Incident {
            mount,
            start: slots[0].0 * width,
            end: (slots[slots.len() - 1].0 + 1) * width,
            factors,
            jobs: slow().map(|log| log.job).collect::<FxHashSet<_>>().len(),
            users: slow().map(|log| log.user).collect::<FxHashSet<_>>().len(),
            rates,
            usual_rates,
            measure,
            is_raised: rates[measure] >= (RAISED * usual_rates[measure]).max(calm[measure][1]),
            loaders: loaders(logs, slots, total, measure),
        }
    };
    let slow: Vec<_> = history.slow.iter().collect();
    let stretches = slow.chunk_by(|a, b| b.0 - a.0 <= GAP + 1);
    let is_real = |(_, slot): &(&i64, &SlowSlot)| is_beyond_chance(logs, history, slot);
    stretches.filter(|slots| slots.iter().any(is_real)).map(incident).collect()
}

/// All of them, in the order of their starts.
pub fn incidents(logs: &Logs, slots: &Slots) -> Vec<Incident> {
    let mounts = slots.mounts.iter();
    let mut all: Vec<_> =
        mounts.flat_map(|(&mount, of)| of_mount(logs, mount, of, slots.width)).collect();
    all.sort_by_key(|it| (it.start, it.mount));
    all
}
