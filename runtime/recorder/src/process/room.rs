//! Room to count in, for a process that will not be able to ask for more.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use once_cell::race::OnceBox;
use segment::arena::Arena;
use sys::kernel::fs::OFlags;

use super::file::{make_ahead, make_file};
use super::means::Means;
use super::{Context, Process};

/// Segments that nobody counts in yet, with their names. Forked children share them, and each is
/// taken once. The others are cleared away as files that never became segments.
static SPARES: OnceBox<Vec<(String, Arena)>> = OnceBox::new();

/// How many are made for a program that can fork, and for any other process. A child that confines
/// itself, as each of `man`'s does, is mostly about to run another program.
const FOR_CHILDREN: usize = 64;
const FEW: usize = 4;

/// A spare has this many times less room made ahead than another segment.
const SPARE_SHARE: usize = 32;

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
        let make = |_| make_file(&folder, member, means, SPARE_SHARE);
        SPARES.get_or_init(|| Box::new((0..count).map_while(make).collect()));
    }
    Some(())
}

/// A spare segment that no other process has taken.
pub(super) fn take_spare() -> Option<(String, Arena)> {
    SPARES.get()?.iter().find_map(|(name, spare)| spare.claim().map(|arena| (name.clone(), arena)))
}
