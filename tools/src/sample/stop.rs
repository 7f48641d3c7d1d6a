//! The signals that end the helper.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

static REQUESTED: AtomicBool = AtomicBool::new(false);

extern "C" fn request(_: libc::c_int) {
    REQUESTED.store(true, Relaxed);
}

/// From now on, `SIGTERM`, `SIGINT` and `SIGHUP` ask the helper to stop. It takes a handler, since
/// NVML may have started threads that do not block them.
pub fn listen() {
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic, and zeros are the empty set.
        unsafe {
            let before = libc::signal(signal, request as *const () as libc::sighandler_t);
            // So that `nohup` and a shell's `&` keep their meaning.
            if before == libc::SIG_IGN && signal != libc::SIGTERM {
                libc::signal(signal, before);
            }
            let mut set = std::mem::zeroed();
            libc::sigaddset(&mut set, signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        }
    }
}

/// Whether one of them has come.
pub fn is_requested() -> bool {
    REQUESTED.load(Relaxed)
}

/// Sleeps, unless a signal comes.
pub fn pause(millis: u64) {
    if !is_requested() {
        // SAFETY: there are no descriptors to read.
        unsafe { libc::poll(std::ptr::null_mut(), 0, millis as libc::c_int) };
    }
}
