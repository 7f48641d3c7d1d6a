//! What a job, a rank or a file has moved, and how fast it is moving.

use std::collections::BTreeMap;

use analysis::{Cost, Transfers, metadata_calls};
use logfile::{Counter, Counters, Figure, Layer, Profile, Rank, Rule};

/// Totals so far, and amounts a second since the last look. A call that passed through several
/// layers counts once.
#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub total: Cost,
    pub read: f64,
    pub written: f64,
    /// Reads and writes.
    pub calls: f64,
    pub metadata: f64,
    /// Bytes copied to, from and within devices.
    pub copied: f64,
    /// Bytes received from peers on the network, and sent to them.
    pub network: [f64; 2],
}

impl Flow {
    /// From each layer's counters as they were `seconds` ago, if it had any, and as they are.
    pub fn of<'a>(
        layers: impl IntoIterator<Item = (Layer, Option<&'a Counters>, &'a Counters)> + Clone,
        seconds: f64,
    ) -> Flow {
        let growth = |(layer, old, new): (Layer, Option<&Counters>, &Counters)| {
            let counts = new.nonzero().filter(|(counter, _)| counter.rule() == Rule::Sum);
            let before = |counter| old.map_or(0, |old| old[counter]);
            (layer, counts.map(|(it, count)| (it, count.saturating_sub(before(it)))).collect())
        };
        let grown: Vec<(Layer, Counters)> = layers.clone().into_iter().map(growth).collect();
        let cost = Cost::of(grown.iter().map(|(layer, counters)| (*layer, counters)));
        let lowest = grown.iter().filter(|(layer, _)| layer.reaches_kernel());
        let metadata: f64 = lowest.map(|(_, of)| metadata_calls(of) as f64).sum();
        let network = grown.iter().find(|(layer, _)| *layer == Layer::NETWORK);
        let rate = |bytes| network.map_or(0.0, |(_, of)| of[bytes] as f64 / seconds);
        Flow {
            network: [Counter::BytesRead, Counter::BytesWritten].map(rate),
            total: Cost::of(layers.into_iter().map(|(layer, _, new)| (layer, new))),
            read: cost.bytes_read as f64 / seconds,
            written: cost.bytes_written as f64 / seconds,
            calls: cost.calls as f64 / seconds,
            metadata: metadata / seconds,
            copied: 0.0,
        }
    }

    /// Each rank's, between two profiles that were taken `seconds` apart.
    pub fn of_ranks(old: &Profile, new: &Profile, seconds: f64) -> Vec<(Rank, Flow)> {
        let before: BTreeMap<_, _> = old.ranks.iter().map(|of| (of.rank, of.totals)).collect();
        let flows = new.ranks.iter().map(|of| {
            let earlier = |layer| before.get(&of.rank)?.get(layer);
            let layers = of.totals.iter().map(|(layer, totals)| (*layer, earlier(layer), totals));
            let copied = copied(new, of.rank).saturating_sub(copied(old, of.rank)) as f64 / seconds;
            (of.rank, Flow { copied, ..Flow::of(layers, seconds) })
        });
        flows.collect()
    }

    pub fn add(&mut self, other: &Flow) {
        self.total = self.total + other.total;
        self.read += other.read;
        self.written += other.written;
        self.calls += other.calls;
        self.metadata += other.metadata;
        self.copied += other.copied;
        self.network = [0, 1].map(|way| self.network[way] + other.network[way]);
    }

    /// Its bytes and its calls a second, by which the busiest come first.
    pub fn activity(&self) -> (u64, u64) {
        let [received, sent] = self.network;
        let rates =
            [self.read + self.written + self.copied + received + sent, self.calls + self.metadata];
        rates.map(|rate| rate.ceil() as u64).into()
    }
}

fn copied(profile: &Profile, rank: Rank) -> u64 {
    let devices = profile.devices.iter().filter(|of| of.rank == rank).collect();
    let transfers = Transfers::of(&Profile { devices, ..Profile::default() });
    let all = transfers.shown().flat_map(|(_, activities)| activities.values());
    all.fold(0, |sum, figures| sum.saturating_add(figures[Figure::BYTES]))
}
