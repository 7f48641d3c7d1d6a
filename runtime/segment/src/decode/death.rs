//! Whether a process that died without exiting has left its job's log complete.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::Relaxed;

use job::JobRank;
use logfile::{Counter, Counters, Layer};

use crate::arena::{Arena, Slab};
use crate::layout::{Note, ShardLog, flag, rule};
use crate::names::{Names, Place};

/// Whether the dead process of a segment with these `shards` and `totals` has all its calls in it,
/// and its death did not cut the `job` short.
pub fn was_harmless(
    arena: &Arena,
    job: &JobRank,
    shards: &[&ShardLog],
    totals: &BTreeMap<Layer, Counters>,
) -> bool {
    let (header, names) = (arena.header(), Names { arena, slab: &Slab::default() });
    let is_excluded = |place| names.rules(place) & rule::EXCLUDED != 0;
    // A call that had not returned may have taken effect.
    let hides_call = |note: &Note| match note.call() {
        Some((_, place, _)) if Place::from_bits(place).is_some_and(is_excluded) => {
            note.unreturned() > 1
        }
        call => call.is_some() || note.unreturned() > 0,
    };
    // A wait for a peer has no effect.
    let mut notes = shards.iter().flat_map(|shard| Layer::OF_CALLS.iter().zip(&shard.notes));
    // A command whose reader has had enough has come to its natural end.
    let mut piping = shards.iter().map(|shard| &shard.is_piping).chain([&header.is_piping]);
    let lost_its_reader = !job.launched && piping.any(|note| note.get() != 0);
    (job.root != header.pid.get() || lost_its_reader)
        && header.flags.load(Relaxed) & (flag::MPI | flag::REQUESTS) == 0
        && header.inlined_streams.load(Relaxed) == 0
        && !notes.any(|(&layer, note)| layer != Layer::NETWORK && hides_call(note))
        && totals.values().all(|layer| layer[Counter::PendingTransfers] == 0)
}
