//! A rank's data on its way into a reduction.
//!
//! The data stays in the spool, in a parcel that names the reduction, until the log is written. If
//! that never happens, `iolens recover` delivers the parcel; if it does, the log lists the
//! reduction, and the parcel is known to be spent. Later calls go to a new segment.

use alloc::format;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Part, Profile};

use super::{Context, context, delivery};
use crate::segment::harvest::{Reader, harvest};
use crate::segment::layout::state;
use crate::spool::{Bundle, Label, Parcel};
use crate::sys::workshop;

/// A rank's side of one reduction.
pub struct Handover {
    context: &'static Context,
    id: u64,
    parcel: Option<Parcel>,
}

impl Handover {
    /// Gives up all that this rank has counted to the reduction `id`. There is no profile if that
    /// failed, and the data is then still in the spool.
    pub fn begin(id: u64) -> Option<(Handover, Option<Profile>)> {
        let context = context()?;
        let mut handover = Handover { context, id, parcel: None };
        let profile = workshop::run(|| handover.collect()).flatten();
        Some((handover, profile))
    }

    fn collect(&mut self) -> Option<Profile> {
        let (job, member) = (&self.context.origin.job, self.context.joined());
        let label = Label { offered_to: Some(self.id), ..Label::new(job.identity.key) };
        let parcel = member.map(|member| Parcel::make(&member.spool, label)).transpose();
        let name = super::running().and_then(|process| process.name.as_deref());
        self.parcel = match parcel {
            Ok(parcel) => parcel,
            Err(_) if name.is_none() => None,
            Err(_) => return None,
        };
        let process = delivery::retire(self.context)?;
        process.delivered();
        let end = || process.arena.header().state.set(state::ENDED);
        let Some((member, parcel)) = member.zip(self.parcel.as_ref()) else {
            end();
            return Some(harvest(&process.arena, Reader::Owner)?.profile);
        };
        member.state.reduced.store(1, Relaxed);
        // The segment moves while it still counts as live, so that no fold takes it.
        let moved =
            process.name.as_deref().map(|name| parcel.take(&member.rank_folder(job.rank)?, name));
        end();
        moved.transpose().ok()?;
        member.state.refund(process.arena.size());
        // What is missed here follows as a part of its own.
        drop(parcel.take_ended(member, &format!("{}", job.rank)));
        let profile = parcel.open(Some(process.own())).ok()??.profile;
        Some(Profile { parts: <_>::default(), ..profile })
    }

    /// Writes the log of the whole reduction, or says why it cannot, and tells which.
    pub fn publish(&self, profile: Option<Profile>) -> bool {
        let Handover { context, id, .. } = *self;
        let sent = workshop::run(|| {
            let Some(mut profile) = profile else {
                context.say("a rank could not hand over its counts; they stay in the spool until `iolens recover`");
                return false;
            };
            profile.parts = [Part { id, ..Part::default() }].into();
            let destination = context.origin.job.destination.clone();
            let bundle = Bundle { profile, destination, owed: true, offered_to: None };
            delivery::send(context, context.joined(), Ok(Some(bundle))).is_ok()
        });
        sent.unwrap_or(false)
    }

    /// Ends the reduction, which has `written` the log or has not.
    pub fn finish(self, written: bool) {
        let Some(member) = self.context.joined() else { return };
        if !written {
            member.state.warned.store(1, Relaxed);
        } else if let Some(parcel) = self.parcel {
            workshop::run(|| parcel.remove(&member.spool));
        }
    }
}
