//! The log that a reader takes when it is given none.

use std::collections::BinaryHeap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use logfile::{Counter, Counters, Figure, Gap, Profile};

use super::folder::{self, Listed};
use super::read::Log;
use crate::console;

/// With so many calls, a job that moved no data is still of interest, as `mdtest` and `find` are.
const MANY_CALLS: u64 = 100;

/// The newest log with I/O: of this user before others', and then ours before Darshan's, which may
/// be a copy. It says which of the user's newer ones it passes over.
pub(super) fn with_io(pattern: &Path) -> Result<Log> {
    let (mut later, mut idle, mut count) = (Vec::new(), Vec::new(), 0);
    let mut read = |listed: &Listed| {
        // One bad file must not hide the others, nor may an older log silently stand in for it.
        let warn = |error| console::warn(format_args!("passing over a log: {error}"));
        let log = Log::read(&listed.path).map_err(warn).ok()?;
        let has_io = has_io(&log.profile);
        idle.extend((!has_io).then(|| listed.path.clone()));
        has_io.then_some(log)
    };
    let mut found = None;
    for listed in newest_first(pattern)? {
        let listed = listed?;
        count += 1;
        if !listed.is_own || listed.is_darshans() {
            later.push(listed);
        } else if let Some(log) = read(&listed) {
            let is_copy = |other: &Listed| other.path.file_stem() == log.path.file_stem();
            later.retain(|other| other.is_own && !is_copy(other));
            name_passed_over(later.iter().map(|it| &it.path), "of Darshan's");
            found = Some(log);
            break;
        }
    }
    later.sort_by_key(|listed| (!listed.is_own, listed.is_darshans()));
    let open = || later.iter().filter(|listed| !listed.is_closed());
    let name = folder::shown(pattern);
    match found.or_else(|| open().find_map(read)) {
        Some(log) => {
            name_passed_over(idle.iter(), "with next to no I/O");
            Ok(log)
        }
        None if count == 0 => {
            bail!("there are no logs in {name}; name a log, or set IOLENS_LOG_DIR")
        }
        None if count == later.len() && open().next().is_none() => {
            bail!("all logs in {name} are other users', and you may read none of them")
        }
        None => bail!("no log in {name} moved any data; name the one that you want"),
    }
}

fn name_passed_over<'a>(mut paths: impl Iterator<Item = &'a PathBuf>, kind: &str) {
    if let Some(newest) = paths.next().map(|path| text::path(path)) {
        console::warn(match paths.count() {
            0 => format!("passing over a newer log {kind}: {newest}"),
            more => format!("passing over {} newer logs {kind}, such as {newest}", more + 1),
        });
    }
}

/// The logs, with each dated folder listed only when its turn has come: none of its logs is newer
/// than its own last change.
fn newest_first(pattern: &Path) -> Result<impl Iterator<Item = Result<Listed>>> {
    let dated = |path: PathBuf| (folder::changed(&path), path);
    let mut folders: BinaryHeap<_> = folder::folders(pattern)?.into_iter().map(dated).collect();
    let mut logs = BinaryHeap::<Listed>::new();
    Ok(std::iter::from_fn(move || {
        while folders.peek().map(|it| it.0) >= logs.peek().map(|log| log.written) {
            match folder::sifted(&[folders.pop()?.1], |_| true) {
                Ok(more) => logs.extend(more),
                Err(error) => return Some(Err(error)),
            }
        }
        logs.pop().map(Ok)
    }))
}

fn has_io(profile: &Profile) -> bool {
    use Counter::*;
    let shows_io = |of: &Counters| {
        let calls = of.nonzero().filter(|(counter, _)| counter.metadata_call().is_some());
        // What a job read from a warm mapping is not seen.
        [BytesRead, BytesWritten, BytesCloned, MappedExtent].iter().any(|&bytes| of[bytes] > 0)
            || calls.fold(0u64, |sum, (_, calls)| sum.saturating_add(calls)) >= MANY_CALLS
            // An older log must not stand in for one that could not see its job's data.
            || of[UnseenPrograms] > 0
            || Gap::among(of).count() > 0
    };
    profile.totals().values().any(shows_io)
        || profile.devices.iter().any(|record| record.figures[Figure::BYTES] > 0)
}
