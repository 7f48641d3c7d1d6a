//! The mapping of the MPI-IO layer.

use logfile::Counter::*;

use super::module::{FileModule, USUAL_FLOATS};

/// The MPI-IO module.
#[rustfmt::skip]
pub const MPIIO: FileModule = FileModule {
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
    sums: &[
        (Opens, &[IndependentOpens, CollectiveOpens]),
        (Reads, &[IndependentReads, CollectiveReads, SplitReads, NonblockingReads]),
        (Writes, &[IndependentWrites, CollectiveWrites, SplitWrites, NonblockingWrites]),
    ],
    ..FileModule::named("MPI-IO", 3)
};
