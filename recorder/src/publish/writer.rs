//! Rewriting a job's log with more in it, from any number of nodes at once, with no lock.
//!
//! A writer makes a draft in a hidden folder beside the logs, removes all other drafts there, reads
//! the log, writes the sum to its draft, and renames that over the log. If a second writer started
//! meanwhile, the draft is gone and the rename fails, so no update is ever lost, and a writer that
//! died holds nobody up. One that is overtaken leaves its parts in the folder for whoever wins.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::{Part, Profile};

use super::saves::{self, CLAIMED, Summands};
use super::{Delivery, Failure, HIDDEN, PART, hidden_folder, nodes};
use crate::job::{self, Bundle, Destination, FEW_NODES, naming};
use crate::sys;
use crate::sys::dir::{self, Dir, Errno};
use crate::sys::kernel::fs::FileType;

pub(super) const DRAFT: &str = ".draft";
const ATTEMPTS: u64 = 40;
/// How many times, 10 ms apart, an overtaken writer looks whether its rival is done.
const POLLS: u32 = 30;
/// The same for one who would join many parts, while its rival gives no sign of life.
const SILENT_POLLS: u64 = 500;
/// One who joins many parts gives such a sign after this many.
const PARTS_PER_SIGN: usize = 64;
/// How many names are tried where other users have taken the first.
const SPARE_NAMES: u32 = 1000;

/// A job's place in a log folder.
pub(super) struct Writer<'a> {
    pub folder: Dir,
    destination: &'a Destination,
    key: u64,
    /// The name of the hidden folder.
    pub hidden: String,
}

/// What a writer adds to the log.
#[derive(Clone, Copy, PartialEq)]
enum Task {
    /// Its parts and what others have left, unless the job turns out to have many nodes.
    IfFew,
    /// Its parts, and nothing that many nodes have left.
    Own,
    /// All that was left.
    All,
}

/// Why an attempt ended early.
enum Setback {
    System(Errno),
    Log(String, logfile::Error),
    ManyNodes,
}

impl From<Errno> for Setback {
    fn from(error: Errno) -> Self {
        Setback::System(error)
    }
}

impl<'a> Writer<'a> {
    /// All of a job's writers pass over the same names of other users, and so meet in one folder.
    pub fn new(folder: Dir, destination: &'a Destination, key: u64) -> Self {
        let usual = hidden_folder(key);
        let hidden =
            with_spares(&usual, HIDDEN).find(|name| !folder.is_foreign(name, FileType::Directory));
        Writer { hidden: hidden.unwrap_or(usual), folder, destination, key }
    }

    /// Whether the job has many nodes, by its launcher's word or by what they have left.
    pub fn has_many_nodes(&self) -> bool {
        self.destination.nodes as usize > FEW_NODES
            || self.folder.enter(&self.hidden).is_ok_and(|hidden| nodes::are_many(&hidden))
    }

    /// Whether the job has a log by now.
    pub fn has_log(&self) -> bool {
        matches!(self.log_name(), Ok(Some(name)) if self.folder.size(&name).is_ok())
    }

    /// Delivers this node's parts, in the cheapest way that the job allows.
    pub fn deliver(&self, parts: &[Bundle]) -> Result<Delivery, Failure> {
        let result = match self.create(parts) {
            Some(name) => Ok(Some(name)),
            None => self.add(parts, Task::IfFew),
        };
        if !matches!(result, Err(Setback::ManyNodes)) {
            return self.conclude(result);
        }
        // Rank 0's node sees to it that there is a log to name to a reader, and that it has the
        // results which many programs write after `MPI_Finalize`.
        let has_rank_0 = |part: &Bundle| part.profile.ranks.iter().take(1).any(|it| it.rank.0 == 0);
        if labels(parts).any(|label| label.host.is_empty()) || parts.iter().any(has_rank_0) {
            return self.conclude(self.add(parts, Task::Own));
        }
        self.in_hidden(|hidden| {
            parts.iter().try_for_each(|part| nodes::leave(hidden, part))?;
            labels(parts).for_each(|label| saves::discard_own(hidden, &label.host));
            Ok(Delivery::Waiting)
        })
        .map_err(|error| Failure::Folder(self.destination.folder.clone(), error))
    }

    /// Adds all that was left in the hidden folder, but for saves that nobody has claimed.
    pub fn join(&self) {
        let _ = self.add(&[], Task::All);
    }

    /// Runs `work` in the hidden folder, and again if a writer that is done removes that meanwhile.
    pub fn in_hidden<T>(&self, work: impl Fn(&Dir) -> dir::Result<T>) -> dir::Result<T> {
        let mut tries = (0..10).map(|_| work(&self.folder.make_private(&self.hidden)?));
        let is_final = |result: &_| !matches!(result, Err(Errno::NOENT | Errno::STALE));
        tries.find(is_final).unwrap_or(Err(Errno::NOENT))
    }

    fn conclude(&self, result: Result<Option<String>, Setback>) -> Result<Delivery, Failure> {
        let folder = &self.destination.folder;
        let path = |name: &str| [&folder[..], b"/", name.as_bytes()].concat();
        match result {
            Ok(Some(name)) => Ok(Delivery::Written(path(&name))),
            Ok(None) | Err(Setback::ManyNodes) => Ok(Delivery::Waiting),
            Err(Setback::System(error)) => Err(Failure::Folder(folder.clone(), error)),
            Err(Setback::Log(name, error)) => Err(Failure::Log(path(&name), error)),
        }
    }

    /// Makes the log of a process tree from its first part. Most jobs have no other, and the hidden
    /// folder would cost them more than the log.
    fn create(&self, parts: &[Bundle]) -> Option<String> {
        let name = self.destination.name.as_ref()?;
        let draft = |label: &Part| format!(".{:016x}.{:x}{DRAFT}", self.key, label.id);
        let attempt = || {
            let [Bundle { profile, .. }] = parts else { return None };
            let is_taken = |name: &String| self.folder.size(name).is_ok();
            if profile.job.ranks > 1 || is_taken(&self.hidden) || is_taken(name) {
                return None;
            }
            let draft = draft(profile.parts.first()?);
            let file = self.folder.create(&draft).ok()?;
            self.destination.terms.sharing.open_to_group(&file);
            dir::write_file(file, |sink| profile.write(&[], sink)).ok()?;
            self.folder.rename_to_free(&draft, &self.folder, name).ok().map(|()| name.clone())
        };
        // Also the draft of a writer that was killed with the same part in hand.
        attempt().or_else(|| {
            labels(parts).for_each(|label| _ = self.folder.remove(&draft(label)));
            None
        })
    }

    /// Returns the log's name, or none if the parts were left for a busier writer.
    fn add(&self, parts: &[Bundle], task: Task) -> Result<Option<String>, Setback> {
        let mut left: Option<Vec<String>> = None;
        let mut result = Ok(None);
        let was_overtaken =
            |result: &_| matches!(result, Err(Setback::System(Errno::NOENT | Errno::STALE)));
        for attempt in 0..ATTEMPTS {
            match task {
                Task::IfFew if self.has_many_nodes() => return Err(Setback::ManyNodes),
                Task::All if self.has_many_nodes() => self.let_finish(SILENT_POLLS * (attempt + 1)),
                _ => {}
            }
            result = match &left {
                Some(names) if self.were_added(names) => Ok(self.log_name().ok().flatten()),
                _ => self.attempt(parts, task),
            };
            // Another writer removed the draft, the folder or a file that was being read.
            if !was_overtaken(&result) {
                break;
            }
            // A writer with no parts of its own has nothing to wait for, and tries again.
            left = left.or_else(|| self.leave(parts).ok().filter(|names| !names.is_empty()));
            sys::sleep(sys::random() % (1000 << (attempt / 4)));
        }
        self.folder.prune(&self.hidden);
        if was_overtaken(&result) && left.is_some() { Ok(None) } else { result }
    }

    /// Leaves the parts where the next writer finds them, and returns their names.
    fn leave(&self, parts: &[Bundle]) -> dir::Result<Vec<String>> {
        let hidden = self.folder.make_private(&self.hidden)?;
        let leave = |part: &Bundle| {
            let name = new_stem();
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

    /// Waits until no other writer is at work, or one has been silent for so many `polls`. Joining
    /// many parts takes long, and readers that overtook each other would never be done.
    fn let_finish(&self, polls: u64) {
        let Ok(hidden) = self.folder.enter(&self.hidden) else { return };
        while let Ok(Some(rival)) = hidden.list(|it| it.ends_with(DRAFT)).map(|mut all| all.pop()) {
            let (mut seen, mut silence) = (None, 0);
            while let Ok(time) = hidden.modified(&rival) {
                silence = if seen.replace(time) == Some(time) { silence + 1 } else { 0 };
                if silence > polls {
                    return;
                }
                sys::sleep(10_000);
            }
            if seen.is_none() && hidden.size(&rival) != Err(Errno::NOENT) {
                return;
            }
        }
    }

    fn attempt(&self, parts: &[Bundle], task: Task) -> Result<Option<String>, Setback> {
        let hidden = self.folder.make_private(&self.hidden)?;
        let draft = new_stem() + DRAFT;
        let file = hidden.create(&draft)?;
        let result = (|| {
            let names = hidden.list(|name| name != draft)?;
            let ending_in = |ending| names.iter().filter(move |name| name.ends_with(ending));
            for rival in ending_in(DRAFT) {
                hidden
                    .remove(rival)
                    .or_else(|e| if e == Errno::NOENT { Ok(()) } else { Err(e) })?;
            }
            let (own, mut parts) = (parts, Vec::new());
            for name in ending_in(PART) {
                parts.extend(Bundle::read(&hidden.read(name)?).map(|(part, _)| part));
            }
            // After those that were left: a part that comes again after a kill may not be whole.
            parts.extend_from_slice(own);
            // A reduction goes before the parts that were offered to it.
            parts.sort_by_key(|part| part.offered_to);
            let (mut name, log) = self.read_log()?.unzip();
            let mut log = log.unwrap_or_default();
            if task == Task::IfFew && log.hosts() > FEW_NODES {
                return Err(Setback::ManyNodes);
            }
            let delivered: BTreeSet<Part> = labels(&parts).cloned().collect();
            let nodes = if task == Task::All { &names[..] } else { &[] };
            let mut waiting = Waiting { hidden: &hidden, draft: &draft, read: Ok(Vec::new()) };
            let new = add_parts(&mut log.parts, parts.into_iter().chain(waiting.parts(nodes)));
            let waited = waiting.read?;
            let claimed = || ending_in(CLAIMED).filter(|_| task != Task::Own);
            let has_new_saves = log.add_saves(claimed().map(|name| hidden.read(name)))?;
            if (has_new_saves || !new.is_empty())
                && let Some(sum) = log.sum()
            {
                let is_first = name.is_none();
                let target = name.map_or_else(|| self.new_name(&sum.profile), Ok)?;
                self.destination.terms.sharing.open_to_group(&file);
                sum.write(file)?;
                self.put_in_place(&hidden, &draft, &target, is_first)?;
                name = Some(target);
            }
            nodes::remove_signpost(&hidden);
            ending_in(PART).chain(claimed()).chain(&waited).for_each(|it| _ = hidden.remove(it));
            nodes::prune(&hidden, nodes);
            // A part that has waited may be older than its node's save.
            let hosts = new.intersection(&delivered).map(|part| part.host.as_str());
            saves::discard(&hidden, &names, hosts.filter(|it| task != Task::Own || !it.is_empty()));
            Ok(name)
        })();
        let _ = hidden.remove(&draft);
        result
    }

    /// A writer that [creates](Self::create) a tree's log removes no drafts, so none that found no
    /// log may replace one. Where the file system cannot see to that, none is created in that way.
    pub fn put_in_place(
        &self,
        hidden: &Dir,
        draft: &str,
        name: &str,
        is_first: bool,
    ) -> dir::Result<()> {
        if is_first && self.destination.name.is_some() {
            match hidden.rename_to_free(draft, &self.folder, name) {
                Ok(()) => return Ok(()),
                Err(Errno::EXIST) => return Err(Errno::NOENT),
                Err(_) => {}
            }
        }
        hidden.rename(draft, &self.folder, name)
    }

    /// The name that the job's log has if it exists; none if that is not known.
    pub fn log_name(&self) -> dir::Result<Option<String>> {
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

    pub fn new_name(&self, Profile { job, .. }: &Profile) -> dir::Result<String> {
        if self.destination.name.is_some() {
            return self.log_name()?.ok_or(Errno::PERM);
        }
        let name =
            naming::log_name(&job.identity, &job.command.arguments, job.command.pid, job.start);
        let is_free = |name: &String| self.folder.size(name).is_err();
        with_spares(&name, &naming::log_suffix(self.key)).find(is_free).ok_or(Errno::PERM)
    }
}

/// The reading of the parts that many nodes have left, one at a time.
struct Waiting<'a> {
    hidden: &'a Dir,
    draft: &'a str,
    /// Their paths, or why not all could be read.
    read: dir::Result<Vec<String>>,
}

impl Waiting<'_> {
    fn parts(&mut self, names: &[String]) -> impl Iterator<Item = Bundle> {
        let paths = nodes::waiting(self.hidden, names);
        paths.map_while(|path| self.take(path).map_err(|e| self.read = Err(e)).ok()).flatten()
    }

    fn take(&mut self, path: dir::Result<String>) -> dir::Result<Option<Bundle>> {
        let (path, read) = (path?, self.read.as_mut().map_err(|error| *error)?);
        // This also tells a writer early that it has been overtaken.
        if read.len() % PARTS_PER_SIGN == 0 && self.hidden.touch(self.draft) == Err(Errno::NOENT) {
            return Err(Errno::NOENT);
        }
        let bytes = match self.hidden.read(&path) {
            // The writer before this one has it in the log, and is still clearing up.
            Err(Errno::NOENT | Errno::STALE) => return Ok(None),
            other => other?,
        };
        read.push(path);
        Ok(Bundle::read(&bytes).map(|(part, _)| part))
    }
}

fn labels(parts: &[Bundle]) -> impl Iterator<Item = &Part> {
    parts.iter().flat_map(|part| &part.profile.parts)
}

/// The start of a new name in the hidden folder, by which [`nodes::are_many`] knows this node.
pub(super) fn new_stem() -> String {
    format!("{}-{:016x}", nodes::stem(&sys::host()), sys::random())
}

/// `name`, and then the names that stand in for it. All keep its `ending`.
fn with_spares<'a>(name: &'a str, ending: &'a str) -> impl Iterator<Item = String> + 'a {
    let stem = name.strip_suffix(ending).unwrap_or(name);
    [name.into()].into_iter().chain((1..SPARE_NAMES).map(move |n| format!("{stem}-{n}{ending}")))
}

/// Adds to the log those parts that it does not have yet, and returns them.
fn add_parts(log: &mut Option<Profile>, parts: impl Iterator<Item = Bundle>) -> BTreeSet<Part> {
    let mut held: BTreeSet<u64> = log.iter().flat_map(|log| &log.parts).map(|it| it.id).collect();
    let parts = parts.filter(|part| {
        let in_reduction = part.offered_to.is_some_and(|id| held.contains(&id));
        !in_reduction && part.profile.parts.iter().all(|label| held.insert(label.id))
    });
    let Some(Bundle { profile: mut sum, .. }) = Bundle::join(parts) else { return BTreeSet::new() };
    let new = sum.parts.clone();
    // An earlier release left its parts without.
    if sum.job.mounts.is_empty() {
        sum.job.mounts = job::mounts();
    }
    log.take().into_iter().for_each(|log| sum.merge(log));
    sum.settle();
    *log = Some(sum);
    new
}
