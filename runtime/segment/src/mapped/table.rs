//! Keeping the table of mappings, as the process itself does. It takes no lock.

use core::iter::successors;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use logfile::{NANOS_PER_SECOND, Nanos};
use sys::attributes::Attributes;
use sys::kernel::mm;
use sys::kernel::process::{self, Usage};

use super::cache;
use crate::arena::{Arena, Slab};
use crate::layout::mappings::{BUCKETS, LIVE, MappedFile, Mapping, Mappings, mark};
use crate::layout::{MAPPED, Ref};
use crate::names::Place;
use crate::tally::{Writer, attachment, extra};

/// A bucket keeps so many mappings that have ended, for the helper, whose events come late.
const HISTORY: usize = 64;
/// A range that is mapped again within this time is not looked at again.
const FRESH: Nanos = NANOS_PER_SECOND;

/// A mapping that has just been made.
#[derive(Clone, Copy)]
pub struct Request {
    /// Its address.
    pub start: u64,
    /// Its length.
    pub len: u64,
    /// Where it starts in the file.
    pub offset: u64,
    /// Whether stores to it go to the file.
    pub is_writable: bool,
}

/// A segment's mappings.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub(crate) arena: &'a Arena,
    pub(crate) head: &'a Mappings,
}

impl<'a> Table<'a> {
    /// That of a segment whose process has mapped a file.
    #[inline]
    pub fn of(arena: &'a Arena) -> Option<Self> {
        Some(Table { arena, head: arena.follow(&arena.header().mappings)? })
    }

    /// The same, made if need be.
    pub fn make(arena: &'a Arena) -> Option<Self> {
        Table::of(arena).or_else(|| {
            arena.header().mappings.claim(arena.take(size_of::<Mappings>())?);
            Table::of(arena)
        })
    }

    /// Whether any file is mapped now.
    #[inline]
    pub fn is_in_use(self) -> bool {
        self.head.live.get() != 0
    }

    /// The bytes of files that are mapped now.
    pub fn live_bytes(self) -> u64 {
        self.head.live_bytes.get()
    }

    /// The kernel's totals for the process when they were last read.
    pub fn usage(self) -> Usage {
        self.head.latest.each_ref().map(|total| total.get())
    }

    /// Takes in a newer reading of those.
    pub fn advance(self, usage: Usage) {
        let is_in_use = self.is_in_use();
        for ((latest, skipped), now) in self.head.latest.iter().zip(&self.head.skipped).zip(usage) {
            let more = now.saturating_sub(latest.0.fetch_max(now, Relaxed));
            skipped.0.fetch_add(if is_in_use { 0 } else { more }, Relaxed);
        }
    }

    fn read_usage(self) {
        process::usage().inspect(|&usage| self.advance(usage));
    }

    /// Notes a mapping of `file`, whose record `writer` keeps under `place`.
    pub fn add(
        self,
        writer: Writer<'a>,
        place: Place,
        request: Request,
        file: &Attributes,
    ) -> Option<()> {
        let Request { start, len, offset, is_writable } = request;
        let stored = file.size.map_or(len, |size| size.saturating_sub(offset).min(len));
        let len = len.next_multiple_of(mm::page_size() as u64);
        let marks = if is_writable { mark::WRITABLE } else { 0 }
            | if cache::is_told(file, is_writable) { 0 } else { mark::BLIND };
        let look = || if marks & mark::BLIND == 0 { cache::uncached(start, stored) } else { None };
        self.read_usage();
        self.insert(writer, place, [start, len, offset, stored], marks, look)
    }

    /// Notes a mapping that another table had, and that this process has inherited.
    pub fn inherit(
        self,
        writer: Writer<'a>,
        place: Place,
        theirs: &Mapping,
        of: &MappedFile,
    ) -> Option<()> {
        let range = [&theirs.start, &theirs.len, &theirs.offset, &theirs.stored].map(|it| it.get());
        let marks = of.marks.get() & (mark::WRITABLE | mark::BLIND);
        if !self.is_in_use() {
            self.read_usage();
        }
        self.insert(writer, place, range, marks, || Some(theirs.uncached.get()))
    }

    fn insert(
        self,
        writer: Writer<'a>,
        place: Place,
        [start, len, offset, stored]: [u64; 4],
        marks: u32,
        look: impl FnOnce() -> Option<u64>,
    ) -> Option<()> {
        let (at, file) = self.file(writer, place)?;
        let now = sys::time::monotonic();
        // `MAP_FIXED` replaces a mapping, and so does one that follows an unmapping that no hook saw.
        self.starting_at(start).inspect(|replaced| self.end(replaced, now));

        let known = last_look(file, offset, stored);
        let fresh = known.filter(|&(_, when)| now.saturating_sub(when) < FRESH);
        let uncached = fresh.map(|(uncached, _)| uncached).unwrap_or_else(|| {
            let uncached = look().unwrap_or(stored);
            note_look(file, [offset, stored, uncached, now]);
            uncached
        });
        file.marks.0.fetch_or(marks, Relaxed);
        file.extent.0.fetch_max(if stored > 0 { offset + stored } else { 0 }, Relaxed);
        file.uncached.0.fetch_add(uncached.saturating_sub(known.unwrap_or_default().0), Relaxed);
        if known.is_none() {
            file.stored.0.fetch_add(stored, Relaxed);
            file.doubt.0.fetch_add(if uncached > 0 { cache::doubt(stored) } else { 0 }, Relaxed);
        }

        let mapping = self.free_place(writer.slab, start)?;
        mapping.file.set(at);
        let Mapping { start: a, len: b, offset: c, stored: d, uncached: e, from: f, .. } = mapping;
        let values = [start, len, offset, stored, uncached, now];
        [a, b, c, d, e, f].iter().zip(values).for_each(|(cell, value)| cell.set(value));
        // Pairs with the load in `Mapping::end_time`.
        mapping.until.0.store(LIVE, Release);
        self.head.live_bytes.0.fetch_add(stored, Relaxed);
        if self.head.live.0.fetch_add(1, Relaxed) == 0 {
            self.head.live_since.set(now);
        }
        self.head.changes.0.fetch_add(1, Release);
        Some(())
    }

    /// The evidence that goes with a record.
    fn file(self, writer: Writer<'a>, place: Place) -> Option<(Ref<MappedFile>, &'a MappedFile)> {
        let Writer { arena, slab, tally } = writer;
        if let Some(at) = attachment(arena, tally, MAPPED) {
            return Some((at, arena.get(at)?));
        }
        let (at, file) = slab.take::<MappedFile>(arena, 0)?;
        file.place.set(place.bits());
        // Pairs with the load in `extras`.
        extra(arena, slab, &tally.extras, MAPPED)?.0.store(at.0.get().into(), Release);
        self.head.files.push(at, &file.next);
        Some((at, file))
    }

    /// A place for a mapping at `start`, which nobody else will take.
    fn free_place(self, slab: &Slab, start: u64) -> Option<&'a Mapping> {
        let (mut ended, mut oldest) = (0, None::<(u64, &Mapping)>);
        for mapping in self.bucket(bucket_of(start)) {
            let until = mapping.until.get();
            if until != 0 && until != LIVE {
                ended += 1;
                oldest = oldest.filter(|&(first, _)| first <= until).or(Some((until, mapping)));
            }
        }
        if let Some((until, mapping)) = oldest.filter(|_| ended >= HISTORY)
            && mapping.until.0.compare_exchange(until, 0, AcqRel, Acquire).is_ok()
        {
            self.head.forgotten.0.fetch_max(until, Relaxed);
            return Some(mapping);
        }
        let (at, mapping) = slab.take::<Mapping>(self.arena, 0)?;
        self.head.buckets[bucket_of(start)].push(at, &mapping.next);
        Some(mapping)
    }

    /// Ends the mappings that follow each other from `start` and lie within `len` bytes, which are
    /// about to be unmapped. One that is unmapped only in part is kept whole.
    pub fn remove(self, mut start: u64, len: u64) {
        let end = start.saturating_add(len);
        while let Some(mapping) = self.starting_at(start).filter(|it| start + it.len.get() <= end) {
            self.read_usage();
            self.settle(mapping);
            start += mapping.len.get();
            self.end(mapping, sys::time::monotonic());
        }
    }

    fn end(self, mapping: &Mapping, now: Nanos) {
        let stored = mapping.stored.get();
        if mapping.until.0.compare_exchange(LIVE, now.max(1), AcqRel, Acquire).is_ok() {
            self.head.live_bytes.0.fetch_sub(stored, Relaxed);
            self.head.live.0.fetch_sub(1, Relaxed);
            self.head.changes.0.fetch_add(1, Release);
        }
    }

    /// Takes the last evidence of a process that is ending.
    pub fn finish(self) {
        self.read_usage();
        self.live().for_each(|(mapping, _)| _ = self.settle(mapping));
    }

    /// Looks at a mapping for the last time, unless nothing can have come into the cache.
    fn settle(self, mapping: &Mapping) -> Option<()> {
        let file = self.arena.follow(&mapping.file)?;
        let grew = |at: usize| self.head.latest[at].get() > self.head.skipped[at].get();
        let is_cached = last_look(file, mapping.offset.get(), mapping.stored.get())
            .is_some_and(|(uncached, when)| uncached == 0 && sys::time::monotonic() < when + FRESH);
        if (0..3).any(grew) && !is_cached {
            look_again(mapping, file)?;
        }
        file.marks.0.fetch_or(mark::SETTLED, Relaxed);
        Some(())
    }

    /// Looks at the mappings of the file at `place`, whose pages are about to be dropped from the
    /// cache, or just have been.
    pub fn look_at(self, place: Place) {
        let own = self.live().filter(|(_, file)| file.place.get() == place.bits());
        own.for_each(|(mapping, file)| _ = look_again(mapping, file));
    }

    /// The start and the file of the mapping that holds `address`. Unless that starts there or at the
    /// `hint`, all must be searched, which is done if `may_search` allows it for so many.
    pub fn file_at(
        self,
        address: u64,
        hint: u64,
        may_search: impl FnOnce(u32) -> bool,
    ) -> Option<(u64, &'a MappedFile)> {
        let holds = |of: &&Mapping| address.wrapping_sub(of.start.get()) < of.len.get();
        let search =
            || may_search(self.head.live.get()).then(|| self.live().map(|it| it.0).find(holds))?;
        let known = self.starting_at(hint).filter(holds).or_else(|| self.starting_at(address));
        let mapping = known.or_else(search)?;
        Some((mapping.start.get(), self.arena.follow(&mapping.file)?))
    }

    fn starting_at(self, start: u64) -> Option<&'a Mapping> {
        self.bucket(bucket_of(start)).find(|of| of.end_time() == LIVE && of.start.get() == start)
    }

    fn live(self) -> impl Iterator<Item = (&'a Mapping, &'a MappedFile)> {
        self.live_at(LIVE - 1)
    }

    /// The mappings that were live at a recent `moment`, each with its file.
    pub fn live_at(self, moment: Nanos) -> impl Iterator<Item = (&'a Mapping, &'a MappedFile)> {
        let live = self.all().filter(move |of| of.end_time() > moment && of.from.get() <= moment);
        live.filter_map(move |mapping| Some((mapping, self.arena.follow(&mapping.file)?)))
    }

    pub(super) fn all(self) -> impl Iterator<Item = &'a Mapping> {
        (0..BUCKETS).flat_map(move |bucket| self.bucket(bucket))
    }

    /// A damaged list may be a circle, and no sound one is longer than the most mappings of a process.
    fn bucket(self, bucket: usize) -> impl Iterator<Item = &'a Mapping> {
        let first = self.arena.follow(&self.head.buckets[bucket]);
        successors(first, move |mapping| self.arena.follow(&mapping.next)).take(1 << 16)
    }
}

impl Mapping {
    /// Its `until`, and with that all that was stored before it.
    pub(super) fn end_time(&self) -> Nanos {
        self.until.0.load(Acquire)
    }
}

fn bucket_of(start: u64) -> usize {
    (start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.ilog2())) as usize
}

/// The uncached bytes of a range of a file, and when that was so, if it was the last to be looked at.
fn last_look(file: &MappedFile, offset: u64, stored: u64) -> Option<(u64, Nanos)> {
    let [at, len, uncached, when] = file.last_look.each_ref().map(|cell| cell.get());
    (when != 0 && (at, len) == (offset, stored)).then_some((uncached, when))
}

fn note_look(file: &MappedFile, look: [u64; 4]) {
    file.last_look.iter().zip(look).for_each(|(cell, value)| cell.set(value));
}

/// Notes what has come into the page cache since the last look at a mapping's range, or has left it.
fn look_again(mapping: &Mapping, file: &MappedFile) -> Option<()> {
    if file.marks.get() & mark::BLIND != 0 {
        return Some(());
    }
    let (offset, stored) = (mapping.offset.get(), mapping.stored.get());
    let before = last_look(file, offset, stored).map_or(mapping.uncached.get(), |look| look.0);
    let now = cache::uncached(mapping.start.get(), stored)?;
    mapping.uncached.set(now);
    note_look(file, [offset, stored, now, sys::time::monotonic()]);
    file.fetched.0.fetch_add(before.saturating_sub(now), Relaxed);
    if now > before {
        file.uncached.0.fetch_add(now - before, Relaxed);
        file.doubt.0.fetch_max(cache::doubt(stored), Relaxed);
    }
    if 0 < now && now < stored {
        file.marks.0.fetch_or(mark::PARTLY_CACHED, Relaxed);
    }
    Some(())
}
