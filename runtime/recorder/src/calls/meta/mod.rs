//! Calls that move no data: on a name, or on a descriptor.

mod descriptor;
mod name;

use logfile::{CallKind, Counter};
use sys::clock::Span;

use crate::shard::{Account, Busy};
pub use descriptor::{clone, on_descriptor, seek, sync};
pub(super) use name::on_name;
pub use name::{link, on_path, rename, stat, symlink};

/// A listing of fewer nanoseconds is taken for a `readdir` that libc's buffer has served.
const QUICKEST_LISTING: u64 = 1000;

impl Busy {
    /// Adds a metadata call's time.
    #[inline(always)]
    pub(super) fn spend(&self, account: Account, span: Span) {
        account.writer.add(Counter::MetaTime, span.ticks());
        self.chart_time(account, span);
    }

    /// The same for one that is of `kind` to its file system. A seek or a `dup` is nothing to that.
    #[inline(always)]
    pub(super) fn spend_on_mount(&self, account: Account, kind: CallKind, span: Span) {
        self.spend(account, span);
        self.add_load(account, kind, span, 0);
    }

    /// Adds the time of a call that counts in `counter`.
    #[inline(always)]
    pub(super) fn spend_as(&self, account: Account, counter: Counter, span: Span) {
        match counter {
            Counter::Advice => {
                account.writer.add(Counter::ReadTime, span.ticks());
                account.writer.add(Counter::AdviceTime, span.ticks());
                self.chart_time(account, span);
            }
            _ => self.spend(account, span),
        }
        let is_buffered = counter == Counter::Listings && self.nanos(span) < QUICKEST_LISTING;
        if let Some(kind) = CallKind::of(counter).filter(|_| !is_buffered) {
            self.add_load(account, kind, span, 0);
        }
    }

    /// Adds a sync's time, which is write time, as in Darshan.
    pub(super) fn spend_syncing(&self, account: Account, span: Span) {
        account.writer.add(Counter::WriteTime, span.ticks());
        account.writer.add(Counter::SyncTime, span.ticks());
        self.chart_time(account, span);
        self.add_load(account, CallKind::SYNC, span, 0);
    }
}
