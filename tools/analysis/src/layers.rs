//! What a job did in each layer.

use std::collections::{BTreeMap, HashMap};

use logfile::{
    CommonValues, Counter, Counters, Direction, Kind, Layer, Nanos, Rank, RankProfile, Record,
    Spread,
};

use crate::calls::Order;
use crate::files::Cost;

/// The most distinct sizes that a layer's tally holds at once.
const TALLY_LIMIT: usize = 1 << 18;
/// The moments of a large job's ranks are too coarse to measure a shorter time.
const LEAST_SPAN: Nanos = 1_000_000;

/// The layers that an analysis has whether or not the job used them.
pub fn always_listed() -> impl Iterator<Item = Layer> {
    Layer::OF_FILES.iter().copied().filter(|layer| layer.declaration().is_always_listed)
}

/// What a job did in one layer.
#[derive(Default)]
pub struct LayerUse {
    /// All ranks' counters.
    pub totals: Counters,
    /// Distinct regular files and block devices.
    pub files: u64,
    /// Those of them that several ranks used.
    pub shared_files: u64,
    /// Distinct folders.
    pub directories: u64,
    /// Distinct arrays within files.
    pub arrays: u64,
    /// Distinct peers on the network.
    pub peers: u64,
    /// The bytes read and written beyond each file's highest offset, and so more than once.
    pub repeated: [u64; 2],
    /// Over the ranks that used the layer.
    pub spread: Option<Spread>,
    /// The rank with the most bytes, and those; of equals, the lowest.
    pub fullest: (Rank, u64),
    /// The order of its reads and of its writes. Only POSIX has one.
    pub order: [Order; 2],
    /// The slowest rank's time in reads, and that in writes. Each is capped at the time from that
    /// rank's first such call to its last.
    elapsed_by_way: [Nanos; 2],
    /// The slowest rank's time in the layer. Its threads' times add up, so this is capped at the
    /// time for which the rank ran.
    elapsed: Nanos,
    sizes: HashMap<u64, u64>,
    sizes_approximate: bool,
}

impl LayerUse {
    /// The commonest sizes of all the layer's files.
    pub fn common_sizes(&self) -> CommonValues {
        let counts = self.sizes.iter().map(|(&size, &count)| (size, count));
        CommonValues::new(counts, self.sizes_approximate)
    }

    /// Whether the counts of sizes are lower bounds.
    pub fn sizes_are_approximate(&self) -> bool {
        self.sizes_approximate
    }

    /// Bytes a second, with reads, writes and all other calls taken together.
    pub fn throughput(&self, layer: Layer) -> Option<f64> {
        self.rate(layer, self.totals.bytes(), self.elapsed)
    }

    /// Bytes a second of its reads, or of its writes.
    pub fn throughput_of(&self, layer: Layer, way: Direction) -> Option<f64> {
        self.rate(layer, self.moved(way), self.elapsed_by_way[way as usize])
    }

    /// The bytes read, or those written.
    pub fn moved(&self, way: Direction) -> u64 {
        Cost::of_layer(&self.totals).moved(way).0
    }

    /// Streams have none, since calls served from their buffers are not timed. Nor has cuFile, if
    /// the time of some of its transfers was not seen, nor have mapped files, whose read-ahead and
    /// write-back take nobody's time.
    fn rate(&self, layer: Layer, bytes: u64, time: Nanos) -> Option<f64> {
        let untimed = [Counter::StreamTransfers, Counter::UnconfirmedTransfers];
        (![Layer::STDIO, Layer::MMAP].contains(&layer)
            && untimed.iter().all(|&calls| self.totals[calls] == 0)
            && time > 0
            && bytes > 0)
            .then(|| bytes as f64 / text::seconds(time))
    }

    pub(super) fn add_rank(&mut self, rank: &RankProfile, totals: &Counters) {
        use Counter::*;
        self.totals.merge(totals);
        let life = rank.end.since(rank.start);
        self.elapsed = self.elapsed.max(totals.io_time().min(life));
        for way in Direction::BOTH {
            let [time, first, last] = way
                .pick([ReadTime, FirstRead, LastRead], [WriteTime, FirstWrite, LastWrite])
                .map(|counter| totals[counter]);
            // Syncs are part of the time in writes, and may come after the last. Darshan does not
            // time them apart.
            let syncs = [Fsyncs, Fdatasyncs, Syncs, Flushes].iter().any(|&calls| totals[calls] > 0);
            let span = last.saturating_sub(first);
            let is_bound = first > 0 && span >= LEAST_SPAN && !way.pick(false, syncs);
            let most = &mut self.elapsed_by_way[way as usize];
            *most = time.min(if is_bound { span.min(life) } else { life }).max(*most);
        }
        if totals.bytes() > self.fullest.1 {
            self.fullest = (rank.rank, totals.bytes());
        }
        let alone = Spread::of(rank.rank, totals);
        match &mut self.spread {
            Some(spread) => spread.merge(&alone),
            None => self.spread = Some(alone),
        }
    }

    /// Takes all ranks' records of one file as one.
    pub(super) fn add_file(&mut self, file: &Record) {
        self.add_sizes(&file.sizes);
        if file.layer == Layer::POSIX {
            Direction::BOTH.into_iter().for_each(|way| self.order[way as usize].add(file, way));
        }
        match file.kind {
            Kind::FILE | Kind::BLOCK_DEVICE => {
                self.files += 1;
                self.shared_files += u64::from(file.spread().ranks > 1);
                let ways = [
                    (Counter::BytesRead, Counter::ReadExtent),
                    (Counter::BytesWritten, Counter::WriteExtent),
                ];
                for (sum, (bytes, extent)) in self.repeated.iter_mut().zip(ways) {
                    if let extent @ 1.. = file.counters[extent] {
                        *sum = sum.saturating_add(file.counters[bytes].saturating_sub(extent));
                    }
                }
            }
            Kind::DIRECTORY => self.directories += 1,
            Kind::PEER => self.peers += 1,
            kind if kind.is_array() => self.arrays += 1,
            _ => {}
        }
    }

    fn add_sizes(&mut self, sizes: &CommonValues) {
        self.sizes_approximate |= sizes.is_approximate();
        for &(size, count) in sizes.ranked() {
            let tally = self.sizes.entry(size).or_default();
            *tally = tally.saturating_add(count);
        }
        if self.sizes.len() > TALLY_LIMIT {
            self.sizes = self.common_sizes().ranked().iter().copied().collect();
            self.sizes_approximate = true;
        }
    }
}

/// The layers whose bytes make up the job's total, as [`Cost::of`] picks them: on each base, the one
/// with the most.
pub fn counted<'a>(layers: impl Iterator<Item = (Layer, &'a LayerUse)>) -> Vec<Layer> {
    let mut bases = BTreeMap::<Layer, (Layer, u64)>::new();
    for (layer, of) in layers.filter(|(_, of)| of.totals.bytes() > 0) {
        let fullest = bases.entry(layer.base()).or_insert((layer, 0));
        if of.totals.bytes() > fullest.1 {
            *fullest = (layer, of.totals.bytes());
        }
    }
    bases.into_values().map(|(layer, _)| layer).collect()
}

/// Whether the record dropped some of its sizes or strides.
pub fn is_approximate(record: &Record) -> bool {
    record.sizes.is_approximate() || record.strides.is_approximate()
}
