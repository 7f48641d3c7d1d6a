//! Asking the helpers on other hosts for a save, where no scheduler can reach them: by a file in
//! the log folder, which they look for now and then.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use delivery::spool::LiveProcess;
use logfile::Job;
use sys::deadline;
use sys::dir::{self, Dir};

/// How often a job's helpers look. Together they make at most about 200 looks a second.
pub fn period(ranks: u32) -> Duration {
    Duration::from_millis((1000 + u64::from(ranks) * 5).min(60_000))
}

/// Whether a job's nodes are reached through Slurm instead.
pub fn is_slurms(job: &Job) -> bool {
    job.identity.scheduler.as_ref().is_some_and(|scheduler| scheduler.name == "slurm")
}

fn name(key: u64) -> String {
    format!(".{key:016x}.snapshot")
}

/// A request, which is withdrawn when this is dropped.
pub struct Request(PathBuf);

impl Request {
    pub fn make(folder: &[u8], key: u64) -> io::Result<Request> {
        let folder = Path::new(OsStr::from_bytes(folder));
        let (draft, path) = (tempfile::NamedTempFile::new_in(folder)?, folder.join(name(key)));
        fs::write(&draft, sys::random().to_le_bytes())?;
        draft.persist(&path).map_err(|failure| failure.error)?;
        Ok(Request(path))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// A helper's ear for the requests of one job.
#[derive(Default)]
pub struct Listener {
    looked: Option<Instant>,
    answered: Vec<u8>,
}

impl Listener {
    /// Whether there is a new request for the job of the process that was `seen`.
    pub fn has_request(&mut self, seen: &LiveProcess) -> bool {
        let is_early = self.looked.is_some_and(|time| time.elapsed() < period(seen.ranks));
        if seen.one_node || is_slurms(&seen.job) || is_early {
            return false;
        }
        self.looked = Some(Instant::now());
        // Opened anew each time, which makes NFS look again.
        let (destination, key) = (&seen.destination, seen.job.identity.key);
        let request = deadline::run(|| {
            let (folder, name) = (&destination.settled(key).folder, name(key));
            Dir::open(folder)?;
            dir::read_file(&[folder, &b"/"[..], name.as_bytes()].concat(), 8)
        });
        request.is_ok_and(|id| std::mem::replace(&mut self.answered, id) != self.answered)
    }
}
