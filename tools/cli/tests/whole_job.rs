//! The findings of a job's steps, weighed against the whole job.

mod support;

use logfile::{Counter, Direction, Layer, NANOS_PER_SECOND as SECOND, Profile};

use support::{Desk, access, job};

/// A step of ten seconds that starts `late`, and spends `lost` seconds on tiny writes.
fn step(number: u32, late: u64, lost: u64) -> Profile {
    let mut record =
        access(format!("/{number}"), Layer::POSIX, 0, Direction::Write, 1000 * lost, 1);
    record.counters[Counter::SequentialWrites] = 1000 * lost;
    record.counters[Counter::ConsecutiveWrites] = 1000 * lost;
    let mut profile = job(1, 10 * SECOND, vec![record]);
    profile.job.identity.scheduler.as_mut().unwrap().step = Some(number);
    profile.job.start.0 += late * SECOND;
    profile.job.end.0 += late * SECOND;
    profile
}

fn findings(steps: &[Profile]) -> Vec<serde_json::Value> {
    let desk = Desk::new();
    for (number, step) in (0..).zip(steps) {
        desk.put(&format!("logs/{number}.iolens"), &step.to_bytes(), number);
    }
    serde_json::from_str(&desk.run(&["diagnose", "--json", "4711"], 0).0).unwrap()
}

#[test]
fn steps_in_a_row_add_their_seconds_and_steps_side_by_side_do_not() {
    for (late, seconds, severity) in
        [(10, 8.0, "critical"), (0, 6.0, "critical"), (90, 8.0, "warning")]
    {
        let [finding] = &findings(&[step(0, 0, 2), step(1, late, 6)])[..] else { panic!() };
        assert_eq!(
            (&finding["code"], &finding["severity"]),
            (&"small-writes".into(), &severity.into())
        );
        assert!((finding["seconds_at_stake"].as_f64().unwrap() - seconds).abs() < 0.01);
        assert!(finding["evidence"].as_str().unwrap().contains("`app` in step 4711.1"));
    }
}

#[test]
fn what_is_critical_in_a_short_step_may_be_nothing_to_the_job() {
    assert!(findings(&[step(0, 0, 6), step(1, 1000, 0)]).is_empty());
}
