//! The way of a job's parts into its log: which of them get there, and who puts them there.
//!
//! A job's `writer`s add parts on the spot while its `nodes` are few, and otherwise leave them for a
//! command to join. `saves` stand in for nodes that have not delivered. A reduction's log comes
//! in through the `intake`.

mod intake;
mod nodes;
pub(crate) mod saves;
mod writer;

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::Profile;

use crate::job::{self, Bundle, Destination};
use crate::sys;
use crate::sys::dir::{self, Dir, Errno, Reason, shown};
use crate::sys::kernel::fs::{self, Access};
pub use intake::Intake;
pub use saves::{Occasion, join_saves};
use writer::Writer;

const PART: &str = ".part";
/// How the name of a job's hidden folder ends.
const HIDDEN: &str = ".parts";

/// What became of a node's parts.
#[derive(Debug)]
pub enum Delivery {
    /// They are in the log at this path.
    Written(Vec<u8>),
    /// They lie beside the log, for another writer or a reader to add.
    Waiting,
    /// They are not worth a log, or none is wanted.
    Dropped,
}

/// Why data could not be delivered.
#[derive(Debug, thiserror::Error)]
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

/// As [`deliver`], and returns the log's path if the parts are in it.
pub fn publish(parts: &[Bundle]) -> Result<Option<Vec<u8>>, Failure> {
    Ok(if let Delivery::Written(path) = deliver(parts.to_vec())? { Some(path) } else { None })
}

/// Sends this node's parts, which are of one job, to its log.
pub fn deliver(mut parts: Vec<Bundle>) -> Result<Delivery, Failure> {
    let is_worth_a_log = parts.iter().any(Bundle::is_worth_a_log);
    if !is_worth_a_log {
        parts = parts.into_iter().filter_map(samples_of).collect();
    }
    let is_wanted = is_worth_a_log && parts.iter().any(Bundle::is_wanted);
    let Some(first) = parts.first_mut() else { return Ok(Delivery::Dropped) };
    let (destination, key) = (first.destination.clone(), first.profile.job.identity.key);
    if !is_wanted && !has_log(&destination, key) {
        return Ok(Delivery::Dropped);
    }
    first.profile.job.mounts.extend(job::mounts());
    let destination = destination.settled(key);
    let folder =
        destination.make_folder().map_err(|e| Failure::Folder(destination.folder.clone(), e))?;
    Writer::new(folder, &destination, key).deliver(&parts)
}

/// Whether the job with `key` has a log by now, or parts that are waiting to become one.
pub fn has_log(destination: &Destination, key: u64) -> bool {
    let destination = &destination.settled(key);
    Dir::open(&destination.folder).is_ok_and(|folder| {
        let writer = Writer::new(folder, destination, key);
        writer.folder.enter(&writer.hidden).is_ok_and(|hidden| nodes::have_left_parts(&hidden))
            || writer.has_log()
    })
}

/// What a job's log gets of a part that is not worth one: its samples, if it has any.
fn samples_of(part: Bundle) -> Option<Bundle> {
    let Profile { job, parts, gpus, nodes, rpcs, .. } = part.profile;
    let has_samples = !gpus.is_empty() || !nodes.is_empty();
    let profile = Profile { job, parts, gpus, nodes, rpcs, ..Profile::default() };
    has_samples.then_some(Bundle { profile, owed: true, ..part })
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
    // A missing folder would be made in the nearest one that is there.
    let ends = (1..=path.len()).rev().filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
    let mut verdicts = ends.chain([1]).filter_map(|end| path.get(..end)).map(check);
    let error = verdicts.find(|verdict| *verdict != Err(Errno::NOENT))?.err();
    let error = error.or((dir::file_size_limit() == 0).then_some(Errno::FBIG))?;
    Some(Failure::Folder(path.to_vec(), error))
}

/// Adds the parts that were left beside the logs in `path` to their logs, and the saves of jobs that
/// seem to be over.
pub fn join_leftovers(path: &[u8]) {
    let Ok(folder) = Dir::open(path) else { return };
    let names = folder.list(|name| name.starts_with('.') && name.ends_with(HIDDEN));
    names.iter().flatten().for_each(|name| join_hidden(path, &folder, name));
}

/// The same for the one job with `key`.
pub fn join_leftovers_of(path: &[u8], key: u64) {
    let Ok(folder) = Dir::open(path) else { return };
    let anywhere = Destination::default();
    let writer = Writer::new(folder, &anywhere, key);
    join_hidden(path, &writer.folder, &writer.hidden);
}

/// Whether data of the job with `key` lies beside its log in `path`, where only its owner can reach it.
pub fn has_leftovers_of_another(path: &[u8], key: u64) -> bool {
    let hidden = Dir::open(path).and_then(|folder| folder.enter(&hidden_folder(key)));
    matches!(hidden, Err(Errno::ACCESS | Errno::PERM))
}

fn join_hidden(path: &[u8], folder: &Dir, name: &str) {
    let Ok(hidden) = folder.enter(name) else { return };
    saves::join_if_over(path, &hidden);
    let names = hidden.list(|_| true).unwrap_or_default();
    let beside = names.iter().filter(|name| name.ends_with(PART)).cloned();
    let mut parts = beside.chain(nodes::waiting(&hidden, &names).flatten());
    match parts.find_map(|part| Bundle::read(&hidden.read(&part).ok()?)) {
        Some((part, _)) => join(path, part),
        None if nodes::clear(&hidden, &names) => folder.prune(name),
        None => {}
    }
}

/// Adds what was left in the log folder at `path` of the job that `any` is of.
fn join(path: &[u8], any: Bundle) {
    let (key, destination) = (any.profile.job.identity.key, any.destination);
    drop(any.profile);
    if let Ok(folder) = Dir::open(path) {
        Writer::new(folder, &Destination { folder: path.into(), ..destination }, key).join();
    }
}
