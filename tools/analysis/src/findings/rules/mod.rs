//! The rules, one for each code. To add one, write a [`Rule`] and list it in [`RULES`].

mod advice;
mod amplification;
mod blind;
mod calls;
mod collective;
mod draft;
mod faults;
mod gpu;
mod loader;
mod lustre;
mod metadata;
mod model;
mod neighbours;
mod network;
mod order;
mod parallel;
mod phases;
mod program;
mod reopen;

use logfile::{Bypass, Layer, Nanos, Profile};
use text::{duration, seconds};

use super::tally::{Claim, Stake};
use super::{Finding, Severity};
use crate::time::Part;
use crate::{Analysis, File, Mounts, RankUse};
use draft::Draft;
pub(super) use lustre::median;
use program::Language;

/// Every rule, each before those that it can explain.
pub const RULES: &[Rule] = &[
    blind::STUCK_IO,
    blind::UNSEEN_IO,
    neighbours::NOISY_NEIGHBOUR,
    phases::SLOW_IMPORTS,
    phases::CHECKPOINT_STALL,
    amplification::AMPLIFICATION,
    parallel::INDEPENDENT_MPIIO,
    lustre::NARROW_STRIPING,
    lustre::OST_IMBALANCE,
    metadata::FREQUENT_SYNC,
    reopen::FREQUENT_REOPEN,
    metadata::MANY_SMALL_FILES,
    metadata::FAILED_LOOKUPS,
    order::RANDOM_ACCESS,
    calls::SMALL_READS,
    calls::SMALL_WRITES,
    collective::SINGLE_AGGREGATOR,
    order::MISALIGNED,
    order::REPEATED_READS,
    gpu::GDS_FALLBACK,
    gpu::SMALL_TRANSFERS,
    gpu::PAGEABLE_TRANSFERS,
    metadata::METADATA_BOUND,
    network::NETWORK_WAIT,
    faults::PAGE_FAULTS,
    collective::LATE_RANK,
    parallel::RANK_IMBALANCE,
    loader::LOADER_CPU,
    gpu::GPU_STARVED,
];

/// Below this share of the run time, and below this time, a finding is noise.
pub(super) const LEAST_SHARE: f64 = 0.01;
const LEAST_TIME: Nanos = 2_000_000;

const MILD: &str =
    "It is rated lower than its share of the run, since this pattern is often harmless.";

/// The faults that FUSE's cost for a call makes worse.
const WORSE_THROUGH_FUSE: [Rule; 3] =
    [order::RANDOM_ACCESS, calls::SMALL_READS, calls::SMALL_WRITES];

/// How one kind of fault is found.
#[derive(Clone, Copy)]
pub struct Rule {
    pub code: &'static str,
    /// The part of a file's time that the fault costs.
    pub claim: fn(&Job, &File) -> Option<Claim>,
    /// The finding, if there is one, from all claims and the earlier rules' findings.
    conclude: fn(&Job, &Stake, &[Found]) -> Option<Draft>,
}

impl Rule {
    /// Whether its claims on arrays come on top of those on their files. Opens of the one are not
    /// within opens of the other.
    pub fn adds_arrays(&self) -> bool {
        [reopen::FREQUENT_REOPEN.code, metadata::MANY_SMALL_FILES.code].contains(&self.code)
    }

    /// Whether it may claim a file. Those of Python's imports have a rule of their own, and only a
    /// fault of their storage is told beside that.
    pub fn judges(&self, is_of_imports: bool) -> bool {
        const OF_IMPORTS: [Rule; 3] =
            [phases::SLOW_IMPORTS, blind::STUCK_IO, neighbours::NOISY_NEIGHBOUR];
        !is_of_imports || OF_IMPORTS.iter().any(|rule| rule.code == self.code)
    }
}

/// What every rule may look at.
pub struct Job<'a> {
    profile: &'a Profile,
    analysis: &'a Analysis,
    outliers: Vec<lustre::Outlier<'a>>,
    mounts: Mounts<'a>,
    crowds: neighbours::Crowds,
    chunked: amplification::Chunked,
    language: Language,
    /// The share of the time in libraries' calls in which those computed.
    computing: f64,
}

impl<'a> Job<'a> {
    pub fn new(profile: &'a Profile, analysis: &'a Analysis) -> Self {
        let (mounts, crowds) =
            (Mounts::of(&profile.job), neighbours::Crowds::of(profile, analysis));
        let sum = |figure: fn(&RankUse) -> Nanos| {
            analysis.ranks.iter().map(|of| figure(of) as f64).sum::<f64>()
        };
        Job {
            profile,
            analysis,
            outliers: lustre::outliers(&analysis.targets),
            mounts,
            crowds,
            chunked: amplification::Chunked::of(profile, analysis),
            language: Language::of(profile, analysis),
            computing: sum(|of| of.libraries.computing) / sum(|of| of.libraries.time).max(1.0),
        }
    }

    /// How much `part` is of a figure's sum over all files.
    fn share_of(&self, part: u64, figure: impl Fn(&File) -> u64) -> f64 {
        let all: f64 = crate::files(self.profile).map(|file| figure(&file) as f64).sum();
        part as f64 / all.max(part as f64).max(1.0)
    }

    /// The way past FUSE, if the largest of the claims is on calls that could have taken one.
    fn missed_bypass(&self, stake: &Stake) -> Option<&'static Bypass> {
        let (file, _) = stake.worst.first()?;
        let (layer, bypass) = Layer::bypassing(&self.mounts.holding(&file.name)?.fs_type)?;
        file.layer(layer).is_none().then_some(bypass)
    }
}

/// Says how more `time` can be at stake in a rank's calls than the job waited for I/O.
fn beyond_storage(job: &Job, rank: &RankUse, time: Nanos) -> Option<String> {
    let [computing, peers] = rank.beside_storage();
    let waited = job.analysis.waited();
    (time / 11 * 10 > waited && time <= rank.in_calls).then(|| {
        let parts = [
            (rank.waited, "on storage"),
            (computing, "computing in the library"),
            (peers, "waiting for other ranks"),
        ];
        let parts = parts.iter().filter(|part| part.0 > rank.in_calls / 200);
        let parts: Vec<_> = parts.map(|(time, what)| format!("{} {what}", duration(*time))).collect();
        format!(
            "This is more than the {} of waiting for I/O, since it is a part of all {} in {} calls: {}.",
            duration(waited),
            duration(rank.in_calls),
            match job.analysis.ranks.len() {
                1 => "the job's".into(),
                _ => format!("rank {}'s", rank.rank),
            },
            parts.join(", ")
        )
    })
}

/// A finding with the claims behind it.
pub struct Found {
    pub finding: Finding,
    place: usize,
    stake: Stake,
}

impl Found {
    /// The wall-clock time that a rank loses to this fault.
    fn loss(&self, rank: &RankUse) -> Nanos {
        let of_account = |part| rank.time.map_or(0, |of| of.lost(part)).min(self.finding.time());
        match self.finding.code {
            "page-faults" => of_account(Part::PageFaults),
            "network-wait" => of_account(Part::Network),
            _ => self.stake.loss(rank),
        }
    }

    /// The finding of the rule at `place`, if it has one that is worth telling.
    ///
    /// No seconds are blamed twice unawares. If earlier findings claim half of this one's or more,
    /// it is told whole and names them; if they claim less, that part is taken off.
    pub fn of(place: usize, job: &Job, stake: Stake, earlier: &[Found]) -> Option<Found> {
        let rule = RULES[place];
        let mut draft = (rule.conclude)(job, &stake, earlier)?;
        let part =
            |cause: &Found| stake.shared.get(&cause.place).map_or(0.0, |t| t / stake.time.max(1.0));
        let shared: f64 = earlier.iter().map(part).sum();
        let mut time = draft.time.min(job.analysis.run_time);
        if shared >= 0.5 {
            let least = earlier.iter().map(part).fold(0.0, f64::max) / 4.0;
            draft
                .causes
                .extend(earlier.iter().filter(|of| part(of) >= least).map(|of| of.finding.code));
        } else {
            time = (time as f64 * (1.0 - shared)) as Nanos;
        }
        let share = time as f64 / job.analysis.run_time.max(1) as f64;
        if !draft.is_always_told && (share < LEAST_SHARE || time < LEAST_TIME) {
            return None;
        }
        let Draft { sentence, mut evidence, mut advice, causes, firm, is_always_told, .. } = draft;
        if WORSE_THROUGH_FUSE.iter().any(|of| of.code == rule.code)
            && let Some(bypass) = job.missed_bypass(&stake)
        {
            advice = format!("{advice} {}", bypass.advice);
        }
        if stake.wall > 0 && evidence.ranks.is_empty() {
            evidence.ranks.push(stake.rank);
            if job.analysis.ranks.len() > 1 {
                let mean = duration(stake.mean_loss(job.analysis));
                let (rank, most) = (stake.rank, duration(stake.wall));
                evidence.lines.push(format!("Rank {rank} lost most, {most}; the mean is {mean}."));
            }
        }
        let loser = job.analysis.ranks.iter().find(|of| stake.wall > 0 && of.rank == stake.rank);
        evidence.lines.extend(loser.and_then(|rank| beyond_storage(job, rank, time)));
        if !causes.is_empty() {
            let causes = causes.join(" and ");
            evidence
                .lines
                .push(format!("These seconds overlap with those of {causes}: mend that first."));
        }
        let severity = if time < LEAST_TIME { Severity::Note } else { Severity::of(share * firm) };
        if time >= LEAST_TIME && severity < Severity::of(share) {
            evidence.lines.push(MILD.into());
        }
        let mut finding = Finding {
            code: rule.code,
            severity,
            seconds_at_stake: seconds(time),
            sentence,
            evidence,
            advice,
            explained_by: causes,
            is_always_told,
        };
        super::lines::place(&mut finding, &stake, &job.analysis.phases);
        Some(Found { finding, place, stake })
    }
}
