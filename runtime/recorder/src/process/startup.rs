//! What an image does when it is loaded, and when MPI has started in it.

use core::sync::atomic::Ordering::Relaxed;

use logfile::Rank;
use sys::isolated;

use super::{Context, context, successor, unseen};

/// Joins the job and hands it down to the programs that this one will start. Tells whether the
/// library has anything to do in this process.
///
/// # Safety
/// For the library's constructor: no other thread may be changing the environment.
pub unsafe fn initialise() -> bool {
    let Some(context) = context() else { return false };
    isolated::run(|| {
        for (name, value) in &context.exports {
            // SAFETY: the caller's promise.
            unsafe { sys::export(name, value.as_bytes()) };
        }
        context.warn_of_settings();
        let pid = sys::pid();
        let is_root = context.origin.job.root == pid;
        let follows_root = is_root && context.exports.is_empty();
        context.member().inspect(|member| context.catch_up_on_troubles(member, follows_root));
        successor::arrive(context, pid);
        if let Some(member) = context.joined().filter(|_| is_root && context.is_unwatched()) {
            member.state.unwatched_root.store(pid, Relaxed);
        }
        context.count_root((is_root && context.recorded).into());
        // The image before may have ended in an inline `exec`, as a Go program's does.
        if super::running().is_none() {
            unseen::ended(pid, false);
        }
    });
    // Should the command make only inline system calls, `iolens run` needs this to make a log of.
    // And a root's later image needs it to show a kill, beside the counts of the earlier ones.
    let job = &context.origin.job;
    let is_command = job.identity.run != 0 && !job.launched;
    let is_root = job.root == context.origin.command.pid;
    // A rank that makes no call must not pass for a missing one.
    if context.opens_rank || is_root && (is_command || context.exports.is_empty()) {
        super::current();
    }
    context.takes_part
}

impl Context {
    /// Takes this process's rank and the number of ranks from MPI, which knows best.
    pub fn set_world(&self, rank: Rank, ranks: u32) {
        self.world.store(u64::from(rank.0) << 32 | u64::from(ranks), Relaxed);
        self.mpi_pid.store(sys::pid(), Relaxed);
        super::lead::take_lead();
        if let Some(process) = super::current() {
            self.describe_world(process.arena.header());
        }
    }
}
