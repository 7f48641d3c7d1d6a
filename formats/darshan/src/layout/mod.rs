//! The facts of Darshan's log formats and of its modules, for the reader and the writer alike.
//!
//! A log is a plain header and then compressed regions: the job, the names, and one per module.
//! All numbers are 64 bits wide unless said otherwise, and iolens writes them little-endian.

mod hdf5;
mod module;
mod mpiio;
mod pnetcdf;
mod posix;
mod stdio;

use logfile::Layer;
use module::id_of;
pub use module::{FileModule, Module, is_id};
pub use mpiio::MPIIO;
pub use posix::{POSIX, POSIX_1_STREAMS};
pub use stdio::STDIO;

/// The modules of file records, by id. Each layer's are mapped in a file of this folder.
pub const FILE_MODULES: &[&FileModule] =
    &[&POSIX, &MPIIO, &hdf5::H5F, &hdf5::H5D, &pnetcdf::FILE, &pnetcdf::VAR, &STDIO];
/// Those that have a heat map.
pub const HEATMAP_MODULES: [&FileModule; 3] = [&POSIX, &MPIIO, &STDIO];

const _: () = {
    let (mut declared, mut at) = (0, 0);
    while at < Layer::OF_FILES.len() {
        declared += Layer::OF_FILES[at].declaration().darshan.len();
        at += 1;
    }
    assert!(declared == FILE_MODULES.len(), "each module that a layer declares is listed here");
};

/// The header's first field, as iolens writes it by default.
pub const VERSION: [u8; 8] = Format::V3_41.field();
/// The header's second field, which also tells the byte order.
pub const MAGIC: u64 = 6_567_223;
/// The header's code for zlib.
pub const ZLIB: u8 = 0;
/// Its code for bzip2.
pub const BZIP2: u8 = 1;
/// Its code for no compression.
pub const UNCOMPRESSED: u8 = 2;
/// The size of the newest header.
pub const HEADER_SIZE: usize = Format::V3_41.header_size();
/// The most bytes of the job's region: its numbers, the metadata, the command and the mounts.
pub const JOB_SIZE: usize = 4096;
/// The size of the job's metadata, which is lines of `key=value`.
pub const METADATA_SIZE: usize = 1024;
/// The longest name that all of Darshan's tools take.
pub const NAME_LIMIT: usize = 4095;
/// The rank of a record that merges several ranks.
pub const SHARED: i64 = -1;

/// Whether a file with these first bytes is a Darshan log, of any version and byte order.
pub fn is_darshan_log(start: &[u8]) -> bool {
    start
        .get(8..16)
        .is_some_and(|magic| magic == MAGIC.to_le_bytes() || magic == MAGIC.to_be_bytes())
}

/// A version of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// Of Darshan 3.0. A name has its length before it, in 32 bits.
    V3_00,
    /// Of 3.1. From here on a name ends in a NUL.
    V3_10,
    /// Of 3.2.0, which put H5D among the modules.
    V3_20,
    /// Of 3.2.1 to 3.4.0.
    V3_21,
    /// From 3.4.1, which put in PNETCDF_VAR, widened the header, and gave the job nanoseconds.
    V3_41,
}

impl Format {
    /// Every version.
    pub const ALL: [Format; 5] =
        [Format::V3_00, Format::V3_10, Format::V3_20, Format::V3_21, Format::V3_41];

    /// Its number, as text.
    pub const fn name(self) -> &'static str {
        ["3.00", "3.10", "3.20", "3.21", "3.41"][self as usize]
    }

    /// The header's first field.
    pub const fn field(self) -> [u8; 8] {
        let name = self.name().as_bytes();
        [name[0], name[1], name[2], name[3], 0, 0, 0, 0]
    }

    /// Whether the header has 64 modules, and the job's times have nanoseconds.
    pub const fn is_wide(self) -> bool {
        matches!(self, Format::V3_41)
    }

    /// How many modules the header has room for.
    pub const fn slots(self) -> usize {
        if self.is_wide() { 64 } else { 16 }
    }

    /// Version, magic, a byte for the compression, partial flags (of 32 bits in a narrow header),
    /// the names' region, then each module's region, then each module's 32-bit version.
    pub const fn header_size(self) -> usize {
        (if self.is_wide() { 48 } else { 40 }) + self.slots() * (16 + 4)
    }

    /// The version in which iolens writes a module: that of Darshan 3.5.0 in a wide log, and else
    /// that of 3.2.1.
    pub fn released_version(self, newest: Module) -> u32 {
        match TRACE_MODULES.iter().find(|of| of.module == newest) {
            Some(trace) => trace.with_offsets,
            None if !self.is_wide() && [hdf5::H5D.module, LUSTRE].contains(&newest) => 1,
            None => newest.version,
        }
    }

    /// Whether it has a place for each of a layer's modules, and the layer has any.
    pub fn holds(self, layer: Layer) -> bool {
        let has_place = |name: &&str| self.module_ids().any(|id| id == id_of(name));
        let modules = layer.declaration().darshan;
        !modules.is_empty() && modules.iter().all(has_place)
    }

    /// The [`Module::id`] of each place in the header.
    pub fn module_ids(self) -> impl Iterator<Item = usize> {
        let later: &[usize] = match self {
            Format::V3_00 | Format::V3_10 => &const { [id_of("H5D"), id_of("PNETCDF_VAR")] },
            Format::V3_20 | Format::V3_21 => &const { [id_of("PNETCDF_VAR")] },
            Format::V3_41 => &[],
        };
        (0..).filter(move |id| !later.contains(id)).take(self.slots())
    }
}

impl Module {
    /// Whether iolens reads this module in this version.
    pub fn is_read(self) -> bool {
        read_modules()
            .any(|newest| newest.id == self.id && (1..=newest.version).contains(&self.version))
    }
}

/// The modules that iolens reads, each in its newest version.
pub fn read_modules() -> impl Iterator<Item = Module> {
    let traces = TRACE_MODULES.map(|of| of.module);
    FILE_MODULES.iter().map(|of| of.module).chain(traces).chain([LUSTRE, HEATMAP])
}

/// Records of id, rank, bin width in seconds, number of bins, two unused pointers, then the bytes
/// written in each bin and the bytes read in each.
pub const HEATMAP: Module = Module { id: 15, version: 1 };

/// Records of id, rank, number of components and of stripes; then for each component
/// [`LUSTRE_FIELDS`] and a pool's name; then each stripe's target. Version 1 has id, rank, the
/// file system's numbers of targets and of metadata targets, first target, stripe size and number
/// of stripes; then each stripe's target.
pub const LUSTRE: Module = Module { id: 8, version: 2 };
/// The integers of a component.
pub const LUSTRE_FIELDS: [&str; 7] =
    ["STRIPE_SIZE", "STRIPE_COUNT", "STRIPE_PATTERN", "FLAGS", "EXT_START", "EXT_END", "MIRROR_ID"];
/// The size of a pool's name.
pub const POOL_SIZE: usize = 16;
/// A pattern as Darshan has it (`LLAPI_LAYOUT_*`), as the model has it (`LOV_PATTERN_*`), and as
/// `darshan-parser` prints it.
pub const LUSTRE_PATTERNS: [(i64, u32, &str); 4] =
    [(0, 1, "raid0"), (2, 0x100, "mdt"), (4, 0x201, "raid0,overstriped"), (8, 0x400, "foreign")];

/// A module of traces (DXT). Its records are id, rank, a flag, the host's name, the numbers of
/// writes and of reads; then for each write and each read its offset, length, start and end. The
/// newest version adds the thread's id to each.
#[derive(Clone, Copy, Debug)]
pub struct TraceModule {
    /// Its place in the header.
    pub module: Module,
    /// The layer that it traces.
    pub layer: Layer,
    /// The first version whose offsets mean anything. It is also the last that a release reads.
    pub with_offsets: u32,
}

/// The modules of traces, by id.
pub const TRACE_MODULES: [TraceModule; 2] = [
    TraceModule { module: Module { id: 10, version: 2 }, layer: Layer::POSIX, with_offsets: 1 },
    TraceModule { module: Module { id: 11, version: 3 }, layer: Layer::MPIIO, with_offsets: 2 },
];
/// The size of a host's name in a trace.
pub const HOST_SIZE: usize = 64;
