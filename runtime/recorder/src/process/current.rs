//! The segment that a call counts in, made if need be.

use sys::thread;

use super::{Process, context, late, running, start};

/// Whether this thread's calls may be counted.
#[inline]
pub fn is_recording() -> bool {
    !thread::current().muted.get() && (running().is_some() || context().is_some_and(|c| c.recorded))
}

/// Where this process counts; none if it does not.
pub fn current() -> Option<&'static Process> {
    if !is_recording() {
        return None;
    }
    running().or_else(start::on_first_call).or_else(late::hold_back)
}
