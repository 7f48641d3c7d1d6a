//! Adding a call to its thread's trace. A job that is not traced pays one test of a cached word.

use logfile::{Direction, Metric};
use segment::trace::{Step, Subject};
use sys::clock::Span;
use sys::hint::rare;

use super::{Account, Busy, Shard};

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
            rare();
            self.trace_call(subject, direction.into(), offset, length, span);
        }
    }

    /// Traces any call.
    #[inline(always)]
    pub fn trace_call(
        &self,
        subject: Subject,
        metric: Metric,
        offset: Option<u64>,
        length: u64,
        span: Option<Span>,
    ) {
        // One copy of the encoder for each kind of event, with its arguments in registers.
        match span {
            Some(span) => self.0.append_timed(subject, metric, offset, length, span),
            None => self.0.append_untimed(subject, metric, offset, length),
        }
    }
}

impl Shard {
    #[inline(never)]
    fn append_timed(
        &self,
        subject: Subject,
        metric: Metric,
        offset: Option<u64>,
        length: u64,
        span: Span,
    ) {
        self.append(Step { subject, metric, offset, length, span: Some(span) });
    }

    #[inline(never)]
    fn append_untimed(&self, subject: Subject, metric: Metric, offset: Option<u64>, length: u64) {
        self.append(Step { subject, metric, offset, length, span: None });
    }

    #[inline(always)]
    fn append(&self, step: Step) {
        if self.tracer.append(&self.process.arena, step).is_none() {
            self.log.dropped_events.add(1);
        }
    }
}
