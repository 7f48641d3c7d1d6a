//! Making the file in the spool that holds a segment.

use alloc::format;
use alloc::string::String;

use delivery::spool::{Member, SEGMENT, UNLOCKED};
use segment::arena::{self, Arena};
use sys::dir::{self, File};
use sys::kernel::fd::AsFd;
use sys::kernel::fs::{self, FlockOperation};
use sys::kernel::process::{Resource, getrlimit};
use sys::seccomp;

use super::means::Means;

/// How often a process tries to make a file that compactions keep taking away.
const ATTEMPTS: u32 = 16;

/// Addresses that a segment maps ahead, which cost nothing. Half of them hold half a million files.
const MAPPED: usize = 256 << 20;
/// Memory that it takes ahead if it cannot do that later, and can open files.
const BACKED: usize = 16 << 20;

/// Makes a segment's file in a rank's `folder`. Its mapping alone then holds the lock that shows it
/// to be live. If `means` will be short, it gets a `share` of the room that is made for that.
pub(super) fn make_file(
    folder: &dir::Dir,
    member: &Member,
    means: Means,
    share: usize,
) -> Option<(String, Arena)> {
    if dir::file_size_limit() < arena::extent(1)
        || seccomp::is_used() && !Means::NOW.make_segments()
    {
        return None;
    }
    let (name, file) = create_locked(folder)?;
    let (_, budget) = member.state.usage();
    // What keeps the totals exact may go past the budget.
    let len =
        budget.saturating_add(budget / 2 + (1 << 20)).min(dir::file_size_limit()).min(1 << 35);
    let arena =
        dir::extend(&file, len).ok().and_then(|()| Arena::shared(file.as_fd(), len, member.state));
    match &arena {
        Some(arena) if means.are_short() => make_ahead(arena, &file, means, share),
        Some(_) => {}
        None => _ = folder.remove(&name),
    }
    Some((name, arena?))
}

/// A new file with its lock. Until it has that, a compaction may take it for a killed process's.
fn create_locked(folder: &dir::Dir) -> Option<(String, File)> {
    if seccomp::is_used() && !Means::NOW.lock() {
        let name = format!("{UNLOCKED}{:016x}{SEGMENT}", sys::random());
        return folder.create(&name).ok().map(|file| (name, file));
    }
    for _ in 0..ATTEMPTS {
        let name = format!("{:016x}{SEGMENT}", sys::random());
        let file = folder.create(&name).ok()?;
        if fs::flock(&file, FlockOperation::NonBlockingLockShared).is_ok()
            && fs::fstat(&file).is_ok_and(|stat| stat.st_nlink > 0)
        {
            return Some((name, file));
        }
        let _ = folder.remove(&name);
    }
    None
}

/// So many addresses, or fewer under a limit that the job may need all of.
pub(super) fn modest(len: usize) -> usize {
    let limit = getrlimit(Resource::As).current.filter(|&limit| limit != 0);
    limit.map_or(len, |limit| len.min(limit as usize / 64))
}

/// Lets a segment in `file` grow with these `means`. It gets a `share` of the usual room.
pub(super) fn make_ahead(arena: &Arena, file: &File, means: Means, share: usize) {
    let len = match (means.populate(), means.open()) {
        (true, _) if means.remap() => return,
        (true, _) => MAPPED,
        (false, true) => BACKED,
        (false, false) => BACKED / 16,
    };
    arena.map_ahead(file.as_fd(), modest(len) / share, !means.populate());
}
