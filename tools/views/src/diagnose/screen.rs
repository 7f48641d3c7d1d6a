//! The findings as text.

use analysis::findings::{Finding, Severity};
use analysis::time::Part;
use analysis::{Analysis, Cost, RankUse};
use base::logs::Log;
use text::{duration, percent, wrap};

pub fn render(log: &Log, analysis: &Analysis, findings: &[Finding]) -> String {
    let mut out = format!("{}\n{}", text::path(&log.path), wrap("", &verdict(analysis, findings)));
    for (place, finding) in findings.iter().enumerate() {
        out += &format!("\n{}", wrap(&format!("{}. ", place + 1), &heading(finding, analysis)));
        out += &wrap("   ", &finding.sentence);
        out.extend(finding.evidence.lines.iter().map(|line| wrap("   - ", line)));
        out += &wrap("   Advice: ", &finding.advice);
    }
    let skipped = log.origin.as_ref().map(|origin| origin.skipped()).unwrap_or_default();
    if !skipped.is_empty() {
        let names = text::tame(&skipped.join(", "));
        out += &format!("\n{}", wrap("", &format!("Modules that were not judged: {names}.")));
    }
    if let Some(note) = text::unseen_programs(&analysis.processes) {
        out += &format!("\n{}", wrap("", &note));
    }
    if !analysis.is_complete {
        out += "\nThis log is incomplete, so findings may be missing: `iolens summary` says what \
                it lacks.\n";
        out.extend(text::gaps(&analysis.processes).map(|(_, _, sentence)| wrap("- ", &sentence)));
    }
    out
}

/// The first few findings, with which a summary ends.
pub fn brief(analysis: &Analysis, findings: &[Finding]) -> String {
    const SHOWN: usize = 3;
    let mut out = match findings.len() {
        0 if analysis.blind_spot().is_some() => "Findings: none in what was seen.\n".into(),
        0 => "Findings: none.\n".into(),
        1..=SHOWN => "Findings (`iolens diagnose` has evidence and advice)\n".into(),
        all => format!("Findings (`iolens diagnose` has all {all}, with evidence and advice)\n"),
    };
    for (place, finding) in findings.iter().take(SHOWN).enumerate() {
        let text = format!("{}. {}", heading(finding, analysis), finding.sentence);
        out += &wrap(&format!("{}. ", place + 1), &text);
    }
    out
}

fn heading(finding: &Finding, analysis: &Analysis) -> String {
    format!("{} ({}): {}", finding.code, finding.severity.name(), stake(finding, analysis))
}

/// A finding's cost, as `12 s at stake, 5% of the run, shared with small-reads`.
pub fn stake(finding: &Finding, analysis: &Analysis) -> String {
    let stake = match finding.time() {
        0 => "cost unknown".into(),
        time => {
            let share = percent(time as f64, analysis.run_time as f64);
            format!("{} at stake, {share} of the run", duration(time))
        }
    };
    let overlap = match &finding.explained_by[..] {
        [] => String::new(),
        causes => format!(", shared with {}", causes.join(" and ")),
    };
    stake + &overlap
}

fn verdict(analysis: &Analysis, findings: &[Finding]) -> String {
    let (run_time, waited) = (duration(analysis.run_time), analysis.waited());
    let who = if analysis.ranks.len() > 1 { "its slowest rank " } else { "" };
    let share = percent(waited as f64, analysis.run_time as f64);
    let held = analysis.ranks.iter().map(RankUse::held).max().unwrap_or(0);
    let spent = match (waited, analysis.time_of_mixed_threads()) {
        (0, _) => "no time in I/O was counted".into(),
        (_, Some(in_calls)) => format!(
            "{} threads spent up to {} in I/O calls together, of which this log does not say how \
             much held the job up",
            if who.is_empty() { "its" } else { "a rank's" },
            duration(in_calls)
        ),
        _ => format!("{who}waited {} for I/O ({share})", duration(waited)),
    };
    let blind = analysis.blind_spot();
    let outcome = match findings.iter().map(|finding| finding.severity).max() {
        _ if blind.is_some() => "",
        None if held > analysis.run_time / 4 && waited < held / 2 => {
            " No fault explains the waiting for other ranks. An `MPI_Barrier` before each collective \
             call tells late ranks from a slow exchange of data."
        }
        None if held > analysis.run_time / 4 => {
            " No fault explains the time in I/O: to shorten it, move less data or overlap I/O with \
             computing."
        }
        None => " Nothing to mend was found.",
        Some(Severity::Note) => " Nothing that was found calls for a warning.",
        Some(_) => "",
    };
    let account = analysis.time().filter(|(_, of)| of.total > 0).map(|(rank, account)| {
        let whose =
            if who.is_empty() { "Its time".into() } else { format!("The time of rank {rank}") };
        let excluded = Cost::of(analysis.excluded.iter().map(|(&layer, of)| (layer, of))).time();
        let is_more =
            account.parts[Part::Files].saturating_sub(waited).min(excluded) > account.total / 20;
        let why = if is_more { " The file calls include those on excluded files." } else { "" };
        format!(" {whose}: {}.{why}", crate::time::shares(account.parts))
    });
    let account = account.unwrap_or_default();
    let [libraries, blind] =
        [analysis.library_time(), blind].map(|of| of.map_or(String::new(), |it| format!(" {it}")));
    format!("The job ran for {run_time}, and {spent}.{libraries}{account}{outcome}{blind}")
}
