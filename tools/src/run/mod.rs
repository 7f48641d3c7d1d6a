//! `iolens run`: a command under the preload, and then its logs, however it ended.

mod child;
mod helper;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use anyhow::Result;
use recorder::job::RUN_VARIABLE;
use recorder::settings::{Environment, Settings};
use recorder::spool::{Outcome, Scope};

use crate::logs::{self, Log};
use crate::{cli, libpath, recover, summary, text};

/// How long processes that outlive the command get to end. `mpirun` returns before aborted ranks
/// have died; a daemon is not waited for.
const GRACE: Duration = Duration::from_secs(2);
/// How far the log folder's clock may be behind this node's.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// The arguments of `iolens run`.
#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs the command, reports its logs, and ends as it did.
pub fn run(args: &Args) -> Result<ExitCode> {
    let settings = Settings::read(&Environment::current());
    let (tag, started) = (recorder::sys::random(), SystemTime::now());
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    command.env("LD_PRELOAD", preload(&libpath::find_library()?, env::var_os("LD_PRELOAD")));
    command.env(RUN_VARIABLE, format!("{tag:x}"));
    // Made absolute here, since a launcher may start the ranks in another folder.
    command.env("IOLENS_LOG_DIR", OsStr::from_bytes(settings.log_pattern()));
    if let Some(spool) = &settings.spool_dir {
        command.env("IOLENS_SPOOL_DIR", OsStr::from_bytes(spool));
    }
    let helper = if settings.disable { None } else { helper::Helper::start(tag) };
    let status = match child::supervise(command) {
        Ok(status) => status,
        Err(error) => {
            cli::warn(format_args!(
                "cannot run {}: {error}",
                text::escape(args.command[0].as_bytes())
            ));
            return Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    // Whatever goes wrong from here on, the command's status stands.
    drop(helper);
    let delivered = finish(&settings, tag);
    if let Err(error) = report(tag, started, delivered && !settings.disable) {
        cli::warn(format_args!("{error:#}"));
    }
    Ok(child::end_like(status))
}

/// The library, and then what the user preloads.
pub(crate) fn preload(library: &Path, theirs: Option<OsString>) -> OsString {
    let theirs = theirs.unwrap_or_default();
    let others = theirs.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let mut list = library.as_os_str().to_owned();
    for other in others
        .filter(|&other| !other.is_empty() && Path::new(other).file_name() != library.file_name())
    {
        list.extend([OsStr::new(":"), other]);
    }
    list
}

/// Writes the logs that the command's own processes could not, and tells whether all are written.
fn finish(settings: &Settings, tag: u64) -> bool {
    let mut scope =
        Scope { run: Some(tag), ended: Some(recorder::clock::wall()), ..Scope::default() };
    let deadline = Instant::now() + GRACE;
    loop {
        let outcomes = recover::sweep(settings, scope);
        if scope.interim || !outcomes.iter().any(|outcome| matches!(outcome, Outcome::Live)) {
            let mut delivered = true;
            for outcome in outcomes {
                if let Outcome::Failed(failure) = outcome {
                    cli::warn(format_args!("{failure}; mend that and run `iolens recover`"));
                    delivered = false;
                }
            }
            return delivered;
        }
        thread::sleep(Duration::from_millis(10));
        scope.interim = Instant::now() > deadline;
    }
}

fn report(tag: u64, started: SystemTime, expected: bool) -> Result<()> {
    let is_recent = |path: &PathBuf| {
        fs::metadata(path)
            .and_then(|status| status.modified())
            .is_ok_and(|time| time + CLOCK_SKEW >= started)
    };
    let recent = logs::list(&logs::log_folder())?.into_iter().take_while(is_recent);
    let ours: Vec<_> = recent
        .filter(|path| logs::job_of(path).is_some_and(|job| job.identity.run == tag))
        .collect();
    if ours.is_empty() && expected {
        cli::warn("no log: the command touched no files but the system's, or is a static program");
    }
    for path in ours.iter().rev() {
        let _ = io::stderr().write_all(summary::render(&Log::read(path)?.profile).as_bytes());
        cli::warn(format_args!("the log is {}", text::path(path)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_preloads_are_kept_and_the_library_stands_once() {
        let theirs = Some("/a.so /old/libiolens.so:b.so".into());
        assert_eq!(preload(Path::new("/lib/libiolens.so"), theirs), "/lib/libiolens.so:/a.so:b.so");
    }
}
