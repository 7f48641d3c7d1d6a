//! Jobs on many nodes, where no node can afford to rewrite the log, or even to list what the others
//! have left. Each leaves its parts in a folder of its own inside the job's hidden folder, in a fixed
//! number of steps, and a command joins them all at once.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use xxhash_rust::xxh3::xxh3_64;

use super::PART;
use super::saves::CLAIMED;
use crate::job::{Bundle, FEW_NODES};
use crate::sys::dir::{Dir, Errno, Result};
use crate::sys::kernel::fs;

/// How the name of a node's folder ends.
const NODE: &str = ".node";
/// A link to the log's name, so that not every save has to list the log folder for it.
const SIGNPOST: &str = "log";
const NO_LOG: &str = "-";
/// A signpost that says "no log", but is not up until a search has borne it out.
const UNPROVEN: &str = "log.unproven";

/// How the names of all that a host puts into the hidden folder start.
pub(super) fn stem(host: &str) -> String {
    format!("{:016x}", xxh3_64(host.as_bytes()))
}

/// Whether the folder shows that its job has many nodes. It reads no more names than that takes.
pub(super) fn are_many(hidden: &Dir) -> bool {
    let mut stems = BTreeSet::new();
    let shows_many = |name: &str| {
        let stem = name.get(..16).filter(|_| !name.ends_with(CLAIMED));
        stems.extend(stem.and_then(|stem| u64::from_str_radix(stem, 16).ok()));
        name.ends_with(NODE) || stems.len() > FEW_NODES
    };
    hidden.any(shows_many).unwrap_or(false)
}

/// Whether any node has a folder there. It stops at the first.
pub(super) fn have_left_parts(hidden: &Dir) -> bool {
    hidden.any(|name| name.ends_with(NODE)).unwrap_or(false)
}

/// Leaves a stamped part in its node's folder.
pub(super) fn leave(hidden: &Dir, part: &Bundle) -> Result<()> {
    let label = part.profile.parts.first().ok_or(Errno::INVAL)?;
    let node = hidden.make_private(&(stem(&label.host) + NODE))?;
    let (draft, whole) = (format!("{:x}", label.id), format!("{:x}{PART}", label.id));
    // After a kill, the same part may come again with only what was not yet removed from the spool.
    if node.size(&whole).is_ok() {
        return Ok(());
    }
    let file = match node.create(&draft) {
        Err(Errno::EXIST) => node.remove(&draft).and_then(|()| node.create(&draft)),
        other => other,
    };
    (part.write(file?, &[]))
        .and_then(|_| node.rename(&draft, &node, &whole))
        .inspect_err(|_| _ = node.remove(&draft))
}

/// The ids of the parts that `host` has waiting.
pub(super) fn left_by(hidden: &Dir, host: &str) -> Vec<u64> {
    let names = hidden.enter(&(stem(host) + NODE)).and_then(|node| node.list(|_| true));
    let id = |name: &String| u64::from_str_radix(name.strip_suffix(PART)?, 16).ok();
    names.iter().flatten().filter_map(id).collect()
}

/// The paths of the parts in those of the `names` that are nodes' folders. Each folder is listed
/// when its turn comes.
pub(super) fn waiting(hidden: &Dir, names: &[String]) -> impl Iterator<Item = Result<String>> {
    names.iter().filter(|name| name.ends_with(NODE)).flat_map(|node| {
        match hidden.enter(node).and_then(|folder| folder.list(|name| name.ends_with(PART))) {
            Ok(parts) => parts.iter().map(|part| Ok(format!("{node}/{part}"))).collect(),
            Err(Errno::NOENT | Errno::STALE) => Vec::new(),
            Err(error) => alloc::vec![Err(error)],
        }
    })
}

/// Removes those of the `names` that are nodes' folders and empty.
pub(super) fn prune(hidden: &Dir, names: &[String]) {
    names.iter().filter(|name| name.ends_with(NODE)).for_each(|node| hidden.prune(node));
}

/// Clears up after writers that were killed as they did, if `names` has nothing else, and tells
/// whether it has.
pub(super) fn clear(hidden: &Dir, names: &[String]) -> bool {
    let is_empty = |name: &String| name.starts_with(SIGNPOST) || name.ends_with(NODE);
    let is_spent = !names.is_empty() && names.iter().all(is_empty);
    if is_spent {
        prune(hidden, names);
        remove_signpost(hidden);
    }
    is_spent
}

/// The log's name as the signpost has it. Until that is up, each node has to `find` the name.
pub(super) fn log_name(
    hidden: &Dir,
    find: impl FnOnce() -> Result<Option<String>>,
) -> Option<String> {
    if let Ok(name) = fs::readlinkat(hidden, SIGNPOST, Vec::new()) {
        return name.into_string().ok().filter(|name| name != NO_LOG);
    }
    // Made before the search, so that a writer who makes the log meanwhile takes it away.
    let _ = fs::symlinkat(NO_LOG, hidden, UNPROVEN);
    let found = find().ok()?;
    match &found {
        None => _ = hidden.rename(UNPROVEN, hidden, SIGNPOST),
        Some(name) => {
            remove_signpost(hidden);
            let _ = fs::symlinkat(name, hidden, SIGNPOST);
        }
    }
    found
}

/// To be called once the log is written. It is safe at any time.
pub(super) fn remove_signpost(hidden: &Dir) {
    [UNPROVEN, SIGNPOST].into_iter().for_each(|name| _ = hidden.remove(name));
}
