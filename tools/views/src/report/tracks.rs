//! The tracks that share the heat map's time axis. To add one, add its function to [`SOURCES`].

use std::collections::{BTreeMap, BTreeSet};

use analysis::{Analysis, stalled_time};
use logfile::{
    Activity, Gauge, Layer, Level, Meter, Metric, Profile, Readings, Resolution, Series,
};
use serde_json::{Value, json};
use text::{count, seconds, title};

use super::bins::{Bins, pack};
use super::widgets::{COLOURS, Colour, READ, WRITE, label};

/// In the page's order. Lines and tracks with nothing in them are left out.
const SOURCES: [fn(&Profile, &Analysis) -> Vec<Track>; 6] =
    [throughput, in_calls, stalled, copies, gpus, nodes];
/// The most values of all lines together. A few lines of a week-long job keep all their bins.
const MOST_VALUES: usize = 250_000;

/// A key of `UNITS` in `script/format.js`, and the factor from a line's values to that unit.
#[derive(Clone, Copy)]
struct Unit(&'static str, f64);

const BYTES: Unit = Unit("bytes", 1.0);
const BYTES_PER_SECOND: Unit = Unit("bytes_per_second", 1.0);
/// Of nanoseconds a second.
const SHARE: Unit = Unit("share", 1e-9);
/// Of nanoseconds a second, summed over threads.
const THREADS: Unit = Unit("number", 1e-9);

struct Track {
    title: String,
    unit: Unit,
    lines: Vec<Line>,
}

/// A quotient of two sums over time.
struct Line {
    label: String,
    colour: Colour,
    amounts: Series,
    /// The nanoseconds that the amounts are of; without them, the whole of each bin.
    covered: Option<Series>,
    /// Whether its readings stand only for moments far apart, and so make no line.
    is_spotty: bool,
}

impl Line {
    /// A series' amount a second.
    fn rate(label: impl Into<String>, colour: Colour, series: Option<&Series>) -> Line {
        let amounts = series.cloned().unwrap_or_default();
        Line { label: label.into(), colour, amounts, covered: None, is_spotty: false }
    }

    /// The mean of a gauge's readings, with a gap where there are none.
    fn mean(label: impl Into<String>, colour: Colour, readings: Option<&Readings>) -> Line {
        let Readings { covered, integral, .. } = readings.cloned().unwrap_or_default();
        Line {
            label: label.into(),
            colour,
            amounts: integral,
            covered: Some(covered),
            is_spotty: false,
        }
    }

    fn is_empty(&self) -> bool {
        self.covered.as_ref().unwrap_or(&self.amounts).total() == 0
    }

    fn json(&self, bins: Bins, Unit(_, scale): Unit) -> Value {
        let covered = self.covered.as_ref().map(|covered| bins.amounts(covered));
        let value = |(bin, amount): (usize, f64)| match &covered {
            None => scale * amount / bins.seconds(bin),
            Some(nanos) if nanos[bin] > 0.0 => scale * amount / (nanos[bin] * seconds(1)),
            Some(_) => f64::NAN,
        };
        let values = pack(bins.amounts(&self.amounts).into_iter().enumerate().map(value));
        let shares = covered.filter(|_| self.is_spotty).map(|nanos| {
            pack(
                nanos.iter().enumerate().map(|(bin, nanos)| nanos * seconds(1) / bins.seconds(bin)),
            )
        });
        json!({"label": self.label, "colour": self.colour, "values": values, "covered": shares})
    }
}

/// The data of each track that has any.
pub fn all(profile: &Profile, analysis: &Analysis) -> Vec<Value> {
    let mut tracks: Vec<_> = SOURCES.iter().flat_map(|source| source(profile, analysis)).collect();
    tracks.iter_mut().for_each(|track| track.lines.retain(|line| !line.is_empty()));
    tracks.retain(|track| !track.lines.is_empty());
    let lines: usize = tracks
        .iter()
        .flat_map(|track| &track.lines)
        .map(|line| 1 + usize::from(line.is_spotty))
        .sum();
    let json = |track: &Track| {
        let series = track.lines.iter().flat_map(|line| line.covered.iter().chain([&line.amounts]));
        let width = series.map(Series::width).max().unwrap_or(0);
        let bins = Bins::of(&profile.job, width, MOST_VALUES / lines);
        let lines = Value::from_iter(track.lines.iter().map(|line| line.json(bins, track.unit)));
        json!({"title": track.title, "unit": track.unit.0, "bins": bins.json(), "lines": lines})
    };
    tracks.iter().map(json).collect()
}

/// A layer with under a hundredth of the fullest one's bytes, such as a job's log file in STDIO,
/// would only take room. The heat map has it.
fn throughput(profile: &Profile, analysis: &Analysis) -> Vec<Track> {
    // The bytes of page faults have no series, nor have the kernel's.
    let layers = || {
        analysis.used_layers().filter(|(layer, _)| ![Layer::MMAP, Layer::KERNEL].contains(layer))
    };
    let most = layers().map(|(_, of)| of.totals.bytes()).max().unwrap_or(0);
    let track = |(layer, _)| Track {
        title: format!("{} throughput", title(layer)),
        unit: BYTES_PER_SECOND,
        lines: vec![
            Line::rate("Read", READ, profile.timeline.get(layer, Metric::BYTES_READ)),
            Line::rate("Written", WRITE, profile.timeline.get(layer, Metric::BYTES_WRITTEN)),
        ],
    };
    layers().filter(|(_, of)| of.totals.bytes() >= most / 100).map(track).collect()
}

/// It shows the stalls and the storms of metadata, in which no bytes move.
fn in_calls(profile: &Profile, analysis: &Analysis) -> Vec<Track> {
    let line = |((layer, _), colour): ((Layer, _), _)| {
        Line::rate(title(layer), colour, profile.timeline.get(layer, Metric::BUSY))
    };
    let lines = analysis.used_layers().zip(COLOURS.into_iter().cycle()).map(line).collect();
    vec![Track { title: "Threads in I/O calls".into(), unit: THREADS, lines }]
}

/// One rank's stall stands as high here as all ranks'.
fn stalled(profile: &Profile, _: &Analysis) -> Vec<Track> {
    let line = Line::rate("A call is stalled", WRITE, Some(&stalled_time(profile)));
    vec![Track { title: "Stalls".into(), unit: SHARE, lines: vec![line] }]
}

fn copies(profile: &Profile, analysis: &Analysis) -> Vec<Track> {
    let track = |(layer, _)| {
        let line = |(activity, colour): (&Activity, _)| {
            let series = profile.timeline.get(layer, activity.metric()?);
            Some(Line::rate(label(activity.name()), colour, series))
        };
        let lines = Activity::KNOWN.iter().zip(COLOURS).filter_map(line).collect();
        Track { title: format!("{} copies", title(layer)), unit: BYTES_PER_SECOND, lines }
    };
    analysis.transfers.shown().map(track).collect()
}

fn gpus(profile: &Profile, analysis: &Analysis) -> Vec<Track> {
    let uses = analysis.gpu.iter().flat_map(|gpu| &gpu.uses);
    let used: BTreeSet<_> = uses.map(|gpu| (&gpu.host, gpu.index)).collect();
    let mut gauges = BTreeMap::<Gauge, Readings>::new();
    for gpu in profile.gpus.iter().filter(|gpu| used.contains(&(&gpu.host, gpu.index))) {
        for (gauge, readings) in gpu.gauges {
            let all = gauges.entry(gauge).or_default();
            all.covered.merge(&readings.covered, Resolution::Job);
            all.integral.merge(&readings.integral, Resolution::Job);
        }
    }
    let track = |title: &str, unit, lines: &[(&str, Gauge)]| {
        let title = match used.len() {
            1 => title.into(),
            many => format!("{title}, mean of {} GPUs", count(many as u64)),
        };
        let line = |(&(label, gauge), colour): (&(&str, Gauge), _)| {
            let is_spotty = matches!(gauge, Gauge::PCIE_RECEIVED | Gauge::PCIE_SENT);
            Line { is_spotty, ..Line::mean(label, colour, gauges.get(&gauge)) }
        };
        Track { title, unit, lines: lines.iter().zip(COLOURS).map(line).collect() }
    };
    let pcie = [("Received", Gauge::PCIE_RECEIVED), ("Sent", Gauge::PCIE_SENT)];
    vec![
        track("GPU use", SHARE, &[("A kernel runs", Gauge::UTILIZATION)]),
        track("GPU memory", BYTES, &[("In use", Gauge::MEMORY)]),
        track("Samples of PCIe traffic", BYTES_PER_SECOND, &pcie),
    ]
}

fn nodes(_: &Profile, analysis: &Analysis) -> Vec<Track> {
    let Some(node) = &analysis.node else { return Vec::new() };
    let track = |title: &str, unit, lines: Vec<Line>| {
        let title = match node.hosts {
            1 => format!("Node: {title}"),
            many => format!("Mean of {} nodes: {title}", count(many)),
        };
        Track { title, unit, lines }
    };
    let lines = |per: Option<&Series>, lines: &[(&str, Colour, Meter)]| {
        let line = |&(label, colour, meter): &(&str, Colour, Meter)| {
            let amounts = node.meters.get(&meter).filter(|of| of.total() > 0)?.clone();
            Some(Line {
                label: label.into(),
                colour,
                amounts,
                covered: Some(per?.clone()),
                is_spotty: false,
            })
        };
        lines.iter().filter_map(line).collect::<Vec<_>>()
    };
    let rates = |title, of: &[_]| track(title, BYTES_PER_SECOND, lines(Some(&node.covered), of));
    let both = |read, written| [("Read", READ, read), ("Written", WRITE, written)];
    let [first, second, third, fourth, ..] = COLOURS;
    let cgroup = [
        ("Read by the cgroup", first, Meter::CGROUP_READ),
        ("Written by the cgroup", second, Meter::CGROUP_WRITTEN),
    ];
    let network =
        [("Received", READ, Meter::NETWORK_RECEIVED), ("Sent", WRITE, Meter::NETWORK_SENT)];
    let cores = [("Working", first, Meter::CPU_BUSY), ("Waiting for I/O", second, Meter::IO_WAIT)];
    let stalls = [
        ("On I/O", second, Meter::IO_PRESSURE),
        ("On I/O, in the cgroup", WRITE, Meter::CGROUP_IO_PRESSURE),
        ("On memory", third, Meter::MEMORY_PRESSURE),
        ("For a core", fourth, Meter::CPU_PRESSURE),
    ];
    let memory = [
        ("Page cache", READ, Level::PAGE_CACHE),
        ("Dirty", WRITE, Level::DIRTY),
        ("The cgroup's", first, Level::CGROUP_MEMORY),
        ("The cgroup's page cache", second, Level::CGROUP_CACHE),
    ]
    .map(|(label, colour, level)| Line::mean(label, colour, node.levels.get(&level)));
    vec![
        rates("disks", &[both(Meter::DISK_READ, Meter::DISK_WRITTEN), cgroup].concat()),
        rates("Lustre", &both(Meter::LUSTRE_READ, Meter::LUSTRE_WRITTEN)),
        rates("NFS", &both(Meter::NFS_READ, Meter::NFS_WRITTEN)),
        rates("network", &network),
        track("cores", SHARE, lines(node.meters.get(&Meter::CPU), &cores)),
        track("time in which a task stalled", SHARE, lines(Some(&node.covered), &stalls)),
        track("memory", BYTES, memory.into()),
    ]
}
