//! The ids of this process, its threads and its user, also under a filter that forbids asking.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

#[cfg(feature = "models")]
pub use crate::model::thread::{has_ended, tid};
use crate::{kernel, seccomp, thread, time};

/// What stands for the process id once a filter forbids asking for it.
static LAST_PID: AtomicU32 = AtomicU32::new(0);

/// The same for the user id, unless it is -1.
static LAST_UID: AtomicU32 = AtomicU32::new(u32::MAX);

/// The process id, asked of the kernel.
pub fn pid() -> u32 {
    kernel::process::getpid().unwrap_or_else(|| LAST_PID.load(Relaxed))
}

/// Keeps the ids of this process and thread, for when they can no longer be asked for.
pub fn remember_ids() {
    LAST_PID.store(pid(), Relaxed);
    LAST_UID.store(uid(), Relaxed);
    thread::current().last_id.set(tid());
}

/// To be called in the child of a fork. If it cannot ask for its id, it takes one that no process
/// has.
pub fn forget_ids() {
    const BEYOND_PIDS: u32 = 1 << 30;
    if seccomp::is_used() {
        LAST_PID.store((LAST_PID.load(Relaxed) + 1) | BEYOND_PIDS, Relaxed);
        thread::current().last_id.set(0);
    }
}

/// The effective user id, or the last that is known.
pub fn uid() -> u32 {
    // SAFETY: it only reads the auxiliary vector, which has this entry.
    let at_start = || unsafe { libc::getauxval(libc::AT_EUID) } as u32;
    let last = || Some(LAST_UID.load(Relaxed)).filter(|&uid| uid != u32::MAX);
    kernel::process::geteuid().or_else(last).unwrap_or_else(at_start)
}

/// This thread's id in the kernel. Where a filter hides that, it is the first thread's, which is
/// never taken to have ended.
#[cfg(not(feature = "models"))]
pub fn tid() -> u32 {
    let last = || Some(thread::current().last_id.get()).filter(|&id| id != 0);
    seccomp::note_thread();
    kernel::process::gettid().or_else(last).unwrap_or_else(pid)
}

/// Whether thread `tid` of process `pid` has ended.
#[cfg(not(feature = "models"))]
pub fn has_ended(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is not sent; the call only looks the thread up.
    let result = unsafe { crate::gate::syscall(libc::SYS_tgkill, [pid as usize, tid as usize, 0]) };
    result == -(libc::ESRCH as isize)
}

/// A random number that is not zero.
pub fn random() -> u64 {
    let mut bytes = [0u8; 8];
    // Kernels before 3.17 have no `getrandom`, and there the ids and the time have to do.
    let _ = kernel::process::getrandom(&mut bytes);
    let salt = [time::wall().0, tid().into()].map(u64::to_le_bytes);
    xxhash_rust::xxh3::xxh3_64_with_seed(salt.as_flattened(), u64::from_le_bytes(bytes)) | 1
}
