//! The heat maps: each layer's bytes and time in calls, by rank and time.
//!
//! Each rank has a row while the page has room. Beyond that a row stands for several, and each of
//! its cells is that of the rank with the most, since a sum or a mean would hide a straggler.

use std::collections::BTreeMap;

use analysis::Analysis;
use logfile::{Layer, Metric, Profile, RankProfile, Series};
use serde_json::{Value, json};
use text::{count, duration, seconds, title};

use super::Figure;
use super::bins::{Bins, pack};

const MOST_COLUMNS: usize = 256;
/// The most cells of one map, which the browser holds and shades at once.
const MOST_CELLS: usize = 1 << 21;
/// The most rows where each stands for several ranks.
const MOST_SHARED_ROWS: usize = 1024;
/// The bytes of a value in the data.
const VALUE: usize = 4;
/// What is mapped, with its name in the data.
const METRICS: [(Metric, &str); 3] =
    [(Metric::BYTES_READ, "read"), (Metric::BYTES_WRITTEN, "written"), (Metric::BUSY, "busy")];
/// The sum of the first two. The script adds them up itself where each rank has a row.
const MOVED: &str = "moved";

/// The series of a rank that have anything, each with its layer and its name in the data.
fn mapped(rank: &RankProfile) -> impl Iterator<Item = (Layer, &'static str, &Series)> {
    rank.timeline.0.iter().filter_map(|(&(layer, metric), series)| {
        let &(_, key) = METRICS.iter().find(|of| of.0 == metric)?;
        (Layer::WITH_RECORDS.contains(&layer) && series.total() > 0).then_some((layer, key, series))
    })
}

/// What the size of the maps follows from.
#[derive(Default)]
struct Extent {
    /// That of the widest bins.
    width: u64,
    /// For each layer and measure, the ranks that have any.
    ranks: BTreeMap<(Layer, &'static str), usize>,
}

impl Extent {
    fn of(profile: &Profile) -> Extent {
        let mut extent = Extent::default();
        for rank in profile.ranks.iter() {
            for (layer, key, series) in mapped(&rank) {
                *extent.ranks.entry((layer, key)).or_default() += 1;
                extent.width = series.width().max(extent.width);
            }
        }
        extent
    }

    fn has_both_ways(&self, layer: Layer) -> bool {
        METRICS[..2].iter().all(|&(_, key)| self.ranks.contains_key(&(layer, key)))
    }

    /// The fewest ranks to a row with which the maps take at most `room` bytes. Shared rows leave
    /// half of it for each rank's whole run. A power of two keeps
    /// the ranks of a node together.
    fn ranks_per_row(&self, ranks: usize, columns: usize, room: usize) -> usize {
        let fits = |&per_row: &usize| {
            let rows = ranks.div_ceil(per_row);
            let used = self.ranks.iter().map(|(&(layer, key), &ranks)| {
                let with_sum = per_row > 1 && key != METRICS[2].1 && self.has_both_ways(layer);
                (ranks.min(rows) + 1) << usize::from(with_sum)
            });
            // A shared row also says whose each cell is.
            let row = ((columns + 3) * VALUE) << usize::from(per_row > 1);
            rows * columns <= MOST_CELLS
                && (per_row == 1 || rows <= MOST_SHARED_ROWS)
                && used.sum::<usize>() * row <= if per_row == 1 { room } else { room / 2 }
        };
        let all = ranks.next_power_of_two();
        (0..all.ilog2()).map(|power| 1 << power).find(fits).unwrap_or(all)
    }
}

/// One measure of one layer. Rows without anything are left out.
#[derive(Default)]
struct Grid {
    /// The numbers of the rows that it has.
    rows: Vec<usize>,
    /// For each of those, its cells and then the whole run: the highest amount of any of its ranks,
    /// and that rank's place in the row.
    cells: Vec<(f64, usize)>,
    /// All ranks' sum in each column.
    sums: Vec<f64>,
    /// Each rank's whole run, up to the last rank that has any.
    wholes: Vec<f64>,
}

impl Grid {
    /// Ranks come in order.
    fn add(&mut self, rank: usize, per_row: usize, amounts: &[f64]) {
        let (row, place, whole) = (rank / per_row, rank % per_row, amounts.iter().sum());
        self.wholes.resize(rank, 0.0);
        self.wholes.push(whole);
        if self.rows.last() != Some(&row) {
            self.rows.push(row);
            self.cells.resize(self.cells.len() + amounts.len() + 1, (0.0, 0));
        }
        let cells = self.cells.rchunks_mut(amounts.len() + 1).next().unwrap_or_default();
        let all = amounts.iter().copied().chain([whole]);
        for (cell, amount) in cells.iter_mut().zip(all).filter(|(cell, amount)| *amount > cell.0) {
            *cell = (amount, place);
        }
        self.sums.resize(amounts.len(), 0.0);
        self.sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
    }

    /// How far the highest rank lies above the mean of `ranks`, over the whole run.
    fn excess(&self, ranks: usize) -> f64 {
        self.wholes.iter().copied().fold(0.0, f64::max) - self.total() / ranks as f64
    }

    fn total(&self) -> f64 {
        self.sums.iter().sum()
    }

    fn json(&self, scale: f64, is_shared: bool) -> Value {
        json!({
            "rows": self.rows,
            "cells": pack(self.cells.iter().map(|cell| cell.0 * scale)),
            "places": is_shared.then(|| pack(self.cells.iter().map(|cell| cell.1 as f64))),
            "sums": pack(self.sums.iter().map(|sum| sum * scale)),
        })
    }
}

/// The maps in at most about `room` bytes. None if the log does not say when any rank did its I/O.
pub fn maps(profile: &Profile, analysis: &Analysis, room: usize) -> Option<Figure> {
    let extent = Some(Extent::of(profile)).filter(|of| !of.ranks.is_empty())?;
    let (bins, ranks) =
        (Bins::of(&profile.job, extent.width, MOST_COLUMNS), profile.job.ranks.max(1) as usize);
    let per_row = extent.ranks_per_row(ranks, bins.len(), room);
    let mut layers = BTreeMap::<Layer, BTreeMap<&str, Grid>>::new();
    for of in profile.ranks.iter().filter(|of| (of.rank.0 as usize) < ranks) {
        let mut add = |layer, key, amounts: &[f64]| {
            let grid = layers.entry(layer).or_default().entry(key).or_default();
            grid.add(of.rank.0 as usize, per_row, amounts);
        };
        let mut moved = BTreeMap::<Layer, Vec<f64>>::new();
        for (layer, key, series) in mapped(&of) {
            add(layer, key, &bins.amounts(series));
            if per_row > 1 && key != METRICS[2].1 && extent.has_both_ways(layer) {
                bins.pour(series, moved.entry(layer).or_insert_with(|| vec![0.0; bins.len()]));
            }
        }
        moved.iter().for_each(|(&layer, amounts)| add(layer, MOVED, amounts));
    }
    let mut layers: Vec<_> = layers.into_iter().collect();
    let (first, opens_with_time) = opening(&layers, ranks, analysis);
    layers[..=first].rotate_right(1);
    let mut left = if per_row > 1 { room / 2 } else { 0 };
    let maps = layers.iter().map(|(layer, grids)| {
        let mut map = json!({"layer": title(*layer)});
        for (&key, grid) in grids {
            let scale = if key == METRICS[2].1 { seconds(1) } else { 1.0 };
            map[key] = grid.json(scale, per_row > 1);
            if let Some(rest) = left.checked_sub(VALUE * grid.wholes.len()).filter(|_| key != MOVED)
            {
                map[key]["wholes"] = pack(grid.wholes.iter().map(|whole| whole * scale)).into();
                left = rest;
            }
        }
        map
    });
    let json = json!({
        "bins": bins.json(),
        "ranks_per_row": per_row,
        "opens_with_time": opens_with_time,
        "maps": Value::from_iter(maps),
    });
    let rows = match per_row {
        1 => String::new(),
        _ => format!(
            "The page has room for one row to {} ranks, and each cell is that of the highest of them; \
             `iolens export -t rank_timeline` has every rank. ",
            count(per_row as u64)
        ),
    };
    let width = duration(bins.width());
    Some(Figure {
        json,
        caption: format!("{rows}A cell is {width} wide. The shades are logarithmic."),
    })
}

/// The layer that the page opens with, and whether it opens with its time in calls and not with its
/// bytes. That is where one rank stands out most, or else the layer that moved the most.
fn opening(
    layers: &[(Layer, BTreeMap<&str, Grid>)],
    ranks: usize,
    analysis: &Analysis,
) -> (usize, bool) {
    let of_bytes = |at: usize, figure: &dyn Fn(&Grid) -> f64| -> f64 {
        METRICS[..2].iter().filter_map(|(_, key)| layers[at].1.get(key)).map(figure).sum()
    };
    let highest = |figure: &dyn Fn(usize) -> f64| {
        let all = (0..layers.len()).rev().map(|at| (at, figure(at)));
        all.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
    };
    let (fullest, moved) = highest(&|at| of_bytes(at, &Grid::total));
    // A layer that holds only rank 0's messages is always uneven.
    let matters = |at| f64::from(of_bytes(at, &Grid::total) >= moved / 100.0);
    let (by_bytes, bytes) = highest(&|at| matters(at) * of_bytes(at, &|grid| grid.excess(ranks)));
    let (by_time, time) =
        highest(&|at| layers[at].1.get(METRICS[2].1).map_or(0.0, |of| of.excess(ranks)));
    // A rank stands out by a quarter of a rank's fair share, or by a twentieth of the run.
    if bytes > moved / ranks as f64 / 4.0 {
        (by_bytes, false)
    } else if time > analysis.run_time as f64 / 20.0 {
        (by_time, true)
    } else {
        (fullest, false)
    }
}
