//! The part of a segment that describes its process's mapped files. Any thread of the process may
//! change it, and so may the helper, so every sum in it is added to atomically. Moments are
//! nanoseconds of the monotonic clock, which is also that of the kernel's page-fault events.

use super::cells::{Link, Plain, U32, U64};

/// The lists among which mappings are divided by their address.
pub const BUCKETS: usize = 64;

/// A process's mappings of counted files.
#[derive(zerocopy::FromBytes)]
#[repr(C)]
pub struct Mappings {
    /// The mappings, live and recent.
    pub buckets: [Link<Mapping>; BUCKETS],
    /// Their files, newest first.
    pub files: Link<MappedFile>,
    /// How many are live.
    pub live: U32,
    /// Grows with each change to a mapping, by a release that follows the change.
    pub changes: U32,
    /// The bytes of files in those that are live.
    pub live_bytes: U64,
    /// Since when some mapping has been live.
    pub live_since: U64,
    /// The latest end of a mapping whose place another has taken.
    pub forgotten: U64,
    /// The kernel's totals for the process when they were last read, as a `Usage` has them.
    pub latest: [U64; 3],
    /// The part of them from times when no mapping was live.
    pub skipped: [U64; 3],
    /// The major faults that the helper saw elsewhere, as in libraries, while one was.
    pub other_faults: U64,
}

/// One call's range of addresses.
#[derive(zerocopy::FromBytes)]
#[repr(C)]
pub struct Mapping {
    /// The next of its bucket.
    pub next: Link<Mapping>,
    /// Its file.
    pub file: Link<MappedFile>,
    /// Its first address.
    pub start: U64,
    /// Its length.
    pub len: U64,
    /// Where it starts in the file.
    pub offset: U64,
    /// The part of its length that the file had when it was mapped.
    pub stored: U64,
    /// The bytes of that part that the page cache lacked at the last look.
    pub uncached: U64,
    /// When it was made.
    pub from: U64,
    /// When it ended, [`LIVE`], or zero while it is being filled in. It is stored last.
    pub until: U64,
}

/// The [`Mapping::until`] of one that has not ended.
pub const LIVE: u64 = u64::MAX;

/// What is known of the mappings that one shard made of one name.
#[derive(zerocopy::FromBytes)]
#[repr(C)]
pub struct MappedFile {
    /// The file before.
    pub next: Link<MappedFile>,
    /// Bits of [`mark`].
    pub marks: U32,
    /// Its `Place`.
    pub place: U64,
    /// One more than the highest offset that was mapped.
    pub extent: U64,
    /// The bytes that were mapped, with a range that came twice in a row counted once.
    pub stored: U64,
    /// The bytes of them that the page cache lacked, when they were mapped or later.
    pub uncached: U64,
    /// The bytes that came into the page cache while they were mapped.
    pub fetched: U64,
    /// By how much that may be short, since only a sample of pages was looked at.
    pub doubt: U64,
    /// The last range that was looked at: its offset, its length, its uncached bytes, and when.
    pub last_look: [U64; 4],
    /// The major faults that the helper saw in it.
    pub faults: U64,
    /// Those of them that came shortly after the address of their thread's last.
    pub forward: U64,
    /// Those of them whose start it saw too.
    pub timed: U64,
    /// The faults that those stand for, and the nanoseconds of all these.
    pub timing: [U64; 2],
}

/// Bits of [`MappedFile::marks`].
pub mod mark {
    /// Stores to a mapping of it go to the file.
    pub const WRITABLE: u32 = 1;
    /// The kernel does not say which of its pages are cached.
    pub const BLIND: u32 = 2;
    /// It was only partly cached at a look, so pages may have been fetched, evicted and fetched again.
    pub const PARTLY_CACHED: u32 = 4;
    /// A mapping of it was looked at when it ended, or when its process did.
    pub const SETTLED: u32 = 8;
    /// A mapping of it was synced.
    pub const SYNCED: u32 = 16;
}

// SAFETY: each field of the three is an atomic integer, or is made of them.
unsafe impl Plain for Mappings {}
// SAFETY: as above.
unsafe impl Plain for Mapping {}
// SAFETY: as above.
unsafe impl Plain for MappedFile {}
