//! Making a save: a copy of all that the spool has of a running job, read from outside.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use job::Destination;
use logfile::Job;
use sys::dir::{Dir, Errno, Result};

use super::live_view::so_far;
use super::member::{self, StateCopy, job_name, rank_names};
use super::{Label, Partial, Spool};
use crate::log_folder::{self, Failure, Occasion};

/// How often the reading starts again because data has moved under it.
const ATTEMPTS: u64 = 20;

/// Saves the job with `key` in its log folder, if it is `wanted` and so far worth a log. Returns it
/// and its destination if it did.
pub fn save(
    spool: &Spool,
    key: u64,
    occasion: Occasion,
    wanted: impl Fn(&Job) -> bool,
) -> core::result::Result<Option<(Job, Destination)>, Failure> {
    let taken = spool.open().and_then(|user| {
        let job = user.enter(&job_name(key))?;
        let label = Label { followed_by: Some(StateCopy::at(&job).closing_id), ..Label::new(key) };
        let read = |apart: &_| Ok(read(&user, &job, key, apart)?.map(|it| label.stamp(it)));
        let Some(mut partial) = read(&BTreeSet::new())?.filter(|it| wanted(&it.profile.job)) else {
            return Err(Errno::NOENT);
        };
        // A part is known to be apart from the save only if it was delivered before the reading
        // began.
        let host = partial.profile.parts.first().map(|part| part.host.clone()).unwrap_or_default();
        let apart = log_folder::delivered(&partial.destination, key, &host);
        if !apart.is_empty() {
            partial = read(&apart)?.ok_or(Errno::NOENT)?;
        }
        if !partial.gets_log() {
            return Err(Errno::NOENT);
        }
        partial.profile.job.mounts.extend(job::mounts());
        member::mark_saved(&user, key, &job)?;
        Ok((partial, apart))
    });
    let (partial, apart) = match taken {
        Ok(taken) => taken,
        // There is nothing to save, or the job has ended meanwhile.
        Err(Errno::NOENT) => return Ok(None),
        Err(error) => return Err(Failure::Spool(spool.path(), error)),
    };
    let destination = log_folder::save(&partial, &apart, occasion)?;
    Ok(Some((partial.profile.job, destination)))
}

/// The job's folder and its staging folders, but for those that the log has as one of the parts
/// `apart`. A rank that waits for the others in `MPI_Finalize` has all its data in a staging
/// folder.
fn read(user: &Dir, job: &Dir, key: u64, apart: &BTreeSet<u64>) -> Result<Option<Partial>> {
    let is_wanted = |name: &str| {
        Label::parse(name).is_some_and(|label| {
            label.key == key
                && [label.id].iter().chain(&label.offered_to).all(|id| !apart.contains(id))
        })
    };
    let stagings = || -> Result<BTreeSet<(String, Vec<String>)>> {
        let with_contents = |name: String| Ok((name.clone(), user.enter(&name)?.list(|_| true)?));
        user.list(is_wanted)?.into_iter().map(with_contents).collect()
    };
    let attempt = || {
        let (before, mut partials) = (stagings()?, Vec::new());
        let secrets = StateCopy::at(job).secrets;
        let mut add = |folder: &Dir| {
            let each = |rank: &String| {
                so_far(&folder.enter(rank)?, &secrets).map(|its| partials.extend(its))
            };
            rank_names(folder)?.iter().try_for_each(each)
        };
        add(job)?;
        before.iter().try_for_each(|(name, _)| add(&user.enter(name)?))?;
        // What moved to or from a staging folder meanwhile may have been read twice.
        if stagings()? == before { Ok(Partial::join(partials)) } else { Err(Errno::AGAIN) }
    };
    for round in 1..ATTEMPTS {
        user.enter(&job_name(key))?;
        match attempt() {
            Err(Errno::NOENT | Errno::AGAIN) => sys::sleep(round * 1000),
            other => return other,
        }
    }
    attempt()
}
