//! The figures of a job that are compared, each for both runs.

use std::collections::BTreeSet;

use analysis::calls::shown;
use analysis::{Analysis, Certainty, Idle};
use logfile::{Counter, Counters, Direction, Figure, Figures, Layer, Profile};
use text::{key, title};

use super::noise::Unit;

/// One figure of both runs.
pub struct Pair {
    /// Its name in JSON.
    pub name: String,
    /// Its name on the screen.
    pub label: String,
    pub unit: Unit,
    pub values: [u64; 2],
}

/// The counters that tell of a program's habits, with their names on the screen.
const COUNTERS: [(Counter, &str, Unit); 17] = [
    (Counter::BytesRead, "bytes read", Unit::Bytes),
    (Counter::Reads, "reads", Unit::Count),
    (Counter::CollectiveReads, "collective reads", Unit::Count),
    (Counter::ReadTime, "read time", Unit::Time),
    (Counter::BytesWritten, "bytes written", Unit::Bytes),
    (Counter::Writes, "writes", Unit::Count),
    (Counter::CollectiveWrites, "collective writes", Unit::Count),
    (Counter::WriteTime, "write time", Unit::Time),
    (Counter::Fsyncs, "fsyncs", Unit::Count),
    (Counter::Fdatasyncs, "fdatasyncs", Unit::Count),
    (Counter::Msyncs, "msyncs", Unit::Count),
    (Counter::Opens, "opens", Unit::Count),
    (Counter::Stats, "stats", Unit::Count),
    (Counter::Seeks, "seeks", Unit::Count),
    (Counter::FailedLookups, "failed look-ups", Unit::Count),
    (Counter::MetaTime, "metadata time", Unit::Time),
    (Counter::FallbackBytes, "bytes that fell back to POSIX", Unit::Bytes),
];

const COPIES: [(Figure, &str, Unit); 4] = [
    (Figure::CALLS, "calls", Unit::Count),
    (Figure::BYTES, "bytes", Unit::Bytes),
    (Figure::PAGEABLE_BYTES, "pageable bytes", Unit::Bytes),
    (Figure::TIME, "time", Unit::Time),
];

struct List<'a> {
    runs: [&'a Analysis; 2],
    pairs: Vec<Pair>,
}

/// All figures that are not zero in both runs.
pub fn all(profiles: [&Profile; 2], runs: [&Analysis; 2]) -> Vec<Pair> {
    let mut list = List { runs, pairs: Vec::new() };
    list.push("job.ranks", "Ranks", Unit::Exact, profiles.map(|of| of.job.ranks.into()));
    // Darshan's logs often do not name the hosts.
    if runs.iter().all(|run| !run.hosts.is_empty()) {
        list.add("job.hosts", "Hosts", Unit::Exact, |run| run.hosts.len() as u64);
    }
    list.add("balance.slowest_wait", "I/O wait of the slowest rank", Unit::Wall, Analysis::waited);
    if profiles.iter().any(|of| of.job.ranks > 1) {
        list.add("balance.median_wait", "I/O wait of the median rank", Unit::Wall, |run| {
            run.balance().map_or(0, |balance| balance.median.waited)
        });
    }
    let layers = runs.iter().flat_map(|run| run.used_layers().map(|(layer, _)| layer));
    BTreeSet::from_iter(layers).into_iter().for_each(|layer| list.add_layer(layer));
    list.add_devices();
    list.pairs
}

impl List<'_> {
    fn push(&mut self, name: &str, label: &str, unit: Unit, values: [u64; 2]) {
        let ending = if matches!(unit, Unit::Wall | Unit::Time) { "_s" } else { "" };
        if values != [0, 0] {
            self.pairs.push(Pair {
                name: format!("{name}{ending}"),
                label: label.into(),
                unit,
                values,
            });
        }
    }

    fn add(&mut self, name: &str, label: &str, unit: Unit, of: impl Fn(&Analysis) -> u64) {
        self.push(name, label, unit, self.runs.map(of));
    }

    fn add_layer(&mut self, layer: Layer) {
        let (uses, none) = (self.runs.map(|run| run.layers.get(&layer)), Counters::default());
        let totals = uses.map(|of| of.map_or(&none, |of| &of.totals));
        let mut push = |name: &str, label: &str, unit, values: [u64; 2]| {
            // A run that made no such call has no size to compare.
            if unit != Unit::Size || !values.contains(&0) {
                let label = format!("{} {label}", title(layer));
                self.push(&format!("layers.{}.{name}", key(layer)), &label, unit, values);
            }
        };
        push("files", "files", Unit::Count, uses.map(|of| of.map_or(0, |of| of.files)));
        for (counter, label, unit) in COUNTERS {
            let [a, b] = totals.map(|of| Certainty::of(layer, of, counter));
            let label = match a.max(b) {
                Certainty::Exact => label.into(),
                Certainty::Estimate => format!("{label} (estimate)"),
                Certainty::Unknown => continue,
            };
            push(counter.name(), &label, unit, totals.map(|of| shown(of, counter)));
        }
        for way in Direction::BOTH.into_iter().filter(|_| layer != Layer::MMAP) {
            let (bytes, calls, word) = way.pick(
                (Counter::BytesRead, Counter::Reads, "read"),
                (Counter::BytesWritten, Counter::Writes, "write"),
            );
            let means = totals.map(|of| of[bytes].checked_div(of[calls]).unwrap_or(0));
            push(&format!("mean_{word}_size"), &format!("mean {word} size"), Unit::Size, means);
        }
        let commonest = uses.map(|of| Some(of?.common_sizes().ranked().first()?.0));
        push("commonest_size", "commonest size", Unit::Size, commonest.map(|of| of.unwrap_or(0)));
    }

    fn add_devices(&mut self) {
        let shown = self.runs.iter().flat_map(|run| run.transfers.shown());
        let kinds =
            shown.flat_map(|(layer, used)| used.keys().map(move |&activity| (layer, activity)));
        for (layer, activity) in BTreeSet::from_iter(kinds) {
            let of = |run: &Analysis| run.transfers.0.get(&layer)?.get(&activity).copied();
            let both: [Figures; 2] = self.runs.map(|run| of(run).unwrap_or_default());
            for (figure, label, unit) in COPIES {
                let name =
                    format!("transfers.{}.{}.{}", key(layer), activity.name(), figure.name());
                let label =
                    format!("{} {} {label}", title(layer), activity.name().replace('_', "-"));
                self.push(&name, &label, unit, both.map(|of| of[figure]));
            }
        }
        if let [Some(a), Some(b)] = self.runs.map(|run| run.gpu.as_ref()?.total()) {
            let both = |of: fn(Idle) -> u64| [a, b].map(of);
            self.push("gpu.idle", "GPU idle time", Unit::Time, both(|of| of.idle));
            let label = "GPU idle time owed to I/O";
            self.push("gpu.idle_owed_to_io", label, Unit::Time, both(|of| of.owed));
        }
    }
}
