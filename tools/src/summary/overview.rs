//! The figures of a summary, gathered in a few streaming passes over a profile.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use logfile::{
    CommonValues, Counter, Counters, Kind, Layer, Nanos, Profile, RankProfile, Record, Rule, Spread,
};

/// The layers that a summary has whether or not the job used them.
pub const LAYERS: [Layer; 3] = [Layer::POSIX, Layer::STDIO, Layer::MPIIO];
const COSTLIEST: usize = 5;
/// The most distinct sizes that a layer's tally holds at once.
const TALLY_LIMIT: usize = 1 << 18;

/// What a job did in one layer.
#[derive(Default)]
pub struct LayerOverview {
    pub totals: Counters,
    pub files: u64,
    pub directories: u64,
    /// Over the ranks that used the layer.
    pub spread: Option<Spread>,
    /// The slowest rank's time in the layer. Its threads' times add up, so this is capped at the
    /// time for which the rank ran.
    elapsed: Nanos,
    sizes: HashMap<u64, u64>,
    sizes_approximate: bool,
}

impl LayerOverview {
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
    /// Nor has cuFile, if the time of some of its transfers was not seen.
    pub fn throughput(&self, layer: Layer) -> Option<f64> {
        let untimed =
            self.totals[Counter::StreamTransfers] + self.totals[Counter::UnconfirmedTransfers];
        (layer != Layer::STDIO && untimed == 0 && self.elapsed > 0 && self.totals.bytes() > 0)
            .then(|| self.totals.bytes() as f64 / crate::text::seconds(self.elapsed))
    }

    fn add_rank(&mut self, rank: &RankProfile, totals: &Counters) {
        self.totals.merge(totals);
        self.elapsed = self.elapsed.max(totals.io_time().min(rank.end.since(rank.start)));
        let alone = Spread::of(rank.rank, totals);
        match &mut self.spread {
            Some(spread) => spread.merge(&alone),
            None => self.spread = Some(alone),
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

/// Everything that a summary shows beyond the job and its losses.
#[derive(Default)]
pub struct Overview {
    pub layers: BTreeMap<Layer, LayerOverview>,
    pub excluded: BTreeMap<Layer, Counters>,
    pub processes: Counters,
    pub hosts: BTreeSet<String>,
    /// The files with the most time, each in its costliest layer and with its ranks added up.
    pub costliest: Vec<Record>,
    /// The folders with pooled files.
    pub pooled: BTreeSet<Vec<u8>>,
    /// The calls in pools that hold only failures, which the bound on failed look-ups makes.
    pub pooled_failures: u64,
    /// How many records have approximate sizes or strides.
    pub approximate: u64,
}

impl Overview {
    pub fn of(profile: &Profile) -> Overview {
        let layers = LAYERS.into_iter().map(|layer| (layer, LayerOverview::default())).collect();
        let mut overview = Overview { layers, ..Overview::default() };
        profile.ranks.iter().for_each(|rank| overview.add_rank(rank));
        let mut records = profile.records.iter().peekable();
        while let Some(mut file) = records.next() {
            overview.add_record(&file);
            while let Some(record) = records.next_if(|next| next.same_file_and_layer(&file)) {
                overview.add_record(&record);
                file.add_counts(&record);
            }
            overview.add_file(file);
        }
        overview
    }

    fn add_rank(&mut self, mut rank: RankProfile) {
        self.hosts.append(&mut rank.hosts);
        for (&layer, totals) in &rank.totals {
            if layer == Layer::PROCESS {
                self.processes.merge(totals);
            } else if totals.nonzero().next().is_some() {
                self.layers.entry(layer).or_default().add_rank(&rank, totals);
            }
        }
    }

    fn add_record(&mut self, record: &Record) {
        if record.kind != Kind::EXCLUDED {
            self.layers.entry(record.layer).or_default().add_sizes(&record.sizes);
            self.approximate += u64::from(is_approximate(record));
        }
    }

    /// Takes all ranks' records of one file and layer as one.
    fn add_file(&mut self, file: Record) {
        let layer = self.layers.entry(file.layer).or_default();
        match file.kind {
            Kind::EXCLUDED => {
                return self.excluded.entry(file.layer).or_default().merge(&file.counters);
            }
            Kind::FILE | Kind::BLOCK_DEVICE => layer.files += 1,
            Kind::DIRECTORY => layer.directories += 1,
            Kind::POOL => match only_failures(&file.counters) {
                Some(calls) => self.pooled_failures = self.pooled_failures.saturating_add(calls),
                None => drop(self.pooled.insert(file.name.clone())),
            },
            _ => {}
        }
        let cost = |file: &Record| Reverse((file.counters.io_time(), file.counters.bytes()));
        let outranked = self.costliest.get(COSTLIEST - 1).is_some_and(|l| cost(l) <= cost(&file));
        match self.costliest.iter_mut().find(|other| other.same_file(&file)) {
            Some(other) if cost(&file) < cost(other) => *other = file,
            Some(_) => {}
            None if outranked => {}
            None => self.costliest.push(file),
        }
        self.costliest.sort_by_key(cost);
        self.costliest.truncate(COSTLIEST);
    }
}

/// Whether the record dropped some of its sizes or strides.
pub fn is_approximate(record: &Record) -> bool {
    record.sizes.is_approximate() || record.strides.is_approximate()
}

/// The number of calls, if all of them failed.
fn only_failures(counters: &Counters) -> Option<u64> {
    const FAILURES: [Counter; 4] =
        [Counter::FailedLookups, Counter::FailedReads, Counter::FailedWrites, Counter::FailedOther];
    let mut counts = counters.nonzero().filter(|(counter, _)| counter.rule() == Rule::Sum);
    counts.try_fold(0u64, |calls, (counter, count)| {
        FAILURES.contains(&counter).then(|| calls.saturating_add(count))
    })
}
