//! Saves: copies of what a node has of a job that still runs there, in case it never delivers that.
//!
//! A node keeps its latest save in the job's hidden folder, in place of its earlier one. A save
//! enters the log only when a command *claims* it. Counts that were added cannot be taken out
//! again, so such a log also carries what it was made of: its true parts, and each node's save.
//! When a node is heard from again, the log is made anew from those without that node's save.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use job::Partial;
use logfile::container::{self, Block, Tag};
use logfile::{NANOS_PER_SECOND, Part, Profile, WallTime};
use sys::{clock, dir};

use super::address::{Address, stem};
use super::folder::{DRAFT, Entry};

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

/// Whether this is the name of a save.
pub(super) fn is_save(name: &str) -> bool {
    unclaimed(name).is_some() || name.ends_with(CLAIMED)
}

impl Address<'_> {
    /// Leaves a stamped partial profile as its node's save. It has nothing of the parts with the
    /// ids in `apart`.
    pub fn save(
        &self,
        partial: &Partial,
        apart: &BTreeSet<u64>,
        occasion: Occasion,
    ) -> dir::Result<()> {
        let host = stem(partial.profile.parts.first().map_or("", |part| &part.host));
        let draft = self.inside(&format!("{:x}{DRAFT}", sys::random()));
        let terms = Block::of(&(clock::wall(), apart));
        self.in_hidden(|| {
            self.folder.create(&draft, &|sink| partial.emit(&[], &[(SAVE, &terms)], sink))?;
            let name = self.inside(&format!("{host}{}", occasion.ending()));
            self.folder.rename(&draft, &name).inspect_err(|_| _ = self.folder.remove(&draft))
        })
    }

    /// The saves among the `names` in the hidden folder, if their job seems to be over.
    pub fn saves_if_over(&self, names: &[String]) -> Vec<String> {
        let saves: Vec<String> = names.iter().filter(|name| is_save(name)).cloned().collect();
        let is_routine = |name: &String| name.ends_with(Occasion::Routine.ending());
        let is_old = |name: &String| {
            let entry = self.folder.entry(&self.inside(name));
            matches!(entry, Ok(Entry::File { modified }) if clock::wall().since(modified) > SILENCE)
        };
        if saves.iter().all(is_routine) && !saves.iter().all(is_old) { Vec::new() } else { saves }
    }

    /// Has the next join take the saves among the `names`. Under a new name a save stays as it is,
    /// whatever its node writes meanwhile.
    pub fn claim(&self, names: &[String]) {
        for name in names.iter().filter(|name| unclaimed(name).is_some()) {
            let claimed = self.inside(&format!("{:016x}{CLAIMED}", sys::random()));
            let _ = self.folder.rename(&self.inside(name), &claimed);
        }
    }

    /// Removes the saves that a part from `host` has made useless. A reduction, which names no
    /// host, does that to all.
    pub fn discard_saves(&self, host: &str) {
        let names = match host {
            "" => self.folder.list(&self.hidden, usize::MAX).unwrap_or_default(),
            _ => [Occasion::Routine, Occasion::Farewell].map(|it| stem(host) + it.ending()).into(),
        };
        for name in names.iter().filter(|name| unclaimed(name).is_some()) {
            let _ = self.folder.remove(&self.inside(name));
        }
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

    /// Takes saves in, unless there is later word from their nodes.
    pub fn add_saves(
        &mut self,
        files: impl Iterator<Item = dir::Result<Vec<u8>>>,
    ) -> dir::Result<()> {
        let heard = Heard::of(self.parts.as_ref());
        for file in files {
            if let Some(save) = Save::read(file?)
                && self.saves.get(&save.part.host).is_none_or(|held| held.made < save.made)
                && !heard.outdates(&save)
            {
                self.saves.insert(save.part.host.clone(), save);
            }
        }
        Ok(())
    }

    /// The log, and the sections to write after it.
    pub fn sum(mut self) -> Option<Sum> {
        let heard = Heard::of(self.parts.as_ref());
        self.saves.retain(|_, save| !heard.outdates(save));
        let mut kept = Vec::new();
        let mut keep = |number: u32, file: &[u8]| {
            kept.extend(file.chunks(KEPT_BYTES).map(|bytes| Block::of(&(number, bytes))));
        };
        self.parts
            .iter()
            .filter(|_| !self.saves.is_empty())
            .for_each(|parts| keep(0, &parts.to_bytes()));
        let saved = (1..).zip(self.saves.into_values()).filter_map(|(number, save)| {
            keep(number, &save.file);
            Profile::from_bytes(&save.file).ok()
        });
        let mut profile = Profile::merge_all(saved.chain(self.parts))?;
        // An earlier release left its parts and saves without.
        if profile.job.mounts.is_empty() {
            profile.job.mounts = job::mounts();
        }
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
    pub fn emit(&self, sink: &mut dyn FnMut(&[u8]) -> dir::Result<()>) -> dir::Result<()> {
        let kept: Vec<_> = self.kept.iter().map(|block| (KEPT, block)).collect();
        self.profile.write(&kept, sink)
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
