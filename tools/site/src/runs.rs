//! Each program's runs in order: which were unusual, and what the next should be expected to do.
//!
//! A run is judged only by runs before it that had the same user, program and number of ranks.

use base::threads;

use crate::logs::{Log, Logs};

/// So many earlier runs are enough to judge by, and only so many of the latest count.
pub const FEWEST: usize = 5;
const MOST: usize = 39;
/// An unusual figure is at least this many times the median or its inverse, and so many standard
/// deviations of the logarithms away.
const FACTOR: f64 = 2.0;
const DEVIATIONS: f64 = 4.0;
/// It is usual after all if more than one in so many earlier runs came within this factor of it.
const ONE_IN: usize = 12;
const NEAR: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Bytes,
    Calls,
}

/// A figure of a run.
pub struct Measure {
    /// Its name in JSON, and in prose.
    pub key: &'static str,
    pub title: &'static str,
    pub unit: Unit,
    of: fn(&Log) -> f64,
    /// It is added to the figure before factors are taken, so that small ones are all alike.
    floor: f64,
    /// Whether little of it is as odd as much.
    is_odd_if_low: bool,
}

const MIB: f64 = 1_048_576.0;
pub const MEASURES: [Measure; 5] = [
    Measure {
        key: "run_time_s",
        title: "run time",
        unit: Unit::Seconds,
        of: Log::run_time,
        floor: 1.0,
        is_odd_if_low: true,
    },
    Measure {
        key: "io_wait_s",
        title: "I/O wait",
        unit: Unit::Seconds,
        of: |log| log.io_wait,
        floor: 1.0,
        is_odd_if_low: false,
    },
    Measure {
        key: "bytes_read",
        title: "read",
        unit: Unit::Bytes,
        of: |log| log.load.bytes_read as f64,
        floor: MIB,
        is_odd_if_low: true,
    },
    Measure {
        key: "bytes_written",
        title: "written",
        unit: Unit::Bytes,
        of: |log| log.load.bytes_written as f64,
        floor: MIB,
        is_odd_if_low: true,
    },
    Measure {
        key: "metadata_calls",
        title: "metadata calls",
        unit: Unit::Calls,
        of: |log| log.load.metadata_calls as f64,
        floor: 100.0,
        is_odd_if_low: false,
    },
];
const IO_WAIT: usize = 1;
/// The floor of the I/O wait also has this share of the run time.
const WAIT_FLOOR: f64 = 0.02;

/// A figure that was unusual, with the median of the earlier runs.
pub struct Oddity {
    pub measure: usize,
    pub value: f64,
    pub usual: f64,
    /// How many times greater or smaller it was, beyond the floor.
    factor: f64,
}

pub struct Unusual {
    pub log: u32,
    pub earlier_runs: usize,
    /// The oddest first.
    pub oddities: Vec<Oddity>,
}

pub struct Forecast {
    /// The latest run.
    pub log: u32,
    pub runs: usize,
    /// For each measure: the low end of the range, the median, and the high end.
    pub ranges: [[f64; 3]; MEASURES.len()],
}

#[derive(Default)]
pub struct Runs {
    pub unusual: Vec<Unusual>,
    pub forecasts: Vec<Forecast>,
    /// How many runs had enough before them to be judged.
    pub judged: u64,
    /// How many of those ran to their end, how many should have been in the ranges that the runs
    /// before them gave, and how many were, for each measure.
    pub checked: u64,
    pub expected: f64,
    pub held: [u64; MEASURES.len()],
}

/// The range of so many runs reaches from the one that is this far from the bottom to the one that
/// is this far from the top.
fn depth(runs: usize) -> usize {
    ((runs + 1) / 20).max(1)
}

/// The chance that the range of so many runs holds the next. If the runs are alike, the next is as
/// likely to take one place among them as any other, whatever their distribution.
pub fn chance(runs: usize) -> f64 {
    1.0 - 2.0 * depth(runs) as f64 / (runs + 1) as f64
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_unstable_by(f64::total_cmp);
    values
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

fn oddity(
    measure: usize,
    value: f64,
    earlier: &[f64],
    floor: f64,
    may_be_low: bool,
) -> Option<Oddity> {
    let (own, most) = (value + floor, earlier.len() / ONE_IN);
    let is_high = earlier.iter().filter(|&&it| (it + floor) * NEAR >= own).count() <= most;
    let is_low =
        || may_be_low && earlier.iter().filter(|&&it| it + floor <= own * NEAR).count() <= most;
    if !is_high && !is_low() {
        return None;
    }
    let earlier = sorted(earlier);
    let [low, usual, high] = [0.25, 0.5, 0.75].map(|share| quantile(&earlier, share));
    // The quartiles of a normal distribution are 1.35 deviations apart. Few runs tell them poorly.
    let deviation =
        ((high + floor) / (low + floor)).ln() / 1.35 * (1.0 + 8.0 / earlier.len() as f64);
    let distance = (own / (usual + floor)).ln().abs();
    let oddity = Oddity { measure, value, usual, factor: distance.exp() };
    (distance >= FACTOR.ln().max(DEVIATIONS * deviation)).then_some(oddity)
}

impl Runs {
    /// Goes through the `places` of one program's runs.
    fn add(&mut self, logs: &Logs, places: impl Iterator<Item = u32>) {
        let (mut history, mut latest) = (<[Vec<f64>; MEASURES.len()]>::default(), None);
        for place in places {
            let (log, all) = (logs.at(place), history[0].len());
            let (values, earlier_runs) =
                (MEASURES.each_ref().map(|it| (it.of)(log)), all.min(MOST));
            if log.counts && earlier_runs >= FEWEST {
                self.judge(
                    place,
                    log,
                    values,
                    history.each_ref().map(|it| &it[all - earlier_runs..]),
                );
            }
            latest = if log.counts { Some(place) } else { latest };
            // A run that was killed says nothing of what a whole one does.
            if !log.is_cut_short {
                history.iter_mut().zip(values).for_each(|(all, value)| all.push(value));
            }
        }
        let runs = history[0].len().min(MOST);
        if let Some(log) = latest.filter(|_| runs >= FEWEST) {
            let ranges = history.map(|all| {
                let all = sorted(&all[all.len() - runs..]);
                [all[depth(runs) - 1], quantile(&all, 0.5), all[runs - depth(runs)]]
            });
            self.forecasts.push(Forecast { log, runs, ranges });
        }
    }

    fn judge(
        &mut self,
        place: u32,
        log: &Log,
        values: [f64; MEASURES.len()],
        earlier: [&[f64]; MEASURES.len()],
    ) {
        let (earlier_runs, is_whole, mut oddities) =
            (earlier[0].len(), !log.is_cut_short, Vec::new());
        self.judged += 1;
        self.checked += u64::from(is_whole);
        self.expected += if is_whole { chance(earlier_runs) } else { 0.0 };
        for (at, (measure, (value, earlier))) in
            MEASURES.iter().zip(values.into_iter().zip(earlier)).enumerate()
        {
            let below = earlier.iter().filter(|&&it| it <= value).count();
            let above = earlier.iter().filter(|&&it| it >= value).count();
            self.held[at] += u64::from(is_whole && below.min(above) >= depth(earlier_runs));
            let floor =
                measure.floor + if at == IO_WAIT { WAIT_FLOOR * log.run_time() } else { 0.0 };
            oddities.extend(oddity(at, value, earlier, floor, measure.is_odd_if_low && is_whole));
        }
        if !oddities.is_empty() {
            oddities.sort_by(|a, b| b.factor.total_cmp(&a.factor));
            self.unusual.push(Unusual { log: place, earlier_runs, oddities });
        }
    }

    /// Of the logs that count, and of those that started before the period's `end`.
    pub fn of(logs: &Logs, end: i64) -> Runs {
        let known = logs.all.iter().zip(0..).filter(|(log, _)| log.counts || log.start < end);
        let mut order: Vec<_> = known
            .map(|(log, place)| ((log.user, log.program, log.ranks), log.start, place))
            .collect();
        order.sort_unstable();
        let programs = order.chunk_by(|a, b| a.0 == b.0).filter(|runs| runs.len() >= FEWEST);
        let programs: Vec<_> = programs.collect();
        let parts = threads::map(programs.chunks(64), |programs| {
            let mut part = Runs::default();
            programs.iter().for_each(|runs| part.add(logs, runs.iter().map(|it| it.2)));
            part
        });
        parts.into_iter().fold(Runs::default(), |mut all, part| {
            all.unusual.extend(part.unusual);
            all.forecasts.extend(part.forecasts);
            (all.judged, all.checked) = (all.judged + part.judged, all.checked + part.checked);
            all.expected += part.expected;
            all.held = std::array::from_fn(|it| all.held[it] + part.held[it]);
            all
        })
    }
}
