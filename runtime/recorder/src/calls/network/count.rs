//! Counting in a peer's record.

use logfile::{Counter, Direction, Layer, Metric, Operation};
use segment::layout::Node;
use segment::names::{Grow, Place};
use sys::clock::{Span, Ticks};

use super::connection::Connection;
use super::peers::Peer;
use crate::process;
use crate::shard::{Account, Busy, Shard};

/// Whether the network is counted.
pub fn is_counted() -> bool {
    process::is_recording() && !process::skips(Layer::NETWORK)
}

/// The `ticks` that end at `end`.
fn ending(end: Ticks, ticks: u64) -> Span {
    Span::between(Ticks(end.0.saturating_sub(ticks)), end)
}

impl Shard {
    /// Starts an update, unless another thread is ending the image. [`Shard::update`] would hold
    /// the thread back then, which is right for a file, but here may keep the exit from its peer.
    #[inline]
    pub(super) fn for_network() -> Option<Busy> {
        match Shard::ready() {
            Some(shard) => shard.resume(),
            None if process::end::is_under_way() => None,
            None => Shard::update(),
        }
    }

    /// Whether the thread is inside a call of another layer or a wait of MPI's, which has
    /// this time already.
    fn is_in_other_call(&self) -> bool {
        let mut notes = Layer::OF_CALLS.iter().zip(&self.log.notes);
        self.log.peers_since.get() != 0
            || notes.any(|(&layer, note)| note.start.get() != 0 && layer != Layer::NETWORK)
    }

    /// Takes back the note of a wait for a peer.
    #[inline]
    pub(super) fn end_wait(&self) {
        self.log.note(Layer::NETWORK).start.set(0);
    }
}

impl Busy {
    /// The name of a peer, and the node at or above that. Other ranks have none.
    fn place_of_peer(&self, peer: Peer) -> Option<(Place, &'static Node)> {
        let last = &self.network;
        if last.peer.get() != peer.0 {
            let names = Some(self.names()).filter(|_| peer != Peer::RANKS)?;
            let all = names.peers()?;
            let named = |name| names.step(all, name, Grow::IfRoom, true);
            let place = peer.name().map_or(all.down(1), named);
            // A signal handler may jump out of this at any point.
            last.peer.set(0);
            sys::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
            last.place.set(Some((place, self.arena().get(place.node())?)));
            sys::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
            last.peer.set(peer.0);
        }
        last.place.get()
    }

    /// This shard's record of a peer. Other ranks have none.
    pub(super) fn peer_record(&self, peer: Peer) -> Option<Account> {
        let (place, node) = self.place_of_peer(peer)?;
        let known = (place.below() == 0).then(|| self.known_record(place, node, Layer::NETWORK));
        known.flatten().or_else(|| self.record(place, Layer::NETWORK))
    }

    /// Notes a wait for a peer that begins at `start`, so that it can be named if it never ends.
    /// The note has no depth: a wait that is cut short leaves no file's counts in doubt.
    pub(super) fn begin_wait(&self, peer: Peer, operation: Operation, start: Ticks) {
        if let Some((place, _)) = self.place_of_peer(peer) {
            let note = self.log.note(Layer::NETWORK);
            note.describe(place.bits(), operation);
            note.start.set(start.0);
        }
    }

    /// The `ticks` up to `end` that a peer's record is to get. Each second of a thread counts once.
    fn own_time(&self, peer: Peer, end: Ticks, ticks: u64) -> Span {
        let span = ending(end, if self.is_in_other_call() { 0 } else { ticks });
        if peer == Peer::RANKS {
            self.add_peers_time(span);
        }
        span
    }

    /// Adds `ticks` of connecting or looking up, which ended at `end`, and returns them.
    pub(super) fn spend_on_peer(&self, peer: Peer, end: Ticks, ticks: u64) -> u64 {
        let span = self.own_time(peer, end, ticks);
        self.peer_record(peer).inspect(|&account| self.spend(account, span));
        span.ticks()
    }

    /// Adds `ticks` of waiting to receive or to send, which ended at `end`, and the call that has
    /// `moved` so many bytes, if it was one.
    pub(super) fn spend_on_transfer(
        &self,
        peer: Peer,
        direction: Direction,
        (end, ticks): (Ticks, u64),
        moved: Option<u64>,
    ) -> Option<Account> {
        let span = self.own_time(peer, end, ticks);
        let account = self.peer_record(peer)?;
        let flow = account.writer.flow(direction)?;
        let covered =
            moved.map_or(0, |bytes| account.writer.moved::<false>(flow, direction, bytes, span));
        // Idle waits that count after all may lie before the last call.
        flow.effort.time.add(span.ticks() - covered);
        self.chart(account, span, span.ticks(), Metric::from(direction), moved.unwrap_or(0));
        Some(account)
    }

    /// Counts a connection that has been made, or has failed, by `end`.
    pub(super) fn count_connection(&self, connection: Connection, end: Ticks, has_failed: bool) {
        let Some(Account { writer, .. }) = self.peer_record(connection.peer) else { return };
        if has_failed {
            return writer.add(Counter::FailedOther, 1);
        }
        writer.add(Counter::Connections, 1);
        writer.opened(ending(end, 0), 0);
    }
}
