//! What the page says of each layer: its totals, its cost, its sizes and its operations.

use analysis::calls::shown;
use analysis::{Analysis, LayerUse};
use logfile::{Counter, Counters, Direction, Layer};
use text::{bytes, count, duration, exact_bytes, percent, rate, title};

use super::census::Census;
use super::widgets::{Bars, Lie, NEUTRAL, READ, TIMES, Table, WRITE, label};

const SIZES_SHOWN: usize = 5;
/// The buckets of [`logfile::size_bucket`].
pub const BUCKETS: [&str; 10] = [
    "0–100 B",
    "≤ 1 KiB",
    "≤ 10 KiB",
    "≤ 100 KiB",
    "≤ 1 MiB",
    "≤ 4 MiB",
    "≤ 10 MiB",
    "≤ 100 MiB",
    "≤ 1 GiB",
    "> 1 GiB",
];
const WAYS: [(&str, &str); 2] = [("Reads", READ), ("Writes", WRITE)];

/// The counters of calls that come before the other metadata calls. Some are parts of others, as
/// collective reads are of reads.
#[rustfmt::skip]
const OPERATIONS: &[Counter] = {
    use Counter::*;
    &[
        Reads, IndependentReads, CollectiveReads, SplitReads, NonblockingReads,
        Writes, IndependentWrites, CollectiveWrites, SplitWrites, NonblockingWrites,
        RegularSelections, IrregularSelections, PointSelections,
        VectoredTransfers, BatchTransfers, StreamTransfers, BufferRegistrations,
        Opens, IndependentOpens, CollectiveOpens, Dups, Filenos, Stats, Seeks, Mmaps,
        Flushes, Fsyncs, Fdatasyncs, Syncs, Views, Clones,
    ]
};
const FAILURES: [Counter; 3] = [Counter::FailedReads, Counter::FailedWrites, Counter::FailedOther];

/// One layer's panels. Those without rows are not shown.
pub struct Panels {
    pub title: String,
    pub sizes: Bars,
    pub common_sizes: Table,
    pub operations: Bars,
    pub pattern: Bars,
    pub pattern_facts: Vec<String>,
    pub files_title: String,
    pub files: Table,
}

/// A row for each layer.
pub fn totals(analysis: &Analysis) -> Table {
    use Counter::*;
    let rows = analysis.used_file_layers().map(|(layer, of)| {
        let rates =
            Direction::BOTH.map(|way| of.throughput_of(layer, way).map_or("–".into(), rate));
        let calls = [Reads, Writes].map(|counter| count(of.totals[counter]));
        let moved = [BytesRead, BytesWritten].map(|counter| bytes(of.totals[counter]));
        let times = [ReadTime, WriteTime, MetaTime].map(|counter| duration(of.totals[counter]));
        [&[title(layer), count(of.files)][..], &calls, &moved, &times, &rates].concat()
    });
    let calls = ["Files", "Reads", "Writes", "Read", "Written"];
    let times = ["Read time", "Write time", "Meta time", "Read throughput", "Write throughput"];
    Table::new(&["Layer"], &[&calls[..], &times].concat(), rows)
}

/// The mean rank's time in each layer, on the scale of the run time.
pub fn cost(analysis: &Analysis) -> Bars {
    let ranks = analysis.ranks.len().max(1) as u64;
    let rows = analysis.used_file_layers().map(|(layer, of)| {
        let share = percent((of.totals.io_time() / ranks) as f64, analysis.run_time as f64);
        let times = [Counter::ReadTime, Counter::WriteTime, Counter::MetaTime];
        (format!("{}, {share}", title(layer)), times.map(|counter| of.totals[counter] / ranks))
    });
    Bars::new("Share of the run", TIMES, Lie::Stacked(analysis.run_time), duration, rows)
}

pub fn panels(analysis: &Analysis, census: &Census) -> Vec<Panels> {
    let of_layer = |(layer, of): (Layer, &LayerUse)| Panels {
        title: title(layer),
        sizes: sizes(&of.totals),
        common_sizes: common_sizes(of),
        operations: operations(layer, &of.totals, census.arrays.get(&layer)),
        pattern: pattern(layer, &of.totals),
        pattern_facts: pattern_facts(of),
        files_title: label(layer.declaration().arrays.as_ref().map_or("files", |of| of.plural)),
        files: census.uses(layer),
    };
    analysis.used_file_layers().filter(|(layer, _)| layer.is_known()).map(of_layer).collect()
}

fn sizes(totals: &Counters) -> Bars {
    let calls = |bucket: usize| Direction::BOTH.map(|way| totals[Counter::histogram(way)[bucket]]);
    let has_any = (0..BUCKETS.len()).any(|bucket| calls(bucket) != [0, 0]);
    let rows = BUCKETS.iter().enumerate().map(|(bucket, &label)| (label.into(), calls(bucket)));
    Bars::new("Size", WAYS, Lie::Apart, count, rows.filter(|_| has_any))
}

fn common_sizes(of: &LayerUse) -> Table {
    let at_least = if of.sizes_are_approximate() { "≥ " } else { "" };
    let row = |&(size, calls): &(u64, u64)| {
        vec![exact_bytes(size), format!("{at_least}{}", count(calls))]
    };
    Table::new(&["Size"], &["Calls"], of.common_sizes().ranked().iter().take(SIZES_SHOWN).map(row))
}

/// `of_arrays` is the part of the totals that is not of files.
fn operations(layer: Layer, totals: &Counters, of_arrays: Option<&Counters>) -> Bars {
    let own = layer.declaration().operations.concat();
    let is_other = |of: &&Counter| of.metadata_call().is_some() && !OPERATIONS.contains(of);
    let others = Counter::ALL.iter().filter(is_other);
    let all = OPERATIONS.iter().chain(&own).chain(others).chain(&FAILURES);
    let rows = all.flat_map(|&counter| match (counter, layer.kind_of_arrays()) {
        (Counter::Opens | Counter::Flushes, Some(kind)) => {
            let (name, part) = (counter.name(), of_arrays.map_or(0, |of| of[counter]));
            vec![
                (format!("File {name}"), shown(totals, counter).saturating_sub(part)),
                (format!("{} {name}", label(kind.name())), part),
            ]
        }
        (Counter::RenameSources, _) => vec![("Renames".into(), totals[counter])],
        (Counter::Accesses, _) => vec![("Access checks".into(), totals[counter])],
        _ => vec![(label(counter.name()), shown(totals, counter))],
    });
    let rows = rows.filter(|&(_, calls)| calls > 0).map(|(label, calls)| (label, [calls]));
    Bars::new("Operation", [("Calls", NEUTRAL)], Lie::Apart, count, rows)
}

fn pattern(layer: Layer, totals: &Counters) -> Bars {
    use Counter::*;
    let rows = [
        ("All", [Reads, Writes]),
        ("Sequential", [SequentialReads, SequentialWrites]),
        ("Consecutive", [ConsecutiveReads, ConsecutiveWrites]),
    ];
    let rows = rows.map(|(label, counters)| (label.to_string(), counters.map(|of| totals[of])));
    // In a layer that does not follow offsets, none being sequential would mean nothing.
    let is_known = rows[usize::from(layer != Layer::POSIX)].1 != [0, 0];
    Bars::new("Order", WAYS, Lie::Apart, count, rows.into_iter().filter(|_| is_known))
}

fn pattern_facts(of: &LayerUse) -> Vec<String> {
    let totals = &of.totals;
    let orders = WAYS.iter().zip(of.order).filter_map(|((way, _), order)| {
        Some(format!("{way}, leaving out the first after each open: {}.", order.words()?))
    });
    let facts = [
        (Counter::FileUnaligned, "Not aligned in the file"),
        (Counter::MemoryUnaligned, "Not aligned in memory"),
        (Counter::Switches, "Changes between reading and writing"),
    ];
    let facts = facts.into_iter().filter(|&(counter, _)| totals[counter] > 0);
    orders
        .chain(facts.map(|(counter, what)| format!("{what}: {}.", count(totals[counter]))))
        .collect()
}
