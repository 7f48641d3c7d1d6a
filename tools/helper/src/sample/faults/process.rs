//! One process that has files mapped: its threads' events, and its totals.

use std::collections::BTreeMap;
use std::sync::Arc;

use logfile::{NANOS_PER_SECOND, Nanos};
use segment::arena::Arena;
use segment::mapped::{Fault, Index, Table};

use super::events::Events;
use crate::sample::threads::procfs::{self, Task};

/// A thread that has had no major fault for this long gives up its events, if others need them.
const IDLE: Nanos = 2 * NANOS_PER_SECOND;
/// So many faults that no event showed are a reason to look for the threads that took them.
const UNEXPLAINED: u64 = 2;

pub struct Process {
    pid: u32,
    pub segment: Arc<Arena>,
    index: Index,
    threads: BTreeMap<u32, Events>,
    /// The major faults of its other threads, when they were last looked at.
    others: BTreeMap<u32, u64>,
    /// The faults that events have shown, and those that they had not at the last look.
    seen: u64,
    unexplained: u64,
    /// The faults of the children that it has waited for, and their part of its bytes, fetched and dirtied.
    reaped: (u64, [u64; 2]),
}

impl Process {
    pub fn new(pid: u32, segment: Arc<Arena>) -> Process {
        let (index, threads, others, seen, unexplained, reaped) = Default::default();
        Process { pid, segment, index, threads, others, seen, unexplained, reaped }
    }

    /// How many of its threads have events.
    pub fn watched(&self) -> usize {
        self.threads.len()
    }

    /// Opens a thread's events, if there is `room` for more.
    pub fn watch(&mut self, thread: u32, room: &mut usize, now: Nanos) {
        if *room > 0
            && let Ok(events) = Events::open(thread, now)
        {
            self.threads.insert(thread, events);
            *room -= 1;
        }
    }

    /// Closes the events of threads that have ended or are idle.
    pub fn release_idle(&mut self, now: Nanos) {
        self.threads.retain(|_, events| now.saturating_sub(events.last_major) < IDLE);
    }

    /// One in how many windows its threads' faults may be timed.
    pub fn spacing_wanted(&self, now: Nanos) -> Option<u64> {
        self.threads.values().map(|events| events.spacing_wanted(now)).max()
    }

    /// Credits the events so far to its files, with `faults` as a buffer. `spacing` and `allowed`
    /// are as in [`Events::pace`].
    pub fn read_events(&mut self, faults: &mut Vec<Fault>, now: Nanos, spacing: u64, allowed: u64) {
        faults.clear();
        for events in self.threads.values_mut() {
            events.read(faults);
            events.pace(now, spacing, allowed);
        }
        self.seen += faults.len() as u64;
        if let Some(table) = Table::of(&self.segment).filter(|_| !faults.is_empty()) {
            self.index.refresh(table);
            faults.iter().for_each(|&fault| self.index.credit(table, fault));
        }
    }

    /// Keeps its totals in its segment, where they outlive a kill. If faults came that no event
    /// showed, it opens the events of the threads that took them.
    pub fn survey(&mut self, room: &mut usize, now: Nanos) -> Option<()> {
        let segment = Arc::clone(&self.segment);
        let table = Table::of(&segment).filter(|table| table.is_in_use())?;
        let [_, known @ ..] = table.usage();
        let bytes = procfs::storage_bytes_of(self.pid)?;
        let stat = procfs::stat_of(self.pid)?;
        // The kernel adds a child's bytes to those of the process that waits for it.
        if self.reaped.0 != stat.children_faults {
            self.reaped =
                (stat.children_faults, [0, 1].map(|way| bytes[way].saturating_sub(known[way])));
        }
        let [fetched, dirtied] = [0, 1].map(|way| bytes[way].saturating_sub(self.reaped.1[way]));
        table.advance([stat.major_faults, fetched, dirtied]);

        let unexplained = stat.major_faults.saturating_sub(self.seen);
        if unexplained >= self.unexplained + UNEXPLAINED && *room > 0 {
            self.unexplained = unexplained;
            self.find_faulting_threads(room, now);
        }
        Some(())
    }

    fn find_faulting_threads(&mut self, room: &mut usize, now: Nanos) {
        let (pid, before) = (self.pid, std::mem::take(&mut self.others));
        let mut ended = std::mem::take(&mut self.threads);
        for thread in procfs::threads_of(pid) {
            if let Some(events) = ended.remove(&thread) {
                self.threads.insert(thread, events);
            } else if let Some(stat) = Task::open(pid, thread).and_then(|task| task.stat()) {
                self.others.insert(thread, stat.major_faults);
                if stat.major_faults > before.get(&thread).copied().unwrap_or(0) {
                    self.watch(thread, room, now);
                }
            }
        }
    }
}
