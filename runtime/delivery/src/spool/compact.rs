//! A folder of segments and compacted segments: finding those whose process has ended, reading
//! them, and compacting them into a few files, so that a job that keeps starting workers does not
//! keep growing.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use secrets::Secrets;
use segment::arena::{self, Arena};
use segment::decode::{Reader, decode};
use segment::layout::state;
use sys::dir::{Dir, Errno, Locked, Result};
use sys::ids;
use sys::kernel::fs::OFlags;
use sys::wait_for;

use super::member::STATE;
use super::segment_file::{self, Peek, SEGMENT};
use super::{JobState, Partial};

/// How the name of a segment starts if a filter kept its process from locking it. Until it says
/// that it has ended, or its job has, it is taken to be live.
pub const UNLOCKED: &str = "unlocked-";
pub(super) const COMPACTED: &str = ".compacted";
/// A compacted segment that is being written.
const DRAFT: &str = ".draft";
/// A compacted segment that is whole, while the files that it replaces may still be there.
pub(super) const FRESH: &str = ".fresh";

/// Small segments are left until a rank has this many, since a compaction has a large fixed cost.
const BATCH: usize = 8;
/// How long a parent gets to say how its child has ended, in milliseconds.
const REPORT: u32 = 20;
/// The most that a small segment takes.
const SMALL: u64 = 64 << 10;

/// The calling process's own segment, which it reads from memory, private chunks and all.
#[derive(Clone, Copy)]
pub struct Own<'a> {
    /// Its name in the spool, if it has a file.
    pub name: Option<&'a str>,
    /// Its memory.
    pub arena: &'a Arena,
}

/// A segment or a compacted segment.
pub(super) struct Source {
    pub name: String,
    /// What it takes of the job's budget.
    pub size: u64,
}

/// The folder's compacted segments, and those of its segments whose process has ended, or all of
/// them if the job is over, and so has no state. It first clears away what was killed half way
/// through a compaction or a start. The folder must be locked.
pub(super) fn survey(folder: &Dir, job: Option<&JobState>) -> Result<Vec<Source>> {
    survey_among(folder, folder.list(|_| true)?, job, None)
}

/// The same for a folder that has `names`. The caller's `own` segment has ended, and need not be
/// looked at, nor its size known.
pub(super) fn survey_among(
    folder: &Dir,
    mut names: Vec<String>,
    job: Option<&JobState>,
    own: Option<&str>,
) -> Result<Vec<Source>> {
    if let Some(fresh) = names.iter().find(|name| name.ends_with(FRESH)) {
        let replaced = Partial::read(&folder.read(fresh)?).map(|(_, replaced)| replaced);
        let left = replaced.into_iter().flatten().filter(|name| names.contains(name));
        let left: Vec<_> = left.map(|name| Source { size: weight(folder, &name), name }).collect();
        commit(folder, job, fresh, &left)?;
        names = folder.list(|_| true)?;
    }
    let mut sources = Vec::new();
    for name in names {
        if name.ends_with(DRAFT) {
            folder.remove(&name)?;
        } else if name.ends_with(COMPACTED) {
            sources.push(Source { size: folder.size(&name)?, name });
        } else if Some(&*name) == own {
            sources.push(Source { name, size: 0 });
        } else if name.ends_with(SEGMENT) {
            let file = match folder.file(&name, OFlags::RDONLY) {
                Err(Errno::NOENT) => continue,
                other => other?,
            };
            let header = segment_file::peek(&file)?;
            if name.starts_with(UNLOCKED) && job.is_some() && header.state != state::ENDED {
                continue;
            }
            if header.magic == 0 {
                // A maker that has yet to lock it finds it taken or gone, and makes another.
                let Some(file) = Locked::alone(file) else { continue };
                let header = segment_file::peek(&file)?;
                if header.magic == 0 {
                    discard(folder, job, &Source { name, size: arena::extent(header.chunks) })?;
                } else {
                    sources.push(Source { name, size: arena::extent(header.chunks) });
                }
            } else if header.state == state::ENDED
                || job
                    .is_none_or(|job| Locked::alone(file).is_some() && is_fate_known(job, &header))
            {
                sources.push(Source { name, size: arena::extent(header.chunks) });
            }
        }
    }
    Ok(sources)
}

/// Whether a segment whose process is gone may be read now. Its parent may yet say that it left by
/// an inline system call and was not killed. That is not waited for where memory is short.
fn is_fate_known(job: &JobState, header: &Peek) -> bool {
    let (slot, (used, budget)) = (job.counting(header.pid), job.usage());
    let is_reported = || slot.load(Acquire) != header.pid;
    if header.state != state::RUNNING || is_reported() || used > budget / 2 {
        return true;
    }
    if !ids::has_ended(header.pid, header.pid) {
        return false;
    }
    // It has been reaped, and if that was through a hook, the report is moments away. Acquire pairs
    // with the parent's freeing of the slot, which follows its change to the segment.
    wait_for(REPORT, is_reported);
    let _ = slot.compare_exchange(header.pid, 0, Relaxed, Relaxed);
    true
}

/// What a segment or a compacted segment takes of the job's budget.
fn weight(folder: &Dir, name: &str) -> u64 {
    let of_segment = |file| Ok(arena::extent(segment_file::peek(&file)?.chunks));
    let segment = name.ends_with(SEGMENT).then(|| folder.file(name, OFlags::RDONLY));
    segment.map_or_else(|| folder.size(name), |file| file.and_then(of_segment)).unwrap_or(0)
}

/// Removes a source. A kill mostly strikes during a system call, which then still completes, so the
/// budget hears of each step just before it.
fn discard(folder: &Dir, job: Option<&JobState>, source: &Source) -> Result<()> {
    job.inspect(|job| job.refund(source.size));
    match folder.remove(&source.name) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => {
            job.inspect(|job| job.charge_stored(source.size));
            Err(error)
        }
    }
}

fn commit(folder: &Dir, job: Option<&JobState>, fresh: &str, replaced: &[Source]) -> Result<()> {
    replaced.iter().try_for_each(|source| discard(folder, job, source))?;
    folder.rename(fresh, folder, &fresh.replace(FRESH, COMPACTED))
}

/// A source's data; none if it is damaged. An error may pass, so the source must then be kept.
fn load(folder: &Dir, name: &str, secrets: &Secrets) -> Result<Option<Partial>> {
    if name.ends_with(COMPACTED) {
        Ok(Partial::read_masked(&folder.read(name)?, secrets).map(|(partial, _)| partial))
    } else {
        segment_file::read(folder, name, secrets)
    }
}

/// The data of `sources` and of `own` as one, and the number of sources that were damaged.
pub(super) fn gather(
    folder: &Dir,
    sources: &[Source],
    own: Option<Own<'_>>,
    secrets: &Secrets,
) -> Result<(Option<Partial>, u64)> {
    match own {
        Some(own) if sources.iter().all(|source| Some(&*source.name) == own.name) => {
            let partial = decode(own.arena, Reader::Owner, secrets);
            let damaged = u64::from(partial.is_none());
            Ok((partial, damaged))
        }
        _ => gather_several(folder, sources, own, secrets),
    }
}

/// It stands apart because a lone process would pay for the pages of its large frame.
#[inline(never)]
fn gather_several(
    folder: &Dir,
    sources: &[Source],
    own: Option<Own<'_>>,
    secrets: &Secrets,
) -> Result<(Option<Partial>, u64)> {
    let (mut failure, mut damaged) = (Ok(()), 0);
    let others =
        sources.iter().filter(|source| Some(&*source.name) != own.and_then(|own| own.name));
    let loaded = others
        .map_while(|source| load(folder, &source.name, secrets).map_err(|e| failure = Err(e)).ok());
    let partials = loaded.chain(own.map(|own| decode(own.arena, Reader::Owner, secrets)));
    let partial = Partial::join(
        partials.inspect(|partial| damaged += u64::from(partial.is_none())).flatten(),
    );
    failure.map(|()| (partial, damaged))
}

/// Puts `partial` into a locked folder of `job` as a compacted segment, in the place of `replaced`.
pub(super) fn store(
    folder: &Dir,
    job: &JobState,
    partial: &Partial,
    replaced: &[Source],
) -> Result<u64> {
    let names: Vec<String> = replaced.iter().map(|source| source.name.clone()).collect();
    let stem = format!("{:016x}", sys::random());
    let (draft, fresh) = (format!("{stem}{DRAFT}"), format!("{stem}{FRESH}"));
    let size =
        partial.write(folder.create(&draft)?, &names).inspect_err(|_| _ = folder.remove(&draft))?;
    job.charge_stored(size);
    folder.rename(&draft, folder, &fresh).inspect_err(|_| job.refund(size))?;
    commit(folder, Some(job), &fresh, replaced).map(|()| size)
}

/// Compacts the segments of a rank's ended processes into one. If another process is doing that, it
/// is left to that one; if it fails, the segments stay as they are.
pub fn compact(folder: Dir, job: &JobState) {
    let Some(folder) = Locked::alone(folder) else { return };
    // Workers end together, so some will have found the lock taken during the first round.
    for _ in 0..3 {
        if compact_once(&folder, job) != Ok(true) {
            break;
        }
    }
}

/// The same, unless there is too little to gain: the caller's segment of `own_size` bytes is small,
/// the rank has few others, and the job is far from its budget.
pub fn compact_if_due(folder: Dir, job: &JobState, own_size: u64) {
    let ((used, budget), mut segments) = (job.usage(), 0);
    let is_batch = |name: &str| {
        segments += usize::from(name.ends_with(SEGMENT));
        segments >= BATCH
    };
    if own_size > SMALL || used > budget / 16 || folder.any(is_batch) == Ok(true) {
        compact(folder, job);
    }
}

/// Empties a rank's folder if all its processes have ended, and together are not worth a log.
pub fn discard_if_idle(folder: Dir, job: &JobState) -> Result<()> {
    let Some(folder) = Locked::alone(folder) else { return Ok(()) };
    let sources = survey(&folder, Some(job))?;
    if sources.len() == folder.list(|name| name != STATE)?.len()
        && let (Some(partial), 0) = gather(&folder, &sources, None, &job.secrets())?
        && !partial.is_worth_a_log()
    {
        sources.iter().try_for_each(|source| discard(&folder, Some(job), source))?;
    }
    Ok(())
}

fn compact_once(folder: &Dir, job: &JobState) -> Result<bool> {
    let (taken, compacted): (Vec<_>, Vec<_>) =
        survey(folder, Some(job))?.into_iter().partition(|source| source.name.ends_with(SEGMENT));
    let (Some(new), damaged) = gather(folder, &taken, None, &job.secrets())? else {
        return Ok(false);
    };
    absorb(folder, job, (new, damaged), taken, compacted).map(|()| true)
}

/// Adds data from outside the job to a locked folder.
pub(super) fn add(folder: &Dir, job: &JobState, partial: Partial) -> Result<()> {
    let mut compacted = survey(folder, Some(job))?;
    compacted.retain(|source| source.name.ends_with(COMPACTED));
    absorb(folder, job, (partial, 0), Vec::new(), compacted)
}

/// Stores the data that was gathered from the sources `taken`, in place of those and of the smaller
/// `compacted`.
fn absorb(
    folder: &Dir,
    job: &JobState,
    (new, damaged): (Partial, u64),
    mut taken: Vec<Source>,
    mut compacted: Vec<Source>,
) -> Result<()> {
    // Only compacted segments that are not much larger are merged in, so that a small process never
    // pays for rewriting a large job's data, and there are logarithmically few compacted segments.
    compacted.sort_unstable_by_key(|one| one.size);
    let mut size = new.size();
    let fits = |one: &&Source| {
        let fits = one.size <= 2 * size + 8192;
        size += one.size;
        fits
    };
    compacted.truncate(compacted.iter().take_while(fits).count());
    let (old, also_damaged) = gather(folder, &compacted, None, &job.secrets())?;
    let Some(mut partial) = Partial::join([new].into_iter().chain(old)) else { return Ok(()) };
    partial.admit_loss(damaged + also_damaged);
    taken.append(&mut compacted);
    store(folder, job, &partial, &taken).map(drop)
}
