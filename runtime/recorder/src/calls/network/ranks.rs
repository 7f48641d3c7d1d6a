//! Telling the traffic between a job's ranks from its data.

use core::ffi::CStr;

use sys::thread;

use crate::process;

/// How the libraries that talk only to other ranks, and to their launcher, begin their names.
/// PyTorch's hold gloo, NCCL and the `TCPStore`, and no client of any storage.
const LIBRARIES: &str = "libccl libfabric libgloo libmpi libnccl libnvshmem libopen-pal libopen-rte \
    libpmi libpsm librccl libtorch libucp libucs libuct mca_ pmix_mca_";

/// Whether the library with this path is one of those. Their code is marked as they are loaded.
pub fn talks_to_ranks(path: &CStr) -> bool {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    LIBRARIES.as_bytes().split(|&byte| byte == b' ').any(|start| name.starts_with(start))
}

/// Whether the code at `caller`, which is making a call on this thread, talks to other ranks.
pub fn is_runtime(caller: Option<usize>) -> bool {
    thread::current().in_runtime.get() || caller.is_some_and(interpose::is_marked)
}

/// Whether the job's ranks meet at this port.
pub fn is_rendezvous(port: u16) -> bool {
    process::context().is_some_and(|context| context.rendezvous_port == Some(port))
}
