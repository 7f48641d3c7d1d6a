//! What was going on at each moment: the files in use, and the phases. The tooltips name them.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use analysis::{Analysis, File, Top};
use logfile::{Counter, Kind, Layer, Metric, Nanos, Profile, Series, WallTime};
use serde_json::{Value, json};
use text::seconds;

use super::bins::Bins;

const MOST_BINS: usize = 256;
/// How many files, and how many phases, a bin names.
const NAMED: usize = 3;
const NAME_WIDTH: usize = 64;

/// A way to use a file: its name in the data, the series that shows when any file was used so, and
/// a file's first moment, last moment and time.
const USES: [(&str, Metric, [Counter; 3]); 3] = {
    use Counter::*;
    [
        ("read", Metric::BYTES_READ, [FirstRead, LastRead, ReadTime]),
        ("written", Metric::BYTES_WRITTEN, [FirstWrite, LastWrite, WriteTime]),
        ("opened", Metric::BUSY, [FirstOpen, LastOpen, MetaTime]),
    ]
};

/// The files that were used in one way during one bin.
struct InUse {
    costliest: Top<Rc<[u8]>>,
    files: u64,
}

/// Takes a job's files. A log says only when each was first and last used, so its time is taken to
/// lie evenly between those moments, in the bins in which the job did such I/O at all.
pub struct Moments {
    bins: Bins,
    uses: [Vec<Option<InUse>>; USES.len()],
}

impl Moments {
    pub fn new(profile: &Profile) -> Moments {
        let series = |metric| {
            let layers = Layer::OF_FILES.iter();
            layers.filter_map(move |&layer| profile.timeline.get(layer, metric))
        };
        let widths = USES.iter().flat_map(|of| series(of.1)).map(Series::width);
        let bins = Bins::of(&profile.job, widths.max().unwrap_or(0), MOST_BINS);
        let uses = USES.map(|(_, metric, _)| {
            let mut amounts = vec![0.0; bins.len()];
            series(metric)
                .chain(series(Metric::STALLED))
                .for_each(|of| bins.pour(of, &mut amounts));
            let in_use = || InUse { costliest: Top::new(NAMED), files: 0 };
            amounts.iter().map(|&amount| (amount > 0.0).then(in_use)).collect()
        });
        Moments { bins, uses }
    }

    pub fn add(&mut self, file: &File) {
        if file.kind.is_array() {
            return;
        }
        let mut name = None::<Rc<[u8]>>;
        let pooled = if file.kind == Kind::POOL { &b"/... (pooled files)"[..] } else { &[] };
        for (bins, (_, _, [first, last, time])) in self.uses.iter_mut().zip(USES) {
            let starts = file.layers.iter().map(|of| of.counters[first]).filter(|&at| at > 0);
            let Some(start) = starts.min() else { continue };
            let (span, time) = (file.most(last).saturating_sub(start), file.most(time));
            for (bin, share) in self.bins.shares(WallTime(start), span as f64) {
                let Some(of) = bins[bin].as_mut().filter(|_| share > 0.0) else { continue };
                of.files += 1;
                of.costliest.offer(((time as f64 * share) as u64, 0), || {
                    name.get_or_insert_with(|| [&file.name, pooled].concat().into()).clone()
                });
            }
        }
    }

    /// Each bin's entries are pairs of a name's number and a weight.
    pub fn finish(self, profile: &Profile, analysis: &Analysis) -> Value {
        let (mut names, mut numbers) = (Vec::new(), HashMap::new());
        let mut number = |name: Rc<[u8]>| {
            *numbers.entry(name).or_insert_with_key(|name| {
                names.push(text::shorten(&text::escape(name), NAME_WIDTH, "…"));
                names.len() - 1
            })
        };
        let mut data = json!({"bins": self.bins.json()});
        for (bins, (key, ..)) in self.uses.into_iter().zip(USES) {
            let bin = |of: Option<InUse>| {
                let Some(InUse { costliest, files }) = of else { return json!([0, []]) };
                let named =
                    costliest.weighed().map(|((time, _), name)| json!([number(name), time]));
                json!([files, Value::from_iter(named)])
            };
            data[key] = bins.into_iter().map(bin).collect();
        }
        let bin = |phases: Top<Rc<[u8]>>| {
            Value::from_iter(
                phases.weighed().map(|((time, _), name)| json!([number(name), seconds(time)])),
            )
        };
        data["phases"] = phases(self.bins, profile, analysis).into_iter().map(bin).collect();
        data["names"] = names.into();
        data
    }
}

/// For each bin, the phases with the most time in the mean rank that had them.
fn phases(bins: Bins, profile: &Profile, analysis: &Analysis) -> Vec<Top<Rc<[u8]>>> {
    // A phase may be known in several ways, of which the one with the most time stands for all.
    let mut times = BTreeMap::<(Vec<u8>, &str), (Vec<f64>, f64)>::new();
    let mut add =
        |name: &[u8], source, spans: &mut dyn Iterator<Item = (WallTime, Nanos, Nanos)>| {
            let (amounts, ranks) = times.entry((name.into(), source)).or_default();
            amounts.resize(bins.len(), 0.0);
            *ranks += 1.0;
            for (start, length, time) in spans {
                for (bin, share) in bins.shares(start, length as f64) {
                    amounts[bin] += time as f64 * share;
                }
            }
        };
    for rank in profile.phases.iter() {
        for ((source, name), phase) in &rank.phases {
            let width = phase.time.width();
            add(
                name,
                source.name(),
                &mut phase.time.bins().map(|(start, time)| (start, width, time)),
            );
        }
    }
    let by_writes = analysis.phases.all.iter().find(|of| of.longest.source == "writes");
    if let Some((phase, of)) = by_writes.zip(analysis.phases.checkpoints.as_ref()) {
        let span =
            |&(from, until): &(WallTime, WallTime)| (from, until.since(from), until.since(from));
        add(&phase.longest.name, phase.longest.source, &mut of.spans.iter().map(span));
    }
    let times = Vec::from_iter(times);
    let mut all: Vec<_> = (0..bins.len()).map(|_| Top::new(NAMED)).collect();
    for sources in times.chunk_by(|a, b| a.0.0 == b.0.0) {
        let name: Rc<[u8]> = sources[0].0.0[..].into();
        for (bin, top) in all.iter_mut().enumerate() {
            let means = sources.iter().map(|(_, (amounts, ranks))| (amounts[bin] / ranks) as Nanos);
            if let Some(time @ 1..) = means.max() {
                top.offer((time, 0), || name.clone());
            }
        }
    }
    all
}
