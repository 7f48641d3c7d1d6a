//! Lanes: each has one holder at a time, who sees all that earlier holders counted.

use std::ptr;

use logfile::{Counter, Layer};
use recorder::inside::{Arena, Reader, harvest};
use recorder::sys::atomic::AtomicBool;
use recorder::sys::atomic::Ordering::{Acquire, Release};
use recorder::sys::model::{check_within, lived_in_place_of, race};

use crate::names::{count_open, opens};
use crate::{check, place, settle, update};

/// Counts in the lane itself, by a plain load and store, and returns the lane's address with what
/// it had counted before.
fn count() -> (usize, u64) {
    let lane = update();
    let before = lane.other_bytes()[0].get();
    lane.other_bytes()[0].add(1);
    (ptr::from_ref(lane.lane()).addr(), before)
}

/// No two of these counts began from the same figure in the same lane.
fn assert_none_lost(counts: &[(usize, u64)]) {
    for (index, count) in counts.iter().enumerate() {
        assert!(!counts[..index].contains(count), "{counts:x?}");
    }
}

/// The sum of those counts, as a reader from outside finds it.
fn total(arena: &Arena) -> u64 {
    let totals = harvest(arena, Reader::Onlooker, &<_>::default()).unwrap().profile.totals();
    totals[&Layer::PROCESS][Counter::OtherBytesRead]
}

#[test]
fn lanes_that_are_made_at_once_are_all_listed_and_have_records_of_their_own() {
    check(|| {
        let (arena, file) = (update().arena(), place(&update(), "/f"));
        let lanes: [_; 2] = race(96, |_| {
            count();
            update().lane()
        });
        assert_eq!(total(arena), 2);
        let records = lanes.map(|lane| {
            let busy = lane.enter();
            assert!(lane.lanes().others_busy());
            ptr::from_ref(busy.record(file, Layer::POSIX).unwrap().writer.tally)
        });
        assert_eq!(records[0] == records[1], ptr::eq(lanes[0], lanes[1]));
    });
}

#[test]
fn a_new_lane_hides_no_older_one_from_the_process_or_from_a_reader() {
    check(|| {
        count();
        let busy = update();
        let (lanes, arena) = (busy.lane().lanes(), busy.arena());
        race::<_, 2>(1200, move |n| match n {
            0 => drop(update()),
            _ => assert!(lanes.others_busy() && total(arena) == 1),
        });
    });
}

#[test]
fn one_new_thread_inherits_a_dead_ones_lane_by_its_address_or_by_asking() {
    check(|| {
        let dead = lived_in_place_of(1, count);
        let [first, second] = race(96, |_| count());
        assert_none_lost(&[dead, first, second]);
        assert!([first.0, second.0].contains(&dead.0));
    });
}

#[test]
fn a_lane_passes_on_only_once_its_holder_has_ended() {
    check(|| {
        update();
        let [first, second] = race(96, |_| [count(), count()]);
        assert_none_lost(&[first, second].concat());
    });
}

#[test]
fn whoever_finds_the_lanes_idle_sees_the_update_that_was_in_progress() {
    static BEGUN: AtomicBool = AtomicBool::new(false);
    check(|| {
        let lane = update().lane();
        race::<_, 2>(16, move |n| {
            if n == 0 {
                let _busy = lane.enter();
                BEGUN.store(true, Release);
                lane.other_bytes()[0].add(1);
            } else if BEGUN.load(Acquire) && !lane.lanes().others_busy() {
                assert_eq!(lane.other_bytes()[0].get(), 1);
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
