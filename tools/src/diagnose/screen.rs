//! The findings as text.

use super::{Finding, Severity};
use crate::analysis::Analysis;
use crate::logs::Log;
use crate::text::{self, duration, percent, wrap};

pub fn render(log: &Log, analysis: &Analysis, findings: &[Finding]) -> String {
    let mut out = format!("{}\n{}", text::path(&log.path), wrap("", &verdict(analysis, findings)));
    for (place, finding) in findings.iter().enumerate() {
        let (code, severity) = (finding.code, finding.severity.name());
        let stake = match finding.time() {
            0 => "cost unknown".into(),
            time => {
                let share = percent(time as f64, analysis.run_time as f64);
                format!("about {} at stake, {share} of the run", duration(time))
            }
        };
        out += &format!("\n{}. {code} ({severity}): {stake}\n", place + 1);
        out += &wrap("   ", &finding.sentence);
        out.extend(finding.evidence.lines.iter().map(|line| wrap("   - ", line)));
        out += &wrap("   Advice: ", &finding.advice);
    }
    out
}

fn verdict(analysis: &Analysis, findings: &[Finding]) -> String {
    let (run_time, waited) = (duration(analysis.run_time), analysis.waited());
    let who = if analysis.ranks.len() > 1 { "its slowest rank " } else { "" };
    let share = percent(waited as f64, analysis.run_time as f64);
    let spent = match waited {
        0 => "no time in I/O was counted".into(),
        _ => format!("{who}waited {} for I/O ({share})", duration(waited)),
    };
    let outcome = match findings.iter().map(|finding| finding.severity).max() {
        None => " Nothing to mend was found.",
        Some(Severity::Note) => " Nothing that was found calls for a warning.",
        Some(_) => "",
    };
    format!("The job ran for {run_time}, and {spent}.{outcome}")
}
