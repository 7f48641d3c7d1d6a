//! What `iolens run` and `iolens srun` share: the variables that a profiled command needs, and the
//! way from its end to its logs.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use base::console;
use base::logs::{Log, Run};
use delivery::spool::{Outcome, Scope};
use helper::{recover, site_settings};
use job::RUN_VARIABLE;
use job::settings::{Environment, Settings};
use logfile::Profile;
use views::summary;

use crate::libpath;

/// How long the helpers on other hosts get to deliver one more of them.
const STRAGGLERS: Duration = Duration::from_secs(10);

/// Names and their values.
pub type Variables = Vec<(OsString, OsString)>;

/// One profiled command.
pub struct Session {
    pub settings: Settings,
    pub library: PathBuf,
    pub run: Run,
}

/// Whether a variable is one of the user's settings, and not one that iolens sets for itself.
pub fn is_setting(name: &OsStr) -> bool {
    let name = name.as_bytes().strip_prefix(b"IOLENS_");
    name.is_some_and(|name| !matches!(name, b"JOB" | b"LAUNCH" | b"RUN" | b"SECCOMP"))
}

/// The library, and then what the user preloads.
pub fn preload(library: &Path, theirs: Option<OsString>) -> OsString {
    let others = other_preloads(library, theirs);
    let separator = if others.is_empty() { "" } else { ":" };
    [library.as_os_str(), &others].join(OsStr::new(separator))
}

/// What the user preloads, but for any copy of the library.
pub fn other_preloads(library: &Path, theirs: Option<OsString>) -> OsString {
    let theirs = theirs.unwrap_or_default();
    let others = theirs.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let is_other =
        |other: &&OsStr| !other.is_empty() && Path::new(other).file_name() != library.file_name();
    others.filter(is_other).collect::<Vec<_>>().join(OsStr::new(":"))
}

impl Session {
    pub fn begin() -> Result<Session> {
        Ok(Session {
            settings: Settings::read(&Environment::current()),
            library: libpath::find_library()?,
            run: Run::begin(),
        })
    }

    /// The variables that each of the command's processes needs, besides `LD_PRELOAD`.
    pub fn variables(&self) -> Variables {
        // Made absolute here, since a launcher may start the ranks in another folder. A spool that
        // the site's file names is left to each node.
        let spool = self.settings.spool_dir.as_deref();
        let spool = spool.filter(|_| env::var_os("IOLENS_SPOOL_DIR").is_some());
        let tag = format!("{:x}", self.run.tag);
        let ours = [
            (RUN_VARIABLE, Some(tag.as_bytes())),
            ("IOLENS_LOG_DIR", Some(self.settings.log_pattern())),
            ("IOLENS_SPOOL_DIR", spool),
        ];
        let theirs = env::vars_os()
            .filter(|(name, _)| is_setting(name) && ours.iter().all(|(own, _)| name != own));
        let owned = |&(name, value): &(&str, Option<&[u8]>)| {
            Some((name.into(), OsStr::from_bytes(value?).into()))
        };
        ours.iter().filter_map(owned).chain(theirs).collect()
    }

    /// Writes the logs that the command's own processes on this node could not, and tells whether
    /// all are written.
    pub fn finish(&self) -> bool {
        let ended = Some(sys::clock::wall());
        let mut scope = Scope { run: Some(self.run.tag), ended, ..Scope::default() };
        let deadline = Instant::now() + recover::GRACE;
        loop {
            let outcomes = recover::sweep(&self.settings, scope);
            if scope.interim || !outcomes.iter().any(|outcome| matches!(outcome, Outcome::Live)) {
                let mut delivered = true;
                for outcome in outcomes {
                    if let Outcome::Failed(failure) = outcome {
                        console::warn(format_args!(
                            "{failure}; mend that and run `iolens recover`"
                        ));
                        delivered = false;
                    }
                }
                return delivered;
            }
            thread::sleep(Duration::from_millis(10));
            scope.interim = Instant::now() > deadline;
        }
    }

    /// Waits while helpers on other hosts may be delivering ranks that the logs lack. If the
    /// command `is_launcher`, that there is no log yet is such a lack too.
    pub fn await_other_hosts(&self, is_launcher: bool) {
        let lacks = |path: &PathBuf| {
            let Ok(Log { profile, .. }) = Log::read(path) else { return (0, 0) };
            (
                profile.missing_rank_count(),
                if profile.job.ranks > 1 { profile.pending_hosts().len() } else { 0 },
            )
        };
        let (mut before, mut since) = (Vec::new(), Instant::now());
        let answers = || site_settings::check_that_log_folder_answers(&self.settings).is_ok();
        while since.elapsed() < STRAGGLERS && answers() {
            let now: Vec<_> = self.run.logs().unwrap_or_default().iter().map(lacks).collect();
            if now.iter().all(|&lacks| lacks == (0, 0)) && !(now.is_empty() && is_launcher) {
                return;
            }
            if now != before {
                (before, since) = (now, Instant::now());
            }
            thread::sleep(Duration::from_millis(250));
        }
    }

    /// Prints each log's summary and path, or else, if one was `expected`, why there may be none.
    /// `amend` may first add to a log, and tells whether it did.
    pub fn report(&self, expected: bool, amend: impl Fn(&Path, &Profile) -> bool) {
        if !self.settings.disable
            && let Err(error) = self.try_report(expected, amend)
        {
            console::warn(format_args!("{error:#}"));
        }
    }

    fn try_report(&self, expected: bool, amend: impl Fn(&Path, &Profile) -> bool) -> Result<()> {
        if let Err(error) = site_settings::check_that_log_folder_answers(&self.settings) {
            // Data that could not be delivered has had its line.
            return if expected { Err(error) } else { Ok(()) };
        }
        if let Err(error) = self.run.join() {
            console::warn(format_args!("{error:#}"));
        }
        let ours = self.run.logs()?;
        if ours.is_empty() && expected {
            let usual = "the command touched no files but the system's, or is a static program";
            console::warn(format_args!(
                "no log: {}",
                site_settings::why_no_log(&self.settings).unwrap_or(usual)
            ));
        }
        for path in ours.iter().rev() {
            let mut log = Log::read(path)?;
            if amend(path, &log.profile) {
                log = Log::read(path)?;
            }
            let _ = io::stderr().write_all(summary::render(&log.profile).as_bytes());
            console::warn(format_args!("the log is {}", text::path(path)));
        }
        Ok(())
    }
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
