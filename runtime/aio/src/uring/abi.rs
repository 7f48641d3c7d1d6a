//! What is needed of `linux/io_uring.h` and `liburing.h`.

use zerocopy::FromBytes;

/// Declares constants, and lists them for the test that compares them with the header.
macro_rules! constants {
    ($($type:ty: $prefix:literal { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u64)] =
            &[$($((concat!($prefix, stringify!($name)), $name as u64),)*)*];
    };
}

constants! {
    u8: "IORING_OP_" {
        NOP = 0, READV = 1, WRITEV = 2, FSYNC = 3, READ_FIXED = 4, WRITE_FIXED = 5,
        SYNC_FILE_RANGE = 8, ACCEPT = 13, LINK_TIMEOUT = 15, FALLOCATE = 17, OPENAT = 18,
        CLOSE = 19, FILES_UPDATE = 20, READ = 22, WRITE = 23, FADVISE = 24, OPENAT2 = 28,
        SPLICE = 30, SOCKET = 45, FIXED_FD_INSTALL = 54, FTRUNCATE = 55, READV_FIXED = 60,
        WRITEV_FIXED = 61, NOP128 = 63, URING_CMD128 = 64,
    }
    u8: "IOSQE_" {
        FIXED_FILE = 1 << 0, IO_LINK = 1 << 2, IO_HARDLINK = 1 << 3, CQE_SKIP_SUCCESS = 1 << 6,
    }
    u32: "IORING_" {
        SETUP_SQPOLL = 1 << 1, SETUP_SQE128 = 1 << 10, SETUP_CQE32 = 1 << 11,
        SETUP_NO_MMAP = 1 << 14, SETUP_REGISTERED_FD_ONLY = 1 << 15, SETUP_NO_SQARRAY = 1 << 16,
        SETUP_CQE_MIXED = 1 << 18, SETUP_SQE_MIXED = 1 << 19,
        FEAT_SINGLE_MMAP = 1 << 0, FEAT_EXT_ARG = 1 << 8,
        ENTER_REGISTERED_RING = 1 << 4,
        CQE_F_MORE = 1 << 1, CQE_F_SKIP = 1 << 5, CQE_F_32 = 1 << 15,
        FSYNC_DATASYNC = 1, FILE_INDEX_ALLOC = u32::MAX,
        REGISTER_FILES = 2, UNREGISTER_FILES = 3, REGISTER_FILES_UPDATE = 6, REGISTER_FILES2 = 13,
        REGISTER_FILES_UPDATE2 = 14, REGISTER_RING_FDS = 20, UNREGISTER_RING_FDS = 21,
        REGISTER_RESIZE_RINGS = 33, REGISTER_USE_REGISTERED_RING = 1 << 31,
    }
    u32: "" { SPLICE_F_FD_IN_FIXED = 1 << 31 }
    i32: "IORING_" { REGISTER_FILES_SKIP = -2 }
    u64: "IORING_" { OFF_SQ_RING = 0, OFF_CQ_RING = 0x800_0000, OFF_SQES = 0x1000_0000 }
}

/// The set-up flags whose effect on a ring is known. The next one changes how its queue is used.
pub const KNOWN_SETUP: u32 = (SETUP_SQE_MIXED << 1) - 1;

/// A `struct io_uring_sqe`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sqe {
    pub opcode: u8,
    pub flags: u8,
    pub ioprio: u16,
    pub fd: i32,
    pub off: u64,
    pub addr: u64,
    pub len: u32,
    /// Also the flags of every other operation.
    pub rw_flags: u32,
    pub user_data: u64,
    pub buf_index: u16,
    pub personality: u16,
    /// Also a splice's source.
    pub file_index: u32,
    pub addr3: [u64; 2],
}

/// A `struct io_uring_cqe`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Cqe {
    pub user_data: u64,
    pub res: i32,
    pub flags: u32,
}

/// A `struct io_sqring_offsets`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct SqOffsets {
    pub head: u32,
    pub tail: u32,
    pub ring_mask: u32,
    pub ring_entries: u32,
    pub flags: u32,
    pub dropped: u32,
    pub array: u32,
    pub resv1: u32,
    pub user_addr: u64,
}

/// A `struct io_cqring_offsets`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct CqOffsets {
    pub head: u32,
    pub tail: u32,
    pub ring_mask: u32,
    pub ring_entries: u32,
    pub overflow: u32,
    pub cqes: u32,
    pub flags: u32,
    pub resv1: u32,
    pub user_addr: u64,
}

/// A `struct io_uring_params`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Params {
    pub sq_entries: u32,
    pub cq_entries: u32,
    pub flags: u32,
    pub sq_thread: [u32; 2],
    pub features: u32,
    pub wq_fd: [u32; 4],
    pub sq_off: SqOffsets,
    pub cq_off: CqOffsets,
}

/// A `struct io_uring_rsrc_update`, with which `io_uring_rsrc_update2` starts too.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Update {
    pub offset: u32,
    pub resv: u32,
    pub data: u64,
}

/// A `struct io_uring_rsrc_register`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Table {
    pub nr: u32,
    pub flags: u32,
    pub resv2: u64,
    pub data: u64,
    pub tags: u64,
}

/// liburing 2's `struct io_uring_sq`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct LibrarySq {
    pub khead: usize,
    pub ktail: usize,
    pub kring_mask: usize,
    pub kring_entries: usize,
    pub kflags: usize,
    pub kdropped: usize,
    pub array: usize,
    pub sqes: usize,
    pub sqe_head: u32,
    pub sqe_tail: u32,
    pub ring_sz: usize,
    pub ring_ptr: usize,
    pub pad: [u32; 4],
}

/// liburing 2's `struct io_uring_cq`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct LibraryCq {
    pub khead: usize,
    pub ktail: usize,
    pub kring_mask: usize,
    pub kring_entries: usize,
    pub kflags: usize,
    pub koverflow: usize,
    pub cqes: usize,
    pub ring_sz: usize,
    pub ring_ptr: usize,
    pub pad: [u32; 4],
}

/// liburing 2's `struct io_uring`. Earlier ones agree with it only up to `sq.ring_ptr`.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Library {
    pub(crate) sq: LibrarySq,
    pub(crate) cq: LibraryCq,
    pub(crate) flags: u32,
    pub(crate) ring_fd: i32,
    pub(crate) features: u32,
    pub(crate) enter_ring_fd: i32,
    pad: [u32; 2],
}
