//! Delivery: the way of a job's data from a node's spool into its log.
//!
//! There are three `routes`. A reduction's log streams in through the `streaming_writer`; a job on one node
//! creates its log; and all else is left as parts, which one `join` makes a log of. A job finds its
//! own entries by name, in its `place`, and every visit to the log folder has a deadline.

mod folder;
mod gather;
mod join;
mod leftovers;
mod place;
mod routes;
mod saves;
#[cfg(test)]
mod simulation;
mod streaming_writer;

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::panic::UnwindSafe;

use job::{Destination, Partial};
use logfile::Profile;
use sys::deadline;
use sys::dir::{self, Errno, Reason, shown};
use sys::kernel::fs::{self, Access};

use folder::{Mounted, if_there};
pub use join::Joiner;
pub use leftovers::{Saves, View, has_data, join_leftovers, key_of_hidden, view};
use place::Place;
pub use saves::Occasion;
pub use streaming_writer::StreamingWriter;

/// How names end; see `place`.
const HIDDEN: &str = ".parts";
const PART: &str = ".part";
const NODE: &str = ".node";
const SUM: &str = ".sum";
const DRAFT: &str = ".draft";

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

/// Why data could not be delivered.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The log folder cannot be written.
    #[error("cannot write the log in {}: {}", shown(.0), Reason(*.1))]
    Folder(Vec<u8>, Errno),
    /// The log that the data belongs in cannot be read, and must not be overwritten.
    #[error("cannot add to {}, which {}", shown(.0), .1)]
    Log(Vec<u8>, logfile::Error),
    /// The spool cannot be read.
    #[error("cannot read a job's data in {}: {}", .0, Reason(*.1))]
    Spool(String, Errno),
}

/// The name of a job's hidden folder in the log folder.
pub fn hidden_folder(key: u64) -> String {
    format!(".{key:016x}{HIDDEN}")
}

/// Why work at a job's place ended early.
#[derive(Clone, Debug)]
enum Setback {
    System(Errno),
    /// The file with this name is not a sound log.
    Log(String, logfile::Error),
}

impl From<Errno> for Setback {
    fn from(error: Errno) -> Self {
        Setback::System(error)
    }
}

impl Setback {
    fn in_folder(self, Destination { folder, .. }: &Destination) -> Failure {
        match self {
            Setback::System(error) => Failure::Folder(folder.clone(), error),
            Setback::Log(name, error) => {
                Failure::Log([&folder[..], b"/", name.as_bytes()].concat(), error)
            }
        }
    }
}

impl Delivery {
    /// That of data which is in the log with this `name`, or else waits.
    fn of(place: &Place<'_>, name: Option<String>) -> Delivery {
        let path = |name: String| [&place.destination.folder[..], b"/", name.as_bytes()].concat();
        name.map(path).map_or(Delivery::Waiting, Delivery::Written)
    }
}

/// Runs `work` at the place of the job with `key`, under a deadline.
fn at_place<T>(
    destination: &Destination,
    key: u64,
    work: impl FnOnce(&Place<'_>) -> Result<T, Setback> + UnwindSafe,
) -> Result<T, Failure> {
    let visit = || {
        let sharing = &destination.terms.sharing;
        let folder = &Mounted::new(&destination.folder, sharing);
        let place = Place::find(folder, destination, key)?;
        // A dated folder that has the job's parts is the one that its processes have agreed on.
        if place.had_hidden || !destination.provisional {
            return Ok(work(&place).map_err(|setback| setback.in_folder(destination)));
        }
        let destination = &destination.settled(key);
        let folder = &Mounted::new(&destination.folder, sharing);
        Ok(work(&Place::find(folder, destination, key)?).map_err(|it| it.in_folder(destination)))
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
    if !is_wanted && !(may_have_log && has_log(&destination, key)?) {
        return Ok(Delivery::Dropped);
    }
    first.profile.job.mounts.extend(job::mounts());
    at_place(&destination, key, |place| Ok(Delivery::of(place, place.deliver(&parts, sender)?)))
}

/// Whether the job with `key` has a log by now, or parts that are waiting to become one.
pub fn has_log(destination: &Destination, key: u64) -> Result<bool, Failure> {
    at_place(destination, key, |place| {
        let entry = |name: String| if_there(place.folder.entry(&name));
        Ok(place.had_hidden || place.log_name()?.map_or(Ok(None), entry)?.is_some())
    })
}

/// The ids of the job's delivered parts that may have data from `host`.
pub(crate) fn delivered(destination: &Destination, key: u64, host: &str) -> BTreeSet<u64> {
    at_place(destination, key, |place| Ok(place.delivered(host))).unwrap_or_default()
}

/// Leaves a stamped partial profile as its node's save, and returns where. It has nothing of the parts with
/// the ids in `apart`.
pub(crate) fn save(
    partial: &Partial,
    apart: &BTreeSet<u64>,
    occasion: Occasion,
) -> Result<Destination, Failure> {
    at_place(&partial.destination, partial.profile.job.identity.key, |place| {
        place.save(partial, apart, occasion)?;
        Ok(place.destination.clone())
    })
}

/// What a job's log gets of a part that is not worth one: its samples, if it has any.
fn samples_of(part: Partial) -> Option<Partial> {
    let Profile { job, parts, gpus, nodes, rpcs, phases, .. } = part.profile;
    let has_samples = !gpus.is_empty() || !nodes.is_empty() || !phases.is_empty();
    let profile = Profile { job, parts, gpus, nodes, rpcs, phases, ..Profile::default() };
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
