//! cuFile's structures and constants. A test compares them with the headers of CUDA 12 and 13.

use zerocopy::FromBytes;

/// `CU_FILE_HANDLE_TYPE_OPAQUE_FD`.
pub const OPAQUE_FD: u32 = 1;
/// `CUFILE_WRITE`.
pub const WRITE: u32 = 1;
/// `CUFILE_WAITING`.
pub const WAITING: u32 = 0x1;
/// `CUFILE_PENDING`.
pub const PENDING: u32 = 0x2;
/// `CUFILE_CANCELED`.
pub const CANCELED: u32 = 0x8;
/// `CUFILE_COMPLETE`.
pub const COMPLETE: u32 = 0x10;

/// `CUfileDescr_t`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
pub struct Description {
    pub kind: u32,
    /// A descriptor is in its lower half.
    pub handle: usize,
    pub operations: usize,
}

/// `CUfileIOParams_t`.
#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
pub struct Parameters {
    pub mode: u32,
    pub buffer: usize,
    pub file_offset: u64,
    pub buffer_offset: usize,
    pub size: u64,
    pub handle: u64,
    pub opcode: u32,
    pub cookie: usize,
}

/// `CUfileIOEvents_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Event {
    pub cookie: usize,
    pub status: u32,
    pub result: i64,
}

/// `CUfileIOVec_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Part {
    pub base: usize,
    pub len: usize,
}
