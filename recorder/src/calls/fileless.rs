//! Counts that belong to the process, and not to a file.

use logfile::{Counter, Direction};

use crate::lane::Lane;
use crate::process;

/// Adds to a counter of the process layer.
pub fn count(counter: Counter, amount: u64) {
    if let Some(lane) = Lane::update() {
        lane.process.add(lane.slab(), counter, amount);
    }
}

/// Counts bytes of a pipe, a socket or a device. The kernel's totals include them, so they must not
/// pass for I/O that went unseen; but they are no reason to make a segment.
#[inline]
pub fn count_other(direction: Direction, bytes: u64) {
    match Lane::ready() {
        Some(lane) => {
            lane.log.other[direction as usize].add(bytes);
            lane.log.is_piping.set(0);
        }
        None => {
            process::keep_other(direction, bytes);
            note_piping(false);
        }
    }
}

/// Notes whether this thread is about to write to what is no file, until [`count_other`]. A process
/// that dies there has lost its reader.
#[inline]
pub(super) fn note_piping(is_piping: bool) {
    let shared = || process::running().map(|process| &process.arena.header().is_piping);
    let note = Lane::ready().map(|lane| &lane.log.is_piping).or_else(shared);
    note.inspect(|note| note.set(is_piping.into()));
}
