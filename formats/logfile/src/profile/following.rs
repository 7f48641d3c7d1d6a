//! Bringing the records of a written file to its final name, where another process renamed it than
//! the one that counted them. That waits for the log's reader, who alone has all of a job's data.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::cell::Cell;
use core::mem::take;

use super::masking::rename_rows;
use super::{combine_records, merge_records};
use crate::{
    Counter, Layer, Layout, Metric, Profile, Record, Rename, RenameKind, Renames, Selections,
    Trace, WallTime,
};

/// A file is followed through so many renames.
const MOST_STEPS: usize = 16;
/// No file is given a longer name.
const LONGEST_NAME: usize = 8 << 10;
/// The new names of a log may be so many bytes longer than the old ones, all together.
const MOST_GROWTH: usize = 64 << 20;
/// Searching may cost so much, roughly in bytes of names compared, and so much more for each record.
/// Only a crafted log needs more, and the rest of its files then keep their names.
const EFFORT: usize = 1 << 28;
const EFFORT_PER_RECORD: usize = 1 << 15;

/// When a name was in use for one file.
#[derive(Clone, Copy, Default)]
struct Use {
    first: WallTime,
    last: WallTime,
    is_written: bool,
    is_removed: bool,
    /// Whether a call found that the name did not exist.
    was_missed: bool,
}

impl Use {
    fn add(&mut self, record: &Record) {
        use Counter::*;
        let of = |counter| record.counters[counter];
        // A record that came from another name was opened under that.
        let first = if of(LastRename) != 0 { of(LastRename) } else { of(FirstOpen) };
        if first != 0 && (self.first.0 == 0 || first < self.first.0) {
            self.first.0 = first;
        }
        self.last.0 = self.last.0.max(of(LastOpen)).max(of(LastRename));
        let is_made = record.layer == Layer::POSIX && of(Mode) != 0;
        self.is_written |= is_made || of(Writes) != 0 || of(BytesWritten) != 0;
        self.is_removed |= of(Unlinks) != 0;
        self.was_missed |= of(FailedLookups) != 0;
    }
}

/// The renames from each name, earliest first.
struct Sources<'a> {
    renames: BTreeMap<&'a [u8], Vec<(WallTime, &'a Rename)>>,
    /// The lengths of those names, by which most others are ruled out.
    lengths: BTreeSet<usize>,
    /// What searching may still cost.
    effort: Cell<usize>,
}

impl<'a> Sources<'a> {
    fn new(noted: &'a Renames) -> Self {
        let mut renames = BTreeMap::<_, Vec<_>>::new();
        noted
            .all
            .iter()
            .for_each(|(it, &at)| renames.entry(&it.from[..]).or_default().push((at, it)));
        renames.values_mut().for_each(|of_name| of_name.sort_unstable());
        let lengths = renames.keys().map(|name| name.len()).collect();
        Sources { lengths, renames, effort: EFFORT.into() }
    }

    fn spend(&self, cost: usize) -> bool {
        self.effort.replace(self.effort.get().saturating_sub(cost)) > cost
    }

    /// The renames of a name, and of each folder above it.
    fn of(&self, name: &[u8]) -> impl Iterator<Item = &[(WallTime, &'a Rename)]> {
        let is_end = |&&len: &&usize| name.get(len).is_none_or(|&next| next == b'/');
        let lengths = self.lengths.range(..=name.len()).take_while(|_| self.spend(16));
        let ends = lengths.filter(is_end).take_while(|&&len| self.spend(len));
        ends.filter_map(|&len| Some(&self.renames.get(&name[..len])?[..]))
    }

    /// The first rename after the `used` name was last opened. There is none if the name stood for
    /// several files that went different ways, since their counts cannot be told apart.
    fn next(&self, name: &[u8], used: Use) -> Option<(WallTime, &'a Rename)> {
        let holds = |it: &&(_, &Rename)| it.1.kind != RenameKind::LINKED || used.is_removed;
        let after = |of: &[(WallTime, &Rename)], moment| of.partition_point(|it| it.0 <= moment);
        let later =
            |of: &[_]| of[after(of, used.last)..].iter().take(MOST_STEPS).find(holds).copied();
        let (at, rename) = self.of(name).filter_map(later).min()?;
        // What was never opened may have been looked at at any time.
        let until = if used.last.0 == 0 { WallTime(u64::MAX) } else { at };
        let has_rival = |of: &[(WallTime, &Rename)]| {
            let meanwhile = of[after(of, used.first)..].iter().take_while(|it| it.0 < until);
            meanwhile.take(MOST_STEPS).filter(holds).any(|it| it.1.to != rename.to)
        };
        (!self.of(name).any(has_rival)).then_some((at, rename))
    }

    /// The last name of a file, if that is another. `visit` sees each rename on the way.
    fn follow(
        &self,
        name: &[u8],
        mut used: Use,
        mut visit: impl FnMut(&'a Rename),
    ) -> Option<Vec<u8>> {
        let mut current = name.to_vec();
        for _ in 0..MOST_STEPS {
            let Some((at, rename)) = self.next(&current, used) else { break };
            visit(rename);
            if current.len() + rename.to.len() > rename.from.len() + LONGEST_NAME {
                break;
            }
            current.splice(..rename.from.len(), rename.to.iter().copied());
            used = Use { first: at, last: at, ..Use::default() };
        }
        Some(current).filter(|current| current != name)
    }

    /// The final name of each file that was written and has another, and of all else in such a
    /// file's renamed folder.
    fn final_names(&self, records: impl Iterator<Item = Record>) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let mut uses = BTreeMap::<Vec<u8>, Use>::new();
        let records = records.inspect(|_| self.effort.update(|left| left + EFFORT_PER_RECORD));
        for mut record in records.filter(|it| self.of(&it.name).next().is_some()) {
            uses.entry(take(&mut record.name)).or_default().add(&record);
        }
        let mut written = BTreeSet::new();
        for (name, &used) in uses.iter().filter(|(_, used)| used.is_written) {
            self.follow(name, used, |rename| _ = written.insert(&rename.from[..]));
        }
        let mut room = MOST_GROWTH;
        let moved = uses.into_iter().filter_map(|(name, used)| {
            let (_, rename) = self.next(&name, used)?;
            let is_leftover = rename.kind == RenameKind::FOLLOWED && !used.was_missed;
            (is_leftover || written.contains(&rename.from[..])).then_some(())?;
            let last = self.follow(&name, used, drop)?;
            room = room.checked_sub(last.len().saturating_sub(name.len()))?;
            Some((name, last))
        });
        moved.collect()
    }
}

impl Profile {
    /// Gives the records, layouts, shapes and traces of each written file its final name. It is for
    /// the whole of a job's data.
    pub(super) fn follow_renames(&mut self) {
        if self.renames.all.is_empty() {
            return;
        }
        let (sources, world) = (Sources::new(&self.renames), self.job.ranks);
        let names = sources.final_names(self.records.iter());
        // An array's name is its file's, a colon and its own.
        let final_name = |name: &[u8], is_array: bool| {
            let colons = name.iter().enumerate().filter(|it| is_array && *it.1 == b':');
            let mut ends = [name.len()].into_iter().chain(colons.map(|it| it.0).take(MOST_STEPS));
            ends.find_map(|end| Some([names.get(&name[..end])?, &name[end..]].concat()))
        };
        if !names.is_empty() {
            let rename = |record: &mut Record| {
                let last = final_name(&record.name, record.kind.is_array());
                last.map(|last| record.renamed_from = core::mem::replace(&mut record.name, last))
                    .is_some()
            };
            self.records = take(&mut self.records).reorder(
                rename,
                |ours, theirs| combine_records(ours, theirs, world),
                |ours, theirs| merge_records(ours, theirs, world),
            );
            let rename = |name: &mut Vec<u8>| final_name(name, true).map(|it| *name = it).is_some();
            rename_rows(&mut self.layouts, |row| rename(&mut row.name), Layout::merge);
            rename_rows(&mut self.selections, |row| rename(&mut row.name), Selections::merge);
        }
        // A trace keeps the name that its calls were made on, also where the records have moved on.
        let rename = |trace: &mut Trace| {
            let of_writer = || {
                trace.events.iter().find(|event| event.metric == Metric::BYTES_WRITTEN)?;
                let (first, last) = (trace.events.first()?.start, trace.events.last()?.start);
                sources.follow(&trace.name, Use { first, last, ..Use::default() }, drop)
            };
            final_name(&trace.name, true).or_else(of_writer).map(|it| trace.name = it).is_some()
        };
        rename_rows(&mut self.traces, rename, Trace::merge);
    }
}
