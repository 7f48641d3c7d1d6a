//! Which route a node's data takes to the log, and when a job joins its own parts.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use job::{FEW_NODES, Partial};
use logfile::Job;
use sys::dir;

use super::address::Address;
use super::failure::Setback;
use super::folder::Entry;
use super::gather::Log;
use super::join::Joiner;

/// Of a batch script's commands, one in so many joins the parts of those before it.
pub(super) const COMMANDS_PER_JOIN: u64 = 64;
/// So does one with more records than this, which would otherwise be a small command's burden.
const MANY_RECORDS: usize = 2000;

impl Address<'_> {
    /// Delivers a node's stamped `parts`. It returns the log's name if they are in the log, and
    /// none if they wait beside it.
    pub fn deliver(&self, parts: &[Partial], sender: Joiner) -> Result<Option<String>, Setback> {
        let Some(job) = parts.first().map(|part| &part.profile.job) else { return Ok(None) };
        let joins_now = sender == Joiner::Tool;
        let labels = || parts.iter().flat_map(|part| &part.profile.parts);
        let mut lacks_log = false;
        if let [part] = parts
            && !self.had_hidden
            && part.offered_to.is_none()
            && (job.ranks <= 1 || self.destination.nodes == 1)
            && let (name, false) = self.fix_name(job)?
        {
            if self.create(part, &name) {
                return Ok(Some(name));
            }
            // Not every file system can refuse a rename, and no later command may come to join.
            lacks_log = true;
        }
        if joins_now {
            // A kill may have left the drafts of these parts, or of the reduction that had them.
            let offers = parts.iter().filter_map(|part| part.offered_to);
            let ids = labels().map(|label| label.id).chain(offers);
            ids.for_each(|id| _ = self.folder.remove(&self.draft(id)));
        }
        let names = parts.iter().map(|part| self.leave(part)).collect::<dir::Result<Vec<_>>>()?;
        if self.had_hidden && (joins_now || parts.iter().any(|part| part.owed)) {
            labels().for_each(|label| self.discard_saves(&label.host));
        }
        let has_rank_0 = || {
            let starts_with_0 =
                |part: &Partial| part.profile.ranks.iter().take(1).any(|it| it.rank.0 == 0);
            parts.iter().any(starts_with_0)
        };
        let joined = if self.has_many_nodes() {
            return self.join_among_many(&names, has_rank_0());
        } else if self.destination.nodes == 0 && job.ranks as usize > FEW_NODES && self.shows_many()
        {
            if has_rank_0() { self.join(Joiner::OneOfMany, &names)? } else { None }
        } else if sender != Joiner::Command
            || lacks_log
            || labels().any(|label| (label.id / 2).is_multiple_of(COMMANDS_PER_JOIN))
            || parts.iter().any(|part| part.profile.records.len() > MANY_RECORDS)
        {
            self.join(sender, &names)?
        } else {
            None
        };
        Ok(joined.map(|joined| joined.name))
    }

    /// Makes a part the log `name` if that is free, and says whether it did.
    fn create(&self, Partial { profile, .. }: &Partial, name: &str) -> bool {
        let Some(label) = profile.parts.first() else { return false };
        let (draft, mut settled) = (self.draft(label.id), None);
        if profile.job.ranks > 1 {
            settled.insert(profile.clone()).settle();
        }
        let profile = settled.as_ref().unwrap_or(profile);
        let created = (self.folder.create(&draft, &|sink| profile.write(&[], sink)))
            .and_then(|()| self.folder.rename_to_free(&draft, name));
        created.inspect_err(|_| _ = self.folder.remove(&draft)).is_ok()
    }

    /// Rank 0's node sees to it that there is a log, and that it has the results which many
    /// programs write after `MPI_Finalize`. The last node to arrive joins the rest: each has made a
    /// folder, and most file systems say how many there are without a listing.
    fn join_among_many(
        &self,
        names: &[String],
        has_rank_0: bool,
    ) -> Result<Option<String>, Setback> {
        let mut joined = if has_rank_0 { self.join(Joiner::OneOfMany, names)? } else { None };
        let nodes = self.destination.nodes.into();
        if joined.as_ref().is_some_and(|joined| joined.has_reduction) {
            let own = names.iter().filter_map(|name| name.split_once('/'));
            own.for_each(|(node, _)| self.folder.prune(&self.inside(node)));
            self.folder.prune(&self.hidden);
        } else if matches!(self.folder.entry(&self.hidden), Ok(Entry::Folder { folders }) if folders >= nodes)
        {
            joined = self.join(Joiner::LastOfMany, &[])?.or(joined);
        }
        Ok(joined.map(|joined| joined.name))
    }

    /// Whether a job whose launcher does not say has turned out to have many nodes.
    fn shows_many(&self) -> bool {
        let log = || Log::read(self.folder, &self.log_name().ok()??, false).ok()?;
        let hosts = |log: &Log| log.parts.iter().map(|it| &it.host).collect::<BTreeSet<_>>().len();
        self.folder.list(&self.hidden, 3 * FEW_NODES).is_ok_and(|it| it.len() >= 3 * FEW_NODES)
            || log().is_some_and(|log| hosts(&log) > FEW_NODES)
    }

    /// Makes the `draft` of the reduction `id` the log, or a part of it. It returns the log's name
    /// only if the log has the reduction.
    pub fn deliver_reduction(
        &self,
        draft: &str,
        id: u64,
        job: &Job,
    ) -> Result<Option<String>, Setback> {
        let (name, is_there) = self.fix_name(job)?;
        let mut name = Some(name);
        if is_there || self.folder.rename_to_free(draft, name.as_deref().unwrap_or("")).is_err() {
            let part = self.part_name(id, "");
            self.in_hidden(|| self.folder.rename(draft, &self.inside(&part)))?;
            let joined = self.join(Joiner::Node, &[part])?;
            name = joined.filter(|joined| joined.ids.contains(&id)).map(|joined| joined.name);
        }
        if self.had_hidden && name.is_some() {
            self.discard_saves("");
            self.folder.prune(&self.hidden);
        }
        Ok(name)
    }
}
