//! What can be declared of a layer.

use super::kind::Kind;
use crate::Counter;

/// An interface through which calls were seen. It is a number and not an enum, so that a reader
/// keeps the layers that it does not know.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Layer(pub u8);

/// All that the tools know of a layer, besides its number and its name.
pub struct Declaration {
    /// Its name in prose.
    pub title: &'static str,
    /// Where its calls go.
    pub beneath: Beneath,
    /// The counters that its totals show even at zero, which then means "none" and not "not
    /// counted". Any other shows once it is not zero.
    pub counters: &'static [&'static [Counter]],
    /// Counters of its own that the report lists among its operations.
    pub operations: &'static [&'static [Counter]],
    /// Whether a summary's JSON has it even if the job did not use it.
    pub is_always_listed: bool,
    /// Whether its hooks pass each transfer's offset and buffer, so that alignment is counted.
    pub follows_offsets: bool,
    /// The named arrays within its files, if it reads and writes those and not the files
    /// themselves.
    pub arrays: Option<Arrays>,
    /// The FUSE file system to which it is a faster way, if it is one.
    pub bypasses: Option<Bypass>,
    /// The advice on calls that are too small, if the general one does not fit. `{verb}` and
    /// `{Verb}` stand for "read" or "write".
    pub small_calls_advice: Option<&'static str>,
    /// How to make its calls collective, if it lies on MPI-IO.
    pub collective_advice: Option<&'static str>,
    /// The endings by which its files' names are known in a log that lacks the layer.
    pub suffixes: &'static [&'static str],
    /// Darshan's modules for its records. The `darshan` crate must have a mapping for each.
    pub darshan: &'static [&'static str],
}

impl Declaration {
    /// What a declaration leaves unsaid.
    pub(super) const DEFAULT: Declaration = Declaration {
        title: "",
        beneath: Beneath::Nothing,
        counters: &[],
        operations: &[],
        is_always_listed: false,
        follows_offsets: false,
        arrays: None,
        bypasses: None,
        small_calls_advice: None,
        collective_advice: None,
        suffixes: &[],
        darshan: &[],
    };
}

/// Where a layer's calls go. That decides which figures may be added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Beneath {
    /// Straight to the kernel, as its reads, writes and metadata calls.
    Kernel,
    /// Through this layer or one beneath it, which counts the same I/O again.
    Layer(Layer),
    /// By a way of their own, or else through this layer.
    Fallback(Layer),
    /// By a way that no other layer sees.
    Nothing,
}

/// The named arrays within a layer's files. Each has records of its own, under its file's name, a
/// colon and its own name.
pub struct Arrays {
    /// The kind of those records. Its name is the word for one array.
    pub kind: Kind,
    /// The word for several, in prose and in JSON.
    pub plural: &'static str,
}

/// A FUSE file system that a layer bypasses.
pub struct Bypass {
    /// Its name in prose.
    pub title: &'static str,
    /// The type of its mounts.
    pub mount_type: &'static str,
    /// What is added to the advice on small or scattered calls that went through FUSE.
    pub advice: &'static str,
}
