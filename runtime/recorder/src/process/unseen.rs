//! Programs that run without the library, and processes that end without passing a hook.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use delivery::spool;
use logfile::{Counter, Gap};
use sys::isolated;

use super::{Context, admit_gap, context, gap};

/// Where an unprofiled program was noted.
pub enum Notice {
    /// With the job, for a root whose kernel totals will have the program's bytes.
    WithJob,
    /// As a gap, since nobody will measure it.
    AsGap,
    /// Nowhere: a launcher's children are not the job's.
    Nowhere,
}

/// Notes that a program is starting which will not load the library.
#[cold]
pub fn announce(context: &Context) -> Notice {
    if !context.recorded {
        return Notice::Nowhere;
    }
    if let Some(member) = context.joined() {
        // A root leaves and then takes the notes, so one of the two sees the other.
        member.state.unseen_programs.fetch_add(1, SeqCst);
        if member.state.roots.load(SeqCst) > 0 {
            return Notice::WithJob;
        }
        member.state.unseen_programs.fetch_sub(1, SeqCst);
    }
    admit_gap(Gap::UnprofiledProgram);
    Notice::AsGap
}

/// The same for a program that is to take this process's place, and so that of a root.
#[cold]
pub fn announce_successor(context: &Context) -> Notice {
    if !context.measures() {
        return announce(context);
    }
    admit_gap(Gap::UnprofiledProgram);
    Notice::AsGap
}

impl Notice {
    /// Takes it back, since the program did not start.
    pub fn withdraw(self, context: &Context) {
        match (self, context.joined()) {
            (Notice::WithJob, Some(member)) => {
                _ = member.state.unseen_programs.fetch_sub(1, SeqCst)
            }
            (Notice::AsGap, _) => gap::count(Counter::UnstartedPrograms, 1),
            _ => {}
        }
    }
}

/// Notes that this process makes its own system calls, so that only the kernel counts its I/O.
pub fn makes_direct_calls() {
    gap::count(Counter::UnseenPrograms, 1);
}

/// Notes how the image of the process `pid` has ended, and tells whether it left its segment open.
/// That it was not killed is news only if it left by a system call that passed no hook.
pub(super) fn ended(pid: u32, was_killed: bool) -> bool {
    let Some((context, member)) = context::made().and_then(|it| Some((it, it.joined()?))) else {
        return false;
    };
    let (slot, rank) = (member.state.counting(pid), context.origin.job.rank);
    if slot.load(Relaxed) != pid {
        return false;
    }
    if !was_killed {
        isolated::run(|| member.rank_folder(rank).map(|it| spool::mark_exited(&it, pid, false)));
    }
    // Release pairs with a compaction that has waited for this.
    let _ = slot.compare_exchange(pid, 0, Release, Relaxed);
    true
}
