//! The rights of folders that several users write in, and of logs that a group may read.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::kernel::fd::AsFd;
use crate::kernel::fs::{self, Access, Mode, OFlags, Stat};
use crate::kernel::io::Errno;
use crate::kernel::process;

/// The right of a folder's group, or of all, to write in it.
const OPEN: u32 = 0o022;
const SETGID: u32 = 0o2000;
/// A folder that changed within so many seconds may still be getting its rights from its maker.
const FRESH: i64 = 2;

/// Who else has to do with a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    /// The components of its path, counted from 0, that the next user needs too. Inside a folder
    /// that others may write in, these are made with that folder's rights.
    pub components: Range<u32>,
    /// The group that may read the logs.
    pub group: Option<u32>,
}

/// The path up to each of its components.
fn steps(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = |&end: &usize| path[end - 1] != b'/' && path.get(end).is_none_or(|&b| b == b'/');
    (1..=path.len()).filter(ends).map(|end| &path[..end])
}

impl Sharing {
    /// That of a folder whose last component is for all users.
    pub fn of_last(path: &[u8]) -> Sharing {
        let count = steps(path).count() as u32;
        Sharing { components: count.saturating_sub(1)..count, group: None }
    }

    /// Whether the folder, which exists, need not be waited for.
    pub(super) fn is_settled(&self, path: &[u8]) -> bool {
        self.components.is_empty() || fs::access(path, Access::WRITE_OK) != Err(Errno::ACCESS)
    }

    /// Makes what is missing of `path`, and returns the first refusal.
    pub(super) fn make_folders(&self, path: &[u8]) -> Option<Errno> {
        let (mut parent, mut refusal) = (&b"/"[..], None);
        for (index, path) in (0..).zip(steps(path)) {
            let model = self.components.contains(&index).then(|| fs::stat(parent).ok()).flatten();
            let model = model.filter(|model| model.st_mode & OPEN != 0);
            match fs::mkdir(path, Mode::from(model.map_or(0o755, |model| model.st_mode))) {
                Ok(()) => _ = self.give_rights(path, model),
                Err(Errno::EXIST) if model.is_some() => {
                    super::wait_for(200, || !is_half_made(path))
                }
                Err(Errno::EXIST) => {}
                Err(error) => refusal = refusal.or(Some(error)),
            }
            parent = path;
        }
        refusal
    }

    /// Puts back what the job's umask took from a new folder.
    pub fn give_rights(&self, path: &[u8], model: Option<Stat>) -> Result<(), Errno> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = match fs::open(path, flags, Mode::empty()) {
            Err(Errno::ACCESS) => fs::chmodat(fs::CWD, path, Mode::RWXU)
                .and_then(|()| fs::open(path, flags, Mode::empty())),
            other => other,
        }?;
        let made = fs::fstat(&folder)?;
        let has_group = |group| made.st_gid == group || fs::fchgrp(&folder, group).is_ok();
        let mode = match (model, self.group) {
            // Its group's rights are for that group alone, unless all have them.
            (Some(model), _) if has_group(model.st_gid) || model.st_mode & 0o002 != 0 => {
                model.st_mode
            }
            (_, Some(group)) if has_group(group) => made.st_mode | 0o050,
            _ => made.st_mode,
        };
        // Only if need be: the kernel clears the setgid bit for a user outside the folder's group.
        match mode | 0o700 | (made.st_mode & SETGID) {
            mode if mode == made.st_mode => Ok(()),
            mode => fs::fchmod(&folder, Mode::from(mode)),
        }
    }

    /// Whether a file in the folder at `path`, which may yet be made, is sure not to get the group.
    pub fn is_bound_to_fail(&self, path: &[u8]) -> bool {
        let Some(group) = self.group else { return false };
        let may_give = super::uid() == 0
            || process::getegid() == Some(group)
            || process::getgroups().map_or(true, |all| all.contains(&group));
        let nearest = || steps(path).map_while(|step| fs::stat(step).ok()).last();
        !may_give && nearest().is_some_and(|it| it.st_gid != group && it.st_mode & SETGID == 0)
    }

    /// Lets the group read a file, if the user is in that group or the file's folder passed it on.
    pub fn open_to_group(&self, file: impl AsFd) {
        let Some(group) = self.group else { return };
        let Ok(stat) = fs::fstat(&file) else { return };
        let has_group = stat.st_gid == group
            || match fs::fchgrp(&file, group) {
                // A container that maps only the user's own ids cannot tell which group a folder
                // passed on, but only that it passed one on.
                Err(Errno::INVAL) => Some(stat.st_gid) != process::getegid(),
                outcome => outcome.is_ok(),
            };
        if has_group && stat.st_mode & 0o777 != 0o640 {
            let _ = fs::fchmod(&file, Mode::from(0o640));
        }
    }
}

/// Whether another user has only just made a shared folder. Only changing the umask could make it
/// with its rights in one step, and that belongs to all the job's threads.
fn is_half_made(path: &[u8]) -> bool {
    let now = (super::time::wall().0 / logfile::NANOS_PER_SECOND) as i64;
    fs::stat(path).is_ok_and(|stat| (now - stat.st_ctime).abs() <= FRESH)
        && fs::access(path, Access::WRITE_OK) == Err(Errno::ACCESS)
}
