//! How often stacks are read. A sample costs by the depth of the stacks and the number of threads,
//! so the rate follows from what the samples have cost.

use std::time::Duration;

/// The share of a core that sampling takes in the long run.
const SHARE: f64 = 0.007;
/// The seconds of a core that it may take beyond that. They go into finding the interpreters, and
/// into more samples while a run is too short for few to do.
const RESERVE: f64 = 0.1;
/// The seconds over which a surplus is spent, or a debt paid.
const HORIZON: f64 = 10.0;
const SHORTEST_PAUSE: f64 = 0.01;

/// The account of the sampler's time on a core, in seconds.
pub struct Pace {
    credit: f64,
    /// What recent rounds have cost, on average.
    round: f64,
}

impl Pace {
    pub fn new() -> Pace {
        Pace { credit: RESERVE, round: 0.0 }
    }

    /// Whether another interpreter may be looked for.
    pub fn has_credit(&self) -> bool {
        self.credit > 0.0
    }

    /// How long it will be until then, if nothing is spent.
    pub fn until_credit(&self) -> Duration {
        Duration::from_secs_f64((-self.credit / SHARE).max(0.0))
    }

    /// Enters what was `spent` in the time that has `passed`.
    pub fn charge(&mut self, passed: Duration, spent: Duration) {
        self.credit += SHARE * passed.as_secs_f64() - spent.as_secs_f64();
        self.credit = self.credit.min(RESERVE);
    }

    /// Takes note of what a round of samples has cost.
    pub fn count_round(&mut self, cost: Duration) {
        self.round += (cost.as_secs_f64() - self.round) / 8.0;
    }

    /// The mean pause until the next round. It is longer while the sampler `is_saving` for more
    /// interpreters.
    pub fn pause(&self, is_saving: bool) -> Duration {
        let share = (SHARE + self.credit / HORIZON).max(SHARE / 4.0);
        let share = if is_saving { share / 2.0 } else { share };
        Duration::from_secs_f64((self.round / share).max(SHORTEST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_of_any_cost_take_under_a_hundredth_of_a_core_in_a_minute() {
        for micros in [20, 300, 5_000, 40_000] {
            let (mut pace, cost) = (Pace::new(), Duration::from_micros(micros));
            let (mut now, mut spent) = (Duration::ZERO, Duration::ZERO);
            while now.as_secs() < 60 {
                let pause = pace.pause(false);
                pace.charge(pause, cost);
                pace.count_round(cost);
                (now, spent) = (now + pause, spent + cost);
            }
            assert!(spent < now / 100, "{spent:?} in {now:?}");
            assert!(spent > (now / 200).min(cost * 5000), "{spent:?} in {now:?}");
        }
    }
}
