//! Room to count in, for a process that will not be able to ask for more.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use once_cell::race::OnceBox;
use segment::arena::Arena;
use sys::dir::File;
use sys::kernel::fd::AsFd;
use sys::kernel::fs::OFlags;
use sys::kernel::process::{Resource, getrlimit};

use super::Means;
use crate::process::{Context, Process, start};

/// Segments that nobody counts in yet, with their names. Forked children share them, and each is
/// taken once. The others are cleared away as files that never became segments.
static SPARES: OnceBox<Vec<(String, Arena)>> = OnceBox::new();

/// How many are made for a program that can fork, and for any other process. A child that confines
/// itself, as each of `man`'s does, is mostly about to run another program.
const FOR_CHILDREN: usize = 64;
const FEW: usize = 4;

/// Addresses that a segment maps ahead, which cost nothing. Half of them hold half a million files.
const MAPPED: usize = 256 << 20;
/// Memory that it takes ahead if it cannot do that later, and can open files.
const BACKED: usize = 16 << 20;
/// A spare has this many times less of each.
const SPARE_SHARE: usize = 32;

/// So many addresses, or fewer under a limit that the job may need all of.
pub(super) fn modest(len: usize) -> usize {
    let limit = getrlimit(Resource::As).current.filter(|&limit| limit != 0);
    limit.map_or(len, |limit| len.min(limit as usize / 64))
}

/// Lets a segment in `file` grow with these `means`. It gets a `share` of the usual room.
pub(in crate::process) fn make_ahead(arena: &Arena, file: &File, means: Means, share: usize) {
    let len = match (means.populate(), means.open()) {
        (true, _) if means.remap() => return,
        (true, _) => MAPPED,
        (false, true) => BACKED,
        (false, false) => BACKED / 16,
    };
    arena.map_ahead(file.as_fd(), modest(len) / share, !means.populate());
}

/// Gives `process` and its children what they will need with these `means`. For the isolated stack.
pub(super) fn provide(context: &Context, process: &Process, means: Means) -> Option<()> {
    let member = context.joined()?;
    let folder = member.rank_folder(context.origin.job.rank).ok()?;
    if let Some(file) = process.name.as_ref().and_then(|it| folder.file(it, OFlags::RDWR).ok()) {
        make_ahead(&process.arena, &file, means, 1);
    }
    if !means.make_segments() {
        let is_program = process.pid == context.origin.command.pid;
        let count = if is_program && means.fork() { FOR_CHILDREN } else { FEW };
        let make = |_| start::make_file(&folder, member, means, SPARE_SHARE);
        SPARES.get_or_init(|| Box::new((0..count).map_while(make).collect()));
    }
    Some(())
}

/// A spare segment that no other process has taken.
pub(in crate::process) fn take_spare() -> Option<(String, Arena)> {
    SPARES.get()?.iter().find_map(|(name, spare)| spare.claim().map(|arena| (name.clone(), arena)))
}
