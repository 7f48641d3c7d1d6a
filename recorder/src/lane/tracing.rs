//! Adding a call to its thread's trace. A job that is not traced pays one test of a cached word.

use logfile::{Direction, Metric};

use super::{Account, Busy};
use crate::clock::Span;
use crate::segment::trace::{Step, Subject};

impl Busy {
    /// Traces a read or write, if its file is traced. Without a `span` it was not timed.
    #[inline(always)]
    pub fn trace(
        &self,
        account: &Account,
        direction: Direction,
        offset: Option<u64>,
        length: u64,
        span: Option<Span>,
    ) {
        if let Some(subject) = account.subject {
            self.trace_call(subject, direction.into(), offset, length, span);
        }
    }

    /// Traces any call.
    #[inline(never)]
    pub fn trace_call(
        &self,
        subject: Subject,
        metric: Metric,
        offset: Option<u64>,
        length: u64,
        span: Option<Span>,
    ) {
        let step = Step { subject, metric, offset, length, span };
        if self.tracer.append(self.arena(), step).is_none() {
            self.log.dropped_events.add(1);
        }
    }
}
