//! The facts of Darshan's log formats and of its modules, for the reader and the writer alike.
//!
//! A log is a plain header and then compressed regions: the job, the names, and one per module.
//! All numbers are 64 bits wide unless said otherwise, and iolens writes them little-endian.

use std::ops::Range;

use logfile::{Kind, Layer};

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
/// How many modules the newest header has room for.
pub const MAX_MODULES: usize = Format::V3_41.slots();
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
            None if !self.is_wide() && [H5D.module, LUSTRE].contains(&newest) => 1,
            None => newest.version,
        }
    }

    /// The [`Module::id`] of each place in the header.
    pub fn module_ids(self) -> impl Iterator<Item = usize> {
        let later: &[usize] = match self {
            Format::V3_00 | Format::V3_10 => &[H5D.module.id, PNETCDF_VAR],
            Format::V3_20 | Format::V3_21 => &[PNETCDF_VAR],
            Format::V3_41 => &[],
        };
        (0..).filter(move |id| !later.contains(id)).take(self.slots())
    }
}

/// A module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module {
    /// Its index in the newest header's arrays, and its bit among the partial flags.
    pub id: usize,
    /// The version of its records. In this file's constants, the newest that iolens reads.
    pub version: u32,
}

const PNETCDF_VAR: usize = 6;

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

    /// Whether iolens reads this module in this version.
    pub fn is_read(self) -> bool {
        read_modules()
            .any(|newest| newest.id == self.id && (1..=newest.version).contains(&self.version))
    }
}

/// The modules that iolens reads, each in its newest version.
pub fn read_modules() -> impl Iterator<Item = Module> {
    let traces = TRACE_MODULES.map(|of| of.module);
    FILE_MODULES.map(|of| of.module).into_iter().chain(traces).chain([LUSTRE, HEATMAP])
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
}

impl FileModule {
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

/// The modules of file records, by id.
pub const FILE_MODULES: [&FileModule; 5] = [&POSIX, &MPIIO, &H5F, &H5D, &STDIO];
/// Those that have a heat map.
pub const HEATMAP_MODULES: [&FileModule; 3] = [&POSIX, &MPIIO, &STDIO];

/// The floating-point counters of POSIX, MPI-IO and H5D, in their order.
#[rustfmt::skip]
const USUAL_FLOATS: &[&str] = &[
    "F_OPEN_START_TIMESTAMP", "F_READ_START_TIMESTAMP", "F_WRITE_START_TIMESTAMP",
    "F_CLOSE_START_TIMESTAMP", "F_OPEN_END_TIMESTAMP", "F_READ_END_TIMESTAMP",
    "F_WRITE_END_TIMESTAMP", "F_CLOSE_END_TIMESTAMP", "F_READ_TIME", "F_WRITE_TIME",
    "F_META_TIME", "F_MAX_READ_TIME", "F_MAX_WRITE_TIME", "F_FASTEST_RANK_TIME",
    "F_SLOWEST_RANK_TIME", "F_VARIANCE_RANK_TIME", "F_VARIANCE_RANK_BYTES",
];

/// The POSIX module.
#[rustfmt::skip]
pub const POSIX: FileModule = FileModule {
    module: Module { id: 1, version: 4 },
    layer: Layer::POSIX,
    kind: Kind::FILE,
    prefix: "POSIX",
    integers: &[
        "OPENS", "FILENOS", "DUPS", "READS", "WRITES", "SEEKS", "STATS", "MMAPS", "FSYNCS",
        "FDSYNCS", "RENAME_SOURCES", "RENAME_TARGETS", "RENAMED_FROM", "MODE", "BYTES_READ",
        "BYTES_WRITTEN", "MAX_BYTE_READ", "MAX_BYTE_WRITTEN", "CONSEC_READS", "CONSEC_WRITES",
        "SEQ_READS", "SEQ_WRITES", "RW_SWITCHES", "MEM_NOT_ALIGNED", "MEM_ALIGNMENT",
        "FILE_NOT_ALIGNED", "FILE_ALIGNMENT", "MAX_READ_TIME_SIZE", "MAX_WRITE_TIME_SIZE",
        "SIZE_READ_0_100", "SIZE_READ_100_1K", "SIZE_READ_1K_10K", "SIZE_READ_10K_100K",
        "SIZE_READ_100K_1M", "SIZE_READ_1M_4M", "SIZE_READ_4M_10M", "SIZE_READ_10M_100M",
        "SIZE_READ_100M_1G", "SIZE_READ_1G_PLUS", "SIZE_WRITE_0_100", "SIZE_WRITE_100_1K",
        "SIZE_WRITE_1K_10K", "SIZE_WRITE_10K_100K", "SIZE_WRITE_100K_1M", "SIZE_WRITE_1M_4M",
        "SIZE_WRITE_4M_10M", "SIZE_WRITE_10M_100M", "SIZE_WRITE_100M_1G", "SIZE_WRITE_1G_PLUS",
        "STRIDE1_STRIDE", "STRIDE2_STRIDE", "STRIDE3_STRIDE", "STRIDE4_STRIDE", "STRIDE1_COUNT",
        "STRIDE2_COUNT", "STRIDE3_COUNT", "STRIDE4_COUNT", "ACCESS1_ACCESS", "ACCESS2_ACCESS",
        "ACCESS3_ACCESS", "ACCESS4_ACCESS", "ACCESS1_COUNT", "ACCESS2_COUNT", "ACCESS3_COUNT",
        "ACCESS4_COUNT", "FASTEST_RANK", "FASTEST_RANK_BYTES", "SLOWEST_RANK", "SLOWEST_RANK_BYTES",
    ],
    floats: USUAL_FLOATS,
    added: &[
        (3, &["F_CLOSE_START_TIMESTAMP", "F_OPEN_END_TIMESTAMP"]),
        (4, &["FILENOS", "DUPS", "RENAME_SOURCES", "RENAME_TARGETS", "RENAMED_FROM"]),
    ],
};

/// Where version 1 of POSIX has four more integers, which count `fopen`, `fread`, `fwrite` and
/// `fseek`.
pub const POSIX_1_STREAMS: Range<usize> = 6..10;

/// The MPI-IO module.
#[rustfmt::skip]
pub const MPIIO: FileModule = FileModule {
    module: Module { id: 2, version: 3 },
    layer: Layer::MPIIO,
    kind: Kind::FILE,
    prefix: "MPIIO",
    integers: &[
        "INDEP_OPENS", "COLL_OPENS", "INDEP_READS", "INDEP_WRITES", "COLL_READS", "COLL_WRITES",
        "SPLIT_READS", "SPLIT_WRITES", "NB_READS", "NB_WRITES", "SYNCS", "HINTS", "VIEWS", "MODE",
        "BYTES_READ", "BYTES_WRITTEN", "RW_SWITCHES", "MAX_READ_TIME_SIZE", "MAX_WRITE_TIME_SIZE",
        "SIZE_READ_AGG_0_100", "SIZE_READ_AGG_100_1K", "SIZE_READ_AGG_1K_10K",
        "SIZE_READ_AGG_10K_100K", "SIZE_READ_AGG_100K_1M", "SIZE_READ_AGG_1M_4M",
        "SIZE_READ_AGG_4M_10M", "SIZE_READ_AGG_10M_100M", "SIZE_READ_AGG_100M_1G",
        "SIZE_READ_AGG_1G_PLUS", "SIZE_WRITE_AGG_0_100", "SIZE_WRITE_AGG_100_1K",
        "SIZE_WRITE_AGG_1K_10K", "SIZE_WRITE_AGG_10K_100K", "SIZE_WRITE_AGG_100K_1M",
        "SIZE_WRITE_AGG_1M_4M", "SIZE_WRITE_AGG_4M_10M", "SIZE_WRITE_AGG_10M_100M",
        "SIZE_WRITE_AGG_100M_1G", "SIZE_WRITE_AGG_1G_PLUS", "ACCESS1_ACCESS", "ACCESS2_ACCESS",
        "ACCESS3_ACCESS", "ACCESS4_ACCESS", "ACCESS1_COUNT", "ACCESS2_COUNT", "ACCESS3_COUNT",
        "ACCESS4_COUNT", "FASTEST_RANK", "FASTEST_RANK_BYTES", "SLOWEST_RANK", "SLOWEST_RANK_BYTES",
    ],
    floats: USUAL_FLOATS,
    added: &[(3, &["F_CLOSE_START_TIMESTAMP", "F_OPEN_END_TIMESTAMP"])],
};

/// The STDIO module.
#[rustfmt::skip]
pub const STDIO: FileModule = FileModule {
    module: Module { id: 9, version: 2 },
    layer: Layer::STDIO,
    kind: Kind::FILE,
    prefix: "STDIO",
    integers: &[
        "OPENS", "FDOPENS", "READS", "WRITES", "SEEKS", "FLUSHES", "BYTES_WRITTEN", "BYTES_READ",
        "MAX_BYTE_READ", "MAX_BYTE_WRITTEN", "FASTEST_RANK", "FASTEST_RANK_BYTES", "SLOWEST_RANK",
        "SLOWEST_RANK_BYTES",
    ],
    floats: &[
        "F_META_TIME", "F_WRITE_TIME", "F_READ_TIME", "F_OPEN_START_TIMESTAMP",
        "F_CLOSE_START_TIMESTAMP", "F_WRITE_START_TIMESTAMP", "F_READ_START_TIMESTAMP",
        "F_OPEN_END_TIMESTAMP", "F_CLOSE_END_TIMESTAMP", "F_WRITE_END_TIMESTAMP",
        "F_READ_END_TIMESTAMP", "F_FASTEST_RANK_TIME", "F_SLOWEST_RANK_TIME",
        "F_VARIANCE_RANK_TIME", "F_VARIANCE_RANK_BYTES",
    ],
    added: &[(2, &["FDOPENS"])],
};

/// The module of HDF5's files.
#[rustfmt::skip]
pub const H5F: FileModule = FileModule {
    module: Module { id: 3, version: 3 },
    layer: Layer::HDF5,
    kind: Kind::FILE,
    prefix: "H5F",
    integers: &["OPENS", "FLUSHES", "USE_MPIIO"],
    floats: &[
        "F_OPEN_START_TIMESTAMP", "F_CLOSE_START_TIMESTAMP", "F_OPEN_END_TIMESTAMP",
        "F_CLOSE_END_TIMESTAMP", "F_META_TIME",
    ],
    added: &[
        (2, &["F_CLOSE_START_TIMESTAMP", "F_OPEN_END_TIMESTAMP"]),
        (3, &["FLUSHES", "USE_MPIIO", "F_META_TIME"]),
    ],
};

/// The module of HDF5's datasets.
#[rustfmt::skip]
pub const H5D: FileModule = FileModule {
    module: Module { id: 4, version: 2 },
    layer: Layer::HDF5,
    kind: Kind::DATASET,
    prefix: "H5D",
    integers: &[
        "FILE_REC_ID", "OPENS", "READS", "WRITES", "FLUSHES", "BYTES_READ", "BYTES_WRITTEN",
        "RW_SWITCHES", "REGULAR_HYPERSLAB_SELECTS", "IRREGULAR_HYPERSLAB_SELECTS", "POINT_SELECTS",
        "MAX_READ_TIME_SIZE", "MAX_WRITE_TIME_SIZE", "SIZE_READ_AGG_0_100", "SIZE_READ_AGG_100_1K",
        "SIZE_READ_AGG_1K_10K", "SIZE_READ_AGG_10K_100K", "SIZE_READ_AGG_100K_1M",
        "SIZE_READ_AGG_1M_4M", "SIZE_READ_AGG_4M_10M", "SIZE_READ_AGG_10M_100M",
        "SIZE_READ_AGG_100M_1G", "SIZE_READ_AGG_1G_PLUS", "SIZE_WRITE_AGG_0_100",
        "SIZE_WRITE_AGG_100_1K", "SIZE_WRITE_AGG_1K_10K", "SIZE_WRITE_AGG_10K_100K",
        "SIZE_WRITE_AGG_100K_1M", "SIZE_WRITE_AGG_1M_4M", "SIZE_WRITE_AGG_4M_10M",
        "SIZE_WRITE_AGG_10M_100M", "SIZE_WRITE_AGG_100M_1G", "SIZE_WRITE_AGG_1G_PLUS",
        "ACCESS1_ACCESS", "ACCESS1_LENGTH_D1", "ACCESS1_LENGTH_D2", "ACCESS1_LENGTH_D3",
        "ACCESS1_LENGTH_D4", "ACCESS1_LENGTH_D5", "ACCESS1_STRIDE_D1", "ACCESS1_STRIDE_D2",
        "ACCESS1_STRIDE_D3", "ACCESS1_STRIDE_D4", "ACCESS1_STRIDE_D5", "ACCESS2_ACCESS",
        "ACCESS2_LENGTH_D1", "ACCESS2_LENGTH_D2", "ACCESS2_LENGTH_D3", "ACCESS2_LENGTH_D4",
        "ACCESS2_LENGTH_D5", "ACCESS2_STRIDE_D1", "ACCESS2_STRIDE_D2", "ACCESS2_STRIDE_D3",
        "ACCESS2_STRIDE_D4", "ACCESS2_STRIDE_D5", "ACCESS3_ACCESS", "ACCESS3_LENGTH_D1",
        "ACCESS3_LENGTH_D2", "ACCESS3_LENGTH_D3", "ACCESS3_LENGTH_D4", "ACCESS3_LENGTH_D5",
        "ACCESS3_STRIDE_D1", "ACCESS3_STRIDE_D2", "ACCESS3_STRIDE_D3", "ACCESS3_STRIDE_D4",
        "ACCESS3_STRIDE_D5", "ACCESS4_ACCESS", "ACCESS4_LENGTH_D1", "ACCESS4_LENGTH_D2",
        "ACCESS4_LENGTH_D3", "ACCESS4_LENGTH_D4", "ACCESS4_LENGTH_D5", "ACCESS4_STRIDE_D1",
        "ACCESS4_STRIDE_D2", "ACCESS4_STRIDE_D3", "ACCESS4_STRIDE_D4", "ACCESS4_STRIDE_D5",
        "ACCESS1_COUNT", "ACCESS2_COUNT", "ACCESS3_COUNT", "ACCESS4_COUNT", "DATASPACE_NDIMS",
        "DATASPACE_NPOINTS", "DATATYPE_SIZE", "CHUNK_SIZE_D1", "CHUNK_SIZE_D2", "CHUNK_SIZE_D3",
        "CHUNK_SIZE_D4", "CHUNK_SIZE_D5", "USE_MPIIO_COLLECTIVE", "USE_DEPRECATED", "FASTEST_RANK",
        "FASTEST_RANK_BYTES", "SLOWEST_RANK", "SLOWEST_RANK_BYTES",
    ],
    floats: USUAL_FLOATS,
    added: &[(2, &["FILE_REC_ID"])],
};
