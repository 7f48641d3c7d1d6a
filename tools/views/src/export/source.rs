//! A log, with what the tables need of it.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use analysis::Analysis;
use analysis::findings::{Finding, findings, with_servers};
use analysis::job_stats::Comparison;
use base::logs::Log;
use logfile::Profile;

use crate::job_stats::JobStats;
use crate::lost::Lost;

pub struct Source {
    /// The key that joins the tables. It is the same in every export, wherever the log lies.
    pub id: String,
    pub path: PathBuf,
    pub is_darshan: bool,
    pub profile: Profile,
    pub analysis: Analysis,
    pub findings: Vec<Finding>,
    pub lost: Lost,
    pub job_stats: Option<Arc<JobStats>>,
}

impl Source {
    /// Whether a table needs the findings, which take a pass of their own over the records.
    pub fn needs_findings(table: &str) -> bool {
        matches!(table, "jobs" | "findings")
    }

    /// It has findings only if it `judges`.
    pub fn of(log: Log, job_stats: Option<Arc<JobStats>>, judges: bool) -> Source {
        let Log { path, profile, origin, .. } = log;
        let (job, name) = (&profile.job, path.file_name().unwrap_or_default());
        let facts = [job.identity.key, job.start.0, job.end.0, job.identity.uid.into()];
        let facts = [facts.map(u64::to_le_bytes).as_flattened(), name.as_bytes()].concat();
        // With the prefix, no reader of CSV takes it for a number.
        let id = format!("log-{:016x}", xxhash_rust::xxh3::xxh3_64(&facts));
        let analysis = Analysis::of(&profile);
        let servers =
            job_stats.as_ref().filter(|_| judges).map(|of| of.compare(&profile, &analysis));
        let found = judges.then(|| with_servers(findings(&profile, &analysis), servers.as_ref()));
        let (findings, is_darshan) = (found.unwrap_or_default(), origin.is_some());
        let lost = Lost::of(&analysis, &findings);
        Source { id, path, is_darshan, profile, analysis, findings, lost, job_stats }
    }

    pub fn servers(&self) -> Option<Comparison<'_>> {
        Some(self.job_stats.as_ref()?.compare(&self.profile, &self.analysis))
    }

    /// What all logs of its job have in common. A process id would recur.
    pub fn job_key(&self) -> String {
        let identity = &self.profile.job.identity;
        match &identity.scheduler {
            Some(of) => format!("{}/{}/{}", of.cluster, identity.uid, of.job_id),
            None if identity.run != 0 => format!("run-{:016x}", identity.run),
            None => self.id.clone(),
        }
    }
}
