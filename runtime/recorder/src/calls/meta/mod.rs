//! Calls that move no data: on a name, or on a descriptor.

mod descriptor;
mod name;

use logfile::Counter;
use sys::clock::Span;

use crate::shard::{Account, Busy};
pub use descriptor::{clone, on_descriptor, seek, sync};
pub(super) use name::on_name;
pub use name::{on_path, rename, stat, symlink};

impl Busy {
    /// Adds a metadata call's time.
    #[inline(always)]
    pub(super) fn spend(&self, account: Account, span: Span) {
        account.writer.add(Counter::MetaTime, span.ticks());
        self.chart_time(account, span);
    }

    /// Adds a sync's time, which is write time, as in Darshan.
    pub(super) fn spend_syncing(&self, account: Account, span: Span) {
        account.writer.add(Counter::WriteTime, span.ticks());
        account.writer.add(Counter::SyncTime, span.ticks());
        self.chart_time(account, span);
    }
}
