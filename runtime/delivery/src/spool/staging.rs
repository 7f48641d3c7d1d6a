//! Staging folders. Each holds finished data, which is bound for the log as one part.
//!
//! The part's id is in the folder's name. The log lists its parts, so a staging folder that was
//! delivered but not yet wholly removed is recognised, and not added again.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Gap, Part, Rank};
use sys::dir::{Dir, Errno, Locked, Result};

use super::compact::{self, Own, Source};
use super::member::{STATE, StateCopy, check_current, job_name, open_state, rank_name, rank_names};
use super::{Member, Partial, Spool};

/// What a staging folder's name says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The job's key.
    pub key: u64,
    /// The part's id.
    pub id: u64,
    /// The part that will bring the node's processes that are still running.
    pub followed_by: Option<u64>,
    /// The reduction that the data was handed to.
    pub offered_to: Option<u64>,
}

impl Label {
    /// The label of a new staging folder of the job with `key`.
    pub fn new(key: u64) -> Label {
        Label { key, id: sys::random(), followed_by: None, offered_to: None }
    }

    pub(super) fn name(&self) -> String {
        let (followed_by, offered_to) =
            (self.followed_by.unwrap_or(0), self.offered_to.unwrap_or(0));
        format!("{}.{:x}.{followed_by:x}.{offered_to:x}", job_name(self.key), self.id)
    }

    pub(super) fn parse(name: &str) -> Option<Label> {
        let numbers = name.split('.').map(|number| u64::from_str_radix(number, 16).ok());
        let [key, id, followed_by, offered_to] = numbers.collect::<Option<Vec<_>>>()?[..] else {
            return None;
        };
        let unless_zero = |number| Some(number).filter(|&number| number != 0);
        Some(Label {
            key,
            id,
            followed_by: unless_zero(followed_by),
            offered_to: unless_zero(offered_to),
        })
    }

    /// Makes `partial` the part that this label names.
    pub fn stamp(&self, mut partial: Partial) -> Partial {
        let listed = partial.profile.ranks.iter().find_map(|rank| rank.hosts.into_iter().next());
        let part = Part {
            id: self.id,
            host: listed.unwrap_or_else(sys::host),
            followed_by: self.followed_by,
        };
        partial.profile.parts = [part].into();
        Partial { offered_to: self.offered_to, ..partial }
    }
}

/// A staging folder that this process is working on.
pub struct Staging {
    /// Its label.
    pub label: Label,
    pub(super) folder: Locked<Dir>,
    /// Its job's state, if that has been read.
    pub(super) state_copy: Option<StateCopy>,
}

impl Staging {
    /// A new, empty one.
    pub fn make(spool: &Spool, label: Label) -> Result<Staging> {
        let (user, name) = (spool.open()?, label.name());
        // Until it is locked, a `recover` may take it for a leftover and remove it.
        for _ in 0..100 {
            match user.make_private(&name).map(Locked::alone) {
                Ok(Some(folder)) if user.size(&name).is_ok() => {
                    return Ok(Staging { label, folder, state_copy: None });
                }
                Ok(_) | Err(Errno::NOENT) => sys::sleep(1000),
                Err(error) => return Err(error),
            }
        }
        Err(Errno::AGAIN)
    }

    /// Moves the file `name` in from `folder`.
    pub fn take(&self, folder: &Dir, name: &str) -> Result<()> {
        folder.rename(name, &self.folder, name)
    }

    /// Moves its data back into the job, to a rank's `folder`.
    pub fn give_back(&self, member: &Member, folder: &Dir) -> Result<()> {
        move_back(&self.folder, member, folder)
    }

    /// Moves in what has ended of a rank's processes.
    pub fn take_ended_of(&self, member: &Member, rank: Rank) -> Result<()> {
        self.take_ended(member, &rank_name(rank)).map(drop)
    }

    /// The same by the name of the rank's folder, which it returns still locked.
    pub fn take_ended(&self, member: &Member, rank_folder: &str) -> Result<Locked<Dir>> {
        // A compaction is short, and the data in it would otherwise miss this part.
        let mut tries = 0..500;
        let folder = loop {
            match Locked::alone(member.folder()?.make_private(rank_folder)?) {
                Some(folder) => break folder,
                None => tries.next().map(|_| sys::sleep(2000)).ok_or(Errno::AGAIN)?,
            }
        };
        for source in compact::survey(&folder, Some(member.state))? {
            self.take(&folder, &source.name)?;
            member.state.refund(source.size);
        }
        Ok(folder)
    }

    /// Takes all that has ended of a job that goes on. If that is worth a log, it is returned with
    /// its data, and the job is left owing the log the rest.
    pub fn interim(member: &Member) -> Result<Option<(Staging, Partial)>> {
        let label =
            Label { followed_by: Some(member.state.closing_id()), ..Label::new(member.key) };
        let staging = Staging::make(&member.spool, label)?;
        let mut last = None;
        for name in rank_names(&member.folder()?)? {
            last = staging.take_ended(member, &name).ok().or(last);
        }
        if let Some(folder) = last
            && let Some(partial) = staging.open(None)?
        {
            if partial.gets_log() {
                compact::store(&folder, member.state, &partial.promise(), &[])?;
                return Ok(Some((staging, partial)));
            }
            staging.give_back(member, &folder)?;
        }
        staging.remove(&member.spool);
        Ok(None)
    }

    /// Makes its data, which is `partial`, that of `member`'s job again. Each file moves by a
    /// rename, so it needs no room, and is in just one of the two places whenever a kill strikes.
    pub fn carry_over(self, partial: Partial, member: &Member) -> Result<()> {
        self.each_folder(|folder, _, rank| {
            let target = member.rank_folder(rank.unwrap_or(partial.profile.job.command.rank))?;
            move_back(folder, member, &target)
                .map(|()| compact::compact_if_due(target, member.state, 0))
        })?;
        let state_copy = self.state_copy();
        member.state.lost.fetch_add(state_copy.lost, Relaxed);
        member.state.share_secrets(state_copy.secrets.digests());
        self.remove(&member.spool);
        Ok(())
    }

    fn state_copy(&self) -> StateCopy {
        self.state_copy.clone().unwrap_or_else(|| StateCopy::at(&self.folder))
    }

    /// The ranks' folders in it, one open at a time, and the staging folder itself if it has other
    /// files. Each comes with the names of its files.
    fn each_folder(
        &self,
        mut visit: impl FnMut(&Dir, Vec<String>, Option<Rank>) -> Result<()>,
    ) -> Result<()> {
        let mut files = Vec::new();
        for name in self.folder.list(|name| name != STATE)? {
            let Ok(rank) = name.parse() else {
                files.push(name);
                continue;
            };
            let folder = self.folder.enter(&name)?;
            visit(&folder, folder.list(|_| true)?, Some(Rank(rank)))?;
        }
        if files.is_empty() { Ok(()) } else { visit(&self.folder, files, None) }
    }

    /// Its data, as its part; none if it is empty. The caller's `own` segment counts if it is in
    /// the staging folder, or has no file.
    pub fn open(&self, own: Option<Own<'_>>) -> Result<Option<Partial>> {
        let mut state_copy = self.state_copy();
        if self.label.followed_by.or(self.label.offered_to).is_some() {
            state_copy.secrets = StateCopy::secrets_beside(&self.folder, self.label.key);
        }
        let (mut partials, mut lost) = (Vec::new(), state_copy.lost);
        let mut add = |folder: &Dir, sources: &[Source], own| {
            let (partial, damaged) = compact::gather(folder, sources, own, &state_copy.secrets)?;
            partials.extend(partial);
            lost += damaged;
            Ok(())
        };
        let name = own.and_then(|own| own.name);
        self.each_folder(|folder, names, _| {
            let sources = compact::survey_among(folder, names, None, name)?;
            add(folder, &sources, own.filter(|_| sources.iter().any(|it| Some(&*it.name) == name)))
        })?;
        add(&self.folder, &[], own.filter(|_| name.is_none()))?;
        match Partial::join(partials) {
            None if lost > 0 => Err(Errno::BADMSG),
            partial => Ok(partial.map(|mut partial| {
                partial.admit_loss(lost);
                if let unseen @ 1.. = state_copy.awaited.len() as u64 {
                    let counter = Gap::UnprofiledProgram.counter();
                    partial.add_to_processes([(counter, unseen)].into_iter().collect());
                }
                partial.owed |= state_copy.has_save();
                // What follows a reduction belongs in its log, whatever the settings make of it
                // alone.
                if state_copy.reduced > 0 {
                    partial.destination.terms.waive();
                }
                self.label.stamp(partial)
            })),
        }
    }

    /// Removes it, once the log has its data.
    pub fn remove(self, spool: &Spool) {
        // Left alone by a kill, its count of lost processes would pass for news.
        let _ = self.folder.remove(STATE);
        for name in self.folder.list(|_| true).unwrap_or_default() {
            if self.folder.remove(&name).is_err()
                && let Ok(rank) = self.folder.enter(&name)
            {
                rank.list(|_| true).iter().flatten().for_each(|file| _ = rank.remove(file));
                self.folder.prune(&name);
            }
        }
        spool.prune_inside(&self.label.name());
        spool.prune();
    }
}

/// Moves the data in one of a staging folder's folders to a rank's folder of `member`'s job.
fn move_back(folder: &Dir, member: &Member, target: &Dir) -> Result<()> {
    for source in compact::survey(folder, None)? {
        folder.rename(&source.name, target, &source.name)?;
        member.state.charge_stored(source.size);
    }
    Ok(())
}

impl Member {
    /// Whether the spool has a staging folder of this job that nobody is delivering.
    pub fn has_stranded_part(&self) -> bool {
        let Ok(user) = self.spool.open() else { return false };
        let is_ours = |name: &str| Label::parse(name).is_some_and(|label| label.key == self.key);
        let is_idle = |name: &String| user.enter(name).ok().and_then(Locked::alone).is_some();
        user.list(is_ours).is_ok_and(|names| names.iter().any(is_idle))
    }

    /// Lets go of the job, and returns all its data on this node if no other process is left.
    pub fn leave(&self) -> Option<Staging> {
        self.release();
        seal(&self.spool.open().ok()?, self.key).ok()
    }
}

/// Turns a job that has no process left into a staging folder. `Errno::AGAIN` means that it has
/// one.
pub(super) fn seal(user: &Dir, key: u64) -> Result<Staging> {
    let state = Locked::alone(open_state(user, key)?).ok_or(Errno::AGAIN)?;
    check_current(user, key, &state)?;
    let folder = Locked::alone(user.enter(&job_name(key))?).ok_or(Errno::AGAIN)?;
    let state_copy =
        Some(StateCopy::of(&state)).filter(|it| !it.awaits_image()).ok_or(Errno::AGAIN)?;
    let id = Some(state_copy.closing_id).filter(|&id| id != 0).unwrap_or_else(sys::random);
    let label = Label { key, id, followed_by: None, offered_to: None };
    user.rename(&job_name(key), user, &label.name())?;
    // Only now can no save be noted in it unseen.
    Ok(Staging { label, folder, state_copy: Some(StateCopy::of(&state)) })
}
