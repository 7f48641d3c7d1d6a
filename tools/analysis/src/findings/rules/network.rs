//! Waiting for peers on the network.

use logfile::{Counter, Counters, Layer, OTHER_PEERS};
use text::{bytes, counted, duration, percent, seconds};

use super::draft::{Draft, name};
use super::{Found, Job, Rule};
use crate::findings::tally::Stake;
use crate::time::Part;
use crate::{Peer, bytes_per_round_trip, latency};

const PEERS_TOLD: usize = 3;
/// From this size on, an object store's latency is a small part of a request's time.
const LARGE_REQUEST: u64 = 8 << 20;
/// Fewer connections or requests than this are no habit that is worth changing.
const SEVERAL: u64 = 8;

pub const NETWORK_WAIT: Rule =
    Rule { code: "network-wait", claim: |_, _| None, conclude: network_wait };

fn network_wait(job: &Job, _: &Stake, _: &[Found]) -> Option<Draft> {
    let analysis = job.analysis;
    let (totals, costliest) =
        (&analysis.layers.get(&Layer::NETWORK)?.totals, analysis.peers.first()?);
    let accounts = analysis.ranks.iter().filter_map(|of| Some((of.rank, of.time?)));
    let (rank, account) = accounts.rev().max_by_key(|(_, of)| of.lost(Part::Network))?;
    let (time, of_workers) =
        (account.lost(Part::Network), account.lost_through_workers(Part::Network));

    let is_major = |peer: &&Peer| peer.counters.io_time() >= costliest.counters.io_time() / 20;
    let told: Vec<_> = analysis.peers.iter().take(PEERS_TOLD).filter(is_major).collect();
    let who = if analysis.ranks.len() > 1 { format!("Rank {rank}") } else { "The job".into() };
    let whom = match told.len() {
        1 => label(costliest),
        _ => format!("the network, most of all for {}", label(costliest)),
    };
    let sentence = format!("{who} waited {} for {whom}.", duration(time));
    let through = (of_workers > time / 20).then(|| {
        format!(
            "Of that, {} was spent waiting for workers that the network held up.",
            duration(of_workers)
        )
    });
    let of = &costliest.counters;
    let mut draft = Draft::new(time, sentence, advice(of))
        .lines(through)
        .lines(told.iter().map(|peer| describe(peer, totals)))
        .figure("peers", Vec::from_iter(told.iter().map(|peer| text::to_unicode(&peer.name))))
        .figure("through_workers_s", seconds(of_workers))
        .figure("connections", of[Counter::Connections])
        .figure("round_trips", of[Counter::RoundTrips])
        .figure("bytes_per_round_trip", bytes_per_round_trip(of))
        .figure("latency_s", latency(of).map(seconds));
    draft.evidence.ranks.push(rank);
    Some(draft)
}

fn label(peer: &Peer) -> String {
    if peer.name == OTHER_PEERS { "pooled peers".into() } else { name(&peer.name) }
}

/// A line on one of the peers, which together counted `all`.
fn describe(peer: &Peer, all: &Counters) -> String {
    let of = &peer.counters;
    let share = percent(of.io_time() as f64, all.io_time() as f64);
    let connections = counted(of[Counter::Connections], "connection");
    let traffic = match bytes_per_round_trip(of).zip(latency(of)) {
        Some((size, latency)) => format!(
            "{} of {} on average over {connections}, with a mean latency of {}",
            counted(of[Counter::RoundTrips], "round trip"),
            bytes(size),
            duration(latency)
        ),
        None => format!("{} over {connections}", bytes(of.bytes())),
    };
    format!("{} took {share} of all threads' time on the network: {traffic}.", label(peer))
}

/// What would shorten the waits for a peer.
fn advice(of: &Counters) -> String {
    use Counter::*;
    let is_much = |part: u64| part >= of.io_time() / 4;
    let failures = of[FailedOther].saturating_add(of[FailedLookups]);
    if of.bytes() == 0 && failures > 0 {
        return "The job never reached it. Check the name and the node's route to it, or tell the \
                client not to try (HF_HUB_OFFLINE=1, AWS_EC2_METADATA_DISABLED=true)."
            .into();
    }
    let is_upload = of[BytesWritten] > of[BytesRead];
    // A TLS handshake takes up to two round trips of its own.
    let reconnects = of[Connections] >= SEVERAL
        && (of[RoundTrips] / 3 <= of[Connections]
            || is_much(of[MetaTime] - of[LookupTime].min(of[MetaTime])));
    let is_small = of[RoundTrips] >= SEVERAL && bytes_per_round_trip(of) < Some(LARGE_REQUEST);
    let remedies = [
        (
            is_much(of[LookupTime]),
            "Looking the name up is slow: ask for a caching resolver on the node.",
        ),
        (
            reconnects,
            "Keep connections open: make one client or session in each worker, and use it for all \
             requests.",
        ),
        (
            is_upload,
            "Upload in the background while the job goes on, and in several parts at once.",
        ),
        (
            !is_upload,
            "Keep more requests in flight, ahead of their use: more workers or threads, and a pool \
             of connections to match (max_pool_connections in boto3).",
        ),
        (
            is_small,
            "Move 8 MiB or more with each request: pack small objects into shards, or ask for \
             larger ranges.",
        ),
        (!is_upload, "If the same data is read again, keep it in a cache on the node's disk."),
    ];
    Vec::from_iter(remedies.into_iter().filter_map(|(fits, text)| fits.then_some(text))).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use Counter::*;

    fn starts(counters: &[(Counter, u64)]) -> Vec<String> {
        let advice = advice(&counters.iter().copied().chain([(ReadTime, 1000)]).collect());
        advice.split(". ").map(|it| Vec::from_iter(it.split(' ').take(2)).join(" ")).collect()
    }

    #[test]
    fn advice_fits_the_traffic() {
        let large = [(Connections, 1), (RoundTrips, 100), (BytesRead, 100 * LARGE_REQUEST)];
        assert_eq!(starts(&large), ["Keep more", "If the"]);
        let small = [(Connections, 1), (RoundTrips, 100), (BytesRead, 100)];
        assert_eq!(starts(&small), ["Keep more", "Move 8", "If the"]);
        let anew = [(Connections, 50), (RoundTrips, 100), (BytesWritten, 100 * LARGE_REQUEST)];
        assert_eq!(starts(&anew), ["Keep connections", "Upload in"]);
        let slow_name = [(MetaTime, 500), (LookupTime, 500), (BytesWritten, 1)];
        assert_eq!(starts(&slow_name), ["Looking the", "Upload in"]);
        assert_eq!(starts(&[(FailedOther, 3)]), ["The job", "Check the"]);
    }
}
