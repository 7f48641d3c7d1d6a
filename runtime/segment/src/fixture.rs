//! A segment in private memory for unit tests, on a clock whose tick is two nanoseconds.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use job::{JobState, Origin};
use logfile::{Layer, Profile, Record, WallTime};
use sys::clock::{Anchor, Span, Ticks};

use crate::arena::{Arena, Slab};
use crate::decode::{Reader, decode};
use crate::layout::{U8, state};
use crate::names::{Grow, Names, Place};
use crate::rules::Rules;
use crate::tally::Writer;

/// The wall clock at tick zero.
pub const START: u64 = 1_700_000_000_000_000_000;

pub fn span(start: u64, end: u64) -> Span {
    Span { start: Ticks(start), end: Ticks(end) }
}

pub struct Fixture {
    pub names: Names<'static>,
    job: &'static JobState,
}

impl Fixture {
    /// One with the built-in rules alone.
    pub fn new() -> Fixture {
        Fixture::with_rules(&[], &[])
    }

    pub fn with_rules(include: &[&str], exclude: &[&str]) -> Fixture {
        let job: &JobState = Box::leak(Box::default());
        job.budget.store(1 << 30, Relaxed);
        let arena: &Arena = Box::leak(Box::new(Arena::private(job).unwrap()));
        let names = Names { arena, slab: Box::leak(Box::<Slab>::default()) };
        let [include, exclude] = [include, exclude]
            .map(|paths| paths.iter().map(|path| path.as_bytes().to_vec()).collect::<Vec<_>>());
        names.plant(&Rules { include: &include, exclude: &exclude, runtime: &[] }).unwrap();

        let (header, origin) = (arena.header(), postcard::to_allocvec(&Origin::default()).unwrap());
        let at = arena.take::<U8>(origin.len()).unwrap();
        let cells = arena.slice(at, origin.len()).unwrap();
        cells.iter().zip(&origin).for_each(|(cell, &byte)| cell.set(byte));
        header.origin.set(at);
        header.origin_len.set(origin.len() as u32);
        header.start.set(START);
        let anchor = |ticks| Anchor { ticks: Ticks(ticks), wall: WallTime(START + 2 * ticks) };
        header.first_anchor.set(anchor(0));
        header.last_anchor.set(anchor(1 << 30));
        header.state.set(state::ENDED);
        Fixture { names, job }
    }

    /// Leaves the job no room for new names.
    pub fn spend_budget(&self) {
        self.job.charge(1 << 30);
    }

    pub fn place(&self, path: &str) -> Place {
        self.names.walk(self.names.root().unwrap(), path.as_bytes(), Grow::IfRoom)
    }

    /// The POSIX record of `path` in one shard.
    pub fn writer(&self, shard: u32, path: &str) -> Writer<'static> {
        Writer::find(self.names, shard, self.place(path), Layer::POSIX).unwrap()
    }

    pub fn profile(&self, reader: Reader) -> Profile {
        decode(self.names.arena, reader, &<_>::default()).unwrap().profile
    }

    /// The one record that the segment has.
    pub fn record(&self) -> Record {
        let mut records: Vec<_> = self.profile(Reader::Owner).records.into_rows().collect();
        assert_eq!(records.len(), 1);
        records.remove(0)
    }
}
