//! The driver's functions. The names without `_v2` of the oldest copies take 32-bit sizes, have had
//! no users since CUDA 3, and are left alone.

mod entry_points;

use interpose::{Intercepted, Table, Words, routes};
use logfile::Layer;

use crate::copy::Order::{self, *};
use crate::copy::{batch, common, described, plain, setup, wait};
use crate::cufile::awaiting;
use crate::ends::End::{self, *};
use crate::ends::{Copy, volume};
use crate::known;
use crate::layouts::{Copy2d, Copy3d, Memory, memory};
use entry_points::get_proc_address;

const CUDA: Layer = Layer::CUDA;

/// The driver's routes.
pub static DRIVER: Table = routes! {
    "cuMemcpy" "cuMemcpy_ptds"
        => |call| simple(call, Blocking, Anywhere, Anywhere),
    "cuMemcpyAsync" "cuMemcpyAsync_ptsz"
        => |call| simple(call, OnStream(3), Anywhere, Anywhere),
    "cuMemcpyWithAttributesAsync" "cuMemcpyWithAttributesAsync_ptsz"
        => |call| linear(call, OnStream(4), |w| (Anywhere(w[0]), Anywhere(w[1]), w[2])),
    "cuMemcpyHtoD_v2" "cuMemcpyHtoD_v2_ptds"
        => |call| simple(call, Blocking, Device, Host),
    "cuMemcpyHtoDAsync_v2" "cuMemcpyHtoDAsync_v2_ptsz"
        => |call| simple(call, OnStream(3), Device, Host),
    "cuMemcpyDtoH_v2" "cuMemcpyDtoH_v2_ptds"
        => |call| simple(call, Blocking, Host, Device),
    "cuMemcpyDtoHAsync_v2" "cuMemcpyDtoHAsync_v2_ptsz"
        => |call| simple(call, OnStream(3), Host, Device),
    "cuMemcpyDtoD_v2" "cuMemcpyDtoD_v2_ptds"
        => |call| simple(call, Blocking, Device, Device),
    "cuMemcpyDtoDAsync_v2" "cuMemcpyDtoDAsync_v2_ptsz"
        => |call| simple(call, OnStream(3), Device, Device),
    "cuMemcpyPeer" "cuMemcpyPeer_ptds"
        => |call| linear(call, Blocking, |w| (Device(w[0]), Device(w[2]), w[4])),
    "cuMemcpyPeerAsync" "cuMemcpyPeerAsync_ptsz"
        => |call| linear(call, OnStream(5), |w| (Device(w[0]), Device(w[2]), w[4])),
    "cuMemcpyHtoA_v2" "cuMemcpyHtoA_v2_ptds"
        => |call| linear(call, Blocking, |w| (OfDevice, Host(w[2]), w[3])),
    "cuMemcpyHtoAAsync_v2" "cuMemcpyHtoAAsync_v2_ptsz"
        => |call| linear(call, OnStream(4), |w| (OfDevice, Host(w[2]), w[3])),
    "cuMemcpyAtoH_v2" "cuMemcpyAtoH_v2_ptds"
        => |call| linear(call, Blocking, |w| (Host(w[0]), OfDevice, w[3])),
    "cuMemcpyAtoHAsync_v2" "cuMemcpyAtoHAsync_v2_ptsz"
        => |call| linear(call, OnStream(4), |w| (Host(w[0]), OfDevice, w[3])),
    "cuMemcpyDtoA_v2" "cuMemcpyDtoA_v2_ptds"
        => |call| linear(call, Blocking, |w| (OfDevice, Device(w[2]), w[3])),
    "cuMemcpyAtoD_v2" "cuMemcpyAtoD_v2_ptds"
        => |call| linear(call, Blocking, |w| (Device(w[0]), OfDevice, w[3])),
    "cuMemcpyAtoA_v2" "cuMemcpyAtoA_v2_ptds"
        => |call| linear(call, Blocking, |w| (OfDevice, OfDevice, w[4])),
    "cuMemcpy2D_v2" "cuMemcpy2D_v2_ptds" "cuMemcpy2DUnaligned_v2" "cuMemcpy2DUnaligned_v2_ptds"
        => |call| described(call, CUDA, Blocking, (0, 1), flat),
    "cuMemcpy2DAsync_v2" "cuMemcpy2DAsync_v2_ptsz"
        => |call| described(call, CUDA, OnStream(1), (0, 1), flat),
    "cuMemcpy3D_v2" "cuMemcpy3D_v2_ptds" "cuMemcpy3DPeer" "cuMemcpy3DPeer_ptds"
        => |call| described(call, CUDA, Blocking, (0, 1), solid),
    "cuMemcpy3DAsync_v2" "cuMemcpy3DAsync_v2_ptsz" "cuMemcpy3DPeerAsync" "cuMemcpy3DPeerAsync_ptsz"
        => |call| described(call, CUDA, OnStream(1), (0, 1), solid),
    "cuMemcpy3DWithAttributesAsync" "cuMemcpy3DWithAttributesAsync_ptsz"
        => |call| described(call, CUDA, OnStream(2), (0, 1), Copy::of_batch),
    "cuMemcpy3DBatchAsync" "cuMemcpy3DBatchAsync_ptsz"
        => |call| described(call, CUDA, OnStream(4), (1, call.words[0]), Copy::of_batch),
    "cuMemcpy3DBatchAsync_v2" "cuMemcpy3DBatchAsync_v2_ptsz"
        => |call| described(call, CUDA, OnStream(3), (1, call.words[0]), Copy::of_batch),
    "cuMemcpyBatchAsync"/9 "cuMemcpyBatchAsync_ptsz"/9
        => |call| batch(call, CUDA, OnStream(8)),
    "cuMemcpyBatchAsync_v2"/8 "cuMemcpyBatchAsync_v2_ptsz"/8
        => |call| batch(call, CUDA, OnStream(7)),
    "cuCtxSynchronize" "cuEventSynchronize" "cuStreamSynchronize" "cuStreamSynchronize_ptsz"
        => |call| wait(call, CUDA, None),
    "cuCtxSynchronize_v2" => |call| wait(call, CUDA, Some(0)),
    "cuStreamQuery" "cuStreamQuery_ptsz" "cuEventQuery" => |call| awaiting(call, || call.real()),
    "cuInit" => |call| setup(call, CUDA, None),
    "cuDevicePrimaryCtxRetain" => |call| setup(call, CUDA, Some(1)),
    "cuCtxCreate_v2" => |call| setup(call, CUDA, Some(2)),
    "cuCtxCreate_v3" => |call| setup(call, CUDA, Some(4)),
    "cuCtxCreate_v4" => |call| setup(call, CUDA, Some(3)),
    "cuMemAllocHost_v2" "cuMemHostAlloc" "cuMemHostRegister_v2" "cuMemMap"
        "cuMemAllocFromPoolAsync" "cuMemAllocFromPoolAsync_ptsz"
        "cuMemFree_v2" "cuMemFreeHost" "cuMemFreeAsync" "cuMemFreeAsync_ptsz" "cuMemHostUnregister"
        "cuMemUnmap" "cuIpcCloseMemHandle" "cuCtxDestroy_v2" "cuDevicePrimaryCtxRelease_v2"
        "cuDevicePrimaryCtxReset_v2" => known::forgetting,
    "cuGetProcAddress" "cuGetProcAddress_v2" => get_proc_address,
};

/// Counts a copy whose target, source and bytes `ends` picks from the arguments.
#[inline(always)]
fn linear(call: &Intercepted<'_>, order: Order, ends: fn(&Words) -> (End, End, usize)) -> usize {
    let (to, from, bytes) = ends(call.words);
    plain(call, CUDA, order, Copy { from, to, bytes: bytes as u64 })
}

/// As [`linear`], for a function whose arguments are a target, a source, the bytes and perhaps a
/// stream. Nearly all copies are made by these.
#[inline(always)]
unsafe fn simple(
    call: &Intercepted<'_>,
    order: Order,
    to: impl Fn(usize) -> End,
    from: impl Fn(usize) -> End,
) -> usize {
    // SAFETY: it has at most four arguments.
    unsafe { common(call, order, |w| Copy { to: to(w[0]), from: from(w[1]), bytes: w[2] as u64 }) }
}

fn end(of: Memory) -> End {
    match of.kind {
        memory::HOST => Host(of.host),
        memory::DEVICE => Device(of.device),
        memory::ARRAY => OfDevice,
        memory::UNIFIED => Anywhere(of.device),
        _ => Unread,
    }
}

fn flat(copy: &Copy2d) -> Copy {
    Copy { from: end(copy.from.memory), to: end(copy.to.memory), bytes: volume(&copy.extent) }
}

fn solid(copy: &Copy3d) -> Copy {
    Copy { from: end(copy.from.memory), to: end(copy.to.memory), bytes: volume(&copy.extent) }
}
