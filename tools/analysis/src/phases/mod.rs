//! A job's phases, each as the rank with the most time in it saw it (`docs/phases.md`).

mod bursts;
mod checkpoints;
mod imports;
mod slice;

use std::collections::BTreeMap;

use logfile::{
    CodeLine, Doing, Nanos, Phase, PhaseSource, Profile, Rank, RankPhases, Sample, SampledTime,
    Unread, WallTime,
};

pub use checkpoints::Checkpoints;
pub use imports::{Imports, is_of_imports, shows_imports};
pub use slice::Slice;

/// One phase of one rank.
#[derive(Clone, Debug)]
pub struct PhaseUse {
    /// The rank.
    pub rank: Rank,
    /// The phase's name.
    pub name: Vec<u8>,
    /// How it is known: `marked`, `sampled` or `writes`.
    pub source: &'static str,
    /// The rank's time in it.
    pub time: Nanos,
    /// How often it was entered.
    pub count: u64,
    /// How many of those visits had not ended at a kill or a save.
    pub unfinished: u64,
    /// The start of the time bin in which it was first entered.
    pub start: WallTime,
    /// The line that marks it, or at which most of it was spent.
    pub line: Option<CodeLine>,
    /// For a repeated checkpoint, the time from the start of one to that of the next.
    pub period: Option<Nanos>,
    /// What the rank did in a marked phase.
    pub slice: Option<Slice>,
}

/// One phase of the whole job.
#[derive(Clone, Debug)]
pub struct JobPhase {
    /// That of the rank with the most time in it; of equals, the lowest.
    pub longest: PhaseUse,
    /// How many ranks had it.
    pub ranks: u64,
    /// Their time in it, added up.
    pub time: Nanos,
    /// For a marked phase, the bytes that they read and wrote in it.
    pub bytes: Option<[u64; 2]>,
}

/// What is known of a job's phases.
#[derive(Default)]
pub struct Phases {
    /// In the order in which they were first entered.
    pub all: Vec<JobPhase>,
    /// The samples of all ranks' stacks.
    pub lines: BTreeMap<Sample, SampledTime>,
    /// For each reason, the ranks with a Python that could not be sampled.
    pub unread: BTreeMap<Unread, Vec<Rank>>,
    /// The repeated checkpoints of the rank that they stalled most.
    pub checkpoints: Option<Checkpoints>,
    /// The imports of the rank that waited most for storage in them.
    pub imports: Option<Imports>,
}

impl Phases {
    pub(crate) fn of(profile: &Profile) -> Phases {
        let mut phases = Phases { checkpoints: Checkpoints::of(profile), ..Phases::default() };
        for rank in profile.phases.iter() {
            for (sample, time) in &rank.lines {
                phases.lines.entry(sample.clone()).or_default().merge(time);
            }
            rank.unread.inspect(|&why| phases.unread.entry(why).or_default().push(rank.rank));
            let imports = Imports::of(&rank).into_iter().chain(phases.imports);
            phases.imports = imports.max_by_key(|of| (of.asleep, of.time));
        }
        let mut by_name = BTreeMap::<_, JobPhase>::new();
        for of in each_phase(profile, phases.checkpoints.as_ref()) {
            let job = by_name.entry((of.name.clone(), of.source)).or_insert_with(|| JobPhase {
                longest: of.clone(),
                ranks: 0,
                time: 0,
                bytes: None,
            });
            (job.ranks, job.time) = (job.ranks + 1, job.time.saturating_add(of.time));
            if let Some(slice) = &of.slice {
                let sums = job.bytes.get_or_insert_default().iter_mut().zip(slice.bytes);
                sums.for_each(|(sum, bytes)| *sum = sum.saturating_add(bytes));
            }
            if of.time > job.longest.time {
                job.longest = of;
            }
        }
        phases.all = by_name.into_values().collect();
        phases.all.sort_by_key(|of| (of.longest.start, std::cmp::Reverse(of.longest.time)));
        phases
    }

    /// Every phase of every rank, one rank in memory at a time.
    pub fn each<'a>(&'a self, profile: &'a Profile) -> impl Iterator<Item = PhaseUse> + 'a {
        each_phase(profile, self.checkpoints.as_ref())
    }
}

fn each_phase<'a>(
    profile: &'a Profile,
    checkpoints: Option<&'a Checkpoints>,
) -> impl Iterator<Item = PhaseUse> + 'a {
    let mut times = slice::ByRank::new(crate::time::ranks(profile), |of| of.rank.rank);
    let logged = profile.phases.iter().flat_map(move |rank| {
        let slicer = rank
            .has_marks()
            .then(|| Some(slice::Slicer::new(times.take(rank.rank)?, &rank)))
            .flatten();
        let phases = rank.phases.iter().map(|((source, name), phase)| {
            let is_marked = *source == PhaseSource::MARKED;
            let line = if is_marked { phase.place.known() } else { busiest_line(&rank, name) };
            let repeated = checkpoints.filter(|it| {
                (it.rank, it.source, &name[..]) == (rank.rank, source.name(), Phase::CHECKPOINT)
            });
            PhaseUse {
                rank: rank.rank,
                name: name.clone(),
                source: source.name(),
                time: phase.total,
                // Samples miss some checkpoints, and their writes miss none.
                count: repeated.filter(|_| !is_marked).map_or(phase.count, |it| it.count),
                unfinished: phase.unfinished,
                start: phase.time.bins().next().unwrap_or_default().0,
                line: line.cloned(),
                period: repeated.map(|it| it.period),
                slice: slicer.as_ref().filter(|_| is_marked).map(|it| it.slice(phase)),
            }
        });
        phases.collect::<Vec<_>>()
    });
    let by_writes = checkpoints.filter(|of| of.source == checkpoints::BY_WRITES);
    logged.chain(by_writes.map(|of| PhaseUse {
        rank: of.rank,
        name: Phase::CHECKPOINT.into(),
        source: of.source,
        time: of.stall,
        count: of.count,
        unfinished: 0,
        start: of.spans.first().map(|span| span.0).unwrap_or_default(),
        line: None,
        period: Some(of.period),
        slice: None,
    }))
}

/// How long a rank's lead thread waited for others within a sampled phase that is not its input.
pub fn waiting_beside_input(profile: &Profile, rank: Rank) -> Nanos {
    let lines = profile.phases.iter().find(|of| of.rank == rank).unwrap_or_default().lines;
    let is_it = |of: &Sample| {
        of.doing == Doing::WAITING
            && ![&b""[..], Phase::INPUT, Phase::PARQUET, Phase::ZARR].contains(&&of.phase[..])
    };
    lines
        .iter()
        .filter(|(sample, _)| is_it(sample))
        .fold(0, |sum, (_, of)| sum.saturating_add(of.time))
}

fn busiest_line<'a>(rank: &'a RankPhases, phase: &[u8]) -> Option<&'a CodeLine> {
    busiest(rank.lines.iter().filter(|(sample, _)| sample.phase == phase)).map(|(line, _)| line)
}

/// The known line with the most time among some samples, and that time.
pub fn busiest<'a>(
    samples: impl Iterator<Item = (&'a Sample, &'a SampledTime)>,
) -> Option<(&'a CodeLine, Nanos)> {
    let mut times = BTreeMap::<&CodeLine, Nanos>::new();
    for (line, of) in samples.filter_map(|(sample, of)| Some((sample.line.known()?, of))) {
        let time = times.entry(line).or_default();
        *time = time.saturating_add(of.time);
    }
    times.into_iter().rev().max_by_key(|&(_, time)| time)
}
