//! Sharing amounts out among time bins, with nothing lost to rounding. Darshan's bins start with
//! the job and ours are aligned to the wall clock, so both directions need it.

use logfile::{Job, Nanos, WallTime, bin_width};

use super::units::run_time;

/// The most bins that Darshan gives a heat map.
const MAX_BINS: u64 = 200;

/// Bins of one width that cover a job.
pub struct Grid {
    start: WallTime,
    run_time: Nanos,
    pub width: Nanos,
}

impl Grid {
    /// Darshan's bins, which all of a job's heat maps have.
    pub fn of(job: &Job) -> Grid {
        let (run_time, mut width) = (run_time(job), bin_width(0));
        while run_time.div_ceil(width) > MAX_BINS {
            width *= 2;
        }
        Grid { start: job.start, run_time, width }
    }

    /// Bins of `width` that are aligned to the wall clock, as ours are.
    pub fn aligned(job: &Job, width: Nanos) -> Grid {
        let early = job.start.0 % width;
        Grid { start: WallTime(job.start.0 - early), run_time: early + run_time(job), width }
    }

    pub fn len(&self) -> usize {
        self.run_time.div_ceil(self.width) as usize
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
