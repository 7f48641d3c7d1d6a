//! Series lose resolution as they grow, and never an amount.

mod support;

use std::collections::BTreeMap;

use logfile::{Resolution, Series, bin_width};
use proptest::collection::vec;
use proptest::prelude::*;

/// A tenth of a second in the 2020s.
const NOW: u64 = 17_000_000_003;

proptest! {
    #![proptest_config(support::seeded(128))]

    #[test]
    fn merged_series_equals_binning_the_events_directly(
        events in vec((0..5usize, 0..20u32, any::<u64>(), 1..1000u64), 1..60),
        resolution in prop_oneof![Just(Resolution::Rank), Just(Resolution::Job)],
    ) {
        let bin = |bits: u32, noise: u64| NOW + noise % (1 << bits);
        let mut parts = vec![Series::default(); 5];
        for &(part, bits, noise, amount) in &events {
            parts[part].add(0, bin(bits, noise), amount, resolution);
        }
        let (mut forwards, mut backwards) = (Series::default(), Series::default());
        parts.iter().for_each(|part| forwards.merge(part, resolution));
        parts.iter().rev().for_each(|part| backwards.merge(part, resolution));
        prop_assert_eq!(&forwards, &backwards);

        let mut expected = BTreeMap::new();
        for &(_, bits, noise, amount) in &events {
            let time = bin(bits, noise) * bin_width(0);
            *expected.entry(time - time % forwards.width()).or_insert(0) += amount;
        }
        let bins = forwards.bins().filter(|bin| bin.1 > 0).map(|(start, amount)| (start.0, amount));
        prop_assert_eq!(bins.collect::<BTreeMap<_, _>>(), expected);
    }
}

fn width_over(tenths: u64, resolution: Resolution) -> u64 {
    let mut series = Series::default();
    [NOW, NOW + tenths].into_iter().for_each(|bin| series.add(0, bin, 1, resolution));
    assert_eq!(series.total(), 2);
    series.width()
}

#[test]
fn week_keeps_bins_of_twelve_point_eight_seconds() {
    assert_eq!(width_over(7 * 864_000, Resolution::Job), 12_800_000_000);
}

#[test]
fn bins_double_only_when_they_run_out() {
    let widths = [255, 256].map(|tenths| width_over(tenths, Resolution::Rank));
    assert_eq!(widths, [100_000_000, 200_000_000]);
}

#[test]
fn many_ranks_keep_exact_bytes_in_fewer_bins_and_times_to_a_few_percent() {
    use logfile::{Job, Layer, Metric, Profile, RankProfile};
    let mut rank = RankProfile::default();
    for metric in [Metric::BYTES_READ, Metric::BUSY] {
        let series = rank.timeline.0.entry((Layer::POSIX, metric)).or_default();
        (0..256).for_each(|bin| series.add(0, bin, 1_000_003 + bin * bin, Resolution::Rank));
    }
    let settled = |ranks, metric| {
        let (job, ranks) = (Job { ranks, ..Job::default() }, [rank.clone()].into_iter().collect());
        let mut log = Profile { job, ranks, ..Profile::default() };
        log.settle();
        log.ranks.iter().next().unwrap().timeline.get(Layer::POSIX, metric).unwrap().clone()
    };
    let exact = settled(31, Metric::BUSY);
    assert_eq!(Some(&exact), rank.timeline.get(Layer::POSIX, Metric::BUSY));
    for (ranks, bins) in [(32, 256), (16_384, 256), (100_000, 32), (1 << 20, 16)] {
        let bytes = settled(ranks, Metric::BYTES_READ);
        assert_eq!((bytes.bins().count(), bytes.total()), (bins, exact.total()));
    }
    let rounded = settled(32, Metric::BUSY);
    assert!(rounded != exact && rounded.total().abs_diff(exact.total()) < 1_000_000 / 32);
    assert!(rounded.bins().zip(exact.bins()).all(|(a, b)| a.1.abs_diff(b.1) < 1_000_000 / 16));
}

#[test]
fn week_of_readings_keeps_its_mean_in_few_bins() {
    let (mut readings, step) = (logfile::Readings::default(), 5 * logfile::NANOS_PER_SECOND);
    let at = |n: u64| logfile::WallTime(1_700_000_000_030_000_000 + n * step);
    (0..120_960).for_each(|n| readings.add(at(n), at(n + 1), (n % 2) * 80_000_000_000));
    assert_eq!(readings.covered.total(), 120_960 * step);
    assert_eq!((readings.mean(), readings.peak), (Some(40e9), 80_000_000_000));
    assert!(readings.covered.bins().count().max(readings.integral.bins().count()) <= 256);
}
