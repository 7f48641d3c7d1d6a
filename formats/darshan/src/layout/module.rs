//! What a module is, and how one of file records is mapped to a layer.

use logfile::{Counter, Counters, Kind, Layer};

/// A module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module {
    /// Its index in the newest header's arrays, and its bit among the partial flags.
    pub id: usize,
    /// The version of its records. In a constant, the newest that iolens reads.
    pub version: u32,
}

#[rustfmt::skip]
const MODULE_NAMES: [&str; 18] = [
    "NULL", "POSIX", "MPI-IO", "H5F", "H5D", "PNETCDF_FILE", "PNETCDF_VAR", "BG/Q", "LUSTRE",
    "STDIO", "DXT_POSIX", "DXT_MPIIO", "MDHIM", "APXC", "APMPI", "HEATMAP", "DFS", "DAOS",
];

impl Module {
    /// Darshan's name for it.
    pub fn name(self) -> String {
        MODULE_NAMES.get(self.id).map_or_else(|| format!("module {}", self.id), |&name| name.into())
    }
}

/// The [`Module::id`] of the module with this name.
pub const fn id_of(name: &str) -> usize {
    place_among(&MODULE_NAMES, name).expect("Darshan has a module of this name")
}

const fn place_among(names: &[&str], name: &str) -> Option<usize> {
    let mut at = 0;
    while at < names.len() {
        if names[at].as_bytes().eq_ignore_ascii_case(name.as_bytes()) {
            return Some(at);
        }
        at += 1;
    }
    None
}

/// A module whose records are a file's id, a rank, integers and floats.
#[derive(Debug)]
pub struct FileModule {
    /// Its place in the header.
    pub module: Module,
    /// The layer that it stands for.
    pub layer: Layer,
    /// What its names stand for.
    pub kind: Kind,
    /// What its counters' names start with, and its heat map's name ends with.
    pub prefix: &'static str,
    /// Its integer counters in order, less the prefix.
    pub integers: &'static [&'static str],
    /// Its floating-point counters in order, less the prefix.
    pub floats: &'static [&'static str],
    /// The counters that each version added.
    pub added: &'static [(u32, &'static [&'static str])],
    /// A counter that the versions before this one have as two, side by side, which add up to it.
    pub joined: Option<(u32, &'static str)>,
    /// Its counters that are not the model's counter of the same Darshan name.
    pub renamed: &'static [(&'static str, Counter)],
    /// Counters of the model, each with the parts that Darshan counts apart from it.
    pub sums: &'static [(Counter, &'static [Counter])],
    /// Fills in what else follows from its counters, once they have been read.
    pub derive: fn(&mut Counters),
    /// Whether `D5` in the name of a length or a stride is the first dimension, and not the fifth.
    pub numbers_dimensions_backwards: bool,
    /// For `parse`, the families of counters that are its own, each with its meaning.
    pub legend: &'static [(&'static str, &'static str)],
}

impl FileModule {
    /// The start of the mapping of the module with this name and newest version. Its layer is the
    /// one whose declaration names it.
    pub(super) const fn named(name: &'static str, version: u32) -> FileModule {
        let mut layers = Layer::OF_FILES;
        let layer = loop {
            let (layer, rest) =
                layers.split_first().expect("a layer's declaration names the module");
            if place_among(layer.declaration().darshan, name).is_some() {
                break *layer;
            }
            layers = rest;
        };
        FileModule {
            module: Module { id: id_of(name), version },
            layer,
            kind: Kind::FILE,
            prefix: name,
            integers: &[],
            floats: &[],
            added: &[],
            joined: None,
            renamed: &[],
            sums: &[],
            derive: |_| {},
            numbers_dimensions_backwards: false,
            legend: &[],
        }
    }

    /// Its counters in the order of a record.
    pub fn fields(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.integers.iter().chain(self.floats).copied()
    }

    /// The place of a counter among [`FileModule::fields`].
    pub fn place(&self, field: &str) -> Option<usize> {
        self.fields().position(|name| name == field)
    }

    /// Whether the records of `version` have the counter.
    pub fn has(&self, field: &str, version: u32) -> bool {
        !self.added.iter().any(|(since, fields)| *since > version && fields.contains(&field))
    }
}

/// Whether a counter holds a record's id, which has no sign and is zero if unknown.
pub fn is_id(field: &str) -> bool {
    matches!(field, "RENAMED_FROM" | "FILE_REC_ID")
}

/// The floating-point counters that most modules have, in their order.
#[rustfmt::skip]
pub const USUAL_FLOATS: &[&str] = &[
    "F_OPEN_START_TIMESTAMP", "F_READ_START_TIMESTAMP", "F_WRITE_START_TIMESTAMP",
    "F_CLOSE_START_TIMESTAMP", "F_OPEN_END_TIMESTAMP", "F_READ_END_TIMESTAMP",
    "F_WRITE_END_TIMESTAMP", "F_CLOSE_END_TIMESTAMP", "F_READ_TIME", "F_WRITE_TIME",
    "F_META_TIME", "F_MAX_READ_TIME", "F_MAX_WRITE_TIME", "F_FASTEST_RANK_TIME",
    "F_SLOWEST_RANK_TIME", "F_VARIANCE_RANK_TIME", "F_VARIANCE_RANK_BYTES",
];
