//! What ends the helper: a signal, or the end of whoever started it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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

/// Sleeps, unless a signal comes.
pub fn pause(millis: u64) {
    Lifeline::None.holds_after(Duration::from_millis(millis));
}

/// Whether one of them has come since the last call of this.
pub fn was_signalled() -> bool {
    SIGNALLED.swap(false, Relaxed)
}

/// What a helper lasts as long as.
#[derive(Clone, Copy)]
pub enum Lifeline {
    /// Nothing: only a signal ends it.
    None,
    /// Its standard input.
    Input,
    /// The process with this id.
    Process(u32),
}

impl Lifeline {
    /// Sleeps, unless a signal comes or the input ends, and tells whether the line still holds.
    pub fn holds_after(self, pause: Duration) -> bool {
        let millis = if is_requested() { 0 } else { pause.as_millis() as libc::c_int };
        let mut input = libc::pollfd { fd: 0, events: libc::POLLIN, revents: 0 };
        let watched = matches!(self, Lifeline::Input).into();
        // SAFETY: there is at most one descriptor to look at. Nothing is ever written to it.
        let has_ended = unsafe { libc::poll(&mut input, watched, millis) } > 0;
        match self {
            // A zombie has an id, but no program.
            Lifeline::Process(id) => std::fs::read_link(format!("/proc/{id}/exe")).is_ok(),
            _ => !has_ended,
        }
    }
}
