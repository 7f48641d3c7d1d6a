//! One user's helper process: when it is started, with which rights and limits, and its end.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use base::console;
use rustix::process::{Resource, Rlimit, setrlimit};

use super::Options;
use super::peer::{Peer, Report};
use crate::messages::Event;
use crate::owners::{self, Account, Stamp};

/// The wait before a helper that has failed is started again. It doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(300);
/// The most memory of one helper, which no job is charged for.
const MEMORY: u64 = 4 << 30;

pub struct User {
    uid: u32,
    process: Option<Child>,
    peer: Option<Peer>,
    /// The user's spools when the latest helper was started.
    served: Vec<Stamp>,
    started: Instant,
    /// When the latest helper failed, and how long the next waits unless there is a new job.
    failed: Option<(Instant, Duration)>,
}

/// This command, though not by its own path, which a user may have no right to follow.
fn iolens() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("iolens").current_dir("/");
    command
}

/// Turns this process, which is root's, into a user's helper. That is a step of its own, since the
/// service must wait neither for the directory service nor for a child that the user can stop.
pub fn become_helper(uid: u32) -> anyhow::Error {
    for (resource, most) in [(Resource::Data, MEMORY), (Resource::Core, 0)] {
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let mut command = iolens();
    command.args(env::args_os().skip(1).filter(|it| !it.as_bytes().starts_with(b"--as-user=")));
    // The user can read a helper's environment.
    let is_needed =
        |name: &OsStr| name == "LD_LIBRARY_PATH" || name.as_bytes().starts_with(b"IOLENS_");
    command.env_clear().envs(env::vars_os().filter(|(name, _)| is_needed(name)));
    if let Some(Account { name, home, .. }) = Account::of(uid) {
        let text = |text: &CStr| OsStr::from_bytes(text.to_bytes()).to_owned();
        command.envs([("USER", text(&name)), ("HOME", text(&home))]);
    }
    owners::become_user(&mut command, uid, owners::running_group(uid));
    anyhow::Error::from(command.exec()).context(format!("cannot act as user {uid}"))
}

impl User {
    pub fn new(uid: u32) -> User {
        User {
            uid,
            process: None,
            peer: None,
            served: Vec::new(),
            started: Instant::now(),
            failed: None,
        }
    }

    /// Notes its helper's end, and starts one if its spools call for that. Tells whether there is
    /// anything to remember.
    pub fn look_after(&mut self, spools: Vec<Stamp>, options: &Options) -> bool {
        if let Some(status) = self.process.as_mut().and_then(|it| it.try_wait().transpose()) {
            self.note_end(status);
        }
        let has_news = spools != self.served;
        let is_retry_due = self.failed.is_some_and(|(at, wait)| at.elapsed() >= wait);
        if self.process.is_none() && !spools.is_empty() && (has_news || is_retry_due) {
            self.wake(options);
            if self.process.is_some() {
                self.served = spools;
            }
            return true;
        }
        self.process.is_some() || !spools.is_empty() || self.failed.is_some() && !is_retry_due
    }

    /// Starts a helper, unless one runs or has only just failed.
    pub fn wake(&mut self, options: &Options) {
        let is_early =
            self.failed.is_some_and(|(at, wait)| at.elapsed() < wait.min(10 * FIRST_RETRY));
        if self.process.is_none()
            && !is_early
            && let Err(error) = self.start(options)
        {
            self.note_end(Err(error));
        }
    }

    fn start(&mut self, options: &Options) -> io::Result<()> {
        self.started = Instant::now();
        let ((input, to_helper), (from_helper, output)) = (io::pipe()?, io::pipe()?);
        self.peer = Some(Peer::start(self.uid, to_helper, from_helper, options.system.clone())?);
        let mut command = iolens();
        command.args(["sample", "--for-service", &format!("--as-user={}", self.uid)]);
        command.args(&options.arguments).stdin(input).stdout(output.try_clone()?).stderr(output);
        self.process = Some(command.spawn()?);
        Ok(())
    }

    fn note_end(&mut self, status: io::Result<ExitStatus>) {
        self.process = None;
        let cause = match status {
            Ok(status) if status.success() => return (self.peer, self.failed) = (None, None),
            Ok(status) => format!("ended with {status}"),
            Err(error) => format!("cannot run: {error}"),
        };
        let last = self.failed.filter(|_| self.started.elapsed() < LAST_RETRY);
        let wait = last.map_or(FIRST_RETRY, |(_, wait)| LAST_RETRY.min(2 * wait));
        self.failed = Some((Instant::now(), wait));
        self.dismiss();
        let (uid, seconds) = (self.uid, wait.as_secs());
        console::warn(format_args!(
            "user {uid}: the helper {cause}; trying again within {seconds} s"
        ));
    }

    pub fn tell(&mut self, event: Event) {
        self.peer.iter_mut().for_each(|peer| peer.tell(event.clone()));
    }

    /// What its helper has said of its jobs, if it has or should have one.
    pub fn report(&self) -> Option<Report> {
        let report = self.peer.as_ref()?.report()?;
        Some(Report { series: report.series.filter(|_| self.process.is_some()), ..report })
    }

    /// Tells its helper to save all jobs and end.
    pub fn dismiss(&mut self) {
        self.peer.iter_mut().for_each(Peer::hang_up);
    }

    /// Waits for that, and kills a helper that is not done by the `deadline`.
    pub fn wait(self, deadline: Instant) {
        let Some(mut process) = self.process else { return };
        while matches!(process.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                let _ = process.kill();
                return console::warn(format_args!(
                    "user {}: the helper did not end; killed",
                    self.uid
                ));
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
}
