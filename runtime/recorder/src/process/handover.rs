//! A rank's data on its way into a reduction.
//!
//! The data stays in the spool, in a staging folder that names the reduction, until the log is
//! written. If the rank is killed first, `iolens recover` delivers the staging folder; if it is
//! killed just after, the log lists the reduction, and the staging folder is known to be spent.
//! Later calls go to a new segment.

use core::sync::atomic::Ordering::Relaxed;

use delivery::log_folder::StreamingWriter;
use delivery::membership::Check;
use delivery::spool::{Label, Member, Staging};
use logfile::Profile;
use segment::decode::{Reader, decode};
use segment::layout::state;
use sys::isolated;

use super::context::context;
use super::means::Means;
use super::{Context, Process, leaving};

/// How a reduction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The log is written.
    Written,
    /// It is not known to be, and may yet come to be. The user has been told of any fault.
    Refused,
    /// Some rank could not hand over its data.
    Abandoned,
}

/// A rank's side of one reduction.
pub struct Handover {
    context: &'static Context,
    id: u64,
    staging: Option<Staging>,
    /// The segment that was current at the start.
    process: Option<&'static Process>,
}

impl Handover {
    /// Gives up all that this rank has counted to the reduction `id`. There is no profile if that
    /// failed, and the data is then still in the spool.
    pub fn begin(id: u64) -> Option<(Handover, Option<Profile>)> {
        let context = context()?;
        let (job, process) = (&context.origin.job, super::running());
        let make = |member: &Member| {
            let label = Label { offered_to: Some(id), ..Label::new(job.identity.key) };
            isolated::run(|| Staging::make(&member.spool, label).ok()).flatten()
        };
        // A confined rank's data stays where it is, and all ranks' then travels as parts.
        let staging = context.joined().filter(|_| !Means::NOW.are_short()).and_then(make);
        let handover = Handover { context, id, staging, process };
        let can_move = handover.staging.is_some() || process.is_none_or(|it| it.name.is_none());
        let profile = isolated::run(|| can_move.then(|| handover.collect())?).flatten();
        Some((handover, profile))
    }

    fn collect(&self) -> Option<Profile> {
        let (job, member) = (&self.context.origin.job, self.context.joined());
        let process = leaving::retire(self.context)?;
        let end = || process.arena.header().state.set(state::ENDED);
        let Some((member, staging)) = member.zip(self.staging.as_ref()) else {
            end();
            return Some(decode(&process.arena, Reader::Owner, &self.context.secrets())?.profile);
        };
        member.state.reduced.store(1, Relaxed);
        // The segment moves while it still counts as live, so that no compaction takes it.
        let moved =
            process.name.as_deref().map(|name| staging.take(&member.rank_folder(job.rank)?, name));
        end();
        moved.transpose().ok()?;
        member.state.refund(process.arena.size());
        // What is missed here follows as a part of its own.
        let _ = staging.take_ended_of(member, job.rank);
        let profile = staging.open(Some(process.own())).ok()??.profile;
        Some(Profile { parts: <_>::default(), ..profile })
    }

    /// Begins the log of the whole reduction, with all that is in no table. For the isolated stack.
    pub fn open_log(&self, head: Profile) -> StreamingWriter<'static> {
        StreamingWriter::begin(&self.context.origin.job.destination, self.id, head)
    }

    /// Puts that log in its place, or says why it cannot.
    pub fn close_log(&self, log: Option<StreamingWriter<'_>>) -> Ending {
        let context = self.context;
        let Some(log) = log else { return Ending::Abandoned };
        match isolated::run(|| leaving::announce(context, context.joined(), log.finish())) {
            Some(Ok(true)) => Ending::Written,
            _ => Ending::Refused,
        }
    }

    /// Ends the reduction.
    pub fn finish(self, ending: Ending) {
        let Some(member) = self.context.joined() else { return };
        let written = ending == Ending::Written;
        member.state.warned.fetch_or(u32::from(ending == Ending::Refused), Relaxed);
        member.state.reduced.store(written.into(), Relaxed);
        // A segment that has no file cannot go back, and so stays lost unless the log has it.
        self.process.filter(|_| written).inspect(|process| process.delivered());
        // A staging folder that still names the reduction is not counted twice, should that reach
        // the log after all. The job's last process here tries again.
        let Some(staging) = self.staging.filter(|_| ending != Ending::Refused) else { return };
        // Without a log, the data goes back to the job. If it cannot, the job's log must not pass
        // for complete.
        let give_back = || {
            let folder = member.rank_folder(self.context.origin.job.rank)?;
            staging.give_back(member, &folder)
        };
        if written || isolated::run(give_back) == Some(Ok(())) {
            isolated::run(|| staging.remove(&member.spool));
        } else {
            self.context.admit_loss();
        }
    }
}

/// Counts this rank in for the membership check, if its job can have one.
pub fn begin_membership_check() -> Option<Check> {
    let say = |message: &str| _ = context().inspect(|context| context.say(message));
    let context = context().filter(|context| !context.origin.job.shares_key)?;
    Some(Check::begin(&context.origin.job, &context.joined()?.state.counts, say))
}
