//! The wall-clock time that a log's job lost, shared out among its findings so that no second
//! counts twice (`docs/site.md`).

use analysis::Analysis;
use analysis::findings::Finding;
use analysis::time::Part;
use text::seconds;

/// In seconds.
pub struct Lost {
    /// The wait for storage, or what the findings put at stake if that is more.
    pub total: f64,
    /// Each finding's part of that.
    pub by_finding: Vec<f64>,
}

impl Lost {
    pub fn of(analysis: &Analysis, findings: &[Finding]) -> Lost {
        let (run_time, account) = (analysis.run_time, analysis.time().map(|(_, account)| account));
        let faults = account.map_or(0, |of| of.lost(Part::PageFaults));
        let waited = seconds(analysis.waited().saturating_add(faults).min(run_time));
        // Findings about different ranks may concern the same moments.
        let not_computing = account.map_or(0, |of| of.total - of.parts[Part::Compute]);
        let largest = findings.iter().map(|it| it.seconds_at_stake).fold(waited, f64::max);
        let most = largest.max(seconds(not_computing)).min(seconds(run_time));
        let own = |finding: &Finding| {
            let causes = findings.iter().filter(|it| finding.explained_by.contains(&it.code));
            (finding.seconds_at_stake - causes.map(|it| it.seconds_at_stake).sum::<f64>()).max(0.0)
        };
        let sum = findings.iter().map(own).fold(0.0, |sum, own| sum + own);
        let scale = if sum > most { most / sum } else { 1.0 };
        let by_finding = findings.iter().map(|it| own(it) * scale).collect();
        Lost { total: sum.min(most).max(waited), by_finding }
    }
}
