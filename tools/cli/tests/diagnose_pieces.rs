//! What a format's library does for each piece is at stake too, where samples have timed it.

mod support;

use analysis::Analysis;
use analysis::findings::findings;
use logfile::{
    CommonValues, Counter, Direction, Layer, NANOS_PER_SECOND as SECOND, Phase, PhaseSource,
    Profile, RankPhases, WallTime,
};

use support::{START, access, job};

/// A job of 100 s that makes 10,000 reads of 64 B from a Parquet file, in 10 s, and `more` of 640 kB
/// from another.
fn reader(more: u64) -> Profile {
    let mut small = access("/a.parquet", Layer::POSIX, 0, Direction::Read, 10_000, 64);
    small.counters[Counter::SequentialReads] = 10_000;
    small.counters[Counter::ConsecutiveReads] = 10_000;
    small.sizes = CommonValues::new([(60, 5000), (68, 5000)], false);
    job(
        1,
        100 * SECOND,
        vec![small, access("/b.parquet", Layer::POSIX, 0, Direction::Read, more, 640_000)],
    )
}

fn at_stake(mut profile: Profile, source: PhaseSource) -> f64 {
    let mut phases = RankPhases::default();
    let phase = phases.phases.entry((source, Phase::PARQUET.into())).or_default();
    phase.extend(START, WallTime(START.0 + 40 * SECOND));
    profile.phases = [phases].into_iter().collect();
    let found = findings(&profile, &Analysis::of(&profile));
    found.iter().find(|it| it.code == "small-reads").unwrap().seconds_at_stake.round()
}

#[test]
fn the_librarys_time_is_shared_among_its_files_by_their_bytes() {
    assert_eq!(at_stake(reader(0), PhaseSource::SAMPLED), 40.0);
    assert_eq!(at_stake(reader(1), PhaseSource::SAMPLED), 20.0);
}

#[test]
fn a_marked_phase_of_that_name_is_not_the_library() {
    assert_eq!(at_stake(reader(0), PhaseSource::MARKED), 10.0);
}
