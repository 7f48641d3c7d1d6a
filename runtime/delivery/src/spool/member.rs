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

use job::JobState;
use job::settings::Settings;
use logfile::Rank;
use secrets::Secrets;
use sys::dir::{self, Dir, Errno, File, Locked, Result};
use sys::kernel::fs::{self, AtFlags, FallocateFlags, FlockOperation, OFlags};
use sys::kernel::io;
use sys::kernel::mm::{self, MapFlags};
use sys::memory;

use super::Spool;

pub(super) const STATE: &str = "state";
const STATE_SIZE: usize = 4096;
const _: () = assert!(size_of::<JobState>() <= STATE_SIZE);
/// How often a process tries to join a job that another is closing just then. That takes 5 s in all,
/// since on a crowded node the other may have lost its core, and one that cannot join is lost to a kill.
const ATTEMPTS: u32 = 700;
/// The longest that a program is given to load, in seconds.
const LOADING: u64 = 60;

/// Some words of a [`JobState`], read without joining the job.
#[derive(Clone, Default)]
pub(super) struct StateCopy {
    pub run: u64,
    pub closing_id: u64,
    pub lost: u64,
    pub segments: u32,
    pub reduced: u32,
    saved: u32,
    pub secrets: Secrets,
    /// The processes whose next image has not joined.
    pub awaited: Vec<u32>,
    awaited_since: u32,
    pub unwatched_root: u32,
}

impl StateCopy {
    pub fn at(job: &Dir) -> StateCopy {
        job.file(STATE, OFlags::RDONLY).map(|state| StateCopy::of(&state)).unwrap_or_default()
    }

    /// The secrets of the running job with `key`, for a staging folder that has no state of its own.
    pub fn secrets_beside(staging: &Dir, key: u64) -> Secrets {
        let state = staging.file(&format!("../{}/{STATE}", job_name(key)), OFlags::RDONLY);
        state.map(|state| StateCopy::of(&state).secrets).unwrap_or_default()
    }

    pub fn of(state: &File) -> StateCopy {
        let mut bytes = [0; size_of::<JobState>()];
        let _ = io::pread(state, &mut bytes, 0);
        let state: JobState = zerocopy::transmute!(bytes);
        let awaited = state.awaited.iter().map(|pid| pid.load(Relaxed));
        StateCopy {
            run: state.run.load(Relaxed),
            closing_id: state.closing_id.load(Relaxed),
            lost: state.lost.load(Relaxed),
            segments: state.segments.load(Relaxed),
            reduced: state.reduced.load(Relaxed),
            saved: state.saved.load(Relaxed),
            secrets: state.secrets(),
            awaited: awaited.filter(|&pid| pid != 0).collect(),
            awaited_since: state.awaited_since.load(Relaxed),
            unwatched_root: state.unwatched_root.load(Relaxed),
        }
    }

    /// Whether a process is between two images, and so holds no lock. Its id may be another
    /// namespace's, or its next image may not load the library after all, so that has a limit.
    pub fn awaits_image(&self) -> bool {
        let now = || sys::time::wall().0 / logfile::NANOS_PER_SECOND;
        self.awaited.iter().any(|&pid| !sys::ids::has_ended(pid, pid))
            && now().abs_diff(self.awaited_since.into()) < LOADING
    }

    /// Whether a save waits for the job's last part to replace it. A later reduction has done that.
    pub fn has_save(&self) -> bool {
        self.saved > self.reduced
    }
}

/// Notes in the `job`'s folder that its data is being saved. `Errno::NOENT` means that it was
/// closed too soon to learn of that.
pub(super) fn mark_saved(user: &Dir, key: u64, job: &Dir) -> Result<()> {
    let (state, mark) = (job.file(STATE, OFlags::RDWR)?, StateCopy::at(job).reduced + 1);
    io::pwrite(&state, &mark.to_ne_bytes(), core::mem::offset_of!(JobState, saved) as u64)?;
    check_current(user, key, &state).map_err(|_| Errno::NOENT)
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
        let state = map_state(&file)?;
        if state.budget.load(Relaxed) == 0 {
            let _ = state.closing_id.compare_exchange(0, sys::random(), Relaxed, Relaxed);
            state.run.store(run, Relaxed);
            state.is_rough.store(settings.memory.is_none().into(), Relaxed);
            let budget = settings.memory.unwrap_or_else(|| spool.rough_budget()).max(1);
            let _ = state.budget.compare_exchange(0, budget, Relaxed, Relaxed);
        }
        Ok(Member { spool: spool.clone(), key, state })
    }

    /// Joins a job that is open already, with as few kinds of system call as can be. Where a filter
    /// forbids the lock, it counts in the job but does not keep it open.
    pub fn attach(spool: &Spool, key: u64) -> Result<Member> {
        let user = spool.open()?;
        let file = user.enter(&job_name(key))?.file(STATE, OFlags::RDWR)?;
        let locked = fs::flock(&file, FlockOperation::NonBlockingLockShared);
        match locked.and_then(|()| check_current(&user, key, &file)) {
            Ok(()) | Err(Errno::NOSYS) if fs::fstat(&file)?.st_size as usize >= STATE_SIZE => {
                Ok(Member { spool: spool.clone(), key, state: map_state(&file)? })
            }
            _ => Err(Errno::AGAIN),
        }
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

    /// Lets go of the job.
    pub fn release(&self) {
        // SAFETY: the mapping is this member's, and zeros are a `JobState`.
        unsafe { memory::blank(ptr::from_ref(self.state).cast_mut().cast(), STATE_SIZE) };
    }
}

fn map_state(file: &File) -> Result<&'static JobState> {
    let flags = MapFlags::SHARED;
    // SAFETY: the kernel chooses the address; the file's blocks are reserved; any bytes are a
    // `JobState`; and the range stays mapped for good.
    Ok(unsafe {
        &*mm::mmap(ptr::null_mut(), STATE_SIZE, memory::READ_WRITE, flags, file, 0)?.cast()
    })
}

/// The name of a rank's folder in its job's. Rank 0 uses the job's own, which spares a job of one
/// rank a folder.
pub(super) fn rank_name(rank: Rank) -> String {
    if rank == Rank(0) { ".".into() } else { format!("{rank}") }
}

/// The names of the ranks' folders in a job's, or in a staging folder.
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
pub(super) fn open_state(user: &Dir, key: u64) -> Result<File> {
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
        if let Some(_alone) = Locked::alone(&state)
            && check_current(&user, key, &state).is_ok()
        {
            let _ = user.remove(&format!("{}/{STATE}", job_name(key)));
        }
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
        Err(Errno::NOTSUP) => io::pwrite(state, &[0], size - 1).map(drop),
        other => other,
    }
}
