//! Why data did not reach its log.

use alloc::string::String;
use alloc::vec::Vec;

use job::Destination;
use sys::dir::{Errno, Reason, shown};

/// Why data could not be delivered.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The log folder cannot be written.
    #[error("cannot write the log in {}: {}", shown(.0), Reason(*.1))]
    Folder(Vec<u8>, Errno),
    /// The log that the data belongs in cannot be read, and must not be overwritten.
    #[error("cannot add to {}, which {}", shown(.0), .1)]
    Log(Vec<u8>, logfile::Error),
    /// The spool cannot be read.
    #[error("cannot read a job's data in {}: {}", .0, Reason(*.1))]
    Spool(String, Errno),
}

/// Why work at a job's place ended early.
#[derive(Clone, Debug)]
pub(super) enum Setback {
    System(Errno),
    /// The file with this name is not a sound log.
    Log(String, logfile::Error),
}

impl From<Errno> for Setback {
    fn from(error: Errno) -> Self {
        Setback::System(error)
    }
}

impl Setback {
    pub fn in_folder(self, Destination { folder, .. }: &Destination) -> Failure {
        match self {
            Setback::System(error) => Failure::Folder(folder.clone(), error),
            Setback::Log(name, error) => {
                Failure::Log([&folder[..], b"/", name.as_bytes()].concat(), error)
            }
        }
    }
}
