//! The phases that a shard's thread has marked: entering and leaving one, and reading them back.
//!
//! Time bins are too coarse to tell phases apart that take turns quickly, so each visit also notes
//! how far the process's bytes and the thread's times went meanwhile.

use core::iter::successors;

use logfile::{
    CodeLine, Direction, Layer, Metric, Nanos, Phase, PhaseSource, RankPhases, Resolution,
    WallTime, bin_width,
};
use sys::clock::Scale;

use super::arena::{Arena, Slab};
use super::layout::{
    Link, METRICS, Marks, PHASE_BINS, PhaseBins, PhaseTally, Ref, ShardLog, Text, U64,
};

/// The most names that one shard keeps apart.
const NAMES: usize = 256;
/// The most bytes of a name, or of a source file's.
pub const LONGEST_NAME: usize = 512;
/// A damaged segment may link its shards in a circle.
const MOST_SHARDS: usize = 1 << 16;

/// The moment of a mark.
#[derive(Clone, Copy)]
pub struct Moment {
    /// On the wall clock.
    pub wall: WallTime,
    /// The thread's time on a core so far, or zero if that is not known.
    pub cpu: Nanos,
}

/// The phases of one shard.
#[derive(Clone, Copy)]
pub struct Marker<'a> {
    /// The segment.
    pub arena: &'a Arena,
    /// The shard.
    pub shard: &'a ShardLog,
}

impl<'a> Marker<'a> {
    /// Enters the phase `name`, which is marked at `line` of `file`. It fails for want of memory.
    pub fn begin(
        self,
        slab: &Slab,
        name: &[u8],
        file: &[u8],
        line: u32,
        now: Moment,
    ) -> Option<()> {
        let marks = self.marks().or_else(|| {
            let (at, marks) = slab.take::<Marks>(self.arena, 0)?;
            self.shard.marks.set(at);
            Some(marks)
        })?;
        // A phase that gets no record still takes a place, so that its end ends no other.
        let slot = marks.open.get(marks.depth.get() as usize);
        slot.inspect(|slot| _ = slot.take());
        marks.depth.add(1);
        let (at, tally) = self.find(marks, name).or_else(|| {
            let has_room = self.tallies(marks).count() < NAMES && self.arena.room().files;
            if has_room {
                self.add(slab, marks, name, file, line)
            } else {
                let others = self.find(marks, Phase::OTHERS);
                others.or_else(|| self.add(slab, marks, Phase::OTHERS, b"", 0))
            }
        })?;
        slot?.set(at);
        tally.count.add(1);
        if tally.depth.get() == 0 {
            self.progress(|layer, metric, amount| tally.before[layer][metric].set(amount));
            tally.cpu_before.set(now.cpu);
            tally.since.set(now.wall.0);
        }
        tally.depth.add(1);
        Some(())
    }

    /// Leaves the innermost phase, or the innermost with this `name`, and tells whether there was one.
    pub fn end(self, slab: &Slab, name: Option<&[u8]>, now: Moment) -> bool {
        let Some(marks) = self.marks().filter(|marks| marks.depth.get() > 0) else { return false };
        let depth = marks.depth.get() as usize;
        if let Some(open) = marks.open.get(..depth) {
            let place = match name {
                None => Some(depth - 1),
                Some(name) => {
                    let own = self.find(marks, name).or_else(|| self.find(marks, Phase::OTHERS));
                    open.iter().rposition(|slot| slot.get() == own.map(|(at, _)| at))
                }
            };
            let Some(place) = place else { return false };
            self.arena.follow(&open[place]).inspect(|tally| self.leave(slab, tally, now));
            for pair in open[place..].windows(2) {
                pair[0].take();
                pair[1].get().inspect(|&next| pair[0].set(next));
            }
        }
        marks.depth.set(depth as u32 - 1);
        true
    }

    fn leave(self, slab: &Slab, tally: &PhaseTally, now: Moment) {
        tally.depth.add(u32::MAX);
        if tally.depth.get() == 0 {
            self.progress(|layer, metric, amount| {
                let before = tally.before[layer][metric].get();
                tally.amounts[layer][metric].add(amount.saturating_sub(before));
            });
            tally.cpu.add(now.cpu.saturating_sub(tally.cpu_before.get()));
            self.chart(slab, tally, tally.since.get(), now.wall.0.max(tally.since.get()));
        }
    }

    /// Adds the time `from` and `until` to a phase's bins.
    fn chart(self, slab: &Slab, tally: &PhaseTally, from: u64, until: u64) -> Option<()> {
        let old = self.arena.follow(&tally.bins);
        let (start, least) = old.map_or((from, 0), |old| (old.start.get(), old.level.get()));
        let span = |level| until / bin_width(level) - start.min(until) / bin_width(level);
        let level = (least..32).find(|&level| span(level) < PHASE_BINS as u64)?;
        let (width, bins) = (bin_width(level), old.filter(|_| level == least));
        // Wider bins are filled before they take the place of the old, since a kill may come between.
        let bins = bins.or_else(|| {
            let (at, new) = slab.take::<PhaseBins>(self.arena, 0)?;
            new.start.set(start);
            new.level.set(level);
            for (bin, amount) in
                (start / bin_width(least)..).zip(old.iter().flat_map(|it| &it.time))
            {
                new.time
                    .get(((bin >> (level - least)) - start / width) as usize)?
                    .add(amount.get());
            }
            tally.bins.set(at);
            Some(new)
        })?;
        for bin in from / width..until.div_ceil(width) {
            let part = until.min((bin + 1) * width) - from.max(bin * width);
            bins.time.get(bin.checked_sub(start / width)? as usize)?.add(part);
        }
        Some(())
    }

    /// Tells `each` layer's bytes in the whole process so far, and its ticks in this shard.
    fn progress(self, mut each: impl FnMut(usize, usize, u64)) {
        let first = self.arena.follow(&self.arena.header().shards);
        let shards = || successors(first, |it| self.arena.follow(&it.next)).take(MOST_SHARDS);
        let mut sums = [[0u64; 2]; Layer::OF_CALLS.len()];
        let so_far = |shard: &ShardLog, layer: usize, metric: usize| {
            shard.charted[layer][metric].get().wrapping_add(shard.amounts[layer][metric].get())
        };
        let layers = 0..self.shard.rows().len();
        for (shard, layer) in shards().flat_map(|it| layers.clone().map(move |layer| (it, layer))) {
            for (metric, sum) in sums[layer].iter_mut().enumerate() {
                *sum = sum.wrapping_add(so_far(shard, layer, metric));
            }
        }
        for layer in layers {
            (0..2).for_each(|metric| each(layer, metric, sums[layer][metric]));
            each(layer, Metric::BUSY.0.into(), so_far(self.shard, layer, Metric::BUSY.0.into()));
        }
    }

    fn marks(self) -> Option<&'a Marks> {
        self.arena.follow(&self.shard.marks)
    }

    fn tallies(self, marks: &Marks) -> impl Iterator<Item = (Ref<PhaseTally>, &'a PhaseTally)> {
        let follow = move |link: &Link<PhaseTally>| link.get().zip(self.arena.follow(link));
        successors(follow(&marks.tallies), move |(_, it)| follow(&it.next)).take(NAMES + 1)
    }

    fn text(self, link: &Link<Text>) -> &'a [u8] {
        link.get().and_then(|at| self.arena.text(at)).unwrap_or_default()
    }

    fn find(self, marks: &Marks, name: &[u8]) -> Option<(Ref<PhaseTally>, &'a PhaseTally)> {
        self.tallies(marks).find(|(_, tally)| self.text(&tally.name) == name)
    }

    fn add(
        self,
        slab: &Slab,
        marks: &Marks,
        name: &[u8],
        file: &[u8],
        line: u32,
    ) -> Option<(Ref<PhaseTally>, &'a PhaseTally)> {
        let (at, tally) = slab.take::<PhaseTally>(self.arena, 0)?;
        for (link, text) in [(&tally.name, name), (&tally.file, file)] {
            link.set(slab.text(self.arena, text.len(), |put| text.iter().copied().for_each(put))?);
        }
        tally.line.set(line);
        marks.tallies.push(at, &tally.next);
        Some((at, tally))
    }

    /// Adds its phases to those of its `rank`. An open one lasts until the process's `end`, and
    /// longer if the process `may_go_on` unseen.
    pub fn read(self, rank: &mut RankPhases, scale: &Scale, end: WallTime, may_go_on: bool) {
        for (_, tally) in self.marks().into_iter().flat_map(|marks| self.tallies(marks)) {
            let place = CodeLine { file: self.text(&tally.file).into(), number: tally.line.get() };
            let (count, cpu_time) = (tally.count.get(), tally.cpu.get());
            let mut phase = Phase { count, cpu_time, place, ..Phase::default() };
            if let Some(bins) = self.arena.follow(&tally.bins) {
                let level = bins.level.get().min(32);
                for (bin, time) in (bins.start.get() / bin_width(level)..).zip(&bins.time) {
                    phase.time.add(level, bin, time.get(), Resolution::Rank);
                }
                phase.total = phase.time.total();
            }
            let mut amounts = tally.amounts.each_ref().map(|row| row.each_ref().map(U64::get));
            if tally.depth.get() > 0 {
                self.progress(|layer, metric, amount| {
                    let more = amount.saturating_sub(tally.before[layer][metric].get());
                    amounts[layer][metric] = amounts[layer][metric].saturating_add(more);
                });
                phase.extend(WallTime(tally.since.get()).min(end), end);
                phase.unfinished = 1;
                phase.open_since = may_go_on.then_some(end);
            }
            let of = |metric: Metric| once(|layer| row_of(&amounts, layer)[usize::from(metric.0)]);
            phase.bytes = Direction::BOTH.map(|way| of(way.into()));
            phase.file_time = scale.nanos(of(Metric::BUSY));
            let name = self.text(&tally.name).into();
            rank.phases.entry((PhaseSource::MARKED, name)).or_default().merge(&phase);
        }
    }
}

fn row_of(amounts: &[[u64; METRICS]], layer: Layer) -> [u64; METRICS] {
    amounts.get(layer.place()).copied().unwrap_or_default()
}

/// An amount of all layers of files, where what passed through several counts once.
fn once(amount: impl Fn(Layer) -> u64) -> u64 {
    let layers = || Layer::OF_FILES.iter().copied();
    let most = |base| layers().filter(|layer| layer.base() == base).map(&amount).max();
    layers().filter_map(most).fold(0, u64::saturating_add)
}
