//! The latency that a job should expect of a file system. Programs differ by orders of magnitude, in
//! their sizes and in what the cache serves, so each is compared only with itself.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::logs::{Latency, Log, Logs};
use crate::names::Name;

/// So many runs tell what is usual.
const LEAST_RUNS: usize = 3;
/// For a program without those, so many stretches of its one run do.
const LEAST_STRETCHES: usize = 6;

/// The middle one, or the lower of the two in the middle.
pub fn median(values: &mut [f32]) -> Option<f32> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f32::total_cmp).1)
}

#[derive(Default)]
struct Samples([Vec<f32>; 3]);

impl Samples {
    fn add(&mut self, latency: Latency) {
        self.0.iter_mut().zip(latency).filter(|it| it.1 > 0.0).for_each(|(all, it)| all.push(it));
    }

    fn usual(&mut self, least: usize) -> Latency {
        self.0.each_mut().map(|all| median(all).filter(|_| all.len() >= least).unwrap_or(0.0))
    }
}

pub struct Baselines {
    /// By mount, program and user. Without a user, it is that of all who ran the program.
    usual: FxHashMap<(Name, Name, Option<Name>), Latency>,
    /// The number of each mount's users.
    pub users: FxHashMap<Name, usize>,
}

impl Baselines {
    pub fn of(logs: &Logs) -> Baselines {
        let mut samples = FxHashMap::<_, Samples>::default();
        for one in &logs.uses {
            let log = logs.at(one.log);
            for user in [Some(log.user), None] {
                samples.entry((one.mount, log.program, user)).or_default().add(one.latency);
            }
        }
        let pairs: FxHashSet<_> = samples.keys().filter_map(|key| Some((key.0, key.2?))).collect();
        let mut users = FxHashMap::default();
        pairs.into_iter().for_each(|(mount, _)| *users.entry(mount).or_default() += 1);
        let usual = samples.into_iter().map(|(key, mut all)| (key, all.usual(LEAST_RUNS)));
        Baselines { usual: usual.filter(|it| it.1 != [0.0; 3]).collect(), users }
    }

    /// That of one log, whose `stretches` on the mount had these latencies.
    pub fn usual(
        &self,
        log: &Log,
        mount: Name,
        stretches: impl ExactSizeIterator<Item = Latency>,
    ) -> Latency {
        let or = |a: Latency, b: Latency| {
            std::array::from_fn(|it| if a[it] > 0.0 { a[it] } else { b[it] })
        };
        let of = |user| self.usual.get(&(mount, log.program, user)).copied().unwrap_or_default();
        let mut usual = of(Some(log.user));
        if usual.contains(&0.0) && stretches.len() >= LEAST_STRETCHES {
            let mut own = Samples::default();
            stretches.for_each(|latency| own.add(latency));
            usual = or(usual, own.usual(LEAST_STRETCHES));
        }
        if usual.contains(&0.0) { or(usual, of(None)) } else { usual }
    }
}
