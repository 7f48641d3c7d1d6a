//! The end of a process. It folds its segment; the last of a job on its node writes the log.

use alloc::format;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};

use logfile::Counter;
use once_cell::race::OnceRef;
use rustix::fs::{self, Access, OFlags};

use super::{Context, Process, Root, context, root, running, vfork_parent};
use crate::clock::Anchor;
use crate::publish::{Failure, publish};
use crate::segment::arena::Slab;
use crate::segment::harvest::{Reader, harvest};
use crate::segment::layout::{flag, state};
use crate::spool::{self, Bundle, Label, Member, Parcel};
use crate::sys::dir::{Dir, Errno, shown};
use crate::sys::{self, thread, workshop};

/// Fewer bytes of pipes than this could never pass for unseen I/O.
const NOTABLE_BYTES: u64 = 16 << 10;
/// The most descriptors that ending holds at once.
const DESCRIPTORS_NEEDED: usize = 8;

static REARM: OnceRef<'static, fn() -> bool> = OnceRef::new();

/// Names the function that arranges for [`exiting`] to be called once more, and tells whether it could.
/// An exit handler that runs after the library's needs that, if it does I/O.
pub fn on_late_start(rearm: &'static fn() -> bool) {
    let _ = REARM.set(rearm);
}

/// Whether a segment may be made. Once the process is ending, only the ending thread's calls are
/// sure to be followed by another [`exiting`].
pub(super) fn allows_start(root: &Root) -> bool {
    match root.ender.load(SeqCst) {
        0 => true,
        ender => ender == thread::current().address() && REARM.get().is_some_and(|rearm| rearm()),
    }
}

/// Waits until `done`, but no longer than about `millis` milliseconds.
fn wait_for(millis: u32, done: impl Fn() -> bool) {
    (0..millis * 5).take_while(|_| !done()).for_each(|_| sys::sleep(200));
}

/// To be called last before the process exits.
pub fn exiting() {
    crate::calls::request::settle_all();
    end(free_descriptors);
}

/// Ends this process's counting, and sees its data on its way.
fn end(prepare: fn()) {
    let Some(context) = context().filter(|context| context.takes_part) else { return };
    let (root, me) = (root(), thread::current().address());
    if vfork_parent().is_some() || thread::current().muted.get() {
        return;
    }
    match root.ender.compare_exchange(0, me, SeqCst, SeqCst) {
        Err(ender) if ender != me => return wait_for(5000, || !root.ending.load(SeqCst)),
        Err(_) if running().is_none() => return,
        _ => root.ending.store(true, SeqCst),
    }
    wait_for(2000, || root.starting.load(SeqCst) == 0);
    workshop::run(|| {
        prepare();
        finish(context);
    });
    root.ending.store(false, SeqCst);
}

/// To be called before a call that may end this image without an exit handler, such as `exec`.
///
/// The next image may not be profiled. Other processes leave their segment to whoever ends last,
/// but a root may be the only one there is.
pub fn leaving() {
    crate::calls::request::settle_all();
    crate::descriptors::share_all();
    if vfork_parent().is_some() {
        return;
    }
    if context().is_some_and(|context| context.origin.job.root == sys::pid()) {
        end(|| {});
    } else if let Some(process) = running() {
        if process.is_spilled() {
            end(|| {})
        } else {
            process.arena.header().state.set(state::LEAVING)
        }
    }
}

/// To be called if that call returns.
pub fn resume() {
    if vfork_parent().is_none() {
        let _ = root().ender.compare_exchange(thread::current().address(), 0, SeqCst, SeqCst);
        running().inspect(|process| process.arena.header().state.set(state::RUNNING));
        context().map(|context| workshop::run(|| context.member()));
    }
}

/// Stops counting in the current segment, and returns it. A root first adds what only it knows.
pub(super) fn retire(context: &'static Context) -> Option<&'static Process> {
    let (root, slab, job) = (root(), Slab::default(), &context.origin.job);
    let is_root = context.recorded && job.root == sys::pid();
    let mut other = [0, 1].map(|direction| root.other[direction].swap(0, Relaxed));
    if running().is_none() && context.recorded && (is_root || other[0] + other[1] > NOTABLE_BYTES) {
        super::start();
    }
    // SAFETY: null, or a leaked `Process`.
    let process = unsafe { root.process.swap(ptr::null_mut(), AcqRel).as_ref() }?;
    wait_for(100, || !process.lanes.others_busy());
    if is_root {
        context.kernel.advance(|counter, amount| process.add(&slab, counter, amount));
        let state = context.joined().map(|member| member.state);
        for (other, own) in other.iter_mut().zip(state.iter().flat_map(|state| &state.own_io)) {
            *other += own.swap(0, Relaxed);
        }
        if !job.one_node && state.is_none_or(|state| state.reduced.load(Relaxed) == 0) {
            process.flag(flag::OWED);
        }
    }
    process.add(&slab, Counter::OtherBytesRead, other[0]);
    process.add(&slab, Counter::OtherBytesWritten, other[1]);
    process.arena.header().last_anchor.set(Anchor::now());
    Some(process)
}

fn finish(context: &'static Context) {
    let job = &context.origin.job;
    if let Some(process) = retire(context) {
        if process.is_spilled() {
            deliver_alone(context, process);
        } else {
            process.arena.header().state.set(state::ENDED);
        }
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
    // The root of a tree is mostly its last process, and then has nothing to fold.
    let ends_tree = job.root == sys::pid() && job.ranks == 1;
    if !ends_tree && let Ok(folder) = member.rank_folder(job.rank) {
        spool::fold(folder, member.state);
    }
    // A daemon may stay for days, and the user looks for the log now.
    if !leave(context, member)
        && ends_tree
        && let Some(member) = context.member()
    {
        context.take_member();
        if let Ok(Some((parcel, bundle))) = Parcel::interim(member) {
            deliver(context, member, parcel, Ok(Some(bundle)));
        }
        leave(context, member);
    }
}

/// Leaves the job, writes its log if this was its last process here, and tells whether it was.
fn leave(context: &Context, member: &Member) -> bool {
    let warned = member.state.warned.load(Relaxed);
    let Some(parcel) = member.leave() else { return false };
    member.state.warned.store(warned, Relaxed);
    let bundle = parcel.open(None);
    deliver(context, member, parcel, bundle);
    true
}

fn deliver(
    context: &Context,
    member: &Member,
    parcel: Parcel,
    bundle: Result<Option<Bundle>, Errno>,
) {
    let bundle = bundle.map_err(|error| Failure::Spool(member.spool.path(), error));
    if send(context, Some(member), bundle) {
        parcel.remove(&member.spool);
    }
}

/// Sends a segment that no other process can read whole.
fn deliver_alone(context: &Context, process: &Process) {
    let (member, label) = (context.joined(), Label::new(context.origin.job.identity.key));
    let parcel = member.zip(process.name.as_deref()).and_then(|(member, name)| {
        let parcel = Parcel::make(&member.spool, label).ok()?;
        member
            .rank_folder(context.origin.job.rank)
            .and_then(|folder| parcel.take(&folder, name))
            .ok()?;
        member.state.refund(process.arena.size());
        Some(parcel)
    });
    process.arena.header().state.set(state::ENDED);
    if process.name.is_some() && parcel.is_none() {
        // Its file is out of reach, and will be delivered as far as it goes.
        return;
    }
    let bundle = harvest(&process.arena, Reader::Owner).map(|bundle| label.stamp(bundle));
    if !send(context, None, Ok(bundle)) {
        context.admit_loss();
    } else if let Some((member, parcel)) = member.zip(parcel) {
        parcel.remove(&member.spool);
    }
}

/// Publishes a part, and tells whether that is done. `keeper` holds the data if it is not.
pub(super) fn send(
    context: &Context,
    keeper: Option<&Member>,
    bundle: Result<Option<Bundle>, Failure>,
) -> bool {
    match bundle.and_then(|bundle| publish(bundle.as_slice())) {
        Ok(path) => {
            if let Some(path) = path.filter(|_| context.settings.verbose) {
                context.say(&format!("wrote {}", shown(&path)));
            }
            true
        }
        Err(failure) => {
            complain(context, keeper, &failure);
            false
        }
    }
}

/// Says why there is no log, once per job and node. A process that has changed its user is not
/// expected to reach the log folder, and says nothing.
fn complain(context: &Context, keeper: Option<&Member>, failure: &Failure) {
    let state =
        keeper.or(context.joined()).map_or_else(|| context.private_state(), |member| member.state);
    if sys::uid() == context.origin.job.identity.uid && state.warned.swap(1, Relaxed) == 0 {
        let kept = |member: &Member| {
            format!("; the data stays in {} until `iolens recover`", member.spool.path())
        };
        context.say(&format!("{failure}{}", keeper.map(kept).unwrap_or_default()));
    }
}

/// Many programs close standard error just before they exit. If the log is bound to fail, this is
/// the last chance to say so.
pub fn before_stderr_closes() {
    let (Some(context), Some(process)) = (context(), running()) else { return };
    if context.origin.job.root != sys::pid() || context.origin.job.rank.0 != 0 {
        return;
    }
    workshop::run(|| {
        let folder = &context.origin.job.destination.folder;
        let writable = || fs::access(&folder[..], Access::WRITE_OK | Access::EXEC_OK);
        let worth_it =
            || harvest(&process.arena, Reader::Owner).is_some_and(|b| b.is_worth_a_log());
        if writable().is_err()
            && worth_it()
            && let Err(error) = Dir::make(folder).and_then(|_| writable())
        {
            complain(context, context.joined(), &Failure::Folder(folder.clone(), error));
        }
    });
}

/// Makes room if the job has used up its descriptors: this thread takes a descriptor table of its
/// own, so that no other is affected, and closes some that no stream needs.
fn free_descriptors() {
    let probe = || fs::open("/", OFlags::PATH | OFlags::CLOEXEC, fs::Mode::empty());
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let last = limit.current.map_or(i32::MAX, |limit| limit.min(i32::MAX as u64) as i32) - 1;
    if probe().is_ok_and(|lowest| last - rustix::fd::AsRawFd::as_raw_fd(&lowest) > 64) {
        return;
    }
    let spare: alloc::vec::Vec<_> = (0..DESCRIPTORS_NEEDED).map_while(|_| probe().ok()).collect();
    let missing = DESCRIPTORS_NEEDED - spare.len();
    drop(spare);
    // SAFETY: the call takes no pointer, and this thread is about to end the process.
    let unshare = || unsafe { sys::arch::syscall(libc::SYS_unshare, [libc::CLONE_FILES as usize]) };
    if missing == 0 || unshare() != 0 {
        return;
    }
    for fd in (3..=last).rev().filter(|&fd| !crate::descriptors::has_stream(fd)).take(missing) {
        // SAFETY: no stream will be flushed to it, and nothing else of the job runs on this thread.
        unsafe { sys::arch::syscall(libc::SYS_close, [fd as usize]) };
    }
}
