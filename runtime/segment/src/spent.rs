//! The time that a process's threads spent on each kind of call and on a core: how it is posted to
//! the segment's pages, and how it is read back.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{
    Layer, Metric, Nanos, RankProfile, Resolution, Role, Series, Spent, ThreadTimes, Timeline,
    WallTime, bin_width,
};
use sys::clock::{Scale, Ticks};

use crate::arena::{Arena, Slab};
use crate::layout::ShardLog;
use crate::pages;

/// The bit of a page's channel that tells a series of this module from a layer's.
const MARK: u32 = 1 << 30;
/// With it, the bit of the workers' part of a layer's busy time, which is in ticks.
const OF_LAYER: u32 = 1 << 29;

/// The kinds of call that a shard only adds up, and that are posted when it leaves a time bin. The
/// files are the excluded ones.
pub const RUNNING_SUMS: [Spent; 3] = [Spent::FILES, Spent::GPU, Spent::PEERS];

/// The level of bins for a rank's series in a process of this age.
pub fn level_at(age: Nanos) -> u8 {
    let fits = |&level: &u8| age / bin_width(level) < Resolution::Rank.capacity(level);
    (0..32).find(fits).unwrap_or(32)
}

/// The channel of the workers' part of a layer's busy time.
pub fn workers_channel(layer: usize) -> u32 {
    MARK | OF_LAYER | layer as u32
}

/// Where one role's time is posted.
#[derive(Clone, Copy)]
pub struct Poster<'a> {
    /// The segment.
    pub arena: &'a Arena,
    /// Where new pages go.
    pub slab: &'a Slab,
    /// Whose time it is.
    pub role: Role,
    /// The level of the bins.
    pub level: u8,
}

impl Poster<'_> {
    /// Shares `amount` out evenly over the time `from` and `until`.
    pub fn spread(self, spent: Spent, (from, until): (WallTime, WallTime), amount: Nanos) {
        let channel = MARK | u32::from(self.role.0) << 8 | u32::from(spent.0);
        for (bin, due) in logfile::shares(self.level, from, until, amount) {
            pages::post(self.arena, self.slab, channel, bin << 8 | u64::from(self.level), due);
        }
    }
}

impl ShardLog {
    /// Whose time its thread's is.
    pub fn role(&self, arena: &Arena) -> Role {
        let is_lead = self.thread.get() == arena.header().lead.get();
        if is_lead { Role::LEAD } else { Role::WORKERS }
    }

    /// The ticks that it has spent on each of [`RUNNING_SUMS`].
    pub fn running_sums(&self, arena: &Arena) -> [u64; 3] {
        let first = arena.follow(&self.devices);
        let tallies = core::iter::successors(first, |tally| arena.follow(&tally.next));
        let mut devices = [0u64; 3];
        for tally in tallies.take(1024) {
            let layer = tally.key.get().to_le_bytes()[1].wrapping_sub(Layer::CUDA.0);
            if let Some(sum) = devices.get_mut(usize::from(layer)) {
                *sum =
                    sum.saturating_add(tally.figures[usize::from(logfile::Figure::TIME.0)].get());
            }
        }
        // The runtime's calls hold those that it makes of the driver.
        let [driver, runtime, opencl] = devices;
        let excluded = self.amounts[self.amounts.len() - 1][usize::from(Metric::BUSY.0)].get();
        [excluded, driver.max(runtime).saturating_add(opencl), self.peers_time.get()]
    }

    /// The kind of call that its thread is in, with the start of that. Of calls within each other,
    /// it is the outermost.
    pub fn call(&self) -> Option<(Spent, Ticks)> {
        let noted = Layer::OF_CALLS.iter().zip(&self.notes);
        let noted = noted.map(|(&layer, note)| (layer.spends(), note.start.0.load(Relaxed)));
        let calls = noted.chain([(Spent::PEERS, self.peers_since.get())]);
        let (spent, start) = calls.filter(|call| call.1 != 0).min_by_key(|call| call.1)?;
        Some((spent, Ticks(start)))
    }

    /// Whether it has read from any counted file or peer.
    pub fn has_read(&self) -> bool {
        let read = usize::from(Metric::BYTES_READ.0);
        self.had_read.get() != 0 || self.rows().iter().any(|row| row[read].get() != 0)
    }
}

/// A process's times while they are being read.
#[derive(Default)]
pub struct Reading {
    times: ThreadTimes,
    workers: Vec<(Layer, Series)>,
}

impl Reading {
    /// Takes a bin of a page, if that is of this module, and tells whether it is.
    pub fn take(&mut self, channel: u32, bin: u64, amount: u64, scale: &Scale) -> bool {
        let [low, role, ..] = channel.to_le_bytes();
        if channel & MARK != 0 && amount != 0 {
            let (series, amount) = match channel & OF_LAYER {
                0 => (self.times.of(Role(role), Spent(low)), amount),
                _ => (self.of_workers(Layer(low)), scale.nanos(amount)),
            };
            series.add(bin as u8, bin >> 8, amount, Resolution::Rank);
        }
        channel & MARK != 0
    }

    fn of_workers(&mut self, layer: Layer) -> &mut Series {
        let at = self.workers.iter().position(|of| of.0 == layer).unwrap_or_else(|| {
            self.workers.push((layer, Series::default()));
            self.workers.len() - 1
        });
        &mut self.workers[at].1
    }

    /// Adds what a shard has yet to post.
    pub fn add_unposted(&mut self, arena: &Arena, shard: &ShardLog, scale: &Scale) {
        let (role, bin) = (shard.role(arena), shard.bin.get());
        let sums = RUNNING_SUMS.into_iter().zip(shard.running_sums(arena)).zip(&shard.posted);
        for ((spent, sum), posted) in sums {
            if let ticks @ 1.. = sum.saturating_sub(posted.get()) {
                let series = self.times.of(role, spent);
                series.add(bin as u8, bin >> 8, scale.nanos(ticks), Resolution::Rank);
            }
        }
        for (layer, row) in shard.rows().iter().enumerate().filter(|_| role == Role::WORKERS) {
            self.take(workers_channel(layer), bin, row[usize::from(Metric::BUSY.0)].get(), scale);
        }
    }

    /// The times of a process of `rank`, whose row of that has its life, and whose layers were busy as
    /// `timeline` has it.
    pub fn finish(mut self, rank: &RankProfile, timeline: &Timeline) -> Option<ThreadTimes> {
        // Layers with one base see the same calls, so each bin has the time of the busiest.
        let mut stacks: Vec<(Layer, [Series; 2])> = Vec::new();
        let busy = timeline.0.iter().filter(|((_, metric), _)| *metric == Metric::BUSY);
        for (&(layer, _), all) in busy {
            let workers = core::mem::take(self.of_workers(layer));
            let own = [all.combined(&workers, u64::saturating_sub), workers];
            match stacks.iter_mut().find(|stack| stack.0 == layer.base()) {
                Some((_, stack)) => {
                    *stack = [0, 1].map(|role| stack[role].combined(&own[role], u64::max));
                }
                None => stacks.push((layer.base(), own)),
            }
        }
        for (base, stack) in stacks {
            for (&role, series) in Role::KNOWN.iter().zip(stack).filter(|of| of.1.total() > 0) {
                self.times.of(role, base.spends()).merge(&series, Resolution::Rank);
            }
        }
        let of_lead = self.times.series.iter().filter(|((role, _), _)| *role == Role::LEAD);
        let (busy, life) = (of_lead.map(|of| of.1.total()).max(), rank.end.since(rank.start));
        if busy.is_some_and(|busy| busy > life / 20) && life > bin_width(0) {
            let alive = self.times.of(Role::LEAD, Spent::ALIVE);
            for (bin, time) in logfile::shares(level_at(life), rank.start, rank.end, life) {
                alive.add(level_at(life), bin, time, Resolution::Rank);
            }
        }
        (!self.times.series.is_empty()).then_some(ThreadTimes { rank: rank.rank, ..self.times })
    }
}
