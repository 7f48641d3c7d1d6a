//! The account of a rank's whole run, or of a part of it.

use logfile::Nanos;

use super::part::{Part, Parts};
use super::stretch::Stretch;

/// Where a rank's time went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// The time accounted for.
    pub total: Nanos,
    /// Its parts, which sum to that.
    pub parts: Parts<Nanos>,
    /// The waiting for workers, by what those did meanwhile.
    pub workers: Parts<Nanos>,
    savings: Parts<Nanos>,
    /// The lead thread's time in file calls, with what libraries such as HDF5 did within them.
    pub in_calls: Nanos,
    /// The waiting that would go if the workers spent no time in such calls.
    pub lost_through_calls: Nanos,
    /// The part of `Other` in which the lead thread slept for a set time.
    pub asleep: Nanos,
    /// The time that the helper's samples cover.
    pub sampled: Nanos,
    /// The part of `Other` that no sample covers, and in which it may have waited for anything.
    pub unobserved: Nanos,
    /// The workers while the rank waited for them.
    pub loaders: Loaders,
}

/// A rank's workers while it waited for them. The numbers are means, in hundredths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loaders {
    /// How many were loading data.
    pub count: u32,
    /// How many cores the rank could use, and how many it did.
    pub cores: u32,
    /// See `cores`.
    pub used_cores: u32,
    /// The share of that time in which it waited.
    pub waiting: u32,
    /// In how many stretches of it the lead thread ran too, as one does that takes their results.
    pub steps: u32,
}

impl Account {
    /// The account of whole stretches.
    pub fn of(stretches: &[Stretch]) -> Account {
        Account::weighted(stretches.iter().map(|stretch| (stretch, 1.0)))
    }

    /// The account of stretches that each count with a weight of up to one.
    pub fn weighted<'a>(stretches: impl Iterator<Item = (&'a Stretch, f64)>) -> Account {
        let (mut all, mut unobserved) = (Stretch::default(), 0.0);
        let (mut during_waits, mut steps) = ([0.0; 4], 0);
        for (stretch, weight) in stretches {
            let Stretch { lived, parts, asleep, sampled, .. } = *stretch;
            all.parts.add(&parts, weight);
            all.workers.add(&stretch.workers, weight);
            all.savings.add(&stretch.savings, weight);
            all.in_libraries += stretch.in_libraries * weight;
            all.savings_in_calls += stretch.savings_in_calls * weight;
            all.lived += lived * weight;
            all.asleep += asleep * weight;
            all.sampled += sampled * weight;
            unobserved += (parts[Part::Other] - asleep).min(lived - sampled).max(0.0) * weight;
            let waiting = parts[Part::Workers];
            let means = [stretch.loaders, stretch.cores, stretch.cpu, waiting];
            for (sum, amount) in during_waits.iter_mut().zip(means) {
                *sum += amount / lived.max(1.0) * waiting * weight;
            }
            steps += u32::from(waiting > lived / 20.0 && stretch.has_run);
        }
        let total = all.lived.round() as Nanos;
        let parts = all.parts.rounded_to(total);
        let waited = parts[Part::Workers];
        let [count, cores, used_cores, waiting] =
            during_waits.map(|sum| (100.0 * sum / (waited as f64).max(1.0)).round() as u32);
        Account {
            total,
            parts,
            workers: all.workers.rounded_to(waited),
            savings: Parts::of(|part| (all.savings[part] as Nanos).min(waited)),
            in_calls: parts[Part::Files].saturating_add(all.in_libraries as Nanos),
            lost_through_calls: (all.savings_in_calls as Nanos).min(waited),
            asleep: (all.asleep as Nanos).min(parts[Part::Other]),
            sampled: all.sampled as Nanos,
            unobserved: (unobserved as Nanos).min(parts[Part::Other]),
            loaders: Loaders { count, cores, used_cores, waiting, steps },
        }
    }

    /// The waiting that would go if the workers spent no time on `part`.
    pub fn lost_through_workers(&self, part: Part) -> Nanos {
        self.savings[part]
    }

    /// The wall-clock time that the rank would save without `part`, its workers' share included.
    pub fn lost(&self, part: Part) -> Nanos {
        self.parts[part] + self.savings[part]
    }

    /// All the time that the rank lost by itself.
    pub fn losses(&self) -> Nanos {
        self.parts.sum(&Part::LOSSES)
    }

    /// The time of which it is not known what the lead thread waited for.
    pub fn unexplained(&self) -> Nanos {
        self.parts[Part::Other] - self.asleep
    }
}
