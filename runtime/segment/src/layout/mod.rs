//! The segment's layout. The process that wrote a segment may be long dead when another reads it,
//! so any change here needs a new [`VERSION`].
//!
//! A segment is a [`Header`] and objects that point at each other by [`Ref`]. Nothing is ever moved
//! or freed. An object is filled in, then published by a release store to a [`Link`]; every other
//! field is relaxed, since only one shard writes it.

mod cells;
pub mod mappings;

use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use logfile::{CallKind, Figure, Latencies, Layer, Operation, RenameKind, Shape, WallTime};
use sys::atomic::{AtomicU32, AtomicU64};
use sys::clock::{Anchor, Ticks};

pub use cells::{Link, Plain, Ref, U8, U16, U32, U64};

/// [`Header::magic`]: the letters `iolseg`, the layout's version, and the number of layers, on which
/// the layout depends. The top bit tells the larger chunks of aarch64, whose programs may run under
/// emulation beside the node's own.
pub const MAGIC: u64 = u64::from_le_bytes(*b"iolseg\0\0")
    | VERSION << 48
    | (Layer::OF_CALLS.len() as u64) << 56
    | (cfg!(target_arch = "aarch64") as u64) << 63;
/// The layout's version.
pub const VERSION: u64 = 8;

/// The number of metrics in a layer's time series, rounded up to a power of two.
pub const METRICS: usize = 4;

macro_rules! plain {
    ($($(#[$meta:meta])* pub struct $name:ident { $($body:tt)* })*) => {$(
        $(#[$meta])*
        #[derive(zerocopy::FromBytes)]
        #[repr(C)]
        pub struct $name { $($body)* }
        // SAFETY: each field below is an atomic integer, or is made of them.
        unsafe impl Plain for $name {}
    )*};
}

/// Values of [`Header::state`].
pub mod state {
    /// Running, or killed if nothing holds its lock.
    pub const RUNNING: u32 = 0;
    /// In a call that ends the image without an exit handler, such as `exec`.
    pub const LEAVING: u32 = 1;
    /// Done counting.
    pub const ENDED: u32 = 2;
}

/// Bits of [`Header::flags`].
pub mod flag {
    /// The process started MPI.
    pub const MPI: u32 = 1;
    /// Some chunks are private memory, which no other process can read.
    pub const SPILLED: u32 = 2;
    /// The job's log needs this segment even if it has no data, to know that the rank ended.
    pub const OWED: u32 = 4;
    /// It goes on from an earlier segment of the same image.
    pub const SEQUEL: u32 = 8;
    /// The process made asynchronous requests, which may be in flight with no note here.
    pub const REQUESTS: u32 = 16;
    /// Its lead thread has started a GPU or MPI.
    pub const DRIVER: u32 = 1 << 8;
}

/// Bits of [`Node::flags`].
pub mod rule {
    /// Calls here go to the one total of excluded files.
    pub const EXCLUDED: u8 = 1;
    /// Names here stand for a descriptor, as `/dev/stdout` does.
    pub const ALIAS: u8 = 2;
    /// This is `/dev/shm`, where runtimes keep memory under names of their own.
    pub const SHARED_MEMORY: u8 = 4;
    /// The next open must look closer: this is a file whose layout on Lustre is not known for good,
    /// or a folder that may be a link.
    pub const LOOK_WANTED: u8 = 8;
    /// With that, which of the process's devices it is on.
    pub const DEVICE: u8 = 0xf0;
    /// Those that a folder's children have too.
    pub const INHERITED: u8 = EXCLUDED | ALIAS;
}

plain! {
    /// The start of a segment.
    pub struct Header {
        /// [`MAGIC`], stored last, once the file is locked and the rest is filled in.
        pub magic: AtomicU64,
        /// One of [`state`].
        pub state: U32,
        /// Bits of [`flag`].
        pub flags: AtomicU32,
        /// How many chunks lie in the file.
        pub shared_chunks: AtomicU32,
        /// The process id.
        pub pid: U32,
        /// The id of its lead thread, or zero in a worker process.
        pub lead: U32,
        /// The rank and the number of ranks, which MPI may correct.
        pub world: [U32; 2],
        /// The process's `Origin`, in postcard.
        pub origin: Link<U8>,
        /// Its length.
        pub origin_len: U32,
        /// When the process started, on the wall clock.
        pub start: U64,
        /// The first anchor of its clock.
        pub first_anchor: AnchorCell,
        /// The anchor taken when the segment was made, and then when it ended.
        pub last_anchor: AnchorCell,
        /// The name `/`.
        pub root: Link<Node>,
        /// The holder of the excluded files' records.
        pub excluded: Link<Node>,
        /// The shards.
        pub shards: Link<ShardLog>,
        /// The time series, newest page first.
        pub pages: Link<Page>,
        /// Counters of the process layer. Any thread adds to them, atomically.
        pub counters: Link<Extra>,
        /// Calls that found no memory to be counted in. Any thread adds to it, atomically.
        pub lost_calls: U64,
        /// Its mappings of counted files.
        pub mappings: Link<mappings::Mappings>,
        /// The blocks of all threads' traces, newest first.
        pub traces: Link<TraceBlock>,
        /// Those of the job's changes of links that this process made, and that outdate nothing it
        /// knows. Any thread adds to it, atomically.
        pub harmless_link_changes: U32,
        /// The count of the other changes when a path was last followed.
        pub seen_link_changes: U32,
        /// How often that count was found to have moved. Any thread adds to it, atomically.
        pub link_epoch: U32,
        /// The number of the user's rules that include, and that exclude.
        pub rules: [U16; 2],
        /// Open streams on counted files that inlined `getc` or `putc` use, whose latest bytes only
        /// the process knows. Any thread changes it, atomically.
        pub inlined_streams: AtomicU32,
        /// As in [`ShardLog`], for the threads that have no shard.
        pub is_piping: U32,
        /// The holder of the peers' names, once there are any.
        pub peers: Link<Node>,
        /// The mounts, latest first.
        pub mounts: Link<MountPoint>,
        /// The highest number of a mount's node. Any thread raises it, atomically.
        pub last_mount_point: U32,
        /// How often the table of mounts was read. Any thread adds to it, atomically.
        pub mount_readings: U32,
        /// The nanoseconds on a core of the children that it has waited for, once it has ended.
        pub childrens_time: U64,
        /// Its renames, latest first.
        pub renames: Link<Rename>,
        /// Their number of each kind. Any thread adds to them, atomically.
        pub noted_renames: [U32; RenameKind::KNOWN.len()],
        /// It grows before and after records go to another name. Any thread adds to it, atomically.
        pub moves: U32,
        /// The node that last got a hard link, above that of the link.
        pub last_link: U64,
    }

    /// A change of name.
    pub struct Rename {
        /// The one before.
        pub next: Link<Rename>,
        /// The old name.
        pub from: Link<Node>,
        /// The new one.
        pub to: Link<Node>,
        /// A `RenameKind`.
        pub kind: U8,
        /// When it was last made, in ticks. Any thread raises it, atomically.
        pub at: U64,
    }

    /// A mount.
    pub struct MountPoint {
        /// The one before.
        pub next: Link<MountPoint>,
        /// Where it is mounted.
        pub node: Link<Node>,
        /// Its type, which is empty for one of the kernel's own.
        pub fs_type: Link<Text>,
    }

    /// One shard's calls on one mount.
    pub struct LoadTally {
        /// The shard's next.
        pub next: Link<LoadTally>,
        /// The mount.
        pub mount: Link<MountPoint>,
        /// What the sums grew by in each time bin that the shard has left, latest first.
        pub bins: Link<LoadBin>,
        /// The sums as they were when it last left one.
        pub posted: Link<LoadSums>,
        /// The sums since the segment began.
        pub sums: LoadSums,
    }

    /// What a [`LoadTally`] counts.
    pub struct LoadSums {
        /// Per kind of call: nanoseconds, bytes, and the calls in each bucket from [`FIRST_BUCKET`] on.
        pub kinds: [[U64; SUMS]; CallKind::KNOWN.len()],
    }

    /// One time bin of a [`LoadTally`].
    pub struct LoadBin {
        /// The one before.
        pub next: Link<LoadBin>,
        /// The index of each sum that grew, and by how much, in postcard.
        pub growth: Link<Text>,
        /// The bin, as in [`ShardLog::bin`].
        pub bin: U64,
    }

    /// An [`Anchor`].
    pub struct AnchorCell {
        ticks: U64,
        wall: U64,
    }

    /// One component of a path; its bytes follow it. A folder's children form a trie on their
    /// hashes, which needs no resizing and so no lock.
    pub struct Node {
        /// Siblings, chosen by the next two bits of their hash.
        pub branches: [Link<Node>; 4],
        /// The first child.
        pub children: Link<Node>,
        /// The folder; none for the root.
        pub parent: Link<Node>,
        /// Its records.
        pub tallies: Link<Tally>,
        /// The top byte of the hash of its bytes.
        pub hash: U8,
        /// For a folder, a tag of the file system that its files are on, or zero.
        pub device: U8,
        /// Whether it is a link, and where its rule is from. The module `links` has its fields.
        pub way: U16,
        /// The block size, with [`EXAMINED`] set while that and the kind are known to be current.
        pub block: U32,
        /// The number of its bytes.
        pub len: U16,
        /// A `Kind`, or `SPECIAL` for a pipe, socket or terminal.
        pub kind: U8,
        /// Bits of [`rule`].
        pub flags: U8,
    }

    /// What one shard counted on one name in one layer. It starts compact, and gains a part for each
    /// direction, rare counter and table of values that the file turns out to need. A narrow
    /// counter that fills up goes on in `extras`.
    pub struct Tally {
        /// The name's next record.
        pub next: Link<Tally>,
        /// The shard's id, then a bit for a pool of the files below the name, then the layer's byte.
        pub key: U32,
        /// The counters that have no field.
        pub extras: Link<Extra>,
        /// Per direction, a [`StreamFlow`] in the STDIO layer, and in the others a [`Flow`] or a
        /// [`Single`].
        pub flows: [Link<Effort>; 2],
        /// Opens.
        pub opens: U32,
        /// Calls of the `stat` family.
        pub stats: U16,
        /// Seeks.
        pub seeks: U16,
        /// The last mode that was not zero.
        pub mode: U16,
        /// One more than the direction of the last transfer, or zero.
        pub last_direction: U8,
        /// Per table of a [`Flow`], a bit that is set once a value has found no room in it.
        pub approximate: U8,
        /// Ticks in metadata calls.
        pub meta_time: U64,
        /// Start of the first open and end of the last, in ticks.
        pub opened: [U64; 2],
        /// The same for closes.
        pub closed: [U64; 2],
    }

    /// What every layer keeps per direction.
    pub struct Effort {
        /// Ticks in calls, with overlapping requests counted once.
        pub time: U64,
        /// Start of the first call and end of the last, in ticks.
        pub active: [U64; 2],
        /// One more than the highest offset.
        pub extent: U64,
    }

    /// A stream's reads, or its writes.
    pub struct StreamFlow {
        /// The common part.
        pub effort: Effort,
        /// Calls.
        pub calls: U64,
        /// Bytes.
        pub bytes: U64,
    }

    /// A file's reads, or its writes. Their number, bytes and histogram all follow from the count
    /// per size, so one store records a call, and no kill can leave them at odds.
    pub struct Flow {
        /// The common part.
        pub effort: Effort,
        /// The slowest call's ticks and bytes.
        pub slowest: [U64; 2],
        /// The first two sizes, each above its 32-bit count.
        pub first_sizes: [U64; 2],
        /// Sequential, consecutive, memory-unaligned and file-unaligned calls.
        pub patterns: [U32; 4],
        /// Further sizes, and strides.
        pub tables: [Link<Values>; 2],
    }

    /// A [`Flow`] of one call, in little more than a quarter of the room. It never changes.
    pub struct Single {
        /// [`SINGLE`], then a bit for each of [`Flow::patterns`] above the call's 32-bit ticks. It
        /// lies where a flow has its time, which never has that bit.
        pub word: U64,
        /// The call's start, in ticks.
        pub start: U64,
        /// Its bytes.
        pub size: U32,
        /// As in [`Effort`].
        pub extent: U32,
    }

    /// The first few values of a table, each with its count. A count of zero is a free slot.
    pub struct Values {
        /// The slots.
        pub slots: [[U64; 2]; 3],
        /// The rest.
        pub more: Link<MoreValues>,
    }

    /// A hash table, kept at most half full.
    pub struct MoreValues {
        /// Slots in use.
        pub used: U64,
        /// The slots.
        pub slots: [[U64; 2]; 64],
        /// Values that found it full, each in a majority vote. Their counts are lower bounds.
        pub candidates: [[U64; 2]; 8],
    }

    /// One counter of a list.
    pub struct Extra {
        /// The next.
        pub next: Link<Extra>,
        /// A `Counter`'s number, or `RENAMED_FROM`, `SHAPES`, `LAYOUT` or `MAPPED`.
        pub counter: U32,
        /// Its value; durations are in ticks.
        pub value: U64,
    }

    /// Bytes, which follow it.
    pub struct Text {
        /// Their number.
        pub len: U32,
    }

    /// One shape in which an array was read or written.
    pub struct Selection {
        /// The next.
        pub next: Link<Selection>,
        /// How often it was used.
        pub count: U64,
        /// As in [`Shape`].
        pub bytes: U64,
        /// As in [`Shape`].
        pub lengths: [U64; Shape::DIMENSIONS],
        /// As in [`Shape`].
        pub strides: [U64; Shape::DIMENSIONS],
    }

    /// The part of a shard that has to survive a kill.
    pub struct ShardLog {
        /// The next shard.
        pub next: Link<ShardLog>,
        /// Which of `anchors` is replaced next.
        pub turn: U32,
        /// Set while the shard's thread writes in bulk to a pipe or the like, where `SIGPIPE` strikes.
        pub is_piping: U32,
        /// The shard's two latest anchors, so that one is whole at any time.
        pub anchors: [AnchorCell; 2],
        /// Per layer, the call in progress.
        pub notes: [Note; Layer::OF_CALLS.len()],
        /// The time bin that `amounts` belong to: its number above a byte for its level.
        pub bin: U64,
        /// Per layer and metric, what is not yet in a page. The last row takes excluded files'.
        pub amounts: [[U64; METRICS]; Layer::WITH_RECORDS.len() + 1],
        /// Bytes read from and written to things that are not files.
        pub other: [U64; 2],
        /// The shard's records of accelerators.
        pub devices: Link<DeviceTally>,
        /// Events that its traces had no room for.
        pub dropped_events: U64,
        /// The id of its thread.
        pub thread: U32,
        /// Its part of a [`Tally::key`].
        pub number: U32,
        /// Ticks of waiting for other ranks.
        pub peers_time: U64,
        /// The start of such a wait that is in progress, or zero.
        pub peers_since: U64,
        /// How much of each of its running sums is in a page.
        pub posted: [U64; 3],
        /// Set once a bin that it has left had bytes read.
        pub had_read: U8,
        /// Per layer and metric, all that has gone to pages.
        pub charted: Amounts,
        /// Its marked phases, once it has any.
        pub marks: Link<Marks>,
        /// Its calls on each mount.
        pub loads: Link<LoadTally>,
        /// The time bin that the latest of those are in, as in `bin`. It is a wider one.
        pub load_bin: U64,
    }

    /// The phases that a shard has marked.
    pub struct Marks {
        /// Their records, newest first.
        pub tallies: Link<PhaseTally>,
        /// How many are open. Those beyond `open` are not recorded.
        pub depth: U32,
        /// The open ones, outermost first.
        pub open: [Link<PhaseTally>; 254],
    }

    /// One shard's visits to the phases of one name.
    pub struct PhaseTally {
        /// The shard's next.
        pub next: Link<PhaseTally>,
        /// The name.
        pub name: Link<Text>,
        /// The source file that first marked it.
        pub file: Link<Text>,
        /// The line there.
        pub line: U32,
        /// How many visits are open. The time of one within another counts once.
        pub depth: U32,
        /// The time of those that have ended.
        pub bins: Link<PhaseBins>,
        /// How many have begun.
        pub count: U64,
        /// When the outermost open one began, on the wall clock.
        pub since: U64,
        /// The thread's nanoseconds on a core until then.
        pub cpu_before: U64,
        /// Those during the visits that have ended.
        pub cpu: U64,
        /// As `cpu_before`, for the process's bytes and the shard's ticks in calls.
        pub before: Amounts,
        /// As `cpu`, for the same.
        pub amounts: Amounts,
    }

    /// A phase's time over the wall clock.
    pub struct PhaseBins {
        /// A moment in the first bin.
        pub start: U64,
        /// The bins' level.
        pub level: U8,
        /// Nanoseconds.
        pub time: [U64; PHASE_BINS],
    }

    /// Events of one thread; their bytes follow it.
    pub struct TraceBlock {
        /// The block begun before.
        pub next: Link<TraceBlock>,
        /// The thread's id.
        pub thread: U32,
        /// When it was begun, in ticks.
        pub start: U64,
        /// The bytes of its whole events, stored with release.
        pub used: U32,
    }

    /// One activity of one shard on one accelerator.
    pub struct DeviceTally {
        /// The shard's next.
        pub next: Link<DeviceTally>,
        /// The device, the layer and the activity.
        pub key: U32,
        /// The device's UUID, or zeros.
        pub uuid: [U64; 2],
        /// The time bin that `unposted` belongs to, as in [`ShardLog::bin`].
        pub bin: U64,
        /// Bytes that are not yet in a page.
        pub unposted: U64,
        /// Each `Figure`; durations are in ticks.
        pub figures: [U64; Figure::COUNT],
    }

    /// A call in progress.
    pub struct Note {
        /// Its start in ticks, or zero for none.
        pub start: U64,
        /// Its `Place`, below a byte for its `Operation`.
        subject: U64,
        /// Calls that have begun, less those that have returned. A signal handler's call takes the
        /// other fields from the one that it interrupted, which then shows only here. Only the
        /// layers that reach the kernel keep it.
        pub depth: U32,
    }

    /// Consecutive bins of one series. Shards add to them atomically.
    pub struct Page {
        /// The page made before.
        pub next: Link<Page>,
        /// The layer's byte above the metric's, or a [`DeviceTally::key`].
        pub channel: U32,
        /// The first bin, as in [`ShardLog::bin`].
        pub first: U64,
        /// Bytes, or ticks.
        pub amounts: [U64; PAGE_BINS],
    }
}

/// An amount for each layer that has a row in [`ShardLog::amounts`], and each metric.
pub type Amounts = [[U64; METRICS]; Layer::WITH_RECORDS.len()];
/// The first bucket of latencies that is kept. No call that reaches the kernel takes under 32 ns.
pub const FIRST_BUCKET: usize = 5;
/// The number of sums that [`LoadSums`] has for a kind of call.
pub const SUMS: usize = 2 + Latencies::BUCKETS - FIRST_BUCKET;
/// The bins of a marked phase.
pub const PHASE_BINS: usize = 256;
/// The bins in a [`Page`].
pub const PAGE_BINS: usize = 32;
/// The bit that tells a [`Single`] from a [`Flow`].
pub const SINGLE: u64 = 1 << 63;
/// The [`Node::kind`] of a name whose calls are not counted.
pub const SPECIAL: u8 = 127;
/// The bit of [`Node::block`] that a removal or a rename clears.
pub const EXAMINED: u32 = 1 << 31;
/// The [`Extra::counter`] whose value is the node that was renamed to this one.
pub const RENAMED_FROM: u32 = u32::MAX;
/// The [`Extra::counter`] whose value is the record's first [`Selection`].
pub const SHAPES: u32 = u32::MAX - 1;
/// The [`Extra::counter`] whose value is a [`Text`] of the file's `Component`s, in postcard.
pub const LAYOUT: u32 = u32::MAX - 2;
/// The [`Extra::counter`] whose value is the record's [`mappings::MappedFile`].
pub const MAPPED: u32 = u32::MAX - 3;

/// Where a node's rule is from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// From its folder.
    Inherited,
    /// From the built-in lists, or from a link that makes an exception to them.
    BuiltIn,
    /// From the settings.
    User,
    /// It is one of the kernel's own, and is never asked about. Nor is anything below it, unless it
    /// is known to be no link.
    Kernel,
}

/// The field of [`Node::way`] that holds its [`Origin`].
pub(crate) const ORIGIN: u16 = 0b11 << 5;

impl AnchorCell {
    /// Its value.
    pub fn get(&self) -> Anchor {
        Anchor { ticks: Ticks(self.ticks.get()), wall: WallTime(self.wall.get()) }
    }

    /// Replaces its value. A kill half way leaves one that is earlier than all others.
    pub fn set(&self, anchor: Anchor) {
        // These pair with no reader: they keep the three stores in this order.
        self.ticks.0.swap(0, AcqRel);
        self.wall.set(anchor.wall.0);
        self.ticks.0.store(anchor.ticks.0, Release);
    }
}

impl ShardLog {
    /// Where a layer's call in progress is noted.
    #[inline(always)]
    pub fn note(&self, layer: Layer) -> &Note {
        &self.notes[layer.place()]
    }

    /// The layers' rows of `amounts`, each at the index of its number.
    #[inline(always)]
    pub fn rows(&self) -> &[[U64; METRICS]] {
        &self.amounts[..Layer::WITH_RECORDS.len()]
    }
}

impl Note {
    /// Its start, place and operation, unless there is no call or that returns during the reading.
    pub fn call(&self) -> Option<(Ticks, u64, Operation)> {
        // Acquire keeps the loads in this order. The writer is on the hot path and orders nothing,
        // so a call that began this very instant may get the last one's place and operation.
        let (start, subject) = (self.start.0.load(Acquire), self.subject.0.load(Acquire));
        let (place, operation) = (subject << 8 >> 8, Operation((subject >> 56) as u8));
        (start != 0 && self.start.get() == start).then_some((Ticks(start), place, operation))
    }

    /// Says what the call that is about to start does, and where.
    #[inline(always)]
    pub fn describe(&self, place: u64, operation: Operation) {
        self.subject.set(u64::from(operation.0) << 56 | place);
    }

    /// How many calls have begun and not returned. One that began in an earlier segment returns
    /// here too, so the depth may be below zero.
    pub fn unreturned(&self) -> u64 {
        (self.depth.get() as i32).max(0) as u64
    }

    /// Forgets those.
    pub fn clear(&self) {
        self.start.set(0);
        self.depth.set(0);
    }
}

impl Node {
    /// Where its rule is from.
    #[inline]
    pub(crate) fn origin(&self) -> Origin {
        use Origin::*;
        [Inherited, BuiltIn, User, Kernel]
            [usize::from((self.way.get() & ORIGIN) >> ORIGIN.trailing_zeros())]
    }

    /// Says where its rule is from.
    pub(crate) fn set_origin(&self, origin: Origin) {
        self.way.set(self.way.get() & !ORIGIN | (origin as u16) << ORIGIN.trailing_zeros());
    }

    /// Whether it has [`rule::LOOK_WANTED`].
    #[inline]
    pub fn wants_look(&self) -> bool {
        self.flags.get() & rule::LOOK_WANTED != 0
    }

    /// The block size that the file last had, or zero.
    #[inline]
    pub fn block_size(&self) -> u32 {
        self.block.get() & !EXAMINED
    }
}

impl Tally {
    /// The [`Tally::key`] of a shard's record.
    #[inline]
    pub fn key_of(shard: u32, pooled: bool, layer: Layer) -> u32 {
        shard << 9 | u32::from(pooled) << 8 | u32::from(layer.0)
    }

    /// The number of its shard.
    pub fn shard(&self) -> u32 {
        self.key.get() >> 9
    }

    /// Whether it is a pool, and its layer.
    pub fn subject(&self) -> (bool, Layer) {
        (self.key.get() & 1 << 8 != 0, Layer(self.key.get() as u8))
    }
}
