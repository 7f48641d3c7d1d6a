//! Copies to, from and within devices, and the waits for those: their table and JSON.

use std::collections::BTreeMap;

use analysis::{Analysis, Transfers, bandwidth};
use logfile::{Activity, Counter, DeviceRecord, Figure, Figures, Layer, Profile, WallTime};
use serde_json::{Map, Value};
use text::Align::{Left, Right};
use text::{bytes, count, counted, duration, key, seconds, some_of, title};

use super::Block;

/// The directions that the JSON has for every interface that was used.
const ALWAYS: [Activity; 3] =
    [Activity::HOST_TO_DEVICE, Activity::DEVICE_TO_HOST, Activity::DEVICE_TO_DEVICE];

pub fn json(transfers: &Transfers) -> Value {
    let interface = |(&layer, used): (&Layer, &BTreeMap<Activity, Figures>)| {
        let mut all = BTreeMap::from(ALWAYS.map(|activity| (activity, Figures::default())));
        all.extend(used);
        let all = all.iter().map(|(&activity, figures)| (name(activity), fields(figures)));
        (key(layer), Value::from_iter(all))
    };
    transfers.0.iter().map(interface).collect()
}

/// A table of the copies and a line on each interface's waits; none without a device.
pub fn block(transfers: &Transfers) -> Option<Block> {
    let rows: Vec<_> = (transfers.shown())
        .flat_map(|(layer, used)| used.iter().map(move |(&way, of)| (layer, way, of)))
        .filter(|(_, way, of)| {
            way.metric().is_some() && (of[Figure::CALLS], of[Figure::FAILURES]) != (0, 0)
        })
        .map(|(layer, way, figures)| row(layer, way, figures))
        .collect();
    let titles = ["Calls", "Async", "Moved", "Time in calls", "Pinned", "Failed", "Bandwidth"];
    let columns = [&[("Copies", Left), ("Direction", Left)][..], &titles.map(|t| (t, Right))];
    let mut remarks = Vec::new();
    for (layer, used) in transfers.shown() {
        let wait = |(activity, what): (Activity, &str)| {
            let of = used.get(&activity)?;
            let calls = counted(of[Figure::CALLS].saturating_add(of[Figure::FAILURES]), "call");
            Some(format!("{} in {what} ({calls})", duration(of[Figure::TIME])))
        };
        let waits = [(Activity::SYNCHRONIZE, "synchronisation"), (Activity::SETUP, "set-up")];
        let waits: Vec<_> = waits.into_iter().filter_map(wait).collect();
        if !waits.is_empty() {
            remarks.push(format!("{} blocked for {}.", title(layer), waits.join(" and ")));
        }
    }
    (rows.len() + remarks.len() > 0).then(|| Block { columns: columns.concat(), rows, remarks })
}

fn row(layer: Layer, way: Activity, figures: &Figures) -> Vec<String> {
    let pinned = figures[Figure::PINNED_BYTES];
    let pinned = match pinned.saturating_add(figures[Figure::PAGEABLE_BYTES]) {
        0 => "-".into(),
        known => text::percent(pinned as f64, known as f64),
    };
    vec![
        title(layer),
        way.name().replace('_', " "),
        count(figures[Figure::CALLS]),
        count(figures[Figure::ASYNC_CALLS]),
        bytes(figures[Figure::BYTES]),
        duration(figures[Figure::TIME]),
        pinned,
        count(figures[Figure::FAILURES]),
        bandwidth(figures).map_or("-".into(), text::rate),
    ]
}

fn name(activity: Activity) -> String {
    if Activity::KNOWN.contains(&activity) {
        activity.name().into()
    } else {
        format!("activity_{}", activity.0)
    }
}

fn fields(figures: &Figures) -> Map<String, Value> {
    let field = |&figure: &Figure| match figures[figure] {
        nanos if figure.is_duration() => (format!("{}_s", figure.name()), seconds(nanos).into()),
        amount => (figure.name().into(), amount.into()),
    };
    let mut object: Map<_, _> = Figure::KNOWN.iter().map(field).collect();
    object.insert("blocking_bytes_per_second".into(), bandwidth(figures).into());
    object.insert("sizes".into(), figures.histogram().into());
    object
}

/// An entry of `devices`.
pub fn device(record: DeviceRecord, start: WallTime) -> Value {
    let mut object = Map::new();
    object.insert("rank".into(), record.rank.0.into());
    object.insert("layer".into(), key(record.layer).into());
    object.insert("device".into(), record.device.into());
    object.insert("identity".into(), record.identity.into());
    object.insert("activity".into(), name(record.activity).into());
    object.extend(fields(&record.figures));
    let bins = record.bytes.bins().filter(|&(_, bytes)| bytes != 0);
    let bin = |(from, bytes): (WallTime, u64)| {
        Value::Array(vec![seconds(from.since(start)).into(), bytes.into()])
    };
    object.insert("over_time".into(), bins.map(bin).collect());
    object.into()
}

/// Notes on copies that ran unseen, and on files that did not take the direct way.
pub fn notes(profile: &Profile, analysis: &Analysis) -> Vec<String> {
    let mut notes = Vec::new();
    let mut all = Figures::default();
    analysis
        .transfers
        .shown()
        .flat_map(|(_, used)| used.values())
        .for_each(|figures| all.merge(figures));
    if let captured @ 1.. = all[Figure::CAPTURED_CALLS] {
        notes.push(format!(
            "Graphs captured {} to copy {}. A graph's launches are not seen, so those copies are \
             not in the above.",
            counted(captured, "call"),
            bytes(all[Figure::CAPTURED_BYTES])
        ));
    }
    let cufile =
        analysis.layers.get(&Layer::CUFILE).map(|of| of.totals.clone()).unwrap_or_default();
    if let fallback @ 1.. = cufile[Counter::FallbackBytes] {
        let records = profile.records.iter();
        let mut names: Vec<_> = (records.filter(|of| of.counters[Counter::FallbackBytes] > 0))
            .filter_map(|record| (!record.name.is_empty()).then_some(record.name))
            .collect();
        names.dedup();
        notes.push(format!(
            "cuFile fell back to POSIX for {}, so GPUDirect Storage was not in use for {}.",
            bytes(fallback),
            some_of(names.iter().map(|name| text::escape(name)))
        ));
    }
    for (calls, size, what) in [
        (
            Counter::UnconfirmedTransfers,
            Counter::UnconfirmedBytes,
            "had no result that could be seen, counted above as requested",
        ),
        (
            Counter::PendingTransfers,
            Counter::PendingBytes,
            "had not been seen to end, not in the above",
        ),
    ] {
        if let requests @ 1.. = cufile[calls] {
            let requests = counted(requests, "request");
            notes.push(format!("{requests} of cuFile {what}: {}.", bytes(cufile[size])));
        }
    }
    notes
}
