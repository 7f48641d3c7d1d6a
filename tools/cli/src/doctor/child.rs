//! Running a probe to its end, or to a time limit.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// The time that a launcher gets to end its ranks.
const GRACE: Duration = Duration::from_secs(3);

/// A probe that has ended.
pub struct Ended {
    pub pid: u32,
    /// Its status, or in words that it ran out of time.
    pub status: Result<ExitStatus, String>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Runs `command`. Its output goes through files in `folder`, which no leftover process holds up.
pub fn finish(mut command: Command, folder: &Path, timeout: Duration) -> Result<Ended> {
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| folder.join(name));
    let create = |path| File::create(path).context("cannot make a temporary file");
    command.stdin(Stdio::null()).stdout(create(&stdout)?).stderr(create(&stderr)?);
    let mut child = command.spawn().context("cannot start a probe")?;
    let status = wait(&mut child, timeout)?;
    if status.is_none() {
        kill_process(Pid::from_child(&child), Signal::TERM)?;
        if wait(&mut child, GRACE)?.is_none() {
            child.kill()?;
            child.wait()?;
        }
    }
    let status = status.ok_or(format!("it had not finished after {} s", timeout.as_secs()));
    Ok(Ended { pid: child.id(), status, stdout: fs::read(stdout)?, stderr: fs::read(stderr)? })
}

fn wait(child: &mut Child, timeout: Duration) -> Result<Option<ExitStatus>> {
    let started = Instant::now();
    loop {
        match child.try_wait()? {
            None if started.elapsed() < timeout => thread::sleep(Duration::from_millis(5)),
            status => return Ok(status),
        }
    }
}

/// A folder that is removed when it is dropped.
pub fn private_folder() -> Result<TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .permissions(private)
        .tempdir()
        .context("cannot make a temporary folder")
}
