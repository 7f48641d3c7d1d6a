//! Shards: each has one holder at a time, who sees all that earlier holders counted.

use std::ptr;

use logfile::{Counter, Layer};
use segment::arena::Arena;
use segment::decode::{Reader, decode};
use sys::atomic::AtomicBool;
use sys::atomic::Ordering::{Acquire, Release};
use sys::model::{check_within, lived_in_place_of, race};

use crate::names::{count_open, opens};
use crate::{check, place, settle, update};

/// Counts in the shard itself, by a plain load and store, and returns the shard's address with what
/// it had counted before.
fn count() -> (usize, u64) {
    let shard = update();
    let before = shard.other_bytes()[0].get();
    shard.other_bytes()[0].add(1);
    (ptr::from_ref(shard.shard()).addr(), before)
}

/// No two of these counts began from the same figure in the same shard.
fn assert_none_lost(counts: &[(usize, u64)]) {
    for (index, count) in counts.iter().enumerate() {
        assert!(!counts[..index].contains(count), "{counts:x?}");
    }
}

/// The sum of those counts, as a reader from outside finds it.
fn total(arena: &Arena) -> u64 {
    let totals = decode(arena, Reader::Onlooker, &<_>::default()).unwrap().profile.totals();
    totals[&Layer::PROCESS][Counter::OtherBytesRead]
}

#[test]
fn shards_that_are_made_at_once_are_all_listed_and_have_records_of_their_own() {
    check(|| {
        let (arena, file) = (update().arena(), place(&update(), "/f"));
        let shards: [_; 2] = race(96, |_| {
            count();
            update().shard()
        });
        assert_eq!(total(arena), 2);
        let records = shards.map(|shard| {
            let busy = shard.enter();
            assert!(shard.shards().others_busy());
            ptr::from_ref(busy.record(file, Layer::POSIX).unwrap().writer.tally)
        });
        assert_eq!(records[0] == records[1], ptr::eq(shards[0], shards[1]));
    });
}

#[test]
fn a_new_shard_hides_no_older_one_from_the_process_or_from_a_reader() {
    check(|| {
        count();
        let busy = update();
        let (shards, arena) = (busy.shard().shards(), busy.arena());
        race::<_, 2>(1200, move |n| match n {
            0 => drop(update()),
            _ => assert!(shards.others_busy() && total(arena) == 1),
        });
    });
}

#[test]
fn one_new_thread_inherits_a_dead_ones_shard_by_its_address_or_by_asking() {
    check(|| {
        let dead = lived_in_place_of(1, count);
        let [first, second] = race(96, |_| count());
        assert_none_lost(&[dead, first, second]);
        assert!([first.0, second.0].contains(&dead.0));
    });
}

#[test]
fn a_shard_passes_on_only_once_its_holder_has_ended() {
    check(|| {
        update();
        let [first, second] = race(96, |_| [count(), count()]);
        assert_none_lost(&[first, second].concat());
    });
}

#[test]
fn whoever_finds_the_shards_idle_sees_the_update_that_was_in_progress() {
    static BEGUN: AtomicBool = AtomicBool::new(false);
    check(|| {
        let shard = update().shard();
        race::<_, 2>(16, move |n| {
            if n == 0 {
                let _busy = shard.enter();
                BEGUN.store(true, Release);
                shard.other_bytes()[0].add(1);
            } else if BEGUN.load(Acquire) && !shard.shards().others_busy() {
                assert_eq!(shard.other_bytes()[0].get(), 1);
            }
        });
    });
}

#[test]
#[ignore = "slow; `make test-models` runs it"]
fn threads_that_make_the_first_call_at_once_count_in_one_segment() {
    settle();
    check_within(1, || {
        race::<_, 2>(1500, |_| count_open(&update(), "/f"));
        assert_eq!(opens(update().arena()), [("/f".into(), Layer::POSIX, 2)]);
    });
}
