//! A process's calls on each file system. The mount points are nodes in the tree of names, so any
//! place finds its mount, also one that is excluded or has no node.
//!
//! A shard's sums only grow, and so an onlooker can read them at any time. When the shard leaves a
//! time bin it notes what they have grown by, and the rest belongs to the bin that it is in.

use core::cell::Cell;
use core::panic::AssertUnwindSafe;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::compiler_fence;

use job::mounts::{self, AUTOMOUNT};
use logfile::{CallKind, CallSeries, Latencies, Nanos, Resolution, WallTime, bin_width};
use sys::clock::Scale;
use sys::hint::usually;
use sys::isolated;

use crate::arena::{Arena, Slab};
use crate::layout::{
    FIRST_BUCKET, LoadBin, LoadSums, LoadTally, MountPoint, Node, Ref, SUMS, ShardLog, U64,
};
use crate::names::{Grow, Names, Place};

/// The bits after the point in a [`Rate`]. With them, the top bit of a product is in the last bucket.
const FRACTION: u32 = u64::BITS - Latencies::BUCKETS as u32;
/// Where a kind's sums have its nanoseconds, its bytes and the first of its buckets.
pub(crate) const TIME: usize = 0;
pub(crate) const BYTES: usize = 1;
pub(crate) const COUNTS: usize = 2;
/// How often a process reads the table of mounts again for the sake of an automounter.
const MOST_READINGS: u32 = 64;
const RECENT: usize = 16;

/// The nanoseconds of a tick, in fixed point.
#[derive(Clone, Copy, Default)]
pub struct Rate(u64);

impl Rate {
    /// That of `scale`.
    pub fn of(scale: &Scale) -> Rate {
        Rate(scale.nanos(1 << FRACTION))
    }

    /// A number of ticks as a duration.
    #[inline]
    pub fn nanos(self, ticks: u64) -> Nanos {
        ((u128::from(ticks) * u128::from(self.0)) >> FRACTION) as Nanos
    }
}

impl LoadTally {
    /// Counts a call that took `ticks` and moved `bytes`.
    #[inline(always)]
    pub fn count(&self, kind: CallKind, ticks: u64, rate: Rate, bytes: u64) {
        #[cold]
        #[inline(never)]
        fn count_longest(sums: &[U64; SUMS], ticks: u64, rate: Rate) {
            sums[SUMS - 1].add(1);
            sums[TIME].add(rate.nanos(ticks));
        }
        let sums = &self.sums.kinds[usize::from(kind.0)];
        sums[BYTES].add(bytes);
        let Some(time) = ticks.checked_mul(rate.0) else { return count_longest(sums, ticks, rate) };
        let least = FRACTION as usize + FIRST_BUCKET;
        sums[(time | 1 << least).ilog2() as usize + COUNTS - least].add(1);
        sums[TIME].add(time >> FRACTION);
    }

    /// Adds bytes that a stream's buffer served.
    #[inline(always)]
    pub fn count_bytes(&self, kind: CallKind, bytes: u64) {
        self.sums.kinds[usize::from(kind.0)][BYTES].add(bytes);
    }

    /// Notes what its sums have grown by as the calls of `bin`. If that is cut short, they count in
    /// the shard's last bin, and none is lost.
    fn post(&self, arena: &Arena, slab: &Slab, bin: u64) -> Option<()> {
        if self.posted.get().is_none() {
            self.posted.set(slab.take::<LoadSums>(arena, 0)?.0);
        }
        let (sums, posted) = (self.sums.all(), arena.follow(&self.posted)?.all());
        let encode = |put: &mut dyn FnMut(u8)| {
            let grown = sums.iter().zip(posted).map(|(sum, was)| sum.get().wrapping_sub(was.get()));
            for entry in (0u16..).zip(grown).filter(|entry| entry.1 != 0) {
                let mut room = [0; 16];
                let bytes = postcard::to_slice(&entry, &mut room).unwrap_or_default();
                bytes.iter().for_each(|&byte| put(byte));
            }
        };
        let mut len = 0;
        encode(&mut |_| len += 1);
        let (at, note) = (len != 0).then(|| slab.take::<LoadBin>(arena, 0))??;
        note.growth.set(slab.text(arena, len, encode)?);
        note.bin.set(bin);
        sums.iter().zip(posted).for_each(|(sum, posted)| posted.set(sum.get()));
        self.bins.push(at, &note.next);
        Some(())
    }
}

impl LoadSums {
    /// The sums of all kinds in a row.
    fn all(&self) -> &[U64] {
        self.kinds.as_flattened()
    }
}

impl ShardLog {
    /// Makes the bin of `now` the one that its calls on file systems count in, in a process of `age`.
    pub fn turn_load_bin(&self, arena: &Arena, slab: &Slab, now: WallTime, age: Nanos) {
        let fits = |&level: &u8| age / bin_width(level) < Resolution::Load.capacity(level);
        let level = (CallSeries::FIRST_LEVEL..32).find(fits).unwrap_or(32);
        let (old, new) = (self.load_bin.get(), (now.0 / bin_width(level)) << 8 | u64::from(level));
        if old != new && old != 0 {
            self.load_tallies(arena).for_each(|tally| _ = tally.post(arena, slab, old));
        }
        self.load_bin.set(new);
    }

    fn load_tallies<'a>(&self, arena: &'a Arena) -> impl Iterator<Item = &'a LoadTally> {
        core::iter::successors(arena.follow(&self.loads), |tally| arena.follow(&tally.next))
    }
}

/// A shard's way from a place to its sums for the mount there.
#[derive(Default)]
pub struct MountFinder<'a> {
    recent: [Known<'a>; RECENT],
}

/// A node, and the sums for its mount if that has any.
#[derive(Default)]
struct Known<'a> {
    /// Stored last, and zero while the sums are being changed.
    node: Cell<u32>,
    tally: Cell<Option<&'a LoadTally>>,
}

impl<'a> MountFinder<'a> {
    /// The sums of `shard` for the mount of a place, which comes with its nearest node. They are
    /// made if need be.
    #[inline(always)]
    pub fn find(
        &self,
        names: Names<'a>,
        shard: &ShardLog,
        (place, node): (Place, &Node),
    ) -> Option<&'a LoadTally> {
        // A name that is no mount point is on the mount of its folder.
        let key = match place.below() == 0 && !names.may_be_mount_point(place.node()) {
            true => node.parent.get()?,
            false => place.node(),
        };
        let known = self.slot(key);
        if usually(known.node.get() == key.0.get()) {
            return known.tally.get();
        }
        self.learn(names, shard, key)
    }

    #[inline(always)]
    fn slot(&self, node: Ref<Node>) -> &Known<'a> {
        &self.recent[(node.0.get().wrapping_mul(0x9e37_79b9) >> (32 - RECENT.ilog2())) as usize]
    }

    #[inline(never)]
    fn learn(&self, names: Names<'a>, shard: &ShardLog, key: Ref<Node>) -> Option<&'a LoadTally> {
        // A shuffled data set has too many folders to keep, but they have few such nodes above them.
        let above = || names.ancestors(key).find(|&at| names.may_be_mount_point(at));
        let remember = |node: Ref<Node>, tally| {
            let known = self.slot(node);
            // A signal handler may jump out of this at any point.
            known.node.set(0);
            compiler_fence(SeqCst);
            known.tally.set(tally);
            compiler_fence(SeqCst);
            known.node.set(node.0.get());
        };
        let old = above()?;
        let known = self.slot(old).tally.get().filter(|_| self.slot(old).node.get() == old.0.get());
        let tally = known.or_else(|| {
            let tally = names.mount_of(key).and_then(|mount| names.load_tally(shard, mount));
            // The search may have found a new mount below that node.
            above().inspect(|&node| remember(node, tally));
            tally
        });
        remember(key, tally);
        tally
    }
}

impl<'a> Names<'a> {
    /// Gives the mount points nodes, unless they have them. It is to be called before a shard
    /// follows its first path. The table of mounts is the kernel's own, so no server is asked.
    pub fn plant_mounts(self) {
        // Pairs with the addition in `plant_table`.
        if self.arena.header().mount_readings.0.load(Acquire) == 0 && !cfg!(feature = "models") {
            self.read_mounts();
        }
    }

    #[cold]
    fn read_mounts(self) {
        // Each step leaves the tree whole, as it must for a kill.
        isolated::run(AssertUnwindSafe(|| self.plant_table(&mounts::table())));
    }

    /// Adds the mounts in a table of the kernel's. A later reading adds those at new places.
    pub(crate) fn plant_table(self, table: &[u8]) {
        let header = self.arena.header();
        let is_first = header.mount_readings.get() == 0;
        let plant = |(path, fs_type): (&[u8], &[u8])| {
            let place = self.walk(self.root()?, &mounts::unescape(path), Grow::Always);
            let node = Some(place.node()).filter(|_| place.below() == 0)?;
            if !is_first
                && let Some(known) = self.mount_at(node)
                && (self.fs_type(known) != AUTOMOUNT || fs_type == AUTOMOUNT)
            {
                return None;
            }
            let (at, mount) = self.slab.take::<MountPoint>(self.arena, 0)?;
            let write = |put: &mut dyn FnMut(u8)| fs_type.iter().for_each(|&byte| put(byte));
            mount.fs_type.set(self.slab.text(self.arena, fs_type.len(), write)?);
            mount.node.set(node);
            header.mounts.push(at, &mount.next);
            header.last_mount_point.0.fetch_max(node.0.get(), Relaxed);
            Some(())
        };
        mounts::boundaries(table).for_each(|entry| _ = plant(entry));
        header.mount_readings.0.fetch_add(1, Release);
    }

    /// Nodes are made in ascending order, and mount points are among the first.
    #[inline(always)]
    fn may_be_mount_point(self, node: Ref<Node>) -> bool {
        node.0.get() <= self.arena.header().last_mount_point.get()
    }

    fn ancestors(self, node: Ref<Node>) -> impl Iterator<Item = Ref<Node>> {
        core::iter::successors(Some(node), move |&at| self.arena.get(at)?.parent.get())
    }

    /// The latest mount on a node, which hides any earlier one.
    fn mount_at(self, node: Ref<Node>) -> Option<Ref<MountPoint>> {
        let first = self.arena.header().mounts.get();
        core::iter::successors(first, |&at| self.arena.get(at)?.next.get())
            .find(|&at| self.arena.get(at).is_some_and(|mount| mount.node.get() == Some(node)))
    }

    fn fs_type(self, mount: Ref<MountPoint>) -> &'a [u8] {
        let text = self.arena.get(mount).and_then(|mount| self.arena.text(mount.fs_type.get()?));
        text.unwrap_or_default()
    }

    /// The mount that a node is on, if that can hold data.
    fn mount_of(self, node: Ref<Node>) -> Option<Ref<MountPoint>> {
        let find = || {
            let mut candidates = self.ancestors(node).filter(|&at| self.may_be_mount_point(at));
            candidates.find_map(|at| self.mount_at(at))
        };
        let mut mount = find()?;
        // The job's own call has just had the automounter do its work.
        if self.fs_type(mount) == AUTOMOUNT
            && self.arena.header().mount_readings.get() < MOST_READINGS
        {
            self.read_mounts();
            mount = find()?;
        }
        Some(mount).filter(|&mount| !matches!(self.fs_type(mount), [] | AUTOMOUNT))
    }

    fn load_tally(self, shard: &ShardLog, mount: Ref<MountPoint>) -> Option<&'a LoadTally> {
        let known = shard.load_tallies(self.arena).find(|it| it.mount.get() == Some(mount));
        known.or_else(|| {
            let (at, tally) = self.slab.take::<LoadTally>(self.arena, 0)?;
            tally.mount.set(mount);
            shard.loads.push(at, &tally.next);
            Some(tally)
        })
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;
    use alloc::vec::Vec;

    use logfile::NANOS_PER_SECOND;

    use super::*;
    use crate::decode::Reader;
    use crate::fixture::{Fixture, START};

    /// Two nanoseconds a tick.
    const RATE: Rate = Rate(2 << FRACTION);
    const TABLE: &[u8] = b"a / ext4 rw\nb /proc proc rw\nc /data xfs rw\nd /data lustre rw\n\
        e /data/deep/er nfs rw\nf /usr/local/apps gpfs rw\ng /data/one\\040file tmpfs rw\n";

    fn at(segment: &Fixture, path: &str) -> (Place, &'static Node) {
        let place = segment.place(path);
        (place, segment.names.arena.get(place.node()).unwrap())
    }

    fn shard(segment: &Fixture) -> &'static ShardLog {
        let arena = segment.names.arena;
        segment.names.plant_table(TABLE);
        let (at, shard) = segment.names.slab.take::<ShardLog>(arena, 0).unwrap();
        arena.header().shards.push(at, &shard.next);
        shard
    }

    #[test]
    fn a_call_counts_on_its_own_mount_although_it_is_excluded_or_past_the_budget() {
        let (segment, finder) = (Fixture::new(), MountFinder::default());
        let shard = shard(&segment);
        segment.place("/data/known/a");
        segment.spend_budget();
        let paths = "/a /usr/lib/b /data /data/known/a /data/deep/c /data/deep/er/d/e \
            /usr/local/apps/f/g /proc/self/stat /dev/zero";
        for path in paths.split(' ').chain(["/data/one file"]).cycle().take(20) {
            let tally = finder.find(segment.names, shard, at(&segment, path));
            tally.inspect(|tally| tally.count(CallKind::STAT, 500, RATE, 0));
        }
        let loads = segment.profile(Reader::Owner).loads.0;
        let found = loads.iter().map(|(mount, load)| {
            let path = String::from_utf8_lossy(&mount.path);
            alloc::format!("{path} {} {}", mount.fs_type, load.total(|_| true).count())
        });
        let expected = "/ ext4 4,/data lustre 6,/data/deep/er nfs 2,/data/one file tmpfs 2,\
            /usr/local/apps gpfs 2";
        assert_eq!(found.collect::<Vec<_>>().join(","), expected);
    }

    #[test]
    fn each_call_is_in_the_bucket_of_its_latency_and_the_bin_of_its_end() {
        let (segment, finder) = (Fixture::new(), MountFinder::default());
        let (shard, Names { arena, slab }) = (shard(&segment), segment.names);
        let tally = finder.find(segment.names, shard, at(&segment, "/data/a")).unwrap();
        let hour = 3600 * NANOS_PER_SECOND;
        let calls = [(0, 1024), (0, 2046), (100, 2048), (100, 3 * hour), (2000, 1 << 39)];
        let mut expected = CallSeries::default();
        for (second, latency) in calls {
            let (age, bytes) = (second * NANOS_PER_SECOND, second + 1);
            shard.turn_load_bin(arena, slab, WallTime(START + age), age);
            tally.count(CallKind::WRITE, latency / 2, RATE, bytes);
            expected.add(WallTime(START + age), &logfile::Calls::of(1, latency, bytes));
        }
        let loads = segment.profile(Reader::Owner).loads.0;
        assert_eq!(loads.values().next().unwrap().0, [(CallKind::WRITE, expected)].into());
    }

    #[test]
    fn a_week_of_a_busy_thread_takes_a_few_hundred_kilobytes() {
        let (segment, finder) = (Fixture::new(), MountFinder::default());
        let (shard, Names { arena, slab }) = (shard(&segment), segment.names);
        let tally = finder.find(segment.names, shard, at(&segment, "/data/a")).unwrap();
        let moments = (0..7 * 86_400).step_by(60).map(|second| second * NANOS_PER_SECOND);
        for age in moments.clone() {
            shard.turn_load_bin(arena, slab, WallTime(START + age), age);
            for &kind in &CallKind::KNOWN[..4] {
                (10..20).for_each(|bit| tally.count(kind, 1 << bit, RATE, 4096));
            }
        }
        assert!(arena.size() < 500_000, "{}", arena.size());
        let load = segment.profile(Reader::Owner).loads.0.into_values().next().unwrap();
        assert_eq!(load.total(|_| true).count(), 40 * moments.count() as u64);
        assert_eq!(load.0[&CallKind::READ].width(), bin_width(12));
    }
}
