//! What a shard remembers of its holder's use of the network.

use core::cell::Cell;
use core::ffi::c_int;

use segment::layout::Node;
use segment::names::Place;

/// A thread's part of the state of its connections. Only an update of its shard changes it.
#[derive(Default)]
pub(crate) struct Network {
    /// The ticks of all its waits that found nothing for a peer.
    pub idle: Cell<u64>,
    /// The value of `idle` up to which those were credited to a peer after all.
    pub claimed: Cell<u64>,
    /// The socket on which it last connected or sent.
    pub socket: Cell<Option<c_int>>,
    /// A page of its stack that was found readable.
    pub stack_page: Cell<usize>,
    /// The number of the peer that it last counted, or zero.
    pub peer: Cell<u32>,
    /// That peer's name.
    pub place: Cell<Option<(Place, &'static Node)>>,
}
