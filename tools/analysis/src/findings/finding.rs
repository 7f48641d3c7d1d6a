//! A finding, and its JSON.

use logfile::{CodeLine, NANOS_PER_SECOND, Nanos, Rank};
use serde_json::{Map, Value, json};
use text::to_unicode;

/// How much a finding matters, by its share of the job's run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Worth knowing.
    Note,
    /// A twentieth or more.
    Warning,
    /// A quarter or more.
    Critical,
}

impl Severity {
    pub(super) fn of(share: f64) -> Severity {
        match share {
            0.25.. => Severity::Critical,
            0.05.. => Severity::Warning,
            _ => Severity::Note,
        }
    }

    /// `critical`, `warning` or `note`.
    pub fn name(self) -> &'static str {
        match self {
            Severity::Critical => "critical",
            Severity::Warning => "warning",
            Severity::Note => "note",
        }
    }
}

/// What a finding rests on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// Sentences for people. Names in them are escaped for a terminal, but not for HTML.
    pub lines: Vec<String>,
    /// The files and folders that those name.
    pub files: Vec<Vec<u8>>,
    /// The line of the user's own code behind it.
    pub line: Option<CodeLine>,
    /// The ranks that lost most.
    pub ranks: Vec<Rank>,
    /// The Lustre targets at fault.
    pub targets: Vec<u32>,
    /// Figures for scripts, by name.
    pub figures: Map<String, Value>,
}

/// One thing that is wrong with a job's I/O.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// Its kind, such as `small-writes`.
    pub code: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// The wall-clock seconds that the job would save without it, at most its run time.
    pub seconds_at_stake: f64,
    /// What happened, in one sentence.
    pub sentence: String,
    /// What it rests on.
    pub evidence: Evidence,
    /// What to do.
    pub advice: String,
    /// The findings before it that are about the same seconds, which must not be added to its own.
    pub explained_by: Vec<&'static str>,
    /// Whether it is shown however little it costs.
    pub is_always_told: bool,
}

impl Finding {
    /// The time at stake.
    pub fn time(&self) -> Nanos {
        (self.seconds_at_stake * NANOS_PER_SECOND as f64).round() as Nanos
    }

    /// An entry of `iolens diagnose --json`.
    pub fn json(&self) -> Value {
        let Evidence { lines, files, line, ranks, targets, figures } = &self.evidence;
        json!({
            "code": self.code,
            "severity": self.severity.name(),
            "seconds_at_stake": self.seconds_at_stake,
            "title": self.sentence,
            "evidence": ([std::slice::from_ref(&self.sentence), lines].concat().join("\n")),
            "advice": self.advice,
            "explained_by": self.explained_by,
            "where": line.as_ref().map(text::exact_line),
            "files": Value::from_iter(files.iter().map(|name| to_unicode(name))),
            "ranks": Value::from_iter(ranks.iter().map(|rank| rank.0)),
            "targets": targets,
            "figures": figures,
        })
    }
}
