//! Puts a Darshan log together, one streaming pass over the profile for each region.

mod dxt;
mod heatmap;
mod job;
mod lustre;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Seek, SeekFrom, Write};
use std::mem::{swap, take};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use logfile::{Counter, Layer, Mount, Profile, Rank, Record, compare_paths};

use super::bins::Grid;
use super::layout::{
    self, FILE_MODULES, FileModule, Format, HEATMAP, HEATMAP_MODULES, LUSTRE, Module, TRACE_MODULES,
};
use super::names;
use super::origin::{Origin, TimelineSource};
use super::records::Codec;

/// Higher levels take several times as long over a million records, for little gain.
const LEVEL: Compression = Compression::new(2);

/// The bytes that are compressed at a time.
const BATCH: usize = 1 << 20;

/// A region's offset and length in the file.
type Region = [u64; 2];

/// Whether calls were made that the log has no count of. A kill alone loses none.
pub fn lacks_calls(profile: &Profile) -> bool {
    let process = profile.totals().remove(&Layer::PROCESS).unwrap_or_default();
    let losses = [Counter::LostCalls, Counter::PartialSegments, Counter::PartialModules];
    losses.iter().any(|&loss| process[loss] > 0) || logfile::Gap::among(&process).next().is_some()
}

/// Writes the profile as a Darshan log of the newest format into `out`, which must be empty.
pub fn write(profile: &Profile, out: &mut (impl Write + Seek)) -> io::Result<()> {
    write_as(profile, None, Format::V3_41, out)
}

/// As [`write()`], in format 3.21 or 3.41. `origin` is that of a profile from a Darshan log.
pub fn write_as(
    profile: &Profile,
    origin: Option<&Origin>,
    format: Format,
    out: &mut (impl Write + Seek),
) -> io::Result<()> {
    let codec = |of: &&'static FileModule| Codec::new(of, format.released_version(of.module));
    let codecs: Vec<_> =
        FILE_MODULES.iter().filter(|of| format.holds(of.layer)).map(codec).collect();
    let survey = Survey::of(profile, &codecs);
    // An estimate must not pass for a measurement, and Darshan 3.2 has no heat maps.
    let is_measured = |layer| {
        origin.is_none_or(|origin| origin.timelines.get(layer) != Some(&TimelineSource::Estimate))
    };
    let mapped: Vec<_> = (HEATMAP_MODULES.into_iter())
        .filter(|of| format.is_wide() && survey.moved.contains(&of.layer) && is_measured(&of.layer))
        .collect();

    out.write_all(&vec![0; format.header_size()])?;
    let job = job::encode(profile, format, survey.ranks, &survey.mounts);
    write_region(out, [job], |job, bytes| bytes.extend(job))?;
    let names = write_names(out, profile, &codecs, &mapped)?;
    let mut modules = Vec::new();
    for id in format.module_ids() {
        let region = if let Some(codec) = codecs.iter().find(|codec| codec.module.module.id == id) {
            let records = survey.used.contains(&id).then(|| profile.records.iter());
            let records = records.into_iter().flatten().filter(|record| codec.takes(record));
            let mut shapes = profile.selections.iter().peekable();
            write_region(out, records, |record, bytes| {
                while shapes.next_if(|of| compare_paths(&of.name, &record.name).is_lt()).is_some() {
                }
                let own = shapes.peek().filter(|of| of.name == record.name);
                codec.encode(&record, own, &profile.job, bytes);
            })?
        } else if let Some(of) = TRACE_MODULES.iter().find(|of| of.module.id == id) {
            write_region(out, dxt::by_file_and_rank(profile, of.layer), |trace, bytes| {
                let host = survey.hosts.get(&trace.rank).map_or("", String::as_str);
                dxt::encode(&trace, host, profile.job.start, bytes);
            })?
        } else if id == LUSTRE.id {
            write_region(out, lustre::with_ranks(profile), |(layout, ranks), bytes| {
                lustre::encode(&layout, &ranks, format.released_version(LUSTRE), bytes);
            })?
        } else if id == HEATMAP.id && !mapped.is_empty() {
            write_heatmaps(out, profile, &mapped)?
        } else {
            continue;
        };
        let newest = layout::read_modules().find(|module| module.id == id);
        modules
            .extend(newest.map(|of| (Module { id, version: format.released_version(of) }, region)));
    }
    out.seek(SeekFrom::Start(0))?;
    out.write_all(&header(format, names, &modules, partial(profile, origin)))
}

/// Tells whether a module, with or without data, is to be marked as incomplete.
fn partial(profile: &Profile, origin: Option<&Origin>) -> impl Fn(Module, bool) -> bool {
    let lacks_calls = lacks_calls(profile);
    let lacks_events = profile.totals().values().any(|totals| totals[Counter::DroppedEvents] > 0);
    move |module, has_data| match origin {
        Some(origin) => origin.incomplete().contains(&module.name().as_str()),
        None => {
            let is_trace = TRACE_MODULES.iter().any(|of| of.module.id == module.id);
            has_data && (lacks_calls || (is_trace && lacks_events))
        }
    }
}

fn write_names(
    out: &mut (impl Write + Seek),
    profile: &Profile,
    codecs: &[Codec],
    mapped: &[&FileModule],
) -> io::Result<Region> {
    let records = profile.records.iter().filter(|record| is_taken(codecs, record));
    let traces = profile.traces.iter().filter(|trace| is_traced(trace.layer));
    let others = profile.layouts.iter().map(|layout| layout.name).chain(traces.map(|of| of.name));
    // A name that a file had before may have no record.
    let with_former = |record: Record| {
        let former = Some(&record.renamed_from).filter(|name| !name.is_empty());
        [Some(names::of_record(&record)), former.map(|name| names::of_file(name))]
    };
    let all = (records.flat_map(with_former).flatten())
        .chain(others.map(|name| names::of_file(&name)))
        .chain(mapped.iter().map(|module| names::of_heatmap(module)));
    let mut written = HashSet::new();
    write_region(out, all, |name, bytes| {
        let id = names::record_id(&name);
        if written.insert(id) {
            bytes.extend(id.to_le_bytes().into_iter().chain(name.bytes()).chain([0]));
        }
    })
}

fn write_heatmaps(
    out: &mut (impl Write + Seek),
    profile: &Profile,
    mapped: &[&FileModule],
) -> io::Result<Region> {
    let grid = Grid::of(&profile.job);
    write_region(out, profile.ranks.iter(), |rank, bytes| {
        for module in mapped.iter().filter(|module| heatmap::moved_bytes(&rank, module.layer)) {
            heatmap::encode(&grid, &rank, module, bytes);
        }
    })
}

fn is_taken(codecs: &[Codec], record: &Record) -> bool {
    codecs.iter().any(|codec| codec.takes(record))
}

fn is_traced(layer: Layer) -> bool {
    TRACE_MODULES.iter().any(|of| of.layer == layer)
}

/// What must be known before the first byte is written.
struct Survey<'a> {
    /// Above every rank that the log names, or else Darshan's reader aborts.
    ranks: u64,
    /// Those that hold the job's files first.
    mounts: Vec<&'a Mount>,
    /// The ids of the modules with a record to convert.
    used: HashSet<usize>,
    /// The layers that moved bytes.
    moved: HashSet<Layer>,
    /// The ranks' hosts, if there are traces.
    hosts: BTreeMap<Rank, String>,
}

impl<'a> Survey<'a> {
    fn of(profile: &'a Profile, codecs: &[Codec]) -> Self {
        let traced = profile.traces.iter().map(|trace| trace.rank.0);
        let mut last_rank = traced.fold(profile.job.ranks.saturating_sub(1), u32::max);
        let (mut used, mut moved, mut hosts) = (HashSet::new(), HashSet::new(), BTreeMap::new());
        for mut rank in profile.ranks.iter() {
            last_rank = last_rank.max(rank.rank.0);
            moved.extend(rank.totals.keys().filter(|&&layer| heatmap::moved_bytes(&rank, layer)));
            let host = rank.hosts.pop_first().filter(|_| !profile.traces.is_empty());
            hosts.extend(host.map(|host| (rank.rank, host)));
        }
        let (mut mounts, mut idle) = (Vec::new(), Vec::from_iter(&profile.job.mounts));
        for record in profile.records.iter() {
            last_rank = last_rank.max(record.rank().map_or(0, |rank| rank.0));
            if let Some(codec) = codecs.iter().find(|codec| codec.takes(&record)) {
                used.insert(codec.module.module.id);
                mounts.extend(idle.extract_if(.., |mount| holds(mount, &record.name)));
            }
        }
        mounts.append(&mut idle);
        Survey { ranks: u64::from(last_rank) + 1, mounts, used, moved, hosts }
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
        let mut fill = |bytes: &mut Vec<u8>| {
            bytes.clear();
            while bytes.len() < BATCH
                && let Some(item) = items.next()
            {
                encode(item, bytes);
            }
        };
        let (mut packer, mut bytes, mut next) =
            (ZlibEncoder::new(Vec::new(), LEVEL), vec![], vec![]);
        fill(&mut bytes);
        // Packing a batch takes as long as making the next, so another thread does it meanwhile.
        while bytes.len() >= BATCH {
            let mut packed = Ok(());
            beside(|| packed = packer.write_all(&bytes), || fill(&mut next));
            packed?;
            out.write_all(&take(packer.get_mut()))?;
            swap(&mut bytes, &mut next);
        }
        packer.write_all(&bytes)?;
        out.write_all(&packer.finish()?)?;
    }
    Ok([offset, out.stream_position()? - offset])
}

/// Does `aside` while this thread does `here`, if the caller has put it in a pool.
fn beside(aside: impl FnOnce() + Send, here: impl FnOnce()) {
    if rayon::current_thread_index().is_none() {
        aside();
        return here();
    }
    rayon::in_place_scope(|scope| {
        scope.spawn(|_| aside());
        here();
    });
}

fn header(
    format: Format,
    names: Region,
    modules: &[(Module, Region)],
    is_partial: impl Fn(Module, bool) -> bool,
) -> Vec<u8> {
    let (mut regions, mut versions) = (vec![[0; 2]; format.slots()], vec![0; format.slots()]);
    let mut flags = 0;
    for (slot, id) in format.module_ids().enumerate() {
        let Some(&(module, region)) = modules.iter().find(|(of, _)| of.id == id) else { continue };
        let (has_data, partial) = (region[1] > 0, is_partial(module, region[1] > 0));
        regions[slot] = if has_data { region } else { [0; 2] };
        versions[slot] = if has_data || partial { module.version } else { 0 };
        flags |= u64::from(partial) << slot;
    }
    let compression = u64::from(layout::ZLIB);
    let head: &[u64] =
        if format.is_wide() { &[compression, flags] } else { &[compression | flags << 32] };
    let words = [layout::MAGIC].into_iter().chain(head.iter().copied());
    let words = words.chain(names).chain(regions.into_iter().flatten());
    (format.field().into_iter().chain(words.flat_map(u64::to_le_bytes)))
        .chain(versions.into_iter().flat_map(u32::to_le_bytes))
        .collect()
}
