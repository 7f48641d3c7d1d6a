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
/// a file's first moment, last moment, time and calls.
const USES: [(&str, Metric, [Counter; 4]); 3] = {
    use Counter::*;
    [
        ("read", Metric::BYTES_READ, [FirstRead, LastRead, ReadTime, Reads]),
        ("written", Metric::BYTES_WRITTEN, [FirstWrite, LastWrite, WriteTime, Writes]),
        ("opened", Metric::BUSY, [FirstOpen, LastOpen, MetaTime, Opens]),
    ]
};

/// The files that were used in one way during one bin.
struct InUse {
    costliest: Top<Rc<[u8]>>,
    /// How many names it was offered.
    names: u64,
    /// Of the files that may or may not have been in use, the latest ones in one folder: the first
    /// of them, their time, and whether there are several.
    unsure: Option<(Rc<[u8]>, f64, bool)>,
}

fn folder(name: &[u8]) -> &[u8] {
    &name[..name.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)]
}

impl InUse {
    fn add(&mut self, name: &Rc<[u8]>, time: f64, is_sure: bool) {
        match &mut self.unsure {
            _ if is_sure => self.offer(time, || name.clone()),
            Some((first, all, are_several)) if folder(first) == folder(name) => {
                (*all, *are_several) = (*all + time, true);
            }
            _ => {
                self.settle();
                self.unsure = Some((name.clone(), time, false));
            }
        }
    }

    fn settle(&mut self) {
        if let Some((first, time, are_several)) = self.unsure.take() {
            self.offer(time, || match are_several {
                true => [folder(&first), b"* (some of these)"].concat().into(),
                false => [&first[..], b" (perhaps)"].concat().into(),
            });
        }
    }

    fn offer(&mut self, time: f64, name: impl FnOnce() -> Rc<[u8]>) {
        self.names += 1;
        self.costliest.offer((time as u64, 0), name);
    }
}

/// Takes a job's files. A log says only when each was first and last used, so its time is taken to
/// lie evenly between those moments, in the bins in which the job did such I/O at all. Files that
/// were used only now and then, as a data set's are in each epoch, are named by their folder.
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
            let in_use = || InUse { costliest: Top::new(NAMED), names: 0, unsure: None };
            amounts.iter().map(|&amount| (amount > 0.0).then(in_use)).collect()
        });
        Moments { bins, uses }
    }

    pub fn add(&mut self, file: &File) {
        if file.kind.is_array() {
            return;
        }
        let pooled = if file.kind == Kind::POOL { &b"/* (pooled files)"[..] } else { &[] };
        let name: Rc<[u8]> = [&file.name, pooled].concat().into();
        for (bins, (_, _, [first, last, time, calls])) in self.uses.iter_mut().zip(USES) {
            let starts = file.layers.iter().map(|of| of.counters[first]).filter(|&at| at > 0);
            let Some(start) = starts.min() else { continue };
            let (span, time) = (file.most(last).saturating_sub(start), file.most(time));
            let is_steady = time >= span / 2 || file.most(calls) > span / self.bins.width();
            let ends = [start, start + span].map(|at| self.bins.at(WallTime(at)));
            for (bin, share) in self.bins.shares(WallTime(start), span as f64) {
                if let Some(of) = bins[bin].as_mut().filter(|_| share > 0.0) {
                    of.add(&name, time as f64 * share, is_steady || ends.contains(&bin));
                }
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
                let Some(mut of) = of else { return json!([0, []]) };
                of.settle();
                let InUse { costliest, names, .. } = of;
                let named =
                    costliest.weighed().map(|((time, _), name)| json!([number(name), time]));
                json!([names, Value::from_iter(named)])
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
