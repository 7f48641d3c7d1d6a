//! Adding parts to a job's log, from any number of nodes at once, with no lock.
//!
//! A writer makes a draft in a hidden folder beside the logs, removes all other drafts there, reads
//! the log, writes the sum to its draft, and renames that over the log. If a second writer started
//! meanwhile, the draft is gone and the rename fails, so no update is ever lost, and a writer that
//! died holds nobody up. One that is overtaken leaves its parts in the folder for whoever wins.

pub(crate) mod saves;

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Part, Profile};
use rustix::fs::{self, Access, FileType};

use crate::job::{self, Destination, naming};
use crate::spool::Bundle;
use crate::sys;
use crate::sys::dir::{self, Dir, Errno, Reason, shown};
use saves::{CLAIMED, Summands};
pub use saves::{Occasion, join_saves};

const DRAFT: &str = ".draft";
const PART: &str = ".part";
/// How the name of a job's hidden folder ends.
const HIDDEN: &str = ".parts";
const ATTEMPTS: u64 = 40;
/// How many times, 10 ms apart, an overtaken writer looks whether its rival is done.
const POLLS: u32 = 30;
/// How many names are tried where other users have taken the first.
const SPARE_NAMES: u32 = 1000;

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

/// Puts the parts, which are of one job, into its log, and returns the log's path. It returns none
/// if they are not worth a log, or were left for a busier writer to add.
pub fn publish(parts: &[Bundle]) -> Result<Option<Vec<u8>>, Failure> {
    let Some(first) = parts.iter().find(|part| part.is_worth_a_log()) else {
        return add_samples(parts);
    };
    let (destination, key) = (&first.destination, first.profile.job.identity.key);
    if !parts.iter().any(Bundle::is_wanted) && !has_log(destination, key) {
        return Ok(None);
    }
    let folder =
        destination.make_folder().map_err(|e| Failure::Folder(destination.folder.clone(), e))?;
    Writer::new(folder, destination, key).add(parts)
}

/// Whether the job with `key` has a log by now.
pub fn has_log(destination: &Destination, key: u64) -> bool {
    Dir::open(&destination.folder).is_ok_and(|folder| {
        let writer = Writer::new(folder, destination, key);
        matches!(writer.log_name(), Ok(Some(name)) if writer.folder.size(&name).is_ok())
    })
}

/// Adds the samples among parts that are not worth a log, if the job has a log anyway.
fn add_samples(parts: &[Bundle]) -> Result<Option<Vec<u8>>, Failure> {
    let has_samples = |of: &Profile| !of.gpus.is_empty() || !of.nodes.is_empty();
    let samples = parts.iter().filter(|part| has_samples(&part.profile)).map(|part| {
        let Profile { job, parts, gpus, nodes, rpcs, .. } = part.profile.clone();
        let profile = Profile { job, parts, gpus, nodes, rpcs, ..Profile::default() };
        Bundle { profile, offered_to: part.offered_to, ..part.promise() }
    });
    let samples: Vec<_> = samples.collect();
    let Some(Bundle { destination, profile, .. }) = samples.first() else { return Ok(None) };
    let key = profile.job.identity.key;
    match Dir::open(&destination.folder) {
        Ok(folder) if has_log(destination, key) => {
            Writer::new(folder, destination, key).add(&samples)
        }
        _ => Ok(None),
    }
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

/// `name`, and then the names that stand in for it. All keep its `ending`.
fn with_spares<'a>(name: &'a str, ending: &'a str) -> impl Iterator<Item = String> + 'a {
    let stem = name.strip_suffix(ending).unwrap_or(name);
    [name.into()].into_iter().chain((1..SPARE_NAMES).map(move |n| format!("{stem}-{n}{ending}")))
}

/// Adds the parts that were left beside the logs in `path` to their logs, and the saves of jobs that
/// seem to be over.
pub fn join_leftovers(path: &[u8]) {
    let Ok(folder) = Dir::open(path) else { return };
    for name in
        folder.list(|name| name.starts_with('.') && name.ends_with(HIDDEN)).unwrap_or_default()
    {
        let leftover = folder.enter(&name).ok().and_then(|hidden| {
            saves::join_if_over(path, &hidden);
            let part = hidden.list(|name| name.ends_with(PART)).ok()?.pop()?;
            Some(Bundle::read(&hidden.read(&part).ok()?)?.0)
        });
        if let (Some(part), Ok(folder)) = (leftover, Dir::open(path)) {
            let key = part.profile.job.identity.key;
            let _ = Writer::new(folder, &part.destination, key).add(&[]);
        }
    }
}

struct Writer<'a> {
    folder: Dir,
    destination: &'a Destination,
    key: u64,
    /// The name of the hidden folder.
    hidden: String,
}

/// Why an attempt ended early.
enum Setback {
    System(Errno),
    Log(String, logfile::Error),
}

impl From<Errno> for Setback {
    fn from(error: Errno) -> Self {
        Setback::System(error)
    }
}

impl<'a> Writer<'a> {
    /// All of a job's writers pass over the same names of other users, and so meet in one folder.
    fn new(folder: Dir, destination: &'a Destination, key: u64) -> Self {
        let usual = hidden_folder(key);
        let hidden =
            with_spares(&usual, HIDDEN).find(|name| !folder.is_foreign(name, FileType::Directory));
        Writer { hidden: hidden.unwrap_or(usual), folder, destination, key }
    }

    fn add(&self, parts: &[Bundle]) -> Result<Option<Vec<u8>>, Failure> {
        let path = |name: &str| [&self.destination.folder[..], b"/", name.as_bytes()].concat();
        let mut left: Option<Vec<String>> = None;
        let mut result = Err(Setback::System(Errno::NOENT));
        for attempt in 0..ATTEMPTS {
            result = match &left {
                Some(names) if self.were_added(names) => Ok(self.log_name().ok().flatten()),
                _ => self.attempt(parts),
            };
            // Another writer removed the draft, the folder or a file that was being read.
            if !matches!(result, Err(Setback::System(Errno::NOENT | Errno::STALE))) {
                break;
            }
            // A writer of saves alone has nothing to wait for, and tries again.
            left = left.or_else(|| self.leave(parts).ok().filter(|names| !names.is_empty()));
            sys::sleep(sys::random() % (1000 << (attempt / 4)));
        }
        self.folder.prune(&self.hidden);
        match result {
            Ok(name) => Ok(name.as_deref().map(path)),
            Err(Setback::System(Errno::NOENT | Errno::STALE)) if left.is_some() => Ok(None),
            Err(Setback::System(error)) => {
                Err(Failure::Folder(self.destination.folder.clone(), error))
            }
            Err(Setback::Log(name, error)) => Err(Failure::Log(path(&name), error)),
        }
    }

    /// Leaves the parts where the next writer finds them, and returns their names.
    fn leave(&self, parts: &[Bundle]) -> dir::Result<Vec<String>> {
        let hidden = self.folder.make_private(&self.hidden)?;
        let leave = |part: &Bundle| {
            let name = format!("{:016x}", sys::random());
            part.write(hidden.create(&name)?, &[]).inspect_err(|_| _ = hidden.remove(&name))?;
            let whole = name.clone() + PART;
            hidden.rename(&name, &hidden, &whole).map(|()| whole)
        };
        parts.iter().map(leave).collect()
    }

    /// Gives a writer that is at work a moment, so that not all keep overtaking each other, and
    /// tells whether the parts that were left under `names` are in the log by now.
    fn were_added(&self, names: &[String]) -> bool {
        for _ in 0..POLLS {
            let present = self.folder.enter(&self.hidden).and_then(|hidden| hidden.list(|_| true));
            match present {
                Ok(present) if !names.iter().any(|name| present.contains(name)) => return true,
                Ok(present) if present.iter().any(|name| name.ends_with(DRAFT)) => {
                    sys::sleep(10_000)
                }
                other => return other == Err(Errno::NOENT),
            }
        }
        false
    }

    fn attempt(&self, parts: &[Bundle]) -> Result<Option<String>, Setback> {
        let hidden = self.folder.make_private(&self.hidden)?;
        let draft = format!("{:016x}{DRAFT}", sys::random());
        let file = hidden.create(&draft)?;
        let result = (|| {
            let names = hidden.list(|name| name != draft)?;
            let ending_in = |ending| names.iter().filter(move |name| name.ends_with(ending));
            for rival in ending_in(DRAFT) {
                hidden
                    .remove(rival)
                    .or_else(|e| if e == Errno::NOENT { Ok(()) } else { Err(e) })?;
            }
            let mut parts = parts.to_vec();
            for name in ending_in(PART) {
                parts.extend(Bundle::read(&hidden.read(name)?).map(|(part, _)| part));
            }
            let (mut name, log) = self.read_log()?.unzip();
            let mut log = log.unwrap_or_default();
            let new = add_parts(&mut log.parts, parts);
            let mut has_changed = !new.is_empty();
            for name in ending_in(CLAIMED) {
                has_changed |= log.add_save(hidden.read(name)?);
            }
            if has_changed && let Some(sum) = log.sum() {
                let target = name.map_or_else(|| self.new_name(&sum.profile), Ok)?;
                self.destination.terms.sharing.open_to_group(&file);
                sum.write(file)?;
                hidden.rename(&draft, &self.folder, &target)?;
                name = Some(target);
            }
            ending_in(PART).chain(ending_in(CLAIMED)).for_each(|part| _ = hidden.remove(part));
            saves::discard(&hidden, &names, &new);
            Ok(name)
        })();
        let _ = hidden.remove(&draft);
        result
    }

    /// The name that the job's log has if it exists; none if that is not known.
    fn log_name(&self) -> dir::Result<Option<String>> {
        let suffix = naming::log_suffix(self.key);
        let is_ours = |name: &String| !self.folder.is_foreign(name, FileType::RegularFile);
        Ok(match &self.destination.name {
            Some(name) => with_spares(name, &suffix).find(is_ours),
            None => match self.folder.list(|name| name.ends_with(&suffix)) {
                // A folder that can be written but not listed has no log that could be found.
                Err(Errno::BADF) => None,
                names => names?.into_iter().filter(is_ours).min(),
            },
        })
    }

    fn read_log(&self) -> Result<Option<(String, Summands)>, Setback> {
        let Some(name) = self.log_name()? else { return Ok(None) };
        match self.folder.read(&name).map(|bytes| Summands::of(&bytes)) {
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
            Ok(Err(error)) => Err(Setback::Log(name, error)),
            Ok(Ok(log)) => Ok(Some((name, log))),
        }
    }

    fn new_name(&self, Profile { job, .. }: &Profile) -> dir::Result<String> {
        let made =
            || naming::log_name(&job.identity, &job.command.arguments, job.command.pid, job.start);
        let name = self.destination.name.clone().unwrap_or_else(made);
        let is_free = |name: &String| self.folder.size(name).is_err();
        with_spares(&name, &naming::log_suffix(self.key)).find(is_free).ok_or(Errno::PERM)
    }
}

/// Adds to the log those parts that it does not have yet, and returns them.
fn add_parts(log: &mut Option<Profile>, mut parts: Vec<Bundle>) -> BTreeSet<Part> {
    let ids = |profile: &Profile| profile.parts.iter().map(|part| part.id).collect::<Vec<_>>();
    let mut held: BTreeSet<u64> = log.iter().flat_map(ids).collect();
    // A reduction goes before the parts that were offered to it.
    parts.sort_by_key(|part| part.offered_to);
    parts.retain(|part| {
        let in_reduction = part.offered_to.is_some_and(|id| held.contains(&id));
        !in_reduction && ids(&part.profile).into_iter().all(|id| held.insert(id))
    });
    let Some(Bundle { profile: mut sum, .. }) = Bundle::join(parts) else { return BTreeSet::new() };
    let new = sum.parts.clone();
    sum.job.mounts.append(&mut job::mounts());
    log.take().into_iter().for_each(|log| sum.merge(log));
    sum.settle();
    *log = Some(sum);
    new
}
