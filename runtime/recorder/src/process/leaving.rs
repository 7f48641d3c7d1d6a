//! What an ending process does with its counts: it compacts its segment, and the last of a job on its
//! node writes the log. All but [`give_up`] is for the isolated stack.

use alloc::format;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};

use delivery::log_folder::{self, Delivery, Failure, Joiner};
use delivery::spool::{self, Label, Member, Own, Partial, Scope, Staging};
use job::settings::Settings;
use logfile::{Counter, Gap, Job};
use segment::arena::Slab;
use segment::decode::{Reader, decode};
use segment::layout::{flag, state};
use segment::mapped::Table;
use sys::clock::Anchor;
use sys::dir::{Errno, shown};
use sys::wait_for;

use super::means::Means;
use super::{Context, Process, deputy, root, running, start, successor};

/// Fewer bytes of pipes than this could never pass for unseen I/O.
const NOTABLE_BYTES: u64 = 16 << 10;

/// Stops counting in the current segment, and returns it. A root first adds what only it knows.
pub(super) fn retire(context: &'static Context) -> Option<&'static Process> {
    retire_after(context, context.measures(), |_| {})
}

/// The same, once `drain` has seen to the calls that had begun.
fn retire_after(
    context: &'static Context,
    measures: bool,
    drain: impl FnOnce(&Process),
) -> Option<&'static Process> {
    let other = take_other_bytes(context, measures);
    // SAFETY: null, or a leaked `Process`.
    let process = unsafe { root().process.swap(ptr::null_mut(), AcqRel).as_ref() }?;
    drain(process);
    wait_for(100, || !process.shards.others_busy());
    add_totals(context, process, measures, other);
    Some(process)
}

/// Makes the current segment one that may be found with no process, and goes on counting in it.
pub(super) fn step_aside(context: &'static Context) {
    let measures = context.measures();
    context.count_root(-i32::from(measures));
    let other = take_other_bytes(context, measures);
    if let Some(process) = running() {
        add_totals(context, process, measures, other);
        process.arena.header().state.set(state::LEAVING);
    }
}

/// Takes the bytes of pipes that no shard has. It makes a segment if there is anything to put in one.
fn take_other_bytes(context: &Context, measures: bool) -> [u64; 2] {
    let other = [0, 1].map(|direction| root().other[direction].swap(0, Relaxed));
    if running().is_none() && context.recorded && (measures || other[0] + other[1] > NOTABLE_BYTES)
    {
        start::start(state::RUNNING);
    }
    other
}

/// Adds to a segment what is known only at its end. One that `measures` gets the kernel's totals.
fn add_totals(context: &Context, process: &Process, measures: bool, mut other: [u64; 2]) {
    let (slab, state) = (Slab::default(), context.joined().map(|member| member.state));
    if measures {
        context.kernel.advance(|counter, amount| process.add(&slab, counter, amount));
        for (other, own) in other.iter_mut().zip(sys::kernel::io::charged()) {
            *other += own.swap(0, Relaxed);
        }
        if let Some(state) = state {
            let take = |programs| (programs > 0).then_some(0);
            let programs = state.unseen_programs.fetch_update(SeqCst, SeqCst, take).unwrap_or(0);
            process.add(&slab, Counter::UnseenPrograms, programs as u64);
        }
        let job = &context.origin.job;
        if !job.one_node && state.is_none_or(|state| state.reduced.load(Relaxed) == 0) {
            process.flag(flag::OWED);
        }
    }
    if let Some(state) = state {
        let _ = state.counting(process.pid).compare_exchange(process.pid, 0, Relaxed, Relaxed);
    }
    process.add(&slab, Gap::ConfinedProcess.counter(), sys::seccomp::take_blinded().into());
    process.add(&slab, Counter::OtherBytesRead, other[0]);
    process.add(&slab, Counter::OtherBytesWritten, other[1]);
    Table::of(&process.arena).inspect(|mappings| mappings.finish());
    let children = sys::kernel::process::childrens_cpu_time().unwrap_or_default();
    process.arena.header().childrens_time.set(children[0] + children[1]);
    let now = Anchor::now();
    super::lead::finish(process, &slab, now.wall);
    process.arena.header().last_anchor.set(now);
}

/// Retires the segment and leaves the job, which goes on in another image if `replacing`. Unless
/// it `is_first`, the kernel's totals have only grown by the writing of the log, and are left out.
pub(super) fn finish(
    context: &'static Context,
    replacing: bool,
    is_first: bool,
    drain: impl FnOnce(&Process),
) {
    let (job, measures) = (&context.origin.job, is_first && context.measures());
    context.count_root(-i32::from(measures));
    let process = retire_after(context, measures, drain);
    if Means::NOW.are_short() {
        return finish_confined(context, process, replacing);
    }
    match process {
        Some(process) if process.is_spilled() => deliver_alone(context, process),
        Some(process) => {
            process.arena.header().state.set(state::ENDED);
            process.arena.release_pages();
        }
        None => {}
    }
    let Some(member) = context.take_member() else { return };
    if !context.recorded {
        // The kernel charges the root with a launch's I/O too, but that is in a log of its own.
        context.kernel.advance(|counter, bytes| {
            let totals = [Counter::KernelBytesRead, Counter::KernelBytesWritten];
            if let Some(direction) = totals.iter().position(|&total| total == counter) {
                member.state.own_io[direction].fetch_add(bytes, Relaxed);
            }
        });
    }
    let ends_tree = job.root == sys::pid() && job.ranks == 1;
    if successor::is_announced() {
        // A wrapper that has done nothing leaves the naming of the job to its program.
        if ends_tree && let Ok(folder) = member.rank_folder(job.rank) {
            let _ = spool::discard_if_idle(folder, member.state);
        }
        return member.release();
    }
    // The root of a tree is mostly its last process, and then has nothing to compact.
    if !ends_tree
        && let Some(process) = process
        && let Ok(folder) = member.rank_folder(job.rank)
    {
        spool::compact_if_due(folder, member.state, process.arena.size());
    }
    let own = process.filter(|it| !it.is_spilled()).map(Process::own);
    let was_last = leave(context, member, own, replacing);
    if !was_last && !replacing && job.root == sys::pid() {
        deputy::leave_behind(context, member);
    }
    // A daemon may stay for days, and the user looks for the log now.
    if !was_last
        && ends_tree
        && !context.has_changed_user()
        && let Some(member) = context.member()
    {
        context.take_member();
        if let Ok(Some((staging, partial))) = Staging::interim(member) {
            deliver(context, member, staging, Ok(Some(partial)));
        }
        leave(context, member, None, replacing);
    }
}

/// Ends an image that is short of means, with its retired segment.
fn finish_confined(context: &Context, process: Option<&Process>, replacing: bool) {
    process.inspect(|process| process.arena.header().state.set(state::ENDED));
    // The user looks for the log as soon as the root has ended.
    if !replacing && context.origin.job.root == sys::pid() {
        deputy::summon(context);
    }
}

/// What is left to do if [`finish`] had no memory: the process must not pass for a killed one.
pub(super) fn give_up(context: &Context, process: Option<&Process>) {
    root().process.store(ptr::null_mut(), Relaxed);
    if let Some(process) = process {
        process.arena.header().state.set(state::ENDED);
        // Its file may be in a staging folder already, where the job's last process does not see it.
        if process.is_spilled() && process.name.is_some() {
            context.admit_loss();
        }
        context.say_once("no memory is left to write the log; run `iolens recover`");
    }
}

/// Leaves the job, writes its log if this was its last process here, and tells whether it was.
fn leave(context: &Context, member: &Member, own: Option<Own<'_>>, replacing: bool) -> bool {
    let warned = member.state.warned.load(Relaxed);
    let Some(staging) = member.leave() else { return false };
    if warned != 0 {
        member.state.warned.store(warned, Relaxed);
    }
    if !replacing {
        sys::deadline::expect_exit();
    }
    match staging.open(own) {
        // The next image may yet run long enough, or start MPI, and its log needs these counts.
        Ok(Some(partial)) if replacing && !partial.is_wanted() && partial.has_calls() => {
            if let Some(member) = context.member() {
                let _ = staging.carry_over(partial, member);
                context.take_member().inspect(|member| member.release());
            }
        }
        partial => deliver(context, member, staging, partial),
    }
    true
}

fn deliver(
    context: &Context,
    member: &Member,
    staging: Staging,
    partial: Result<Option<Partial>, Errno>,
) {
    let mut partial = partial.map_err(|error| Failure::Spool(member.spool.path(), error));
    // A command that is not wanted by itself is in its script's log, once another has made that.
    let Settings { min_time, mpi_only, .. } = context.settings;
    if let Ok(Some(partial)) = &mut partial
        && (min_time > 0 || mpi_only)
        && context.is_script()
        && partial.is_worth_a_log()
        && member.spool.gets_log(member.key, partial.is_wanted())
    {
        partial.destination.terms.waive();
    }
    let had_trouble = context.has_had_trouble() || member.state.warned.load(Relaxed) != 0;
    match send(context, Some(member), partial) {
        Ok(()) => {
            staging.remove(&member.spool);
            // The log folder may have come back since an earlier part could not be delivered.
            if had_trouble && member.has_stranded_part() {
                let scope = Scope { key: Some(member.key), ..Scope::default() };
                spool::recover(&member.spool, scope, &context.settings);
            }
        }
        // No `recover` could deliver it either, since that acts as this user.
        Err(Failure::Folder(_, Errno::ACCESS)) if context.has_changed_user() => {
            staging.remove(&member.spool)
        }
        Err(_) => {}
    }
}

/// Sends a segment that no other process can read whole.
fn deliver_alone(context: &Context, process: &Process) {
    let (member, label) = (context.joined(), Label::new(context.origin.job.identity.key));
    let staging = member.zip(process.name.as_deref()).and_then(|(member, name)| {
        let staging = Staging::make(&member.spool, label).ok()?;
        let folder = member.rank_folder(context.origin.job.rank).ok()?;
        staging.take(&folder, name).ok()?;
        member.state.refund(process.arena.size());
        Some(staging)
    });
    process.arena.header().state.set(state::ENDED);
    if process.name.is_some() && staging.is_none() {
        // Its file is out of reach, and will be delivered as far as it goes.
        return;
    }
    let mut partial = decode(&process.arena, Reader::Owner, &context.secrets())
        .map(|partial| label.stamp(partial));
    // Nothing keeps these counts until it is known whether the job gets a log.
    if context.origin.job.root != sys::pid() {
        partial.iter_mut().for_each(|partial| partial.destination.terms.waive());
    }
    if send(context, None, Ok(partial)).is_err() {
        return;
    }
    // Another user's counts go to a log of that user's, and so are missing from the job's.
    if !context.has_changed_user() || member.is_some_and(|member| member.folder().is_ok()) {
        process.delivered();
    }
    if let Some((member, staging)) = member.zip(staging) {
        staging.remove(&member.spool);
    }
}

/// Delivers a part, or says why it cannot. `keeper` then holds the data.
fn send(
    context: &Context,
    keeper: Option<&Member>,
    partial: Result<Option<Partial>, Failure>,
) -> Result<(), Failure> {
    let sent = partial.and_then(|partial| {
        let is_serial = |job: &Job| job.ranks <= 1 && !job.uses_mpi();
        let is_command = context.is_script() && partial.iter().all(|it| is_serial(&it.profile.job));
        let sender = if is_command { Joiner::Command } else { Joiner::Node };
        log_folder::deliver(partial.into_iter().collect(), sender)
    });
    announce(context, keeper, sent).map(drop)
}

/// Says what there is to say of a log that was written, or could not be. It tells whether it was.
pub(super) fn announce(
    context: &Context,
    keeper: Option<&Member>,
    sent: Result<Delivery, Failure>,
) -> Result<bool, Failure> {
    let delivery = sent.inspect_err(|failure| context.complain(keeper, failure))?;
    let Delivery::Written(path) = delivery else { return Ok(false) };
    root().has_logged.store(true, Relaxed);
    context.warn_if_unshared(&path);
    if context.settings.verbose {
        context.say(&format!("wrote {}", shown(&path)));
    }
    Ok(true)
}
