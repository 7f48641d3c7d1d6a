//! The ranks' series as records of Darshan's HEATMAP module. Each of our bins is shared out among
//! those of Darshan's that it overlaps.

use logfile::{Counter, Direction, Layer, RankProfile, WallTime};
use text::seconds;

use crate::bins::{Grid, portions};
use crate::layout::FileModule;
use crate::names;

/// Whether the rank has a heat map in the layer.
pub fn moved_bytes(rank: &RankProfile, layer: Layer) -> bool {
    rank.totals.get(&layer).is_some_and(|totals| totals.bytes() > 0)
}

/// Appends the rank's record for the module to `out`.
pub fn encode(grid: &Grid, rank: &RankProfile, module: &FileModule, out: &mut Vec<u8>) {
    let id = names::record_id(&names::of_heatmap(module));
    let head = [id, rank.rank.0.into(), seconds(grid.width).to_bits(), grid.len() as u64, 0, 0];
    let bins = [Direction::Write, Direction::Read].map(|way| bins(grid, rank, module.layer, way));
    out.extend(head.iter().chain(bins.iter().flatten()).flat_map(|word| word.to_le_bytes()));
}

/// The series gives the shape and the rank's total gives the sum, which is then exact even if a
/// kill came between the counting of a call and its entry in the series.
fn bins(grid: &Grid, rank: &RankProfile, layer: Layer, direction: Direction) -> Vec<u64> {
    let counter = direction.pick(Counter::BytesRead, Counter::BytesWritten);
    let total = rank.totals.get(&layer).map_or(0, |totals| totals[counter]);
    let mut bins = vec![0; grid.len()];
    let mut pour = |start, end, amount| {
        grid.shares(start, end, amount, |bin, share| bins[bin as usize] += share);
    };
    match rank.timeline.get(layer, direction.into()).filter(|series| series.total() > 0) {
        Some(series) => {
            let mut portion = portions(total, series.total());
            for (start, amount) in series.bins().filter(|&(_, amount)| amount > 0) {
                let end = WallTime(start.0.saturating_add(series.width()));
                pour(start.max(rank.start), end.min(rank.end), portion(amount));
            }
        }
        None => pour(rank.start, rank.end, total),
    }
    bins
}

#[cfg(test)]
mod tests {
    use logfile::{Job, Metric, Nanos, Resolution};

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
        bins(&grid(run_time), &rank, Layer::POSIX, Direction::Read)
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
