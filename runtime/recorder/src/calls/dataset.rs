//! HDF5's datasets. One is named `FILE:/PATH`, so in the tree of names its file stands a second time,
//! with a colon, as a folder.

use logfile::{Counter, Kind, Shape};
use segment::names::{Grow, name_of};
use segment::{shapes, tally};

use super::handle::File;
use crate::shard::Shard;

impl File {
    /// The dataset at `path` in this file. If the file has no record of its own, nor has the dataset.
    pub fn dataset(self, path: &[u8]) -> Option<File> {
        let shard = Shard::current()?.enter();
        let (names, file) = (shard.names(), shard.adopt(self.process, self.place)?);
        let own = names.node(file).and_then(|_| name_of(shard.arena(), file.node()));
        let holder = own.and_then(|own| {
            shard.with_scratch(|buffer| {
                let name = buffer.get_mut(..=own.len())?;
                name[..own.len()].copy_from_slice(own);
                name[own.len()] = b':';
                Some(names.sibling(file, name))
            })
        });
        // `..` is a name like any other here.
        let parts = path.split(|&byte| byte == b'/').filter(|part| !matches!(part, [] | [b'.']));
        let place = holder.map_or(file, |holder| {
            parts.fold(holder, |place, part| names.step(place, part, Grow::IfRoom, true))
        });
        if let Some(node) = names.node(place).filter(|_| place != file) {
            node.kind.set(Kind::DATASET.0);
        }
        Some(File { process: shard.process, place, ..self })
    }

    /// Raises counters that keep their highest value.
    pub fn describe(self, facts: &[(Counter, u64)]) {
        self.update(|_, _, account| {
            let tally::Writer { arena, slab, tally } = account.writer;
            for &(counter, value) in facts.iter().filter(|fact| fact.1 != 0) {
                let cell = tally::extra(arena, slab, &tally.extras, counter as u32)?;
                cell.set(cell.get().max(value));
            }
            Some(())
        });
    }

    /// Notes the shape of a read or write.
    pub fn selected(self, shape: &Shape) {
        self.update(|shard, place, account| {
            shard.names().node(place).filter(|node| node.kind.get() == Kind::DATASET.0)?;
            shapes::count(account.writer, shape)
        });
    }
}
