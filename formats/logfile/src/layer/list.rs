//! The declaration of every layer. A layer's number is stored in logs, so it never changes: layers
//! of files count up from 0, and those of devices from 128. Those in which no hook counts
//! go down from 255.

use super::declaration::{Arrays, Beneath, Bypass, Declaration, Layer};
use super::kind::Kind;
use crate::Counter::{self, *};

macro_rules! layers {
    ($($(#[$doc:meta])* $layer:ident = $number:literal $name:literal { $($field:ident: $value:expr,)* })*) => {
        impl Layer {
            $($(#[$doc])* pub const $layer: Layer = Layer($number);)*

            /// Every layer that this release knows.
            pub const KNOWN: &[Layer] = &[$(Layer::$layer),*];

            /// The name in JSON and in settings.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($number => $name,)*
                    _ => "unknown",
                }
            }

            /// What is declared of it.
            pub const fn declaration(self) -> &'static Declaration {
                match self.0 {
                    $($number => &const { Declaration { $($field: $value,)* ..Declaration::DEFAULT } },)*
                    _ => &UNKNOWN,
                }
            }
        }
    };
}

/// A later release's layer is taken to lie on POSIX, so that nothing is counted twice.
const UNKNOWN: Declaration =
    Declaration { beneath: Beneath::Fallback(Layer::POSIX), ..Declaration::DEFAULT };

/// Opens, reads and writes, with their bytes, their times and their first and last moments.
const BASICS: &[Counter] = Opens.through(LastClose);
/// The slowest read and write.
const SLOWEST: &[Counter] = SlowestReadTime.through(SlowestWriteSize);
/// The histograms of sizes.
const SIZES: &[Counter] = ReadSize0.through(WriteSize9);
/// Calls that failed.
const FAILURES: &[Counter] = FailedLookups.through(FailedOther);

const BATCH_ADVICE: &str =
    "Join neighbouring requests to {verb} 1 MiB or more at a time, or submit them in batches.";

layers! {
    /// Calls on descriptors and paths, synchronous or not.
    POSIX = 0 "posix" {
        title: "POSIX",
        beneath: Beneath::Kernel,
        counters: &[
            BASICS, SLOWEST, SIZES, FAILURES, ReadExtent.through(Stats), &[Dups, Filenos],
            Fsyncs.through(BytesCloned), &[Advice, AdviceTime],
        ],
        is_always_listed: true,
        follows_offsets: true,
        darshan: &["POSIX"],
    }
    /// Calls on C streams. The C library makes their system calls itself, past the POSIX hooks.
    STDIO = 1 "stdio" {
        title: "STDIO",
        beneath: Beneath::Kernel,
        counters: &[BASICS, FAILURES, &[ReadExtent, WriteExtent, Seeks, Fdopens, Flushes, SyncTime]],
        is_always_listed: true,
        darshan: &["STDIO"],
    }
    /// `MPI_File` calls.
    MPIIO = 2 "mpiio" {
        title: "MPI-IO",
        beneath: Beneath::Layer(Layer::POSIX),
        counters: &[
            BASICS, SLOWEST, SIZES, FAILURES, &[Switches, Mode, SyncTime],
            IndependentOpens.through(Views),
        ],
        is_always_listed: true,
        darshan: &["MPI-IO"],
    }
    /// cuFile calls.
    CUFILE = 3 "cufile" {
        title: "cuFile",
        beneath: Beneath::Fallback(Layer::POSIX),
        counters: &[BASICS, SLOWEST, SIZES, FAILURES, FallbackBytes.through(CapturedTransfers)],
        follows_offsets: true,
        small_calls_advice: Some(BATCH_ADVICE),
    }
    /// HDF5's calls on files and datasets.
    HDF5 = 4 "hdf5" {
        title: "HDF5",
        beneath: Beneath::Layer(Layer::MPIIO),
        counters: &[BASICS, SLOWEST, SIZES, &[Flushes], RegularSelections.through(PointSelections)],
        arrays: Some(Arrays { kind: Kind::DATASET, plural: "datasets" }),
        small_calls_advice: Some(
            "{Verb} whole chunks or large hyperslabs in each call, and enlarge the chunk cache \
             (H5Pset_chunk_cache; rdcc_nbytes in h5py)."
        ),
        collective_advice: Some(
            "Ask for collective transfers with H5Pset_dxpl_mpio(H5FD_MPIO_COLLECTIVE), and for \
             collective metadata with H5Pset_all_coll_metadata_ops and H5Pset_coll_metadata_write."
        ),
        suffixes: &[".h5", ".hdf5"],
        darshan: &["H5F", "H5D"],
    }
    /// 3FS's USRBIO requests.
    USRBIO = 5 "usrbio" {
        title: "USRBIO",
        beneath: Beneath::Nothing,
        follows_offsets: true,
        bypasses: Some(Bypass {
            title: "3FS",
            mount_type: "fuse.hf3fs",
            advice: "These files are on 3FS, where each call passes through FUSE: its USRBIO \
                     interface (hf3fs_prep_io) takes many requests at once and bypasses that.",
        }),
        small_calls_advice: Some(BATCH_ADVICE),
    }
    /// PnetCDF's calls on files and variables.
    PNETCDF = 6 "pnetcdf" {
        title: "PnetCDF",
        beneath: Beneath::Layer(Layer::MPIIO),
        counters: &[
            BASICS, SLOWEST, SIZES, FailedReads.through(FailedOther), &[Switches],
            IndependentReads.through(CollectiveWrites), NonblockingReads.through(Syncs),
            Creates.through(BputVarn),
        ],
        operations: &[&[Creates], IndependentWaits.through(FailedWaits), PutVar.through(BputVarn)],
        arrays: Some(Arrays { kind: Kind::VARIABLE, plural: "variables" }),
        small_calls_advice: Some(
            "{Verb} larger subarrays in each call, or post non-blocking requests and let one \
             ncmpi_wait_all join them."
        ),
        collective_advice: Some(
            "Stay in PnetCDF's collective mode: leave out ncmpi_begin_indep_data, and use the \
             functions that end in _all, such as ncmpi_put_vara_all and ncmpi_wait_all."
        ),
        darshan: &["PNETCDF_FILE", "PNETCDF_VAR"],
    }
    /// TCP connections that the job made, and its look-ups of names. Its records are of peers.
    NETWORK = 7 "network" {
        title: "Network",
        counters: &[Connections.through(RoundTripTime), FAILURES],
        operations: &[&[Connections, Lookups, RoundTrips]],
    }
    /// Mapped files. Its reads are the page faults that went to storage, its written bytes are those
    /// that were dirtied, and its write time is that of `msync`.
    MMAP = 8 "mmap" {
        title: "mmap",
        counters: &[&[Mmaps, SyncTime], Msyncs.through(UntimedFaults)],
    }

    /// CUDA's copies and waits, each once, by whichever interface they came.
    CUDA = 128 "cuda" {
        title: "CUDA",
    }
    /// Those of them that were seen as calls of CUDA's runtime, with the time in those.
    CUDA_RUNTIME = 129 "cuda_runtime" {
        title: "CUDA runtime",
        beneath: Beneath::Layer(Layer::CUDA),
    }
    /// OpenCL's copies and waits.
    OPENCL = 130 "opencl" {
        title: "OpenCL",
    }

    /// Reads and writes of regular files, as the node's service counts them in the kernel. It sees
    /// the I/O of all other layers again, and is never added to them. Its records are of mounts.
    KERNEL = 254 "kernel" {
        title: "Kernel",
        counters: &[Reads.through(WriteTime)],
    }
    /// Facts about a rank's processes. Only a rank's totals have this layer.
    PROCESS = 255 "process" {
        title: "PROCESS",
        counters: &[Processes.through(StorageBytesWritten)],
    }
}
