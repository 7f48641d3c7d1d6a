//! Why a log cannot be read.

/// Why a log cannot be read. Each message completes a sentence that starts with the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The file has no bytes.
    #[error("is empty")]
    Empty,
    /// The file does not start with the magic number.
    #[error("is not an iolens log")]
    Foreign,
    /// The file ends inside its header.
    #[error("is cut short at byte {0}, inside its header; copy it again")]
    CutInHeader(u64),
    /// The file is shorter than its header says.
    #[error("is cut short at byte {have} of {want}; copy it again")]
    Cut {
        /// The file's length.
        have: u64,
        /// The length in the header.
        want: u64,
    },
    /// The file is of a later format.
    #[error("has format version {0}, which is newer than this iolens; upgrade iolens")]
    Newer(u32),
    /// Reading it would take far more time or memory than a job's log of its size does.
    #[error("unpacks to far more than any real log of its size, so it is not read")]
    Excessive,
    /// The bytes are not those that were written.
    #[error("is damaged: {0}; copy it again")]
    Damaged(&'static str),
}
