//! Saves: copies of what a node has of a job that still runs there, in case it never delivers that.
//!
//! A node keeps its latest save in the job's hidden folder, and touches nothing else. A save enters
//! the log only when somebody *claims* it. Sums cannot be undone, so such a log also carries what it
//! is the sum of: its true parts, and each node's save. When a node is heard from again, the log is
//! made anew from those without that node's save.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::container::{self, Block, Tag};
use logfile::{Job, NANOS_PER_SECOND, Part, Profile, WallTime};
use rustix::fs::{self, AtFlags, OFlags};
use xxhash_rust::xxh3::xxh3_64;

use super::{Failure, HIDDEN, Writer};
use crate::job::{self, Destination};
use crate::spool::Bundle;
use crate::sys::dir::{self, Dir, Errno, File};
use crate::{clock, sys};

/// The section that makes a part a save.
const SAVE: Tag = *b"SAVE";
/// The sections in which a log carries its summands: a summand's number, and some of its bytes.
/// Number 0 is the log without the saves.
const KEPT: Tag = *b"KEPT";
const KEPT_BYTES: usize = 16 << 20;
/// How the name of a save ends that the next writer is to add.
pub(super) const CLAIMED: &str = ".claimed";
/// After this long without a save, a job is taken to be over. Its nodes have missed two.
const SILENCE: u64 = 25 * 60 * NANOS_PER_SECOND;
/// This much of a file holds its job and its parts.
const HEAD: usize = 1 << 20;

/// Why a save is made.
#[derive(Clone, Copy, Debug)]
pub enum Occasion {
    /// The job is expected to go on. Readers leave the save alone, since it would make that job's
    /// log the newest each time.
    Routine,
    /// The job is about to be killed.
    Farewell,
}

impl Occasion {
    fn ending(self) -> &'static str {
        match self {
            Occasion::Routine => ".save",
            Occasion::Farewell => ".last",
        }
    }
}

fn stem(host: &str) -> String {
    format!("{:016x}", xxh3_64(host.as_bytes()))
}

/// The stem of a name, if that is an unclaimed save's.
fn unclaimed(name: &str) -> Option<&str> {
    [Occasion::Routine, Occasion::Farewell].iter().find_map(|it| name.strip_suffix(it.ending()))
}

/// Whether `part` may have data that is also in a save from `host`. A reduction names no host.
pub fn may_overlap(part: &Part, host: &str) -> bool {
    part.host.is_empty() || part.host == host
}

/// The parts that a job's log has by now, as far as that can be told.
pub fn parts_in_log(destination: &Destination, key: u64) -> BTreeSet<Part> {
    let read = || {
        let writer = Writer::new(Dir::open(&destination.folder).ok()?, destination, key);
        Profile::parts_from_bytes(&head(&writer.folder, &writer.log_name().ok()??).ok()?).ok()
    };
    read().unwrap_or_default()
}

fn head(folder: &Dir, name: &str) -> dir::Result<Vec<u8>> {
    let mut bytes = alloc::vec![0; HEAD];
    let length = rustix::io::read(folder.file(name, OFlags::RDONLY)?, &mut bytes[..])?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Leaves a stamped bundle as its node's save. It has nothing of the parts with the ids in `apart`.
pub fn leave(bundle: &Bundle, apart: &BTreeSet<u64>, occasion: Occasion) -> Result<(), Failure> {
    let (destination, profile) = (&bundle.destination, &bundle.profile);
    let stem = stem(profile.parts.first().map_or("", |part| &part.host));
    let write = || {
        let writer = Writer::new(destination.make_folder()?, destination, profile.job.identity.key);
        let hidden = writer.folder.make_private(&writer.hidden)?;
        let draft = format!("{:016x}", sys::random());
        let terms = Block::of(&(clock::wall(), apart));
        (bundle.write_with(hidden.create(&draft)?, &[], &[(SAVE, &terms)]))
            .and_then(|_| hidden.rename(&draft, &hidden, &[&stem, occasion.ending()].concat()))
            .inspect_err(|_| _ = hidden.remove(&draft))
    };
    // A writer that is done removes the hidden folder, if that is empty.
    let result = (0..10).map(|_| write()).find(|result| *result != Err(Errno::NOENT));
    result.unwrap_or(Err(Errno::NOENT)).map_err(|e| Failure::Folder(destination.folder.clone(), e))
}

/// Puts the saves of the `wanted` jobs in the log folder at `path` into their logs, and returns the
/// keys of those jobs.
pub fn join_saves(path: &[u8], wanted: impl Fn(&Job) -> bool) -> Vec<u64> {
    let Ok(folder) = Dir::open(path) else { return Vec::new() };
    let join_if_wanted = |name: &String| {
        let hidden = folder.enter(name).ok()?;
        let any = hidden.list(|name| unclaimed(name).is_some()).ok()?.pop()?;
        let job = Profile::job_from_bytes(&head(&hidden, &any).ok()?).ok().filter(&wanted)?;
        join(path, &hidden);
        Some(job.identity.key)
    };
    let names = folder.list(|name| name.starts_with('.') && name.ends_with(HIDDEN));
    names.iter().flatten().filter_map(join_if_wanted).collect()
}

/// Puts the saves in a `hidden` folder into the log, if their job seems to be over.
pub(super) fn join_if_over(path: &[u8], hidden: &Dir) {
    let names = hidden.list(|name| unclaimed(name).is_some() || name.ends_with(CLAIMED));
    let names = names.unwrap_or_default();
    let is_old = |name: &String| {
        fs::statat(hidden, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|stat| {
            let written = WallTime((stat.st_mtime as u64).saturating_mul(NANOS_PER_SECOND));
            clock::wall().since(written) > SILENCE
        })
    };
    let is_routine = |name: &String| name.ends_with(Occasion::Routine.ending());
    if !names.is_empty() && (!names.iter().all(is_routine) || names.iter().all(is_old)) {
        join(path, hidden);
    }
}

fn join(path: &[u8], hidden: &Dir) {
    // Under a new name a save stays as it is, whatever its node writes meanwhile.
    for name in hidden.list(|name| unclaimed(name).is_some()).unwrap_or_default() {
        let _ = hidden.rename(&name, hidden, &format!("{:016x}{CLAIMED}", sys::random()));
    }
    let names = hidden.list(|name| name.ends_with(CLAIMED)).unwrap_or_default();
    let any = names.iter().find_map(|name| Bundle::read(&hidden.read(name).ok()?));
    if let (Some((save, _)), Ok(folder)) = (any, Dir::open(path)) {
        let destination = Destination { folder: path.into(), ..save.destination };
        let _ = Writer::new(folder, &destination, save.profile.job.identity.key).add(&[]);
    }
}

/// Removes those of the `names` that are saves which the `new` parts have made useless.
pub(super) fn discard(hidden: &Dir, names: &[String], new: &BTreeSet<Part>) {
    let stems: BTreeSet<String> = new.iter().map(|part| stem(&part.host)).collect();
    let of_all = stems.contains(&stem(""));
    let is_useless =
        |name: &&String| unclaimed(name).is_some_and(|it| of_all || stems.contains(it));
    names.iter().filter(is_useless).for_each(|name| _ = hidden.remove(name));
}

struct Save {
    part: Part,
    made: WallTime,
    /// The parts that were in the log before it was made, and so have none of its data.
    apart: BTreeSet<u64>,
    file: Vec<u8>,
}

impl Save {
    fn read(file: Vec<u8>) -> Option<Save> {
        let (_, terms) = container::read(&file).ok()?.flatten().find(|(tag, _)| *tag == SAVE)?;
        let (made, apart) = terms.value().ok()?;
        Some(Save { part: Profile::parts_from_bytes(&file).ok()?.pop_first()?, made, apart, file })
    }

    fn yields_to(&self, part: &Part) -> bool {
        let is_news = may_overlap(part, &self.part.host) && !self.apart.contains(&part.id);
        is_news || Some(part.id) == self.part.followed_by
    }
}

/// What a log is the sum of.
#[derive(Default)]
pub(super) struct Summands {
    /// The sum of its true parts.
    pub parts: Option<Profile>,
    /// By host.
    saves: BTreeMap<String, Save>,
}

impl Summands {
    /// Takes a log apart.
    pub fn of(log: &[u8]) -> Result<Summands, logfile::Error> {
        let mut files = BTreeMap::<u32, Vec<u8>>::new();
        for section in container::read(log)? {
            if let (KEPT, block) = section? {
                let (number, bytes): (u32, Vec<u8>) = block.value()?;
                files.entry(number).or_default().extend(bytes);
            }
        }
        let parts = match files.remove(&0) {
            Some(parts) => Some(Profile::from_bytes(&parts)?),
            None if files.is_empty() => Some(Profile::from_bytes(log)?),
            None => None,
        };
        let mut summands = Summands { parts, ..Summands::default() };
        files.into_values().for_each(|file| _ = summands.add_save(file));
        Ok(summands)
    }

    fn is_stale(parts: Option<&Profile>, save: &Save) -> bool {
        parts.is_some_and(|log| log.parts.iter().any(|part| save.yields_to(part)))
    }

    /// Takes a save in, unless there is later word from its node, and tells whether it did.
    pub fn add_save(&mut self, file: Vec<u8>) -> bool {
        let Some(save) = Save::read(file) else { return false };
        let is_news = self.saves.get(&save.part.host).is_none_or(|held| held.made < save.made)
            && !Self::is_stale(self.parts.as_ref(), &save);
        if is_news {
            self.saves.insert(save.part.host.clone(), save);
        }
        is_news
    }

    /// The log, and the sections to write after it.
    pub fn sum(mut self) -> Option<Sum> {
        self.saves.retain(|_, save| !Self::is_stale(self.parts.as_ref(), save));
        if self.saves.is_empty() {
            return Some(Sum { profile: self.parts?, kept: Vec::new() });
        }
        let parts = self.parts.as_ref().map(Profile::to_bytes).unwrap_or_default();
        let files = [&parts].into_iter().chain(self.saves.values().map(|save| &save.file));
        let kept = (0u32..).zip(files).flat_map(|(number, file)| {
            file.chunks(KEPT_BYTES).map(move |bytes| Block::of(&(number, bytes)))
        });
        let kept = kept.collect();
        let saved = self.saves.values().filter_map(|save| Profile::from_bytes(&save.file).ok());
        let mut profile = Profile::merge_all(saved.chain(self.parts))?;
        profile.job.mounts.append(&mut job::mounts());
        profile.settle();
        Some(Sum { profile, kept })
    }
}

/// A log that is ready to be written.
pub(super) struct Sum {
    pub profile: Profile,
    kept: Vec<Block>,
}

impl Sum {
    pub fn write(&self, file: File) -> dir::Result<u64> {
        let kept: Vec<_> = self.kept.iter().map(|block| (KEPT, block)).collect();
        dir::write_file(file, |sink| self.profile.write(&kept, sink))
    }
}

#[cfg(test)]
mod tests {
    use logfile::{Counter, Layer, RankProfile};

    use super::*;

    fn profile(id: u64, host: &str, followed_by: Option<u64>, writes: u64) -> Profile {
        let totals = [(Layer::POSIX, [(Counter::Writes, writes)].into_iter().collect())].into();
        Profile {
            parts: [Part { id, host: host.into(), followed_by }].into(),
            ranks: [RankProfile { totals, ..RankProfile::default() }].into_iter().collect(),
            ..Profile::default()
        }
    }

    enum Arrival {
        /// A part's id, its host and its writes.
        Part(u64, &'static str, u64),
        /// When a save was made, its host, its writes, and the parts that it knew of.
        Save(u64, &'static str, u64, &'static [u64]),
    }

    fn bytes(profile: &Profile, extra: &[(Tag, &Block)]) -> Vec<u8> {
        let mut file = Vec::new();
        let sink = |piece: &[u8]| {
            file.extend(piece);
            Ok::<_, ()>(())
        };
        profile.write(extra, sink).unwrap();
        file
    }

    /// The log's writes and pending hosts, after it was written anew for each arrival.
    fn outcome<'a>(arrivals: impl IntoIterator<Item = &'a Arrival>) -> (u64, Vec<String>) {
        let mut log: Option<Vec<u8>> = None;
        for arrival in arrivals {
            let mut summands = log.map_or_else(Summands::default, |it| Summands::of(&it).unwrap());
            match *arrival {
                Arrival::Part(id, host, writes) => {
                    let all = summands.parts.take().into_iter();
                    summands.parts =
                        Profile::merge_all(all.chain([profile(id, host, None, writes)]));
                }
                Arrival::Save(made, host, writes, apart) => {
                    let terms = Block::of(&(WallTime(made), apart));
                    let save = profile(100 + made, host, Some(999), writes);
                    summands.add_save(bytes(&save, &[(SAVE, &terms)]));
                }
            }
            let sum = summands.sum().unwrap();
            log =
                Some(bytes(&sum.profile, &sum.kept.iter().map(|b| (KEPT, b)).collect::<Vec<_>>()));
        }
        let log = Profile::from_bytes(&log.unwrap()).unwrap();
        let pending = log.pending_hosts().into_iter().map(String::from).collect();
        (log.totals()[&Layer::POSIX][Counter::Writes], pending)
    }

    /// It is the same in each order of four arrivals.
    fn check(arrivals: [Arrival; 4], writes: u64, pending: &[&str]) {
        let orders = (0..256).map(|n| [n & 3, n >> 2 & 3, n >> 4 & 3, n >> 6]);
        for order in orders.filter(|order| (0..4).all(|at| order.contains(&at))) {
            let (sum, hosts) = outcome(order.map(|at| &arrivals[at]));
            assert_eq!((sum, hosts.join(" ")), (writes, pending.join(" ")), "{order:?}");
        }
    }

    #[test]
    fn a_later_save_or_a_part_replaces_a_nodes_save_in_any_order() {
        use Arrival::{Part, Save};
        let (early, late) = (Save(1, "a", 1, &[]), Save(2, "a", 10, &[]));
        check([early, late, Save(3, "b", 100, &[]), Part(7, "b", 1000)], 1010, &["a"]);
    }

    #[test]
    fn a_reduction_replaces_every_save_but_those_made_after_it() {
        use Arrival::{Part, Save};
        let (before, after) = (Save(1, "a", 1, &[]), Save(3, "b", 100, &[7]));
        check([before, Save(2, "b", 10, &[]), Part(7, "", 1000), after], 1100, &["b"]);
    }
}
