//! The rows of a job with many ranks: they are small, and lose only what `docs/format.md` says.

use logfile::*;
use proptest::collection::vec;
use proptest::prelude::*;

const START: u64 = 1_800_000_000 * NANOS_PER_SECOND;
const WRITTEN: Channel = (Layer::POSIX, Metric::BYTES_WRITTEN);
const BUSY: Channel = (Layer::POSIX, Metric::BUSY);

fn settled(ranks: u32, rows: impl IntoIterator<Item = RankProfile>) -> Profile {
    let job = Job { ranks, ..Job::default() };
    let mut log = Profile { job, ranks: rows.into_iter().collect(), ..Profile::default() };
    log.settle();
    log
}

/// 400 writes of 4 KiB, about 55 ms apart, of which each takes 8 to 24 microseconds.
fn steady(rank: u32) -> RankProfile {
    let (mut now, mut dice) = (START, u64::from(rank));
    let hosts = [format!("node{}", rank / 16)].into();
    let mut row = RankProfile { rank: Rank(rank), hosts, start: WallTime(now), ..<_>::default() };
    for _ in 0..400 {
        dice = dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        now += 50_000_000 + (dice >> 8) % 10_000_000;
        let time = 8000 + (dice >> 50);
        let writing = (Layer::POSIX, Metric::WRITERS_BUSY);
        for (channel, amount) in [(WRITTEN, 4096), (BUSY, time), (writing, time)] {
            let series = row.timeline.0.entry(channel).or_default();
            series.add(0, now / bin_width(0), amount, Resolution::Rank);
        }
        let totals = row.totals.entry(Layer::POSIX).or_default();
        totals.add(Counter::BytesWritten, 4096);
        totals.add(Counter::WriteTime, time);
        totals[Counter::LastWrite] = now;
    }
    RankProfile { end: WallTime(now), ..row }
}

#[test]
fn twenty_seconds_of_writes_take_under_eighty_bytes_a_rank_and_keep_their_sums() {
    let bytes = settled(128, (0..128).map(steady)).to_bytes();
    assert!(bytes.len() < 128 * 80, "{}", bytes.len());
    let log = Profile::from_bytes(&bytes).unwrap();
    assert_eq!(log.ranks.len(), 128);
    for (kept, fine) in log.ranks.iter().zip((0..).map(steady)) {
        let time = |of: &RankProfile| of.totals[&Layer::POSIX][Counter::WriteTime];
        let written = &kept.timeline.0[&WRITTEN];
        assert_eq!((written.total(), written.width()), (400 * 4096, bin_width(1)));
        assert_eq!(time(&kept), time(&fine));
        assert!(kept.timeline.0[&BUSY].total().abs_diff(time(&fine)) < time(&fine) / 128);
    }
}

#[test]
fn a_lone_bin_of_time_keeps_its_amount_to_a_thirty_second() {
    for time in (1000..200_000).step_by(997) {
        let mut row = RankProfile::default();
        row.timeline.0.entry(BUSY).or_default().add(0, 5, time, Resolution::Rank);
        let kept = settled(32, [row]).ranks.iter().next().unwrap().timeline.0[&BUSY].total();
        assert!(kept.abs_diff(time) <= time / 32, "{kept} for {time}");
    }
}

#[test]
fn a_log_of_version_2_opens_whole() {
    let stored = Profile::from_bytes(include_bytes!("logs/version-2.iolens")).unwrap();
    // Among more ranks the rows are plain, so this does not rest on the code that it tests.
    assert_eq!(stored.ranks, settled(5000, (0..32).map(steady)).ranks);
}

#[test]
fn only_logs_of_many_ranks_need_version_2() {
    assert_eq!([31, 32].map(|ranks| settled(ranks, [steady(0)]).to_bytes()[8]), [1, 2]);
}

#[test]
fn rows_that_cannot_be_dense_stand_among_those_that_are() {
    let huge = RankProfile { hosts: ["n".repeat(20_000)].into(), ..steady(1) };
    let rows = [steady(0), huge, steady(2), steady(4096)];
    assert_eq!(settled(32, rows.clone()).ranks, settled(5000, rows).ranks);
}

fn row() -> impl Strategy<Value = RankProfile> {
    let amount = || {
        let of_any_size = (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift);
        prop_oneof![of_any_size, (0..4u64).prop_map(|n| n << 12), Just(u64::MAX), Just(1 << 63)]
    };
    let counters = vec((0..3u8, prop::sample::select(Counter::ALL), amount()), 0..12);
    let series = vec((0..7u8, 0..3u8, 0..9u64, vec(amount(), 0..40)), 0..4);
    (counters, series, amount(), any::<char>()).prop_map(|(counters, series, end, host)| {
        let hosts = [host.to_string()].into();
        let mut row = RankProfile { hosts, end: WallTime(end), ..RankProfile::default() };
        for (layer, counter, value) in counters {
            row.totals.entry(Layer(layer)).or_default()[counter] = value;
        }
        for (metric, level, first, bins) in series {
            let series = row.timeline.0.entry((Layer::POSIX, Metric(metric))).or_default();
            (first..).zip(bins).for_each(|(at, n)| series.add(level, at, n, Resolution::Rank));
        }
        row
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn dense_rows_hold_just_what_plain_ones_do(rows in vec(row(), 1..8)) {
        let rows = || (0..).zip(rows.clone()).map(|(n, row)| RankProfile { rank: Rank(n), ..row });
        let dense = Profile::from_bytes(&settled(32, rows()).to_bytes()).unwrap();
        prop_assert_eq!(dense.ranks, settled(5000, rows()).ranks);
    }
}
