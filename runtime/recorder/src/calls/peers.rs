//! Waiting for other ranks.

use logfile::Spent;
use sys::clock::{self, Span, Ticks};

use crate::shard::Shard;

/// Counts the time of `real` as waiting for other ranks, unless that is part of a call on a file.
#[inline]
pub fn wait_for_peers<R>(real: impl FnOnce() -> R) -> R {
    let is_free = |shard: &&Shard| shard.log.notes.iter().all(|note| note.start.get() == 0);
    let Some(shard) = Shard::current().filter(is_free) else { return real() };
    shard.log.peers_since.set(clock::now().0);
    let result = real();
    // Of two such calls within each other, the inner one has taken the start, and counted itself.
    if let start @ 1.. = shard.log.peers_since.get() {
        let span = Span::since(Ticks(start));
        shard.log.peers_since.set(0);
        Shard::update().inspect(|shard| shard.add_peers_time(span));
    }
    result
}

impl crate::shard::Busy {
    /// Counts `span` as waiting for other ranks.
    #[inline]
    pub fn add_peers_time(&self, span: Span) {
        self.log.peers_time.add(span.ticks());
        self.chart_sum(span, Spent::PEERS);
    }
}
