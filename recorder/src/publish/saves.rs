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

use super::nodes::{self, stem};
use super::writer::{Writer, new_stem};
use super::{Failure, HIDDEN};
use crate::job::{self, Bundle, Destination};
use crate::sys::dir::{self, Dir, File};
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
/// One of these many first bytes of a file hold its job and its parts.
const HEADS: [usize; 4] = [4 << 10, 64 << 10, 1 << 20, 16 << 20];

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

/// The stem of a name, if that is an unclaimed save's.
fn unclaimed(name: &str) -> Option<&str> {
    [Occasion::Routine, Occasion::Farewell].iter().find_map(|it| name.strip_suffix(it.ending()))
}

/// The ids of the parts that have been delivered by now, and may have data from `host`: its own, and
/// reductions, which name no host.
pub fn delivered(destination: &Destination, key: u64, host: &str) -> BTreeSet<u64> {
    let Ok(folder) = Dir::open(&destination.folder) else { return BTreeSet::new() };
    let writer = Writer::new(folder, destination, key);
    let hidden = writer.folder.enter(&writer.hidden).ok().filter(|_| writer.has_many_nodes());
    // These first, since they may move into the log meanwhile.
    let waiting: Vec<u64> = hidden.iter().flat_map(|it| nodes::left_by(it, host)).collect();
    let name = match hidden {
        Some(hidden) => nodes::log_name(&hidden, || writer.log_name()),
        None => writer.log_name().ok().flatten(),
    };
    let parts = name.and_then(|name| from_head(&writer.folder, &name, Profile::parts_from_bytes));
    let may_overlap = |part: &&Part| part.host.is_empty() || part.host == host;
    parts.iter().flatten().filter(may_overlap).map(|part| part.id).chain(waiting).collect()
}

/// What `parse` makes of as few of a file's first bytes as it needs.
fn from_head<T, E>(folder: &Dir, name: &str, parse: fn(&[u8]) -> Result<T, E>) -> Option<T> {
    HEADS.iter().find_map(|&length| parse(&folder.read_start(name, length).ok()?).ok())
}

/// Leaves a stamped bundle as its node's save. It has nothing of the parts with the ids in `apart`.
pub fn leave(bundle: &Bundle, apart: &BTreeSet<u64>, occasion: Occasion) -> Result<(), Failure> {
    let (destination, profile) = (&bundle.destination, &bundle.profile);
    let name = stem(profile.parts.first().map_or("", |part| &part.host)) + occasion.ending();
    let write = |hidden: &Dir| {
        let (draft, terms) = (new_stem(), Block::of(&(clock::wall(), apart)));
        (bundle.write_with(hidden.create(&draft)?, &[], &[(SAVE, &terms)]))
            .and_then(|_| hidden.rename(&draft, hidden, &name))
            .inspect_err(|_| _ = hidden.remove(&draft))
    };
    let writer = |folder| Writer::new(folder, destination, profile.job.identity.key);
    (destination.make_folder().and_then(|folder| writer(folder).in_hidden(write)))
        .map_err(|error| Failure::Folder(destination.folder.clone(), error))
}

/// For a save that was left just after its node's last part, which then missed it. Among many nodes
/// that is left to a reader.
pub fn join_late(destination: &Destination, key: u64) {
    let has_few_nodes = |folder| !Writer::new(folder, destination, key).has_many_nodes();
    if Dir::open(&destination.folder).is_ok_and(has_few_nodes) {
        join_saves(&destination.folder, |job| job.identity.key == key);
    }
}

/// Puts the saves of the `wanted` jobs in the log folder at `path` into their logs, and returns the
/// keys of those jobs.
pub fn join_saves(path: &[u8], wanted: impl Fn(&Job) -> bool) -> Vec<u64> {
    let Ok(folder) = Dir::open(path) else { return Vec::new() };
    let join_if_wanted = |name: &String| {
        let hidden = folder.enter(name).ok()?;
        let any = hidden.list(|name| unclaimed(name).is_some()).ok()?.pop()?;
        let job = from_head(&hidden, &any, Profile::job_from_bytes).filter(&wanted)?;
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
    let is_old =
        |name: &String| hidden.modified(name).is_ok_and(|at| clock::wall().since(at) > SILENCE);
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
    if let Some((save, _)) = names.iter().find_map(|name| Bundle::read(&hidden.read(name).ok()?)) {
        super::join(path, save);
    }
}

/// Removes those of the `names` that are saves which new parts from the `hosts` have made useless.
pub(super) fn discard<'a>(hidden: &Dir, names: &[String], hosts: impl Iterator<Item = &'a str>) {
    let stems: BTreeSet<String> = hosts.map(stem).collect();
    let of_all = stems.contains(&stem(""));
    let is_useless =
        |name: &&String| unclaimed(name).is_some_and(|it| of_all || stems.contains(it));
    names.iter().filter(is_useless).for_each(|name| _ = hidden.remove(name));
}

/// The same for one host, with no need of a listing.
pub(super) fn discard_own(hidden: &Dir, host: &str) {
    for occasion in [Occasion::Routine, Occasion::Farewell] {
        let _ = hidden.remove(&(stem(host) + occasion.ending()));
    }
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
}

/// A log's parts, so arranged that judging a save takes no longer where there are many.
#[derive(Default)]
struct Heard<'a> {
    ids: BTreeSet<u64>,
    by_host: BTreeMap<&'a str, Vec<u64>>,
}

impl<'a> Heard<'a> {
    fn of(log: Option<&'a Profile>) -> Self {
        let mut heard = Heard::default();
        for part in log.iter().flat_map(|log| &log.parts) {
            heard.ids.insert(part.id);
            heard.by_host.entry(&part.host).or_default().push(part.id);
        }
        heard
    }

    /// Whether a part may have some of the save's data: one from its node, or a reduction.
    fn outdates(&self, save: &Save) -> bool {
        let overlapping = ["", &save.part.host].into_iter().filter_map(|it| self.by_host.get(it));
        overlapping.flatten().any(|id| !save.apart.contains(id))
            || save.part.followed_by.is_some_and(|id| self.ids.contains(&id))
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
        let _ = summands.add_saves(files.into_values().map(Ok));
        Ok(summands)
    }

    /// How many nodes it has parts of.
    pub fn hosts(&self) -> usize {
        Heard::of(self.parts.as_ref()).by_host.keys().filter(|host| !host.is_empty()).count()
    }

    /// Takes saves in, unless there is later word from their nodes, and tells whether it took any.
    pub fn add_saves(
        &mut self,
        files: impl Iterator<Item = dir::Result<Vec<u8>>>,
    ) -> dir::Result<bool> {
        let (heard, mut has_changed) = (Heard::of(self.parts.as_ref()), false);
        for file in files {
            if let Some(save) = Save::read(file?)
                && self.saves.get(&save.part.host).is_none_or(|held| held.made < save.made)
                && !heard.outdates(&save)
            {
                self.saves.insert(save.part.host.clone(), save);
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// The log, and the sections to write after it.
    pub fn sum(mut self) -> Option<Sum> {
        let heard = Heard::of(self.parts.as_ref());
        self.saves.retain(|_, save| !heard.outdates(save));
        if self.saves.is_empty() {
            return Some(Sum { profile: self.parts?, kept: Vec::new() });
        }
        let mut kept = Vec::new();
        let mut keep = |number: u32, file: &[u8]| {
            kept.extend(file.chunks(KEPT_BYTES).map(|bytes| Block::of(&(number, bytes))));
        };
        self.parts.iter().for_each(|parts| keep(0, &parts.to_bytes()));
        let saved = (1..).zip(self.saves.into_values()).filter_map(|(number, save)| {
            keep(number, &save.file);
            Profile::from_bytes(&save.file).ok()
        });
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
                    summands.add_saves([Ok(bytes(&save, &[(SAVE, &terms)]))].into_iter()).unwrap();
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
