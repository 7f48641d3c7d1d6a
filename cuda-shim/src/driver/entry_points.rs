//! `cuGetProcAddress`, by which the runtime and most frameworks find the driver's functions. It is
//! asked for a name without its suffixes, and the version and the flags choose among the variants.

use core::ffi::{CStr, c_void};
use core::ptr::{self, NonNull};

use interpose::{Intercepted, Route};
use logfile::Layer;
use recorder::process;

use super::DRIVER;

/// The newest CUDA whose headers the routes were checked against.
const NEWEST: u32 = 13_050;
/// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`.
const PER_THREAD: usize = 2;

/// The suffix of the variant of `name` that CUDA `version` means.
fn variant(name: &[u8], version: u32) -> &'static [u8] {
    let since: &[(u32, &[u8])] = match name {
        b"cuCtxCreate" => &[(12_050, b"_v4"), (11_040, b"_v3"), (3020, b"_v2")],
        b"cuGetProcAddress" => &[(12_000, b"_v2")],
        b"cuCtxSynchronize" | b"cuMemcpyBatchAsync" | b"cuMemcpy3DBatchAsync" => {
            &[(13_000, b"_v2")]
        }
        _ if route(&[name]).is_some() => &[],
        _ => &[(3020, b"_v2")],
    };
    since.iter().find(|&&(first, _)| version >= first).map_or(b"", |&(_, suffix)| suffix)
}

/// The route whose name is these parts, joined.
fn route(parts: &[&[u8]]) -> Option<&'static Route> {
    let is_named = |route: &&Route| {
        parts.iter().try_fold(route.name.to_bytes(), |rest, part| rest.strip_prefix(*part))
            == Some(b"")
    };
    DRIVER.routes.iter().find(is_named)
}

fn route_for(name: &[u8], version: u32, per_thread: bool) -> Option<&'static Route> {
    let suffix = variant(name, version);
    let streams: &[&[u8]] = if per_thread { &[b"_ptds", b"_ptsz", b""] } else { &[b""] };
    streams.iter().find_map(|stream| route(&[name, suffix, stream]))
}

/// Hands out a wrapped function in place of one that has a route.
///
/// # Safety
/// The call must be one of `cuGetProcAddress`.
pub unsafe fn get_proc_address(call: &Intercepted<'_>) -> usize {
    let result = call.real();
    let [name, answer, version, flags, ..] = *call.words;
    if result as u32 != 0 || answer == 0 || !process::is_recording() || process::skips(Layer::CUDA)
    {
        return result;
    }
    let answer = ptr::with_exposed_provenance_mut::<Option<NonNull<c_void>>>(answer);
    // SAFETY: the call has succeeded, so it has read the name and stored an address or null. The
    // second call differs from it only in the version and in where its answers go.
    unsafe {
        let name = CStr::from_ptr(ptr::with_exposed_provenance(name)).to_bytes();
        let route = route_for(name, version as u32, flags & PER_THREAD != 0);
        // A later CUDA may mean a variant with other arguments. It does not if the driver gives the
        // same function for a version that is known.
        let is_known = |address| {
            let (mut known, mut words) = (None, *call.words);
            (words[1], words[2], words[4]) =
                ((&raw mut known).expose_provenance(), NEWEST as usize, 0);
            version as u32 <= NEWEST
                || (call.real_with(&words) as u32 == 0 && known == Some(address))
        };
        if let Some((route, address)) = route.zip(*answer).filter(|&(_, address)| is_known(address))
        {
            *answer = Some(route.wrap(address));
        }
    }
    result
}
