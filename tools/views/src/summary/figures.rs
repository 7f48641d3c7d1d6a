//! The analysis as JSON: balance, the costliest files and folders, targets, and a log's origin.

use analysis::{Analysis, Cost, File, Folder, RankUse, TargetLoad};
use darshan::Origin;
use logfile::Direction;
use serde_json::{Value, json};
use text::{key, seconds, to_unicode};

/// The fields that the summary's object gets from the analysis alone.
pub fn fields(analysis: &Analysis) -> Value {
    let balance = analysis.balance().map(|of| {
        json!({"fastest": rank(&of.fastest), "median": rank(&of.median), "slowest": rank(&of.slowest)})
    });
    json!({
        "io": joined([cost(analysis.cost()), waits(&analysis.ranks)]),
        "balance": balance,
        "costliest_files": Value::from_iter(analysis.files.iter().map(file)),
        "costliest_datasets": Value::from_iter(analysis.arrays.iter().map(file)),
        "costliest_folders": Value::from_iter(analysis.folders.iter().map(folder)),
        "targets": Value::from_iter(analysis.targets.iter().map(target)),
    })
}

/// The fields of several objects in one.
pub fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let fields = |object| if let Value::Object(fields) = object { Some(fields) } else { None };
    objects.into_iter().filter_map(fields).flatten().collect()
}

pub fn cost(cost: Cost) -> Value {
    json!({
        "bytes_read": cost.bytes_read,
        "bytes_written": cost.bytes_written,
        "read_time_s": seconds(cost.read_time),
        "write_time_s": seconds(cost.write_time),
        "meta_time_s": seconds(cost.meta_time),
    })
}

fn rank(of: &RankUse) -> Value {
    joined([json!({"rank": of.rank.0}), waits(std::slice::from_ref(of)), cost(of.cost)])
}

/// Wall-clock times, each of the one among `ranks` that has the most.
pub fn waits(ranks: &[RankUse]) -> Value {
    let most = |time: fn(&RankUse) -> u64| seconds(ranks.iter().map(time).max().unwrap_or(0));
    json!({
        "waited_s": most(|of| of.waited),
        "in_calls_s": most(|of| of.in_calls),
        "library_compute_s": most(|of| of.beside_storage()[0]),
        "library_peers_s": most(|of| of.beside_storage()[1]),
    })
}

fn file(of: &File) -> Value {
    let (name, layer) = (to_unicode(&of.name), key(of.costliest_layer().layer));
    let ranks = (of.ranks() > 0).then(|| of.ranks());
    let layers = of.layers.iter().map(|it| (key(it.layer), cost(Cost::of_layer(&it.counters))));
    joined([
        json!({"name": name, "kind": of.kind.name(), "layer": layer, "ranks": ranks}),
        cost(of.cost_in_costliest_layers()),
        json!({"layers": Value::from_iter(layers)}),
    ])
}

fn folder(of: &Folder) -> Value {
    joined([json!({"name": to_unicode(&of.name), "files": of.files}), cost(of.cost)])
}

fn target(of: &TargetLoad) -> Value {
    let [read, write] = Direction::BOTH.map(|way| of.flows[way as usize]);
    json!({
        "mount": (!of.target.mount.is_empty()).then(|| to_unicode(&of.target.mount)),
        "target": of.target.index,
        "files": of.files,
        "bytes_read": read.bytes.round() as u64,
        "bytes_written": write.bytes.round() as u64,
        "read_time_s": seconds(read.time.round() as u64),
        "write_time_s": seconds(write.time.round() as u64),
        "estimated": of.is_estimate,
    })
}

/// What a Darshan log says of itself.
pub fn origin(origin: &Origin) -> Value {
    let timelines = origin.timelines.iter().map(|(&layer, source)| (key(layer), source.name()));
    json!({
        "format": origin.format.name(),
        "library": origin.library,
        "modules": Value::from_iter(origin.modules.iter().map(|module| module.name.as_str())),
        "incomplete_modules": origin.incomplete(),
        "skipped_modules": origin.skipped(),
        "ranks_estimated": origin.ranks_estimated,
        "timelines": Value::from_iter(timelines),
        "notes": origin.notes(),
    })
}
