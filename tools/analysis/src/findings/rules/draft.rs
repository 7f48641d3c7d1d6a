//! A finding as a rule words it, before it is weighed against the run time and the others.

use logfile::{Kind, Layer, Nanos};
use serde_json::Value;
use text::counted;

use super::model::MANY;
use super::program::Format;
use super::{Found, Job};
use crate::File;
use crate::findings::Evidence;
use crate::findings::tally::{Claim, Stake};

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

    /// Says so where the fault's pieces also cost a library far more than their calls. It is then told
    /// even if the job did not wait for those calls.
    pub fn of_pieces(mut self, job: &Job, stake: &Stake) -> Draft {
        let Some(pieces) = pieces(stake) else { return self };
        self.is_always_told =
            stake.calls >= 10 * MANY && stake.time >= job.analysis.run_time as f64 / 200.0;
        self.lines([format!(
            "The library's own work for each {pieces} is not in these seconds, and may be far more."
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

/// The word for the pieces in which the worst file's format is stored, if each is decoded apart.
pub fn pieces(stake: &Stake) -> Option<&'static str> {
    match Format::of(&stake.worst.first()?.0)? {
        Format::Parquet => Some("row group"),
        Format::Zarr => Some("chunk"),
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
