//! Puts a Darshan log together, one streaming pass over the profile for each region.

use std::collections::HashSet;
use std::io::{self, Seek, SeekFrom, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use logfile::{Counter, Layer, Mount, Profile, Record};

use super::heatmap::{self, Grid};
use super::layout::{
    self, FILE_MODULES, HEADER_SIZE, HEATMAP, HEATMAP_MODULES, MAX_MODULES, Module,
};
use super::records::Codec;
use super::{job, names};

/// Higher levels take several times as long over a million records, for little gain.
const LEVEL: Compression = Compression::new(2);

/// A region's offset and length in the file.
type Region = [u64; 2];

/// Whether calls were made that the log has no count of. A kill alone loses none.
pub fn lacks_calls(profile: &Profile) -> bool {
    let process = profile.totals().remove(&Layer::PROCESS).unwrap_or_default();
    let losses = [Counter::LostCalls, Counter::PartialSegments, Counter::PartialModules];
    losses.iter().any(|&loss| process[loss] > 0)
}

/// Writes the profile as a Darshan log into `out`, which must be empty.
pub fn write(profile: &Profile, out: &mut (impl Write + Seek)) -> io::Result<()> {
    let encoders = FILE_MODULES.map(|of| Codec::new(of, of.module.version));
    let survey = Survey::of(profile, &encoders);
    out.write_all(&[0; HEADER_SIZE])?;
    let job = job::encode(profile, survey.ranks, &survey.mounts);
    write_region(out, [job], |job, bytes| bytes.extend(job))?;

    let mut previous = None;
    let files = (profile.records.iter().filter(|record| is_taken(&encoders, record)))
        .map(|record| names::of_record(&record))
        .filter(|name| previous.replace(name.clone()).as_ref() != Some(name));
    let heatmaps =
        HEATMAP_MODULES.into_iter().filter(|module| survey.moved.contains(&module.layer));
    let names = write_region(out, files.chain(heatmaps.map(heatmap::name)), |name, bytes| {
        bytes.extend(names::record_id(&name).to_le_bytes());
        bytes.extend(name.bytes().chain([0]));
    })?;

    let mut modules = Vec::new();
    for encoder in encoders.iter().filter(|encoder| survey.used.contains(&encoder.module.layer)) {
        let records = profile.records.iter().filter(|record| encoder.takes(record));
        let encode = |record, bytes: &mut _| encoder.encode(&record, &profile.job, bytes);
        modules.push((encoder.module.module, write_region(out, records, encode)?));
    }
    let grid = Grid::of(&profile.job);
    if HEATMAP_MODULES.iter().any(|module| survey.moved.contains(&module.layer)) {
        let region = write_region(out, profile.ranks.iter(), |rank, bytes| {
            for module in HEATMAP_MODULES.iter().filter(|m| heatmap::moved_bytes(&rank, m.layer)) {
                grid.encode(&rank, module, bytes);
            }
        })?;
        modules.push((HEATMAP, region));
    }
    out.seek(SeekFrom::Start(0))?;
    out.write_all(&header(names, &modules, lacks_calls(profile)))
}

fn is_taken(encoders: &[Codec], record: &Record) -> bool {
    encoders.iter().any(|encoder| encoder.takes(record))
}

/// What must be known before the first byte is written.
struct Survey<'a> {
    /// Above every rank that the log names, or else Darshan's reader aborts.
    ranks: u64,
    /// Those that hold the job's files first.
    mounts: Vec<&'a Mount>,
    /// The layers with a record to convert.
    used: HashSet<Layer>,
    /// The layers that moved bytes.
    moved: HashSet<Layer>,
}

impl<'a> Survey<'a> {
    fn of(profile: &'a Profile, encoders: &[Codec]) -> Self {
        let mut last_rank = profile.job.ranks.saturating_sub(1);
        let (mut used, mut moved) = (HashSet::new(), HashSet::new());
        for rank in profile.ranks.iter() {
            last_rank = last_rank.max(rank.rank.0);
            moved.extend(rank.totals.keys().filter(|&&layer| heatmap::moved_bytes(&rank, layer)));
        }
        let (mut mounts, mut idle) = (Vec::new(), Vec::from_iter(&profile.job.mounts));
        for record in profile.records.iter().filter(|record| is_taken(encoders, record)) {
            last_rank = last_rank.max(record.rank().map_or(0, |rank| rank.0));
            used.insert(record.layer);
            mounts.extend(idle.extract_if(.., |mount| holds(mount, &record.name)));
        }
        mounts.append(&mut idle);
        Survey { ranks: u64::from(last_rank) + 1, mounts, used, moved }
    }
}

fn holds(mount: &Mount, name: &[u8]) -> bool {
    let rest = name.strip_prefix(&mount.path[..]);
    mount.path == b"/" || matches!(rest, Some([] | [b'/', ..]))
}

/// Compresses what `encode` makes of each item. No items make an empty region.
fn write_region<T>(
    out: &mut (impl Write + Seek),
    items: impl IntoIterator<Item = T>,
    mut encode: impl FnMut(T, &mut Vec<u8>),
) -> io::Result<Region> {
    let offset = out.stream_position()?;
    let mut items = items.into_iter().peekable();
    if items.peek().is_some() {
        let (mut packer, mut bytes) = (ZlibEncoder::new(&mut *out, LEVEL), Vec::new());
        for item in items {
            encode(item, &mut bytes);
            if bytes.len() >= 64 << 10 {
                packer.write_all(&bytes)?;
                bytes.clear();
            }
        }
        packer.write_all(&bytes)?;
        packer.finish()?;
    }
    Ok([offset, out.stream_position()? - offset])
}

fn header(names: Region, modules: &[(Module, Region)], partial: bool) -> Vec<u8> {
    let (mut regions, mut versions) = ([[0; 2]; MAX_MODULES], [0; MAX_MODULES]);
    let mut partial_flags = 0;
    for &(module, region) in modules {
        (regions[module.id], versions[module.id]) = (region, module.version);
        partial_flags |= u64::from(partial) << module.id;
    }
    let words = [layout::MAGIC, layout::ZLIB.into(), partial_flags].into_iter();
    let words = words.chain(names).chain(regions.into_iter().flatten());
    (layout::VERSION.into_iter().chain(words.flat_map(u64::to_le_bytes)))
        .chain(versions.into_iter().flat_map(u32::to_le_bytes))
        .collect()
}
