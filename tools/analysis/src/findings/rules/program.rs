//! What a log tells of the program's language and of a file's format. Advice goes by these.

use logfile::{Counter, Kind, Layer, Profile};

use super::model::{LARGE_CALL, MANY};
use crate::{Analysis, File};

/// The language in which the user's own code is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    R,
    Shell,
    /// Any other, or none: the user may only have the program's options.
    Unknown,
}

impl Language {
    pub fn of(profile: &Profile, analysis: &Analysis) -> Language {
        let arguments = &profile.job.command.arguments;
        let word = |at: usize| arguments.get(at).map_or(&[][..], |path| text::base_name(path));
        match word(0) {
            _ if analysis.has_imports => Language::Python,
            name if name.starts_with(b"python") || name == b"torchrun" => Language::Python,
            b"R" | b"Rscript" => Language::R,
            // R starts through a script.
            b"sh" | b"bash" if word(1) == b"R" => Language::R,
            b"sh" | b"bash" | b"dash" | b"zsh" => Language::Shell,
            _ => Language::Unknown,
        }
    }
}

/// A format whose library, and not the user's code, decides on the calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Parquet,
    Zarr,
    Hdf5,
    NetCdf,
    /// A model's or a training run's saved state.
    Checkpoint,
    /// An archive, or a shard of samples that is read in order.
    Shard,
    /// The file of an embedded database, or its journal.
    Database,
}

const ENDINGS: [(Format, &[&str]); 5] = [
    (Format::Parquet, &[".parquet", ".parq", ".pq"]),
    (Format::NetCdf, &[".nc", ".nc4", ".cdf"]),
    (Format::Checkpoint, &[".pt", ".pth", ".ckpt", ".safetensors", ".distcp"]),
    (Format::Shard, &[".tar", ".tgz", ".tar.gz", ".tfrecord", ".tfrecords"]),
    (
        Format::Database,
        &[".db", ".sqlite", ".sqlite3", "-journal", "-wal", ".duckdb", ".ddb", ".wal"],
    ),
];

impl Format {
    /// That of a file, or of the file that holds an array. It goes by the name and by the layers.
    pub fn of(file: &File) -> Option<Format> {
        let colon =
            file.name.iter().rposition(|&byte| byte == b':').filter(|_| file.kind.is_array());
        let name = &file.name[..colon.unwrap_or(file.name.len())];
        let has_any = |endings: &[&str]| endings.iter().any(|it| name.ends_with(it.as_bytes()));
        let is_hdf5 =
            file.layer(Layer::HDF5).is_some() || has_any(Layer::HDF5.declaration().suffixes);
        match ENDINGS.iter().find(|(_, endings)| has_any(endings)) {
            // These libraries may well move nothing but blocks of one size, in order.
            Some(&(format @ (Format::Shard | Format::Checkpoint), _)) => Some(format),
            _ if is_copied(file) => None,
            Some(&(format, _)) => Some(format),
            None if is_hdf5 => Some(Format::Hdf5),
            None if file.layer(Layer::PNETCDF).is_some() => Some(Format::NetCdf),
            None => is_of_zarr(name, file.kind).then_some(Format::Zarr),
        }
    }
}

/// Whether a file only passed from start to end in blocks of one size, as through `dd`, `tar` or a
/// checksum. A format's own library goes by the file's structure.
fn is_copied(file: &File) -> bool {
    use Counter::*;
    let [record] = &file.layers[..] else { return false };
    let sum = |read, write| record.counters[read].saturating_add(record.counters[write]);
    let (calls, in_order) = (sum(Reads, Writes), sum(ConsecutiveReads, ConsecutiveWrites));
    record.layer == Layer::POSIX
        && calls >= MANY
        && in_order.saturating_add(file.opens()) >= calls
        && record.sizes.ranked().first().is_some_and(|&(_, alike)| alike >= calls / 10 * 9)
}

/// Whether a file is all header: the few calls on it are those that its format needs for any file.
pub fn is_all_header(file: &File) -> bool {
    let has_few_calls = || file.lowest_cost().calls / file.opens().max(1) < MANY;
    file.kind == Kind::FILE
        && file.extent() < LARGE_CALL
        && (file.layer(Layer::HDF5).is_some()
            || has_few_calls() && Format::of(file) == Some(Format::Parquet))
}

/// A chunk is named by its indices: as `0.3.1` in Zarr 2, and as `c/0/3/1` in Zarr 3.
fn is_of_zarr(name: &[u8], kind: Kind) -> bool {
    let is_index = |part: &&[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
    let components = || name.rsplit(|&byte| byte == b'/');
    let dotted = || text::base_name(name).split(|&byte| byte == b'.');
    let indices = components().take_while(is_index).count();
    components().any(|part| part.ends_with(b".zarr"))
        || kind == Kind::FILE && dotted().count() > 2 && dotted().all(|part| is_index(&part))
        || kind == Kind::FILE && indices > 0 && components().nth(indices) == Some(b"c")
}
