//! The mapping of the PnetCDF layer.

use logfile::Counter::*;
use logfile::{Counters, Kind};

use super::module::{FileModule, USUAL_FLOATS};

/// The module of PnetCDF's files.
#[rustfmt::skip]
pub const FILE: FileModule = FileModule {
    integers: &[
        "CREATES", "OPENS", "REDEFS", "INDEP_WAITS", "COLL_WAITS", "SYNCS", "BYTES_READ",
        "BYTES_WRITTEN", "WAIT_FAILURES",
    ],
    floats: &[
        "F_OPEN_START_TIMESTAMP", "F_CLOSE_START_TIMESTAMP", "F_WAIT_START_TIMESTAMP",
        "F_OPEN_END_TIMESTAMP", "F_CLOSE_END_TIMESTAMP", "F_WAIT_END_TIMESTAMP", "F_META_TIME",
        "F_WAIT_TIME",
    ],
    added: &[
        (2, &["F_CLOSE_START_TIMESTAMP", "F_OPEN_END_TIMESTAMP"]),
        (3, &[
            "CREATES", "REDEFS", "INDEP_WAITS", "COLL_WAITS", "SYNCS", "BYTES_READ",
            "BYTES_WRITTEN", "WAIT_FAILURES", "F_WAIT_START_TIMESTAMP", "F_WAIT_END_TIMESTAMP",
            "F_META_TIME", "F_WAIT_TIME",
        ]),
    ],
    // Independent and collective opens.
    joined: Some((3, "OPENS")),
    // As the layer's bytes, these would count the variables' a second time.
    renamed: &[("BYTES_READ", LibraryBytesRead), ("BYTES_WRITTEN", LibraryBytesWritten)],
    sums: &[(Opens, &[Creates])],
    derive: share_out_waits,
    legend: &[("*_WAITS, F_WAIT_TIME", "waits for non-blocking requests, which do their I/O")],
    ..FileModule::named("PNETCDF_FILE", 3)
};

/// The module of PnetCDF's variables.
#[rustfmt::skip]
pub const VAR: FileModule = FileModule {
    kind: Kind::VARIABLE,
    integers: &[
        "FILE_REC_ID", "OPENS", "INDEP_READS", "INDEP_WRITES", "COLL_READS", "COLL_WRITES",
        "NB_READS", "NB_WRITES", "BYTES_READ", "BYTES_WRITTEN", "RW_SWITCHES", "PUT_VAR",
        "PUT_VAR1", "PUT_VARA", "PUT_VARS", "PUT_VARM", "PUT_VARN", "PUT_VARD", "GET_VAR",
        "GET_VAR1", "GET_VARA", "GET_VARS", "GET_VARM", "GET_VARN", "GET_VARD", "IPUT_VAR",
        "IPUT_VAR1", "IPUT_VARA", "IPUT_VARS", "IPUT_VARM", "IPUT_VARN", "IGET_VAR", "IGET_VAR1",
        "IGET_VARA", "IGET_VARS", "IGET_VARM", "IGET_VARN", "BPUT_VAR", "BPUT_VAR1", "BPUT_VARA",
        "BPUT_VARS", "BPUT_VARM", "BPUT_VARN", "MAX_READ_TIME_SIZE", "MAX_WRITE_TIME_SIZE",
        "SIZE_READ_AGG_0_100", "SIZE_READ_AGG_100_1K", "SIZE_READ_AGG_1K_10K",
        "SIZE_READ_AGG_10K_100K", "SIZE_READ_AGG_100K_1M", "SIZE_READ_AGG_1M_4M",
        "SIZE_READ_AGG_4M_10M", "SIZE_READ_AGG_10M_100M", "SIZE_READ_AGG_100M_1G",
        "SIZE_READ_AGG_1G_PLUS", "SIZE_WRITE_AGG_0_100", "SIZE_WRITE_AGG_100_1K",
        "SIZE_WRITE_AGG_1K_10K", "SIZE_WRITE_AGG_10K_100K", "SIZE_WRITE_AGG_100K_1M",
        "SIZE_WRITE_AGG_1M_4M", "SIZE_WRITE_AGG_4M_10M", "SIZE_WRITE_AGG_10M_100M",
        "SIZE_WRITE_AGG_100M_1G", "SIZE_WRITE_AGG_1G_PLUS", "ACCESS1_ACCESS", "ACCESS1_LENGTH_D1",
        "ACCESS1_LENGTH_D2", "ACCESS1_LENGTH_D3", "ACCESS1_LENGTH_D4", "ACCESS1_LENGTH_D5",
        "ACCESS1_STRIDE_D1", "ACCESS1_STRIDE_D2", "ACCESS1_STRIDE_D3", "ACCESS1_STRIDE_D4",
        "ACCESS1_STRIDE_D5", "ACCESS2_ACCESS", "ACCESS2_LENGTH_D1", "ACCESS2_LENGTH_D2",
        "ACCESS2_LENGTH_D3", "ACCESS2_LENGTH_D4", "ACCESS2_LENGTH_D5", "ACCESS2_STRIDE_D1",
        "ACCESS2_STRIDE_D2", "ACCESS2_STRIDE_D3", "ACCESS2_STRIDE_D4", "ACCESS2_STRIDE_D5",
        "ACCESS3_ACCESS", "ACCESS3_LENGTH_D1", "ACCESS3_LENGTH_D2", "ACCESS3_LENGTH_D3",
        "ACCESS3_LENGTH_D4", "ACCESS3_LENGTH_D5", "ACCESS3_STRIDE_D1", "ACCESS3_STRIDE_D2",
        "ACCESS3_STRIDE_D3", "ACCESS3_STRIDE_D4", "ACCESS3_STRIDE_D5", "ACCESS4_ACCESS",
        "ACCESS4_LENGTH_D1", "ACCESS4_LENGTH_D2", "ACCESS4_LENGTH_D3", "ACCESS4_LENGTH_D4",
        "ACCESS4_LENGTH_D5", "ACCESS4_STRIDE_D1", "ACCESS4_STRIDE_D2", "ACCESS4_STRIDE_D3",
        "ACCESS4_STRIDE_D4", "ACCESS4_STRIDE_D5", "ACCESS1_COUNT", "ACCESS2_COUNT", "ACCESS3_COUNT",
        "ACCESS4_COUNT", "NDIMS", "NPOINTS", "DATATYPE_SIZE", "IS_RECORD_VAR", "FASTEST_RANK",
        "FASTEST_RANK_BYTES", "SLOWEST_RANK", "SLOWEST_RANK_BYTES",
    ],
    floats: USUAL_FLOATS,
    renamed: &[("NDIMS", Dimensions), ("NPOINTS", Elements)],
    sums: &[
        (Reads, &[IndependentReads, CollectiveReads, NonblockingReads]),
        (Writes, &[IndependentWrites, CollectiveWrites, NonblockingWrites]),
    ],
    legend: &[
        ("INDEP_*, COLL_*, NB_*", "independent, collective and non-blocking calls"),
        ("*PUT_VAR*, *GET_VAR*", "calls of the functions with these names"),
        ("NDIMS, NPOINTS, DATATYPE_SIZE, IS_RECORD_VAR", "the variable's shape"),
        ("FILE_REC_ID", "the record id of the variable's file"),
    ],
    ..FileModule::named("PNETCDF_VAR", 1)
};

/// The time in waits is time in reads and writes. Darshan does not say in which, so it goes by the
/// file's bytes.
fn share_out_waits(counters: &mut Counters) {
    let [time, read, written] =
        [WaitTime, LibraryBytesRead, LibraryBytesWritten].map(|of| u128::from(counters[of]));
    let reading = (time * read).checked_div(read + written).unwrap_or(0);
    counters.add(ReadTime, reading as u64);
    counters.add(WriteTime, (time - reading) as u64);
}
