//! The library's few words on standard error. A job on a node gets one line about its troubles.

use alloc::format;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicI32};

use delivery::log_folder::{self, Failure};
use delivery::spool::{JobState, Member, Spool};
use job::{Destination, Partial};
use once_cell::race::OnceRef;
use segment::decode::{Reader, decode_counts};
use sys::dir::{Errno, Reason, shown};
use sys::kernel::fd::AsRawFd;
use sys::kernel::fs;
use sys::kernel::io::{self, IoSlice};
use sys::{deadline, isolated};

use super::means::Means;
use super::{Context, context, running};

/// Set once this process has told of a trouble.
static SAID: AtomicBool = AtomicBool::new(false);

/// Set once the program's exit handlers are running.
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// The descriptor of standard error, or of the copy that was made when an exit handler closed it.
static STDERR: AtomicI32 = AtomicI32::new(2);

/// The job's state, also while the process is leaving it.
static FIRST_JOB: OnceRef<'static, JobState> = OnceRef::new();

/// Says why the library's work was abandoned. It allocates nothing, as that is the likely cause.
pub fn report_panic(info: &core::panic::PanicInfo<'_>) {
    use core::fmt::Write;
    struct Line([u8; 300], usize);
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> core::fmt::Result {
            let room = self.0.get_mut(self.1..self.1 + text.len()).ok_or(core::fmt::Error)?;
            room.copy_from_slice(text.as_bytes());
            self.1 += text.len();
            Ok(())
        }
    }
    // A worker has no standard error, and whoever waits for it will speak.
    if deadline::is_worker() {
        return;
    }
    let mut line = Line([0; _], 0);
    let _ = write!(line, "gave up ({}); `iolens recover` logs what the spool has", info.message());
    if let (Some(context), Ok(text)) = (context::made(), str::from_utf8(&line.0[..line.1])) {
        context.say_once(text);
    }
}

/// To be called before the program's exit handlers run.
pub fn exit_begins() {
    IS_EXITING.store(true, Relaxed);
}

/// Many programs close standard error in an exit handler, and a copy then serves until they end. At
/// any other time a copy would keep a reader waiting, so this is the last chance to say that the
/// log is bound to fail, or to stay private.
pub fn before_stderr_closes() {
    let (Some(context), Some(process)) = (context(), running()) else { return };
    if IS_EXITING.load(Relaxed)
        && let Some(Ok(copy)) = sys::borrow(2).map(|fd| io::fcntl_dupfd_cloexec(fd, 3))
    {
        return STDERR.store(core::mem::ManuallyDrop::new(copy).as_raw_fd(), Relaxed);
    }
    let job = &context.origin.job;
    if job.root != sys::pid() || job.rank.0 != 0 {
        return;
    }
    isolated::run(|| {
        // A job that will leave no log does not touch the folder.
        let partial = decode_counts(&process.arena, Reader::Owner, &context.secrets());
        let gets_log = |mut partial: Partial| {
            // This process has not ended, which is not to say that it was killed.
            partial.profile.losses.killed.clear();
            partial.gets_log()
        };
        if !partial.is_some_and(gets_log) {
            return;
        }
        let Destination { folder, terms, .. } = &job.destination;
        let stays_private = || deadline::run(|| Ok(terms.sharing.is_bound_to_fail(folder)));
        match log_folder::foresee(&job.destination) {
            Some(failure) => context.complain(context.joined(), &failure),
            None if terms.sharing.group.is_some() && stays_private() == Ok(true) => {
                context.say_that_log_is_private()
            }
            None => {}
        }
    });
}

impl Context {
    /// Writes one line to standard error, unless the job has put something else in its place. It
    /// allocates nothing. Signals must be held back, as they are on the isolated stack.
    pub fn say(&self, message: &str) {
        // What a filter forbids is no trouble of the user's, and the log tells of any loss.
        if Means::NOW.are_short() {
            return;
        }
        let fd = STDERR.load(Relaxed);
        let unchanged =
            |_: &_| self.stderr.is_some() && sys::attributes::identity(fd) == self.stderr;
        let Some(stderr) = sys::borrow(fd).filter(unchanged) else { return };
        let line = ["iolens: ", message, "\n"].map(|text| IoSlice::new(text.as_bytes()));
        match io::writev(stderr, &line) {
            Err(Errno::PIPE) => isolated::retract(libc::SIGPIPE),
            Err(Errno::FBIG) => isolated::retract(libc::SIGXFSZ),
            _ => {}
        }
    }

    /// As [`Context::say`], unless this process or its job here has already told of a trouble.
    pub(super) fn say_once(&self, message: &str) {
        let is_first = |job: &JobState| job.troubled.swap(1, Relaxed) == 0;
        if !SAID.swap(true, Relaxed) && FIRST_JOB.get().is_none_or(is_first) {
            self.say(message);
        }
    }

    /// Lets this image know what its job has been told. For the isolated stack.
    pub(super) fn catch_up_on_troubles(&self, member: &Member, follows_root: bool) {
        let _ = FIRST_JOB.set(member.state);
        // The image or the command before may have closed the job, and left its data behind with a
        // word.
        let follows_command = self.speaks_for_job && self.is_script();
        if (follows_root || follows_command) && member.has_stranded_part() {
            SAID.store(true, Relaxed);
            deadline::expect_stall();
        }
    }

    /// Whether this process has told of a trouble, or knows that its job has.
    pub(super) fn has_had_trouble(&self) -> bool {
        SAID.load(Relaxed)
    }

    /// Whether its job is a batch script, whose commands each start afresh.
    pub(super) fn is_script(&self) -> bool {
        let job = &self.origin.job;
        !job.launched && job.identity.scheduler.is_some()
    }

    /// Says why there is no log, unless the job has been told. `keeper` holds the data.
    pub(super) fn complain(&self, keeper: Option<&Member>, failure: &Failure) {
        let is_news = match keeper.or(self.joined()) {
            // An earlier image may have closed the job, and failed in the same way.
            Some(member) => {
                member.state.warned.swap(1, Relaxed) == 0 && !member.has_stranded_part()
            }
            // With no spool, the process that speaks for the job has named at its start what could
            // be foreseen.
            None if self.speaks_for_job => self.origin.job.root == sys::pid(),
            None => {
                self.origin.job.root == sys::pid()
                    && !matches!(failure, Failure::Folder(_, Errno::FBIG))
                    && log_folder::foresee(&self.origin.job.destination).is_none()
            }
        };
        // `iolens run` will try again, and speak then. Another user is not expected to reach the
        // folder.
        let job = &self.origin.job;
        let is_watched = job.identity.run != 0 && job.one_node && keeper.is_some();
        if is_news && !is_watched && !self.has_changed_user() {
            let kept = |member: &Member| {
                format!("; the data stays in {} until `iolens recover`", member.spool.path())
            };
            self.say_once(&format!("{failure}{}", keeper.map(kept).unwrap_or_default()));
        }
    }

    /// Says what is wrong with the settings, if this process speaks for its job. For the isolated
    /// stack.
    pub(super) fn warn_of_settings(&self) {
        let job = &self.origin.job;
        // Each command of a batch script starts afresh, but they share a log.
        let has_been_said = || {
            !job.launched
                && log_folder::has_log(&job.destination, job.identity.key).unwrap_or(false)
        };
        if self.speaks_for_job && !self.settings.warnings.is_empty() && !has_been_said() {
            self.settings.warnings.iter().for_each(|warning| self.say(warning));
        }
    }

    /// Says so if the group that was named cannot read the log at `path`.
    pub(super) fn warn_if_unshared(&self, path: &[u8]) {
        let job = &self.origin.job;
        if job.destination.terms.sharing.group.is_some()
            && (job.one_node || job.rank.0 == 0)
            && deadline::run(|| fs::stat(path)).is_ok_and(|stat| stat.st_mode & 0o040 == 0)
        {
            self.say_that_log_is_private();
        }
    }

    fn say_that_log_is_private(&self) {
        let destination = &self.origin.job.destination;
        if let Some(group) = destination.terms.sharing.group {
            self.say_once(&format!(
                "the log stays private: you are not in IOLENS_LOG_GROUP={group}, and {} does not \
                 pass that group on",
                shown(&destination.folder)
            ));
        }
    }

    /// Says that the job has no spool, and what follows from that.
    pub(super) fn warn_of_no_spool(&self, spool: &Spool, error: Errno) {
        let trouble = format!("cannot use the spool {}: {}", spool.path(), Reason(error));
        match log_folder::foresee(&self.origin.job.destination) {
            Some(failure) => self.say_once(&format!("{trouble}; and {failure}")),
            None if error == Errno::FBIG => {
                self.say_once(&format!("{trouble}; the log may be too large as well"))
            }
            None => self.say(&format!("{trouble}; a kill would lose the counts")),
        }
    }
}
