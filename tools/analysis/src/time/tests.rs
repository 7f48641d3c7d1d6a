//! Accounts of runs whose threads' times are set by hand.

use logfile::{
    NANOS_PER_SECOND as SECOND, Phase, PhaseSource, RankPhases, RankProfile, Resolution, Role,
    Spent, ThreadTimes, WallTime,
};

use super::Part::*;
use super::stretch::stretches;
use super::{Account, Part};

const START: WallTime = WallTime(1_800_000_000 * SECOND);
const END: WallTime = WallTime(START.0 + 10 * SECOND);

/// The account of ten seconds, over which each of these seconds is spread.
fn account(lead: &[(Spent, f64)], workers: &[(Spent, f64)], input: f64) -> Account {
    let nanos = |seconds: f64| (seconds * SECOND as f64) as u64;
    let mut times = ThreadTimes::default();
    for (role, amounts) in [(Role::LEAD, lead), (Role::WORKERS, workers)] {
        for &(spent, seconds) in amounts {
            times.of(role, spent).spread(START, END, nanos(seconds), Resolution::Rank);
        }
    }
    let (mut phases, mut phase) = (RankPhases::default(), Phase::default());
    phase.time.spread(START, END, nanos(input), Resolution::Rank);
    phases.phases.insert((PhaseSource::SAMPLED, Phase::INPUT.into()), phase);
    let rank = RankProfile { start: START, end: END, ..RankProfile::default() };
    let stretches = stretches(&rank, &times, Some(&phases), &Default::default());
    assert!(stretches.iter().all(|of| (of.parts.total() - of.lived).abs() < 1.0));
    let account = Account::of(&stretches);
    assert_eq!(account.parts.sum(&Part::ALL), 10 * SECOND);
    assert_eq!(account.workers.sum(&Part::ALL), account.parts[Workers]);
    account
}

/// The parts that have any time, in tenths of a second.
fn tenths(parts: super::Parts<u64>) -> Vec<(Part, u64)> {
    let rounded = parts.iter().map(|(part, time)| (part, (time + SECOND / 20) / (SECOND / 10)));
    rounded.filter(|of| of.1 > 0).collect()
}

const SAMPLED: (Spent, f64) = (Spent::SAMPLED, 10.0);

#[test]
fn time_on_a_core_within_calls_counts_once() {
    let cached = [(Spent::FILES, 3.0), (Spent::GPU, 2.0), (Spent::USER, 6.0), (Spent::SYSTEM, 3.0)];
    let expected = [(Compute, 40), (Gpu, 20), (Files, 30), (Other, 10)];
    assert_eq!(tenths(account(&cached, &[], 0.0).parts), expected);
    let sampled = [&cached[..], &[SAMPLED, (Spent::RUNNING, 9.0), (Spent::SLEEPING, 1.0)]].concat();
    let sampled = account(&sampled, &[], 0.0);
    assert_eq!((tenths(sampled.parts), sampled.unexplained() / 1000), (expected.into(), 0));
}

#[test]
fn a_library_that_computes_within_its_calls_does_not_double_the_run() {
    let lead = [(Spent::FILES, 9.0), (Spent::USER, 10.0), (Spent::ALIVE, 10.0)];
    assert_eq!(tenths(account(&lead, &[], 0.0).parts), [(Compute, 10), (Files, 90)]);
}

#[test]
fn programs_side_by_side_share_the_run() {
    let four = [(Spent::FILES, 10.0), (Spent::USER, 30.0), (Spent::ALIVE, 40.0)];
    assert_eq!(tenths(account(&four, &[], 0.0).parts), [(Compute, 75), (Files, 25)]);
}

#[test]
fn waiting_for_workers_is_split_by_what_they_did() {
    let lead = [SAMPLED, (Spent::RUNNING, 6.0), (Spent::WAITING, 4.0)];
    let two = [(Spent::SAMPLED, 20.0), (Spent::RUNNING, 5.0), (Spent::FAULTING, 15.0)];
    let account = account(&lead, &two, 0.0);
    assert_eq!(tenths(account.parts), [(Compute, 60), (Workers, 40)]);
    assert_eq!(tenths(account.workers), [(Compute, 10), (PageFaults, 30)]);
    // Without the faults each worker would need 2.5 s, and without its computing 7.5 s.
    let saved = super::Parts::of(|part| account.lost_through_workers(part));
    assert_eq!(tenths(saved), [(Compute, 25), (PageFaults, 40)]);
    assert_eq!(account.loaders.count, 200);
}

#[test]
fn reads_that_a_worker_hides_lose_nothing() {
    let reading = [(Spent::SAMPLED, 10.0), (Spent::FILES, 8.0)];
    for lead in [&[SAMPLED, (Spent::SLEEPING, 10.0)][..], &[(Spent::USER, 10.0)]] {
        let account = account(lead, &reading, 0.0);
        assert_eq!((account.lost(Files), account.unobserved / 1000), (0, 0));
    }
}

#[test]
fn a_lead_that_only_polls_waits_for_a_worker_that_never_rests() {
    let reading = [(Spent::SAMPLED, 10.0), (Spent::FILES, 8.0), (Spent::RUNNING, 2.0)];
    let lost = |running| {
        let lead = [SAMPLED, (Spent::SLEEPING, 10.0 - running), (Spent::RUNNING, running)];
        (account(&lead, &reading, 0.0).lost(Files) + SECOND / 2) / SECOND
    };
    assert_eq!([lost(0.1), lost(3.0)], [8, 0]);
}

#[test]
fn a_pool_of_threads_computes_for_the_lead_unless_that_waits_for_input() {
    let lead = [SAMPLED, (Spent::RUNNING, 1.0), (Spent::WAITING, 9.0)];
    let pool = [(Spent::SAMPLED, 10.0), (Spent::FILES, 1.0), (Spent::ASSISTING, 39.0)];
    assert_eq!(tenths(account(&lead, &pool, 0.0).parts), [(Compute, 100)]);
    assert_eq!(tenths(account(&lead, &pool, 9.0).parts), [(Compute, 10), (Workers, 90)]);
}

#[test]
fn an_event_loops_wait_for_a_peer_is_not_also_a_wait_for_workers() {
    let lead = [SAMPLED, (Spent::RUNNING, 2.0), (Spent::WAITING, 8.0), (Spent::NETWORK, 8.0)];
    let logger = [(Spent::SAMPLED, 10.0), (Spent::FILES, 9.0)];
    assert_eq!(tenths(account(&lead, &logger, 0.0).parts), [(Compute, 20), (Network, 80)]);
}

#[test]
fn a_call_that_never_returned_counts_by_its_samples() {
    assert_eq!(
        tenths(account(&[SAMPLED, (Spent::IN_PEERS, 10.0)], &[], 0.0).parts),
        [(Peers, 100)]
    );
}
