//! A small table joins a large one without the rewriting of all its blocks, to the same effect.

mod support;

use logfile::{Profile, Record, Row, TableBuilder, container};
use proptest::collection::btree_map;
use proptest::prelude::*;
use support::{WORLD, file, profile, seeded};

const FILES: u32 = 60;

/// About 16 of these fill a small block.
fn record(number: u32, rank: u32) -> Record {
    let record = file(&format!("/{number:04}"), rank, 1 + u64::from(rank), 10);
    Record { renamed_from: vec![b'x'; 4000 + number as usize], ..record }
}

/// The files with odd numbers, each on three ranks, so that blocks end among a file's records.
fn large() -> Profile {
    let mut records = TableBuilder::frugal();
    (0..3 * FILES).for_each(|at| records.push(&record(at / 3 * 2 + 1, at % 3)));
    Profile { records: records.finish(), ..profile(WORLD, Vec::new()) }
}

fn blocks(profile: &Profile) -> Vec<String> {
    let bytes = profile.to_bytes();
    let sections = container::read(&bytes).unwrap().map(Result::unwrap);
    sections.filter(|(tag, _)| tag == b"FILE").map(|(_, block)| format!("{block:?}")).collect()
}

/// Its merge with `small`, one record at a time for each name.
fn expected(small: &Profile) -> Vec<Record> {
    let mut all: Vec<Record> = large().records.iter().chain(small.records.iter()).collect();
    all.sort_by(Record::order);
    let same_name = all.chunk_by(|a, b| a.name == b.name);
    let alone = |record: &Record| profile(WORLD, vec![record.clone()]);
    let merged = same_name.map(|records| Profile::merge_all(records.iter().map(alone)).unwrap());
    merged.flat_map(|profile| profile.records.into_rows()).collect()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn a_few_records_merge_into_many_as_they_do_name_by_name(
        few in btree_map(0..=2 * FILES, (0..WORLD, any::<bool>()), 0..5),
        large_first in any::<bool>(),
    ) {
        let few = few.into_iter().map(|(number, (rank, is_shared))| {
            let mut record = record(number, if is_shared { WORLD - 1 } else { rank });
            if is_shared {
                record.share();
            }
            record
        });
        let small = profile(WORLD, few.collect());
        let expected = expected(&small);
        let (mut sum, other) = if large_first { (large(), small) } else { (small, large()) };
        sum.merge(other);
        prop_assert_eq!(sum.records.len(), expected.len());
        prop_assert!(sum.records.iter().eq(expected));
    }
}

#[test]
fn blocks_that_a_merge_does_not_touch_stay_as_they_are() {
    let (mut sum, before) = (large(), blocks(&large()));
    sum.merge(Profile::default());
    assert_eq!(blocks(&sum), before);
    sum.merge(profile(WORLD, vec![record(0, 0)]));
    assert_eq!((before.len(), &blocks(&sum)[1..]), (11, &before[1..]));
}

#[test]
fn many_small_merges_into_a_full_block_leave_few_scraps() {
    let mut sum = profile(WORLD, (0..200).map(|number| record(1000 + number, 0)).collect());
    let before = blocks(&sum).len();
    // Each pushes a record out of the first block, and four of those are no scrap.
    (0..16).for_each(|number| sum.merge(profile(WORLD, vec![record(number, 0)])));
    assert_eq!(sum.records.len(), 216);
    assert!(blocks(&sum).len() <= before + 5, "{}", blocks(&sum).len());
}
