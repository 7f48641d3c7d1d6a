//! The kinds of record.

use crate::units::open_set;

open_set! {
    /// What a record's name stands for. Where two records disagree, the higher number wins.
    Kind {
        /// A name on which every call failed.
        MISSING = 0 "missing",
        /// A name that was never opened or examined, such as one that was only removed.
        UNEXAMINED = 1 "unexamined",
        /// A folder.
        DIRECTORY = 2 "directory",
        /// A block device.
        BLOCK_DEVICE = 3 "block_device",
        /// A regular file.
        FILE = 4 "file",
        /// An HDF5 dataset, named by its file, a colon and its path in that.
        DATASET = 5 "dataset",
        /// A PnetCDF variable, named by its file, a colon and its name in that.
        VARIABLE = 6 "variable",
        /// A peer on the network, named by its host, a colon and its port; or a host that was only
        /// looked up.
        PEER = 7 "peer",
        /// Files at or below the named folder that have no record of their own.
        POOL = 128 "pool",
        /// All excluded files together, under the empty name. They are not in the ranks' totals.
        EXCLUDED = 129 "excluded",
    }
}

impl Kind {
    /// Whether the record stands for many files.
    pub fn is_pooled(self) -> bool {
        self >= Kind::POOL
    }
}
