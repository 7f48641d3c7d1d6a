//! What the model makes of a Darshan log where that holds less than ours. The end-to-end tests read
//! logs that Darshan wrote.

mod support;

use std::io::Cursor;

use darshan::layout::Format;
use darshan::{Origin, TimelineSource, profile_of, write_as};
use logfile::{Counter, Direction, Event, Layer, Metric, Profile, Rank, Trace, WallTime};

use support::{MILLI, START, access, job, mixed, set_process_counters};

fn through(profile: &Profile, format: Format) -> (Profile, Origin) {
    let mut file = Cursor::new(Vec::new());
    write_as(profile, None, format, &mut file).unwrap();
    profile_of(file.get_ref()).unwrap()
}

/// Each rank writes so many times 1,000 bytes to one file, in a millisecond each.
fn shared_file(calls: &[u64]) -> Profile {
    let write = |(rank, &calls)| access("/f", Layer::POSIX, rank, Direction::Write, calls, 1000);
    job(calls.len() as u32, 2000 * MILLI, (0..).zip(calls).map(write).collect())
}

fn by_rank(profile: &Profile, counter: Counter) -> Vec<u64> {
    profile.ranks.iter().map(|rank| rank.totals[&Layer::POSIX][counter]).collect()
}

#[test]
fn fastest_and_slowest_rank_get_their_own_and_the_others_even_shares() {
    for (calls, shares, bytes) in [
        (&[1, 9][..], &[1, 9][..], &[1000, 9000][..]),
        (&[5, 5, 5], &[5, 5, 5], &[5000, 5000, 5000]),
        (&[20, 3, 1, 4, 7], &[20, 5, 1, 5, 4], &[20_000, 4667, 1000, 4667, 4666]),
    ] {
        let (profile, origin) = through(&shared_file(calls), Format::V3_41);
        assert!(origin.ranks_estimated);
        assert_eq!(by_rank(&profile, Counter::Writes), shares);
        assert_eq!(by_rank(&profile, Counter::BytesWritten), bytes);
        assert_eq!(by_rank(&profile, Counter::Opens), vec![1; calls.len()]);
        let times = by_rank(&profile, Counter::WriteTime);
        assert_eq!(times[0], calls[0] * MILLI);
        assert_eq!(times.iter().sum::<u64>(), calls.iter().sum::<u64>() * MILLI);
    }
}

#[test]
fn shared_record_keeps_its_spread() {
    let spread = |profile: &Profile| profile.records.iter().next().unwrap().spread();
    let profile = shared_file(&[20, 3, 1, 4, 7]);
    assert_eq!(spread(&through(&profile, Format::V3_41).0).slowest, spread(&profile).slowest);
    let variances = |of: &Profile| (spread(of).time_variance(), spread(of).bytes_variance());
    assert_eq!(variances(&through(&profile, Format::V3_41).0), variances(&profile));
}

/// The bins that have bytes written: their starts in milliseconds of the job, and their amounts.
fn writes_over_time(profile: &Profile) -> Vec<(u64, u64)> {
    let series = profile.timeline.get(Layer::POSIX, Metric::BYTES_WRITTEN).unwrap();
    let bins = series.bins().filter(|&(_, amount)| amount > 0);
    bins.map(|(start, amount)| (start.since(profile.job.start) / MILLI, amount)).collect()
}

#[test]
fn timeline_comes_from_heat_maps_else_a_whole_trace_else_time_stamps() {
    let mut record = access("/f", Layer::POSIX, 1, Direction::Write, 1, 900);
    record.counters[Counter::FirstWrite] = START.0 + 1000 * MILLI;
    record.counters[Counter::LastWrite] = START.0 + 1300 * MILLI;
    let mut profile = job(2, 2000 * MILLI, vec![record]);
    let estimate = vec![(1000, 300), (1100, 300), (1200, 300)];
    for (format, traced, source, bins) in [
        (Format::V3_41, 900, TimelineSource::Heatmap, vec![(0, 900)]),
        (Format::V3_21, 900, TimelineSource::Trace, vec![(500, 900)]),
        (Format::V3_21, 800, TimelineSource::Estimate, estimate),
    ] {
        let (start, metric) = (WallTime(START.0 + 510 * MILLI), Metric::BYTES_WRITTEN);
        let events =
            vec![Event { start, duration: MILLI, metric, offset: Some(0), length: traced }];
        let (name, layer) = (b"/f".into(), Layer::POSIX);
        let trace = Trace { name, layer, rank: Rank(1), pid: 0, thread: 0, events };
        profile.traces = [trace].into_iter().collect();
        let (read, origin) = through(&profile, format);
        assert_eq!((origin.timelines[&layer], writes_over_time(&read)), (source, bins));
        let rank = read.ranks.iter().last().unwrap();
        assert_eq!((rank.timeline, rank.hosts), (read.timeline, ["node1".into()].into()));
    }
}

#[test]
fn estimated_timeline_of_each_rank_holds_its_bytes() {
    let (profile, origin) = through(&mixed(), Format::V3_21);
    let written = profile.ranks.iter().map(|rank| {
        rank.timeline.get(Layer::POSIX, Metric::BYTES_WRITTEN).map_or(0, |series| series.total())
    });
    assert_eq!(Vec::from_iter(written), [2 << 19, 5 << 19, 5 << 19, 8 << 19]);
    assert!(origin.whole_seconds && origin.notes().iter().any(|note| note.contains("time stamps")));
}

#[test]
fn killed_jobs_log_still_says_that_it_is_incomplete_after_two_conversions() {
    let is_told = |origin: &Origin| origin.notes().iter().any(|note| note.contains("incomplete"));
    let mut profile = mixed();
    assert!(!is_told(&through(&profile, Format::V3_41).1));
    set_process_counters(&mut profile, &[(Counter::KilledProcesses, 1)]);
    let (once, origin) = through(&profile, Format::V3_41);
    let mut file = Cursor::new(Vec::new());
    write_as(&once, Some(&origin), Format::V3_21, &mut file).unwrap();
    let (twice, second_origin) = profile_of(file.get_ref()).unwrap();
    assert!(is_told(&origin) && is_told(&second_origin));
    assert!(!once.is_complete() && !twice.is_complete());
}
