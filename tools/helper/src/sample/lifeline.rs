//! What the helper lasts as long as, and its sleep between two rounds.

use std::io;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::stop;

#[derive(Clone, Copy)]
pub enum Lifeline<'a> {
    /// Nothing: only a signal ends it.
    None,
    /// Its standard input.
    Input,
    /// The process with this id.
    Process(u32),
    /// The service. Its `ledger` of the kernel's counts ends with it, and tells whether it `has_jobs`.
    Service { ledger: &'a JoinHandle<()>, has_jobs: &'a AtomicBool },
}

impl Lifeline<'_> {
    /// Sleeps, unless a signal comes or the input ends, and tells whether the line still holds.
    pub fn holds_after(self, pause: Duration) -> bool {
        let pause = if stop::is_requested() { Duration::ZERO } else { pause };
        let timeout = Timespec::try_from(pause).unwrap_or_default();
        let stdin = io::stdin();
        // Nothing is ever written to it, so it is ready only at its end.
        let mut input = matches!(self, Lifeline::Input).then(|| PollFd::new(&stdin, PollFlags::IN));
        let has_ended = poll(input.as_mut_slice(), Some(&timeout)).is_ok_and(|ready| ready > 0);
        match self {
            // A zombie has an id, but no program.
            Lifeline::Process(id) => std::fs::read_link(format!("/proc/{id}/exe")).is_ok(),
            Lifeline::Service { ledger, .. } => !ledger.is_finished(),
            _ => !has_ended,
        }
    }
}
