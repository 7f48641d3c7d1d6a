//! A file system's load over the period, as columns, with a band for each incident.

use views::report::widgets::{Colour, METADATA, READ};

use super::words::{minute, rate};
use crate::answers::Answers;
use crate::names::Name;
use crate::tables::{Micros, SECOND};

const COLUMNS: i64 = 240;
/// The labels of the time axis, with one at each end.
const TICKS: i64 = 5;

/// A rectangle that stands on the axis, in percent of the chart.
pub struct Block {
    pub x: f64,
    pub width: f64,
    pub height: f64,
    pub tip: String,
}

pub struct Track {
    pub title: String,
    pub colour: Colour,
    pub columns: Vec<Block>,
}

pub struct Chart {
    /// The bytes, and the metadata calls.
    pub tracks: [Track; 2],
    pub bands: Vec<Block>,
    pub ticks: Vec<String>,
}

impl Chart {
    pub fn of(answers: &Answers, mount: Name) -> Chart {
        let width = answers.slots.width;
        let first = answers.start / width;
        let slots = (answers.end - 1).max(answers.start) / width - first + 1;
        let each = (slots + COLUMNS - 1) / COLUMNS;
        let columns = (slots + each - 1) / each;
        let (start, span) = (first * width, columns * each * width);
        let place = |time: Micros| (100.0 * (time - start) as f64 / span as f64).clamp(0.0, 100.0);
        let mut sums = vec![[0.0; 2]; columns as usize];
        let loads = answers.slots.mounts.get(&mount).into_iter();
        for (slot, load) in loads.flat_map(|it| it.load.range(first..first + slots)) {
            let sum = &mut sums[((slot - first) / each) as usize];
            *sum = [sum[0] + load[0], sum[1] + load[1]];
        }
        let track = |(measure, title, colour): (usize, &str, Colour)| {
            let rates =
                || sums.iter().map(|sum| sum[measure] * SECOND as f64 / (each * width) as f64);
            let peak = rates().fold(0.0, f64::max);
            let column = |(at, own): (i64, f64)| {
                let time = start + at * each * width;
                let tip = format!("{}: {}", minute(time), rate(measure, own));
                Block {
                    x: place(time),
                    width: 100.0 / columns as f64,
                    height: (100.0 * own / peak).max(1.0),
                    tip,
                }
            };
            let columns = (0..).zip(rates()).filter(|it| it.1 > 0.0).map(column).collect();
            Track { title: format!("{title}, up to {}", rate(measure, peak)), colour, columns }
        };
        let bands = answers.incidents.iter().filter(|it| it.mount == mount).map(|it| {
            let (x, tip) = (place(it.start), answers.incident(it).join(" "));
            Block { x, width: (place(it.end) - x).max(0.25), height: 100.0, tip }
        });
        Chart {
            tracks: [(0, "Read and written", READ), (1, "Metadata", METADATA)].map(track),
            bands: bands.collect(),
            ticks: (0..TICKS).map(|at| minute(start + span / (TICKS - 1) * at)).collect(),
        }
    }
}
