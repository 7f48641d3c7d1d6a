//! The facts of Darshan's log format 3.41, with the module versions of its release 3.5.0.
//!
//! A log is a plain header and then zlib regions: the job, the names, and one region per module.
//! All numbers are 64 bits wide unless said otherwise, and iolens writes them little-endian.

use logfile::Layer;

/// The header's first field.
pub const VERSION: [u8; 8] = *b"3.41\0\0\0\0";
/// The header's second field, which also tells the byte order.
pub const MAGIC: u64 = 6_567_223;
/// The header's code for zlib.
pub const ZLIB: u8 = 0;
/// How many modules the header has room for.
pub const MAX_MODULES: usize = 64;
/// Version, magic, compression, partial flags, the names' region, then each module's region, then
/// each module's 32-bit version.
pub const HEADER_SIZE: usize = 48 + MAX_MODULES * (16 + 4);
/// The most bytes of the job's region: seven numbers, the metadata, the command and the mounts.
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

/// A module's place in the header.
#[derive(Clone, Copy, Debug)]
pub struct Module {
    /// Its index in the header's arrays, and its bit among the partial flags.
    pub id: usize,
    /// The version of its records.
    pub version: u32,
}

/// Records of id, rank, bin width in seconds, number of bins, two unused pointers, then the bytes
/// written in each bin and the bytes read in each.
pub const HEATMAP: Module = Module { id: 15, version: 1 };

/// A module whose records are a file's id, a rank, integers and floats.
#[derive(Debug)]
pub struct FileModule {
    /// Its place in the header.
    pub module: Module,
    /// The layer that it stands for.
    pub layer: Layer,
    /// What its counters' names start with, and its heat map's name ends with.
    pub prefix: &'static str,
    /// Its integer counters in order, less the prefix.
    pub integers: &'static [&'static str],
    /// Its floating-point counters in order, less the prefix.
    pub floats: &'static [&'static str],
}

/// The modules of file records, by id.
pub const FILE_MODULES: [&FileModule; 3] = [&POSIX, &MPIIO, &STDIO];

/// The floating-point counters of both these modules, in their order.
#[rustfmt::skip]
const POSIX_AND_MPIIO_FLOATS: &[&str] = &[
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
    floats: POSIX_AND_MPIIO_FLOATS,
};

/// The MPI-IO module.
#[rustfmt::skip]
pub const MPIIO: FileModule = FileModule {
    module: Module { id: 2, version: 3 },
    layer: Layer::MPIIO,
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
    floats: POSIX_AND_MPIIO_FLOATS,
};

/// The STDIO module.
#[rustfmt::skip]
pub const STDIO: FileModule = FileModule {
    module: Module { id: 9, version: 2 },
    layer: Layer::STDIO,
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
};
