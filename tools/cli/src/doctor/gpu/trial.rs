//! Running one probe, with a time limit, and with logs and a spool of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use base::logs::{self, Log};
use clap::ValueEnum;
use delivery::spool::Scope;
use helper::{recover, site_settings};
use job::settings::{Environment, Settings};
use logfile::Profile;
use tempfile::TempDir;

use super::probe::{DECLINED, Route};
use crate::doctor::child::{self, Ended, private_folder};
use crate::session;

/// How a probe ended, and what it said.
pub enum Ending {
    Done(String),
    Failed(String),
}

/// What all probes have in common.
pub struct Trials {
    library: PathBuf,
    data: PathBuf,
    /// Removes `data`, with whatever a probe that was killed has left there.
    _scratch: Option<TempDir>,
    timeout: Duration,
}

impl Trials {
    pub fn new(library: PathBuf, data: &Path, timeout: Duration) -> Result<Trials> {
        let data = fs::canonicalize(data)
            .with_context(|| format!("cannot use the folder {}", text::path(data)))?;
        // Where nothing can be made, only cuFile's probe need fail, and it will say why.
        let scratch = TempDir::with_prefix_in("iolens-doctor-", &data).ok();
        let data = scratch.as_ref().map_or(data, |scratch| scratch.path().into());
        Ok(Trials { library, data, _scratch: scratch, timeout })
    }

    /// Runs a probe without the library.
    pub fn bare(&self, route: Route) -> Result<Ending> {
        let folder = private_folder()?;
        self.finish(self.command(route, folder.path())?, folder.path())
    }

    /// Runs a probe under the library, and reads its log.
    pub fn profiled(&self, route: Route) -> Result<(Ending, Profile)> {
        let folder = private_folder()?;
        let [logs, spool] = ["logs", "spool"].map(|name| folder.path().join(name));
        fs::create_dir(&spool).context("cannot make a temporary folder")?;
        let mut command = self.command(route, folder.path())?;
        command.env("LD_PRELOAD", session::preload(&self.library, Some(preloads(route))));
        command.env("IOLENS_LOG_DIR", &logs).env("IOLENS_SPOOL_DIR", &spool);
        command.envs(site_settings::NEUTRAL).env("IOLENS_INCLUDE", &self.data);
        let ending = self.finish(command, folder.path())?;

        // Inside a scheduler's job, the probe may have left its log to ranks that will never come.
        let mut settings = Settings::read(&Environment::of(&[]));
        settings.spool_dir = Some(spool.as_os_str().as_bytes().to_vec());
        recover::sweep(&settings, Scope::default());
        let paths = if logs.exists() { logs::list(&logs)? } else { Vec::new() };
        let profiles: Result<Vec<_>> =
            paths.iter().map(|path| Ok(Log::read(path)?.profile)).collect();
        Ok((ending, Profile::merge_all(profiles?).unwrap_or_default()))
    }

    fn command(&self, route: Route, folder: &Path) -> Result<Command> {
        let mut command = Command::new("/proc/self/exe");
        let name = route.to_possible_value().context("the route has no name")?;
        // A process named `iolens` is never recorded.
        command.arg0("iolens-probe").args(["doctor", "--gpu", "--probe", name.get_name()]);
        // cuFile leaves a log of its own in the working folder.
        command.arg("--dir").arg(&self.data).current_dir(folder).env("LD_PRELOAD", preloads(route));
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"IOLENS_"))
        {
            command.env_remove(name);
        }
        Ok(command)
    }

    fn finish(&self, command: Command, folder: &Path) -> Result<Ending> {
        let (status, output) = match child::finish(command, folder, self.timeout)? {
            Ended { status: Ok(status), stdout, .. } => (status, stdout),
            Ended { status: Err(late), .. } => return Ok(Ending::Failed(late)),
        };
        // A library may have printed lines before the probe's own.
        let last = output.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        Ok(match status.code() {
            Some(0) => Ending::Done(text::escape(last)),
            Some(code) if code == i32::from(DECLINED) => Ending::Failed(text::escape(last)),
            _ => Ending::Failed(format!("it ended with {status}")),
        })
    }
}

/// The user's own preloads, and after them the libraries that a route's probe starts with.
fn preloads(route: Route) -> OsString {
    let all =
        env::var_os("LD_PRELOAD").into_iter().chain(route.libraries().iter().map(OsString::from));
    all.collect::<Vec<_>>().join(OsStr::new(":"))
}
