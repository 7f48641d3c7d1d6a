//! Counts that belong to the process, and not to a file.

use logfile::{Counter, Direction};

use crate::process;
use crate::shard::Shard;

/// The fewest bytes of a write to a pipe that are data, and not a message.
pub(super) const BULK: u64 = 2048;

/// Adds to a counter of the process layer.
pub fn count(counter: Counter, amount: u64) {
    if let Some(shard) = Shard::update() {
        shard.process.add(shard.slab(), counter, amount);
    }
}

/// Counts bytes of a pipe, a socket or a device. The kernel's totals include them, so they must not
/// pass for I/O that went unseen; but they are no reason to make a segment.
#[inline]
pub fn count_other(direction: Direction, bytes: u64) {
    match Shard::ready() {
        Some(shard) => {
            shard.log.other[direction as usize].add(bytes);
            shard.log.is_piping.set(0);
        }
        None => {
            process::keep_other(direction, bytes);
            note_piping(0);
        }
    }
}

/// Notes that this thread is about to write `bytes` to what is no file, until [`count_other`]. A
/// process that dies while it pours out data has lost its reader. One that dies in the write of a
/// message may well have been killed for that message.
#[inline]
pub(super) fn note_piping(bytes: u64) {
    let shared = || process::running().map(|process| &process.arena.header().is_piping);
    let note = Shard::ready().map(|shard| &shard.log.is_piping).or_else(shared);
    note.inspect(|note| note.set((bytes >= BULK).into()));
}
