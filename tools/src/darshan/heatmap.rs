//! Darshan's heat maps. Its bins start with the job, while ours are aligned to the wall clock, so
//! each of ours is shared out among those that it overlaps.

use logfile::{Counter, Direction, Job, Layer, Nanos, RankProfile, WallTime, bin_width};

use super::layout::FileModule;
use super::{job, names};
use crate::text::seconds;

const MAX_BINS: u64 = 200;

/// The name of a module's heat map.
pub fn name(module: &FileModule) -> String {
    format!("heatmap:{}", module.prefix)
}

/// Whether the rank has a heat map in the layer.
pub fn moved_bytes(rank: &RankProfile, layer: Layer) -> bool {
    rank.totals.get(&layer).is_some_and(|totals| totals.bytes() > 0)
}

/// The bins that all of a job's heat maps have.
pub struct Grid {
    start: WallTime,
    run_time: Nanos,
    width: Nanos,
}

impl Grid {
    pub fn of(job: &Job) -> Grid {
        let (run_time, mut width) = (job::run_time(job), bin_width(0));
        while run_time.div_ceil(width) > MAX_BINS {
            width *= 2;
        }
        Grid { start: job.start, run_time, width }
    }

    /// Bins of `width` that are aligned to the wall clock, as ours are, and cover the job.
    pub fn aligned(job: &Job, width: Nanos) -> Grid {
        let early = job.start.0 % width;
        Grid { start: WallTime(job.start.0 - early), run_time: early + job::run_time(job), width }
    }

    fn len(&self) -> usize {
        self.run_time.div_ceil(self.width) as usize
    }

    /// Appends the rank's record for the module to `out`.
    pub fn encode(&self, rank: &RankProfile, module: &FileModule, out: &mut Vec<u8>) {
        let id = names::record_id(&name(module));
        let head = [id, rank.rank.0.into(), seconds(self.width).to_bits(), self.len() as u64, 0, 0];
        let bins =
            [Direction::Write, Direction::Read].map(|way| self.bins(rank, module.layer, way));
        out.extend(head.iter().chain(bins.iter().flatten()).flat_map(|word| word.to_le_bytes()));
    }

    /// The series gives the shape and the rank's total gives the sum, which is then exact even if
    /// a kill came between the counting of a call and its entry in the series.
    fn bins(&self, rank: &RankProfile, layer: Layer, direction: Direction) -> Vec<u64> {
        let counter = direction.pick(Counter::BytesRead, Counter::BytesWritten);
        let total = rank.totals.get(&layer).map_or(0, |totals| totals[counter]);
        let mut bins = vec![0; self.len()];
        match rank.timeline.get(layer, direction.into()).filter(|series| series.total() > 0) {
            Some(series) => {
                let mut portion = portions(total, series.total());
                for (start, amount) in series.bins().filter(|&(_, amount)| amount > 0) {
                    let end = WallTime(start.0.saturating_add(series.width()));
                    self.pour(&mut bins, start.max(rank.start), end.min(rank.end), portion(amount));
                }
            }
            None => self.pour(&mut bins, rank.start, rank.end, total),
        }
        bins
    }

    fn pour(&self, bins: &mut [u64], start: WallTime, end: WallTime, amount: u64) {
        self.shares(start, end, amount, |bin, share| bins[bin as usize] += share);
    }

    /// Spreads `amount` evenly over a span of time, moved into the job's if it lies outside, and
    /// tells `add` of each bin's number and share.
    pub fn shares(
        &self,
        start: WallTime,
        end: WallTime,
        amount: u64,
        mut add: impl FnMut(u64, u64),
    ) {
        let mut at = start.since(self.start).min(self.run_time - 1);
        let end = end.since(self.start).clamp(at + 1, self.run_time);
        let mut portion = portions(amount, end - at);
        while at < end {
            let step = (self.width - at % self.width).min(end - at);
            add(at / self.width, portion(step));
            at += step;
        }
    }
}

/// Deals out `amount` by weights that add up to `whole`, with nothing lost to rounding.
pub fn portions(mut amount: u64, mut whole: u64) -> impl FnMut(u64) -> u64 {
    move |weight| {
        let weight = weight.min(whole);
        let portion = (u128::from(amount) * u128::from(weight) / u128::from(whole.max(1))) as u64;
        (amount, whole) = (amount - portion, whole - weight);
        portion
    }
}

#[cfg(test)]
mod tests {
    use logfile::{Metric, Resolution};

    use super::*;

    const MILLI: Nanos = 1_000_000;
    /// Thirty milliseconds into bin number 1000.
    const START: WallTime = WallTime(100_030 * MILLI);

    fn grid(run_time: Nanos) -> Grid {
        Grid::of(&Job { start: START, end: WallTime(START.0 + run_time), ..Job::default() })
    }

    fn reads(run_time: Nanos, total: u64, series: &[(u64, u64)]) -> Vec<u64> {
        let end = WallTime(START.0 + run_time);
        let mut rank = RankProfile { start: START, end, ..RankProfile::default() };
        rank.totals.entry(Layer::POSIX).or_default()[Counter::BytesRead] = total;
        let own = rank.timeline.0.entry((Layer::POSIX, Metric::BYTES_READ)).or_default();
        series.iter().for_each(|&(bin, amount)| own.add(0, bin, amount, Resolution::Rank));
        grid(run_time).bins(&rank, Layer::POSIX, Direction::Read)
    }

    #[test]
    fn bins_double_until_two_hundred_span_the_job() {
        let week = 7 * 86_400_000;
        let shapes = [0, 2, 20_000, 20_001, week].map(|ms| grid(ms * MILLI));
        let shapes = shapes.map(|grid| (grid.width / MILLI, grid.len()));
        assert_eq!(shapes, [(100, 1), (100, 1), (100, 200), (200, 101), (3_276_800, 185)]);
    }

    #[test]
    fn bin_is_shared_by_its_overlap_within_the_ranks_life() {
        assert_eq!(reads(300 * MILLI, 1000, &[(1001, 1000)]), [300, 700, 0]);
        assert_eq!(reads(300 * MILLI, 12, &[(1000, 5), (1003, 7)]), [5, 0, 7]);
    }

    #[test]
    fn total_is_exact_whatever_the_series_holds() {
        assert_eq!(reads(300 * MILLI, 10, &[]), [3, 3, 4]);
        assert_eq!(reads(300 * MILLI, 11, &[(990, 1), (1010, 1)]), [5, 0, 6]);
        assert_eq!(reads(0, 9, &[(1000, 9)]), [9]);
    }
}
