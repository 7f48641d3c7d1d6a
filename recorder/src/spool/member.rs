//! Taking part in a job on this node.
//!
//! Each process maps the job's `state` file, and the mapping alone holds a shared lock on it. The
//! kernel drops that however the process ends, and a forked child has it from its first instant. So
//! whoever can lock the file alone knows that the job has no process left here, in any namespace.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use logfile::Rank;
use rustix::fs::{self, AtFlags, FallocateFlags, FlockOperation, OFlags};
use rustix::mm::{self, MapFlags};

use super::{Label, Parcel, Spool, location};
use crate::roll_call::Roll;
use crate::settings::Settings;
use crate::sys::dir::{self, Dir, Errno, File, Locked, Result};
use crate::sys::{self, memory, workshop};

pub(super) const STATE: &str = "state";
const STATE_SIZE: usize = 4096;
/// How often a process tries to join a job that another is closing just then.
const ATTEMPTS: u32 = 200;
/// No memory limit that a job could run under gives it a smaller budget than this.
const LEAST_BUDGET: u64 = 256 << 10;

/// What a job's processes on one node share. It starts as zeros.
#[repr(C)]
#[derive(Default)]
pub struct JobState {
    /// The tag of the `iolens run` that the job runs under.
    pub run: AtomicU64,
    /// The id of the part that the job's last process here will deliver.
    closing_id: AtomicU64,
    /// Processes whose data could not be kept.
    pub lost: AtomicU64,
    used: AtomicU64,
    budget: AtomicU64,
    /// Bytes that traces have taken.
    traced: AtomicU64,
    /// Bytes that the library itself read and wrote, which the kernel counts as the job's.
    pub own_io: [AtomicU64; 2],
    /// Segments made so far.
    pub segments: AtomicU32,
    /// Set once the user has been told that the log cannot be written.
    pub warned: AtomicU32,
    /// Set once the user has been told of any trouble.
    pub troubled: AtomicU32,
    /// Set once the ranks have reduced, so that the log needs no word of their ends.
    pub reduced: AtomicU32,
    /// One more than `reduced` was when the node's data was last saved, or zero.
    saved: AtomicU32,
    /// The MPI ranks that are profiled.
    pub roll: Roll,
    /// Set while the budget does not yet heed the job's memory limit. Most jobs never get near it.
    is_rough: AtomicU32,
}

impl JobState {
    /// The state of a process that has no spool.
    pub fn private(settings: &Settings) -> &'static JobState {
        let budget = settings.memory.unwrap_or_else(location::memory_budget);
        alloc::boxed::Box::leak(JobState { budget: budget.into(), ..<_>::default() }.into())
    }

    /// The bytes that the job takes on this node, and its budget.
    #[inline]
    pub fn usage(&self) -> (u64, u64) {
        (self.used.load(Relaxed), self.budget.load(Relaxed))
    }

    /// Accounts for bytes that a process of the job has taken for its segment.
    pub fn charge(&self, bytes: u64) {
        self.charge_stored(bytes);
        if self.used.load(Relaxed) > LEAST_BUDGET
            && self.is_rough.load(Relaxed) != 0
            && let Some(budget) = workshop::run(location::group_budget).flatten()
        {
            self.budget.fetch_min(budget.max(1), Relaxed);
            self.is_rough.store(0, Relaxed);
        }
    }

    /// Accounts for bytes that anyone has stored, who may be under another memory limit.
    pub(super) fn charge_stored(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    /// Whether traces may take `bytes` more. They get a third of the budget, since reading them at
    /// the end takes twice as much again, and half of what a log keeps.
    pub fn grant_trace(&self, bytes: u64) -> bool {
        let limit = (self.budget.load(Relaxed) / 3).min(logfile::TRACE_BUDGET / 2);
        let grant = |traced: u64| traced.checked_add(bytes).filter(|&sum| sum <= limit);
        self.traced.fetch_update(Relaxed, Relaxed, grant).is_ok()
    }

    /// Accounts for bytes given back.
    pub fn refund(&self, bytes: u64) {
        let _ = self.used.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)));
    }

    /// The id of the part that the job's last process here will deliver.
    pub fn closing_id(&self) -> u64 {
        self.closing_id.load(Relaxed)
    }
}

/// Some words of a [`JobState`], read without joining the job.
#[derive(Clone, Copy, Default)]
pub(super) struct Glance {
    pub run: u64,
    pub closing_id: u64,
    pub lost: u64,
    reduced: u32,
    saved: u32,
}

impl Glance {
    pub fn at(job: &Dir) -> Glance {
        job.file(STATE, OFlags::RDONLY).map(|state| Glance::of(&state)).unwrap_or_default()
    }

    fn of(state: &File) -> Glance {
        let mut bytes = [0; size_of::<JobState>()];
        let _ = rustix::io::pread(state, &mut bytes, 0);
        let word = |offset: usize| {
            bytes
                .get(offset..)
                .and_then(<[u8]>::first_chunk)
                .map_or(0, |word| u64::from_ne_bytes(*word))
        };
        let half = |offset: usize| {
            let half = bytes.get(offset..).and_then(<[u8]>::first_chunk);
            half.map_or(0, |half| u32::from_ne_bytes(*half))
        };
        Glance {
            reduced: half(core::mem::offset_of!(JobState, reduced)),
            saved: half(core::mem::offset_of!(JobState, saved)),
            run: word(core::mem::offset_of!(JobState, run)),
            closing_id: word(core::mem::offset_of!(JobState, closing_id)),
            lost: word(core::mem::offset_of!(JobState, lost)),
        }
    }

    /// Whether a save waits for the job's last part to replace it. A later reduction has done that.
    pub fn has_save(&self) -> bool {
        self.saved > self.reduced
    }
}

/// Notes in the `job`'s folder that its data is being saved, and returns its state. `Errno::NOENT`
/// means that it was closed too soon to learn of that.
pub(super) fn mark_saved(user: &Dir, key: u64, job: &Dir) -> Result<File> {
    let (state, mark) = (job.file(STATE, OFlags::RDWR)?, Glance::at(job).reduced + 1);
    rustix::io::pwrite(&state, &mark.to_ne_bytes(), core::mem::offset_of!(JobState, saved) as u64)?;
    check_current(user, key, &state).map(|()| state).map_err(|_| Errno::NOENT)
}

/// A process's hold on its job.
pub struct Member {
    /// The spool.
    pub spool: Spool,
    /// The job's key.
    pub key: u64,
    /// The shared state. It is private zeros once the process has left.
    pub state: &'static JobState,
}

impl Member {
    /// Joins the job with `key` in `spool`, or opens it there.
    pub fn join(spool: &Spool, key: u64, run: u64, settings: &Settings) -> Result<Member> {
        let mut attempts = 0;
        let file = loop {
            match lock_state(spool, key) {
                // The job, or the user's last job, is being closed.
                Err(Errno::NOENT | Errno::AGAIN)
                    if attempts < ATTEMPTS && Dir::open(&spool.base).is_ok() =>
                {
                    attempts += 1;
                    sys::sleep(u64::from(attempts) * 20);
                }
                other => break other?,
            }
        };
        // SAFETY: the kernel chooses the address; the file's blocks are reserved; any bytes are a
        // `JobState`; and the range stays mapped for good.
        let state: &JobState = unsafe {
            let flags = MapFlags::SHARED;
            &*mm::mmap(ptr::null_mut(), STATE_SIZE, memory::READ_WRITE, flags, &file, 0)?.cast()
        };
        if state.budget.load(Relaxed) == 0 {
            let _ = state.closing_id.compare_exchange(0, sys::random(), Relaxed, Relaxed);
            state.run.store(run, Relaxed);
            state.is_rough.store(settings.memory.is_none().into(), Relaxed);
            let budget = settings.memory.unwrap_or_else(|| spool.rough_budget()).max(1);
            let _ = state.budget.compare_exchange(0, budget, Relaxed, Relaxed);
        }
        Ok(Member { spool: spool.clone(), key, state })
    }

    /// The job's folder.
    pub fn folder(&self) -> Result<Dir> {
        self.spool.open()?.enter(&job_name(self.key))
    }

    /// The folder of a rank, made if need be.
    pub fn rank_folder(&self, rank: Rank) -> Result<Dir> {
        let job = self.folder()?;
        if rank == Rank(0) { Ok(job) } else { job.make_private(&rank_name(rank)) }
    }

    /// Whether the spool has a parcel of this job that nobody is delivering.
    pub fn has_stranded_part(&self) -> bool {
        let Ok(user) = self.spool.open() else { return false };
        let is_ours = |name: &str| Label::parse(name).is_some_and(|label| label.key == self.key);
        let is_idle = |name: &String| user.enter(name).ok().and_then(Locked::alone).is_some();
        user.list(is_ours).is_ok_and(|names| names.iter().any(is_idle))
    }

    /// Lets go of the job.
    pub fn release(&self) {
        // SAFETY: the mapping is this member's, and zeros are a `JobState`.
        unsafe { memory::blank(ptr::from_ref(self.state).cast_mut().cast(), STATE_SIZE) };
    }

    /// Lets go of the job, and returns all its data on this node if no other process is left.
    pub fn leave(&self) -> Option<Parcel> {
        self.release();
        seal(&self.spool.open().ok()?, self.key).ok()
    }
}

/// The name of a rank's folder in its job's. Rank 0 uses the job's own, which spares a job of one
/// rank a folder.
pub(super) fn rank_name(rank: Rank) -> String {
    if rank == Rank(0) { ".".into() } else { format!("{rank}") }
}

/// The names of the ranks' folders in a job's, or in a parcel.
pub(super) fn rank_names(job: &Dir) -> Result<Vec<String>> {
    let mut names = job.list(|name| name.parse::<u32>().is_ok())?;
    names.push(rank_name(Rank(0)));
    Ok(names)
}

pub(super) fn job_name(key: u64) -> String {
    format!("{key:016x}")
}

/// Opens the job's state through the user's folder, so that a job which is closed meanwhile is
/// missed and not written into.
fn open_state(user: &Dir, key: u64) -> Result<File> {
    let path = format!("{}/{STATE}", job_name(key));
    let open = || user.file(&path, OFlags::RDWR);
    match open() {
        Err(Errno::NOENT) => {
            user.create(&path).or_else(|e| if e == Errno::EXIST { open() } else { Err(e) })
        }
        other => other,
    }
}

/// Fails if the job was closed between the opening of `state` and its locking.
pub(super) fn check_current(user: &Dir, key: u64, state: &File) -> Result<()> {
    let named = fs::statat(user, format!("{}/{STATE}", job_name(key)), AtFlags::SYMLINK_NOFOLLOW)?;
    if named.st_ino == fs::fstat(state)?.st_ino { Ok(()) } else { Err(Errno::AGAIN) }
}

fn lock_state(spool: &Spool, key: u64) -> Result<File> {
    let user = spool.make()?;
    user.make_private(&job_name(key))?;
    let state = open_state(&user, key)?;
    fs::flock(&state, FlockOperation::NonBlockingLockShared)?;
    check_current(&user, key, &state)?;
    if let Err(error) = reserve(&state) {
        // If nobody else has joined, the folder would stay behind for good.
        drop(state);
        seal(&user, key).map(|parcel| parcel.remove_if_empty(spool)).ok();
        user.prune(&job_name(key));
        spool.prune();
        return Err(error);
    }
    Ok(state)
}

fn reserve(state: &File) -> Result<()> {
    let size = STATE_SIZE as u64;
    if fs::fstat(state)?.st_size as u64 >= size {
        return Ok(());
    }
    if dir::file_size_limit() < size {
        return Err(Errno::FBIG);
    }
    match fs::fallocate(state, FallocateFlags::empty(), 0, size) {
        Err(Errno::NOTSUP) => rustix::io::pwrite(state, &[0], size - 1).map(drop),
        other => other,
    }
}

/// Turns a job that has no process left into a parcel. `Errno::AGAIN` means that it has one.
pub(super) fn seal(user: &Dir, key: u64) -> Result<Parcel> {
    let state = Locked::alone(open_state(user, key)?).ok_or(Errno::AGAIN)?;
    check_current(user, key, &state)?;
    let folder = Locked::alone(user.enter(&job_name(key))?).ok_or(Errno::AGAIN)?;
    let id = Some(Glance::of(&state).closing_id).filter(|&id| id != 0).unwrap_or_else(sys::random);
    let label = Label { key, id, followed_by: None, offered_to: None };
    user.rename(&job_name(key), user, &label.name())?;
    // Only now can no save be noted in it unseen.
    Ok(Parcel { label, folder, glance: Some(Glance::of(&state)) })
}
