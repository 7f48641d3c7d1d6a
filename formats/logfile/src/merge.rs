//! The merge of many profiles' tables as they stream past, which holds a block of each at a time.
//!
//! A stream is a profile's sections of rows, table after table, cut into *pieces* of whole
//! sections. What comes out is such a stream again. Nothing here waits: [`KWayMerge::advance`]
//! says which piece it lacks.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::iter::{Once, once};
use core::mem::take;

use crate::container::{self, Block, Tag};
use crate::table::Rows;
use crate::{
    DeviceRecord, Error, GpuSamples, Layout, NodeSamples, Owner, Profile, RankPhases, RankProfile,
    Record, Row, Rpcs, Selections, Table, TableBuilder, ThreadTimes, Trace, profile as tags,
};

/// A piece is closed once it has this many bytes.
const PIECE_SIZE: usize = 256 << 10;

/// What [`KWayMerge::advance`] has come to.
pub enum Progress {
    /// It needs the next piece of this source, or word that there is none.
    Needs(usize),
    /// The next piece of the result.
    Yields(Vec<u8>),
    /// The result is complete.
    Done,
}

/// The sections that have come from one side and are not merged yet.
#[derive(Default)]
struct Source {
    sections: VecDeque<(Tag, Block)>,
    ended: bool,
}

/// One profile's tables and those of some sources, on their way to being one.
pub struct KWayMerge {
    /// The sources, and last the profile's own.
    sources: Vec<Source>,
    /// The tables still to merge.
    stages: VecDeque<Box<dyn Stage>>,
    piece: Vec<u8>,
}

impl KWayMerge {
    /// Takes the tables out of `profile`. The ranks of a file become one record where `is_shared`
    /// says so of one of its records. No budget is applied: that is for the sources.
    pub fn new(
        profile: &mut Profile,
        sources: usize,
        is_shared: impl Fn(&Record) -> bool + 'static,
    ) -> KWayMerge {
        KWayMerge::with(profile, sources, is_shared, TableBuilder::default())
    }

    /// The same where the result is the log itself, and so is worth packing with more care.
    pub fn last(
        profile: &mut Profile,
        sources: usize,
        is_shared: impl Fn(&Record) -> bool + 'static,
    ) -> KWayMerge {
        let is_dense = crate::rank::is_dense(profile.job.ranks);
        let ranks = if is_dense { TableBuilder::dense() } else { TableBuilder::default() };
        KWayMerge::with(profile, sources, is_shared, ranks)
    }

    fn with(
        profile: &mut Profile,
        sources: usize,
        is_shared: impl Fn(&Record) -> bool + 'static,
        of_ranks: TableBuilder<RankProfile>,
    ) -> KWayMerge {
        let mut sources: Vec<Source> = (0..sources).map(|_| Source::default()).collect();
        sources.push(Source { ended: true, ..Source::default() });
        let mut all = KWayMerge { sources, stages: VecDeque::new(), piece: Vec::new() };
        let world = profile.job.ranks;
        let Profile {
            job: _,
            parts: _,
            losses: _,
            folded: _,
            has_more_beside: _,
            steps: _,
            secrets: _,
            timeline: _,
            loads: _,
            renames: _,
            ranks,
            records,
            devices,
            gpus,
            nodes,
            threads,
            rpcs,
            phases,
            layouts,
            selections,
            traces,
        } = profile;
        all.add_stage_into(of_ranks, tags::RANKS, ranks, if_equal(RankProfile::merge));
        all.add_stage(tags::RECORDS, records, move |ours: &mut Record, theirs| {
            match ours.owner {
                _ if !ours.same_file_and_layer(theirs) => return false,
                Owner::Rank(rank) if theirs.rank() == Some(rank) => ours.add_counts(theirs),
                Owner::Rank(_) if !is_shared(ours) => return false,
                _ => ours.add_ranks(theirs, world),
            }
            true
        });
        all.add_stage(tags::DEVICES, devices, if_equal(DeviceRecord::merge));
        all.add_stage(tags::GPUS, gpus, if_equal(GpuSamples::merge));
        all.add_stage(tags::NODES, nodes, if_equal(NodeSamples::merge));
        all.add_stage(tags::THREADS, threads, if_equal(ThreadTimes::merge));
        all.add_stage(tags::RPCS, rpcs, if_equal(Rpcs::merge));
        all.add_stage(tags::PHASES, phases, if_equal(RankPhases::merge));
        all.add_stage(tags::LAYOUTS, layouts, if_equal(Layout::merge));
        all.add_stage(tags::SELECTIONS, selections, if_equal(Selections::merge));
        all.add_stage(tags::TRACES, traces, if_equal(Trace::merge));
        all
    }

    fn add_stage<R: Row + 'static>(
        &mut self,
        tag: Tag,
        table: &mut Table<R>,
        absorb: impl Fn(&mut R, &R) -> bool + 'static,
    ) {
        self.add_stage_into(TableBuilder::default(), tag, table, absorb);
    }

    fn add_stage_into<R: Row + 'static>(
        &mut self,
        builder: TableBuilder<R>,
        tag: Tag,
        table: &mut Table<R>,
        absorb: impl Fn(&mut R, &R) -> bool + 'static,
    ) {
        let count = self.sources.len();
        self.sources[count - 1].sections.extend(take(table).into_blocks().map(|of| (tag, of)));
        if count > 1 {
            self.stages.push_back(Box::new(Merge {
                tag,
                absorb,
                cursors: Vec::new(),
                queue: Vec::new(),
                spent: (0..count).rev().collect(),
                held: None,
                builder,
            }));
        }
    }

    /// Hands over a source's next piece.
    pub fn feed(&mut self, source: usize, mut piece: &[u8]) -> Result<(), Error> {
        while !piece.is_empty() {
            self.sources[source].sections.push_back(container::take_section(&mut piece)?);
        }
        Ok(())
    }

    /// Notes that a source has no more pieces.
    pub fn end(&mut self, source: usize) {
        self.sources[source].ended = true;
    }

    /// Merges as far as it can.
    pub fn advance(&mut self) -> Result<Progress, Error> {
        while self.piece.len() < PIECE_SIZE {
            if let Some(stage) = self.stages.front_mut() {
                match stage.advance(&mut self.sources, &mut self.piece)? {
                    Pause::Needs(source) => return Ok(Progress::Needs(source)),
                    Pause::Wrote => {}
                    Pause::Done => drop(self.stages.pop_front()),
                }
            } else if let [alone] = &mut self.sources[..]
                && let Some((tag, block)) = alone.sections.pop_front()
            {
                container::put_section(&mut self.piece, tag, &block);
            } else if self.sources.iter().any(|source| !source.sections.is_empty()) {
                return Err(Error::Damaged("its sections are out of order"));
            } else if self.piece.is_empty() {
                return Ok(Progress::Done);
            } else {
                break;
            }
        }
        Ok(Progress::Yields(take(&mut self.piece)))
    }
}

fn if_equal<R: Row>(combine: fn(&mut R, &R)) -> impl Fn(&mut R, &R) -> bool {
    move |ours, theirs| ours.order(theirs).is_eq().then(|| combine(ours, theirs)).is_some()
}

/// Why a [`Stage`] has returned.
enum Pause {
    Needs(usize),
    Wrote,
    Done,
}

/// The merge of one table.
trait Stage {
    /// Appends sections to `piece`.
    fn advance(&mut self, sources: &mut [Source], piece: &mut Vec<u8>) -> Result<Pause, Error>;
}

/// A source's place in its current block.
struct Cursor<R> {
    rest: Rows<R, Once<Block>>,
    row: Option<R>,
}

struct Merge<R, A> {
    tag: Tag,
    /// Adds a row to the one before it, or tells that it stands apart.
    absorb: A,
    cursors: Vec<Option<Box<Cursor<R>>>>,
    /// The sources that have a row, the one with the least last.
    queue: Vec<usize>,
    /// The sources whose next row is still to be read.
    spent: Vec<usize>,
    /// The last row of the result, which may yet absorb others.
    held: Option<R>,
    builder: TableBuilder<R>,
}

impl<R: Row + 'static, A> Merge<R, A> {
    fn row(&self, source: usize) -> Option<&R> {
        self.cursors[source].as_ref()?.row.as_ref()
    }

    /// Reads the next row of source `at`, and tells whether that is settled without a new piece.
    fn refill(&mut self, at: usize, source: &mut Source) -> Result<bool, Error> {
        loop {
            if let Some(cursor) = &mut self.cursors[at]
                && cursor.rest.advance()?
            {
                cursor.row = Some(cursor.rest.decode()?);
                let ours = self.row(at);
                let is_later = |&other: &usize| {
                    self.row(other).zip(ours).is_some_and(|(other, ours)| other.order(ours).is_ge())
                };
                // Neighbouring ranks mostly have neighbouring rows, so one source has a run.
                let place = match self.queue.last() {
                    Some(last) if !is_later(last) => self.queue.partition_point(is_later),
                    _ => self.queue.len(),
                };
                self.queue.insert(place, at);
                return Ok(true);
            }
            self.cursors[at] = None;
            if source.sections.front().is_none_or(|(tag, _)| *tag != self.tag) {
                return Ok(source.ended || !source.sections.is_empty());
            }
            self.cursors[at] = (source.sections.pop_front())
                .map(|(_, block)| Cursor { rest: Rows::of(once(block)), row: None }.into());
        }
    }
}

impl<R: Row + 'static, A: Fn(&mut R, &R) -> bool> Stage for Merge<R, A> {
    fn advance(&mut self, sources: &mut [Source], piece: &mut Vec<u8>) -> Result<Pause, Error> {
        self.cursors.resize_with(sources.len(), || None);
        let tag = self.tag;
        let mut put = |block: Block| container::put_section(piece, tag, &block);
        loop {
            while let Some(&at) = self.spent.last() {
                if !self.refill(at, &mut sources[at])? {
                    return Ok(Pause::Needs(at));
                }
                self.spent.pop();
            }
            let Some(at) = self.queue.pop() else {
                self.held.take().inspect(|last| self.builder.push(last));
                take(&mut self.builder).finish().into_blocks().for_each(put);
                return Ok(Pause::Done);
            };
            self.spent.push(at);
            let Some(cursor) = &mut self.cursors[at] else { continue };
            if let (Some(held), Some(row)) = (&mut self.held, &cursor.row) {
                if (self.absorb)(held, row) {
                    continue;
                }
                self.builder.push(held);
            }
            core::mem::swap(&mut self.held, &mut cursor.row);
            if let Some(block) = self.builder.take_block() {
                put(block);
                return Ok(Pause::Wrote);
            }
        }
    }
}
