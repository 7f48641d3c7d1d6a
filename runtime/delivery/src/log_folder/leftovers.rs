//! What the `iolens` command does with the parts that wait in a log folder: it joins them, or reads
//! them with their log. Unlike a job, it may list the folder.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use job::{Destination, Partial, naming};
use logfile::{Job, Profile};
use sys::deadline;
use sys::dir::{Errno, Sharing};

use super::address::{Address, hidden_folder};
use super::failure::{Failure, Setback};
use super::folder::{Entry, Folder, HIDDEN, Mounted, NODE, PART, SUM};
use super::join::Joiner;
use super::saves::is_save;

/// Which saves a join takes into the log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saves {
    /// All that there are.
    All,
    /// Those of a job that seems to be over.
    IfOver,
}

/// The key of the job whose hidden folder has this name.
pub fn key_of_hidden(name: &str) -> Option<u64> {
    let key = name.strip_prefix('.')?.strip_suffix(HIDDEN)?.split('-').next()?;
    u64::from_str_radix(key, 16).ok()
}

/// Joins what this user's `wanted` jobs have waiting in the log folder at `path`, and returns their
/// keys. If one cannot be joined, the others still are.
pub fn join_leftovers(
    path: &[u8],
    saves: Saves,
    wanted: impl Fn(&Job) -> bool + core::panic::RefUnwindSafe,
) -> Result<Vec<u64>, Failure> {
    let anywhere = Destination { folder: path.into(), ..Destination::default() };
    let join_all = || {
        let folder = Mounted::new(path, &anywhere.terms.sharing);
        let names = match folder.list(".", usize::MAX) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::BADF) => Vec::new(),
            names => names?,
        };
        let mut jobs: BTreeMap<u64, Vec<&str>> =
            names.iter().filter_map(|name| Some((key_of_hidden(name)?, Vec::new()))).collect();
        for name in &names {
            let logs = naming::key_of(name).and_then(|key| jobs.get_mut(&key));
            logs.into_iter().for_each(|logs| logs.push(name));
        }
        let join = |(&key, logs): (&u64, &Vec<&str>)| {
            let is_ours = |name: &&str| matches!(folder.entry(name), Ok(Entry::File { .. }));
            let (address, log) = (
                Address::find(&folder, &anywhere, key)?,
                logs.iter().copied().filter(is_ours).min(),
            );
            Ok(join_one(&address, log, saves, &wanted)?.then_some(key))
        };
        Ok(jobs.iter().map(join).collect::<Vec<Result<_, Setback>>>())
    };
    let joined = deadline::run(join_all).unwrap_or_else(|error| [Err(error.into())].into());
    let keys = joined.into_iter().filter_map(Result::transpose).collect::<Result<_, _>>();
    keys.map_err(|setback| setback.in_folder(&anywhere))
}

/// Tells whether the job was wanted. What it has left says how its log is to be written.
fn join_one(
    address: &Address<'_>,
    log: Option<&str>,
    saves: Saves,
    wanted: &dyn Fn(&Job) -> bool,
) -> Result<bool, Setback> {
    let Ok(names) = address.folder.list(&address.hidden, usize::MAX) else { return Ok(false) };
    let read = |name: &String| {
        Partial::read(&address.folder.read(&address.inside(name), usize::MAX).ok()?)
    };
    let labelled = |name: &&String| is_save(name) || name.ends_with(SUM);
    let any = names.iter().filter(labelled).find_map(read).or_else(|| {
        names.chunks(1).find_map(|name| address.parts_among(name).ok()?.iter().find_map(read))
    });
    let (job, destination) = any.map(|(it, _)| (it.profile.job, it.destination)).unzip();
    let of_log = || Profile::job_from_bytes(&address.folder.read(log?, 1 << 20).ok()?).ok();
    if !wanted(&job.or_else(of_log).unwrap_or_default()) {
        return Ok(false);
    }
    let path = address.destination.folder.clone();
    let mut destination = Destination { folder: path, ..destination.unwrap_or_default() };
    // A log of an earlier release has no link.
    if let Some(log) = log.filter(|_| destination.name.is_none()) {
        destination.name = Some(address.propose(log)?);
    }
    let folder = Mounted::new(&destination.folder, &destination.terms.sharing);
    let address = Address::find(&folder, &destination, address.key)?;
    address.claim(&if saves == Saves::All { names } else { address.saves_if_over(&names) });
    address.join(Joiner::Tool, &[]).map(|_| true)
}

/// A log together with what waits beside it.
#[derive(Default)]
pub struct View {
    /// The bytes of a log that has all of it, unless nothing waits.
    pub bytes: Option<Vec<u8>>,
    /// Whether something waits that cannot be read.
    pub lacks_some: bool,
}

/// Reads what waits beside the log with this `name` in the folder at `path`. The name of a hidden
/// folder stands for a log that nobody has made yet. Nothing is written.
pub fn view(path: &[u8], name: &str) -> View {
    let log = naming::key_of(name).map(|key| (key, Some(name.into())));
    let Some((key, log)) = key_of_hidden(name).map(|key| (key, None)).or(log) else {
        return View::default();
    };
    let destination = Destination { name: log, ..Destination::default() };
    let Ok(folder) = Mounted::read_only(path, &destination.terms.sharing, name) else {
        return View::default();
    };
    let Ok(address) = Address::find(&folder, &destination, key) else { return View::default() };
    if !address.had_hidden {
        return View { bytes: None, lacks_some: address.hidden != hidden_folder(key) };
    }
    let (total, lacks_some) = address.view();
    View { bytes: total.map(|total| total.profile.to_bytes()), lacks_some }
}

/// Whether the hidden folder with this `name` has anything for a reader, who may enter it.
pub fn has_data(path: &[u8], name: &str) -> bool {
    let (sharing, destination) = (Sharing::default(), &Destination::default());
    let Ok(folder) = &Mounted::read_only(path, &sharing, name) else { return false };
    let address = Address { folder, destination, key: 0, hidden: name.into(), had_hidden: true };
    let names = folder.list(name, usize::MAX).unwrap_or_default();
    names.iter().any(|name| [PART, NODE, SUM].iter().any(|ending| name.ends_with(ending)))
        || !address.saves_if_over(&names).is_empty()
}
