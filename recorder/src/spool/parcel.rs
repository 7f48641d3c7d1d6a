//! Parcels: folders of data that takes no more, each bound for the log as one part.
//!
//! The part's id is in the folder's name. The log lists its parts, so a parcel that was delivered
//! but not yet wholly removed is recognised, and not added again.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Gap, Part, Rank};

use super::fold::{self, Own, Source};
use super::member::{Glance, STATE, job_name, rank_name, rank_names};
use super::{Bundle, Member, Spool};
use crate::sys;
use crate::sys::dir::{Dir, Errno, Locked, Result};

/// What a parcel's name says.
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
    /// The label of a new parcel of the job with `key`.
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

    /// Makes `bundle` the part that this label names.
    pub fn stamp(&self, mut bundle: Bundle) -> Bundle {
        let listed = bundle.profile.ranks.iter().find_map(|rank| rank.hosts.into_iter().next());
        let part = Part {
            id: self.id,
            host: listed.unwrap_or_else(sys::host),
            followed_by: self.followed_by,
        };
        bundle.profile.parts = [part].into();
        Bundle { offered_to: self.offered_to, ..bundle }
    }
}

/// A parcel that this process is working on.
pub struct Parcel {
    /// Its label.
    pub label: Label,
    pub(super) folder: Locked<Dir>,
    /// Its job's state, if that has been read.
    pub(super) glance: Option<Glance>,
}

impl Parcel {
    /// A new, empty one.
    pub fn make(spool: &Spool, label: Label) -> Result<Parcel> {
        let (user, name) = (spool.open()?, label.name());
        // Until it is locked, a `recover` may take it for a leftover and remove it.
        for _ in 0..100 {
            match user.make_private(&name).map(Locked::alone) {
                Ok(Some(folder)) if user.size(&name).is_ok() => {
                    return Ok(Parcel { label, folder, glance: None });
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
        // A fold is short, and the data in it would otherwise miss this part.
        let mut tries = 0..500;
        let folder = loop {
            match Locked::alone(member.folder()?.make_private(rank_folder)?) {
                Some(folder) => break folder,
                None => tries.next().map(|_| sys::sleep(2000)).ok_or(Errno::AGAIN)?,
            }
        };
        for source in fold::survey(&folder, Some(member.state))? {
            self.take(&folder, &source.name)?;
            member.state.refund(source.size);
        }
        Ok(folder)
    }

    /// Takes all that has ended of a job that goes on. If that is worth a log, it is returned with
    /// its data, and the job is left owing the log the rest.
    pub fn interim(member: &Member) -> Result<Option<(Parcel, Bundle)>> {
        let label =
            Label { followed_by: Some(member.state.closing_id()), ..Label::new(member.key) };
        let parcel = Parcel::make(&member.spool, label)?;
        let mut last = None;
        for name in rank_names(&member.folder()?)? {
            last = parcel.take_ended(member, &name).ok().or(last);
        }
        if let Some(folder) = last
            && let Some(bundle) = parcel.open(None)?
        {
            if bundle.gets_log() {
                fold::store(&folder, member.state, &bundle.promise(), &[])?;
                return Ok(Some((parcel, bundle)));
            }
            parcel.give_back(member, &folder)?;
        }
        parcel.remove(&member.spool);
        Ok(None)
    }

    /// Makes its data, which is `bundle`, that of `member`'s job again. Each file moves by a rename,
    /// so it needs no room, and is in just one of the two places whenever a kill strikes.
    pub fn carry_over(self, bundle: Bundle, member: &Member) -> Result<()> {
        self.each_folder(|folder, _, rank| {
            let target = member.rank_folder(rank.unwrap_or(bundle.profile.job.command.rank))?;
            move_back(folder, member, &target).map(|()| fold::fold_if_due(target, member.state, 0))
        })?;
        let glance = self.glance();
        member.state.lost.fetch_add(glance.lost, Relaxed);
        member.state.share_secrets(glance.secrets.digests());
        self.remove(&member.spool);
        Ok(())
    }

    fn glance(&self) -> Glance {
        self.glance.clone().unwrap_or_else(|| Glance::at(&self.folder))
    }

    /// The ranks' folders in it, one open at a time, and the parcel itself if it has other files.
    /// Each comes with the names of its files.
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

    /// Its data, as its part; none if it is empty. The caller's `own` segment counts if it is in the
    /// parcel, or has no file.
    pub fn open(&self, own: Option<Own<'_>>) -> Result<Option<Bundle>> {
        let mut glance = self.glance();
        if self.label.followed_by.or(self.label.offered_to).is_some() {
            glance.secrets = Glance::secrets_beside(&self.folder, self.label.key);
        }
        let (mut bundles, mut lost) = (Vec::new(), glance.lost);
        let mut add = |folder: &Dir, sources: &[Source], own| {
            let (bundle, damaged) = fold::gather(folder, sources, own, &glance.secrets)?;
            bundles.extend(bundle);
            lost += damaged;
            Ok(())
        };
        let name = own.and_then(|own| own.name);
        self.each_folder(|folder, names, _| {
            let sources = fold::survey_among(folder, names, None, name)?;
            add(folder, &sources, own.filter(|_| sources.iter().any(|it| Some(&*it.name) == name)))
        })?;
        add(&self.folder, &[], own.filter(|_| name.is_none()))?;
        match Bundle::join(bundles) {
            None if lost > 0 => Err(Errno::BADMSG),
            bundle => Ok(bundle.map(|mut bundle| {
                bundle.admit_loss(lost);
                if let unseen @ 1.. = glance.awaited.len() as u64 {
                    let counter = Gap::UnprofiledProgram.counter();
                    bundle.add_to_processes([(counter, unseen)].into_iter().collect());
                }
                bundle.owed |= glance.has_save();
                self.label.stamp(bundle)
            })),
        }
    }

    /// Removes it if it has nothing but a job's state.
    pub(super) fn remove_if_empty(self, spool: &Spool) {
        if self.folder.list(|name| name != STATE).is_ok_and(|names| names.is_empty()) {
            self.remove(spool);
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

/// Moves the data in one of a parcel's folders to a rank's folder of `member`'s job.
fn move_back(folder: &Dir, member: &Member, target: &Dir) -> Result<()> {
    for source in fold::survey(folder, None)? {
        folder.rename(&source.name, target, &source.name)?;
        member.state.charge_stored(source.size);
    }
    Ok(())
}
