//! Clearing away process trees that were killed. One that has no scheduler and no `iolens run`,
//! such as the first command of `cat big | head`, has nobody to recover it but the trees that come
//! later.

use alloc::vec::Vec;

use job::settings::Settings;
use sys::deadline;
use sys::dir::Dir;
use sys::ids;

use super::member::{self, StateCopy};
use super::{Outcome, Scope, Spool, recover, staging};

/// How many of the spool's entries are listed, and how many jobs are looked at for a first dead
/// one. So the cost does not grow with what is there.
const LISTED: usize = 64;
const SAMPLE: usize = 4;
/// So many dead trees are worth a visit to the log folder by a tree that has no log of its own.
const BACKLOG: usize = 16;

/// Writes the logs of dead trees in `spool`, for a tree that has ended and `has_logged` or not.
pub fn sweep(spool: &Spool, settings: &Settings, has_logged: bool) -> Option<()> {
    let (user, least) = (spool.open().ok()?, if has_logged { 1 } else { BACKLOG });
    let (mut keys, mut listed) = (Vec::new(), 0);
    let note = |name: &str| {
        keys.extend(u64::from_str_radix(name, 16));
        listed += 1;
        listed == LISTED
    };
    user.any(note).ok().filter(|_| keys.len() >= least)?;
    let first = sys::random() as usize % keys.len();
    keys.rotate_left(first);
    keys.iter().take(SAMPLE).find(|&&key| is_orphan(&user, key))?;
    keys.retain(|&key| is_orphan(&user, key));
    if keys.len() < least {
        return None;
    }
    // It is not this job's data, and so is not worth a long wait.
    deadline::expect_stall();
    let fails = |&key: &u64| {
        let outcomes = recover(spool, Scope { key: Some(key), ..Scope::default() }, settings);
        outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_)))
    };
    // After a failure the rest are left to `iolens recover`, or each later tree would wait too.
    let failed = keys.iter().position(fails)?;
    keys[failed + 1..].iter().for_each(|&key| drop(staging::seal(&user, key)));
    Some(())
}

/// Whether the job with `key` is a tree whose root is gone. Only its lock tells whether all its
/// processes are, and whoever tries that must deliver it.
fn is_orphan(user: &Dir, key: u64) -> bool {
    let root =
        user.enter(&member::job_name(key)).map_or(0, |job| StateCopy::at(&job).unwatched_root);
    root != 0 && ids::has_ended(root, root)
}
