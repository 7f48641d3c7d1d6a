//! Each layer's bytes over time, from the best that the log has: heat maps, else a whole trace,
//! else the records' first and last time stamps.

use std::collections::BTreeMap;

use anyhow::Result;
use logfile::{
    Channel, Counter, Counters, Direction, Job, Layer, Metric, Rank, Record, Resolution, Series,
    Timeline, WallTime, bin_width,
};

use super::names::NameOrder;
use super::traces::Traces;
use crate::bins::{Grid, portions};
use crate::decode::Archive;
use crate::layout::HEATMAP_MODULES;
use crate::names::{of_heatmap, record_id};
use crate::origin::TimelineSource;
use crate::units::{known, moment, nanos};

/// The most bins, over all ranks, of one series that is only the ranks' share of an estimate.
const SHARED_BINS: u64 = 1 << 16;

pub struct Timelines<'a> {
    job: &'a Job,
    /// The finest level at which a rank's series can span the job.
    level: u8,
    sources: BTreeMap<Layer, TimelineSource>,
    ranks: BTreeMap<Rank, Timeline>,
    /// What is of all ranks.
    shared: Timeline,
    /// The same, as coarse as it is dealt out.
    dealt: Option<Timeline>,
    /// The share of each series that was dealt last, and its bytes. Most ranks get the same.
    last_dealt: BTreeMap<Channel, (u64, Series)>,
}

fn level_for(job: &Job, bins: u64) -> u8 {
    // The job's ends may each lie in a bin of their own.
    (0..).find(|&level| job.run_time() / bin_width(level) + 2 <= bins).unwrap_or_default()
}

impl<'a> Timelines<'a> {
    pub fn new(job: &'a Job) -> Self {
        let level = level_for(job, Resolution::Rank.capacity(0));
        let (sources, ranks, shared, dealt, last_dealt) = Default::default();
        Timelines { job, level, sources, ranks, shared, dealt, last_dealt }
    }

    fn series(&mut self, rank: Option<Rank>, layer: Layer, metric: Metric) -> &mut Series {
        let timeline = rank.map_or(&mut self.shared, |rank| self.ranks.entry(rank).or_default());
        timeline.0.entry((layer, metric)).or_default()
    }

    /// Adds amounts, each spread over its span of time.
    fn pour(
        &mut self,
        (rank, layer, metric): (Option<Rank>, Layer, Metric),
        level: u8,
        spans: impl Iterator<Item = (WallTime, WallTime, u64)>,
    ) {
        let mut spans = spans.filter(|&(.., amount)| amount > 0).peekable();
        if spans.peek().is_none() {
            return;
        }
        let width = bin_width(level);
        let (grid, first) = (Grid::aligned(self.job, width), self.job.start.0 / width);
        let series = self.series(rank, layer, metric);
        for (start, end, amount) in spans {
            grid.shares(start, end, amount, |bin, share| {
                series.add(level, first + bin, share, Resolution::Rank);
            });
        }
    }

    /// Darshan's bins start with the job and ours with the wall clock. Each goes whole into the one
    /// of ours that holds its middle, which moves it by half a bin at most and keeps its height.
    pub fn add_heatmaps(&mut self, archive: &Archive, names: &NameOrder) -> Result<()> {
        let (job, layers) = (self.job, HEATMAP_MODULES.map(|of| (of_heatmap(of), of.layer)));
        let longest = level_for(job, 3);
        for entry in archive.heatmaps() {
            let entry = entry?;
            // The id is the name's hash, unless the names were obfuscated with another.
            let is_its = |name: &str| {
                names.find(entry.id) == Some(name.as_bytes()) || entry.id == record_id(name)
            };
            let Some(&(_, layer)) = layers.iter().find(|(name, _)| is_its(name)) else { continue };
            let map = &entry.body;
            if entry.rank.is_none() || nanos(map.width) == 0 {
                continue;
            }
            let fits = |&level: &u8| bin_width(level) >= nanos(map.width * 0.99);
            let level = (self.level..longest).find(fits).unwrap_or(longest);
            for (way, bins) in Direction::BOTH.into_iter().zip([&map.read, &map.written]) {
                let spans = bins.iter().enumerate().filter(|(_, amount)| **amount > 0);
                let spans = spans.map(|(bin, &amount)| {
                    let middle = moment((bin as f64 + 0.5) * map.width, job);
                    (middle, middle, known(amount.cast_unsigned()))
                });
                self.pour((entry.rank, layer, way.into()), level, spans);
            }
            if map.read.iter().chain(&map.written).any(|&amount| amount > 0) {
                self.sources.insert(layer, TimelineSource::Heatmap);
            }
        }
        Ok(())
    }

    /// Takes the traces of each layer that has no heat map, if they hold nearly all its `bytes`.
    pub fn add_traces(&mut self, traces: &Traces, bytes: &BTreeMap<Layer, u64>) {
        for (layer, traced) in traces.bytes_by_layer() {
            let counted = bytes.get(&layer).copied().unwrap_or(0);
            if self.sources.contains_key(&layer) || traced == 0 || traced < counted - counted / 100
            {
                continue;
            }
            self.sources.insert(layer, TimelineSource::Trace);
            for (rank, events) in traces.of_layer(layer) {
                for metric in Direction::BOTH.map(Metric::from) {
                    let spans = events.iter().filter(|event| event.metric == metric).map(|event| {
                        (event.start, WallTime(event.start.0 + event.duration), event.length)
                    });
                    self.pour((Some(rank), layer, metric), self.level, spans);
                }
            }
        }
    }

    /// Estimates from the record, if its layer has nothing better.
    pub fn add_record(&mut self, record: &Record) {
        use Counter::*;
        let (layer, counters) = (record.layer, &record.counters);
        let estimate = TimelineSource::Estimate;
        if counters.bytes() == 0 || *self.sources.entry(layer).or_insert(estimate) != estimate {
            return;
        }
        for way in Direction::BOTH {
            let [bytes, first, last] =
                way.pick([BytesRead, FirstRead, LastRead], [BytesWritten, FirstWrite, LastWrite]);
            let stamp = |own: Counter, other: Counter, or: WallTime| {
                [counters[own], counters[other]].into_iter().find(|&at| at > 0).map_or(or, WallTime)
            };
            let (start, end) =
                (stamp(first, FirstOpen, self.job.start), stamp(last, LastClose, self.job.end));
            let span = (start, end, counters[bytes]);
            self.pour((record.rank(), layer, way.into()), self.level, [span].into_iter());
        }
    }

    pub fn sources(&self) -> BTreeMap<Layer, TimelineSource> {
        self.sources.clone()
    }

    /// The series of all ranks together.
    pub fn of_job(&self) -> Timeline {
        let mut all = self.shared.clone();
        self.ranks.values().for_each(|timeline| all.merge(timeline, Resolution::Job));
        all
    }

    /// The series of a rank whose part of the records of all ranks is `shares`.
    pub fn take_rank(&mut self, rank: Rank, shares: &BTreeMap<Layer, Counters>) -> Timeline {
        let bins = (SHARED_BINS / u64::from(self.job.ranks)).max(4);
        let level = level_for(self.job, bins).max(self.level);
        let width = bin_width(level);
        let dealt = self.dealt.get_or_insert_with(|| {
            let mut coarse = Timeline::default();
            for (&channel, series) in &self.shared.0 {
                let own = coarse.0.entry(channel).or_default();
                for (start, amount) in series.bins() {
                    own.add(level, start.0 / width, amount, Resolution::Rank);
                }
            }
            coarse
        });
        let mut timeline = self.ranks.remove(&rank).unwrap_or_default();
        for (&(layer, metric), shape) in &dealt.0 {
            let bytes = if metric == Metric::BYTES_READ {
                Counter::BytesRead
            } else {
                Counter::BytesWritten
            };
            let Some(own @ 1..) = shares.get(&layer).map(|share| share[bytes]) else { continue };
            let deal = |mut series: Series| {
                let mut portion = portions(own, shape.total());
                for (start, weight) in shape.bins().filter(|&(_, weight)| weight > 0) {
                    series.add(level, start.0 / width, portion(weight), Resolution::Rank);
                }
                series
            };
            let series = timeline.0.remove(&(layer, metric)).map(deal).unwrap_or_else(|| {
                let last = self.last_dealt.entry((layer, metric)).or_default();
                if last.0 != own {
                    *last = (own, deal(Series::default()));
                }
                last.1.clone()
            });
            timeline.0.insert((layer, metric), series);
        }
        timeline
    }
}
