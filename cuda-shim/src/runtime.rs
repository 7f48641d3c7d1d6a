//! The functions of the runtime, where that is a shared library. Its set-up is counted at the
//! driver.

use interpose::{Intercepted, Table, Words, routes};
use logfile::Layer;

use crate::copy::Order::{self, *};
use crate::copy::{batch, described, plain, relayed, wait};
use crate::ends::End::{self, *};
use crate::ends::{Copy, volume};
use crate::layouts::{RuntimeCopy3d, RuntimePeerCopy3d, RuntimeRegion};
use crate::query;

const LAYER: Layer = Layer::CUDA_RUNTIME;

/// The runtime's routes.
pub static RUNTIME: Table = routes! {
    "cudaMemcpy" "cudaMemcpy_ptds" => |call| relayed(call, Blocking, linear),
    "cudaMemcpyAsync" "cudaMemcpyAsync_ptsz" => |call| relayed(call, OnStream(4), linear),
    "cudaMemcpy2D"/7 "cudaMemcpy2D_ptds"/7
        => |call| by_kind(call, false, [Some(0), Some(2)], &[4, 5], 6),
    "cudaMemcpy2DAsync"/8 "cudaMemcpy2DAsync_ptsz"/8
        => |call| by_kind(call, true, [Some(0), Some(2)], &[4, 5], 6),
    "cudaMemcpyToSymbol" "cudaMemcpyToSymbol_ptds"
        => |call| by_kind(call, false, [None, Some(1)], &[2], 4),
    "cudaMemcpyToSymbolAsync" "cudaMemcpyToSymbolAsync_ptsz"
        => |call| by_kind(call, true, [None, Some(1)], &[2], 4),
    "cudaMemcpyFromSymbol" "cudaMemcpyFromSymbol_ptds"
        => |call| by_kind(call, false, [Some(0), None], &[2], 4),
    "cudaMemcpyFromSymbolAsync" "cudaMemcpyFromSymbolAsync_ptsz"
        => |call| by_kind(call, true, [Some(0), None], &[2], 4),
    "cudaMemcpyToArray" "cudaMemcpyToArray_ptds"
        => |call| by_kind(call, false, [None, Some(3)], &[4], 5),
    "cudaMemcpyToArrayAsync"/7 "cudaMemcpyToArrayAsync_ptsz"/7
        => |call| by_kind(call, true, [None, Some(3)], &[4], 5),
    "cudaMemcpyFromArray" "cudaMemcpyFromArray_ptds"
        => |call| by_kind(call, false, [Some(0), None], &[4], 5),
    "cudaMemcpyFromArrayAsync"/7 "cudaMemcpyFromArrayAsync_ptsz"/7
        => |call| by_kind(call, true, [Some(0), None], &[4], 5),
    "cudaMemcpy2DToArray"/8 "cudaMemcpy2DToArray_ptds"/8
        => |call| by_kind(call, false, [None, Some(3)], &[5, 6], 7),
    "cudaMemcpy2DToArrayAsync"/9 "cudaMemcpy2DToArrayAsync_ptsz"/9
        => |call| by_kind(call, true, [None, Some(3)], &[5, 6], 7),
    "cudaMemcpy2DFromArray"/8 "cudaMemcpy2DFromArray_ptds"/8
        => |call| by_kind(call, false, [Some(0), None], &[5, 6], 7),
    "cudaMemcpy2DFromArrayAsync"/9 "cudaMemcpy2DFromArrayAsync_ptsz"/9
        => |call| by_kind(call, true, [Some(0), None], &[5, 6], 7),
    "cudaMemcpyArrayToArray"/8 "cudaMemcpyArrayToArray_ptds"/8
        => |call| by_kind(call, false, [None, None], &[6], 7),
    "cudaMemcpy2DArrayToArray"/9 "cudaMemcpy2DArrayToArray_ptds"/9
        => |call| by_kind(call, false, [None, None], &[6, 7], 8),
    "cudaMemcpyPeer" => |call| peer(call, Blocking),
    "cudaMemcpyPeerAsync" => |call| peer(call, OnStream(5)),
    "cudaMemcpyWithAttributesAsync" "cudaMemcpyWithAttributesAsync_ptsz" => with_attributes,
    "cudaMemcpy3D" "cudaMemcpy3D_ptds" => |call| described(call, LAYER, Blocking, (0, 1), solid),
    "cudaMemcpy3DAsync" "cudaMemcpy3DAsync_ptsz"
        => |call| described(call, LAYER, OnStream(1), (0, 1), solid),
    "cudaMemcpy3DPeer" "cudaMemcpy3DPeer_ptds"
        => |call| described(call, LAYER, Blocking, (0, 1), solid_peer),
    "cudaMemcpy3DPeerAsync" "cudaMemcpy3DPeerAsync_ptsz"
        => |call| described(call, LAYER, OnStream(1), (0, 1), solid_peer),
    "cudaMemcpy3DWithAttributesAsync" "cudaMemcpy3DWithAttributesAsync_ptsz"
        => |call| described(call, LAYER, OnStream(2), (0, 1), Copy::of_batch),
    // CUDA 13 dropped an argument before the stream from these two, and kept their names. One
    // word more is still in the caller's frame, which holds its return address.
    "cudaMemcpy3DBatchAsync" "cudaMemcpy3DBatchAsync_ptsz"
        => |call| described(call, LAYER, Later, (1, call.words[0]), Copy::of_batch),
    "cudaMemcpyBatchAsync"/9 "cudaMemcpyBatchAsync_ptsz"/9 => |call| batch(call, LAYER, Later),
    "cudaDeviceSynchronize" "cudaThreadSynchronize" "cudaEventSynchronize"
        => |call| wait(call, LAYER, None),
    "cudaStreamSynchronize" "cudaStreamSynchronize_ptsz" "cudaExecutionCtxSynchronize"
        => |call| wait(call, LAYER, None),
};

/// The ends of a copy of this `cudaMemcpyKind`. One that has no pointer is an array or a symbol.
fn ends(kind: u32, [to, from]: [Option<usize>; 2], bytes: u64) -> Copy {
    let end = |pointer: Option<usize>, device_bit: u32| match pointer {
        None => OfDevice,
        // `cudaMemcpyDefault` leaves it to the addresses.
        Some(address) if kind > 3 => Anywhere(address),
        Some(address) if kind & device_bit != 0 => Device(address),
        Some(address) => Host(address),
    };
    Copy { to: end(to, 1), from: end(from, 2), bytes }
}

fn linear(&[to, from, bytes, kind, ..]: &Words) -> Copy {
    ends(kind as u32, [Some(to), Some(from)], bytes as u64)
}

/// Counts a copy by where its target, its source, the sides of its extent and its kind stand among
/// the arguments. A stream follows the kind.
fn by_kind(
    call: &Intercepted<'_>,
    has_stream: bool,
    pointers: [Option<usize>; 2],
    sides: &[usize],
    kind: usize,
) -> usize {
    let bytes = sides.iter().fold(1u64, |bytes, &at| bytes.saturating_mul(call.words[at] as u64));
    let copy = ends(call.words[kind] as u32, pointers.map(|at| Some(call.words[at?])), bytes);
    plain(call, LAYER, if has_stream { OnStream(kind + 1) } else { Blocking }, copy)
}

fn peer(call: &Intercepted<'_>, order: Order) -> usize {
    let [_, to, _, from, bytes, ..] = *call.words;
    plain(call, LAYER, order, Copy { to: OnDevice(to), from: OnDevice(from), bytes: bytes as u64 })
}

fn with_attributes(call: &Intercepted<'_>) -> usize {
    let [to, from, bytes, ..] = *call.words;
    plain(
        call,
        LAYER,
        OnStream(4),
        Copy { to: Anywhere(to), from: Anywhere(from), bytes: bytes as u64 },
    )
}

/// The bytes of an extent, which is in elements if either end is an array.
fn bytes_of(extent: &[usize; 3], ends: [RuntimeRegion; 2]) -> u64 {
    let array = ends.into_iter().map(|end| end.array).find(|&array| array != 0);
    volume(extent).saturating_mul(array.map_or(1, query::element_size))
}

fn solid(copy: &RuntimeCopy3d) -> Copy {
    let pointers = [copy.to, copy.from].map(|end| (end.array == 0).then_some(end.pointer));
    ends(copy.kind, pointers, bytes_of(&copy.extent, [copy.to, copy.from]))
}

fn solid_peer(copy: &RuntimePeerCopy3d) -> Copy {
    let [to, from]: [End; 2] =
        [copy.to_device, copy.from_device].map(|number| OnDevice(number as usize));
    Copy { to, from, bytes: bytes_of(&copy.extent, [copy.to, copy.from]) }
}
