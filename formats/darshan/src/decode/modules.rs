//! The records of each module that iolens reads, in the shape of the module's newest version.

use std::iter;

use anyhow::{Result, ensure};
use logfile::Rank;

use super::stream::Stream;
use super::{Archive, Names, Section, until_nul};
use crate::layout::{self, FileModule, HEATMAP, LUSTRE, Module, POSIX, TraceModule};

/// The most bins of a heat map, and the most components or stripes of a file. Darshan stops at 200
/// bins, and Lustre at 2,000 stripes for each component.
const COUNT_LIMIT: u64 = 1 << 16;
/// Heat maps of idle ranks are all zeros, which pack far better than other records.
const HEATMAP_SLACK: u64 = 8;

/// A record of any module.
pub struct Entry<T> {
    pub id: u64,
    /// Its rank, unless it is of all.
    pub rank: Option<Rank>,
    pub body: T,
}

impl<T> Entry<T> {
    /// Its rank as Darshan has it.
    pub fn rank_number(&self) -> i64 {
        self.rank.map_or(layout::SHARED, |rank| rank.0.into())
    }
}

pub struct FileRecord {
    /// The bits of each of [`FileModule::fields`]. Those that its version lacks are −1, but ids 0.
    pub values: Vec<u64>,
    /// Whether it mixes the calls on a stream into POSIX's counters.
    pub is_mixed: bool,
}

pub struct Heatmap {
    /// In seconds.
    pub width: f64,
    pub written: Vec<i64>,
    pub read: Vec<i64>,
}

#[derive(Default)]
pub struct Striping {
    /// [`layout::LUSTRE_FIELDS`] and the pool of each component that is in use.
    pub components: Vec<([i64; 7], Vec<u8>)>,
    /// How many more components the record has room for.
    pub unused: usize,
    /// The targets of all components, in order.
    pub targets: Vec<i64>,
}

impl Striping {
    /// The targets of each component.
    pub fn targets_by_component(&self) -> impl Iterator<Item = &[i64]> {
        let mut rest = &self.targets[..];
        self.components.iter().map(move |([_, count, ..], _)| {
            let count = usize::try_from(*count).unwrap_or(0).min(rest.len());
            rest.split_off(..count).unwrap_or_default()
        })
    }
}

pub struct TraceRecord {
    pub host: Vec<u8>,
    /// How many of the segments, from the first, are writes.
    pub writes: usize,
    pub segments: Vec<Segment>,
}

/// One call. Its times are seconds since the job's start.
pub struct Segment {
    /// Negative if unknown.
    pub offset: i64,
    pub length: i64,
    pub start: f64,
    pub end: f64,
    /// Zero if unknown.
    pub thread: u64,
}

impl<'a> Archive<'a> {
    /// The module's section, if it has one in a version that iolens reads.
    pub(crate) fn section(&self, module: Module) -> Option<&Section> {
        self.header.sections.iter().find(|of| of.module.id == module.id && of.module.is_read())
    }

    /// The module's records, where `body` reads what follows id and rank. An error is the last.
    fn entries<T, F: FnMut(&mut Stream) -> Result<T>>(
        &self,
        module: Module,
        mut body: F,
    ) -> impl Iterator<Item = Result<Entry<T>>> + use<'a, T, F> {
        let region = self.section(module).map(|of| of.region).unwrap_or_default();
        let what = format!("{} module", module.name());
        let slack = if module == HEATMAP { HEATMAP_SLACK } else { 1 };
        let mut stream = Some(Stream::new(&self.header, self.file, region, what, slack));
        let ranks = i64::from(self.job.ranks);
        let mut next = move |stream: &mut Stream| -> Result<Option<Entry<T>>> {
            if stream.is_at_end()? {
                return Ok(None);
            }
            let (id, rank) = (stream.word()?, stream.integer()?);
            let is_real = (layout::SHARED..ranks).contains(&rank);
            ensure!(is_real, stream.fault("has a record of a rank that the job lacks"));
            Ok(Some(Entry { id, rank: rank.try_into().ok().map(Rank), body: body(stream)? }))
        };
        iter::from_fn(move || {
            let entry = match stream.as_mut()? {
                Ok(stream) => next(stream).transpose(),
                Err(_) => return stream.take()?.err().map(Err),
            };
            stream.take_if(|_| !matches!(entry, Some(Ok(_))));
            entry
        })
    }

    /// Reads every record once, so that no later pass can fail.
    pub(crate) fn check(&self, names: &Names) -> Result<()> {
        let mut allowance = self.allowance();
        // Each of so many `values` is printed with the record's name, and takes no memory.
        let mut charge = |id: u64, values: usize| -> Result<()> {
            let name = names.get(&id).map_or(0, |name| name.len());
            Ok(allowance.charge_row((name * (1 + values / 64)) as u64)?)
        };
        for module in layout::FILE_MODULES {
            self.file_records(module).try_for_each(|it| it.and_then(|it| charge(it.id, 64)))?;
        }
        for module in layout::TRACE_MODULES {
            self.traces(module).try_for_each(|it| it.and_then(|it| charge(it.id, 0)))?;
        }
        let stripes = |of: &Striping| of.targets.len() + 8 * of.components.len();
        self.stripings().try_for_each(|it| it.and_then(|it| charge(it.id, stripes(&it.body))))?;
        self.heatmaps().try_for_each(|it| it.and_then(|it| charge(it.id, 2 * it.body.read.len())))
    }

    fn version(&self, module: Module) -> u32 {
        self.section(module).map_or(module.version, |of| of.module.version)
    }

    pub(crate) fn file_records(
        &self,
        of: &FileModule,
    ) -> impl Iterator<Item = Result<Entry<FileRecord>>> {
        let version = self.version(of.module);
        let unknown = |(at, field)| match at < of.integers.len() {
            _ if layout::is_id(field) => 0,
            true => (-1i64).cast_unsigned(),
            false => (-1f64).to_bits(),
        };
        let blank: Vec<u64> = of.fields().enumerate().map(unknown).collect();
        // For each word of a record, its place among the fields.
        let present = of.fields().enumerate().filter(|(_, field)| of.has(field, version));
        let mut places: Vec<_> = present.map(|(at, _)| Some(at)).collect();
        let halved = of.joined.filter(|&(since, _)| version < since).and_then(|it| of.place(it.1));
        let second_half = places.iter().position(|&at| at == halved).map(|first| first + 1);
        second_half.inspect(|&index| places.insert(index, halved));
        let streams = layout::POSIX_1_STREAMS;
        if of.module == POSIX.module && version == 1 {
            places.splice(streams.start..streams.start, streams.clone().map(|_| None));
        }
        self.entries(of.module, move |stream| {
            let mut record = FileRecord { values: blank.clone(), is_mixed: false };
            for (index, place) in places.iter().enumerate() {
                let word = stream.word()?;
                match place {
                    Some(at) if Some(index) == second_half => {
                        record.values[*at] = record.values[*at].wrapping_add(word);
                    }
                    Some(at) => record.values[*at] = word,
                    None => record.is_mixed |= index == streams.start && word.cast_signed() > 0,
                }
            }
            Ok(record)
        })
    }

    pub(crate) fn heatmaps(&self) -> impl Iterator<Item = Result<Entry<Heatmap>>> {
        self.entries(HEATMAP, |stream| {
            let (width, bins) = (stream.float()?, stream.count(COUNT_LIMIT)?);
            let _pointers = stream.integers(2)?;
            Ok(Heatmap { width, written: stream.integers(bins)?, read: stream.integers(bins)? })
        })
    }

    pub(crate) fn stripings(&self) -> impl Iterator<Item = Result<Entry<Striping>>> {
        self.entries(LUSTRE, if self.version(LUSTRE) == 1 { plain_striping } else { striping })
    }

    pub(crate) fn traces(
        &self,
        of: TraceModule,
    ) -> impl Iterator<Item = Result<Entry<TraceRecord>>> {
        let version = self.version(of.module);
        self.entries(of.module, move |stream| {
            let _is_shared = stream.word()?;
            let host = until_nul(&stream.bytes(layout::HOST_SIZE)?).to_vec();
            let (writes, reads) = (stream.count(u32::MAX.into())?, stream.count(u32::MAX.into())?);
            let segment = |_| {
                let (offset, length) = (stream.integer()?, stream.integer()?);
                let (start, end) = (stream.float()?, stream.float()?);
                let offset = if version >= of.with_offsets { offset } else { -1 };
                let thread = if version > of.with_offsets { stream.word()? } else { 0 };
                Ok(Segment { offset, length, start, end, thread })
            };
            let segments = (0..writes + reads).map(segment).collect::<Result<_>>()?;
            Ok(TraceRecord { host, writes: writes as usize, segments })
        })
    }
}

fn plain_striping(stream: &mut Stream) -> Result<Striping> {
    let _of_the_file_system = stream.integers(3)?;
    let (size, count) = (stream.integer()?, stream.count(COUNT_LIMIT)?);
    let component = ([size, count.cast_signed(), -1, -1, 0, -1, -1], Vec::new());
    Ok(Striping { components: vec![component], unused: 0, targets: stream.integers(count)? })
}

fn striping(stream: &mut Stream) -> Result<Striping> {
    let (room, stripes) = (stream.count(COUNT_LIMIT)?, stream.count(COUNT_LIMIT)?);
    if room == 0 {
        return Ok(Striping::default());
    }
    let component = |_| {
        let mut fields = [0; layout::LUSTRE_FIELDS.len()];
        for field in &mut fields {
            *field = stream.integer()?;
        }
        Ok((fields, until_nul(&stream.bytes(layout::POOL_SIZE)?).to_vec()))
    };
    let mut components: Vec<_> = (0..room).map(component).collect::<Result<_>>()?;
    // A stripe size of −1 marks the first component that is not in use.
    let used = components.iter().take_while(|([size, ..], _)| *size != -1).count();
    components.truncate(used);
    Ok(Striping { components, unused: room as usize - used, targets: stream.integers(stripes)? })
}
