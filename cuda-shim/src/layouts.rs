//! The structures that describe copies. A test compares them with the headers of CUDA 12 and 13.

/// `CUmemorytype`.
pub mod memory {
    pub const HOST: u32 = 1;
    pub const DEVICE: u32 = 2;
    pub const ARRAY: u32 = 3;
    pub const UNIFIED: u32 = 4;
}

/// The fields that say what one end of a `CUDA_MEMCPY2D` or `CUDA_MEMCPY3D` is.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memory {
    pub kind: u32,
    pub host: usize,
    pub device: usize,
    pub array: usize,
}

/// One end of a `CUDA_MEMCPY2D` (2 and 1) or of a `CUDA_MEMCPY3D` or `CUDA_MEMCPY3D_PEER` (4 and
/// 3).
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Region<const BEFORE: usize, const AFTER: usize> {
    origin: [usize; BEFORE],
    pub memory: Memory,
    pitches: [usize; AFTER],
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    pub from: Region<2, 1>,
    pub to: Region<2, 1>,
    /// Bytes in a row, and rows.
    pub extent: [usize; 2],
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
#[repr(C)]
pub struct Copy3d {
    pub from: Region<4, 3>,
    pub to: Region<4, 3>,
    /// Bytes in a row, rows, and layers.
    pub extent: [usize; 3],
}

/// `CUmemcpy3DOperand` and `cudaMemcpy3DOperand`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Operand {
    pub kind: u32,
    /// The pointer or the array.
    pub handle: usize,
    rest: [usize; 3],
}

impl Operand {
    /// The `kind` of an array.
    pub const ARRAY: u32 = 2;
}

/// `CUDA_MEMCPY3D_BATCH_OP` and `cudaMemcpy3DBatchOp`.
#[repr(C)]
pub struct BatchOp {
    pub from: Operand,
    pub to: Operand,
    /// In an array's elements if there is an array, and otherwise in bytes.
    pub extent: [usize; 3],
    order_and_flags: [u32; 2],
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Default)]
pub struct ArrayDescriptor {
    extent: [usize; 3],
    pub format: u32,
    pub channels: u32,
    flags: u32,
}

/// One end of a `cudaMemcpy3DParms`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RuntimeRegion {
    pub array: usize,
    position: [usize; 3],
    pub pointer: usize,
    pitch_and_size: [usize; 3],
}

/// `cudaMemcpy3DParms`.
#[repr(C)]
pub struct RuntimeCopy3d {
    pub from: RuntimeRegion,
    pub to: RuntimeRegion,
    /// As in [`BatchOp`].
    pub extent: [usize; 3],
    pub kind: u32,
}

/// `cudaMemcpy3DPeerParms`.
#[repr(C)]
pub struct RuntimePeerCopy3d {
    pub from: RuntimeRegion,
    pub from_device: i32,
    pub to: RuntimeRegion,
    pub to_device: i32,
    /// As in [`BatchOp`].
    pub extent: [usize; 3],
}
