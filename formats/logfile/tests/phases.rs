//! The table of phases: its bounds, its size among many ranks, and its secrets.

use logfile::{
    CodeLine, Doing, NANOS_PER_SECOND, Phase, PhaseSource, Profile, Rank, RankPhases, Sample,
    SampledTime, WallTime,
};

const START: u64 = 1_800_000_000 * NANOS_PER_SECOND;

/// A rank whose n-th phase and n-th line each took about n + 1 seconds.
fn rank(number: u32, count: u64) -> RankPhases {
    let (mut of, mut now) = (RankPhases { rank: Rank(number), ..<_>::default() }, START);
    for nth in 0..count {
        let time = (nth + 1) * NANOS_PER_SECOND + u64::from(number) * 7919 % 1000;
        let line = CodeLine { file: b"/home/ada/train.py".into(), number: nth as u32 };
        let mut phase = Phase { count: 1, place: line.clone(), ..<_>::default() };
        phase.extend(WallTime(now), WallTime(now + time));
        now += time;
        of.phases.insert((PhaseSource::MARKED, format!("epoch {nth}").into()), phase);
        let sample = Sample { phase: Vec::new(), doing: Doing::READING, line };
        of.lines.insert(sample, SampledTime { time, ..<_>::default() });
    }
    of
}

fn totals(of: &RankPhases) -> [u64; 2] {
    [of.phases.values().map(|it| it.total).sum(), of.lines.values().map(|it| it.time).sum()]
}

#[test]
fn the_shortest_phases_and_lines_are_pooled_and_no_time_is_lost() {
    let mut merged = RankPhases::default();
    merged.merge(&rank(0, 300));
    assert_eq!((merged.phases.len(), merged.lines.len()), (257, 65));
    assert_eq!(totals(&merged), [300 * 301 / 2 * NANOS_PER_SECOND; 2]);
    assert_eq!(merged.named(Phase::OTHERS).unwrap().count, 44);
    assert!(merged.named(b"epoch 43").is_none() && merged.named(b"epoch 44").is_some());
}

#[test]
fn thousands_of_ranks_take_little_room_and_keep_their_totals() {
    let mut profile = Profile::default();
    (profile.job.ranks, profile.phases) = (4096, (0..4096).map(|it| rank(it, 12)).collect());
    profile.settle();
    let bytes = profile.to_bytes();
    assert!(bytes.len() < 4096 * 200, "{}", bytes.len());
    for of in Profile::from_untrusted(&bytes).unwrap().phases.iter() {
        assert_eq!(totals(&of), totals(&rank(of.rank.0, 12)));
        assert_eq!(of.phases.len(), if of.rank.0 < 4 { 12 } else { 7 });
    }
}

#[test]
fn a_reader_masks_the_names_of_phases() {
    let mut of = RankPhases::default();
    for password in ["hunter2hunter2", "swordfish12345"] {
        let name = format!("fetch https://ada:{password}@example.org/x");
        of.phases.insert((PhaseSource::MARKED, name.into()), Phase { count: 1, ..<_>::default() });
    }
    let bytes = Profile { phases: [of].into_iter().collect(), ..<_>::default() }.to_bytes();
    let read = Profile::from_untrusted(&bytes).unwrap().phases.iter().next().unwrap();
    assert_eq!(Vec::from_iter(read.phases.values().map(|phase| phase.count)), [2]);
}

#[test]
fn a_phase_that_a_kill_left_open_lasts_until_the_kill_once() {
    let mut of = RankPhases::default();
    let phase = Phase { open_since: Some(WallTime(START)), ..<_>::default() };
    of.phases.insert((PhaseSource::MARKED, b"train".into()), phase);
    let mut profile = Profile { phases: [of].into_iter().collect(), ..<_>::default() };
    [5, 9].into_iter().for_each(|late| profile.prolong(WallTime(START + late * NANOS_PER_SECOND)));
    let train = profile.phases.iter().next().unwrap().named(b"train").unwrap().clone();
    assert_eq!([train.total, train.time.total()], [5 * NANOS_PER_SECOND; 2]);
}
