//! Taking and giving up a process's hold on its job in the spool.

use alloc::boxed::Box;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use delivery::spool::{Member, Spool};

use super::Context;
use super::means::Means;

impl Context {
    /// This process's hold on its job, taken if need be. For the isolated stack.
    pub(super) fn member(&self) -> Option<&'static Member> {
        if self.joined().is_some() || !self.takes_part || self.homeless.load(Relaxed) {
            return self.joined();
        }
        let identity = &self.origin.job.identity;
        let mut refusal = None;
        let (spools, is_confined) = (Spool::candidates(&self.settings), Means::NOW.are_short());
        let attach = |spool| Member::attach(spool, identity.key).ok();
        let join = |spool: &Spool| {
            let joined = Member::join(spool, identity.key, identity.run, &self.settings);
            joined.map_err(|error| refusal = Some((spool.clone(), error))).ok()
        };
        let member = is_confined
            .then(|| spools.iter().find_map(attach))
            .flatten()
            .or_else(|| spools.iter().filter(|_| !is_confined || Means::NOW.join()).find_map(join));
        let Some(member) = member else {
            // A spool that has served once is tried again: the want may have been of descriptors.
            if !self.has_joined.load(Relaxed)
                && !self.homeless.swap(true, Relaxed)
                && let Some((spool, error)) = refusal.filter(|_| self.speaks_for_job)
            {
                self.warn_of_no_spool(&spool, error);
            }
            return None;
        };
        self.has_joined.store(true, Relaxed);
        member.state.share_secrets(&self.origin.secrets);
        if self.recorded {
            sys::kernel::io::charge_to(&member.state.own_io);
        }
        let member = Box::leak(Box::new(member));
        if self.member.compare_exchange(ptr::null_mut(), member, AcqRel, Acquire).is_err() {
            member.release();
        }
        self.joined()
    }

    /// Gives up the hold, which the caller must release.
    pub(super) fn take_member(&self) -> Option<&'static Member> {
        // SAFETY: as in `joined`.
        unsafe { self.member.swap(ptr::null_mut(), AcqRel).as_ref() }
    }
}
