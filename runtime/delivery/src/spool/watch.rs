//! Looking on at running jobs from outside, and adding to their logs, as the per-node helper does.
//!
//! An onlooker is no member of a job, so it never keeps the job's last process from writing the log.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use job::settings::Settings;
use job::{HelperAccess, JobState};
use logfile::{Profile, Rank, WallTime};
use segment::decode::LiveProcess;
use sys::dir::{Errno, File, Locked, Result};
use sys::kernel::fd::{AsFd, AsRawFd};
use sys::kernel::fs::OFlags;
use sys::wait_for;

use super::member::{STATE, StateCopy, check_current, job_name};
use super::running::Processes;
use super::{Label, Member, Outcome, Partial, Scope, Spool, compact, recover};
use crate::log_folder::{Failure, Occasion};

/// The keys of the jobs that are open in a spool.
pub fn open_jobs(spool: &Spool) -> BTreeSet<u64> {
    let names = spool.open().and_then(|user| user.list(|name| name.len() == 16));
    names.iter().flatten().filter_map(|name| u64::from_str_radix(name, 16).ok()).collect()
}

/// The right to serve one job on this node.
pub struct Watch {
    spool: Spool,
    key: u64,
    /// Under a record lock, which is apart from the members' locks.
    state: File,
    processes: Processes,
}

/// How a watched job is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobStatus {
    /// It has a process on this node.
    Running,
    /// It has none, and nobody has taken its data yet.
    Dead,
    /// Somebody has.
    Closed,
}

/// Tries to lock the whole file for this open file, and tells whether another has it so.
fn is_taken(file: &File) -> bool {
    // SAFETY: zeros are a lock from the start to the end.
    let whole = libc::flock { l_type: libc::F_WRLCK as _, ..unsafe { core::mem::zeroed() } };
    let fd = file.as_fd().as_raw_fd() as usize;
    let arguments = [fd, libc::F_OFD_SETLK as usize, (&raw const whole).expose_provenance()];
    // SAFETY: the kernel only reads the lock.
    let result = unsafe { sys::gate::syscall(libc::SYS_fcntl, arguments) };
    matches!(-result as i32, libc::EAGAIN | libc::EACCES)
}

impl Watch {
    /// Starts to watch a job, unless another helper does, or it is not under the `run` with this tag.
    pub fn begin(spool: &Spool, key: u64, run: Option<u64>) -> Option<Watch> {
        let job = spool.open().ok()?.enter(&job_name(key)).ok()?;
        if run.is_some_and(|run| StateCopy::at(&job).run != run) {
            return None;
        }
        let state = job.file(STATE, OFlags::RDWR).ok()?;
        (!is_taken(&state)).then(|| Watch {
            spool: spool.clone(),
            key,
            state,
            processes: Processes::default(),
        })
    }

    /// Asks the job's processes to let this one read them. They first check that it still runs.
    pub fn ask_for_access(&self) {
        let at = core::mem::offset_of!(JobState, helper_access) as u64;
        let write = |request: u64| sys::dir::write_at(&self.state, &request.to_ne_bytes(), at);
        HelperAccess::request().map(write);
    }

    /// How the job is.
    pub fn status(&self) -> JobStatus {
        match self.spool.open().and_then(|user| check_current(&user, self.key, &self.state)) {
            Ok(()) if Locked::alone(&self.state).is_some() => JobStatus::Dead,
            Ok(()) => JobStatus::Running,
            Err(_) => JobStatus::Closed,
        }
    }

    /// The job's processes that are running and counting.
    pub fn processes(&mut self) -> Vec<LiveProcess> {
        let job = self.spool.open().and_then(|user| user.enter(&job_name(self.key)));
        job.map(|job| self.processes.look(&job)).unwrap_or_default()
    }

    /// Puts `more` with the data of the process that was `seen`. Whoever saves or delivers the job
    /// then takes it along.
    pub fn deposit(
        &self,
        seen: &LiveProcess,
        more: Profile,
        settings: &Settings,
    ) -> core::result::Result<(), Failure> {
        let partial = Partial {
            profile: Profile { job: seen.job.clone(), ..more },
            destination: seen.destination.clone(),
            // A job on several nodes always gets a log, but it may come of another node, and later.
            owed: !seen.one_node,
            offered_to: None,
        };
        deposit(&self.spool, partial, settings)
    }

    /// Copies what the spool has of the job to its log folder.
    pub fn save(&self, occasion: Occasion) -> core::result::Result<(), Failure> {
        super::save(&self.spool, self.key, occasion, |_| true).map(drop)
    }

    /// Stops watching. If the job is over, as it was seen to be at `ended`, what is left of it is
    /// delivered here and now.
    pub fn close(self, ended: WallTime, settings: &Settings) -> Vec<Outcome> {
        // The log that samples are to be added to may be on its way just now.
        wait_for(2000, || !self.is_being_delivered());
        let scope = Scope { key: Some(self.key), ended: Some(ended), ..Scope::default() };
        recover(&self.spool, scope, settings)
    }

    fn is_being_delivered(&self) -> bool {
        let Ok(user) = self.spool.open() else { return false };
        let is_ours = |name: &str| Label::parse(name).is_some_and(|label| label.key == self.key);
        let is_held = |name: &String| user.enter(name).is_ok_and(|it| Locked::alone(it).is_none());
        user.list(is_ours).is_ok_and(|names| names.iter().any(is_held))
    }
}

/// The running processes of the job with `key`, for one who does not serve it.
pub fn processes(spool: &Spool, key: u64) -> Vec<LiveProcess> {
    let job = spool.open().and_then(|user| user.enter(&job_name(key)));
    job.map(|job| Processes::default().look(&job)).unwrap_or_default()
}

/// Puts `partial` with the data of its job, which is opened for that if need be.
pub fn deposit(
    spool: &Spool,
    mut partial: Partial,
    settings: &Settings,
) -> core::result::Result<(), Failure> {
    let job = &partial.profile.job;
    let (member, rank) =
        (Member::join(spool, job.identity.key, job.identity.run, settings), job.command.rank);
    let stored = member.and_then(|member| {
        partial.profile.secrets = member.state.secrets();
        partial.profile.mask_phases();
        let stored = store(&member, rank, partial);
        member.release();
        stored
    });
    stored.map_err(|error| Failure::Spool(spool.path(), error))
}

fn store(member: &Member, rank: Rank, partial: Partial) -> Result<()> {
    // A compaction holds the folder, and is short.
    for _ in 0..500 {
        if let Some(folder) = Locked::alone(member.rank_folder(rank)?) {
            return compact::add(&folder, member.state, partial);
        }
        sys::sleep(2000);
    }
    Err(Errno::AGAIN)
}
