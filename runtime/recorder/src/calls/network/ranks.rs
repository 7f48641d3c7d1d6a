//! Telling the traffic between a job's ranks from its data.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use sys::{keeping_errno, thread};

use crate::process;

/// How the libraries that talk only to other ranks, and to their launcher, begin their names.
/// PyTorch's hold gloo, NCCL and the `TCPStore`, and no client of any storage.
const LIBRARIES: &str = "libccl libfabric libgloo libmpi libnccl libnvshmem libopen-pal libopen-rte \
    libpmi libpsm librccl libtorch libucp libucs libuct mca_ pmix_mca_";

/// Whether the code at `caller`, which is making a call on this thread, talks to other ranks.
pub fn is_runtime(caller: Option<usize>) -> bool {
    /// The last caller that does not. Relaxed: it is all that is published.
    static ORDINARY: AtomicUsize = AtomicUsize::new(0);
    if thread::current().in_runtime.get() {
        return true;
    }
    let Some(caller) = caller.filter(|&at| at != ORDINARY.load(Relaxed)) else { return false };
    // SAFETY: the call will return to that code, so its object stays loaded.
    let path = keeping_errno(|| unsafe { interpose::path_of_code(caller) }).unwrap_or_default();
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_one = LIBRARIES.split(' ').any(|start| name.starts_with(start.as_bytes()));
    if !is_one {
        ORDINARY.store(caller, Relaxed);
    }
    is_one
}

/// Whether the job's ranks meet at this port.
pub fn is_rendezvous(port: u16) -> bool {
    process::context().is_some_and(|context| context.rendezvous_port == Some(port))
}
