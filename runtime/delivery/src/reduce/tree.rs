//! The tree over the ranks, and the three ways in which data travels along it.
//!
//! Every rank takes every step whatever goes wrong locally, so none is left waiting. All that
//! allocates is done on the isolated stack, and nothing waits in there.

use alloc::vec::Vec;
use core::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe};

use logfile::{KWayMerge, Progress};
use sys::isolated;

/// A rank has up to seven children on each level. A wider tree rewrites each record less often,
/// and a narrower one leaves its root less to do.
const RADIX: u64 = 8;

/// The messages that end a stream. No piece is as short.
const WHOLE: [u8; 1] = [1];
const BROKEN: [u8; 1] = [0];

/// A way to pass messages between ranks. Those between two ranks arrive in order.
pub trait Transport {
    /// Why a message could not be passed.
    type Error;
    /// Sends a message. One of 256 KiB or more must not return before it is being received, or
    /// the pieces of a stream would pile up at the parent.
    fn send(&mut self, to: u32, message: &[u8]) -> Result<(), Self::Error>;
    /// Receives one. It comes out empty if there is no memory for it.
    fn receive(&mut self, from: u32) -> Result<Vec<u8>, Self::Error>;
    /// Receives one that is known to fill `room`. Where memory can run out, this must need none.
    fn receive_into(&mut self, from: u32, room: &mut [u8]) -> Result<(), Self::Error> {
        self.receive(from).map(|message| room.copy_from_slice(&message))
    }
    /// The length of the last message, if that is what happened to it.
    fn lost(&self) -> usize {
        0
    }
}

/// One rank's position in the tree.
pub struct Tree<T> {
    /// The way to the others.
    pub transport: T,
    /// This rank.
    pub rank: u32,
    /// The number of ranks.
    pub ranks: u32,
}

/// The same without a way to the others.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub rank: u32,
    pub ranks: u32,
}

impl Position {
    /// The levels on which this rank has children.
    fn height(self) -> u32 {
        self.rank.trailing_zeros().min(32) / RADIX.ilog2() + u32::from(self.rank == 0)
    }

    pub fn parent(self) -> Option<u32> {
        let rank = u64::from(self.rank);
        (rank != 0).then(|| (rank - rank % RADIX.pow(self.height() + 1)) as u32)
    }

    /// Smallest subtree first, since that is ready first.
    pub fn children(self) -> impl DoubleEndedIterator<Item = u32> {
        let (rank, ranks) = (u64::from(self.rank), u64::from(self.ranks));
        (0..self.height())
            .flat_map(move |level| (1..RADIX).map(move |nth| rank + nth * RADIX.pow(level)))
            .filter(move |&child| child < ranks)
            .map(|child| child as u32)
    }
}

impl<T: Transport> Tree<T> {
    fn parent(&self) -> Option<u32> {
        Position { rank: self.rank, ranks: self.ranks }.parent()
    }

    pub(super) fn children(&self) -> impl DoubleEndedIterator<Item = u32> + use<T> {
        Position { rank: self.rank, ranks: self.ranks }.children()
    }

    /// Gives every rank rank 0's `message`.
    pub fn broadcast(&mut self, mut message: Vec<u8>) -> Result<Vec<u8>, T::Error> {
        if let Some(parent) = self.parent() {
            message = self.transport.receive(parent)?;
        }
        self.children().rev().try_for_each(|child| self.transport.send(child, &message))?;
        Ok(message)
    }

    /// The same for a message that no rank may lose, since its next steps depend on it.
    pub fn announce<const N: usize>(&mut self, mut message: [u8; N]) -> Result<[u8; N], T::Error> {
        if let Some(parent) = self.parent() {
            self.transport.receive_into(parent, &mut message)?;
        }
        self.children().rev().try_for_each(|child| self.transport.send(child, &message))?;
        Ok(message)
    }

    /// Combines all ranks' values. Rank 0 gets the result, or none if any rank had none: that
    /// travels up as an empty message.
    pub(super) fn gather<V: UnwindSafe>(
        &mut self,
        mut value: Option<V>,
        combine: impl Fn(V, Vec<u8>) -> Option<V> + RefUnwindSafe,
        encode: impl FnOnce(V) -> Option<Vec<u8>> + UnwindSafe,
    ) -> Result<Option<V>, T::Error> {
        for child in self.children() {
            let message = self.transport.receive(child)?;
            value = isolated::run(|| combine(value?, message)).flatten();
        }
        let Some(parent) = self.parent() else { return Ok(value) };
        let message = isolated::run(|| encode(value?)).flatten();
        self.transport.send(parent, &message.unwrap_or_default()).map(|()| None)
    }

    /// Merges the children's streams in `merge` and passes the result on: to the parent, or
    /// on rank 0 to `keep`, which tells whether it could. Tells whether all of that went well.
    pub(super) fn stream(
        &mut self,
        mut merge: Option<KWayMerge>,
        mut keep: impl FnMut(&[u8]) -> bool,
    ) -> Result<bool, T::Error> {
        // A bit for each child whose stream has ended.
        let (mut ended, mut arrival) = (0u128, None);
        let is_whole = loop {
            // The k-way merge owns all its stages, and moves in whole.
            let (so_far, message) = (merge.take(), arrival.take());
            let step = isolated::run(AssertUnwindSafe(|| advance(so_far?, message))).flatten();
            let Some((rest, progress)) = step else { break false };
            merge = Some(rest);
            match (progress, self.parent()) {
                (Progress::Done, _) => break true,
                (Progress::Yields(piece), Some(parent)) => self.transport.send(parent, &piece)?,
                (Progress::Yields(piece), None) if keep(&piece) => {}
                (Progress::Yields(_), None) => break false,
                (Progress::Needs(nth), _) => {
                    let Some(child) = self.children().nth(nth) else { break false };
                    let message = self.transport.receive(child)?;
                    ended |= u128::from(self.is_last(&message)) << nth;
                    arrival = Some((nth, message));
                }
            }
        };
        drop(merge);
        for (_, child) in self.children().enumerate().filter(|(nth, _)| ended >> nth & 1 == 0) {
            let mut is_over = false;
            while !is_over {
                let message = self.transport.receive(child)?;
                is_over = self.is_last(&message);
            }
        }
        if let Some(parent) = self.parent() {
            self.transport.send(parent, if is_whole { &WHOLE } else { &BROKEN })?;
        }
        Ok(is_whole)
    }

    fn is_last(&self, message: &[u8]) -> bool {
        message.len() + self.transport.lost() == WHOLE.len()
    }
}

fn advance(
    mut merge: KWayMerge,
    arrival: Option<(usize, Vec<u8>)>,
) -> Option<(KWayMerge, Progress)> {
    match arrival {
        None => {}
        Some((nth, message)) if message == WHOLE => merge.end(nth),
        Some((_, message)) if message.len() <= BROKEN.len() => return None,
        Some((nth, piece)) => merge.feed(nth, &piece).ok()?,
    }
    let progress = merge.advance().ok()?;
    Some((merge, progress))
}
