//! The end of a process, against threads that make its segment or end it too.

use recorder::inside::Stage;
use segment::layout::state;
use sys::atomic::AtomicU32;
use sys::atomic::Ordering::Relaxed;
use sys::model::race;

use crate::check;

// SAFETY: zeros are a stage at its start.
static STAGE: Stage = unsafe { std::mem::zeroed() };
/// Segments made. It is relaxed and not updated in one step, so only the stage can keep it right.
static MADE: AtomicU32 = AtomicU32::new(0);

/// The state that a new segment gets, if one may be made.
fn start() -> Option<u32> {
    STAGE.admit(|state| {
        MADE.store(MADE.load(Relaxed) + 1, Relaxed);
        Some(state)
    })
}

/// The segments that a closing thread finds, if it is the one to close.
fn close(replacing: bool) -> Option<u32> {
    STAGE.close(replacing, || MADE.load(Relaxed))
}

#[test]
fn a_segment_that_is_admitted_during_an_exit_is_delivered() {
    check(|| {
        let [started, found] = race(8, |n| if n == 0 { start() } else { close(false) });
        assert_eq!(found, Some(started.is_some().into()));
    });
}

#[test]
fn threads_that_start_at_once_hold_up_no_later_exit() {
    check(|| {
        race::<_, 2>(8, |_| start().unwrap());
        race::<_, 1>(8, |_| close(false).unwrap());
    });
}

#[test]
fn of_threads_that_exit_at_once_one_delivers() {
    check(|| {
        let found: [_; 2] = race(8, |_| close(false));
        assert_eq!(found.iter().flatten().count(), 1);
    });
}

#[test]
fn a_thread_is_held_back_during_an_exec_and_counts_again_when_that_fails() {
    check(|| {
        let [started, found] = race(8, |n| match n {
            0 => start(),
            _ => close(true).inspect(|_| STAGE.reopen()),
        });
        assert_eq!(started, Some(state::RUNNING));
        assert!(found.is_some());
    });
}
