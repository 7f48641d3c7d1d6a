//! From a `LOG` argument to a profile: finding the logs, and reading them or saying why not.

mod folder;
mod id;
mod newest;
mod of_job;
mod of_run;
mod read;

use std::path::PathBuf;

use anyhow::Result;

use crate::console;
pub use folder::{ENDINGS, folders, join, list, log_folder, not_yet_made, shown};
pub use id::{has_id, id_with_step};
pub use of_run::Run;
pub use read::{Log, invalid, job_of, read_with_parts};

/// The `LOG` argument of every command that reads a log.
#[derive(clap::Args)]
pub struct LogArg {
    /// A log file, a job such as 123, or a step such as 123.0 [default: your newest log with I/O]
    #[arg(value_name = "LOG")]
    log: Option<PathBuf>,
}

impl From<Option<PathBuf>> for LogArg {
    fn from(log: Option<PathBuf>) -> LogArg {
        LogArg { log }
    }
}

impl LogArg {
    /// Finds the log and reads it. A job's several logs are added up.
    pub fn open(&self) -> Result<Log> {
        match self.log {
            Some(_) => open(&self.paths()?),
            None => newest::with_io(&log_folder()).inspect(warn_of_lacks),
        }
    }

    /// The files that it stands for: one, unless it names a job.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        let Some(path) = &self.log else { return Ok(vec![self.open()?.path]) };
        match id::as_job_id(path) {
            Some(id) => of_job::find(&log_folder(), id),
            None => Ok(vec![path.clone()]),
        }
    }
}

/// Reads the [`LogArg::paths`] as one log.
pub fn open(paths: &[PathBuf]) -> Result<Log> {
    let logs = paths.iter().map(|path| Log::read(path).inspect(warn_of_lacks));
    Ok(of_job::add_up(logs.collect::<Result<_>>()?))
}

fn warn_of_lacks(log: &Log) {
    if log.profile.has_more_beside {
        console::warn(format_args!(
            "{} may lack data that lies beside it; its owner can add that with `iolens recover`",
            text::path(&log.path)
        ));
    }
    log.warn_if_folder_is_local();
}
