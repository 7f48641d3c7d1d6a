//! A profile on its way to a log.

use alloc::string::String;
use alloc::vec::Vec;

use logfile::container::{self, Block, Tag};
use logfile::{Counter, Counters, Gap, Kind, Layer, Profile, RankProfile, Record, UnfinishedCall};
use secrets::Secrets;
use sys::dir::{self, File, Result};

use super::Destination;

/// The section that makes a log file a partial profile's.
const LABEL: Tag = *b"SHIP";
/// The section with its destination's terms. A part that has none is wanted, and private.
const TERMS: Tag = *b"TERM";
/// The section with the number of its job's nodes.
const NODES: Tag = *b"NNOD";
/// A section with nothing in it, which says that its folder is provisional.
const PROVISIONAL: Tag = *b"PROV";
/// A shell makes about this many look-ups along `PATH` before it has done anything.
const INCIDENTAL_CALLS: u64 = 32;
/// With so many bytes, a job that used only the network is moving data, and is not `ssh` or the
/// `curl` of a prolog.
const NETWORK_BYTES: u64 = 64 << 20;

/// A profile, and what must be known to deliver it.
#[derive(Clone, Debug)]
pub struct Partial {
    /// The data.
    pub profile: Profile,
    /// Its log.
    pub destination: Destination,
    /// Whether the log waits for it, and so needs it even if it has no data.
    pub owed: bool,
    /// The reduction that it was handed to. If the log has that part, it has this data.
    pub offered_to: Option<u64>,
}

impl Partial {
    /// All the partial profiles as one. They are of one job, and so have one destination.
    pub fn join(partials: impl IntoIterator<Item = Partial>) -> Option<Partial> {
        let (mut destination, mut owed) = (None::<Destination>, false);
        let profile = Profile::merge_all(partials.into_iter().map(|mut partial| {
            destination.iter().for_each(|other| partial.destination.terms.join(&other.terms));
            destination = Some(partial.destination);
            owed |= partial.owed;
            partial.profile
        }))?;
        Some(Partial { profile, destination: destination?, owed, offered_to: None })
    }

    /// One of the same job that has no data, and that the log waits for.
    pub fn promise(&self) -> Partial {
        let profile = Profile { job: self.profile.job.clone(), ..Profile::default() };
        Partial { profile, destination: self.destination.clone(), owed: true, offered_to: None }
    }

    /// Notes that the data of `count` processes is missing.
    pub fn admit_loss(&mut self, count: u64) {
        if count > 0 {
            self.add_to_processes([(Counter::LostCalls, count)].into_iter().collect());
        }
    }

    /// Adds to the totals of the `process` layer.
    pub fn add_to_processes(&mut self, counters: Counters) {
        let mut more = self.promise().profile;
        let (rank, start) = (more.job.command.rank, more.job.end);
        let totals = [(Layer::PROCESS, counters)].into();
        let row = RankProfile { rank, start, totals, ..RankProfile::default() };
        more.ranks = [row].into_iter().collect();
        self.profile.merge(more);
    }

    /// Whether it is reason enough to write a log.
    pub fn is_worth_a_log(&self) -> bool {
        let process = || self.profile.totals().remove(&Layer::PROCESS).unwrap_or_default();
        self.has_calls() || tells_of_unseen_calls(&process())
    }

    /// Whether it is so for another reason than that calls went unseen.
    pub fn has_calls(&self) -> bool {
        // That mostly settles it, with no record to unpack.
        let moved_bytes = |rank: RankProfile| {
            rank.totals.iter().any(|(&layer, of)| !is_incidental(layer) && of.bytes() > 0)
        };
        let is_on_file =
            |call: &UnfinishedCall| call.layer != Layer::NETWORK && !call.file.is_empty();
        let mut incidental = 0;
        let has_data = self.profile.ranks.iter().take(1).any(moved_bytes)
            || self.profile.records.iter().any(|record| {
                incidental += incidental_calls(&record).unwrap_or(INCIDENTAL_CALLS + 1);
                incidental > INCIDENTAL_CALLS
            });
        self.owed
            || has_data
            || !self.profile.devices.is_empty()
            || self.profile.phases.iter().any(|rank| rank.has_marks())
            || self.profile.losses.unfinished.iter().any(is_on_file)
            || self.has_network_data()
            || self.profile.unseen_bytes() != (0, 0)
    }

    /// Whether its use of the network is plainly of interest, even if it touched no file.
    fn has_network_data(&self) -> bool {
        let is_asked_for = self.profile.job.identity.run != 0;
        let totals = self.profile.totals().remove(&Layer::NETWORK);
        totals.is_some_and(|totals| is_asked_for || totals.bytes() >= NETWORK_BYTES)
    }

    /// Whether the settings ask for a log of such a job.
    pub fn is_wanted(&self) -> bool {
        self.destination.terms.admit(&self.profile)
    }

    /// Whether it makes a log by itself: it is worth one, and one is wanted.
    pub fn gets_log(&self) -> bool {
        self.is_worth_a_log() && self.is_wanted()
    }

    /// About the length of its file.
    pub fn size(&self) -> u64 {
        let mut size = 0;
        let Ok(()) = self.profile.write::<core::convert::Infallible>(&[], |bytes| {
            size += bytes.len() as u64;
            Ok(())
        });
        size
    }

    /// Writes it, with the names of the files that it takes the place of, and returns the length.
    pub fn write(&self, file: File, replaces: &[String]) -> Result<u64> {
        dir::write_file(file, |sink| self.emit(replaces, &[], sink))
    }

    /// Hands the bytes of that file to `sink`, with `more` sections.
    pub fn emit(
        &self,
        replaces: &[String],
        more: &[(Tag, &Block)],
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let Destination { folder, name, terms, nodes, provisional } = &self.destination;
        let label = Block::of(&(folder, name, self.owed, self.offered_to, replaces));
        let sections = [(LABEL, &label), (TERMS, &Block::of(terms)), (NODES, &Block::of(nodes))];
        let flag = [(PROVISIONAL, &Block::of(&()))];
        let sections = [&sections[..], &flag[..usize::from(*provisional)], more].concat();
        self.profile.write(&sections, sink)
    }

    /// Reads what [`Partial::write`] wrote, unless that is damaged.
    pub fn read(bytes: &[u8]) -> Option<(Partial, Vec<String>)> {
        Partial::read_masked(bytes, &Secrets::default())
    }

    /// The same, where the job may have `secrets` that its writer had not heard of.
    pub fn read_masked(bytes: &[u8], secrets: &Secrets) -> Option<(Partial, Vec<String>)> {
        let is_ours = |(tag, _): &(Tag, Block)| [LABEL, TERMS, NODES, PROVISIONAL].contains(tag);
        let sections: Vec<_> = container::read(bytes).ok()?.flatten().filter(is_ours).collect();
        let section = |wanted| sections.iter().find(|(tag, _)| *tag == wanted).map(|(_, it)| it);
        let (folder, name, owed, offered_to, replaces) = section(LABEL)?.value().ok()?;
        let terms = section(TERMS).and_then(|terms| terms.value().ok()).unwrap_or_default();
        let nodes = section(NODES).and_then(|nodes| nodes.value().ok()).unwrap_or(0);
        let provisional = section(PROVISIONAL).is_some();
        let destination = Destination { folder, name, terms, nodes, provisional };
        let profile = match secrets.digests() {
            [] => Profile::from_bytes(bytes).ok()?,
            _ => Profile::from_bytes_masked(bytes, secrets).ok()?,
        };
        Some((Partial { profile, destination, owed, offered_to }, replaces))
    }
}

/// Whether the totals of the `process` layer say that calls are missing, or take that back.
fn tells_of_unseen_calls(process: &Counters) -> bool {
    let of_gaps =
        Gap::ALL.iter().flat_map(|gap| [Some(gap.counter()), gap.withdrawals()]).flatten();
    let others = [Counter::UnseenRings, Counter::UnseenPrograms, Counter::LostCalls];
    of_gaps.chain(others).any(|counter| process[counter] > 0)
}

/// Whether any program may have calls in a layer. The kernel's has the loader's reads.
fn is_incidental(layer: Layer) -> bool {
    matches!(layer, Layer::NETWORK | Layer::KERNEL)
}

/// The number of a record's calls, if they are of the kind that any shell makes by itself.
fn incidental_calls(record: &Record) -> Option<u64> {
    let counters = &record.counters;
    let looks = counters[Counter::Stats] + counters[Counter::Accesses];
    let only_looked_at = counters.nonzero().all(|(counter, _)| {
        use Counter::*;
        matches!(counter, Stats | Accesses | MetaTime | MemoryAlignment | FileAlignment)
    });
    match record.kind {
        _ if is_incidental(record.layer) => Some(0),
        Kind::EXCLUDED => Some(0),
        Kind::MISSING => Some(counters[Counter::FailedLookups] + counters[Counter::FailedOther]),
        Kind::DIRECTORY if only_looked_at => Some(looks),
        _ => None,
    }
}
