//! Reading a process's calls on each file system.

use alloc::collections::BTreeMap;
use alloc::string::String;

use logfile::{CallKind, CallSeries, Calls, Loads, Mount, WallTime};

use super::{LONGEST_NAME, Walker};
use crate::layout::{FIRST_BUCKET, LoadTally, SUMS, ShardLog};
use crate::loads::{BYTES, COUNTS, TIME};

type Sums = [[u64; SUMS]; CallKind::KNOWN.len()];

/// The calls over time. Those of a shard that never read the clock count at the process's `start`.
pub(super) fn read(walker: &Walker<'_>, start: WallTime) -> Loads {
    let mut loads = Loads::default();
    for (shard, tally, mount) in tallies(walker) {
        let mut series: [CallSeries; CallKind::KNOWN.len()] = Default::default();
        let mut add = |bin: u64, sums: &Sums| {
            for (series, sums) in series.iter_mut().zip(sums).filter(|it| *it.1 != [0; SUMS]) {
                match bin {
                    0 => series.add(start, &calls(sums)),
                    _ => series.add_to_bin(bin as u8, bin >> 8, &calls(sums)),
                }
            }
        };
        let (last, mut rest) = (shard.load_bin.get(), sums(tally));
        for note in walker.list(&tally.bins, |note| &note.next) {
            let text = note.growth.get().and_then(|at| walker.arena.text(at));
            add(note.bin.get(), &take_growth(text.unwrap_or_default(), &mut rest));
        }
        add(last, &rest);
        let kinds = CallKind::KNOWN.iter().zip(series);
        kinds.for_each(|(&kind, series)| loads.add_series(&mount, kind, series));
    }
    loads
}

/// The calls since the segment began.
pub(super) fn totals(walker: &Walker<'_>) -> impl Iterator<Item = ((Mount, CallKind), Calls)> {
    let mut totals = BTreeMap::<_, Calls>::new();
    for (_, tally, mount) in tallies(walker) {
        let kinds = CallKind::KNOWN.iter().zip(sums(tally).each_ref().map(calls));
        for (&kind, calls) in kinds.filter(|(_, calls)| !calls.is_empty()) {
            totals.entry((mount.clone(), kind)).or_default().merge(&calls);
        }
    }
    totals.into_iter()
}

fn tallies<'a>(walker: &Walker<'a>) -> impl Iterator<Item = (&'a ShardLog, &'a LoadTally, Mount)> {
    let arena = walker.arena;
    let mount = move |tally: &LoadTally| {
        let point = arena.follow(&tally.mount)?;
        let (mut path, fs_type) = (walker.path(point.node.get()?), point.fs_type.get()?);
        if path.is_empty() {
            path.push(b'/');
        }
        let fs_type: String = String::from_utf8_lossy(arena.text(fs_type)?).into();
        (path.len().max(fs_type.len()) <= LONGEST_NAME).then_some(Mount { path, fs_type })
    };
    walker.list(&arena.header().shards, |shard| &shard.next).flat_map(move |shard| {
        let tallies = walker.list(&shard.loads, |tally| &tally.next);
        tallies.filter_map(move |tally| Some((shard, tally, mount(tally)?)))
    })
}

fn sums(tally: &LoadTally) -> Sums {
    tally.sums.kinds.each_ref().map(|kind| kind.each_ref().map(|sum| sum.get()))
}

/// Takes what a bin's `text` says that the sums grew by out of the `rest` of them.
fn take_growth(mut text: &[u8], rest: &mut Sums) -> Sums {
    let mut growth = [[0; SUMS]; _];
    let (cells, rest) = (growth.as_flattened_mut(), rest.as_flattened_mut());
    for _ in 0..cells.len() {
        let Ok(((index, amount), after)) = postcard::take_from_bytes::<(u16, u64)>(text) else {
            break;
        };
        if let Some((cell, rest)) = cells.get_mut(index as usize).zip(rest.get_mut(index as usize))
        {
            *cell = amount.min(*rest);
            *rest -= *cell;
        }
        text = after;
    }
    growth
}

fn calls(sums: &[u64; SUMS]) -> Calls {
    let mut calls = Calls { bytes: sums[BYTES], time: sums[TIME], ..Calls::default() };
    // The longest come first, so that the histogram gets its length at once.
    let buckets = sums[COUNTS..].iter().enumerate().rev().filter(|(_, count)| **count != 0);
    buckets.for_each(|(at, &count)| calls.latencies.add(1 << (FIRST_BUCKET + at), count));
    calls
}
