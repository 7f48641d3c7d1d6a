//! What `iolens jobs` keeps of each log.

use std::path::PathBuf;

use analysis::findings::{Severity, findings};
use analysis::time::Account;
use analysis::{Analysis, Cost};
use base::logs::{Log, id_with_step};
use logfile::{Counter, Nanos, WallTime};

use super::program::program;
use crate::diff::Times;
use crate::lost::Lost;

/// All that is kept of a log.
pub struct Run {
    pub path: PathBuf,
    pub id: String,
    pub user: String,
    pub uid: u32,
    pub program: Vec<u8>,
    pub command: String,
    pub ranks: u32,
    pub start: WallTime,
    pub times: Times,
    pub cost: Cost,
    pub is_complete: bool,
    pub was_killed: bool,
    /// The code of its first finding that is more than a note.
    pub finding: Option<&'static str>,
    /// Each finding's code and time at stake.
    pub stakes: Vec<(&'static str, Nanos)>,
    /// In seconds.
    pub lost: f64,
    pub account: Option<Box<Account>>,
    pub blind_spot: Option<String>,
}

impl Run {
    pub fn of(Log { path, profile, .. }: Log) -> Run {
        let (job, analysis) = (&profile.job, Analysis::of(&profile));
        let findings = findings(&profile, &analysis);
        Run {
            path,
            id: id_with_step(job),
            user: job.identity.user.clone(),
            uid: job.identity.uid,
            program: program(&job.command.arguments),
            command: text::command_line(&job.command.arguments),
            ranks: job.ranks,
            start: job.start,
            times: Times::of(&analysis),
            cost: analysis.cost(),
            is_complete: analysis.is_complete,
            was_killed: was_cut_short(&profile, &analysis),
            finding: findings.iter().find(|it| it.severity != Severity::Note).map(|it| it.code),
            stakes: findings.iter().map(|it| (it.code, it.time())).collect(),
            lost: Lost::of(&analysis, &findings).total,
            account: analysis.time().map(|(_, account)| account.into()),
            blind_spot: analysis.blind_spot(),
        }
    }
}

/// Whether the job's own command was killed, or is still running. Data loaders often kill workers.
pub fn was_cut_short(profile: &logfile::Profile, analysis: &Analysis) -> bool {
    let command = &profile.job.command;
    let mut killed = profile.losses.killed.iter();
    killed.any(|process| (process.rank, process.pid) == (command.rank, command.pid))
        || analysis.processes[Counter::KilledProcesses]
            >= analysis.processes[Counter::Processes].max(1)
        || !profile.pending_hosts().is_empty()
}
