//! How a file's cost is spread over the ranks that share its record.

use core::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{Counters, Nanos, Rank};

/// What one rank spent on a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankCost {
    /// The rank.
    pub rank: Rank,
    /// Its read, write and metadata time.
    pub time: Nanos,
    /// The bytes that it read and wrote.
    pub bytes: u64,
}

/// Sums in integers, so that the variance does not depend on the order of merging.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Moments {
    sum: u128,
    squares: u128,
}

impl Moments {
    fn of(value: u64) -> Self {
        Moments { sum: value.into(), squares: u128::from(value).pow(2) }
    }

    /// The inverse of [`Moments::variance`].
    fn with_variance(sum: u64, variance: f64, count: u32) -> Self {
        let (sum, count) = (u128::from(sum), u128::from(count.max(1)));
        let (mean, rest) = (sum / count, sum % count);
        let centred = variance * count as f64 + (rest * rest) as f64 / count as f64;
        Moments { sum, squares: (mean * (sum + rest)).saturating_add((centred + 0.5) as u128) }
    }

    fn merge(&mut self, other: Moments) {
        self.sum = self.sum.saturating_add(other.sum);
        self.squares = self.squares.saturating_add(other.squares);
    }

    /// Centres on the mean's whole part first: floats would lose a small variance of large values.
    fn variance(self, count: u32) -> f64 {
        let count = u128::from(count.max(1));
        let (mean, rest) = (self.sum / count, self.sum % count);
        let centred =
            self.squares.saturating_sub(mean.saturating_mul(self.sum.saturating_add(rest)));
        let fraction = rest as f64 / count as f64;
        (centred as f64 / count as f64 - fraction * fraction).max(0.0)
    }
}

/// The fastest and slowest of the ranks in a merged record, and their variance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spread {
    /// How many ranks; zero where that is not known, and the rest means nothing.
    pub ranks: u32,
    /// The rank with the least time; of equals, the lowest.
    pub fastest: RankCost,
    /// The rank with the most time; of equals, the lowest.
    pub slowest: RankCost,
    time: Moments,
    bytes: Moments,
}

impl Spread {
    /// The spread of one rank alone.
    pub fn of(rank: Rank, counters: &Counters) -> Self {
        let cost = RankCost { rank, time: counters.io_time(), bytes: counters.bytes() };
        let (time, bytes) = (Moments::of(cost.time), Moments::of(cost.bytes));
        Spread { ranks: 1, fastest: cost, slowest: cost, time, bytes }
    }

    /// The spread of `ranks` ranks that together counted `counters`, given the variances as
    /// [`Spread::time_variance`] and [`Spread::bytes_variance`] return them.
    pub fn with_variances(
        ranks: u32,
        [fastest, slowest]: [RankCost; 2],
        counters: &Counters,
        [time, bytes]: [f64; 2],
    ) -> Self {
        let time = Moments::with_variance(counters.io_time(), time * 1e18, ranks);
        let bytes = Moments::with_variance(counters.bytes(), bytes, ranks);
        Spread { ranks, fastest, slowest, time, bytes }
    }

    /// The spread of a pool into which merged records were folded.
    pub fn unknown() -> Self {
        Spread { ranks: 0, ..Spread::of(Rank(0), &Counters::default()) }
    }

    /// Adds other ranks.
    pub fn merge(&mut self, other: &Spread) {
        self.ranks = self.ranks.saturating_add(other.ranks);
        self.fastest = core::cmp::min_by_key(self.fastest, other.fastest, |c| (c.time, c.rank));
        self.slowest =
            core::cmp::min_by_key(self.slowest, other.slowest, |c| (Reverse(c.time), c.rank));
        self.time.merge(other.time);
        self.bytes.merge(other.bytes);
    }

    /// The population variance of the ranks' times, in square seconds.
    pub fn time_variance(&self) -> f64 {
        self.time.variance(self.ranks) / 1e18
    }

    /// The population variance of the ranks' bytes.
    pub fn bytes_variance(&self) -> f64 {
        self.bytes.variance(self.ranks)
    }
}
