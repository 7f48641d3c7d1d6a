//! The kernel's clocks, and waiting.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use logfile::{NANOS_PER_SECOND, Nanos, WallTime};
pub use rustix::time::ClockId;
use rustix::time::Timespec;

use super::{arch, errno, kernel, seccomp, set_errno};
use crate::gate;

/// The wall clock now.
pub fn wall() -> WallTime {
    WallTime(read(ClockId::Realtime))
}

/// The time since this node booted.
pub fn since_boot() -> Nanos {
    read(ClockId::Boottime)
}

/// The time by any of the kernel's clocks, such as another process's; none if there is no such clock.
pub fn of_clock(id: i32) -> Option<Nanos> {
    let mut time = [0u64; 2];
    // SAFETY: the pair is a `timespec`.
    let result =
        unsafe { gate::syscall(libc::SYS_clock_gettime, [id as usize, (&raw mut time) as usize]) };
    (result == 0).then(|| time[0] * NANOS_PER_SECOND + time[1])
}

/// Set where the vDSO may hand the question on to the kernel, and a filter forbids that.
static IS_COARSE: AtomicBool = AtomicBool::new(false);
/// The monotonic clock before the latest filter. A coarse clock lags, and must not go back past it.
static FLOOR: AtomicU64 = AtomicU64::new(0);

/// To be called before a filter takes hold. If it `forbids_precision`, all threads make do with the
/// time of the kernel's last tick, as a thread in strict mode does, which has no cycle counter.
pub(crate) fn confine(forbids_precision: bool) {
    FLOOR.store(read(ClockId::Monotonic), Relaxed);
    IS_COARSE.fetch_or(forbids_precision, Relaxed);
}

/// Sleeps for about `micros` microseconds.
pub fn sleep(micros: u64) {
    #[cfg(feature = "models")]
    if crate::model::is_racing() {
        return loom::thread::yield_now();
    }
    let slept = kernel::process::nanosleep(micros / 1_000_000, micros % 1_000_000 * 1000);
    if slept == Err(kernel::io::Errno::NOSYS) {
        spin(micros * 1000);
    }
}

/// Waits until `done`, but no longer than about `millis` milliseconds.
pub fn wait_for(millis: u32, done: impl Fn() -> bool) {
    (0..millis * 4).take_while(|_| !done()).for_each(|_| sleep(200));
}

/// Waits without a system call, unless the clock is too coarse for that.
#[cold]
fn spin(nanos: Nanos) {
    let deadline = read(ClockId::Monotonic) + nanos;
    while !is_coarse() && read(ClockId::Monotonic) < deadline {
        core::hint::spin_loop();
    }
}

#[inline(always)]
fn is_coarse() -> bool {
    seccomp::is_used() && (IS_COARSE.load(Relaxed) || seccomp::is_strict())
}

/// The time by the monotonic clock.
pub fn monotonic() -> Nanos {
    read(ClockId::Monotonic)
}

/// The time by `clock`.
#[inline(never)]
pub fn read(clock: ClockId) -> Nanos {
    match clock {
        _ if !is_coarse() => ask(clock),
        ClockId::Realtime => ask(ClockId::RealtimeCoarse),
        _ => ask(ClockId::MonotonicCoarse).max(FLOOR.load(Relaxed)),
    }
}

/// Straight from the vDSO: another preload may stand in for libc's function, and do I/O in it.
#[inline]
fn ask(clock: ClockId) -> Nanos {
    let mut time = Timespec::default();
    if has_vdso() {
        time = rustix::time::clock_gettime(clock);
    } else {
        let arguments = [clock as usize, (&raw mut time) as usize];
        // SAFETY: each call only fills in `time`.
        unsafe {
            // Under a filter that forbids all else, libc still knows where the vDSO is.
            if gate::syscall(libc::SYS_clock_gettime, arguments) != 0 {
                clock_gettime(clock as _, &raw mut time);
            }
        }
    }
    time.tv_sec as u64 * NANOS_PER_SECOND + time.tv_nsec as u64
}

interpose::real! {
    fn clock_gettime(clock: libc::clockid_t, time: *mut Timespec) -> core::ffi::c_int;
}

/// rustix asks the kernel where the vDSO is, but Valgrind unmaps it, and tells only libc. That
/// question is the one system call that does not pass [`gate::syscall`].
fn has_vdso() -> bool {
    const PR_GET_AUXV: usize = 0x4155_5856;
    static HAS: AtomicBool = AtomicBool::new(false);
    let may_ask =
        || seccomp::allows(libc::SYS_prctl, [PR_GET_AUXV]) && seccomp::allows(arch::SYS_OPEN, []);
    if !HAS.load(Relaxed) && may_ask() {
        let saved = errno();
        // SAFETY: it only reads the auxiliary vector.
        HAS.store(unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } != 0, Relaxed);
        set_errno(saved);
    }
    HAS.load(Relaxed)
}
