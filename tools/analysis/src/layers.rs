//! What a job did in each layer.

use std::collections::HashMap;

use logfile::{CommonValues, Counter, Counters, Kind, Layer, Nanos, RankProfile, Record, Spread};

/// The most distinct sizes that a layer's tally holds at once.
const TALLY_LIMIT: usize = 1 << 18;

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

    /// Bytes a second. Streams have none, since calls served from their buffers are not timed.
    /// Nor has cuFile, if the time of some of its transfers was not seen, nor have mapped files, whose
    /// read-ahead and write-back take nobody's time.
    pub fn throughput(&self, layer: Layer) -> Option<f64> {
        let untimed =
            self.totals[Counter::StreamTransfers] + self.totals[Counter::UnconfirmedTransfers];
        (![Layer::STDIO, Layer::MMAP].contains(&layer)
            && untimed == 0
            && self.elapsed > 0
            && self.totals.bytes() > 0)
            .then(|| self.totals.bytes() as f64 / text::seconds(self.elapsed))
    }

    pub(super) fn add_rank(&mut self, rank: &RankProfile, totals: &Counters) {
        self.totals.merge(totals);
        self.elapsed = self.elapsed.max(totals.io_time().min(rank.end.since(rank.start)));
        let alone = Spread::of(rank.rank, totals);
        match &mut self.spread {
            Some(spread) => spread.merge(&alone),
            None => self.spread = Some(alone),
        }
    }

    /// Takes all ranks' records of one file as one.
    pub(super) fn add_file(&mut self, file: &Record) {
        self.add_sizes(&file.sizes);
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

/// Whether the record dropped some of its sizes or strides.
pub fn is_approximate(record: &Record) -> bool {
    record.sizes.is_approximate() || record.strides.is_approximate()
}
