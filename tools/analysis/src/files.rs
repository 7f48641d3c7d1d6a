//! A file as a whole, with all its ranks and layers, and what layers on top of each other cost.

use std::cmp::Reverse;
use std::iter;
use std::ops::Add;

use logfile::{
    Counter, Counters, Direction, Kind, Layer, Layout, Nanos, Owner, Profile, Rank, Record, Spread,
    compare_paths,
};

/// Time and bytes in which a call that passed through several layers counts once. Times are summed
/// over ranks and threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Time in reads.
    pub read_time: Nanos,
    /// Time in writes, flushes and syncs.
    pub write_time: Nanos,
    /// Time in all other calls.
    pub meta_time: Nanos,
    /// Bytes read.
    pub bytes_read: u64,
    /// Bytes written.
    pub bytes_written: u64,
    /// Reads and writes.
    pub calls: u64,
}

impl Cost {
    /// The cost of these layers together. Of those with one base, the one with the most time stands
    /// for their time, and the one with the most bytes for their bytes. Different bases add up.
    pub fn of<'a>(layers: impl IntoIterator<Item = (Layer, &'a Counters)>) -> Cost {
        let mut bases = [None::<[Cost; 2]>; Layer::WITH_RECORDS.len()];
        for (layer, counters) in layers.into_iter().filter(|(layer, _)| layer.is_of_file_calls()) {
            let cost = Cost::of_layer(counters);
            let [slowest, fullest] = bases[layer.base().place()].get_or_insert_default();
            *slowest = if cost.time() > slowest.time() { cost } else { *slowest };
            *fullest = if cost.bytes() > fullest.bytes() { cost } else { *fullest };
        }
        bases.iter().flatten().fold(Cost::default(), |all, &[slowest, fullest]| {
            let Cost { read_time, write_time, meta_time, .. } = slowest;
            all + Cost { read_time, write_time, meta_time, ..fullest }
        })
    }

    /// The part of such a cost's time that was not the lead thread's.
    pub fn of_workers<'a>(layers: impl IntoIterator<Item = (Layer, &'a Counters)>) -> Nanos {
        let mut bases = [0; Layer::OF_CALLS.len()];
        for (layer, counters) in layers.into_iter().filter(|(layer, _)| layer.is_of_file_calls()) {
            let most = &mut bases[layer.base().place()];
            *most = counters[Counter::WorkersTime].max(*most);
        }
        bases.into_iter().fold(0, Nanos::saturating_add)
    }

    /// That of one layer.
    pub fn of_layer(counters: &Counters) -> Cost {
        Cost {
            read_time: counters[Counter::ReadTime],
            write_time: counters[Counter::WriteTime],
            meta_time: counters[Counter::MetaTime],
            bytes_read: counters[Counter::BytesRead],
            bytes_written: counters[Counter::BytesWritten],
            calls: counters[Counter::Reads].saturating_add(counters[Counter::Writes]),
        }
    }

    /// Read, write and metadata time together.
    pub fn time(self) -> Nanos {
        self.read_time.saturating_add(self.write_time).saturating_add(self.meta_time)
    }

    /// Bytes read and written together.
    pub fn bytes(self) -> u64 {
        self.bytes_read.saturating_add(self.bytes_written)
    }

    /// The bytes and the time of one direction.
    pub fn moved(self, way: Direction) -> (u64, Nanos) {
        way.pick((self.bytes_read, self.read_time), (self.bytes_written, self.write_time))
    }
}

impl Add for Cost {
    type Output = Cost;

    fn add(self, other: Cost) -> Cost {
        Cost {
            read_time: self.read_time.saturating_add(other.read_time),
            write_time: self.write_time.saturating_add(other.write_time),
            meta_time: self.meta_time.saturating_add(other.meta_time),
            bytes_read: self.bytes_read.saturating_add(other.bytes_read),
            bytes_written: self.bytes_written.saturating_add(other.bytes_written),
            calls: self.calls.saturating_add(other.calls),
        }
    }
}

/// All that a log has under one name: a file, a folder, an array or a pool.
#[derive(Clone, Debug)]
pub struct File {
    /// The absolute path.
    pub name: Vec<u8>,
    /// What the name stands for.
    pub kind: Kind,
    /// One record for each layer that saw calls on it, with its ranks added up.
    pub layers: Vec<Record>,
    /// The same for its mappings, which the rules on calls must not see.
    pub mapped: Option<Record>,
    /// Each rank's time in each layer, where the log keeps the ranks apart.
    pub times: Vec<(Layer, Rank, Nanos)>,
    /// Its layout, if it is on Lustre.
    pub layout: Option<Layout>,
    /// What [`File::cost`] and [`File::lowest_cost`] give, which most rules ask for.
    costs: [Cost; 2],
}

impl File {
    /// What one layer saw of it.
    pub fn layer(&self, layer: Layer) -> Option<&Record> {
        self.layers.iter().chain(&self.mapped).find(|record| record.layer == layer)
    }

    /// The layer in which it took the most time; of equals, the lowest.
    pub fn costliest_layer(&self) -> &Record {
        let weight = |record: &&Record| (record.counters.io_time(), record.counters.bytes());
        self.layers.iter().rev().max_by_key(weight).expect("a file is made of records")
    }

    /// Its time and bytes.
    pub fn cost(&self) -> Cost {
        self.costs[0]
    }

    /// Its time, and the bytes of the layers that this time is of. A layer that reads and writes
    /// arrays has no bytes of files, so those of the layers beneath stand in.
    pub fn cost_in_costliest_layers(&self) -> Cost {
        let is_outdone = |record: &&Record| {
            let weight = |of: &Record| (of.counters.io_time(), Reverse(of.layer));
            let mut rivals = self.layers.iter().filter(|of| of.layer.base() == record.layer.base());
            rivals.any(|of| of.counters.bytes() > 0 && weight(of) > weight(record))
        };
        let layers = self.layers.iter().filter(|record| !is_outdone(record));
        Cost::of(layers.map(|record| (record.layer, &record.counters)))
    }

    /// The layers that each tell something of their own about it, the costliest first. One that only
    /// passed on the bytes of a costlier one does not.
    pub fn telling_layers(&self) -> Vec<&Record> {
        let mut layers: Vec<_> = self.layers.iter().collect();
        layers.sort_by_key(|of| Reverse((of.counters.io_time(), of.counters.bytes())));
        let mut telling = Vec::<&Record>::new();
        for record in layers {
            let moved = record.counters.bytes();
            let is_like = |of: &&Record| {
                of.layer.base() == record.layer.base()
                    && of.counters.bytes().abs_diff(moved) <= moved / 20
            };
            if telling.is_empty() || moved > 0 && !telling.iter().any(is_like) {
                telling.push(record);
            }
        }
        telling
    }

    /// Its time and bytes as the file system saw them: without the layers above, unless the log has
    /// no others.
    pub fn lowest_cost(&self) -> Cost {
        self.costs[1]
    }

    /// How many ranks used it; 0 where that is not known.
    pub fn ranks(&self) -> u32 {
        let ranks = |record: &Record| match &record.owner {
            Owner::Rank(_) => 1,
            Owner::Many(spread) => spread.ranks,
        };
        self.layers.iter().map(ranks).max().unwrap_or(0)
    }

    /// One more than the highest offset that was read or written.
    pub fn extent(&self) -> u64 {
        self.most(Counter::ReadExtent).max(self.most(Counter::WriteExtent))
    }

    /// The bytes of it that were mapped, each about once.
    pub fn mapped_bytes(&self) -> u64 {
        let extent = self.mapped.as_ref().map_or(0, |of| of.counters[Counter::MappedExtent]);
        match self.most(Counter::BytesMapped) {
            lengths if self.kind.is_pooled() => lengths,
            0 => extent,
            lengths => lengths.min(extent),
        }
    }

    /// How often it was opened, in the layer that did so most.
    pub fn opens(&self) -> u64 {
        self.layers.iter().map(|record| record.counters.opens()).max().unwrap_or(0)
    }

    /// The highest value of a counter in any layer.
    pub fn most(&self, counter: Counter) -> u64 {
        self.layers.iter().map(|record| record.counters[counter]).max().unwrap_or(0)
    }

    fn work_out_costs(&mut self) {
        self.costs = match &self.layers[..] {
            [only] if only.layer.is_of_file_calls() => [Cost::of_layer(&only.counters); 2],
            layers => {
                let layers = || layers.iter().map(|record| (record.layer, &record.counters));
                let (all, lowest) =
                    (Cost::of(layers()), Cost::of(layers().filter(|of| !of.0.is_upper())));
                [all, if lowest.bytes() > 0 { lowest } else { all }]
            }
        };
    }

    fn add(&mut self, record: Record) {
        self.kind = self.kind.max(record.kind);
        self.times
            .extend(record.rank().map(|rank| (record.layer, rank, record.counters.io_time())));
        match self.layers.last_mut().filter(|last| last.layer == record.layer) {
            None => self.layers.push(record),
            Some(sum) => {
                let (mut spread, theirs) = (sum.spread(), record.spread());
                let is_known = spread.ranks > 0 && theirs.ranks > 0;
                spread.merge(&theirs);
                sum.owner = Owner::Many(if is_known { spread } else { Spread::unknown() });
                sum.add_counts(&record);
            }
        }
    }
}

/// The profile's files in the order of their names, one in memory at a time.
pub fn files(profile: &Profile) -> impl Iterator<Item = File> {
    files_and_peers(profile).filter(|file| file.layer(Layer::NETWORK).is_none())
}

/// The same, and then its peers on the network.
pub(crate) fn files_and_peers(profile: &Profile) -> impl Iterator<Item = File> {
    // The kernel's counts are of whole file systems, and of the same I/O again.
    let mut records = profile.records.iter().filter(|of| of.layer != Layer::KERNEL).peekable();
    let mut layouts = profile.layouts.iter().peekable();
    iter::from_fn(move || {
        let first = records.next()?;
        let (name, kind) = (first.name.clone(), first.kind);
        while layouts.next_if(|layout| compare_paths(&layout.name, &name).is_lt()).is_some() {}
        let layout = layouts.next_if(|layout| layout.name == name && !kind.is_pooled());
        let (layers, costs) = (Vec::with_capacity(1), Default::default());
        let mut file = File { name, kind, layers, mapped: None, times: Vec::new(), layout, costs };
        file.add(first);
        while records.peek().is_some_and(|next| next.same_file(&file.layers[0])) {
            file.add(records.next()?);
        }
        if let Some(at) = file.layers.iter().position(|record| record.layer == Layer::MMAP) {
            let mapped = file.layers.remove(at);
            // The calls that mapped it may have been pooled.
            if file.layers.is_empty() {
                let counters = Counters::default();
                file.layers.push(Record { layer: Layer::POSIX, counters, ..mapped.clone() });
            }
            file.mapped = Some(mapped);
        }
        file.work_out_costs();
        Some(file)
    })
}
