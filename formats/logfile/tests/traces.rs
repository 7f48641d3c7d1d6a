//! Traces: their rows stay in order whatever the events, and what is dropped is counted.

use logfile::{
    Counter, Event, Layer, Metric, Profile, Rank, RankProfile, TableBuilder, Trace, WallTime,
};

fn traced(rank: u32, starts: impl Iterator<Item = u64>) -> Profile {
    let (rank, mut table) = (Rank(rank), TableBuilder::default());
    let events = starts.map(|start| Event {
        start: WallTime(start),
        duration: 5,
        metric: Metric::BYTES_WRITTEN,
        offset: (start % 3 != 0).then_some(start),
        length: start % 7,
    });
    let (name, layer) = (b"/f".to_vec(), Layer::POSIX);
    Trace { name, layer, rank, pid: 1, thread: 1, events: Vec::new() }.fill(events, &mut table);
    let ranks = [RankProfile { rank, ..RankProfile::default() }].into_iter().collect();
    Profile { traces: table.finish(), ranks, ..Profile::default() }
}

fn starts(profile: &Profile, rank: u32) -> Vec<u64> {
    let rows = profile.traces.iter().filter(|row| row.rank == Rank(rank));
    rows.flat_map(|row| row.events).map(|event| event.start.0).collect()
}

#[test]
fn an_old_request_that_returns_at_a_rows_end_keeps_the_log_readable() {
    let limit = Trace::LIMIT as u64;
    let order = || (10..10 + limit).chain([1, 2]).chain(10 + limit..10 + 2 * limit);
    let profile = traced(0, order());
    let back = Profile::from_bytes(&profile.to_bytes()).unwrap();
    assert_eq!((back.traces.len(), starts(&back, 0)), (2, order().collect()));
    assert_eq!(back, profile);
}

#[test]
fn past_the_budget_every_rank_loses_its_latest_events_and_they_are_counted() {
    const EVENTS: u64 = 6 * Trace::LIMIT as u64;
    let mut profile = Profile::merge_all((0..2).map(|rank| traced(rank, 0..EVENTS))).unwrap();
    let budget = profile.traces.size() / 2;
    profile.fit_traces(budget);
    assert!(profile.traces.size() <= budget);
    for of in profile.ranks.iter() {
        let kept = EVENTS - of.totals[&Layer::PROCESS][Counter::DroppedEvents];
        assert!(kept >= EVENTS / 3);
        assert_eq!(starts(&profile, of.rank.0), Vec::from_iter(0..kept));
    }
}
