//! Reading all that a job has in the log folder, with each part counted once. It changes nothing.
//!
//! A part is removed only once the log or its sum has it, and both list their parts. So a listing
//! that is out of date does no harm: a part that it lacks stays for the next time, and one that it
//! still shows is known to be spent.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use job::Partial;
use logfile::{Part, Profile, container};
use sys::dir::{self, Errno};
use xxhash_rust::xxh3::xxh3_64;

use super::address::{ATTEMPTS, Address, stem};
use super::failure::Setback;
use super::folder::{Folder, NODE, PART, SUM, if_there, is_gone};
use super::saves::{Sum, Summands};

/// One of these many first bytes of a file hold its job and its parts.
const HEADS: [usize; 4] = [4 << 10, 64 << 10, 1 << 20, usize::MAX];
/// One who reads many parts gives a sign of life after this many.
const PARTS_PER_SIGN: usize = 64;
/// A log of up to this many bytes is rewritten by every join.
const SMALL_LOG: u64 = 32 << 10;

/// A log, of which at least the start has been read. An empty one only holds the name.
pub(super) struct Log {
    pub name: String,
    pub parts: BTreeSet<Part>,
    pub size: u64,
    start: Vec<u8>,
}

impl Log {
    /// Reads as little of it as says which parts it has, or else the `whole`. It is never one that
    /// had been replaced before this call.
    pub fn read(folder: &dyn Folder, name: &str, whole: bool) -> Result<Option<Log>, Setback> {
        folder.refresh(name)?;
        let mut problem = logfile::Error::Foreign;
        for &length in &HEADS[if whole { HEADS.len() - 1 } else { 0 }..] {
            let Some(start) = if_there(folder.read(name, length))? else { return Ok(None) };
            match if start.is_empty() {
                Ok(BTreeSet::new())
            } else {
                Profile::parts_from_bytes(&start)
            } {
                Ok(parts) => {
                    let size = container::declared_length(&start).unwrap_or(0);
                    return Ok(Some(Log { name: name.into(), parts, size, start }));
                }
                Err(error) => problem = error,
            }
        }
        Err(Setback::Log(name.into(), problem))
    }

    /// The name of the sum that goes with this log, and with no later one. Only a large log has
    /// one.
    pub fn sum_name(&self) -> Option<String> {
        (self.size > SMALL_LOG).then(|| Log::sum_name_of(&self.parts))
    }

    pub fn sum_name_of(parts: &BTreeSet<Part>) -> String {
        let ids: Vec<u8> = parts.iter().flat_map(|part| part.id.to_le_bytes()).collect();
        format!("{:016x}{SUM}", xxh3_64(&ids))
    }
}

/// What a job has in the log folder.
#[derive(Default)]
pub(super) struct Gathered {
    pub log: Option<Log>,
    /// The sum of the parts that the log lacks.
    pub waiting: Option<Partial>,
    /// The length of the log's sum, if one was found. It may be empty.
    pub sum_size: Option<u64>,
    /// The length of the other files that `waiting` was made of.
    pub parts_size: u64,
    /// The ids of all parts in those two.
    pub ids: BTreeSet<u64>,
    /// The parts whose data is in them, by their names in the hidden folder.
    pub spent: Vec<String>,
    /// Whether a part was cut short: it is being written, or its node has it for `recover`.
    pub lacks_part: bool,
}

impl Address<'_> {
    /// The parts among the `names` in the hidden folder, with those in nodes' folders.
    pub fn parts_among(&self, names: &[String]) -> dir::Result<Vec<String>> {
        let mut all = names.to_vec();
        for node in names.iter().filter(|name| name.ends_with(NODE)) {
            let inside = if_there(self.folder.list(&self.inside(node), usize::MAX))?;
            all.extend(inside.iter().flatten().map(|name| format!("{node}/{name}")));
        }
        all.retain(|name| name.ends_with(PART));
        Ok(all)
    }

    /// Reads the `log`'s sum and the `parts`, which were listed before the log was read. It fails
    /// with `Errno::NOENT` if one has been joined since.
    pub fn gather(
        &self,
        log: Option<Log>,
        parts: &[String],
        sign: &dyn Fn() -> dir::Result<()>,
    ) -> Result<Gathered, Setback> {
        let ids = log.iter().flat_map(|log| &log.parts).map(|part| part.id).collect();
        let (mut all, mut sum) = (Gathered { log, ids, ..Gathered::default() }, None);
        if let Some(name) = all.log.as_ref().and_then(Log::sum_name).map(|it| self.inside(&it)) {
            self.folder.refresh(&name)?;
            let bytes = if_there(self.folder.read(&name, usize::MAX))?;
            all.sum_size = bytes.as_ref().map(|bytes| bytes.len() as u64);
            if let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) {
                let profile = Profile::from_bytes(&bytes).map_err(|it| Setback::Log(name, it))?;
                all.ids.extend(profile.parts.iter().map(|part| part.id));
                sum = Some(self.partial(profile));
            }
        }
        let mut failure = Ok(());
        let take = |(nth, name): (usize, &String)| {
            let alive = if nth % PARTS_PER_SIGN == PARTS_PER_SIGN - 1 { sign() } else { Ok(()) };
            alive.and_then(|()| self.take(name, &mut all)).map_err(|it| failure = Err(it)).ok()
        };
        let waiting = Partial::join(parts.iter().enumerate().map_while(take).flatten().chain(sum));
        Ok(failure.map(|()| Gathered { waiting, ..all })?)
    }

    /// The part with this name, unless `all` has its data already.
    fn take(&self, name: &str, all: &mut Gathered) -> dir::Result<Option<Partial>> {
        if id_in(name).is_some_and(|id| all.ids.contains(&id)) {
            all.spent.push(name.into());
            return Ok(None);
        }
        let bytes = self.folder.read(&self.inside(name), usize::MAX)?;
        // A reduction's part is its log, and has no label.
        let unlabelled = || Profile::from_bytes(&bytes).ok().map(|profile| self.partial(profile));
        let Some(mut part) = Partial::read(&bytes).map(|(part, _)| part).or_else(unlabelled) else {
            all.lacks_part = true;
            return Ok(None);
        };
        all.spent.push(name.into());
        let Some(label) = part.profile.parts.first().cloned() else { return Ok(None) };
        let has = |id| all.ids.contains(&id);
        if has(label.id) || has(passed_over(label.id)) || part.offered_to.is_some_and(has) {
            return Ok(None);
        }
        if let Some(reduction) = part.offered_to.filter(|&id| !has(passed_over(id))) {
            let id = passed_over(reduction);
            part.profile.parts.insert(Part { id, followed_by: None, ..label });
        }
        all.ids.extend(part.profile.parts.iter().map(|part| part.id));
        all.parts_size += bytes.len() as u64;
        Ok(Some(part))
    }

    fn partial(&self, profile: Profile) -> Partial {
        Partial { profile, destination: self.destination.clone(), owed: true, offered_to: None }
    }

    /// The log that has `all` in it, and those of the `saves` that nothing has replaced.
    pub fn total(&self, all: Gathered, saves: &[String]) -> Result<Option<Sum>, Setback> {
        let mut summands = Summands::default();
        if let Some(Log { name, size, mut start, .. }) = all.log.filter(|log| log.size > 0) {
            if (start.len() as u64) < size {
                start = self.folder.read(&name, usize::MAX)?;
            }
            summands = Summands::of(&start).map_err(|error| Setback::Log(name, error))?;
        }
        let parts = summands.parts.take().into_iter();
        summands.parts = Profile::merge_all(parts.chain(all.waiting.map(|it| it.profile)));
        summands
            .add_saves(saves.iter().map(|it| self.folder.read(&self.inside(it), usize::MAX)))?;
        Ok(summands.sum())
    }

    /// The ids of the parts that have been delivered by now, and may have data from `host`: its
    /// own, and reductions, which name no host. A save that misses one is only not used.
    pub fn delivered(&self, host: &str) -> BTreeSet<u64> {
        let own = if self.has_many_nodes() { stem(host) + NODE } else { ".".into() };
        // These first, since they may move into the log meanwhile.
        let waiting = self.folder.list(&self.inside(&own), usize::MAX).unwrap_or_default();
        let read = |name: &str| Log::read(self.folder, name, false).ok().flatten();
        let log = self.log_name().ok().flatten().and_then(|name| read(&name));
        let sum = log.as_ref().and_then(|log| read(&self.inside(&log.sum_name()?)));
        let may_overlap = |part: &&Part| part.host.is_empty() || part.host == host;
        let joined = log.iter().chain(&sum).flat_map(|it| &it.parts).filter(may_overlap);
        joined.map(|part| part.id).chain(waiting.iter().filter_map(|name| id_in(name))).collect()
    }

    /// The job's log with all that waits beside it, for a reader, unless nothing does. It also
    /// tells whether some of that could not be read.
    pub fn view(&self) -> (Option<Sum>, bool) {
        let attempt = || {
            let Some(names) = if_there(self.folder.list(&self.hidden, usize::MAX))? else {
                return Ok((None, false));
            };
            let (parts, saves) = (self.parts_among(&names)?, self.saves_if_over(&names));
            let read = |whole| {
                let name = self.log_name().ok().flatten();
                name.map_or(Ok(None), |name| Log::read(self.folder, &name, whole))
            };
            let all = self.gather(read(true)?, &parts, &|| Ok(()))?;
            // The sum is gone once a newer log has it.
            if all.sum_size.unwrap_or(0) == 0
                && read(false)?.map(|log| log.parts).as_ref()
                    != all.log.as_ref().map(|it| &it.parts)
            {
                return Err(Setback::System(Errno::NOENT));
            }
            let (lacks_part, is_news) =
                (all.lacks_part, all.waiting.is_some() || !saves.is_empty());
            Ok((if is_news { self.total(all, &saves)? } else { None }, lacks_part))
        };
        let mut attempts = (0..ATTEMPTS).map(|_| attempt());
        let is_final = |it: &_| !matches!(it, Err(Setback::System(error)) if is_gone(*error));
        attempts.find(is_final).and_then(Result::ok).unwrap_or((None, true))
    }
}

/// The id of the part with this name.
fn id_in(name: &str) -> Option<u64> {
    u64::from_str_radix(name.rsplit('/').next()?.strip_suffix(PART)?, 16).ok()
}

/// The id of an empty part which says that a log has some ranks' own data in place of the
/// `reduction` that they had handed it to. All other ids are odd.
fn passed_over(reduction: u64) -> u64 {
    reduction ^ 1
}
