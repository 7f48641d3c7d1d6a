//! Making a save: a copy of all that the spool has of a running job, read from outside.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::Job;

use super::glimpse::so_far;
use super::member::{self, Glance, job_name, rank_names};
use super::{Bundle, Label, Spool};
use crate::job::Destination;
use crate::publish::{self, Failure, Occasion};
use crate::sys;
use crate::sys::dir::{Dir, Errno, Result};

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
        let label = Label { followed_by: Some(Glance::at(&job).closing_id), ..Label::new(key) };
        let read = |apart: &_| Ok(read(&user, &job, key, apart)?.map(|it| label.stamp(it)));
        let Some(mut bundle) = read(&BTreeSet::new())?.filter(|it| wanted(&it.profile.job)) else {
            return Err(Errno::NOENT);
        };
        // A part is known to be apart from the save only if it was delivered before the reading began.
        let host = bundle.profile.parts.first().map(|part| part.host.clone()).unwrap_or_default();
        let apart = publish::delivered(&bundle.destination, key, &host);
        if !apart.is_empty() {
            bundle = read(&apart)?.ok_or(Errno::NOENT)?;
        }
        if !bundle.gets_log() {
            return Err(Errno::NOENT);
        }
        bundle.profile.job.mounts.extend(crate::job::mounts());
        let state = member::mark_saved(&user, key, &job)?;
        Ok((bundle, apart, user, state))
    });
    let (bundle, apart, user, state) = match taken {
        Ok(taken) => taken,
        // There is nothing to save, or the job has ended meanwhile.
        Err(Errno::NOENT) => return Ok(None),
        Err(error) => return Err(Failure::Spool(spool.path(), error)),
    };
    let destination = publish::save(&bundle, &apart, occasion)?;
    // The job's last part may have come and gone, and would then have missed this file.
    if member::check_current(&user, key, &state).is_err() {
        publish::join_late_save(&destination, key);
    }
    Ok(Some((bundle.profile.job, destination)))
}

/// The job's folder and its parcels, but for those that the log has as one of the parts `apart`.
/// A rank that waits for the others in `MPI_Finalize` has all its data in a parcel.
fn read(user: &Dir, job: &Dir, key: u64, apart: &BTreeSet<u64>) -> Result<Option<Bundle>> {
    let is_wanted = |name: &str| {
        Label::parse(name).is_some_and(|label| {
            label.key == key
                && [label.id].iter().chain(&label.offered_to).all(|id| !apart.contains(id))
        })
    };
    let parcels = || -> Result<BTreeSet<(String, Vec<String>)>> {
        let with_contents = |name: String| Ok((name.clone(), user.enter(&name)?.list(|_| true)?));
        user.list(is_wanted)?.into_iter().map(with_contents).collect()
    };
    let attempt = || {
        let (before, mut bundles) = (parcels()?, Vec::new());
        let secrets = Glance::at(job).secrets;
        let mut add = |folder: &Dir| {
            let each = |rank: &String| {
                so_far(&folder.enter(rank)?, &secrets).map(|its| bundles.extend(its))
            };
            rank_names(folder)?.iter().try_for_each(each)
        };
        add(job)?;
        before.iter().try_for_each(|(name, _)| add(&user.enter(name)?))?;
        // What moved to or from a parcel meanwhile may have been read twice.
        if parcels()? == before { Ok(Bundle::join(bundles)) } else { Err(Errno::AGAIN) }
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
