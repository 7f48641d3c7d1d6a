//! A rank's series in bins of one width over its life, and arithmetic on those.

use logfile::{Nanos, RankProfile, Series, ThreadTimes, WallTime};

/// A rank's life is cut into at most so many bins.
const MOST_BINS: u64 = 512;

/// Nanoseconds in each bin.
pub type Row = Vec<f64>;

pub struct Grid {
    first: u64,
    pub width: Nanos,
    /// How much of each bin the rank lived.
    pub lived: Row,
    start: WallTime,
}

impl Grid {
    pub fn of(rank: &RankProfile, times: &ThreadTimes) -> Grid {
        let series = || times.series.values();
        let mut width = series().map(Series::width).max().unwrap_or(logfile::bin_width(0));
        // So that the work follows the size of the log, whatever life a rank claims.
        let most =
            (8 * series().map(|of| of.bins().count() as u64).sum::<u64>() + 8).min(MOST_BINS);
        while rank.end.since(rank.start) / width >= most {
            width *= 2;
        }
        let (start, end) = (rank.start.0, rank.end.0.max(rank.start.0));
        let within = |bin: u64| end.min((bin + 1).saturating_mul(width)) - start.max(bin * width);
        let lived = (start / width..end.div_ceil(width)).map(|bin| within(bin) as f64).collect();
        Grid { first: start / width, width, lived, start: rank.start }
    }

    /// The moment from which on the rank lived in a bin.
    pub fn start_of(&self, bin: usize) -> WallTime {
        self.start.max(WallTime((self.first + bin as u64) * self.width))
    }

    /// A series in these bins. A wider bin of it is shared out over the time that the rank lived.
    pub fn row(&self, series: Option<&Series>) -> Row {
        let mut row = vec![0.0; self.lived.len()];
        let Some(series) = series else { return row };
        let span = (series.width() / self.width).max(1);
        for (start, amount) in series.bins() {
            let [from, until] = [0, span].map(|more| {
                ((start.0 / self.width + more).saturating_sub(self.first) as usize).min(row.len())
            });
            let lived: f64 = self.lived[from..until].iter().sum();
            for bin in (from..until).filter(|_| lived > 0.0) {
                row[bin] += amount as f64 * self.lived[bin] / lived;
            }
        }
        row
    }

    /// What `amount` gives for each bin.
    pub fn each(&self, amount: impl FnMut(usize) -> f64) -> Row {
        (0..self.lived.len()).map(amount).collect()
    }

    /// By how much `more` exceeds `less` in each bin. Two sources may put the same time into
    /// neighbouring bins, so a shortfall of up to a bin is made good from the bins after it.
    pub fn excess(&self, more: &Row, less: &Row) -> Row {
        let mut owed = 0.0;
        self.each(|bin| {
            let balance = more[bin] - less[bin] - owed;
            owed = (-balance).clamp(0.0, self.width as f64);
            balance.max(0.0)
        })
    }

    /// The larger of two accounts of the same time.
    pub fn larger(&self, one: &Row, other: &Row) -> Row {
        let more = self.excess(other, one);
        self.each(|bin| one[bin] + more[bin])
    }
}
