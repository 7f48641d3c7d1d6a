//! What a node asks of the log folder, each time under a deadline.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::panic::UnwindSafe;

use job::{Destination, Partial};
use logfile::{Layer, Profile};
use sys::deadline;
use sys::dir::{self, Errno};
use sys::kernel::fs::{self, Access};

use super::address::Address;
use super::failure::{Failure, Setback};
use super::folder::{Mounted, if_there};
use super::join::Joiner;
use super::saves::Occasion;

/// What became of a node's parts.
#[derive(Debug)]
pub enum Delivery {
    /// They are in the log at this path.
    Written(Vec<u8>),
    /// They lie beside the log, where readers find them until they are joined.
    Waiting,
    /// They are not worth a log, or none is wanted.
    Dropped,
}

impl Delivery {
    /// That of data which is in the log with this `name`, or else waits.
    pub(super) fn of(address: &Address<'_>, name: Option<String>) -> Delivery {
        let path = |name: String| [&address.destination.folder[..], b"/", name.as_bytes()].concat();
        name.map(path).map_or(Delivery::Waiting, Delivery::Written)
    }
}

/// Runs `work` at the place of the job with `key`, under a deadline.
pub(super) fn at_address<T>(
    destination: &Destination,
    key: u64,
    work: impl FnOnce(&Address<'_>) -> Result<T, Setback> + UnwindSafe,
) -> Result<T, Failure> {
    let visit = || {
        let sharing = &destination.terms.sharing;
        let folder = &Mounted::new(&destination.folder, sharing);
        let address = Address::find(folder, destination, key)?;
        // A dated folder that has the job's parts is the one that its processes have agreed on.
        if address.had_hidden || !destination.provisional {
            return Ok(work(&address).map_err(|setback| setback.in_folder(destination)));
        }
        let destination = &destination.settled(key);
        let folder = &Mounted::new(&destination.folder, sharing);
        Ok(work(&Address::find(folder, destination, key)?).map_err(|it| it.in_folder(destination)))
    };
    deadline::run(visit).map_err(|error| Setback::System(error).in_folder(destination))?
}

/// Sends this node's parts, which are of one job, to its log.
pub fn deliver(mut parts: Vec<Partial>, sender: Joiner) -> Result<Delivery, Failure> {
    let is_worth_a_log = parts.iter().any(Partial::is_worth_a_log);
    if !is_worth_a_log {
        parts = parts.into_iter().filter_map(samples_of).collect();
    }
    let is_wanted = is_worth_a_log && parts.iter().any(Partial::is_wanted);
    let Some(first) = parts.first_mut() else { return Ok(Delivery::Dropped) };
    let (destination, key) = (first.destination.clone(), first.profile.job.identity.key);
    // Samples, or what a kill left of a larger job, may belong in a log that other data has made. A
    // job's own process has learnt that from the spool.
    let job = &first.profile.job;
    let is_of_larger_job = job.identity.scheduler.is_some() || job.ranks > 1;
    let may_have_log = !is_worth_a_log || sender == Joiner::Tool && is_of_larger_job;
    if !(is_wanted || may_have_log && has_log(&destination, key)?) {
        return Ok(Delivery::Dropped);
    }
    first.profile.job.mounts.extend(job::mounts());
    at_address(&destination, key, |address| {
        Ok(Delivery::of(address, address.deliver(&parts, sender)?))
    })
}

/// Whether the job with `key` has a log by now, or parts that are waiting to become one.
pub fn has_log(destination: &Destination, key: u64) -> Result<bool, Failure> {
    at_address(destination, key, |address| {
        let entry = |name: String| if_there(address.folder.entry(&name));
        Ok(address.had_hidden || address.log_name()?.map_or(Ok(None), entry)?.is_some())
    })
}

/// The ids of the job's delivered parts that may have data from `host`.
pub(crate) fn delivered(destination: &Destination, key: u64, host: &str) -> BTreeSet<u64> {
    at_address(destination, key, |address| Ok(address.delivered(host))).unwrap_or_default()
}

/// Leaves a stamped partial profile as its node's save, and returns where. It has nothing of the
/// parts with the ids in `apart`.
pub(crate) fn save(
    partial: &Partial,
    apart: &BTreeSet<u64>,
    occasion: Occasion,
) -> Result<Destination, Failure> {
    at_address(&partial.destination, partial.profile.job.identity.key, |address| {
        address.save(partial, apart, occasion)?;
        Ok(address.destination.clone())
    })
}

/// What a job's log gets of a part that is not worth one: its samples, if it has any.
fn samples_of(part: Partial) -> Option<Partial> {
    if part.profile.records.iter().any(|record| record.layer == Layer::KERNEL) {
        return Some(Partial { owed: true, ..part });
    }
    let Profile { job, parts, gpus, nodes, threads, rpcs, phases, .. } = part.profile;
    let has_samples = threads.iter().any(|of| of.is_sampled())
        || !gpus.is_empty()
        || !nodes.is_empty()
        || !phases.is_empty();
    let profile = Profile { job, parts, gpus, nodes, threads, rpcs, phases, ..Profile::default() };
    has_samples.then_some(Partial { profile, owed: true, ..part })
}

/// What is bound to keep a log from being written, as far as that shows without making anything.
pub fn foresee(destination: &Destination) -> Option<Failure> {
    let path = &destination.folder[..];
    let check = |folder: &[u8]| {
        let stat = fs::statfs(folder)?;
        fs::access([folder, b"/."].concat(), Access::WRITE_OK | Access::EXEC_OK)?;
        let free = if sys::uid() == 0 { stat.f_bfree } else { stat.f_bavail };
        if stat.f_blocks > 0 && free == 0 { Err(Errno::NOSPC) } else { Ok(()) }
    };
    let verdict = deadline::run(|| {
        // A missing folder would be made in the nearest one that is there.
        let is_end = |&end: &usize| path.get(end).is_none_or(|&byte| byte == b'/');
        let ends = (1..=path.len()).rev().filter(is_end).chain([1]);
        let mut verdicts = ends.filter_map(|end| path.get(..end)).map(check);
        verdicts.find(|verdict| *verdict != Err(Errno::NOENT)).unwrap_or(Ok(()))
    });
    let error = verdict.err().or((dir::file_size_limit() == 0).then_some(Errno::FBIG))?;
    Some(Failure::Folder(path.to_vec(), error))
}
