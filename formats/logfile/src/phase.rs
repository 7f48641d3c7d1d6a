//! The phases of a rank's run, and the lines of the user's code at which its lead thread was seen.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::{Ordering, Reverse};
use core::mem::take;

use secrets::Secrets;
use serde::{Deserialize, Serialize};

use crate::table::Row;
use crate::units::open_set;
use crate::wire::{self, Context};
use crate::{Error, Nanos, Rank, Resolution, Series, WallTime};

/// The most marked phases and lines of one rank.
const MARKS: usize = 256;
const LINES: usize = 64;
/// In a job of many ranks, the first few keep all of those. The others share this many of each,
/// and have at least a few.
const FIRST_RANKS: u32 = 4;
const AMONG_MANY: usize = 1 << 14;
const FEW: usize = 6;

open_set! {
    /// How a phase is known.
    PhaseSource {
        /// The program marked its beginning and its end.
        MARKED = 0 "marked",
        /// The helper found it in samples of the lead thread's Python stack.
        SAMPLED = 1 "sampled",
    }
}

open_set! {
    /// What a lead thread was doing when its stack was sampled.
    Doing {
        /// It was running or ready to run, outside any file call.
        COMPUTING = 0 "computing",
        /// It was in a read of a file.
        READING = 1 "reading",
        /// It was in a write.
        WRITING = 2 "writing",
        /// It was in a flush or a sync.
        SYNCING = 3 "syncing",
        /// It was in any other call on a file or a name.
        METADATA = 4 "metadata",
        /// It was asleep outside any system call.
        PAGE_FAULT = 5 "page_fault",
        /// It was waiting for the network.
        NETWORK = 6 "network",
        /// It was in a copy to, from or within a device.
        COPYING = 7 "copying",
        /// It was asleep in any other system call.
        WAITING = 8 "waiting",
    }
}

impl Doing {
    /// The calls on files.
    pub const FILE_CALLS: &[Doing] =
        &[Doing::READING, Doing::WRITING, Doing::SYNCING, Doing::METADATA];
}

open_set! {
    /// Why the stacks of a Python process could not be read.
    Unread {
        /// The kernel did not let the helper read its memory.
        FORBIDDEN = 0 "forbidden",
        /// Its version or build is not one whose stacks the helper can find.
        UNKNOWN_VERSION = 1 "unknown_version",
        /// It is in a PID namespace in which the helper could not find it.
        OUT_OF_SIGHT = 2 "out_of_sight",
    }
}

/// A line of the user's code. One with no file stands for any line that is not known or not kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeLine {
    /// The source file, as the program names it.
    pub file: Vec<u8>,
    /// The line's number.
    pub number: u32,
}

impl CodeLine {
    /// Itself, if it has a file.
    pub fn known(&self) -> Option<&CodeLine> {
        (!self.file.is_empty()).then_some(self)
    }
}

/// All of a rank's time in phases of one name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Phase {
    /// How often it was entered. Samples miss short visits.
    pub count: u64,
    /// The time in it, summed over the threads that marked it.
    pub total: Nanos,
    /// The same over the wall clock. In a job of many ranks it is rounded.
    pub time: Series,
    /// Where it was marked. The lines of a sampled phase are among [`RankPhases::lines`].
    pub place: CodeLine,
    /// The bytes that the processes which marked it read and wrote meanwhile.
    pub bytes: [u64; 2],
    /// The time of the marking threads in calls on files meanwhile.
    pub file_time: Nanos,
    /// Their time on a core.
    pub cpu_time: Nanos,
    /// How many visits had not ended when their process was killed or saved.
    pub unfinished: u64,
    /// If the rank's lead thread may still have been in one later, how far that visit is counted.
    pub open_since: Option<WallTime>,
}

impl Phase {
    /// Python's import of modules.
    pub const IMPORTS: &[u8] = b"imports";
    /// The loading of a model or of a checkpoint.
    pub const MODEL_LOADING: &[u8] = b"model loading";
    /// Getting the next input from a data loader.
    pub const INPUT: &[u8] = b"input";
    /// The saving of a checkpoint.
    pub const CHECKPOINT: &[u8] = b"checkpoint";
    /// Reading or writing through Parquet's library, outside those phases.
    pub const PARQUET: &[u8] = b"parquet";
    /// The same for Zarr's.
    pub const ZARR: &[u8] = b"zarr";
    /// Opening and closing HDF5's files and datasets, likewise.
    pub const HDF5_OPENING: &[u8] = b"hdf5 opening";
    /// Stands for the marked phases that there was no room for.
    pub const OTHERS: &[u8] = b"(other phases)";

    /// Adds the time from `from` until `until`.
    pub fn extend(&mut self, from: WallTime, until: WallTime) {
        self.total = self.total.saturating_add(until.since(from));
        self.time.spread(from, until, until.since(from), Resolution::Rank);
    }

    /// Adds more of the same phase.
    pub fn merge(&mut self, other: &Phase) {
        let [read, written] = &mut self.bytes;
        for (ours, theirs) in [
            (&mut self.count, other.count),
            (&mut self.total, other.total),
            (read, other.bytes[0]),
            (written, other.bytes[1]),
            (&mut self.file_time, other.file_time),
            (&mut self.cpu_time, other.cpu_time),
            (&mut self.unfinished, other.unfinished),
        ] {
            *ours = ours.saturating_add(theirs);
        }
        self.time.merge(&other.time, Resolution::Rank);
        self.open_since = self.open_since.max(other.open_since);
        let places = [self.place.known(), other.place.known()];
        self.place = places.into_iter().flatten().min().cloned().unwrap_or_default();
    }
}

/// What a sample of a lead thread showed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sample {
    /// The sampled phase, or nothing.
    pub phase: Vec<u8>,
    /// What the thread was doing.
    pub doing: Doing,
    /// The innermost frame of the user's own code.
    pub line: CodeLine,
}

/// The time that equal samples stand for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SampledTime {
    /// How many they are.
    pub samples: u64,
    /// The time.
    pub time: Nanos,
    /// The part of it in which the thread was asleep.
    pub asleep: Nanos,
    /// One of the files that their calls were on, or nothing.
    pub file: Vec<u8>,
}

impl SampledTime {
    /// Adds more of the same.
    pub fn merge(&mut self, other: &SampledTime) {
        self.samples = self.samples.saturating_add(other.samples);
        self.time = self.time.saturating_add(other.time);
        self.asleep = self.asleep.saturating_add(other.asleep);
        if other.file > self.file {
            self.file.clone_from(&other.file);
        }
    }
}

/// The phases and lines of one rank.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankPhases {
    /// The rank.
    pub rank: Rank,
    /// Its phases, by source and name.
    pub phases: BTreeMap<(PhaseSource, Vec<u8>), Phase>,
    /// All samples of its lead thread's stack.
    pub lines: BTreeMap<Sample, SampledTime>,
    /// The bytes that its processes which mark phases read and wrote, in any phase or in none.
    pub bytes_of_markers: [Series; 2],
    /// Why a Python process of it could not be sampled.
    pub unread: Option<Unread>,
}

impl RankPhases {
    /// The phase with this name, by its marks if it has any and else by its samples.
    pub fn named(&self, name: &[u8]) -> Option<&Phase> {
        PhaseSource::KNOWN.iter().find_map(|&source| self.phases.get(&(source, name.into())))
    }

    /// Whether the program marked any phase.
    pub fn has_marks(&self) -> bool {
        self.phases.keys().any(|(source, _)| *source == PhaseSource::MARKED)
    }

    /// Adds more of the same rank.
    pub fn merge(&mut self, other: &RankPhases) {
        for (key, phase) in &other.phases {
            self.phases.entry(key.clone()).or_default().merge(phase);
        }
        for (sample, time) in &other.lines {
            self.lines.entry(sample.clone()).or_default().merge(time);
        }
        for (ours, theirs) in self.bytes_of_markers.iter_mut().zip(&other.bytes_of_markers) {
            ours.merge(theirs, Resolution::Rank);
        }
        self.unread = self.unread.max(other.unread);
        self.fit();
    }

    /// Pools the shortest phases and lines that are beyond a rank's limits. No time is lost.
    pub fn fit(&mut self) {
        self.keep(MARKS, LINES);
    }

    fn keep(&mut self, marks: usize, lines: usize) {
        let marked = (self.phases.iter())
            .filter(|((source, name), _)| *source == PhaseSource::MARKED && name != Phase::OTHERS);
        for key in beyond(marks, marked.map(|(key, phase)| (key, phase.total))) {
            let phase = self.phases.remove(&key).unwrap_or_default();
            let pool = self.phases.entry((key.0, Phase::OTHERS.into())).or_default();
            pool.merge(&Phase { place: CodeLine::default(), ..phase });
        }
        let placed = self.lines.iter().filter(|(sample, _)| sample.line.known().is_some());
        // A finding's line is seldom one of computing, and those are the most.
        let worth = |(sample, of): (&Sample, &SampledTime)| {
            let is_plain = sample.doing == Doing::COMPUTING && sample.phase.is_empty();
            if is_plain { of.time / 16 } else { of.time }
        };
        for sample in beyond(lines, placed.map(|line| (line.0, worth(line)))) {
            let time = self.lines.remove(&sample).unwrap_or_default();
            let pool = self.lines.entry(Sample { line: CodeLine::default(), ..sample });
            pool.or_default().merge(&time);
        }
    }

    /// What the log of a job with many ranks keeps. Counts and totals stay exact.
    pub(crate) fn coarsened(mut self, world: u32) -> RankPhases {
        if self.rank.0 < FIRST_RANKS {
            return self;
        }
        let most = (AMONG_MANY / world.max(1) as usize).max(FEW);
        self.keep(most.min(MARKS), most.min(LINES));
        let narrow = |series: &mut Series| {
            let fine = take(series);
            series.merge(&fine, Resolution::RankAmong(world.saturating_mul(32)));
        };
        for Phase { time, .. } in self.phases.values_mut() {
            narrow(time);
            time.round(time.grain());
        }
        self.bytes_of_markers.iter_mut().for_each(narrow);
        self
    }

    /// Masks its names. Those that become equal are joined.
    pub(crate) fn mask(&mut self, secrets: &Secrets) {
        let mask = |name: &mut Vec<u8>| _ = secrets.mask_name(name);
        for ((source, mut name), mut phase) in take(&mut self.phases) {
            [&mut name, &mut phase.place.file].into_iter().for_each(mask);
            self.phases.entry((source, name)).or_default().merge(&phase);
        }
        for (mut sample, mut time) in take(&mut self.lines) {
            [&mut sample.phase, &mut sample.line.file, &mut time.file].into_iter().for_each(mask);
            self.lines.entry(sample).or_default().merge(&time);
        }
    }
}

/// The keys that are not among the `most` with the greatest time.
fn beyond<'a, K: Clone + Ord + 'a>(
    most: usize,
    all: impl Iterator<Item = (&'a K, Nanos)>,
) -> Vec<K> {
    let mut all: Vec<_> = all.map(|(key, time)| (Reverse(time), key)).collect();
    all.sort_unstable();
    all.into_iter().skip(most).map(|(_, key)| key.clone()).collect()
}

impl Row for RankPhases {
    fn order(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }

    /// An entry with no name and no time has few bytes, and many fields.
    fn weight(&self) -> u64 {
        128 * (self.phases.len() + self.lines.len()) as u64
    }

    fn put(&self, out: &mut Vec<u8>, _: &mut Context) {
        wire::put_value(out, self);
    }

    fn take(input: &mut &[u8], _: &mut Context) -> Result<Self, Error> {
        let row: RankPhases = wire::take_value(input)?;
        let series = row.phases.values().map(|phase| &phase.time);
        let is_sound = series.chain(&row.bytes_of_markers).all(Series::is_sound);
        if is_sound { Ok(row) } else { Err(wire::MALFORMED) }
    }
}
