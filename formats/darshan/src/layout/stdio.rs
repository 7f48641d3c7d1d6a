//! The mapping of the STDIO layer.

use super::module::FileModule;

/// The STDIO module.
#[rustfmt::skip]
pub const STDIO: FileModule = FileModule {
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
    ..FileModule::named("STDIO", 2)
};
