//! The column charts: time per rank, and load per Lustre target. Where a column stands for several,
//! it shows the highest of them, since a sum or a mean would hide the straggler.

use std::collections::BTreeMap;

use analysis::{Analysis, TargetLoad};
use logfile::{Counter, Layer, Profile};
use serde_json::{Value, json};
use text::{bytes, count, duration, seconds, title};

use super::Figure;
use super::widgets::{Colour, READ, TIMES, WRITE};

const MOST_COLUMNS: usize = 512;
/// The most Lustre file systems that get charts.
const MOST_MOUNTS: usize = 4;

fn view(title: &str, unit: &str, parts: &[(&str, Colour)], columns: Vec<Value>) -> Value {
    let part = |(label, colour): &(&str, Colour)| json!({"label": label, "colour": colour});
    let parts = Value::from_iter(parts.iter().map(part));
    json!({"title": title, "unit": unit, "parts": parts, "columns": columns})
}

/// One rank in one layer.
#[derive(Clone, Copy, Default)]
struct Spent {
    rank: u32,
    times: [u64; 3],
    bytes: u64,
}

impl Spent {
    fn time(self) -> u64 {
        self.times.into_iter().fold(0, u64::saturating_add)
    }
}

/// None for a job of one rank, or one that spent no time on I/O.
pub fn ranks(profile: &Profile, analysis: &Analysis) -> Option<Figure> {
    let mut layers: BTreeMap<Layer, Vec<Spent>> = (analysis.used_file_layers())
        .filter(|(layer, of)| layer.is_known() && of.totals.io_time() > 0)
        .map(|(layer, _)| (layer, Vec::new()))
        .collect();
    if layers.is_empty() || analysis.ranks.len() < 2 {
        return None;
    }
    for rank in profile.ranks.iter() {
        for (layer, spent) in &mut layers {
            let get = |counter| rank.totals.get(layer).map_or(0, |totals| totals[counter]);
            let times = [Counter::ReadTime, Counter::WriteTime, Counter::MetaTime].map(get);
            let bytes = get(Counter::BytesRead).saturating_add(get(Counter::BytesWritten));
            spent.push(Spent { rank: rank.rank.0, times, bytes });
        }
    }
    let mut layers: Vec<_> = layers.into_iter().collect();
    // The page opens with the layer in which the slowest rank stands out most.
    layers.sort_by_cached_key(|(_, spent)| {
        let slowest = spent.iter().map(|of| of.time()).max().unwrap_or(0);
        std::cmp::Reverse((slowest - median(spent), slowest))
    });
    let each = analysis.ranks.len().div_ceil(MOST_COLUMNS);
    let views = layers.into_iter().map(|(layer, spent)| {
        let mut view =
            view(&title(layer), "seconds", &TIMES, spent.chunks(each).map(rank_column).collect());
        view["median"] = seconds(median(&spent)).into();
        view
    });
    let caption = match each {
        1 => String::new(),
        _ => format!("Each column is the slowest of {} ranks.", count(each as u64)),
    };
    Some(Figure { json: json!({"noun": "rank", "views": Value::from_iter(views)}), caption })
}

fn median(ranks: &[Spent]) -> u64 {
    let mut times: Vec<_> = ranks.iter().map(|of| of.time()).collect();
    *times.select_nth_unstable((ranks.len() - 1) / 2).1
}

fn rank_column(ranks: &[Spent]) -> Value {
    let slowest = ranks.iter().copied().rev().max_by_key(|of| of.time()).unwrap_or_default();
    let (first, last) = (ranks[0].rank, ranks[ranks.len() - 1].rank);
    let mut name = format!("Rank {}", count(slowest.rank.into()));
    if first != last {
        name += &format!(", the slowest of {}–{}", count(first.into()), count(last.into()));
    }
    let facts = [("In all", duration(slowest.time())), ("Moved", bytes(slowest.bytes))];
    json!({"first": first, "name": name, "values": slowest.times.map(seconds), "facts": facts})
}

/// What a view of the targets shows of a load's reads and writes.
type Measure = (&'static str, &'static str, fn(&TargetLoad) -> [f64; 2]);

const MEASURES: [Measure; 2] = [
    ("Time", "seconds", |load| load.flows.map(|flow| flow.time * seconds(1))),
    ("Bytes", "bytes", |load| load.flows.map(|flow| flow.bytes)),
];

/// None if no file of the job is known to be on Lustre.
pub fn targets(analysis: &Analysis) -> Option<Figure> {
    let mut mounts: Vec<_> =
        analysis.targets.chunk_by(|a, b| a.target.mount == b.target.mount).collect();
    let time =
        |loads: &[TargetLoad]| loads.iter().map(TargetLoad::time).fold(0, u64::saturating_add);
    mounts.sort_by_key(|loads| std::cmp::Reverse(time(loads)));
    let mut captions = Vec::new();
    if mounts.len() > MOST_MOUNTS {
        captions.push(format!(
            "These are the {MOST_MOUNTS} costliest of {} file systems.",
            mounts.len()
        ));
        mounts.truncate(MOST_MOUNTS);
    }
    let each = mounts.iter().map(|loads| loads.len()).max()?.div_ceil(MOST_COLUMNS / mounts.len());
    if each > 1 {
        captions.push(format!("Each column is the highest of {} targets.", count(each as u64)));
    }
    if analysis.targets.iter().any(|load| load.is_estimate) {
        captions.push("A file's bytes and time are shared among its targets by its layout.".into());
    }
    let mut views = Vec::new();
    for loads in &mounts {
        for (name, unit, measure) in MEASURES {
            let mount = text::shorten(&text::escape(&loads[0].target.mount), 40, "…");
            let title = if mounts.len() > 1 { format!("{name}, {mount}") } else { name.into() };
            let columns = loads.chunks(each).filter_map(|of| target_column(of, measure)).collect();
            views.push(view(&title, unit, &[("Read", READ), ("Write", WRITE)], columns));
        }
    }
    let caption = captions.join(" ");
    Some(Figure { json: json!({"noun": "target", "views": views}), caption })
}

fn target_column(loads: &[TargetLoad], measure: fn(&TargetLoad) -> [f64; 2]) -> Option<Value> {
    let height = |load: &TargetLoad| measure(load).iter().sum::<f64>();
    let busiest = loads.iter().rev().max_by(|a, b| height(a).total_cmp(&height(b)))?;
    let (first, last) = (loads.first()?.target.index, loads.last()?.target.index);
    let mut name = format!("Target {}", busiest.target.index);
    if first != last {
        name += &format!(", the highest of {first}–{last}");
    }
    let facts = [
        ("Time in all", duration(busiest.time())),
        ("Moved", bytes(busiest.bytes())),
        ("Files", count(busiest.files)),
    ];
    Some(json!({"first": first, "name": name, "values": measure(busiest), "facts": facts}))
}
