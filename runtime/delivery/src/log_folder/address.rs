//! A job's entries in a log folder, all of which follow from its key.
//!
//! ```text
//! USER_PROGRAM_ID_START_KEY.iolens   the log
//! .launches-UID/KEY                  a link that holds its name, unless all the job's processes know its name
//! .KEY.ID.draft                      a log that is being created
//! .KEY.parts/                        the hidden folder, while anything waits to be joined
//!   ID.part                          a part
//!   HOST.node/ID.part                the same in a job on many nodes
//!   HOST.save, HOST.last, N.claimed  saves
//!   HASH.sum                         joined parts that are too few to rewrite a large log for
//!   lock/ID, ID.draft/ID             the new log of the one who joins, and of one who wants to
//! ```

use alloc::format;
use alloc::string::String;

use job::{Destination, FEW_NODES, Partial, naming};
use logfile::Job;
use sys::dir::{Errno, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::folder::{DRAFT, Entry, Folder, HIDDEN, NODE, PART, if_there, is_gone};

/// How many names are tried where other users have taken the first.
const SPARE_NAMES: u32 = 1000;
/// How often a step is taken again because another has just removed what it needed.
pub(super) const ATTEMPTS: u32 = 20;

/// A job's address in a log folder.
pub(super) struct Address<'a> {
    pub folder: &'a dyn Folder,
    pub destination: &'a Destination,
    pub key: u64,
    /// The name of the hidden folder.
    pub hidden: String,
    /// Whether that was there at first.
    pub had_hidden: bool,
}

/// The name of a job's hidden folder in the log folder.
pub fn hidden_folder(key: u64) -> String {
    format!(".{key:016x}{HIDDEN}")
}

/// How the names of a host's own entries start.
pub(super) fn stem(host: &str) -> String {
    format!("{:016x}", xxh3_64(host.as_bytes()))
}

impl<'a> Address<'a> {
    pub fn find(folder: &'a dyn Folder, destination: &'a Destination, key: u64) -> Result<Self> {
        let (hidden, had_hidden) = first_own(folder, &hidden_folder(key), HIDDEN, true)?;
        Ok(Address { folder, destination, key, hidden, had_hidden })
    }

    /// Whether the launcher says that there are too many nodes for each to join.
    pub fn has_many_nodes(&self) -> bool {
        self.destination.nodes as usize > FEW_NODES
    }

    /// The full name of something in the hidden folder.
    pub fn inside(&self, name: &str) -> String {
        format!("{}/{name}", self.hidden)
    }

    /// Runs `work`, which makes something in the hidden folder. That is made first if need be, and
    /// again if one who has joined all its parts removes it meanwhile.
    pub fn in_hidden<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        for attempt in 0..ATTEMPTS {
            let is_there = self.had_hidden && attempt == 0;
            let made = if is_there { Ok(()) } else { make_own(self.folder, &self.hidden) };
            match made.and_then(|()| work()) {
                Err(error) if is_gone(error) => _ = self.folder.refresh(&self.hidden),
                other => return other,
            }
        }
        Err(Errno::NOENT)
    }

    /// The name of a part in the hidden folder.
    pub fn part_name(&self, id: u64, host: &str) -> String {
        match self.has_many_nodes() && !host.is_empty() {
            true => format!("{}{NODE}/{id:x}{PART}", stem(host)),
            false => format!("{id:x}{PART}"),
        }
    }

    /// Leaves a stamped part, and returns its name. It needs no draft, since a file says how long
    /// it is, and nobody takes one that is shorter.
    pub fn leave(&self, part: &Partial) -> Result<String> {
        let label = part.profile.parts.first().ok_or(Errno::INVAL)?;
        let name = self.part_name(label.id, &label.host);
        let path = self.inside(&name);
        let create = || self.folder.create(&path, &|sink| part.emit(&[], &[], sink));
        self.in_hidden(|| {
            if let Some((node, _)) = name.split_once('/') {
                make_own(self.folder, &self.inside(node))?;
            }
            match create() {
                // After a kill, a part comes again with only what was not yet removed from the
                // spool.
                Err(Errno::EXIST) => match Partial::read(&self.folder.read(&path, usize::MAX)?) {
                    Some(_) => Ok(()),
                    None => self.folder.remove(&path).and_then(|()| create()),
                },
                other => other,
            }
        })?;
        Ok(name)
    }

    /// The name under which the part `id` is written, if it is to become the log.
    pub fn draft(&self, id: u64) -> String {
        format!(".{:016x}.{id:x}{DRAFT}", self.key)
    }

    /// The log's name, if it has got one. The log itself may not be there yet.
    pub fn log_name(&self) -> Result<Option<String>> {
        let name = match &self.destination.name {
            Some(name) => Some(name.clone()),
            None => self.linked_name(&self.link()?.0)?,
        };
        name.map(|name| Ok(self.unless_foreign(&name)?.0)).transpose()
    }

    /// The log's name, which the first to ask makes up from the `job`, and whether the log is
    /// there.
    pub fn fix_name(&self, job: &Job) -> Result<(String, bool)> {
        let name = match &self.destination.name {
            Some(name) => name.clone(),
            None => self.propose(&naming::log_name(
                &job.identity,
                &job.command.arguments,
                job.command.pid,
                job.start,
            ))?,
        };
        self.unless_foreign(&name)
    }

    /// Links the job to the log's `name`, unless it has a link. Returns the name that holds.
    pub fn propose(&self, name: &str) -> Result<String> {
        let (link, has_folder) = self.link()?;
        let links = link.split('/').next().unwrap_or_default();
        if !has_folder {
            make_own(self.folder, links)?;
        }
        let made = self.folder.link(&link, name).or_else(|error| match error {
            Errno::EXIST => Err(error),
            // Where there are no links, a folder holds it. Only one can be renamed to that.
            _ => self.put_folder(&format!("{link}.{:x}", sys::random()), &link, name),
        });
        match made {
            Ok(()) => Ok(name.into()),
            Err(error) => self.linked_name(&link)?.ok_or(error),
        }
    }

    /// Makes the folder `name` with a file that holds `text`, by way of `draft`.
    fn put_folder(&self, draft: &str, name: &str, text: &str) -> Result<()> {
        let file = format!("{draft}/log");
        (self.folder.make_folder(draft))
            .and_then(|()| self.folder.create(&file, &|sink| sink(text.as_bytes())))
            .and_then(|()| self.folder.rename(draft, name))
            .inspect_err(|_| {
                let _ = self.folder.remove(&file);
                self.folder.prune(draft);
            })
    }

    /// The name of the link, and whether its folder is there.
    fn link(&self) -> Result<(String, bool)> {
        let (links, is_there) =
            first_own(self.folder, &format!(".launches-{}", sys::uid()), "", true)?;
        Ok((format!("{links}/{:016x}", self.key), is_there))
    }

    fn linked_name(&self, link: &str) -> Result<Option<String>> {
        let again = || self.folder.refresh(link).and_then(|()| self.folder.read_link(link));
        let first = self.folder.read_link(link);
        let target =
            if_there(if first == Err(Errno::NOENT) { again() } else { first }).or_else(|_| {
                let text = if_there(self.folder.read(&format!("{link}/log"), 4096))?;
                Ok::<_, Errno>(text.map(|text| String::from_utf8_lossy(&text).into()))
            })?;
        Ok(target.filter(|name| !name.contains('/')))
    }

    fn unless_foreign(&self, name: &str) -> Result<(String, bool)> {
        first_own(self.folder, name, &naming::log_suffix(self.key), false)
    }
}

/// The first of `name` and its stand-ins, all of which keep its `ending`, that no other user has
/// taken, and whether it is there. All of a job's nodes pass over the same names, and so meet.
fn first_own(
    folder: &dyn Folder,
    name: &str,
    ending: &str,
    is_folder: bool,
) -> Result<(String, bool)> {
    let stem = name.strip_suffix(ending).unwrap_or(name);
    let spares = (1..SPARE_NAMES).map(|number| format!("{stem}-{number}{ending}"));
    for name in [name.into()].into_iter().chain(spares) {
        match if_there(folder.entry(&name))? {
            None => return Ok((name, false)),
            Some(Entry::Folder { .. }) if is_folder => return Ok((name, true)),
            Some(Entry::File { .. }) if !is_folder => return Ok((name, true)),
            Some(_) => {}
        }
    }
    Err(Errno::PERM)
}

/// Makes a folder, unless this user has made it already.
fn make_own(folder: &dyn Folder, name: &str) -> Result<()> {
    match folder.make_folder(name) {
        Err(Errno::EXIST) => match folder.entry(name)? {
            Entry::Folder { .. } => Ok(()),
            _ => Err(Errno::PERM),
        },
        other => other,
    }
}
