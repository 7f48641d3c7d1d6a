//! The calls on each file system: their histograms, their bins, and reading them alone.

use logfile::*;

const START: WallTime = WallTime(1_800_000_000 * NANOS_PER_SECOND);
const MILLISECOND: Nanos = 1_000_000;

fn scratch() -> Mount {
    Mount { path: b"/scratch".to_vec(), fs_type: "lustre".into() }
}

fn after(seconds: u64) -> WallTime {
    WallTime(START.0 + seconds * NANOS_PER_SECOND)
}

#[test]
fn a_quantile_is_within_a_factor_of_two_of_the_true_one() {
    let mut latencies = Latencies::default();
    assert_eq!(latencies.quantile(0.5), None);
    (1..=1000).for_each(|n| latencies.add(n * n * 100, 1));
    for n in [1, 10, 500, 990, 1000] {
        let (found, truth) = (latencies.quantile(n as f64 / 1000.0).unwrap(), n * n * 100);
        assert!(truth / 2 < found && found < truth * 2, "{found} for {truth}");
    }
}

#[test]
fn ten_slow_minutes_of_a_week_stand_out_in_a_small_log() {
    const SLOW: std::ops::Range<u64> = 400_000..400_600;
    let mut profile = Profile::default();
    for second in (0..7 * 86_400).step_by(10) {
        let latency = if SLOW.contains(&second) { 300 * MILLISECOND } else { MILLISECOND };
        let calls = Calls::of(5 + second % 7, latency, 0);
        profile.loads.add(&scratch(), CallKind::OPEN, after(second), &calls);
    }
    let bytes = profile.to_bytes();
    assert!(bytes.len() < 20_000, "{}", bytes.len());
    let series = &Profile::loads_from_bytes(&bytes).unwrap().0[&scratch()].0[&CallKind::OPEN];
    assert_eq!(series.width(), 409_600 * MILLISECOND);
    let slow = series.bins().filter(|it| it.1.latencies.quantile(0.5) > Some(100 * MILLISECOND));
    let starts: Vec<_> = slow.map(|(start, _)| start).collect();
    assert!(!starts.is_empty());
    assert!(starts.iter().all(|at| (after(SLOW.start - 205)..after(SLOW.end)).contains(at)));
}

#[test]
fn loads_and_the_allocation_are_read_from_the_first_bytes_of_a_log() {
    let mut profile = Profile::default();
    assert_eq!(Profile::loads_from_bytes(&profile.to_bytes()), Ok(Loads::default()));
    profile.job.allocation = Allocation { account: "climate".into(), gpus: 8, ..<_>::default() };
    profile.loads.add(&scratch(), CallKind::READ, START, &Calls::of(3, MILLISECOND, 4096));
    let bytes = profile.to_bytes();
    let start = &bytes[..bytes.len() - 40];
    assert_eq!(Profile::loads_from_bytes(start).as_ref(), Ok(&profile.loads));
    assert_eq!(Profile::job_from_bytes(start).as_ref(), Ok(&profile.job));
    assert_eq!(Profile::from_untrusted(&bytes).unwrap().loads, profile.loads);
}

#[test]
fn a_job_that_is_named_after_its_command_has_its_secrets_masked() {
    let mut profile = Profile::default();
    profile.job.allocation.name = "train --password hunter2hunter2 --epochs 3".into();
    let name = Profile::from_untrusted(&profile.to_bytes()).unwrap().job.allocation.name;
    assert!(name.starts_with("train --password ") && name.ends_with(" --epochs 3"), "{name}");
    assert!(!name.contains("hunter2"));
}

#[test]
fn a_copy_of_a_descriptor_is_no_open() {
    use Counter::*;
    let counters: Counters = [(Opens, 248), (Filenos, 245), (Dups, 2)].into_iter().collect();
    assert_eq!(counters.opens(), 1);
}
