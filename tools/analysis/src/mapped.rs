//! Mapped files, and how sure each of their figures is (`docs/counting.md`).

use logfile::{Counter, Counters, Layer, Record};

use crate::files::File;
use crate::top::Top;

/// How a figure came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// It was counted.
    Exact,
    /// Some of it is a share of a process's total, or is scaled up from a sample.
    Estimate,
    /// Nothing measured it, so its zero means nothing.
    Unknown,
}

impl Certainty {
    /// That of one of the `counters` of a record in `layer`, or of their sum.
    pub fn of(layer: Layer, counters: &Counters, counter: Counter) -> Certainty {
        use Counter::*;
        let is_estimate = match counter {
            _ if Certainty::is_unknown(counters, counter) => return Certainty::Unknown,
            _ if layer != Layer::MMAP => false,
            Reads => counters[EstimatedFaults] > 0,
            ReadTime => counters[TimedFaults] < counters[Reads],
            BytesRead | BytesWritten => counters[counter] > 0,
            _ => false,
        };
        if is_estimate { Certainty::Estimate } else { Certainty::Exact }
    }

    /// Whether that is [`Certainty::Unknown`], which the counters alone tell.
    pub fn is_unknown(counters: &Counters, counter: Counter) -> bool {
        counter == Counter::ReadTime
            && counters[counter] == 0
            && counters[Counter::UntimedFaults] > 0
    }

    /// The names in JSON of those of the counters that are estimates.
    pub fn estimates(layer: Layer, counters: &Counters) -> impl Iterator<Item = String> {
        let estimates = counters.nonzero().map(|(counter, _)| counter);
        let estimates =
            estimates.filter(move |&it| Certainty::of(layer, counters, it) == Certainty::Estimate);
        estimates.map(|it| it.name().to_owned() + if it.rule().is_duration() { "_s" } else { "" })
    }
}

/// A mapped file, with all ranks' use of it added up.
#[derive(Clone, Debug)]
pub struct MappedFile {
    /// Its record in the layer.
    pub record: Record,
    /// As [`File::mapped_bytes`] says.
    pub bytes: u64,
}

/// What a job mapped.
#[derive(Default)]
pub struct Mapped {
    /// The bytes of files, each once however often it was mapped.
    pub bytes: u64,
    /// The files with the most time, or else the most faults and bytes.
    pub files: Vec<MappedFile>,
}

/// A [`Mapped`] in the making.
pub(crate) struct Tally {
    bytes: u64,
    files: Top<MappedFile>,
}

impl Tally {
    pub fn new(limit: usize) -> Tally {
        Tally { bytes: 0, files: Top::new(limit) }
    }

    pub fn add(&mut self, file: &File) {
        let Some(record) = &file.mapped else { return };
        let (counters, bytes) = (&record.counters, file.mapped_bytes());
        self.bytes = self.bytes.saturating_add(bytes);
        // Of files that cost nothing, the largest come first.
        let moved = counters.bytes().saturating_add(counters[Counter::Reads]);
        let weight = moved.saturating_mul(1 << 20).saturating_add(bytes >> 20);
        self.files
            .offer((counters.io_time(), weight), || MappedFile { record: record.clone(), bytes });
    }

    pub fn finish(self) -> Mapped {
        Mapped { bytes: self.bytes, files: self.files.finish() }
    }
}
