//! The small types that every other module speaks in.

use core::fmt;

use serde::{Deserialize, Serialize};

/// A duration in nanoseconds.
pub type Nanos = u64;

/// Nanoseconds in a second.
pub const NANOS_PER_SECOND: Nanos = 1_000_000_000;

/// The most ranks of a job. Readers keep something for each, whether or not a log has its data.
pub const RANK_LIMIT: u32 = 1 << 21;

/// A moment, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WallTime(pub u64);

impl WallTime {
    /// The time from `earlier` to this moment, or zero if it is not earlier.
    pub fn since(self, earlier: WallTime) -> Nanos {
        self.0.saturating_sub(earlier.0)
    }
}

/// A rank of the job. A job without ranks has rank 0 alone.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Rank(pub u32);

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Which way data moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

impl Direction {
    /// Both directions, each at its own index.
    pub const BOTH: [Direction; 2] = [Direction::Read, Direction::Write];

    /// Chooses between a thing for reads and its twin for writes.
    #[inline]
    pub fn pick<T>(self, read: T, write: T) -> T {
        match self {
            Direction::Read => read,
            Direction::Write => write,
        }
    }
}

/// Declares a set of numbered names that later releases may extend. It is a number and not an
/// enum, so that a reader keeps the values that it does not know.
macro_rules! open_set {
    ($(#[$meta:meta])* $set:ident { $($(#[$doc:meta])* $item:ident = $id:literal $name:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $set(pub u8);

        impl $set {
            $($(#[$doc])* pub const $item: $set = $set($id);)*

            /// Every value that this release knows.
            pub const KNOWN: &[$set] = &[$($set::$item),*];

            /// The name in JSON and in settings.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($id => $name,)*
                    _ => "unknown",
                }
            }
        }
    };
}
pub(crate) use open_set;

open_set! {
    /// The kind of a call that had not returned.
    Operation {
        /// Any read.
        READ = 1 "read",
        /// Any write.
        WRITE = 2 "write",
        /// Any open.
        OPEN = 3 "open",
        /// Any close.
        CLOSE = 4 "close",
        /// A flush or a sync.
        SYNC = 5 "sync",
        /// Any other call on a file or a name.
        METADATA = 6 "metadata",
        /// A copy to, from or within a device.
        COPY = 7 "copy",
        /// The start of a device's driver or context.
        SETUP = 8 "setup",
        /// The making of a connection.
        CONNECT = 9 "connect",
        /// The look-up of a host's name.
        LOOK_UP = 10 "lookup",
    }
}

impl From<Direction> for Operation {
    #[inline]
    fn from(direction: Direction) -> Self {
        direction.pick(Operation::READ, Operation::WRITE)
    }
}
