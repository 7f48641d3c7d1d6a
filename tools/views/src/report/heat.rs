//! The heat maps: each layer's bytes and time in calls, by rank and time.

use std::collections::{BTreeMap, BTreeSet};

use logfile::{Channel, Layer, Metric, Profile, RankProfile, Series};
use serde_json::{Value, json};
use text::{count, duration, seconds, title};

use super::bins::{Bins, pack};

const MOST_ROWS: usize = 256;
const MOST_COLUMNS: usize = 256;
/// The most cells of all maps together.
const MOST_CELLS: usize = 300_000;
/// What is mapped, with its name in the data.
const METRICS: [(Metric, &str); 3] =
    [(Metric::BYTES_READ, "read"), (Metric::BYTES_WRITTEN, "written"), (Metric::BUSY, "busy")];

/// A grid of ranks by time for each channel that has anything.
pub struct Heat {
    bins: Bins,
    ranks_per_row: usize,
    grids: BTreeMap<Channel, Vec<f64>>,
}

fn mapped(rank: &RankProfile) -> impl Iterator<Item = (Channel, &Series)> {
    let is_mapped = |(layer, metric): Channel| {
        Layer::WITH_RECORDS.contains(&layer) && METRICS.iter().any(|&(mapped, _)| mapped == metric)
    };
    (rank.timeline.0.iter().map(|(&channel, series)| (channel, series)))
        .filter(move |&(channel, series)| is_mapped(channel) && series.total() > 0)
}

impl Heat {
    /// None if the log does not say when any rank did its I/O.
    pub fn of(profile: &Profile) -> Option<Heat> {
        let (mut channels, mut width) = (BTreeSet::new(), 0);
        for rank in profile.ranks.iter() {
            for (channel, series) in mapped(&rank) {
                channels.insert(channel);
                width = series.width().max(width);
            }
        }
        let bins = Bins::of(&profile.job, width, MOST_COLUMNS);
        let most_rows = MOST_CELLS.checked_div(channels.len() * bins.len())?.clamp(1, MOST_ROWS);
        let ranks = profile.job.ranks.max(1) as usize;
        // A power of two keeps the ranks of a node together.
        let ranks_per_row = ranks.div_ceil(most_rows).next_power_of_two();
        let empty = vec![0.0; ranks.div_ceil(ranks_per_row) * bins.len()];
        let mut grids = BTreeMap::new();
        for rank in profile.ranks.iter() {
            let row = (rank.rank.0 as usize).min(ranks - 1) / ranks_per_row;
            for (channel, series) in mapped(&rank) {
                let grid: &mut Vec<f64> = grids.entry(channel).or_insert_with(|| empty.clone());
                bins.pour(series, &mut grid[row * bins.len()..]);
            }
        }
        Some(Heat { bins, ranks_per_row, grids })
    }

    /// What the reader must know of the cells.
    pub fn caption(&self) -> String {
        let rows = match self.ranks_per_row {
            1 => String::new(),
            ranks => format!("Each row adds up {} ranks. ", count(ranks as u64)),
        };
        format!("{rows}A cell is {} wide. The shades are logarithmic.", duration(self.bins.width()))
    }

    /// The layer that moved the most comes first, and so is the one that the page opens with.
    pub fn json(&self) -> Value {
        let mut maps = BTreeMap::<Layer, (f64, Value)>::new();
        for (&(layer, metric), grid) in &self.grids {
            let (moved, map) =
                maps.entry(layer).or_insert_with(|| (0.0, json!({"layer": title(layer)})));
            let is_time = metric == Metric::BUSY;
            *moved += if is_time { 0.0 } else { grid.iter().sum() };
            let scale = if is_time { seconds(1) } else { 1.0 };
            for (_, key) in METRICS.iter().filter(|&&(mapped, _)| mapped == metric) {
                map[key] = pack(grid.iter().map(|amount| amount * scale)).into();
            }
        }
        let mut maps: Vec<_> = maps.into_values().collect();
        maps.sort_by(|a, b| b.0.total_cmp(&a.0));
        let maps = Value::from_iter(maps.into_iter().map(|(_, map)| map));
        json!({"bins": self.bins.json(), "ranks_per_row": self.ranks_per_row, "maps": maps})
    }
}
