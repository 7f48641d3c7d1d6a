//! Crediting page-fault events to a running process's files, as the helper does from outside.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use logfile::Nanos;

use super::table::Table;
use crate::layout::Ref;
use crate::layout::mappings::MappedFile;

/// A major fault.
#[derive(Clone, Copy)]
pub struct Fault {
    /// The address that was touched.
    pub address: u64,
    /// When it ended.
    pub end: Nanos,
    /// Whether its thread's last one was shortly before that address.
    pub is_forward: bool,
    /// How long it took and how many faults that stands for, if its start was seen.
    pub timing: Option<(Nanos, u64)>,
}

#[derive(Clone, Copy)]
struct Range {
    start: u64,
    end: u64,
    /// The highest `end` of this range and those before it.
    reach: u64,
    from: Nanos,
    until: Nanos,
    file: Ref<MappedFile>,
}

/// A copy of a table's mappings, in the order of their addresses.
#[derive(Default)]
pub struct Index {
    ranges: Vec<Range>,
    changes: Option<u32>,
}

impl Index {
    /// Brings it up to date. Only faults that ended before this call may then be credited.
    pub fn refresh(&mut self, table: Table<'_>) {
        // Pairs with each addition to it.
        let changes = Some(table.head.changes.0.load(Acquire));
        if core::mem::replace(&mut self.changes, changes) == changes {
            return;
        }
        self.ranges.clear();
        self.ranges.extend(table.all().filter_map(|mapping| {
            let (until, start) = (mapping.end_time(), mapping.start.get());
            let (end, from) = (start.checked_add(mapping.len.get())?, mapping.from.get());
            Some(Range { start, end, reach: 0, from, until, file: mapping.file.get()? })
        }));
        self.ranges.sort_unstable_by_key(|range| (range.start, range.from));
        let mut reach = 0;
        for range in &mut self.ranges {
            reach = range.end.max(reach);
            range.reach = reach;
        }
    }

    /// Adds a fault to the file that was mapped at its address then.
    pub fn credit(&self, table: Table<'_>, fault: Fault) {
        let Fault { address, end, is_forward, timing } = fault;
        let before = &self.ranges[..self.ranges.partition_point(|range| range.start <= address)];
        let near = before.iter().rev().take_while(|range| range.reach > address);
        // One that was unmapped in parts still passes for live.
        let holders = near.filter(|it| address < it.end && (it.from..it.until).contains(&end));
        let holder = holders.max_by_key(|range| range.from);
        let head = table.head;
        match holder.and_then(|range| table.arena.get(range.file)) {
            Some(file) => {
                file.faults.0.fetch_add(1, Relaxed);
                file.forward.0.fetch_add(is_forward.into(), Relaxed);
                if let Some((time, weight)) = timing {
                    file.timed.0.fetch_add(1, Relaxed);
                    file.timing[0].0.fetch_add(weight, Relaxed);
                    file.timing[1].0.fetch_add(time.saturating_mul(weight), Relaxed);
                }
            }
            None if table.is_in_use() && end > head.live_since.get().max(head.forgotten.get()) => {
                head.other_faults.0.fetch_add(1, Relaxed);
            }
            None => {}
        }
    }
}
