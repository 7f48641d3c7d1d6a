//! The helpers on a Slurm job's nodes. They are a step of their own, so they outlive a kill of the
//! job's step, get `SIGTERM` before the job's spool goes, and stay outside any container.
//!
//! srun may first have to wait for its nodes, so it is its prolog that starts them: that runs just
//! before the tasks do. The prolog is this command under another name, in a private folder:
//!
//! ```text
//! iolens-prolog   a link to this command
//! tag             of the jobs that the helpers serve
//! chained         the prolog that the user named, if any
//! lifeline        a FIFO, and the helpers' input; they end when its one writer is gone
//! said            their output, locked for as long as their srun runs
//! job, sruns      once they were started: the job's id, and the ids of those processes
//! ```

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use base::console;
use helper::sample::{DONE, READY};
use helper::slurm::{self, Nodes};
use tempfile::TempDir;

use crate::child;

const PROLOG: &str = "iolens-prolog";
/// How long the tasks are held back for helpers that are slow to start.
const START: Duration = Duration::from_secs(20);
/// How long the end waits for one more helper. A node may never answer.
const END: Duration = Duration::from_secs(30);
/// How many of the helpers' complaints are passed on.
const COMPLAINTS: usize = 5;

/// The helpers of one command. They end when this is dropped.
pub struct HelperStep {
    folder: TempDir,
    lifeline: Option<File>,
}

impl HelperStep {
    /// Gets ready for srun to run [`HelperStep::prolog`], which then runs the `chained` one.
    pub fn prepare(tag: u64, chained: Option<&OsStr>) -> io::Result<HelperStep> {
        // srun runs what is in it, so the umask must not open it to the user's group.
        let mut private = tempfile::Builder::new();
        private.prefix("iolens.").permissions(Permissions::from_mode(0o700));
        let folder = private.tempdir().or_else(|_| private.tempdir_in("/tmp"))?;
        let inside = |name| folder.path().join(name);
        symlink(env::current_exe()?, inside(PROLOG))?;
        fs::write(inside("tag"), tag.to_string())?;
        chained.map_or(Ok(()), |prolog| fs::write(inside("chained"), prolog.as_bytes()))?;
        let fifo = CString::new(inside("lifeline").into_os_string().into_vec())?;
        // SAFETY: the path is a C string. If the call fails, so does the opening.
        unsafe { libc::mkfifo(fifo.as_ptr(), 0o600) };
        let lifeline = File::options().read(true).write(true).open(inside("lifeline"))?;
        Ok(HelperStep { folder, lifeline: Some(lifeline) })
    }

    /// Starts them on all nodes of the job that this process runs in, if it has several.
    pub fn in_allocation(tag: u64) -> Option<HelperStep> {
        let nodes: u32 = env::var("SLURM_JOB_NUM_NODES").ok()?.parse().ok()?;
        let job = env::var("SLURM_JOB_ID").ok().filter(|_| nodes > 1)?;
        let helper_step = HelperStep::prepare(tag, None).ok()?;
        deploy(helper_step.folder.path(), &job, &Nodes::of_job(&job)).ok()?.then_some(helper_step)
    }

    /// The value for srun's `--prolog`.
    pub fn prolog(&self) -> PathBuf {
        self.folder.path().join(PROLOG)
    }

    /// Lets the helpers deliver what is left, and waits for that. Tells whether any were started.
    pub fn dismiss(mut self) -> bool {
        let folder = self.folder.path().to_owned();
        let Ok(job) = fs::read_to_string(folder.join("job")) else { return false };
        self.lifeline = None;
        let ended = await_end(&folder);
        let said = said(&folder);
        // They were killed along with the step, but the job and its spools may still be there.
        if ended && count(&said, DONE) < count(&said, READY) {
            self.lifeline =
                File::options().read(true).write(true).open(folder.join("lifeline")).ok();
            let _ = self.lifeline.as_ref().map(|_| deploy(&folder, &job, &Nodes::of_job(&job)));
            self.lifeline = None;
            await_end(&folder);
        }
        let complaints = said.lines().filter_map(|line| line.strip_prefix("iolens: "));
        complaints.collect::<BTreeSet<_>>().into_iter().take(COMPLAINTS).for_each(console::warn);
        if count(&said, READY) == 0 {
            let why = said.lines().next().unwrap_or("srun gave no reason");
            console::warn(format_args!(
                "no helper ran on the nodes ({}); after a kill, run `iolens recover` on each",
                text::escape(why.as_bytes())
            ));
        }
        true
    }
}

fn said(folder: &Path) -> String {
    String::from_utf8_lossy(&fs::read(folder.join("said")).unwrap_or_default()).into()
}

fn count(said: &str, word: &str) -> usize {
    said.lines().filter(|&line| line == word).count()
}

/// Starts the helpers, waits until they run, and tells whether any does.
fn deploy(folder: &Path, job: &str, groups: &[Nodes]) -> io::Result<bool> {
    let tag = fs::read_to_string(folder.join("tag"))?;
    let output = File::options().create(true).append(true).open(folder.join("said"))?;
    is_refused(&output, libc::LOCK_SH);
    fs::write(folder.join("job"), job)?;
    let before = count(&said(folder), READY);
    let start = |nodes: &Nodes| {
        let mut command = nodes.iolens();
        command.args(["sample", "--remote", "--run", &tag]).stdin(open_lifeline(folder)?);
        child::detach(command.stdout(output.try_clone()?).stderr(output.try_clone()?)).spawn()
    };
    let mut sruns = groups.iter().map(start).collect::<io::Result<Vec<Child>>>()?;
    let ids: Vec<_> = sruns.iter().map(|srun| srun.id().to_string()).collect();
    fs::write(folder.join("sruns"), ids.join(" "))?;
    let (wanted, deadline) = (groups.iter().map(|nodes| nodes.count).sum(), Instant::now() + START);
    loop {
        let ready = count(&said(folder), READY) - before;
        let are_running = sruns.iter_mut().all(|srun| matches!(srun.try_wait(), Ok(None)));
        if ready >= wanted || !are_running || Instant::now() > deadline {
            return Ok(ready > 0);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Tries to lock a file for as long as it is open, and tells whether another's lock is in the way.
fn is_refused(file: &File, kind: libc::c_int) -> bool {
    // SAFETY: the descriptor is open.
    let failed = unsafe { libc::flock(file.as_raw_fd(), kind | libc::LOCK_NB) } != 0;
    failed && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock
}

/// The reading end. While this process is a writer too, it opens at once.
fn open_lifeline(folder: &Path) -> io::Result<File> {
    let _writer = File::options().read(true).write(true).open(folder.join("lifeline"))?;
    File::open(folder.join("lifeline"))
}

/// Waits for the helpers' sruns, and tells whether they ended by themselves.
fn await_end(folder: &Path) -> bool {
    let Ok(output) = File::options().append(true).open(folder.join("said")) else { return true };
    let (mut length, mut since) = (0, Instant::now());
    while is_refused(&output, libc::LOCK_EX) {
        let now = output.metadata().map_or(length, |status| status.len());
        if now != length {
            (length, since) = (now, Instant::now());
        }
        if since.elapsed() > END {
            let ids = fs::read_to_string(folder.join("sruns")).unwrap_or_default();
            let output = fs::canonicalize(folder.join("said")).ok();
            // An id is still that srun's if its process writes to our file.
            let is_ours = |id: &i32| fs::read_link(format!("/proc/{id}/fd/1")).ok() == output;
            for id in ids.split(' ').filter_map(|id| id.parse().ok()).filter(is_ours) {
                // SAFETY: the call takes only values.
                unsafe { libc::kill(id, libc::SIGKILL) };
            }
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}

/// If srun has started this process as a helper step's prolog, does that work and returns the
/// status. Any but zero would end the step, and comes only of the prolog that this one stands in
/// for.
pub fn as_prolog() -> Option<ExitCode> {
    let mut arguments = env::args_os();
    let own = PathBuf::from(arguments.next()?);
    let folder = own.parent().filter(|_| own.ends_with(PROLOG))?;
    let chained = fs::read(folder.join("chained")).map(OsString::from_vec).ok();
    // Asked meanwhile, since the tasks wait for both.
    let of_site = chained.is_none().then(|| thread::spawn(prolog_of_site));
    if let Ok(job) = env::var("SLURM_JOB_ID")
        && !folder.join("job").exists()
    {
        let of_step = env::var("SLURM_STEP_ID").ok().and_then(|step| Nodes::of_step(&job, &step));
        let _ = deploy(folder, &job, &of_step.unwrap_or_else(|| Nodes::of_job(&job)));
    }
    let chained = chained.or_else(|| of_site?.join().ok()?);
    let Some(chained) =
        chained.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("none"))
    else {
        return Some(ExitCode::SUCCESS);
    };
    // As srun does, without a search of PATH.
    let error = Command::new(Path::new(".").join(&chained)).args(arguments).exec();
    Some(child::cannot_run(&chained, &error))
}

fn prolog_of_site() -> Option<OsString> {
    let configuration = slurm::ask("scontrol", &["show", "config"])?;
    let mut settings = configuration.lines().filter_map(|line| line.split_once('='));
    let (_, prolog) = settings.find(|(name, _)| name.trim() == "SrunProlog")?;
    Some(prolog.trim()).filter(|&prolog| prolog != "(null)").map(OsString::from)
}
