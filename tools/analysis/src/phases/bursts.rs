//! Finding bursts of like size that come at a period in a series of bytes.

use std::ops::Range;

/// A smaller burst is a log or a result, and not a checkpoint.
const LEAST_BYTES: u64 = 1 << 20;
/// Fewer bursts show no period.
const LEAST_BURSTS: usize = 3;
/// By how much the sizes of like bursts may differ, and the times between them.
const SIZE_TOLERANCE: f64 = 0.25;
const PERIOD_TOLERANCE: f64 = 0.35;

/// Some bins with much more in them than those around.
#[derive(Clone, Debug, PartialEq)]
pub struct Burst {
    pub bins: Range<usize>,
    pub bytes: u64,
}

/// The most that a bin may hold and still be part of what goes on all the time.
pub fn background(bins: &[u64]) -> u64 {
    let mut sorted = bins.to_vec();
    sorted.sort_unstable();
    let (low, peak) = (sorted.get(bins.len() / 8), sorted.last());
    low.map_or(0, |low| low.saturating_mul(4)).max(peak.map_or(0, |peak| peak / 500))
}

/// The bursts that repeat, if any do. One may have pauses in it, as between two files, so ever
/// longer pauses are bridged until a period shows.
pub fn repeated(bins: &[u64]) -> Option<Vec<Burst>> {
    let floor = background(bins);
    let pauses = [0, 1, 2, 4, 8, 16];
    pauses.into_iter().find_map(|pause| {
        let bursts = alike(split(bins, floor, pause));
        (has_period(&bursts) && stand_apart(&bursts, pause)).then_some(bursts)
    })
}

/// Whether the pauses between them are clearly longer than those that were bridged. Steady writes
/// that do not keep step with the bins also leave a longer pause now and then, but by one bin only.
fn stand_apart(bursts: &[Burst], pause: usize) -> bool {
    let is_long = |it: &&[Burst]| it[1].bins.start - it[0].bins.end >= 2 * (pause + 1);
    2 * bursts.windows(2).filter(is_long).count() >= bursts.len()
}

fn split(bins: &[u64], floor: u64, pause: usize) -> Vec<Burst> {
    let mut bursts = Vec::<Burst>::new();
    for (at, &bytes) in bins.iter().enumerate().filter(|&(_, &bytes)| bytes > floor) {
        match bursts.last_mut().filter(|last| at <= last.bins.end + pause) {
            Some(last) => (last.bins.end, last.bytes) = (at + 1, last.bytes.saturating_add(bytes)),
            None => bursts.push(Burst { bins: at..at + 1, bytes }),
        }
    }
    bursts.retain(|burst| burst.bytes >= LEAST_BYTES);
    bursts
}

/// The bursts of one size that have the most bytes among them. There are none if the others are
/// many, as when pauses have cut the true bursts to pieces.
fn alike(bursts: Vec<Burst>) -> Vec<Burst> {
    let like = |size: u64| {
        let is_near =
            move |it: &&Burst| it.bytes.abs_diff(size) as f64 <= SIZE_TOLERANCE * size as f64;
        bursts.iter().filter(is_near)
    };
    let sizes = bursts.iter().map(|burst| (burst.bytes, like(burst.bytes).count()));
    let sizes = sizes.filter(|&(_, count)| count >= LEAST_BURSTS && 2 * count > bursts.len());
    let best = sizes.max_by_key(|&(size, count)| size.saturating_mul(count as u64));
    best.map(|(size, _)| like(size).cloned().collect()).unwrap_or_default()
}

/// Whether they start at a period, as by a timer, or have like work between them, however long the
/// storage takes over each.
fn has_period(bursts: &[Burst]) -> bool {
    let is_even = |from: fn(&Burst) -> usize| {
        let mut steps: Vec<_> =
            bursts.windows(2).map(|it| it[1].bins.start - from(&it[0])).collect();
        steps.sort_unstable();
        let Some(&usual) = steps.get(steps.len() / 2) else { return false };
        let is_usual =
            |step: &&usize| step.abs_diff(usual) as f64 <= PERIOD_TOLERANCE * usual as f64 + 1.0;
        4 * steps.iter().filter(is_usual).count() >= 3 * steps.len()
    };
    is_even(|burst| burst.bins.start) || is_even(|burst| burst.bins.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A digit is that many times 8 MiB, and a dot a few lines of a log.
    fn starts(picture: &str) -> Vec<usize> {
        let bytes = |bin: char| bin.to_digit(10).map_or(300, |digit| u64::from(digit) << 23);
        let bins: Vec<_> = picture.chars().map(bytes).collect();
        repeated(&bins).into_iter().flatten().map(|burst| burst.bins.start).collect()
    }

    #[test]
    fn like_bursts_at_a_period_are_found_beside_a_log_and_another_write() {
        assert_eq!(starts("999....22....13....4.....31.."), [7, 13, 19, 25]);
    }

    #[test]
    fn storage_that_is_slow_at_times_does_not_hide_the_period() {
        assert_eq!(starts("9...111111111...9...111111111...9"), [0, 4, 16, 20, 32]);
    }

    #[test]
    fn two_files_with_a_pause_between_them_are_one_burst() {
        assert_eq!(starts("..2.2.........2.2.........2.2.........2.2"), [2, 14, 26, 38]);
        assert_eq!(starts("..1..4.........1..4.........1..4...."), [2, 15, 28]);
    }

    #[test]
    fn steady_writes_that_skip_a_bin_now_and_then_are_not_joined_into_checkpoints() {
        for picture in ["11111.11111.11111.11111", "1.1.1..1.1.1..1.1.1..1.1.1"] {
            assert_eq!(starts(picture), [0; 0], "{picture}");
        }
    }

    #[test]
    fn steady_writes_two_bursts_and_bursts_of_any_size_or_time_are_no_checkpoints() {
        for picture in
            ["33333333333", "..4.....4..", "1....9....3....6", "4..4.............................4"]
        {
            assert_eq!(starts(picture), [0; 0], "{picture}");
        }
    }
}
