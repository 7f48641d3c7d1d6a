//! Following a file to its new name. The records of one that this process has written move there at
//! once, so that a temporary name can serve again. The rename is also noted for the log's reader,
//! who moves what other processes counted.

use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use logfile::{Counter, Direction, Layer, RenameKind};
use sys::clock::Ticks;
use sys::isolated;

use crate::layout::{Node, RENAMED_FROM, Ref, Rename, Tally};
use crate::links::{children, hand_over};
use crate::names::{Grow, Names, Place, name_of};
use crate::tally::extra;

/// A name gets no more records than this by renames, so that one which is replaced without end, or a
/// file that is renamed back and forth, takes bounded memory and time.
const MOST_RECORDS: usize = 1024;
/// A rename that is the same as one of the last so many takes its place.
const RECENT: usize = 8;

/// Whether a layer is one that the kernel's calls lie beneath. It asks no declaration, which the
/// library would then have to link.
fn is_upper(layer: Layer) -> bool {
    !matches!(layer, Layer::POSIX | Layer::STDIO | Layer::MMAP | Layer::CUFILE | Layer::USRBIO)
}

impl<'a> Names<'a> {
    /// Follows a rename that has just succeeded, `at` that time.
    pub fn renamed(self, from: Place, to: Place, at: Ticks) -> Option<()> {
        [from, to].into_iter().for_each(|place| _ = self.take_link(place));
        let (source, _) = self.counted_pair(from, to)?;
        let (from, to) = (from.node(), to.node());
        let kind = if source.children.get().is_some() {
            // Each step leaves the tree whole, as it must for a kill.
            isolated::run(AssertUnwindSafe(|| self.move_folder(from, to, at)));
            RenameKind::RENAMED
        } else if self.is_written(source) && self.move_records(from, to, at).is_some() {
            RenameKind::FOLLOWED
        } else {
            RenameKind::RENAMED
        };
        self.note(kind, from, to, at)
    }

    /// Follows an exchange of two names. The file that was written last is the one that has moved.
    pub fn exchanged(self, one: Place, other: Place, at: Ticks) -> Option<()> {
        let last_write = |node| self.tallies(node).map(|tally| self.last_write(tally)).max();
        let (first, second) = self.counted_pair(one, other)?;
        match last_write(second) > last_write(first) && self.is_written(second) {
            true => self.renamed(other, one, at),
            false => self.renamed(one, other, at),
        }
    }

    /// Follows a new hard link. It comes to a rename if the old name is then removed, or if the file
    /// had none: the kernel calls one of `O_TMPFILE` by `#` and a number.
    pub fn linked(self, from: Place, to: Place, at: Ticks) -> Option<()> {
        self.counted_pair(from, to)?;
        if let [b'#', number @ ..] = name_of(self.arena, from.node())?
            && number.iter().all(u8::is_ascii_digit)
        {
            return self.renamed(from, to, at);
        }
        self.arena.header().last_link.set(from.bits() << 32 | to.bits());
        self.note(RenameKind::LINKED, from.node(), to.node(), at)
    }

    /// Follows the removal of a name.
    #[inline]
    pub fn unlinked(self, place: Place, at: Ticks) -> Option<()> {
        let (old, new) = self.take_link(place)?;
        if old == place { self.renamed(old, new, at) } else { None }
    }

    /// The two names of the last hard link, if `place` is one of them. They are then forgotten.
    #[inline]
    fn take_link(self, place: Place) -> Option<(Place, Place)> {
        let last_link = &self.arena.header().last_link;
        let both = last_link.get();
        let (old, new) = Place::from_bits(both >> 32).zip(Place::from_bits(both & 0xffff_ffff))?;
        [old, new].contains(&place).then(|| last_link.set(0))?;
        Some((old, new))
    }

    /// The last name of a place, if it has the records of a file that this process has written.
    pub fn written_name(self, place: Place) -> Option<&'a [u8]> {
        self.node(place).filter(|node| self.is_written(node))?;
        name_of(self.arena, place.node())
    }

    /// Whether any record has left its name. One that was found earlier may then be another file's.
    #[inline(always)]
    pub fn has_moved_records(self) -> bool {
        self.arena.header().moves.get() != 0
    }

    fn counted_pair(self, from: Place, to: Place) -> Option<(&'a Node, &'a Node)> {
        let counted = |place| self.node(place).filter(|node| !node.is_excluded());
        counted(from).zip(counted(to)).filter(|_| from != to)
    }

    fn tallies(self, node: &'a Node) -> impl Iterator<Item = &'a Tally> {
        let first = self.arena.follow(&node.tallies);
        core::iter::successors(first, move |tally| self.arena.follow(&tally.next))
    }

    /// About when a record was last written to, in ticks.
    fn last_write(self, tally: &Tally) -> u64 {
        let has_written = tally.flows[Direction::Write as usize].get().is_some();
        if has_written { tally.opened[1].get().max(tally.closed[1].get()) } else { 0 }
    }

    /// Whether this process has made the file or written to it.
    fn is_written(self, node: &'a Node) -> bool {
        self.tallies(node).any(|tally| {
            tally.flows[Direction::Write as usize].get().is_some()
                || tally.subject().1 == Layer::POSIX && tally.mode.get() != 0
        })
    }

    /// Gives the records of a name to another. Their shards go on writing to them there. Those of an
    /// upper layer stay, since that file has other ranks' records or arrays that must go with it.
    fn move_records(self, from: Ref<Node>, to: Ref<Node>, at: Ticks) -> Option<()> {
        let (source, target) = self.counted_pair(Place::at(from), Place::at(to))?;
        if self.tallies(source).chain(self.tallies(target)).nth(MOST_RECORDS).is_some()
            || self.tallies(source).any(|tally| is_upper(tally.subject().1))
        {
            return None;
        }
        for tally in self.tallies(source) {
            let cell = |id| extra(self.arena, self.slab, &tally.extras, id);
            cell(Counter::LastRename as u32)?.set(at.0);
            cell(RENAMED_FROM)?.set(from.0.get().into());
        }
        target.kind.set(source.kind.get().max(target.kind.get()));
        // Either name may now stand for another file than before, and so is to be examined anew.
        target.block.set(source.block_size().max(target.block_size()));
        source.block.set(source.block_size());
        // An onlooker reads the count before and after it decodes.
        self.arena.header().moves.0.fetch_add(1, AcqRel);
        hand_over(self, source, target);
        self.arena.header().moves.0.fetch_add(1, AcqRel);
        Some(())
    }

    /// Moves the records of a folder and of all in it, if any of that was written.
    fn move_folder(self, from: Ref<Node>, to: Ref<Node>, at: Ticks) -> Option<()> {
        // Each node after its folder, with that folder's index.
        let (mut nodes, mut next, mut is_written) = (alloc::vec![(from, 0)], 0, false);
        while let Some(node) = nodes.get(next).and_then(|&(at, _)| self.arena.get(at)) {
            is_written = is_written || self.is_written(node);
            nodes.extend(children(self, node).into_iter().map(|child| (child, next)));
            next += 1;
        }
        is_written.then_some(())?;
        // The names that were used in an earlier folder of this name have no records left.
        let mut leads_to_records = alloc::vec![false; nodes.len()];
        for (index, &(node, folder)) in nodes.iter().enumerate().rev() {
            leads_to_records[index] |= self.arena.get(node)?.tallies.get().is_some();
            leads_to_records[folder] |= leads_to_records[index];
        }
        let mut twins = alloc::vec![Place::at(to); nodes.len()];
        for (index, &(node, folder)) in nodes.iter().enumerate().filter(|it| leads_to_records[it.0])
        {
            let source = self.arena.get(node)?;
            if index != 0 {
                let (name, is_last) = (name_of(self.arena, node)?, source.children.get().is_none());
                twins[index] = self.step(twins[folder], name, Grow::IfRoom, is_last);
            }
            if source.tallies.get().is_some() && twins[index].below() == 0 {
                self.move_records(node, twins[index].node(), at);
            }
        }
        Some(())
    }

    fn note(self, kind: RenameKind, from: Ref<Node>, to: Ref<Node>, at: Ticks) -> Option<()> {
        let (arena, header) = (self.arena, self.arena.header());
        let is_same = |it: &&Rename| {
            (it.kind.get(), it.from.get(), it.to.get()) == (kind.0, Some(from), Some(to))
        };
        let all =
            core::iter::successors(arena.follow(&header.renames), |it| arena.follow(&it.next));
        if let Some(earlier) = all.take(RECENT).find(is_same) {
            earlier.at.0.fetch_max(at.0, Relaxed);
            return Some(());
        }
        // A process keeps fewer of the kinds that its job seldom needs.
        let most = if kind == RenameKind::RENAMED { 4096 } else { 256 };
        let count = |noted| (noted < most).then_some(noted + 1);
        header.noted_renames[usize::from(kind.0)].0.fetch_update(Relaxed, Relaxed, count).ok()?;
        let (new, rename) = self.slab.take::<Rename>(arena, 0)?;
        rename.kind.set(kind.0);
        rename.from.set(from);
        rename.to.set(to);
        rename.at.set(at.0);
        header.renames.push(new, &rename.next);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;
    use crate::decode::Reader;
    use crate::fixture::{Fixture, span};

    fn create(segment: &Fixture, path: &str) {
        let writer = segment.writer(1, path);
        writer.add(Counter::Opens, 1);
        writer.opened(span(1, 2), 0o644);
    }

    fn rename(segment: &Fixture, from: &str, to: &str) {
        segment.writer(1, from).add(Counter::RenameSources, 1);
        segment.writer(1, to).add(Counter::RenameTargets, 1);
        segment.names.renamed(segment.place(from), segment.place(to), Ticks(3));
    }

    #[test]
    fn a_file_that_is_renamed_back_and_forth_has_a_bounded_number_of_records() {
        let (segment, names) = (Fixture::new(), ["/data/a", "/data/b"]);
        create(&segment, names[0]);
        (0..3000).for_each(|n| rename(&segment, names[n % 2], names[1 - n % 2]));
        let nodes = names.map(|name| segment.names.node(segment.place(name)).unwrap());
        let kept = nodes.into_iter().flat_map(|node| segment.names.tallies(node));
        assert!(kept.count() <= MOST_RECORDS + 2);
        let records = segment.profile(Reader::Owner).records.into_rows();
        assert_eq!(records.map(|it| it.counters[Counter::RenameSources]).sum::<u64>(), 3000);
    }

    #[test]
    fn a_folder_whose_name_serves_again_takes_none_of_its_old_subfolders_along() {
        let segment = Fixture::new();
        for step in 0..3 {
            create(&segment, &format!("/data/t/{step}/w"));
            let name = format!("/data/{step}");
            rename(&segment, "/data/t", &name);
            let folder = segment.names.node(segment.place(&name)).unwrap();
            assert_eq!(children(segment.names, folder).len(), 1);
        }
    }
}
