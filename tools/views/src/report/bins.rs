//! Time bins as the charts have them, and amounts in them as compact text.

use logfile::{Job, Nanos, Series, WallTime, bin_width};
use serde_json::{Value, json};
use text::seconds;

/// A job's time in bins that are aligned to the wall clock, as those of a series are. The first and
/// the last reach to the job's start and end, and are no slivers, whose rates would be noise.
#[derive(Clone, Copy)]
pub struct Bins {
    start: WallTime,
    run_time: Nanos,
    width: Nanos,
    /// The number, counted from the epoch, of the aligned bin that the first one stands for.
    first: u64,
    len: usize,
}

/// The length of the time axis, which must have one even if the job took no time.
pub fn run_time(job: &Job) -> Nanos {
    job.run_time().max(1000)
}

impl Bins {
    /// The narrowest bins, of `width` or wider, of which `most` span the job.
    pub fn of(job: &Job, width: Nanos, most: usize) -> Bins {
        let (start, run_time, mut width) = (job.start, run_time(job), width.max(bin_width(0)));
        loop {
            let nearest_edge = |time: u64| time.saturating_add(width / 2) / width;
            let first = nearest_edge(start.0);
            let len = (nearest_edge(start.0.saturating_add(run_time)) - first).max(1) as usize;
            if len <= most.max(2) {
                return Bins { start, run_time, width, first, len };
            }
            width *= 2;
        }
    }

    /// That of all bins but the first and the last.
    pub fn width(self) -> Nanos {
        self.width.min(self.run_time)
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// Where a bin starts, in seconds of the job.
    fn edge(self, bin: usize) -> f64 {
        seconds(match bin {
            0 => 0,
            _ if bin >= self.len => self.run_time,
            _ => WallTime((self.first + bin as u64).saturating_mul(self.width)).since(self.start),
        })
    }

    pub fn seconds(self, bin: usize) -> f64 {
        self.edge(bin + 1) - self.edge(bin)
    }

    /// Adds a series that is no coarser to `amounts`. What lies outside the job goes to its ends.
    pub fn pour(self, series: &Series, amounts: &mut [f64]) {
        for (start, amount) in series.bins() {
            amounts[self.at(start)] += amount as f64;
        }
    }

    /// The bins that `nanos` from `start` on reach into, each with its share of them.
    pub fn shares(self, start: WallTime, nanos: f64) -> impl Iterator<Item = (usize, f64)> {
        let length = nanos.max(1.0) * seconds(1);
        let from = seconds(start.since(self.start)) - seconds(self.start.since(start));
        let before = move |bin: usize| match bin {
            0 => 0.0,
            _ if bin >= self.len => 1.0,
            _ => ((self.edge(bin) - from) / length).clamp(0.0, 1.0),
        };
        (self.at(start)..=self.at(WallTime(start.0.saturating_add(nanos as u64))))
            .map(move |bin| (bin, before(bin + 1) - before(bin)))
    }

    /// The bin that holds a moment, or the nearest.
    pub fn at(self, time: WallTime) -> usize {
        (time.0 / self.width).saturating_sub(self.first).min(self.len as u64 - 1) as usize
    }

    pub fn amounts(self, series: &Series) -> Vec<f64> {
        let mut amounts = vec![0.0; self.len];
        self.pour(series, &mut amounts);
        amounts
    }

    pub fn json(self) -> Value {
        json!({"first_edge_s": self.edge(1), "width_s": seconds(self.width), "len": self.len})
    }
}

/// Four digits of Base64 for each value, which is positive, zero, or NaN for none: the top 24 bits
/// of its `f32`, less the sign. That is good for five decimal digits, and makes the page's size
/// follow from the number of values.
pub fn pack(values: impl IntoIterator<Item = f64>) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits = |value: f64| {
        let bits = ((value as f32).abs().to_bits() + (1 << 6)) >> 7;
        [18, 12, 6, 0].map(|shift| char::from(DIGITS[(bits >> shift & 63) as usize]))
    };
    values.into_iter().flat_map(digits).collect()
}

#[cfg(test)]
mod tests {
    use logfile::Resolution;

    use super::*;

    const MILLI: Nanos = 1_000_000;

    fn bins(start: u64, end: u64, most: usize) -> Bins {
        let [start, end] = [start, end].map(|millis| WallTime(millis * MILLI));
        Bins::of(&Job { start, end, ..Job::default() }, 0, most)
    }

    fn millis(bins: Bins) -> Vec<u64> {
        (0..bins.len()).map(|bin| (bins.seconds(bin) * 1e3).round() as u64).collect()
    }

    #[test]
    fn bins_span_the_job_and_none_is_a_sliver() {
        assert_eq!(millis(bins(1030, 1360, 9)), [70, 100, 100, 60]);
        assert_eq!(millis(bins(1099, 1401, 9)), [101, 100, 101]);
        assert_eq!(millis(bins(1099, 1102, 9)), [3]);
        assert_eq!(millis(bins(1000, 1600, 3)), [200, 200, 200]);
    }

    #[test]
    fn a_stretch_is_shared_out_among_the_bins_that_it_reaches() {
        let shares = |start: u64, millis: u64| {
            let all = bins(1000, 1300, 9).shares(WallTime(start * MILLI), (millis * MILLI) as f64);
            Vec::from_iter(all.map(|(bin, share)| (bin, (share * 100.0).round() as u32)))
        };
        assert_eq!(shares(1050, 200), [(0, 25), (1, 50), (2, 25)]);
        assert_eq!(shares(800, 400), [(0, 75), (1, 25), (2, 0)]);
        assert_eq!(shares(1250, 900), [(2, 100)]);
    }

    #[test]
    fn amounts_outside_the_job_are_kept_at_its_ends() {
        let mut series = Series::default();
        (9..16).for_each(|bin| series.add(0, bin, bin, Resolution::Rank));
        assert_eq!(bins(1099, 1401, 9).amounts(&series), [30.0, 12.0, 42.0]);
    }
}
