//! The logs of the command that `iolens run` or `iolens srun` has started.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use delivery::log_folder::Saves;
use job::naming::{self, Name};
use job::settings::Environment;
use logfile::WallTime;

use super::folder;
use super::id::may_have_id;
use super::read::job_of;
use crate::console;

/// How far the log folder's clock may be behind this node's.
const SERVER_SKEW: Duration = Duration::from_secs(3600);
/// How far another node's may be. Schedulers refuse a node that is further off.
const NODE_SKEW: Duration = Duration::from_secs(300);

/// One profiled command.
pub struct Run {
    /// What all of its jobs carry.
    pub tag: u64,
    started: SystemTime,
}

impl Run {
    /// One that starts now.
    pub fn begin() -> Run {
        Run { tag: sys::random(), started: SystemTime::now() }
    }

    /// Joins its parts. What a node saved last stands in for it, if it was not heard from again.
    pub fn join(&self) -> Result<()> {
        folder::join_in(self.folders()?, Saves::All, |job| job.identity.run == self.tag).map(drop)
    }

    /// The folders that its logs may be in.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        let mut folders = folder::folders(&folder::log_folder())?;
        if folders.len() > 1 {
            folders.retain(|it| folder::changed(it) + SERVER_SKEW >= self.started);
        }
        Ok(folders)
    }

    /// Its logs, the last written first. It opens only this user's logs of this time, and within a
    /// scheduler's job only that job's.
    pub fn logs(&self) -> Result<Vec<PathBuf>> {
        let env = Environment::current();
        let user = naming::safe(naming::user(&env).as_bytes());
        let job = job::scheduler(&env).map(|it| it.job_id);
        let since = (self.started - NODE_SKEW).duration_since(SystemTime::UNIX_EPOCH)?;
        let since = naming::stamp(WallTime(since.as_nanos() as u64));
        let wanted = |name: &str| {
            Name::of(name).is_some_and(|it| it.start >= &since[..])
                && job.as_ref().is_none_or(|id| may_have_id(name, id))
        };
        // In a container a user may go by another name, and a server may change a log's owner.
        let is_named = |path: &PathBuf| {
            let name = path.file_name().and_then(|name| Name::of(name.to_str()?));
            name.is_none_or(|name| name.may_be_of(&user))
        };
        let is_ours = |path: &PathBuf| {
            let warn = |error| console::warn(format_args!("passing over a log: {error}"));
            job_of(path).map_err(warn).is_ok_and(|job| job.identity.run == self.tag)
        };
        let logs = folder::sifted(&self.folders()?, wanted)?.into_iter();
        let logs = logs.filter(|log| log.is_own || is_named(&log.path) && !log.is_closed());
        Ok(logs.map(|log| log.path).filter(is_ours).collect())
    }
}
