//! The options by which a view gets Lustre's `job_stats` (`docs/lustre.md`).

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use analysis::Analysis;
use analysis::job_stats::{Comparison, Dump, Parser};
use anyhow::{Result, anyhow};
use base::console;
use base::logs::invalid;
use logfile::Profile;

/// The options of every command that shows the servers' view.
#[derive(clap::Args)]
pub struct JobStatsArg {
    /// Lustre's view too: the output of `lctl get_param '*.*.job_stats'`, or - for stdin;
    /// repeatable
    #[arg(long = "job-stats", value_name = "FILE")]
    job_stats: Vec<PathBuf>,
    /// How the job's ids start in that output; repeatable [default: its scheduler id]
    #[arg(long, value_name = "ID", requires = "job_stats")]
    job_stats_id: Vec<OsString>,
}

/// What the options brought.
pub struct JobStats {
    dump: Dump,
    ids: Vec<Vec<u8>>,
}

impl JobStatsArg {
    /// The files that were named.
    pub fn paths(&self) -> &[PathBuf] {
        &self.job_stats
    }

    /// Reads the files, if any were named. An error names the file and the line.
    pub fn read(&self) -> Result<Option<JobStats>> {
        if self.job_stats.is_empty() {
            return Ok(None);
        }
        let mut parser = Parser::default();
        for (place, path) in self.job_stats.iter().enumerate() {
            if self.job_stats[..place].contains(path) {
                continue;
            }
            if path == Path::new("-") {
                parser.read("the standard input", io::stdin().lock())?;
                continue;
            }
            let file = File::open(path).map_err(|error| match error.kind() {
                ErrorKind::NotFound => invalid(path, "does not exist"),
                _ => anyhow!("cannot read {}: {error}", text::path(path)),
            })?;
            parser.read(&text::path(path), file)?;
        }
        let ids = self.job_stats_id.iter().map(|id| id.as_bytes().into()).collect();
        Ok(Some(JobStats { dump: parser.finish()?, ids }))
    }
}

impl JobStats {
    /// Says on stderr what is odd about the files, for output that has no place for it.
    pub fn warn(&self) {
        self.dump.remarks.iter().for_each(console::warn);
    }

    /// Sets the dump beside a log.
    pub fn compare(&self, profile: &Profile, analysis: &Analysis) -> Comparison<'_> {
        self.dump.compare(&self.ids, profile, analysis)
    }
}
