//! The named arrays within files, such as HDF5's datasets. One is named `FILE:NAME`, so in the tree
//! of names it stands beside its file. If `NAME` is a path, `FILE:` stands there as a folder.

use logfile::{Counter, Kind, Rule, Shape};
use segment::names::{Grow, name_of};
use segment::{shapes, tally};

use super::handle::File;
use crate::shard::Shard;

impl File {
    /// The array with this name in this file. If the file has no record of its own, nor has the
    /// array.
    pub fn array(self, name: &[u8]) -> Option<File> {
        let (kind, mut parts) = (self.layer.kind_of_arrays()?, name.split(|&byte| byte == b'/'));
        let first = parts.next()?;
        let shard = Shard::current()?.enter();
        let (names, file) = (shard.names(), shard.adopt(self.process, self.place)?);
        let own = names.node(file).and_then(|_| name_of(shard.arena(), file.node()));
        let holder = own.and_then(|own| {
            shard.with_scratch(|buffer| {
                let name = buffer.get_mut(..=own.len() + first.len())?;
                name[..own.len()].copy_from_slice(own);
                name[own.len()] = b':';
                name[own.len() + 1..].copy_from_slice(first);
                Some(names.sibling(file, name))
            })
        });
        // `..` is a name like any other here.
        let parts = parts.filter(|part| !matches!(part, [] | [b'.']));
        let place = holder.map_or(file, |holder| {
            parts.fold(holder, |place, part| names.step(place, part, Grow::IfRoom, true))
        });
        if let Some(node) = names.node(place).filter(|_| place != file) {
            node.kind.set(kind.0);
        }
        Some(File { process: shard.process, place, ..self })
    }

    /// Offers values to counters that keep their highest value, or their earliest moment.
    pub fn describe(self, facts: &[(Counter, u64)]) {
        self.update(|_, _, account| {
            let tally::Writer { arena, slab, tally } = account.writer;
            for &(counter, value) in facts.iter().filter(|fact| fact.1 != 0) {
                let cell = tally::extra(arena, slab, &tally.extras, counter as u32)?;
                cell.set(match (counter.rule(), cell.get()) {
                    (Rule::First, earlier @ 1..) => earlier.min(value),
                    (_, known) => known.max(value),
                });
            }
            Some(())
        });
    }

    /// Notes the shape of a read or write.
    pub fn selected(self, shape: &Shape) {
        self.update(|shard, place, account| {
            shard
                .names()
                .node(place)
                .filter(|node| Some(Kind(node.kind.get())) == self.layer.kind_of_arrays())?;
            shapes::count(account.writer, shape)
        });
    }
}
