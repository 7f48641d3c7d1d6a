//! The signals that ask a long-running command, such as `sample` or `top`, to stop.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Relaxed: the flag is all that the handler publishes.
static SIGNALLED: AtomicBool = AtomicBool::new(false);

extern "C" fn note(_: libc::c_int) {
    SIGNALLED.store(true, Relaxed);
}

/// From now on, `SIGTERM`, `SIGINT` and `SIGHUP` are only noted. It takes a handler, since NVML may
/// start threads that do not block them. What a scheduler sends to warn a job is ignored.
pub fn listen() {
    // SAFETY: the handler only stores to an atomic, and zeros are the empty set.
    unsafe {
        for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP] {
            let before = libc::signal(signal, note as *const () as libc::sighandler_t);
            // So that `nohup` and a shell's `&` keep their meaning.
            if before == libc::SIG_IGN && signal != libc::SIGTERM {
                libc::signal(signal, before);
            }
            let mut set = std::mem::zeroed();
            libc::sigaddset(&mut set, signal);
            libc::sigprocmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        }
        for signal in [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGXCPU] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}

/// Whether one of them has come.
pub fn is_requested() -> bool {
    SIGNALLED.load(Relaxed)
}

/// Whether one of them has come since the last call of this.
pub fn was_signalled() -> bool {
    SIGNALLED.swap(false, Relaxed)
}
