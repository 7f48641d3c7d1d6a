//! The test that threads which each work on a file of their own write to no common cache line.

use std::collections::BTreeSet;
use std::os::fd::AsRawFd;
use std::sync::Barrier;
use std::vec::Vec;

use logfile::{Direction, Layer};
use segment::arena::LINE;

use super::Shard;
use crate::calls::transfer::{Position, transfer};

fn lines_of<T>(object: &T) -> core::ops::Range<usize> {
    let start = core::ptr::from_ref(object).addr();
    start / LINE..(start + size_of::<T>()).div_ceil(LINE)
}

/// Reads and writes the open file `fd`, and returns the lines of all that this changes.
fn lines_written(fd: i32) -> BTreeSet<usize> {
    for direction in Direction::BOTH.repeat(3) {
        transfer(fd, direction, Position::Current, || true, || 1);
    }
    let shard = Shard::current().unwrap();
    let binding = shard.bindings.get(fd, Layer::POSIX).unwrap();
    let bound = binding.bound().unwrap();
    let flows = Direction::BOTH.map(|way| lines_of(binding.known_way(way).unwrap().1));
    let own = [lines_of(shard), lines_of(shard.log), lines_of(binding)];
    let of_file = [lines_of(bound.file.unwrap()), lines_of(bound.account.writer.tally)];
    let shared = [lines_of(&*binding.descriptor().unwrap().buffer)];
    let all = own.into_iter().chain(of_file).chain(flows).chain(shared);
    all.chain(bound.account.load.map(lines_of)).flatten().collect()
}

#[test]
fn no_two_threads_write_to_one_cache_line() {
    const THREADS: usize = 16;
    crate::fixture::file(Layer::POSIX, "/none/lines");
    // Each lives until all have a shard, since that of an ended thread passes to a new one.
    let all_done = Barrier::new(THREADS);
    let work = || {
        let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
        let lines = std::panic::catch_unwind(|| lines_written(file.as_raw_fd()));
        all_done.wait();
        crate::descriptors::forget(file.as_raw_fd());
        lines.unwrap()
    };
    let lines: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(lines.len(), BTreeSet::from_iter(&lines).len());
}
