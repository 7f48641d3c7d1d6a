//! Keeping a job open across an `exec`. A log that was written then would say that the job had
//! ended, whatever became of the next image. No lock outlives the `exec`, so the job's state names
//! the process until that image has joined.

use alloc::vec::Vec;
use core::panic::UnwindSafe;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use job::settings::Environment;
use logfile::NANOS_PER_SECOND;
use sys::{clock, isolated};

use super::{Context, root};

/// To be called before the `exec` of a program that will load the library, with the `entries` of
/// its environment.
pub fn announce(context: &'static Context, entries: impl FnOnce() -> Vec<Vec<u8>> + UnwindSafe) {
    let Some(member) = context.joined().filter(|_| context.recorded) else { return };
    let (job, state, pid) = (&context.origin.job, member.state, sys::pid());
    // While a root runs, no other process is the last.
    if (job.root == pid || state.roots.load(SeqCst) <= 0)
        && !context.has_changed_user()
        && !sys::seccomp::is_used()
        && isolated::run(|| job::is_kept_by(&Environment::of_entries(entries()), job)) == Some(true)
    {
        state.awaited_since.store((clock::wall().0 / NANOS_PER_SECOND) as u32, SeqCst);
        // If there is no slot, those who have them keep the job open.
        state.awaited.iter().find(|slot| slot.compare_exchange(0, pid, SeqCst, SeqCst).is_ok());
        root().has_successor.store(true, Relaxed);
    }
}

/// Whether the next image will see to the job's log.
pub(super) fn is_announced() -> bool {
    root().has_successor.load(Relaxed)
}

/// To be called once an image holds the job: the new one, or the old one if the `exec` has failed.
pub(super) fn arrive(context: &Context, pid: u32) {
    root().has_successor.store(false, Relaxed);
    if let Some(member) = context.joined().filter(|it| it.state.awaited_since.load(SeqCst) != 0) {
        let slots = member.state.awaited.iter();
        slots.for_each(|slot| _ = slot.compare_exchange(pid, 0, SeqCst, SeqCst));
    }
}
