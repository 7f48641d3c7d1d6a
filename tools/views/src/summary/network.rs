//! The table of peers on the network.

use analysis::{Analysis, Peer, latency};
use logfile::{Counter, Counters, Layer, OTHER_PEERS};
use text::Align::{Left, Right};
use text::{bytes, count, duration};

use super::Block;

const NAME_WIDTH: usize = 60;

/// The `shown` costliest peers, and all together if there are more. None if the job had no peer.
pub fn block(analysis: &Analysis, shown: usize) -> Option<Block> {
    let totals = &analysis.layers.get(&Layer::NETWORK)?.totals;
    let row = |name: String, of: &Counters| {
        let calls = [Counter::Connections, Counter::RoundTrips].map(|it| count(of[it]));
        let moved = [Counter::BytesRead, Counter::BytesWritten].map(|it| bytes(of[it]));
        let times = [latency(of).map_or("-".into(), duration), duration(of.io_time())];
        [&[name][..], &calls, &moved, &times].concat()
    };
    let of_peer = |peer: &Peer| match &peer.name[..] {
        OTHER_PEERS => row("(pooled peers)".into(), &peer.counters),
        name => row(text::short_name(name, NAME_WIDTH), &peer.counters),
    };
    let mut rows: Vec<_> = analysis.peers.iter().take(shown).map(of_peer).collect();
    rows.extend((analysis.peers.len() > shown).then(|| row("All peers".into(), totals)));
    let titles = ["Connections", "Round trips", "Received", "Sent", "Latency", "Time waited"];
    let columns = [&[("Network peer", Left)][..], &titles.map(|title| (title, Right))].concat();
    Some(Block { columns, rows, remarks: Vec::new() })
}
