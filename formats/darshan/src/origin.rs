//! What a Darshan log says of itself, and what had to be estimated to fit it into the model.

use std::collections::BTreeMap;

use logfile::Layer;

use super::layout::{FILE_MODULES, Format};

/// The key and value in the metadata of a log that iolens converted from an incomplete one.
pub const INCOMPLETE: (&str, &str) = ("iolens_complete", "false");

/// What the reader of a Darshan log should be told. Its strings are safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The version of the log's format.
    pub format: Format,
    /// The version of the library that wrote it, if the log says.
    pub library: Option<String>,
    /// `zlib`, `bzip2` or `none`.
    pub compression: &'static str,
    /// The job's metadata, as keys and values.
    pub metadata: Vec<(String, String)>,
    /// The modules that have data or are incomplete, in the log's order.
    pub modules: Vec<ModuleUse>,
    /// Whether the job's start and end are whole seconds, so that its run time is up to two
    /// seconds too long.
    pub whole_seconds: bool,
    /// Whether the ranks' totals are partly estimated. Of a file that all ranks used, Darshan keeps
    /// only the fastest and the slowest rank, so the others get even shares. Sums over the ranks
    /// are exact.
    pub ranks_estimated: bool,
    /// Where the time series of each layer that moved data come from.
    pub timelines: BTreeMap<Layer, TimelineSource>,
    /// Records of Darshan 3.0 that mix stream calls into POSIX's counters. They are left out, as
    /// Darshan's own tools leave them out.
    pub mixed_records: u64,
}

/// A module of a Darshan log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleUse {
    /// Darshan's name for it.
    pub name: String,
    /// The version of its records.
    pub version: u32,
    /// Its bytes in the file, compressed.
    pub size: u64,
    /// Whether it ran out of memory while the job ran, and lacks records.
    pub incomplete: bool,
    /// Whether iolens does not read this module, or this version of it.
    pub skipped: bool,
}

/// Where a layer's time series come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimelineSource {
    /// The HEATMAP module.
    Heatmap,
    /// The traces of DXT.
    Trace,
    /// Each record's bytes, spread evenly from its first read or write to its last.
    Estimate,
}

impl TimelineSource {
    /// The name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            TimelineSource::Heatmap => "heatmap",
            TimelineSource::Trace => "dxt",
            TimelineSource::Estimate => "estimate",
        }
    }
}

impl Origin {
    /// `Darshan 3.4.4, format 3.41`.
    pub fn title(&self) -> String {
        let library = self.library.as_ref().map_or(String::new(), |version| format!(" {version}"));
        format!("Darshan{library}, format {}", self.format.name())
    }

    /// What must be said of the sum of two logs.
    pub fn joined(mut self, other: Origin) -> Origin {
        for module in other.modules {
            match self.modules.iter_mut().find(|ours| ours.name == module.name) {
                Some(ours) => {
                    ours.size += module.size;
                    ours.incomplete |= module.incomplete;
                    ours.skipped |= module.skipped;
                }
                None => self.modules.push(module),
            }
        }
        for (layer, source) in other.timelines {
            let ours = self.timelines.entry(layer).or_insert(source);
            *ours = if source == TimelineSource::Estimate { source } else { *ours };
        }
        let is_new = |pair: &(String, String)| !self.metadata.iter().any(|ours| ours.0 == pair.0);
        let metadata: Vec<_> = other.metadata.into_iter().filter(is_new).collect();
        self.metadata.extend(metadata);
        self.whole_seconds |= other.whole_seconds;
        self.ranks_estimated |= other.ranks_estimated;
        self.mixed_records += other.mixed_records;
        self
    }

    /// The names of the modules that lack records.
    pub fn incomplete(&self) -> Vec<&str> {
        self.modules.iter().filter(|of| of.incomplete).map(|of| of.name.as_str()).collect()
    }

    /// The names of the modules that were not read.
    pub fn skipped(&self) -> Vec<&str> {
        self.modules.iter().filter(|of| of.skipped).map(|of| of.name.as_str()).collect()
    }

    /// Whether iolens converted it from a log that was incomplete, such as a killed job's.
    pub fn is_of_incomplete_log(&self) -> bool {
        self.metadata.iter().any(|(key, value)| (&key[..], &value[..]) == INCOMPLETE)
    }

    /// What the log lacks and what is estimated, in sentences, the gravest first.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.is_of_incomplete_log() {
            notes.push(
                "It was converted from an incomplete log, which says what is missing.".into(),
            );
        }
        if let modules @ [_, ..] = &self.incomplete()[..] {
            let modules = modules.join(", ");
            notes.push(if self.is_of_incomplete_log() {
                format!("These modules lack calls: {modules}.")
            } else {
                format!("Darshan ran out of memory, so these lack records: {modules}.")
            });
        }
        if let modules @ [_, ..] = &self.skipped()[..] {
            notes.push(format!("Modules that iolens does not read: {}.", modules.join(", ")));
        }
        if self.mixed_records > 0 {
            let records = text::counted(self.mixed_records, "record");
            notes
                .push(format!("Left out: {records} in which Darshan 3.0 mixed streams and POSIX."));
        }
        if self.format == Format::V3_20 {
            notes.push(
                "Darshan 3.2.0 corrupted some counters, above all the commonest sizes.".into(),
            );
        }
        if self.ranks_estimated {
            notes.push(
                "Ranks' figures are partly estimated: of a shared file, Darshan keeps only the \
                 fastest and the slowest rank. Totals are exact."
                    .into(),
            );
        }
        let estimated =
            self.timelines.iter().filter(|(_, from)| **from == TimelineSource::Estimate);
        let layers: Vec<_> = estimated.map(|(&layer, _)| module_name(layer)).collect();
        if !layers.is_empty() {
            let layers = layers.join(", ");
            notes.push(format!("I/O over time is estimated from files' time stamps for {layers}."));
        }
        notes
    }
}

fn module_name(layer: Layer) -> String {
    let module = FILE_MODULES.iter().rfind(|of| of.layer == layer);
    module.map_or_else(|| layer.name().into(), |of| of.module.name())
}
