//! Making a process's segment: in the spool, or else in private memory.

use alloc::boxed::Box;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use delivery::spool::{self, Member};
use segment::arena::{Arena, Slab};
use segment::layout::{MAGIC, U8, flag};
use segment::names::{Names, Place};
use sys::clock::Anchor;
use sys::{isolated, seccomp};

use super::file::make_file;
use super::means::Means;
use super::{Context, Process, WorkingFolder, context, room, root, running, vfork_parent};

/// The latest segment of this process or of its parent, unless the working folder has changed since.
static LATEST: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// The segment for a counted call that found none.
#[cold]
pub(super) fn on_first_call() -> Option<&'static Process> {
    let (root, context) = (root(), context()?);
    if root.broken.load(Relaxed) {
        return None;
    }
    root.stage.admit(|state| {
        let process = running().or_else(|| isolated::run(|| start(state)).flatten());
        if process.is_some() {
            isolated::run(|| compact_for_others(context));
        } else if !root.broken.swap(true, Relaxed) {
            context.admit_loss();
            context.say_once("no memory is left to count in, so this process is not recorded");
        }
        process
    })
}

/// Workers that are always killed never compact, so each new one compacts for those before it.
fn compact_for_others(context: &Context) {
    if let Some(member) = context.joined().filter(|_| !Means::NOW.are_short())
        && member.state.segments.fetch_add(1, Relaxed) > 0
        && let Ok(folder) = member.rank_folder(context.origin.job.rank)
    {
        spool::compact_if_due(folder, member.state, 0);
    }
}

/// Makes a segment in `state` the current one, unless another thread is quicker. For the isolated stack.
pub(super) fn start(state: u32) -> Option<&'static Process> {
    let (root, context) = (root(), context()?);
    let member = context.member();
    let process: &Process = Box::leak(Box::new(Process::make(context, member)?));
    // Any descriptor from before this segment may be shared with another process.
    super::share_all();
    let fresh = ptr::from_ref(process).cast_mut();
    if root.process.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire).is_err() {
        if let (Some(member), Some(name)) = (member, &process.name) {
            member.rank_folder(context.origin.job.rank).and_then(|folder| folder.remove(name)).ok();
            member.state.refund(process.arena.size());
        }
        return running();
    }
    if seccomp::is_used() {
        note_segment(process);
    }
    if root.had_segment.swap(true, Relaxed) {
        process.flag(flag::SEQUEL);
    }
    process.presumed_lost_in.inspect(|job| _ = job.lost.fetch_add(1, Relaxed));
    member.inspect(|member| member.state.counting(process.pid).store(process.pid, Relaxed));
    process.arena.header().state.set(state);
    // Only now is it a segment to others, so one that lost the race never passes for a process.
    process.arena.header().magic.store(MAGIC, Release);
    process.admit_helper();
    Some(process)
}

impl Process {
    fn make(context: &'static Context, member: Option<&Member>) -> Option<Process> {
        let own = member.and_then(|member| {
            make_file(&member.rank_folder(context.origin.job.rank).ok()?, member, Means::NOW, 1)
        });
        let (name, shared) = own.or_else(room::take_spare).unzip();
        let arena = shared.or_else(|| Arena::private(context.private_state()))?;
        let pid = vfork_parent().map_or_else(sys::pid, |(pid, _)| pid);
        let (header, anchor) = (arena.header(), Anchor::now());

        let origin = spool::with_checksum(postcard::to_allocvec(&context.origin).ok()?);
        let at = arena.take::<U8>(origin.len())?;
        arena.slice(at, origin.len())?.iter().zip(&origin).for_each(|(cell, &byte)| cell.set(byte));
        header.origin.set(at);
        header.origin_len.set(origin.len() as u32);
        header.pid.set(pid);
        let is_image = pid == context.origin.command.pid;
        header.start.set(if is_image { context.origin.command.start } else { anchor.wall }.0);
        header.first_anchor.set(context.first_anchor);
        header.last_anchor.set(anchor);
        context.describe_world(header);
        super::lead::describe(header);
        let names = Names { arena: &arena, slab: &Slab::default() };
        names.plant(&context.rules())?;
        let working_folder = working_folder(names);
        let presumed_lost_in = member.filter(|_| name.is_none()).map(|member| member.state);
        let (shards, name_index, failed_names) = Default::default();
        Some(Process {
            arena,
            shards,
            pid,
            working_folder,
            name_index,
            failed_names,
            answered: 0.into(),
            name,
            presumed_lost_in,
        })
    }
}

/// Takes note of a new segment, for the sake of children that cannot ask for the working folder.
pub(super) fn note_segment(process: &'static Process) {
    // Pairs with the load below.
    LATEST.store(ptr::from_ref(process).cast_mut(), Release);
}

/// To be called if the working folder changes while there is no segment to follow that in.
pub fn lose_working_folder() {
    LATEST.store(ptr::null_mut(), Relaxed);
}

/// What a new segment's process knows of the working folder from the one before.
fn working_folder(names: Names<'_>) -> WorkingFolder {
    // SAFETY: null, or a leaked `Process`.
    let place = unsafe { LATEST.load(Acquire).as_ref() }.and_then(|earlier| {
        let WorkingFolder { known, reckoned, .. } = &earlier.working_folder;
        let place = [known, reckoned].into_iter().find_map(|it| Place::from_bits(it.load(Relaxed)));
        names.adopt(&earlier.arena, place?)
    });
    WorkingFolder { reckoned: place.map_or(0, Place::bits).into(), ..WorkingFolder::default() }
}
