//! Threads that go on making calls while another ends the image.

use core::sync::atomic::Ordering::SeqCst;

use logfile::Counter;
use segment::arena::Slab;
use segment::layout::state;
use sys::{isolated, wait_for};

use super::guest::{is_guest, own_context};
use super::root::{Ending, root};
use super::stage::PATIENCE;
use super::{Context, leaving, start};

/// How long other threads wait for an exit to take them along, in milliseconds.
const LAST_STEPS: u32 = 1000;

/// Notes a call that has returned and finds no segment, if that is because the image is ending.
pub fn note_late_call() {
    if root().stage.is_closed_by_another() {
        root().ending.late.fetch_add(1, SeqCst);
    }
}

/// Keeps a thread from a call on a file once the log is written, until the exit ends the thread.
#[cold]
pub(super) fn hold_back<T>() -> Option<T> {
    if root().stage.is_over() && root().stage.is_closed_by_another() && !is_guest() {
        // The exit may be waiting for this thread, in a destructor or for a stream's lock.
        let Ending { is_overdue, is_admitted, .. } = &root().ending;
        wait_for(LAST_STEPS, || is_overdue.load(SeqCst));
        if !is_overdue.swap(true, SeqCst) {
            own_context().and_then(|context| isolated::run(|| admit_late_calls(context)));
            is_admitted.store(true, SeqCst);
        }
        wait_for(PATIENCE, || is_admitted.load(SeqCst));
    }
    None
}

/// Adds to the log that threads go on uncounted. The exit may cut this short at any moment, so the
/// segment is one that may be found with no process. For the isolated stack.
fn admit_late_calls(context: &'static Context) {
    if let Some(process) = start::start(state::LEAVING) {
        process.add(&Slab::default(), Counter::AbandonedCalls, 1);
        leaving::finish(context, false, false, |_| {});
    }
}
