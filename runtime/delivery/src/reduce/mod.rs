//! The reduction of all ranks' profiles to one log, which no rank ever holds.
//!
//! A survey goes up the tree, and a plan comes down: which files merge their ranks, and what must
//! go to meet the budgets. Each rank applies that to its own data. Then the tables stream up,
//! merged on the way, and rank 0 hands them to a [`Sink`] piece by piece.

mod survey;
#[cfg(test)]
mod tests;
mod tree;

use alloc::vec::Vec;
use core::panic::UnwindSafe;

use logfile::{KWayMerge, NameSet, Profile, Record};
use sys::isolated;

use survey::{Plan, Survey};
pub(crate) use tree::Position;
pub use tree::{Transport, Tree};

/// Each round of folding lifts records by one folder, and few paths are as deep as this.
const MAX_ROUNDS: u32 = 32;

/// Room for any plan, or for none.
const PLAN_SIZE: usize = 128;

/// A plan, and the shared files' prints where there was memory for them.
type Agreed = (Plan, Option<Vec<u8>>);

/// Where rank 0 puts the log.
pub trait Sink: UnwindSafe {
    /// Appends whole sections.
    fn append(&mut self, sections: &[u8]);
}

impl<T: Transport> Tree<T> {
    /// Merges all ranks' profiles, within `budget` records, into the sink that rank 0 makes with
    /// `open` of all that is in no table. It gets the full sink back, or none if any rank failed.
    pub fn reduce_into<S: Sink>(
        &mut self,
        mut profile: Option<Profile>,
        budget: usize,
        open: impl FnOnce(Profile) -> Option<S> + UnwindSafe,
    ) -> Result<Option<S>, T::Error> {
        let (mut head, mut round) = (None::<Profile>, 0);
        let agreed = loop {
            let earlier_head = head.take();
            let survey = isolated::run(|| {
                let mut profile = profile?;
                let mut own_head = profile.take_head();
                earlier_head.into_iter().for_each(|earlier| own_head.merge(earlier));
                Some((Survey::of(&profile, own_head), profile))
            });
            let (survey, surveyed) = survey.flatten().unzip();
            let agreed = self.agree(survey, budget, &mut head)?;
            profile = surveyed;
            let fold = agreed.as_ref().and_then(|(plan, shared)| Some((plan.fold?, shared)));
            let Some((fold, shared)) = fold.filter(|_| round < MAX_ROUNDS) else { break agreed };
            let wanted =
                isolated::run(|| Some(fold.wanted(profile.as_ref()?, shared.as_ref()?, round)));
            let kept = self.unite(wanted.flatten())?;
            profile = isolated::run(|| {
                let (mut profile, kept): (_, NameSet) =
                    (profile?, postcard::from_bytes(&kept).ok()?);
                profile.fold_records(|record| !kept.has(record));
                Some(profile)
            })
            .flatten();
            round += 1;
        };

        let (children, is_root) = (self.children().count(), self.rank == 0);
        let prepared = isolated::run(|| {
            let ((plan, shared), mut profile) = agreed.zip(profile)?;
            plan.traces.inspect(|cut| cut.apply(&mut profile));
            profile.fit_ranks();
            let shared = shared?;
            let is_shared = move |of: &Record| plan.merges_all || survey::is_among(&shared, of);
            let begin = if is_root { KWayMerge::last } else { KWayMerge::new };
            Some((begin(&mut profile, children, is_shared), head.and_then(open)))
        });
        let (merge, sink) = prepared.flatten().unzip();
        let mut sink = sink.flatten();
        let is_whole = self.stream(merge, |piece| {
            let appended = |mut sink: S| {
                sink.append(piece);
                sink
            };
            let taken = sink.take();
            sink = isolated::run(|| taken.map(appended)).flatten();
            sink.is_some()
        })?;
        Ok(sink.filter(|_| is_whole))
    }

    /// Gives all ranks the union of their sets, encoded; or nothing, if one had none.
    fn unite(&mut self, own: Option<NameSet>) -> Result<Vec<u8>, T::Error> {
        let encode = |set: NameSet| postcard::to_allocvec(&set).ok();
        let combine = |mut set: NameSet, message: Vec<u8>| {
            set.merge(postcard::from_bytes(&message).ok()?);
            Some(set)
        };
        let union = self.gather(own, combine, encode)?;
        self.broadcast(isolated::run(|| encode(union?)).flatten().unwrap_or_default())
    }

    /// Gathers the survey, and gives all ranks the plan, unless one has failed. Rank 0 also gets
    /// the job's `head`.
    fn agree(
        &mut self,
        survey: Option<Survey>,
        budget: usize,
        head: &mut Option<Profile>,
    ) -> Result<Option<Agreed>, T::Error> {
        let (survey, ranks) = (self.gather(survey, Survey::combine, Survey::encode)?, self.ranks);
        let planned = survey.and_then(|mut survey| {
            isolated::run(move || {
                let (plan, shared) = survey.plan(ranks, budget);
                (Some(plan), shared, Some(survey.head))
            })
        });
        let (plan, shared, whole_head) = planned.unwrap_or_default();
        *head = whole_head;
        // The plan goes apart and needs no memory, since all must take the same steps.
        let mut room = [0; PLAN_SIZE];
        let message = if postcard::to_slice(&plan, &mut room).is_ok() { room } else { [0; _] };
        let Ok(Some(plan)) = postcard::from_bytes::<Option<Plan>>(&self.announce(message)?) else {
            return Ok(None);
        };
        let shared = if plan.shared > 0 { self.broadcast(shared)? } else { Vec::new() };
        Ok(Some((plan, Some(shared).filter(|shared| shared.len() == plan.shared))))
    }
}
