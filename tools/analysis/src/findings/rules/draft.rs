//! A finding as a rule words it, before it is weighed against the run time and the others.

use logfile::{Kind, Layer, Nanos, Phase, PhaseSource};
use serde_json::Value;
use text::counted;

use super::model::{CALL_COST, MANY};
use super::program::Format;
use super::{Found, Job};
use crate::File;
use crate::findings::Evidence;
use crate::findings::tally::{Claim, Stake};
use crate::phases::PhaseUse;

/// The most of a name that a sentence holds.
const NAME_WIDTH: usize = 300;

pub struct Draft {
    /// The wall-clock time at stake.
    pub time: Nanos,
    /// The share of it that counts towards a warning.
    pub firm: f64,
    /// Whether it is told however little is known to be at stake.
    pub is_always_told: bool,
    pub sentence: String,
    pub evidence: Evidence,
    pub advice: String,
    pub causes: Vec<&'static str>,
}

impl Draft {
    pub fn new(time: Nanos, sentence: String, advice: impl Into<String>) -> Draft {
        let (evidence, advice, causes) = (Evidence::default(), advice.into(), Vec::new());
        Draft { time, firm: 1.0, is_always_told: false, sentence, evidence, advice, causes }
    }

    /// A draft of what claims come to.
    pub fn of(stake: &Stake, sentence: String, advice: impl Into<String>) -> Draft {
        let firm = 1.0 - stake.mild / stake.time.max(1.0);
        Draft { firm, ..Draft::new(stake.wall, sentence, advice) }
            .figure("files", stake.files)
            .figure("calls", stake.calls)
            .figure("bytes", stake.bytes)
    }

    pub fn figure(mut self, name: &str, value: impl Into<Value>) -> Draft {
        self.evidence.figures.insert(name.into(), value.into());
        self
    }

    pub fn lines(mut self, lines: impl IntoIterator<Item = String>) -> Draft {
        self.evidence.lines.extend(lines);
        self
    }

    /// Adds what the fault's pieces cost their library besides its calls, which is split as a call's
    /// time is. Without samples of that it says so, and is told even if nobody waited for the calls.
    pub fn of_pieces(mut self, job: &Job, stake: &Stake) -> Draft {
        let Some((pieces, phase)) = pieces(stake) else { return self };
        let fixed = CALL_COST / (CALL_COST + stake.bytes as f64 / stake.calls.max(1) as f64);
        let format = stake.worst.first().and_then(|(file, _)| Format::of(file));
        let bytes = |file: &File| if Format::of(file) == format { file.cost().bytes() } else { 0 };
        let (before, share) = (self.time, || fixed * job.share_of(stake.bytes, bytes));
        self = self.with_library(job, phase, share, pieces);
        if self.time > before {
            return self;
        }
        self.is_always_told =
            stake.calls >= 10 * MANY && stake.time >= job.analysis.run_time as f64 / 200.0;
        self.lines([format!(
            "The library's own work for each {pieces} is not in these seconds, and may be far more."
        )])
    }

    /// Puts a `share` of a library's sampled `phase` at stake, if that is more than its calls are.
    pub fn with_library(
        mut self,
        job: &Job,
        phase: &[u8],
        share: impl FnOnce() -> f64,
        piece: &str,
    ) -> Draft {
        let mut phases = job.analysis.phases.all.iter().map(|of| &of.longest);
        let is_it = |of: &&PhaseUse| of.name == phase && of.source == PhaseSource::SAMPLED.name();
        let Some(sampled) = phases.find(is_it) else { return self };
        let time = (sampled.time as f64 * share()) as Nanos;
        if time <= self.time {
            return self;
        }
        self.time = time;
        self.lines([format!(
            "These seconds include the library's own work for each {piece}. Samples of the Python \
             stack show {} in it.",
            text::duration(sampled.time)
        )])
    }

    /// Names the files with the largest claims, each with what `describe` says of it. One with a
    /// twentieth of the largest claim would only distract.
    pub fn files(mut self, stake: &Stake, describe: impl Fn(&File, &Claim) -> String) -> Draft {
        let least = stake.worst.first().map_or(0.0, |(_, claim)| claim.time() / 20.0);
        for (file, claim) in stake.worst.iter().filter(|(_, claim)| claim.time() >= least) {
            let pooled = if file.kind == Kind::POOL { " (pooled files)" } else { "" };
            let line = format!("{}{pooled}: {}.", name(&file.name), describe(file, claim));
            self.evidence.lines.push(line);
            self.evidence.files.push(file.name.clone());
        }
        self
    }

    /// Names the folders with the largest claims, each with its number of `calls`.
    pub fn folders(mut self, stake: &Stake, calls: &str) -> Draft {
        for folder in stake.folders.iter().filter(|of| of.cost.time() as f64 >= stake.time / 20.0) {
            let (calls, share) = (
                counted(folder.cost.calls, calls),
                text::percent(folder.cost.time() as f64, stake.time),
            );
            self.evidence
                .lines
                .push(format!("Under {}: {calls}, {share} of this time.", name(&folder.name)));
            self.evidence.files.push(folder.name.clone());
        }
        self
    }
}

/// The earlier findings that each account for a quarter or more of `time`, as `part` has it. One
/// that another of them explains adds nothing.
pub fn causes(earlier: &[Found], time: Nanos, part: impl Fn(&Found) -> Nanos) -> Vec<&'static str> {
    let mut codes = Vec::new();
    for found in earlier.iter().filter(|found| part(found) > time / 4) {
        if !found.finding.explained_by.iter().any(|code| codes.contains(code)) {
            codes.push(found.finding.code);
        }
    }
    codes
}

/// The word for the pieces in which the worst file's format is stored, if each is decoded apart, and
/// the phase of the library that does so.
pub fn pieces(stake: &Stake) -> Option<(&'static str, &'static [u8])> {
    match Format::of(&stake.worst.first()?.0)? {
        Format::Parquet => Some(("row group", Phase::PARQUET)),
        Format::Zarr => Some(("chunk", Phase::ZARR)),
        _ => None,
    }
}

/// A file's name within a sentence.
pub fn name(name: &[u8]) -> String {
    text::short_name(name, NAME_WIDTH)
}

/// `3 files`, or `3 HDF5 datasets`.
pub fn how_many(stake: &Stake) -> String {
    match stake.worst.first().and_then(|(file, _)| file.kind.layer().zip(Some(file.kind))) {
        Some((layer, kind)) => {
            counted(stake.files, &format!("{} {}", text::title(layer), kind.name()))
        }
        None => counted(stake.files, "file"),
    }
}

/// How to make the calls of the library above MPI-IO collective, if there is one or the file's name
/// suggests that.
pub fn collective_advice(file: &File) -> Option<&'static str> {
    let is_named = |layer: &Layer| {
        layer.declaration().suffixes.iter().any(|suffix| file.name.ends_with(suffix.as_bytes()))
    };
    let named = Layer::OF_FILES.iter().copied().filter(is_named);
    let mut layers = file.layers.iter().map(|record| record.layer).chain(named);
    layers.find_map(|layer| layer.declaration().collective_advice)
}
