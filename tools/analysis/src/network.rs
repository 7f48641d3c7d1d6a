//! Whom a job talked to over the network, and what that cost.

use logfile::{Counter, Counters, Nanos};

use crate::files::File;

/// A peer, with all ranks' use of it added up.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its host and port; `*` for all that have no record of their own.
    pub name: Vec<u8>,
    /// How many ranks used it; 0 where that is not known.
    pub ranks: u32,
    /// What was counted.
    pub counters: Counters,
}

/// The mean bytes, in both directions together, of a request and its reply.
pub fn bytes_per_round_trip(counters: &Counters) -> Option<u64> {
    counters.bytes().checked_div(counters[Counter::RoundTrips])
}

/// The mean time from a request to the start of its reply.
pub fn latency(counters: &Counters) -> Option<Nanos> {
    counters[Counter::RoundTripTime].checked_div(counters[Counter::RoundTrips])
}

impl From<File> for Peer {
    fn from(peer: File) -> Peer {
        let (ranks, counters) = (peer.ranks(), peer.costliest_layer().counters.clone());
        Peer { name: peer.name, ranks, counters }
    }
}
