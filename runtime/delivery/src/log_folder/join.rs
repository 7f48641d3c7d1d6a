//! Making a log from parts: the one way in which a log that exists is ever replaced.
//!
//! One joins at a time, under a lock that anybody may break without harm. The lock is a folder with
//! its holder's draft in it, and is taken by renaming such a folder to `lock`, which the server
//! refuses while another draft is in there. Renaming the draft over the log lets go of it in the
//! same step. To break the lock is to remove the draft, so that its holder has nothing left to
//! rename.
//!
//! The holder may not trust its cache. It has the server confirm that the log and the sum which it
//! reads are the current ones, and it learns that one is missing only by making that name itself.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use logfile::Job;
use sys::dir::{self, Errno};

use super::address::{ATTEMPTS, Address};
use super::failure::Setback;
use super::folder::{Contents, DRAFT, NODE, SUM, if_there, is_gone};
use super::gather::{Gathered, Log};
use super::saves::CLAIMED;

const LOCK: &str = "lock";
/// How long a wait for the lock sleeps at a time, in microseconds.
const POLL: u64 = 10_000;
/// After so many of those without a sign of life, a lock is broken; later where parts are many.
const SILENT_POLLS: [u32; 2] = [50, 500];
/// A job waits no longer than this many in all, and then leaves its parts to the holder.
const JOB_POLLS: u32 = 300;

/// Who joins, and so what is joined and how long that may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Joiner {
    /// One of a batch script's commands. It may leave a large log as it is, and write the sum.
    Command,
    /// Any other job's last process on a node.
    Node,
    /// One of many nodes, with no parts but its own.
    OneOfMany,
    /// The last of many nodes.
    LastOfMany,
    /// The `iolens` command.
    Tool,
}

/// What a log and its sum hold after a join.
pub(super) struct Joined {
    pub name: String,
    pub ids: BTreeSet<u64>,
    pub has_reduction: bool,
}

impl Address<'_> {
    /// Joins the parts with the names in `own`, and what else waits. It gives nothing if there is
    /// no log, or if the work is left to another who is joining.
    pub fn join(&self, joiner: Joiner, own: &[String]) -> Result<Option<Joined>, Setback> {
        let (mut may_break, mut joined) = (true, None);
        for _ in 0..ATTEMPTS {
            let Some(draft) = self.lock(joiner, &mut may_break)? else { break };
            let result = self.join_under(&draft, joiner, own);
            let _ = self.folder.remove(&draft);
            self.folder.prune(&self.inside(LOCK));
            match result {
                // The lock was broken, the last holder was still clearing up, or a cache was
                // behind.
                Err(Setback::System(error)) if is_gone(error) => continue,
                other => joined = other?,
            }
            break;
        }
        self.folder.prune(&self.hidden);
        Ok(joined)
    }

    /// Takes the lock, and returns the name of the empty draft in it. Each breaks it at most once,
    /// or joins that take long would never be done.
    fn lock(&self, joiner: Joiner, may_break: &mut bool) -> dir::Result<Option<String>> {
        let (id, lock) = (format!("{:x}", sys::random()), self.inside(LOCK));
        let staging = self.inside(&format!("{id}{DRAFT}"));
        let (mut seen, mut silence) = (None, 0);
        for polls in 0.. {
            let holder = if_there(self.folder.list(&lock, 1))?.and_then(|mut names| names.pop());
            if holder.is_none() {
                let stage = || {
                    let made = self.folder.make_folder(&staging);
                    made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
                    self.folder.create(&format!("{staging}/{id}"), &|_| Ok(()))
                };
                self.in_hidden(stage)?;
                if self.folder.rename(&staging, &lock).is_ok() {
                    return Ok(Some(format!("{lock}/{id}")));
                }
                self.discard_folder(&staging);
                // CIFS renames no folder over another, not even over an empty one.
                self.folder.prune(&lock);
            }
            let holder = holder.map(|name| format!("{lock}/{name}"));
            let sign = holder.clone().map(|draft| (self.folder.entry(&draft), draft));
            silence = if seen.replace(sign.clone()) == Some(sign) { silence + 1 } else { 0 };
            let is_silent = silence > SILENT_POLLS[usize::from(self.has_many_nodes())];
            let patience = match joiner {
                Joiner::OneOfMany | Joiner::LastOfMany => 3,
                Joiner::Command | Joiner::Node => JOB_POLLS,
                Joiner::Tool => 100 * JOB_POLLS,
            };
            if polls >= patience || (is_silent && !core::mem::take(may_break)) {
                break;
            }
            match holder.filter(|_| is_silent) {
                Some(draft) => _ = self.folder.remove(&draft),
                None => self.folder.sleep(POLL / 2 + sys::random() % POLL),
            }
            silence *= u32::from(!is_silent);
        }
        Ok(None)
    }

    fn discard_folder(&self, name: &str) {
        let inside = self.folder.list(name, usize::MAX).unwrap_or_default();
        inside.iter().for_each(|file| _ = self.folder.remove(&format!("{name}/{file}")));
        self.folder.prune(name);
    }

    fn join_under(
        &self,
        draft: &str,
        joiner: Joiner,
        own: &[String],
    ) -> Result<Option<Joined>, Setback> {
        let is_narrow = joiner == Joiner::OneOfMany;
        let mut names =
            if is_narrow { Vec::new() } else { self.folder.list(&self.hidden, usize::MAX)? };
        let mut parts = self.parts_among(&names)?;
        parts.retain(|name| !own.contains(name));
        let parts = [own, &parts].concat();
        let saves: Vec<String> = ending_in(&names, CLAIMED).cloned().collect();
        saves.iter().try_for_each(|save| self.folder.refresh(&self.inside(save)))?;

        let log = self.log_name()?.map_or(Ok(None), |it| Log::read(self.folder, &it, false))?;
        let mut name = log.as_ref().map(|log| log.name.clone());
        let mut live_sum = log.as_ref().and_then(Log::sum_name);
        let has_reduction = log.iter().flat_map(|log| &log.parts).any(|it| it.host.is_empty());
        let sign =
            || self.folder.touch(draft).or_else(|it| if is_gone(it) { Err(it) } else { Ok(()) });
        let mut all = self.gather(log, &parts, &sign)?;
        let (spent, ids) = (core::mem::take(&mut all.spent), core::mem::take(&mut all.ids));
        let has_news = all.waiting.is_some() || !saves.is_empty();
        if let Some(sum) = live_sum.as_ref().filter(|_| has_news && all.sum_size.is_none()) {
            self.make_empty(&self.inside(sum))?;
            names.push(sum.clone());
        }

        if let Some(sum_name) = live_sum.as_ref().filter(|_| joiner == Joiner::Command)
            && let Some(sum) = all.waiting.as_ref().filter(|_| saves.is_empty() && is_early(&all))
        {
            self.folder.write(draft, 0, &|sink| sum.emit(&[], &[], sink))?;
            self.folder.rename(draft, &self.inside(sum_name))?;
        } else if has_news && let Some(total) = self.total(all, &saves)? {
            name = Some(self.commit(draft, name, &total.profile.job, &|sink| total.emit(sink))?);
            live_sum = live_sum.filter(|old| *old == Log::sum_name_of(&total.profile.parts));
        }

        let is_dead = |sum: &&String| name.is_some() && Some(*sum) != live_sum.as_ref();
        let dead_sums = ending_in(&names, SUM).filter(is_dead);
        for name in spent.iter().chain(&saves).chain(dead_sums).chain(ending_in(&names, DRAFT)) {
            let path = self.inside(name);
            if self.folder.remove(&path).is_err() && name.ends_with(DRAFT) && joiner == Joiner::Tool
            {
                self.discard_folder(&path);
            }
        }
        ending_in(&names, NODE).for_each(|node| self.folder.prune(&self.inside(node)));
        Ok(name.map(|name| Joined { name, ids, has_reduction }))
    }

    /// Writes the draft, puts it in the place of the log with the name `old`, and returns the name.
    fn commit(
        &self,
        draft: &str,
        old: Option<String>,
        job: &Job,
        contents: Contents<'_>,
    ) -> dir::Result<String> {
        self.folder.write(draft, 0, contents)?;
        if let Some(name) = old {
            return self.folder.rename(draft, &name).map(|()| name);
        }
        let (name, _) = self.fix_name(job)?;
        match self.folder.rename_to_free(draft, &name) {
            Ok(()) => Ok(name),
            Err(Errno::EXIST | Errno::NOENT | Errno::STALE) => Err(Errno::NOENT),
            // Where the file system cannot refuse a rename, an empty log shows that the name is free.
            Err(_) => {
                self.make_empty(&name)?;
                self.folder.rename(draft, &name).map(|()| name)
            }
        }
    }

    /// Makes an empty file. It fails with `Errno::STALE` if only a cache had said that there is
    /// none.
    fn make_empty(&self, name: &str) -> dir::Result<()> {
        let made = self.folder.create(name, &|_| Ok(()));
        made.map_err(|error| if error == Errno::EXIST { Errno::STALE } else { error })
    }
}

/// Whether it is too soon to rewrite the log. Each join rewrites the sum, so the work for each new
/// byte is least if the log is rewritten once the sum has reached the root of this product.
fn is_early(all: &Gathered) -> bool {
    let (sum, new) = (all.sum_size.unwrap_or(0), all.parts_size);
    (sum + new).saturating_pow(2)
        < all.log.as_ref().map_or(0, |log| log.size.saturating_mul(2 * new))
}

fn ending_in<'a>(names: &'a [String], ending: &'a str) -> impl Iterator<Item = &'a String> {
    names.iter().filter(move |name| name.ends_with(ending))
}
