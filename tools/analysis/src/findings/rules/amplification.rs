//! A layer that moves far more than the one above asked for: MPI-IO's data sieving, and HDF5's chunks.

use std::collections::BTreeMap;

use logfile::{Counter, Direction, Kind, Layer, Profile, Record, Shape, compare_paths};
use text::{bytes, count, counted, exact_bytes};

use super::draft::{Draft, name};
use super::model::{CALL_COST, GOOD_CALL};
use super::program::Format;
use super::{Found, Job, Rule};
use crate::findings::tally::{Claim, Part, Stake};
use crate::{Analysis, Cost, File};

pub const AMPLIFICATION: Rule = Rule { code: "amplification", claim, conclude };

/// From this factor on it is a fault, if it comes to so many bytes.
const FACTOR: f64 = 2.0;
const LEAST_EXTRA: f64 = (8 << 20) as f64;
/// What HDF5 reads at least of a dataset that has no chunks.
const SIEVE_BUFFER: u64 = 64 << 10;
/// Under this size, a chunk costs more to find than to read.
const TINY_CHUNK: u64 = 4 << 10;
/// The lengths of a chunk, from the last dimension on.
const CHUNK: [Counter; 5] =
    [Counter::Chunk1, Counter::Chunk2, Counter::Chunk3, Counter::Chunk4, Counter::Chunk5];
/// The most files whose datasets are kept in mind.
const MOST_FILES: usize = 100_000;

/// Whether the calls beneath a file's library are that library's doing.
pub fn is_amplified(job: &Job, file: &File) -> bool {
    sieving(file).is_some() || job.chunked.0.contains_key(&file.name)
}

fn claim(job: &Job, file: &File) -> Option<Claim> {
    let (record, share) = match sieving(file) {
        Some(_) => {
            let (above, beneath) = (file.layer(Layer::MPIIO)?, file.lowest_cost());
            // The calls that the job made have their fixed cost in any case.
            let calls = Cost::of([(Layer::MPIIO, &above.counters)]).calls.min(beneath.calls);
            let extra = beneath.bytes().saturating_sub(above.counters.bytes()) as f64;
            (above, extra / (beneath.bytes() as f64 + calls as f64 * CALL_COST))
        }
        None => {
            let (_, of) = job.chunked.holding(file)?;
            let is_at_fault =
                file.kind == Kind::FILE || is_ill_fitted(file.layer(Layer::HDF5)?, of);
            (
                is_at_fault.then(|| beneath_hdf5(file).unwrap_or(file.costliest_layer()))?,
                1.0 - 1.0 / of.factor,
            )
        }
    };
    let of = &record.counters;
    let calls = of[Counter::Reads].saturating_add(of[Counter::Writes]);
    let claim = Claim::on(record, calls, of.bytes())
        .with(Part::Read, of[Counter::ReadTime] as f64 * share)
        .with(
            Part::Write,
            of[Counter::WriteTime].saturating_sub(of[Counter::SyncTime]) as f64 * share,
        );
    Some(claim)
}

/// By what factor POSIX moved more than MPI-IO was asked to, if that is data sieving.
fn sieving(file: &File) -> Option<f64> {
    use Counter::*;
    let (above, beneath) =
        (&file.layer(Layer::MPIIO)?.counters, &file.layer(Layer::POSIX)?.counters);
    let (asked, moved) = (above.bytes() as f64, beneath.bytes() as f64);
    // A job may also use the file without MPI-IO, as when it checks what it wrote.
    let is_within = beneath.io_time() / 11 * 10 <= above.io_time();
    let rewrites = above[BytesWritten] > 0
        && (beneath[BytesWritten] / 3 >= above[BytesWritten] / 2
            || beneath[Switches] >= beneath[Writes].max(8));
    let overreads = above[BytesRead] > 0 && beneath[BytesRead] / 3 >= above[BytesRead] / 2;
    let is_large = moved >= 0.95 * FACTOR * asked && moved - asked >= LEAST_EXTRA;
    (is_within && (rewrites || overreads) && is_large).then(|| moved / asked)
}

/// The record of the calls that HDF5 made on a file.
fn beneath_hdf5(file: &File) -> Option<&Record> {
    file.layer(Layer::MPIIO).or(file.layer(Layer::POSIX))
}

/// The HDF5 files in which far more was moved than the datasets were asked for, by name.
#[derive(Default)]
pub struct Chunked(BTreeMap<Vec<u8>, Container>);

/// One HDF5 file with its datasets.
#[derive(Default)]
struct Container {
    /// The bytes that HDF5 moved in it, and how far it reaches.
    moved: u64,
    extent: u64,
    /// The bytes that were asked of its datasets, and those that they hold.
    asked: u64,
    held: u64,
    /// The bytes of the chunks that those calls touched.
    touched: f64,
    /// The dataset whose calls touched the most in vain.
    worst: Dataset,
    /// How many times more than was asked for HDF5 handled.
    factor: f64,
}

#[derive(Default)]
struct Dataset {
    name: Vec<u8>,
    /// The elements of a chunk and of the commonest selection, along each dimension; empty if it has
    /// no chunks, or if that is not known.
    chunk: Vec<u64>,
    selection: Vec<u64>,
    element: u64,
    /// The bytes that one call touched, and those that all calls touched in vain.
    each: f64,
    waste: f64,
}

impl Dataset {
    fn of(record: &Record, shape: Option<&Shape>) -> Dataset {
        let of = &record.counters;
        let lengths = CHUNK.iter().map(|&it| of[it]);
        let chunk: Vec<_> = lengths.rev().skip_while(|&length| length == 0).collect();
        let lengths = shape.into_iter().flat_map(|shape| shape.lengths);
        let selection: Vec<_> = lengths.take_while(|&length| length > 0).collect();
        let calls = of[Counter::Reads].saturating_add(of[Counter::Writes]).max(1) as f64;
        let (element, mean) = (of[Counter::ElementSize], of.bytes() as f64 / calls);
        let product = |lengths: &mut dyn Iterator<Item = u64>| {
            lengths.fold(element as f64, |all, length| all * length as f64)
        };
        let each = if chunk.is_empty() || chunk.contains(&0) {
            // Each run of elements fills the sieve buffer, unless it holds that run already.
            let runs = selection.iter().rev().skip(1).fold(1.0, |all, &it| all * it as f64);
            let size = (of[Counter::Elements] as f64) * element as f64;
            (runs * SIEVE_BUFFER as f64).min(size)
        } else if let Some(shape) = shape.filter(|_| selection.len() == chunk.len()) {
            let mut covered =
                selection.iter().zip(&chunk).map(|(&it, &of)| it.div_ceil(of).saturating_mul(of));
            product(&mut covered) * mean / shape.bytes.max(1) as f64
        } else {
            product(&mut chunk.iter().copied())
        };
        let each = each.max(mean);
        let waste = (each - mean) * calls;
        Dataset { name: record.name.clone(), chunk, selection, element, each, waste }
    }

    /// The selection's own shape. A large one is halved along its longest side until it has about a
    /// mebibyte, and a tiny one is doubled along its shortest, within the chunks that it has now.
    fn fitting_chunk(&self) -> Vec<u64> {
        let mut shape = self.selection.clone();
        let size =
            |shape: &[u64]| shape.iter().fold(self.element, |all, &it| all.saturating_mul(it));
        while size(&shape) > 2 * GOOD_CALL
            && let Some(longest) = shape.iter_mut().max().filter(|length| **length > 1)
        {
            *longest = longest.div_ceil(2);
        }
        let least = if size(&shape) < TINY_CHUNK { 4 * TINY_CHUNK } else { 0 };
        while size(&shape) < least
            && let Some((shortest, _)) = shape
                .iter_mut()
                .zip(&self.chunk)
                .rev()
                .filter(|(new, old)| **new <= **old / 2)
                .min_by_key(|of| *of.0)
        {
            *shortest *= 2;
        }
        shape
    }
}

/// Whether a dataset of an amplified file has a part in that.
fn is_ill_fitted(record: &Record, of: &Container) -> bool {
    record.name == of.worst.name || {
        let dataset = Dataset::of(record, None);
        dataset.waste >= record.counters.bytes() as f64 || dataset.chunk == of.worst.chunk
    }
}

impl Container {
    /// Itself with its factor, if that is a fault.
    fn judged(self) -> Option<Container> {
        let (moved, asked) = (self.moved as f64, self.asked.max(1) as f64);
        // Compressed chunks may be smaller than what was asked of them, but are still moved again and
        // again.
        let passes = moved / self.extent.max(1) as f64 / (asked / self.held.max(1) as f64).max(1.0);
        // A pass unpacks what was asked for, and at least the chunks of one call.
        let of_call = if self.worst.chunk.is_empty() { 0.0 } else { self.worst.each };
        let unpacked = passes * asked.max(of_call).min(self.held as f64);
        let factor = (moved.max(unpacked) / asked).min(self.touched / asked);
        (factor >= FACTOR && (factor - 1.0) * asked >= LEAST_EXTRA)
            .then_some(Container { factor, ..self })
    }
}

impl Chunked {
    /// Takes a pass of its own over the files, since a dataset comes after the file that holds it.
    pub fn of(profile: &Profile, analysis: &Analysis) -> Chunked {
        let mut all = Chunked::default();
        if analysis.layers.get(&Layer::HDF5).is_none_or(|of| of.arrays == 0) {
            return all;
        }
        let mut keep = |(name, of): (Vec<u8>, Container)| {
            let judged = of.judged().filter(|_| all.0.len() < MOST_FILES);
            all.0.extend(judged.map(|of| (name, of)));
        };
        // The files whose names begin the current one.
        let mut open = Vec::<(Vec<u8>, Container)>::new();
        let mut selections = profile.selections.iter().peekable();
        for file in crate::files(profile) {
            while let Some(done) = open.pop_if(|(name, _)| !file.name.starts_with(name)) {
                keep(done);
            }
            let Some(record) = file.layer(Layer::HDF5) else { continue };
            let holds = |of: &&mut (Vec<u8>, _)| file.name.get(of.0.len()) == Some(&b':');
            if let Some(beneath) = beneath_hdf5(&file).filter(|_| file.kind == Kind::FILE) {
                let (moved, extent) = (beneath.counters.bytes(), file.extent());
                open.push((file.name, Container { moved, extent, ..Container::default() }));
            } else if let Some((_, of)) = open.iter_mut().rev().find(holds)
                && let asked @ 1.. = record.counters.bytes()
            {
                while selections.next_if(|it| compare_paths(&it.name, &file.name).is_lt()).is_some()
                {
                }
                let shapes = selections.peek().filter(|it| it.name == file.name);
                let dataset =
                    Dataset::of(record, shapes.and_then(|it| Some(&it.shapes.first()?.0)));
                let size = record.counters[Counter::Elements].saturating_mul(dataset.element);
                (of.asked, of.held) =
                    (of.asked.saturating_add(asked), of.held.saturating_add(size));
                of.touched += asked as f64 + dataset.waste;
                if dataset.waste > of.worst.waste {
                    of.worst = dataset;
                }
            }
        }
        open.into_iter().for_each(keep);
        all
    }

    /// The entry of a file, or of the file that holds a dataset.
    fn holding(&self, file: &File) -> Option<(&Vec<u8>, &Container)> {
        if file.kind != Kind::DATASET {
            return self.0.get_key_value(&file.name);
        }
        let mut colons = (0..file.name.len()).filter(|&at| file.name[at] == b':');
        colons.find_map(|at| self.0.get_key_value(&file.name[..at]))
    }
}

fn conclude(job: &Job, stake: &Stake, _: &[Found]) -> Option<Draft> {
    let (worst, _) = stake.worst.first()?;
    match sieving(worst) {
        Some(factor) => by_sieving(stake, worst).map(|draft| draft.figure("factor", factor)),
        None => job.chunked.holding(worst).map(|(file, of)| by_chunks(stake, worst, file, of)),
    }
}

fn by_sieving(stake: &Stake, worst: &File) -> Option<Draft> {
    use Counter::*;
    let moved = |of: &Record| {
        let ways = [(BytesWritten, "written"), (BytesRead, "read")].into_iter();
        let ways = ways.filter(|&(counter, _)| of.counters[counter] > 0);
        let ways = ways.map(|(counter, what)| format!("{} {what}", bytes(of.counters[counter])));
        ways.collect::<Vec<_>>().join(" and ")
    };
    let (above, beneath) = (worst.layer(Layer::MPIIO)?, worst.layer(Layer::POSIX)?);
    let extra = |counter| beneath.counters[counter].saturating_sub(above.counters[counter]);
    let rewrites = above.counters[BytesWritten] > 0
        && (extra(BytesWritten) > 0 || above.counters[BytesRead] == 0);
    let way = if rewrites { Direction::Write } else { Direction::Read };
    let (verb, how) = way.pick(
        ("read", "it reads each whole range to pick the pieces from it"),
        ("write", "it reads each whole range, puts the pieces in and writes all of it back"),
    );
    let sentence =
        format!("MPI-IO turned {} into {}, by data sieving.", moved(above), moved(beneath),);
    let kinds =
        way.pick([CollectiveReads, IndependentReads], [CollectiveWrites, IndependentWrites]);
    let [collective, independent] = kinds.map(|calls| above.counters[calls]);
    // Each call that is sieved reads at least once.
    let advice = if collective >= independent
        || collective > 0 && beneath.counters[Reads] < independent / 2
    {
        format!(
            "These calls are collective already, and all ranks' pieces together still leave gaps. Lay \
             the data out so that each call covers a whole range, or make the pieces of many steps \
             one call. Otherwise try ROMIO's hint `romio_ds_{verb}=disable`{}, which makes a call \
             for each piece.",
            if rewrites && worst.layout.is_some() {
                " with `romio_lustre_ds_in_coll=disable`"
            } else {
                ""
            }
        )
    } else {
        let own =
            format!("Use `MPI_File_{verb}_all`, so that the ranks' pieces fill each other's gaps.");
        format!(
            "{} If the pieces are large, ROMIO's hint `romio_ds_{verb}=disable` is enough.",
            super::draft::collective_advice(worst).unwrap_or(&own)
        )
    };
    let draft = Draft::of(stake, sentence, advice)
        .lines([format!("The pieces have gaps between them, so {how}.")])
        .figure("mechanism", "data_sieving");
    let draft = draft.figure("bytes_asked", above.counters.bytes());
    Some(draft.figure("bytes_moved", beneath.counters.bytes()).files(stake, |file, claim| {
        let calls = file.layer(Layer::POSIX).map(|of| [Reads, Writes].map(|it| of.counters[it]));
        let [reads, writes] = calls.unwrap_or_default();
        format!(
            "{} of {} became {} and {} of {}",
            counted(claim.calls, "call"),
            bytes(claim.bytes),
            counted(reads, "POSIX read"),
            counted(writes, "write"),
            bytes(file.lowest_cost().bytes()),
        )
    }))
}

fn by_chunks(stake: &Stake, worst: &File, file: &[u8], of: &Container) -> Draft {
    let Dataset { chunk, selection, each, .. } = &of.worst;
    let spell = |shape: &[u64], between: &str| {
        shape.iter().map(u64::to_string).collect::<Vec<_>>().join(between)
    };
    let cause = match chunk.is_empty() {
        true => format!("it moves {} for each small piece of a dataset", exact_bytes(SIEVE_BUFFER)),
        false => "each call uses a small part of the chunks that it touches".into(),
    };
    let sentence = format!(
        "HDF5 was asked for {} and moved {} in the file{}, since {cause}. That is at least {} times \
         the work.",
        bytes(of.asked),
        bytes(of.moved),
        match (of.factor * of.asked as f64) as u64 {
            unpacked if unpacked / 3 > of.moved / 2 =>
                format!(" (about {} unpacked)", bytes(unpacked)),
            _ => String::new(),
        },
        count(of.factor as u64),
    );
    let fitting = of.worst.fitting_chunk();
    let is_netcdf = Format::of(worst) == Some(Format::NetCdf);
    let means = match is_netcdf {
        true => "`nccopy -c`, `ncks --cnk_dmn` or `nc_def_var_chunking`",
        false => "`h5repack -l`, `H5Pset_chunk`, or `chunks=` in h5py",
    };
    let shape = match &fitting[..] {
        [] => "smaller chunks that have the shape of a call's selection".into(),
        shape => format!("chunks of {}, which fit the selection", spell(shape, " × ")),
    };
    let mut advice = format!("Store the dataset in {shape} ({means}).");
    if !chunk.is_empty() && of.moved / 2 >= of.extent {
        let cache = match is_netcdf {
            true => "`nc_set_var_chunk_cache`",
            false => "`H5Pset_chunk_cache`, or `rdcc_nbytes` in h5py",
        };
        advice += &format!(
            " The same chunks are moved again and again, so it would also do to use whole chunks at \
             a time, or to keep the dataset open with a chunk cache of over {} ({cache}).",
            bytes(*each as u64)
        );
    }
    let stored = match chunk.is_empty() {
        true => "it has no chunks".into(),
        false => format!("its chunks are {}", spell(chunk, " × ")),
    };
    let selected = match selection.is_empty() {
        true => String::new(),
        false => format!("selects {} and ", spell(selection, " × ")),
    };
    let (dataset, each) = (name(&of.worst.name), bytes(*each as u64));
    let line = format!("{dataset}: {stored}, and a call {selected}touches {each}.");
    let mut draft = Draft::of(stake, sentence, advice)
        .lines([line])
        .figure("mechanism", if chunk.is_empty() { "sieve_buffer" } else { "chunks" })
        .figure("factor", of.factor)
        .figure("bytes_asked", of.asked)
        .figure("bytes_moved", of.moved)
        .figure("chunk", chunk.clone())
        .figure("advised_chunk", fitting);
    draft.evidence.files = vec![of.worst.name.clone(), file.to_vec()];
    draft
}
