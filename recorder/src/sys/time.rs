//! The kernel's clocks.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{NANOS_PER_SECOND, Nanos, WallTime};
use rustix::time::{ClockId, Timespec};

use super::{arch, errno, set_errno};

/// The wall clock now.
pub fn wall() -> WallTime {
    WallTime(read(ClockId::Realtime))
}

/// The time since this node booted.
pub fn since_boot() -> Nanos {
    read(ClockId::Boottime)
}

/// Straight from the vDSO: another preload may stand in for libc's function, and do I/O in it.
#[inline(never)]
pub(crate) fn read(clock: ClockId) -> Nanos {
    let mut time = Timespec::default();
    if has_vdso() {
        time = rustix::time::clock_gettime(clock);
    } else {
        // SAFETY: the call only fills in `time`.
        unsafe {
            arch::syscall(libc::SYS_clock_gettime, [clock as usize, (&raw mut time) as usize])
        };
    }
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

/// rustix asks the kernel where the vDSO is, but Valgrind unmaps it, and tells only libc.
fn has_vdso() -> bool {
    static HAS: AtomicBool = AtomicBool::new(false);
    if !HAS.load(Relaxed) {
        let saved = errno();
        // SAFETY: it only reads the auxiliary vector.
        HAS.store(unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } != 0, Relaxed);
        set_errno(saved);
    }
    HAS.load(Relaxed)
}
