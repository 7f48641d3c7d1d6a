//! The one merge: its order does not matter, and no total is lost to sharing or to the budget.

mod support;

use std::collections::BTreeMap;

use logfile::{
    Counter, Counters, Kind, Layer, Owner, Part, Profile, Rank, RankProfile, Record, compare_paths,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use support::{WORLD, delivery, file, profile, seeded};

fn record_totals(profile: &Profile) -> BTreeMap<Layer, Counters> {
    let mut totals = BTreeMap::<Layer, Counters>::new();
    profile.records.iter().for_each(|r| totals.entry(r.layer).or_default().merge(&r.counters));
    totals
}

/// Each record's name and how many ranks it is of.
fn shape(profile: &Profile) -> Vec<(String, u32)> {
    let entry =
        |record: Record| (String::from_utf8_lossy(&record.name).into(), record.spread().ranks);
    profile.records.iter().map(entry).collect()
}

#[track_caller]
fn assert_shape(profile: &Profile, expected: &[(&str, u32)]) {
    let expected: Vec<_> = expected.iter().map(|&(name, ranks)| (name.to_owned(), ranks)).collect();
    assert_eq!(shape(profile), expected);
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn any_order_and_grouping_gives_the_same_profile(
        mut parts in vec(delivery(), 2..12),
        picks in vec(any::<(Index, Index)>(), 12),
    ) {
        let mut expected = Profile::merge_all(parts.clone()).unwrap();
        for (from, into) in picks.iter().take(parts.len() - 1) {
            let other = parts.swap_remove(from.index(parts.len()));
            into.get_mut(&mut parts).merge(other);
        }
        prop_assert_eq!(&parts[0], &expected);
        parts[0].settle();
        expected.settle();
        prop_assert_eq!(parts[0].to_bytes(), expected.to_bytes());
    }

    #[test]
    fn record_budget_keeps_totals_exact(parts in vec(delivery(), 2..10), budget in 2..24usize) {
        let expected = Profile::merge_all(parts.clone()).unwrap().totals();
        let mut parts = parts.into_iter();
        let mut all = parts.next().unwrap();
        parts.for_each(|part| all.merge_within(part, budget));
        all.settle();
        prop_assert!(all.records.len() <= budget);
        prop_assert_eq!(record_totals(&all), expected);
        prop_assert_eq!(Profile::from_bytes(&all.to_bytes()), Ok(all));
    }

    #[test]
    fn spread_equals_a_direct_computation(
        costs in vec((0..6u64, 0..1000u64), 2..20),
        base in prop_oneof![Just(0u64), Just(1 << 52)],
    ) {
        let world = costs.len() as u32;
        let ranks = || (0..world).zip(costs.iter().copied());
        let own = |(rank, (time, bytes))| profile(world, vec![file("/f", rank, time, base + bytes)]);
        let mut all = Profile::merge_all(ranks().map(own)).unwrap();
        all.settle();
        let spread = all.records.iter().next().unwrap().spread();
        let times = || costs.iter().map(|cost| cost.0);
        for (cost, time) in [(spread.fastest, times().min()), (spread.slowest, times().max())] {
            let (rank, (time, bytes)) = ranks().find(|(_, cost)| Some(cost.0) == time).unwrap();
            prop_assert_eq!((cost.rank.0, cost.time, cost.bytes), (rank, time, base + bytes));
        }
        let variance = |values: Vec<u64>| {
            let mean = values.iter().sum::<u64>() as f64 / f64::from(world);
            values.iter().map(|&value| (value as f64 - mean).powi(2)).sum::<f64>() / f64::from(world)
        };
        let bytes = costs.iter().map(|cost| cost.1).collect();
        prop_assert!((spread.bytes_variance() - variance(bytes)).abs() < 1e-6);
        prop_assert!((spread.time_variance() * 1e18 - variance(times().collect())).abs() < 1e-6);
    }

    #[test]
    fn paths_sort_by_component(a in "[/a.]{0,6}", b in "[/a.]{0,6}") {
        prop_assert_eq!(compare_paths(a.as_bytes(), b.as_bytes()), a.split('/').cmp(b.split('/')));
    }
}

#[test]
fn each_counter_merges_by_its_rule() {
    use Counter::*;
    let table = [
        (Reads, 2, 3, 5),
        (BytesRead, u64::MAX, 1, u64::MAX),
        (ReadExtent, 9, 4, 9),
        (FirstOpen, 7, 5, 5),
        (FirstRead, 0, 5, 5),
        (LastClose, 7, 5, 7),
        (SlowestReadTime, 8, 9, 9),
        (SlowestReadSize, 100, 1, 1),
        (SlowestWriteTime, 4, 4, 4),
        (SlowestWriteSize, 6, 2, 6),
    ];
    let a: Counters = table.iter().map(|row| (row.0, row.1)).collect();
    let b: Counters = table.iter().map(|row| (row.0, row.2)).collect();
    for (mut ours, theirs) in [(a.clone(), b.clone()), (b, a)] {
        ours.merge(&theirs);
        assert_eq!(ours, table.iter().map(|row| (row.0, row.3)).collect());
    }
}

fn shared_by_all_some_and_none() -> Profile {
    let users = [("/all", 0..WORLD), ("/own", 2..3), ("/some", 1..WORLD)];
    let records = users.map(|(name, ranks)| ranks.map(move |rank| file(name, rank, 1, 10)));
    profile(WORLD, records.into_iter().flatten().collect())
}

#[test]
fn settling_joins_only_the_files_of_all_ranks() {
    let mut all = shared_by_all_some_and_none();
    for _ in 0..2 {
        all.settle();
        assert_shape(&all, &[("/all", 4), ("/own", 1), ("/some", 1), ("/some", 1), ("/some", 1)]);
        assert_eq!(all.records.iter().next().unwrap().counters[Counter::BytesRead], 40);
    }
    let mut alone = profile(1, vec![file("/f", 0, 1, 1)]);
    alone.settle();
    assert_eq!(alone.records.iter().next().unwrap().owner, Owner::Rank(Rank(0)));
}

#[test]
fn calls_after_settling_count_but_leave_the_spread() {
    let mut settled = shared_by_all_some_and_none();
    settled.settle();
    let before = settled.records.iter().next().unwrap().spread();
    let late = profile(WORLD, vec![file("/all", 3, 99, 5)]);
    for (mut ours, theirs) in [(settled.clone(), late.clone()), (late, settled)] {
        ours.merge(theirs);
        let shared = ours.records.iter().next().unwrap();
        assert_eq!((shared.counters[Counter::BytesRead], shared.spread()), (45, before.clone()));
    }
}

#[test]
fn ranks_merge_before_files_fold_and_cheap_files_fold_first() {
    let mut all = shared_by_all_some_and_none();
    all.merge_within(profile(WORLD, vec![]), 3);
    assert_shape(&all, &[("/all", 4), ("/own", 1), ("/some", 3)]);

    let files = (1..=6).map(|n| file(&format!("/d/{n}"), 0, n, 10));
    let excluded = Record { kind: Kind::EXCLUDED, ..file("", 0, 0, 1) };
    all = profile(1, files.chain([excluded]).collect());
    all.merge_within(profile(1, vec![]), 7);
    assert_eq!(all.records.len(), 7);
    all.merge(profile(1, (5..=6).map(|n| file(&format!("/d/{n}"), 0, 100, 0)).collect()));
    all.merge_within(profile(1, vec![]), 4);
    assert_shape(&all, &[("", 1), ("/d", 0), ("/d/5", 1), ("/d/6", 1)]);
    let pool = all.records.iter().nth(1).unwrap();
    assert_eq!((pool.kind, pool.counters[Counter::BytesRead]), (Kind::POOL, 40));
}

#[test]
fn log_is_complete_once_every_rank_and_promised_part_is_in() {
    let heard = |ranks: &[u32]| {
        let rank = |&rank: &u32| RankProfile { rank: Rank(rank), ..RankProfile::default() };
        Profile { ranks: ranks.iter().map(rank).collect(), ..profile(6, vec![]) }
    };
    let part = |id, followed_by| Part { id, host: "node".into(), followed_by };
    let mut all = heard(&[1, 4]);
    all.parts.insert(part(1, Some(2)));
    assert_eq!(all.missing_ranks(), [(0, 0), (2, 3), (5, 5)]);
    all.merge(heard(&[0, 2, 3, 5]));
    assert_eq!((all.missing_ranks(), all.pending_hosts()), (vec![], ["node"].into()));
    assert!(!all.is_complete());
    all.parts.insert(part(2, None));
    assert!(all.is_complete());
}
