//! Looking on at running jobs from outside, and adding to their logs, as the per-node helper does.
//!
//! An onlooker is no member of a job, so it never keeps the job's last process from writing the log.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Profile, Rank, WallTime};
use rustix::fs::{self, FlockOperation, OFlags};

use super::member::{Glance, STATE, job_name};
use super::{Bundle, Label, Member, Outcome, SEGMENT, Scope, Spool, fold, recover, segment_file};
use crate::publish::Failure;
use crate::segment::harvest::{Sighting, sight};
use crate::segment::layout::{MAGIC, state};
use crate::settings::Settings;
use crate::sys::dir::{Dir, Errno, File, Locked, Result};
use crate::sys::{self, wait_for};

/// The keys of the jobs that are open in a spool.
pub fn open_jobs(spool: &Spool) -> BTreeSet<u64> {
    let names = spool.open().and_then(|user| user.list(|name| name.len() == 16));
    names.iter().flatten().filter_map(|name| u64::from_str_radix(name, 16).ok()).collect()
}

/// The right to sample one job on this node.
pub struct Watch {
    spool: Spool,
    key: u64,
    /// Under a record lock, which is apart from the members' locks. Closing any descriptor of the
    /// file lets it go, so nothing else in this process may open it meanwhile.
    _state: File,
}

impl Watch {
    /// Starts to watch a job, unless another helper does, or it is not under the `run` with this tag.
    pub fn begin(spool: &Spool, key: u64, run: Option<u64>) -> Option<Watch> {
        let job = spool.open().ok()?.enter(&job_name(key)).ok()?;
        if run.is_some_and(|run| Glance::at(&job).run != run) {
            return None;
        }
        let state = job.file(STATE, OFlags::RDWR).ok()?;
        let lock = fs::fcntl_lock(&state, FlockOperation::NonBlockingLockExclusive);
        let is_taken = matches!(lock, Err(Errno::AGAIN | Errno::ACCESS));
        (!is_taken).then(|| Watch { spool: spool.clone(), key, _state: state })
    }

    /// The job's processes that are running and counting.
    pub fn processes(&self) -> Vec<Sighting> {
        let mut seen = Vec::new();
        let Ok(job) = self.spool.open().and_then(|user| user.enter(&job_name(self.key))) else {
            return seen;
        };
        for rank in job.list(|name| name != STATE).unwrap_or_default() {
            let Ok(folder) = job.enter(&rank) else { continue };
            let names = folder.list(|name| name.ends_with(SEGMENT)).unwrap_or_default();
            seen.extend(names.iter().filter_map(|name| sight_if_running(&folder, name)));
        }
        seen
    }

    /// Puts `more` with the data of the process that was `seen`. Whoever delivers the job then takes
    /// it along. If the job is over, having last been seen at `alive`, it is delivered here and now.
    pub fn hand_over(
        self,
        seen: &Sighting,
        more: Profile,
        alive: WallTime,
        settings: &Settings,
    ) -> Vec<Outcome> {
        let bundle = Bundle {
            profile: Profile { job: seen.job.clone(), ..more },
            destination: seen.destination.clone(),
            owed: false,
            offered_to: None,
        };
        let member = Member::join(&self.spool, self.key, seen.job.identity.run, settings);
        let stored = member.and_then(|member| {
            let stored = store(&member, seen.job.command.rank, &bundle);
            member.release();
            stored
        });
        // The log that the data is to be added to may be on its way just now.
        wait_for(2000, || !self.is_being_delivered());
        let scope = Scope { key: Some(self.key), ended: Some(alive), ..Scope::default() };
        let mut outcomes = recover(&self.spool, scope, settings);
        outcomes
            .extend(stored.err().map(|e| Outcome::Failed(Failure::Spool(self.spool.path(), e))));
        outcomes
    }

    fn is_being_delivered(&self) -> bool {
        let Ok(user) = self.spool.open() else { return false };
        let is_ours = |name: &str| Label::parse(name).is_some_and(|label| label.key == self.key);
        let is_held = |name: &String| user.enter(name).is_ok_and(|it| Locked::alone(it).is_none());
        user.list(is_ours).is_ok_and(|names| names.iter().any(is_held))
    }
}

fn sight_if_running(folder: &Dir, name: &str) -> Option<Sighting> {
    let file = folder.file(name, OFlags::RDONLY).ok()?;
    let header = segment_file::peek(&file).ok()?;
    // Without its magic it is being made, and trying its lock would keep its maker out.
    if header.magic != MAGIC || header.state == state::ENDED || Locked::alone(&file).is_some() {
        return None;
    }
    sight(&segment_file::sound_view(&file, header.chunks)?)
}

fn store(member: &Member, rank: Rank, bundle: &Bundle) -> Result<()> {
    // A fold holds the folder, and is short.
    for _ in 0..500 {
        if let Some(folder) = Locked::alone(member.rank_folder(rank)?) {
            return fold::store(&folder, bundle, &[]).map(|size| member.state.charge(size));
        }
        sys::sleep(2000);
    }
    Err(Errno::AGAIN)
}
