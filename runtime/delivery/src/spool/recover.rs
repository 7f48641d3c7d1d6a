//! Writing the logs of jobs whose last process could not.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use job::settings::Settings;
use logfile::WallTime;
use sys::dir::{Dir, Errno, Locked};

use super::member::StateCopy;
use super::staging::seal;
use super::{Label, Member, Spool, Staging};
use crate::log_folder::{self, Delivery, Failure, Joiner};

/// Which jobs to recover.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    /// Only those under the `iolens run` with this tag.
    pub run: Option<u64>,
    /// Only the one with this key.
    pub key: Option<u64>,
    /// When they ended, if the caller saw that. A killed process cannot say.
    pub ended: Option<WallTime>,
    /// Whether to deliver, of jobs that go on, the processes that have ended.
    pub interim: bool,
}

/// What became of one job in the spool.
#[derive(Debug)]
pub enum Outcome {
    /// Its data is in the log at this path.
    Written(Vec<u8>),
    /// Its data lies beside the log with that of many other nodes, until that is joined.
    Waiting,
    /// It has processes left, or another process is delivering it.
    Live,
    /// Its data stays in the spool.
    Failed(Failure),
}

/// Delivers the spool's dead jobs, and removes those that had nothing to log.
pub fn recover(spool: &Spool, scope: Scope, settings: &Settings) -> Vec<Outcome> {
    let unreadable = |error| Outcome::Failed(Failure::Spool(spool.path(), error));
    let listing = spool.open().and_then(|user| Ok((user.list(|_| true)?, user)));
    let (names, user) = match listing {
        Ok(listing) => listing,
        // No job of this user's can have used what another has put under the spool's name.
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::PERM | Errno::ACCESS) => {
            return Vec::new();
        }
        Err(error) => return alloc::vec![unreadable(error)],
    };
    let mut jobs = BTreeMap::<u64, Vec<&str>>::new();
    for name in &names {
        if let Some(Ok(key)) = name.get(..16).map(|key| u64::from_str_radix(key, 16)) {
            jobs.entry(key).or_default().push(name);
        }
    }
    jobs.retain(|&key, _| scope.key.is_none_or(|only| only == key));
    let in_scope = |name: &&str| {
        scope.run.is_none_or(|run| user.enter(name).is_ok_and(|job| StateCopy::at(&job).run == run))
    };
    let mut outcomes = Vec::new();
    for (&key, names) in jobs.iter().filter(|(_, names)| names.iter().any(in_scope)) {
        // One who saw the job end does not wait as long again as the job may have.
        if scope.ended.is_some() && names.iter().any(|name| Label::parse(name).is_some()) {
            sys::deadline::expect_stall();
        }
        // In batches, since each staging folder holds a descriptor.
        for batch in names.chunks(64) {
            let mut stagings = Vec::new();
            for name in batch {
                match claim(&user, key, name) {
                    Ok(staging) => stagings.push(staging),
                    Err(Errno::NOENT) => {}
                    Err(Errno::AGAIN) => {
                        outcomes.push(Outcome::Live);
                        if scope.interim && Label::parse(name).is_none() {
                            stagings.extend(interim(spool, key, scope, settings));
                        }
                    }
                    Err(error) => outcomes.push(unreadable(error)),
                }
            }
            outcomes.extend(deliver(spool, stagings, scope.ended));
        }
    }
    spool.prune();
    outcomes
}

/// Tells the jobs of the `iolens run` with the tag `run` that its command, `pid`, was not killed.
pub fn note_exit(spool: &Spool, run: u64, pid: u32) {
    let Ok(user) = spool.open() else { return };
    let names = user.list(|_| true).unwrap_or_default();
    let jobs = names.iter().filter_map(|name| user.enter(name).ok());
    jobs.filter(|job| StateCopy::at(job).run == run)
        .for_each(|job| super::mark_exited(&job, pid, true));
}

fn claim(user: &Dir, key: u64, name: &str) -> Result<Staging, Errno> {
    match Label::parse(name) {
        Some(label) => Ok(Staging {
            label,
            folder: Locked::alone(user.enter(name)?).ok_or(Errno::AGAIN)?,
            state_copy: None,
        }),
        None => seal(user, key),
    }
}

fn interim(spool: &Spool, key: u64, scope: Scope, settings: &Settings) -> Vec<Staging> {
    let Ok(member) = Member::join(spool, key, scope.run.unwrap_or(0), settings) else {
        return Vec::new();
    };
    let ended = Staging::interim(&member).ok().flatten().map(|(staging, _)| staging);
    ended.into_iter().chain(member.leave()).collect()
}

fn deliver(spool: &Spool, stagings: Vec<Staging>, ended: Option<WallTime>) -> Vec<Outcome> {
    let (mut outcomes, mut partials, mut opened) = (Vec::new(), Vec::new(), Vec::new());
    for staging in stagings {
        match staging.open(None) {
            Ok(partial) => {
                partials.extend(partial);
                opened.push(staging);
            }
            // Another process delivered and removed it just before it was locked.
            Err(Errno::NOENT) => {}
            Err(error) => {
                outcomes.push(Outcome::Failed(Failure::Spool(spool.path(), error)));
                if error == Errno::BADMSG {
                    staging.remove(spool);
                }
            }
        }
    }
    for partial in partials.iter_mut().filter(|partial| !partial.profile.losses.killed.is_empty()) {
        ended.inspect(|&ended| partial.profile.prolong(ended));
    }
    match log_folder::deliver(partials, Joiner::Tool) {
        Ok(delivery) => {
            opened.into_iter().for_each(|staging| staging.remove(spool));
            match delivery {
                Delivery::Written(path) => outcomes.push(Outcome::Written(path)),
                Delivery::Waiting => outcomes.push(Outcome::Waiting),
                Delivery::Dropped => {}
            }
        }
        Err(failure) => outcomes.push(Outcome::Failed(failure)),
    }
    outcomes
}
